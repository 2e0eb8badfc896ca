// Package access tests who may do what, on real processes.
package access

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/internal/access"
	"github.com/isoline-project/isoline/internal/rpc"
	"github.com/isoline-project/isoline/internal/test/pgtest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func TestMain(m *testing.M) { harness.Main(m) }

// authority is a folder that `isoline certs` works in.
type authority struct {
	t   *testing.T
	dir string
}

func newAuthority(t *testing.T) authority {
	a := authority{t, t.TempDir()}
	a.issue("ca")
	return a
}

// issue runs `isoline certs` and returns what it printed.
func (a authority) issue(args ...string) string {
	a.t.Helper()
	result := harness.Run(a.t, slices.Concat([]string{"certs"}, args, []string{"--certs-dir", a.dir})...)
	harness.Must(a.t, result.Err())
	return strings.TrimSpace(result.Stdout)
}

func (a authority) cert() string { return filepath.Join(a.dir, "ca", access.CAFile) }

func writeFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	harness.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func startService(t *testing.T, args ...string) *harness.Process {
	service := harness.Start(t, harness.Command{Args: append([]string{"topology", "--log-level", "debug", "--database-url", pgtest.URL(t)}, args...)})
	service.WaitReady()
	return service
}

func dial(t *testing.T, service *harness.Process, files access.Files) *grpc.ClientConn {
	conn, err := rpc.Transport{Files: files}.Dial(service.Address)
	harness.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// call sends a method an empty request, and returns the first answer's code.
func call(ctx context.Context, conn *grpc.ClientConn, method protoreflect.MethodDescriptor) codes.Code {
	ctx, cancel := context.WithTimeout(ctx, harness.Patience)
	defer cancel()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/"+string(method.Parent().FullName())+"/"+string(method.Name()))
	if err != nil {
		return status.Code(err)
	}
	_ = stream.SendMsg(&emptypb.Empty{}) // a failure shows in the answer
	_ = stream.CloseSend()
	if header, _ := stream.Header(); header != nil && method.IsStreamingServer() {
		return codes.OK
	}
	if err := stream.RecvMsg(&emptypb.Empty{}); !errors.Is(err, io.EOF) {
		return status.Code(err)
	}
	return codes.OK
}

const (
	everyone   = "everyone"
	readers    = "reader token operator"
	estimators = readers + " karmada"
)

// admitted says who may call each method. It is written apart from the policy, to check it.
var admitted = map[string]string{
	"AgentService.Ingest": "watcher",
	"AgentService.Apply":  "writer",

	"ClusterService.PauseCluster":   "operator",
	"ClusterService.ResumeCluster":  "operator",
	"ClusterService.ApproveCluster": "operator",
	"ClusterService.ForgetCluster":  "operator",

	"TopologyService.GetStatus":     readers,
	"TopologyService.GetTree":       readers,
	"TopologyService.ListNodes":     readers,
	"TopologyService.GetNode":       readers,
	"TopologyService.GetMap":        readers,
	"TopologyService.GetDiff":       readers,
	"TopologyService.Watch":         readers,
	"ReadinessService.GetReadiness": readers,
	"PlacementService.Fit":          readers,
	"PlacementService.Place":        readers,
	"PlacementService.Capacity":     readers,
	"HistoryService.GetHistory":     readers,
	"SimulationService.ExportJobs":  readers,

	"EvictionService.ApplyPlan":        "operator",
	"EvictionService.StopPlan":         "operator",
	"EvictionService.ListAppliedPlans": readers,

	"PlanService.PlanPreemption":      readers,
	"PlanService.PlanDefragmentation": readers,
	"PlanService.PlanDrain":           readers,
	"PlanService.PlanGrowth":          readers,
	"AuditService.ListWorkloads":      readers,
	"AuditService.GetFragmentation":   readers,

	"GangService.ListGangs": readers,
	"GangService.Reserve":   "operator",
	"GangService.Release":   "operator",

	"Estimator.MaxAvailableReplicas":      estimators,
	"Estimator.MaxAvailableComponentSets": estimators,
	"Estimator.GetUnschedulableReplicas":  estimators,

	"Health.Check":                          everyone,
	"Health.List":                           readers,
	"Health.Watch":                          readers,
	"ServerReflection.ServerReflectionInfo": readers,
}

func TestEveryMethodAgainstEveryCaller(t *testing.T) {
	t.Parallel()
	ca, karmada, other := newAuthority(t), newAuthority(t), newAuthority(t)
	token, server := ca.issue("token"), ca.issue("server")
	service := startService(t, "--tls-dir", server, "--reader-tokens", writeFile(t, token), "--karmada-ca", karmada.cert())

	known := map[string]access.Files{
		"watcher":  {Dir: ca.issue("watcher", "east")},
		"writer":   {Dir: ca.issue("writer", "east")},
		"reader":   {Dir: ca.issue("reader", "bob")},
		"operator": {Dir: ca.issue("operator", "alice")},
		"token":    {CA: ca.cert(), Token: writeFile(t, token)},
		// Karmada's authority cannot make an operator by naming one.
		"karmada": {Dir: karmada.issue("operator", "alice"), CA: ca.cert()},
	}
	strangers := map[string]access.Files{
		"no credential":            {CA: ca.cert()},
		"an unknown token":         {CA: ca.cert(), Token: writeFile(t, ca.issue("token"))},
		"another authority":        {Dir: other.issue("operator", "alice"), CA: ca.cert()},
		"the server's certificate": {Dir: server},
	}

	served, err := healthpb.NewHealthClient(dial(t, service, known["reader"])).List(t.Context(), &healthpb.HealthListRequest{})
	harness.Must(t, err)
	delete(served.Statuses, "")
	if served.Statuses[pb.AgentService_ServiceDesc.ServiceName] == nil {
		t.Fatalf("the service lists only %v", served.Statuses)
	}
	for name := range served.Statuses {
		found, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(name))
		harness.Must(t, err)
		methods := found.(protoreflect.ServiceDescriptor).Methods()
		for i := range methods.Len() {
			method := methods.Get(i)
			name := string(found.Name() + "." + method.Name())
			want, ok := admitted[name]
			if !ok {
				t.Errorf("%s has no row: add one to the table `admitted` in integration/access/access_test.go. "+
					"Unless its .proto marks it NO_SIDE_EFFECTS, add it to `listed` in internal/access/policy.go too", name)
				continue
			}
			for refusal, callers := range map[codes.Code]map[string]access.Files{codes.PermissionDenied: known, codes.Unauthenticated: strangers} {
				for caller, files := range callers {
					conn := dial(t, service, files)
					got := call(t.Context(), conn, method)
					_ = conn.Close()
					if want != everyone && !slices.Contains(strings.Fields(want), caller) {
						if got != refusal {
							t.Errorf("%s with %s: got %s, want %s", name, caller, got, refusal)
						}
					} else if !slices.Contains([]codes.Code{codes.OK, codes.InvalidArgument, codes.NotFound}, got) {
						t.Errorf("%s with %s: got %s, want it to reach the handler", name, caller, got)
					}
				}
			}
		}
	}

	t.Run("an agent acts for its own cluster only", func(t *testing.T) {
		for cluster, want := range map[string]codes.Code{"west": codes.PermissionDenied, "east.1": codes.PermissionDenied, "east": codes.OK} {
			hello := &pb.Hello{Cluster: cluster, ClusterUid: "uid", Instance: "test", Concurrency: 1}
			ingest, err := pb.NewAgentServiceClient(dial(t, service, known["watcher"])).Ingest(t.Context())
			harness.Must(t, err)
			harness.Must(t, ingest.Send(&pb.IngestRequest{Message: &pb.IngestRequest_Hello{Hello: hello}}))
			if _, err := ingest.Recv(); status.Code(err) != want {
				t.Errorf("east's watcher as %s: got %v, want %s", cluster, err, want)
			}
			apply, err := pb.NewAgentServiceClient(dial(t, service, known["writer"])).Apply(t.Context())
			harness.Must(t, err)
			harness.Must(t, apply.Send(&pb.ApplyRequest{Message: &pb.ApplyRequest_Hello{Hello: hello}}))
			if _, err := apply.Recv(); status.Code(err) != want {
				t.Errorf("east's writer as %s: got %v, want %s", cluster, err, want)
			}
		}
	})
}
