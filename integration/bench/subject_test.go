package bench

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/rpc"
	"github.com/isoline-project/isoline/internal/test/pgtest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// service is a topology service on a durable Postgres of its own.
type service struct {
	*harness.Process
	databaseURL string
	topology    pb.TopologyServiceClient
	placement   pb.PlacementServiceClient
	gangs       pb.GangServiceClient
}

func startService(b *testing.B, env ...string) *service {
	b.Helper()
	s := &service{databaseURL: pgtest.NewServer(b).URL()}
	s.Process = harness.Start(b, harness.Command{Args: []string{"topology", "--database-url", s.databaseURL, "--pprof"}, Env: env})
	s.WaitReady()
	conn, err := rpc.Transport{}.Dial(s.Address)
	harness.Must(b, err)
	b.Cleanup(func() { _ = conn.Close() })
	s.topology, s.placement, s.gangs = pb.NewTopologyServiceClient(conn), pb.NewPlacementServiceClient(conn), pb.NewGangServiceClient(conn)
	return s
}

// cpu is the processor time that the service has used since it started.
func (s *service) cpu() time.Duration {
	return time.Duration(s.Metrics().Sum("process_cpu_seconds_total") * float64(time.Second))
}

var heapLine = regexp.MustCompile(`# HeapAlloc = (\d+)`)

// liveHeap returns the bytes that the service keeps after a garbage collection, which can take many seconds.
func (s *service) liveHeap(b *testing.B) float64 {
	b.Helper()
	client := http.Client{Timeout: patience}
	response, err := client.Get("http://" + s.HTTP + "/debug/pprof/heap?gc=1&debug=1")
	harness.Must(b, err)
	defer func() { _ = response.Body.Close() }()
	profile, err := io.ReadAll(response.Body)
	harness.Must(b, err)
	match := heapLine.FindSubmatch(profile)
	if match == nil {
		b.Fatalf("the heap profile has no size: %s", response.Status)
	}
	bytes, err := strconv.ParseFloat(string(match[1]), 64)
	harness.Must(b, err)
	return bytes
}

// holds returns nil once the service answers for all of a cluster, and has nothing to write.
func (s *service) holds(b *testing.B, c cluster, writing bool) error {
	reply, err := s.topology.GetStatus(b.Context(), &pb.GetStatusRequest{Cluster: c.name})
	if err != nil {
		return err
	}
	status := reply.Clusters[0]
	if err := c.countedIn(status); err != nil {
		return err
	}
	if status.Basis.Stale {
		return fmt.Errorf("cluster %s is stale: %s", c.name, status.Basis.StaleReason)
	}
	if writing && status.PendingWrites > 0 {
		return fmt.Errorf("cluster %s has %d writes pending", c.name, status.PendingWrites)
	}
	return nil
}

// countedIn returns nil if a status has all of the cluster's nodes and pods.
func (c cluster) countedIn(status *pb.ClusterStatus) error {
	counts := map[pb.Kind]int{}
	for _, kind := range status.Kinds {
		counts[kind.Kind] = int(kind.Objects)
	}
	if nodes, pods := counts[pb.Kind_KIND_NODE], counts[pb.Kind_KIND_POD]; nodes != c.nodes || pods < c.pods {
		return fmt.Errorf("cluster %s has %d nodes and %d pods, want %s", c.name, nodes, pods, c)
	}
	return nil
}

// isoline is the three processes, with nothing between them and the API server.
type isoline struct {
	*service
	watcher, writer *harness.Process
}

func startIsoline(b *testing.B, sb *sandbox.Sandbox, c cluster, watcherArgs ...string) *isoline {
	b.Helper()
	s := &isoline{service: startService(b)}
	agent := func(user string, verbs []string, args ...string) *harness.Process {
		credentials, err := sb.Grant(b.Context(), user, sandbox.Rule(verbs, "*"))
		harness.Must(b, err)
		return harness.Start(b, harness.Command{Args: append(args, "--server", s.Address, "--cluster", c.name, "--kubeconfig", credentials.Kubeconfig, "--pprof")})
	}
	s.watcher = agent(harness.WatcherUser, sandbox.Read, append([]string{"watcher"}, watcherArgs...)...)
	s.writer = agent(harness.WriterUser, sandbox.ReadWrite, "writer", "--write", "all")
	awaitReady(b, s.watcher, s.writer)
	await(b, func() error { return s.holds(b, c, true) })
	return s
}

// subject is whatever is being measured: Isoline, or another controller.
type subject struct {
	// user is who it writes as.
	user string
	// pids begins with Isoline's service.
	pids []int
	// mayLag excuses effects that have not come by the deadline, which then count at that time.
	mayLag bool
	// atRest, if set, returns nil once it has nothing left to write.
	atRest func() error
}

func (s *isoline) subject(b *testing.B, c cluster) subject {
	return subject{
		user: harness.WriterUser, pids: []int{s.PID(), s.watcher.PID(), s.writer.PID()},
		atRest: func() error { return s.holds(b, c, true) },
	}
}

func startPeer(b *testing.B, sb *sandbox.Sandbox, command string) subject {
	b.Helper()
	return subject{user: harness.PeerUser, pids: []int{harness.StartPeer(b, sb, command)}, mayLag: true}
}
