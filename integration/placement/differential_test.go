package placement_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

var (
	seed          = flag.Uint64("seed", 1, "seed of the differential tests' clusters and pods")
	newKubernetes = flag.Bool("new-kubernetes", false, "the control plane on PATH is 1.37: make devices in its form")
)

func TestMain(m *testing.M) { harness.Main(m) }

// extender is told which nodes passed the scheduler's filters, and refuses them
// all to a probe, so that none binds and each is judged against the same cluster.
type extender struct {
	mu     sync.Mutex
	passed map[string][]string
}

func (e *extender) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var args struct {
		Pod       corev1.Pod
		NodeNames []string
	}
	if err := json.NewDecoder(r.Body).Decode(&args); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if !strings.HasPrefix(args.Pod.Name, "probe-") {
		_ = json.NewEncoder(w).Encode(map[string][]string{"NodeNames": args.NodeNames}) // the scheduler reports a broken reply
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.passed[args.Pod.Name] = slices.Sorted(slices.Values(args.NodeNames))
	fmt.Fprint(w, `{"NodeNames": []}`)
}

func (e *extender) nodes(pod string) []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.passed[pod]
}

func dial(t *testing.T, address string) pb.PlacementServiceClient {
	t.Helper()
	return pb.NewPlacementServiceClient(connect(t, address))
}

func connect(t *testing.T, address string) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	harness.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestFitAgreesWithTheScheduler(t *testing.T) {
	ext := &extender{passed: map[string][]string{}}
	server := httptest.NewServer(ext)
	t.Cleanup(server.Close)
	sb := harness.NewSandbox(t, sandbox.Options{
		SchedulerConfig: fmt.Sprintf("extenders: [{urlPrefix: %q, filterVerb: filter, nodeCacheCapable: true}]", server.URL),
	})
	g := &generator{Rand: rand.New(rand.NewPCG(*seed, 0))}
	harness.Must(t, sb.Apply(t.Context(), g.cluster()))
	client := dial(t, harness.NewStack(t, sb, harness.StackOptions{}).Topology.Address)

	probes := make([]string, 400)
	name := func(i int) string { return fmt.Sprint("probe-", i) }
	for i := range probes {
		probes[i] = g.probe(name(i))
	}
	harness.Must(t, sb.Apply(t.Context(), strings.Join(probes, "")))
	reasons := map[string]string{}
	harness.EventuallyEqual(t, len(probes), func() (int, error) {
		pods, err := sb.Client.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName="})
		for _, pod := range pods.Items {
			for _, condition := range pod.Status.Conditions {
				reasons[pod.Name] = condition.Message
			}
		}
		return len(reasons), err
	})

	decisive := map[pb.CauseType]bool{}
	for i, probe := range probes {
		reply, err := client.Fit(t.Context(), &pb.FitRequest{Manifest: probe, Explain: i%2 == 0})
		harness.Must(t, err)
		var got []string
		for _, node := range reply.Nodes {
			got = append(got, node.Name)
		}
		if want := ext.nodes(name(i)); !slices.Equal(got, want) {
			t.Errorf("%s\nIsoline:   %v\n%v\nscheduler: %v\n%s", probe, got, reply.Clusters[0].Causes, want, reasons[name(i)])
		}
		for _, node := range reply.Clusters[0].Excluded {
			if len(node.Causes) == 1 {
				decisive[node.Causes[0].Type] = true
			}
		}
	}
	// Agreement says something about a rule only if that rule alone decided some verdict.
	for _, rule := range strings.Fields(`CORDONED TAINT NODE_SELECTOR NODE_AFFINITY HOST_PORT RESOURCE CLAIM_UNUSABLE CLAIM_UNBOUND CLAIM_IN_USE
		VOLUME_AFFINITY VOLUME_ZONE NO_VOLUME STORAGE_CAPACITY ATTACH_LIMIT DISK_IN_USE POD_AFFINITY POD_ANTI_AFFINITY SPREAD`) {
		if *seed == 1 && !decisive[pb.CauseType(pb.CauseType_value["CAUSE_TYPE_"+rule])] {
			t.Errorf("%s never decided a verdict by itself", rule)
		}
	}
}
