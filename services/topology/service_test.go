package topology_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/apimachinery/pkg/util/wait"
	"pgregory.net/rapid"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/rpc"
	"github.com/isoline-project/isoline/internal/telemetry"
	"github.com/isoline-project/isoline/internal/test/pgtest"
	"github.com/isoline-project/isoline/internal/test/proptest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology"
)

func TestMain(m *testing.M) {
	proptest.Seed(15)
	pgtest.Main(m)
}

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually[T any](t rapid.TB, want T, get func() T) {
	t.Helper()
	var diff string
	if wait.PollUntilContextTimeout(context.Background(), 10*time.Millisecond, 30*time.Second, true, func(context.Context) (bool, error) {
		diff = cmp.Diff(want, get())
		return diff == "", nil
	}) != nil {
		t.Fatal(diff)
	}
}

// replica is a client of a real service.
type replica struct {
	pb.TopologyServiceClient
	conn *grpc.ClientConn
	ctx  context.Context
}

func startReplica(t *testing.T, url string) replica {
	t.Helper()
	service, err := topology.New(t.Context(), topology.Config{DatabaseURL: url, Retention: time.Hour}, telemetry.Discard())
	must(t, err)
	listener, err := rpc.Transport{}.Listen("127.0.0.1:0")
	must(t, err)
	done := make(chan error)
	go func() { done <- service.Run(t.Context(), listener) }()
	conn, err := rpc.Transport{}.Dial(listener.Addr().String())
	must(t, err)
	t.Cleanup(func() { must(t, errors.Join(conn.Close(), <-done)) })
	eventually(t, healthpb.HealthCheckResponse_SERVING, func() healthpb.HealthCheckResponse_ServingStatus {
		reply, _ := healthpb.NewHealthClient(conn).Check(t.Context(), &healthpb.HealthCheckRequest{})
		return reply.GetStatus()
	})
	return replica{pb.NewTopologyServiceClient(conn), conn, t.Context()}
}

// nodes returns a cluster's nodes as "name=rack", a page at a time.
func (r replica) nodes(cluster string) func() []string {
	return func() (lines []string) {
		for req := (&pb.ListNodesRequest{Cluster: cluster, PageSize: 2}); ; {
			reply, _ := r.ListNodes(r.ctx, req)
			for _, n := range reply.GetNodes() {
				lines = append(lines, n.Name+"="+n.Labels["rack"])
			}
			if req.PageToken = reply.GetNextPageToken(); req.PageToken == "" {
				return lines
			}
		}
	}
}

// feed speaks the watcher's side of the protocol.
type feed struct {
	pb.AgentService_IngestClient
	sequence uint64
}

func (r replica) dial(t rapid.TB, cluster, instance string) *feed {
	t.Helper()
	stream, err := pb.NewAgentServiceClient(r.conn).Ingest(r.ctx)
	must(t, err)
	must(t, stream.Send(&pb.IngestRequest{Message: &pb.IngestRequest_Hello{Hello: &pb.Hello{Cluster: cluster, ClusterUid: "uid", Instance: instance}}}))
	return &feed{AgentService_IngestClient: stream}
}

func (f *feed) await(wanted func(*pb.IngestResponse) bool) error {
	for {
		if message, err := f.Recv(); err != nil || wanted(message) {
			return err
		}
	}
}

func welcome(m *pb.IngestResponse) bool { return m.GetLease().GetWelcome() != nil }

func (r replica) open(t rapid.TB, cluster string) *feed {
	t.Helper()
	f := r.dial(t, cluster, "w")
	must(t, f.await(welcome))
	return f
}

func (f *feed) send(items ...*pb.Item) error {
	f.sequence++
	// Recv has the cause of a failed Send.
	_ = f.Send(&pb.IngestRequest{Message: &pb.IngestRequest_Heartbeat{Heartbeat: &pb.Heartbeat{Sent: durationpb.New(0)}}})
	_ = f.Send(&pb.IngestRequest{Message: &pb.IngestRequest_Batch{Batch: &pb.Batch{Cursor: &pb.Cursor{Run: "r", Sequence: f.sequence}, Items: items}}})
	return f.await(func(m *pb.IngestResponse) bool { return m.GetAck() != nil })
}

func (f *feed) close(t rapid.TB) {
	t.Helper()
	must(t, f.CloseSend())
	if err := f.await(func(*pb.IngestResponse) bool { return false }); !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
}

const nodeKind = pb.Kind_KIND_NODE

func delta(d *pb.Delta) *pb.Item { return &pb.Item{Item: &pb.Item_Delta{Delta: d}} }

func put(name, rack string) *pb.Item {
	return delta(fact.Put(&pb.Fact{Key: &pb.Key{Kind: nodeKind, Name: name}, Labels: map[string]string{"rack": rack}}))
}

func begin(id uint64) *pb.Item {
	return &pb.Item{Item: &pb.Item_SnapshotBegin{SnapshotBegin: &pb.SnapshotBegin{Kind: nodeKind, Id: id}}}
}

func end(id uint64) *pb.Item {
	return &pb.Item{Item: &pb.Item_SnapshotEnd{SnapshotEnd: &pb.SnapshotEnd{Kind: nodeKind, Id: id}}}
}

func interruption() *pb.Item {
	return &pb.Item{Item: &pb.Item_Interruption{Interruption: &pb.Interruption{Kind: nodeKind, Error: "broken"}}}
}

func wantCode(t *testing.T, err error, code codes.Code, fragment string) {
	t.Helper()
	if status.Code(err) != code || !strings.Contains(err.Error(), fragment) {
		t.Errorf("got %v, want %s with %q", err, code, fragment)
	}
}

func TestASnapshotCutShortDeletesNothing(t *testing.T) {
	r := startReplica(t, pgtest.URL(t))
	f := r.open(t, "c")
	must(t, f.send(begin(1), put("a", "1"), put("b", "1"), put("c", "1"), end(1)))

	// By the end of its stream.
	must(t, f.send(begin(2), put("a", "2")))
	f.close(t)
	wantCode(t, r.open(t, "c").send(end(2)), codes.InvalidArgument, "is not open")
	eventually(t, []string{"a=2", "b=1", "c=1"}, r.nodes("c"))

	// By a failed list.
	f = r.open(t, "c")
	must(t, f.send(begin(3), put("a", "3"), interruption()))
	wantCode(t, f.send(end(3)), codes.InvalidArgument, "is not open")
	eventually(t, []string{"a=3", "b=1", "c=1"}, r.nodes("c"))

	// A whole one replaces the kind, whatever came before it.
	f = r.open(t, "c")
	must(t, f.send(begin(4), put("a", "4"), put("d", "4"), begin(5), put("b", "5"), end(5), put("e", "5")))
	eventually(t, []string{"b=5", "e=5"}, r.nodes("c"))
}

func TestAnyMixOfDeltasAndSnapshotsGivesTheSameNodesOnEveryReplica(t *testing.T) {
	url := pgtest.URL(t)
	replicas := []replica{startReplica(t, url), startReplica(t, url)}
	clusters := 0
	rapid.Check(t, func(t *rapid.T) {
		clusters++
		cluster, truth := fmt.Sprint("c", clusters), map[string]string{"z": "0"}
		change := func() *pb.Item {
			name, rack := rapid.StringMatching(`[a-e]`).Draw(t, "name"), rapid.StringMatching(`[12]?`).Draw(t, "rack")
			if delete(truth, name); rack == "" {
				return delta(fact.Remove(fact.Key{Kind: nodeKind, Name: name}))
			}
			truth[name] = rack
			return put(name, rack)
		}
		var want []string
		for range rapid.IntRange(1, 3).Draw(t, "sessions") {
			var items []*pb.Item
			for id := range uint64(rapid.IntRange(1, 3).Draw(t, "snapshots")) {
				for range rapid.IntRange(0, 4).Draw(t, "missed") {
					change()
				}
				items = append(items, begin(id))
				for name, rack := range truth {
					items = append(items, put(name, rack))
				}
				items = append(items, end(id))
				for range rapid.IntRange(0, 6).Draw(t, "seen") {
					items = append(items, slices.Repeat([]*pb.Item{change()}, rapid.IntRange(1, 2).Draw(t, "times"))...)
				}
			}
			f := rapid.SampledFrom(replicas).Draw(t, "replica").open(t, cluster)
			for batch := range slices.Chunk(items, rapid.IntRange(1, 30).Draw(t, "batch")) {
				must(t, f.send(batch...))
			}
			f.close(t)
		}
		for name, rack := range truth {
			want = append(want, name+"="+rack)
		}
		slices.Sort(want)
		for _, r := range replicas {
			eventually(t, want, r.nodes(cluster))
		}
	})
}

func TestAStandbyTakesOverThroughAnotherReplica(t *testing.T) {
	url := pgtest.URL(t)
	first, second := startReplica(t, url), startReplica(t, url)
	active, standby := first.open(t, "c"), second.dial(t, "c", "standby")
	must(t, standby.await(func(m *pb.IngestResponse) bool { return m.GetLease().GetStandby().GetHolder() == "w" }))
	must(t, active.send(put("a", "1")))

	eventually(t, []string{"a=1"}, second.nodes("c"))
	watch, err := second.Watch(t.Context(), &pb.WatchRequest{Cluster: "c", Kinds: []pb.Kind{nodeKind}, AfterRevision: new(uint64(0))})
	must(t, err)
	active.close(t)
	must(t, standby.await(welcome))
	must(t, standby.send(put("a", "2")))
	eventually(t, []string{"a=2"}, first.nodes("c"))

	for _, want := range []string{"CHANGE_TYPE_ADDED", "CHANGE_TYPE_UPDATED labels[rack] 1 2"} {
		entry, err := watch.Recv()
		must(t, err)
		got := entry.Changes[0].Type.String()
		for _, f := range entry.Changes[0].Fields {
			got += " " + f.Path + " " + f.GetBefore() + " " + f.GetAfter()
		}
		if got != want {
			t.Errorf("watched %q, want %q", got, want)
		}
	}
}

func TestAWriterWaitsAWhileForItsClustersFirstWatcher(t *testing.T) {
	t.Parallel()
	r := startReplica(t, pgtest.URL(t))
	dial := func(cluster string) pb.AgentService_ApplyClient {
		stream, err := pb.NewAgentServiceClient(r.conn).Apply(r.ctx)
		must(t, err)
		hello := &pb.Hello{Cluster: cluster, ClusterUid: "uid", Instance: "writer"}
		must(t, stream.Send(&pb.ApplyRequest{Message: &pb.ApplyRequest_Hello{Hello: hello}}))
		return stream
	}
	early, astray := dial("c"), dial("unwatched")
	r.open(t, "other") // lets the writers ask first
	r.open(t, "c")
	if reply, err := early.Recv(); reply.GetLease().GetWelcome() == nil {
		t.Errorf("the early writer got %v, %v; want a welcome", reply, err)
	}
	if _, err := astray.Recv(); status.Code(err) != codes.NotFound {
		t.Errorf("the writer with no watcher got %v, want NotFound", err)
	}
}

func TestRestoredFactsAreStaleThoughTheirLeaseStillRuns(t *testing.T) {
	url := pgtest.URL(t)
	r := startReplica(t, url)
	status := func() string {
		reply, _ := r.GetStatus(t.Context(), &pb.GetStatusRequest{})
		if len(reply.GetClusters()) == 0 || strings.Contains(reply.Clusters[0].Basis.StaleReason, "no watcher") {
			return "unwatched"
		}
		return "watched"
	}
	watcher := r.open(t, "c")
	must(t, watcher.send(put("a", "1")))
	rewind := pgtest.Snapshot(t, url)
	must(t, watcher.send(put("a", "2")))
	eventually(t, []string{"a=2"}, r.nodes("c"))

	rewind()
	eventually(t, []string{"a=1"}, r.nodes("c"))
	if got := status(); got != "unwatched" {
		t.Errorf("the restored facts are %s", got)
	}
	if err := watcher.send(put("b", "1")); err == nil {
		t.Error("the watcher went on as if nothing were lost")
	}

	watcher = r.open(t, "c")
	eventually(t, "watched", func() string {
		must(t, watcher.send(put("a", "2")))
		return status()
	})
}

func TestBadRequestsNameTheirFault(t *testing.T) {
	r := startReplica(t, pgtest.URL(t))
	ctx := t.Context()
	wantCode(t, r.dial(t, "Not A Name", "w").await(welcome), codes.InvalidArgument, "hello.cluster")
	wantCode(t, r.open(t, "c").send(put("", "1")), codes.InvalidArgument, "key.name")
	wantCode(t, r.open(t, "c").send(put("a\x00", "1")), codes.InvalidArgument, "NUL")
	wantCode(t, r.open(t, "c").send(delta(fact.Remove(fact.PauseKey))), codes.InvalidArgument, "may not send the kind pause")
	wantCode(t, r.open(t, "c").send(put("a", strings.Repeat("x", rpc.MaxRequestBytes))), codes.ResourceExhausted, "larger than max")
	must(t, r.open(t, "c").send(begin(1), put("a", "1"), end(1)))
	eventually(t, []string{"a=1"}, r.nodes("c"))

	for fragment, req := range map[string]*pb.ListNodesRequest{
		"page_size": {PageSize: 2001}, "selector": {Selector: "a in b"}, "page_token": {PageToken: "?"},
	} {
		_, err := r.ListNodes(ctx, req)
		wantCode(t, err, codes.InvalidArgument, fragment)
	}
	_, err := r.GetTree(ctx, &pb.GetTreeRequest{Cluster: "d"})
	wantCode(t, err, codes.NotFound, `"d": there is c`)
	watch, err := r.Watch(ctx, &pb.WatchRequest{Cluster: "c", AfterRevision: new(uint64(1000))})
	must(t, err)
	_, err = watch.Recv()
	wantCode(t, err, codes.OutOfRange, "has revisions 0 to")
}

func TestReflectionListsTheAPI(t *testing.T) {
	stream, err := reflectionpb.NewServerReflectionClient(startReplica(t, pgtest.URL(t)).conn).ServerReflectionInfo(t.Context())
	must(t, err)
	must(t, stream.Send(&reflectionpb.ServerReflectionRequest{
		MessageRequest: &reflectionpb.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: "isoline.v1.TopologyService"},
	}))
	reply, err := stream.Recv()
	if must(t, err); len(reply.GetFileDescriptorResponse().GetFileDescriptorProto()) == 0 {
		t.Errorf("got %v", reply)
	}
}
