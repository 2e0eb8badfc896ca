package gangs_test

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// TestRealNetwork places Jobs on a production network, whose rack names repeat from block
// to block, behind 2,000 gangs that wait. Half of each node's GPUs are in use.
func TestRealNetwork(t *testing.T) {
	const waiting, jobs, widest = 2000, 12, 8
	ctx := t.Context()
	sb := harness.NewSandbox(t, sandbox.Options{Scheduler: true, Controllers: []string{"job-controller"}})
	nodes, err := sandbox.RealNetwork()
	harness.Must(t, err)
	harness.Must(t, sb.CreateNodes(ctx, nodes...))
	harness.Must(t, sb.Apply(ctx, sandbox.SharedVolume))

	type rack struct{ block, name string }
	rackOf, sizes := map[string]rack{}, map[rack]int{}
	var pods []*corev1.Pod
	for _, node := range nodes {
		r := rack{node.Labels[sandbox.BlockLabel], node.Labels[sandbox.RackLabel]}
		rackOf[node.Name] = r
		sizes[r]++
		pods = append(pods, sandbox.RunningPod("on-"+node.Name, node.Name, 4))
	}
	if len(nodes) != 847 || len(sizes) != 119 {
		t.Fatalf("the network has %d hosts in %d racks", len(nodes), len(sizes))
	}
	for i := range waiting {
		pods = append(pods, sandbox.Gang("waits", i, 2, int64(5+i%4))...)
	}
	harness.Must(t, sb.SeedWatchedPods(ctx, pods...))

	p := newPool(t, harness.NewStack(t, sb, harness.StackOptions{Write: "gangs", WriterRules: writerRules(), Direct: true}), "train")
	client := p.client(p.Topology)
	expectWaiting := func() {
		t.Helper()
		harness.EventuallyEqual(t, waiting, func() (count int, _ error) {
			req := &pb.ListGangsRequest{Namespace: metav1.NamespaceDefault, PageSize: waiting}
			for more := true; more; more = req.PageToken != "" {
				reply, err := client.ListGangs(ctx, req)
				if err != nil {
					return 0, err
				}
				count += len(slices.DeleteFunc(reply.Gangs, func(g *pb.Gang) bool { return g.State != pb.GangState_GANG_STATE_WAITING }))
				req.PageToken = reply.NextPageToken
			}
			return count, nil
		})
	}
	expectWaiting()

	create := func(name string, size int) {
		job := p.job(name, int32(size))
		job.Spec.Template.Spec.NodeSelector = nil
		job.Spec.Template.Spec.Containers = sandbox.Pod("", "", 4).Spec.Containers
		p.createJob(job)
	}
	// Racks of one name have enough nodes between them for this Job, but no real rack has.
	create("too-wide", widest+1)
	size := func(job int) int { return widest - job%4 }
	for i := range jobs {
		create(fmt.Sprint("job-", i), size(i))
	}

	taken := map[string]bool{}
	for i := range jobs {
		var bound []corev1.Pod
		harness.EventuallyEqual(t, size(i), func() (int, error) {
			bound = slices.DeleteFunc(p.pods(fmt.Sprint("job-", i)), func(pod corev1.Pod) bool { return pod.Spec.NodeName == "" })
			return len(bound), nil
		})
		for _, pod := range bound {
			node := pod.Spec.NodeName
			if first := rackOf[bound[0].Spec.NodeName]; rackOf[node] != first {
				t.Errorf("pod %s is in the rack %v, and pod %s in %v", pod.Name, rackOf[node], bound[0].Name, first)
			}
			if taken[node] {
				t.Errorf("node %s has two pods, and GPUs for one", node)
			}
			taken[node] = true
		}
	}
	p.expectGang("too-wide", "waiting", fmt.Sprintf("%d of %d pods", widest, widest+1))
	p.expectPods("too-wide", slices.Repeat([]string{"gated"}, widest+1)...)
	expectWaiting()
}
