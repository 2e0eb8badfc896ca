package query

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/isoline-project/isoline/internal/dump"
	"github.com/isoline-project/isoline/internal/rpc"
	"github.com/isoline-project/isoline/internal/telemetry"
	"github.com/isoline-project/isoline/internal/test/await"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	estimatorpb "github.com/isoline-project/isoline/proto/karmada/estimator"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/view"
)

func nodeWith(name, memory string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: Node, metadata: {name: %s}, status: {allocatable: {pods: 110, cpu: 8, memory: %s}}}\n", name, memory)
}

// podWith has a container for each request.
func podWith(name, node string, requests ...string) string {
	var containers string
	for i, request := range requests {
		containers += fmt.Sprintf("{name: c%d, resources: {requests: {%s}}},", i, request)
	}
	return fmt.Sprintf("---\n{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {nodeName: %q, containers: [%s]}}\n", name, node, containers)
}

func viewOf(t *testing.T, objects string) *view.View {
	t.Helper()
	var cluster dump.Cluster
	if err := cluster.Read("dump", strings.NewReader(objects)); err != nil {
		t.Fatal(err)
	}
	return view.Of("test", cluster.Facts(), time.Now())
}

func TestAmountsDoNotOverflow(t *testing.T) {
	const huge, small = "memory: 100E", "memory: 1Gi"
	node := nodeWith("a", "1Ti")
	for name, c := range map[string]struct {
		cluster  string
		requests []string
		fits     bool
	}{
		"an ordinary request":     {node, []string{small}, true},
		"a huge request":          {node, []string{huge}, false},
		"millicores":              {node, []string{"cpu: 10P"}, false},
		"a sum over containers":   {node, []string{"memory: 4Ei", "memory: 4Ei", "memory: 4Ei", "memory: 4Ei"}, false},
		"a sum over bound pods":   {node + podWith("b", "a", huge) + podWith("c", "a", huge), []string{"memory: 1"}, false},
		"a negative request":      {node + podWith("b", "a", "memory: -1Ti"), []string{"memory: 2Ti"}, false},
		"a huge node":             {nodeWith("a", "100E"), []string{small}, true},
		"a huge node and request": {nodeWith("a", "100E"), []string{"memory: 200E"}, false},
	} {
		t.Run(name, func(t *testing.T) {
			s, manifest := placementServer{Server: NewDetached([]*view.View{viewOf(t, c.cluster)})}, podWith("p", "", c.requests...)
			fit, errFit := s.Fit(t.Context(), &pb.FitRequest{Manifest: manifest})
			place, errPlace := s.Place(t.Context(), &pb.PlaceRequest{Manifest: manifest})
			capacity, errCapacity := s.Capacity(t.Context(), &pb.CapacityRequest{Manifest: manifest})
			if err := errors.Join(errFit, errPlace, errCapacity); err != nil {
				t.Fatal(err)
			}
			if len(fit.Nodes) > 0 != c.fits || place.GetPlaced() != c.fits || capacity.GetGangs() > 0 != c.fits {
				t.Errorf("want %t, got %v\n%v\n%v", c.fits, fit, place, capacity)
			}
		})
	}
}

// serve returns a connection to s, and the codes with which the service's handlers return.
func serve(t *testing.T, s *Server) (*grpc.ClientConn, <-chan codes.Code) {
	t.Helper()
	returned := make(chan codes.Code, 8*runtime.GOMAXPROCS(0)+10)
	server := rpc.Transport{}.NewServer(telemetry.Discard(), func(err error) error {
		returned <- status.Code(Status(err))
		return Status(err)
	})
	s.Register(server)
	listener, err := rpc.Transport{}.Listen("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	running.Go(func() { _ = rpc.Serve(t.Context(), server, listener) })
	t.Cleanup(running.Wait)
	conn, err := rpc.Transport{}.Dial(listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn, returned
}

func TestSearchesHoldUpNoStatusAndEndWithTheirCallers(t *testing.T) {
	// Each search stops where it first asks for the tree, which status is not made to do.
	v, searches := viewOf(t, nodeWith("a", "1Ti")), min(8*runtime.GOMAXPROCS(0), 200)
	entered, resume := make(chan struct{}, searches), make(chan struct{})
	slow := *v
	slow.Tree = sync.OnceValue(func() *domains.Tree {
		<-resume
		return v.Tree()
	})
	s := NewDetached(nil)
	s.all = func() ([]*view.View, error) {
		select {
		case <-resume:
		case entered <- struct{}{}:
			return []*view.View{&slow}, nil
		default:
		}
		return []*view.View{v}, nil
	}
	conn, returned := serve(t, s)

	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	var callers sync.WaitGroup
	for range searches {
		callers.Go(func() {
			_, _ = pb.NewPlacementServiceClient(conn).Capacity(ctx, &pb.CapacityRequest{Manifest: podWith("p", "", "cpu: 1")})
		})
	}
	await.True(t, "the searches to take every place", func() bool { return len(entered) == searches })
	leave()
	callers.Wait()
	// The cancellations were sent first on the same connection, so the service has seen them by its answer.
	if _, err := pb.NewTopologyServiceClient(conn).GetStatus(t.Context(), &pb.GetStatusRequest{}); err != nil {
		t.Error(err)
	}
	if code := await.Receive(t, "status to return", returned); code != codes.OK {
		t.Errorf("a handler returned %s before status did", code)
	}
	close(resume)
	for range searches {
		if code := await.Receive(t, "a search to return", returned); code != codes.Canceled {
			t.Errorf("a search returned %s after its caller had left", code)
		}
	}
}

func TestAnEstimateEndsWithItsContext(t *testing.T) {
	s := estimatorServer{Server: NewDetached([]*view.View{viewOf(t, nodeWith("a", "1Ti"))})}
	request := &estimatorpb.MaxAvailableComponentSetsRequest{Cluster: "test", Components: []*estimatorpb.Component{{Replicas: 10}}}
	ctx, leave := context.WithCancel(t.Context())
	if reply, err := s.MaxAvailableComponentSets(ctx, request); err != nil || reply.Sets != 11 {
		t.Errorf("got %v, %v; want 11 sets", reply, err)
	}
	leave()
	if _, err := s.MaxAvailableComponentSets(ctx, request); !errors.Is(err, context.Canceled) {
		t.Errorf("after the caller left: got %v", err)
	}
}

func TestAPanicEndsOnlyItsCall(t *testing.T) {
	v := viewOf(t, nodeWith("a", "1Ti"))
	v.Tree = func() *domains.Tree { panic("a bug") }
	conn, returned := serve(t, NewDetached([]*view.View{v}))
	client, request := pb.NewPlacementServiceClient(conn), &pb.CapacityRequest{Manifest: podWith("p", "", "cpu: 1")}
	for range 8*runtime.GOMAXPROCS(0) + 1 { // more than may run at once, so each must give its place back
		if _, err := client.Capacity(t.Context(), request); status.Code(err) != codes.Internal {
			t.Fatalf("got %v", err)
		}
		<-returned
	}
	if _, err := pb.NewGangServiceClient(conn).ListGangs(t.Context(), &pb.ListGangsRequest{}); err != nil {
		t.Errorf("another query: %v", err)
	}
}
