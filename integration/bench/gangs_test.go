package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/durationpb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const gangSize = 2

// gang is the pods of one gang, in the namespace "default".
type gang []*corev1.Pod

func (g gang) name() string { return g[0].Labels[sandbox.GangLabel] }

func (q *queue) newGang(gpus int64) gang {
	q.numbered++
	return sandbox.Gang("train", q.numbered, gangSize, gpus)
}

// enqueue adds n gangs that do not fit. It returns once each has been refused and has had
// its Event, and nothing is left to write.
func (q *queue) enqueue(b *testing.B, n int, gpus func(i int) int64) []gang {
	b.Helper()
	gangs, gangOf := make([]gang, n), map[string]string{}
	for i := range gangs {
		gangs[i] = q.newGang(gpus(i))
		for _, pod := range gangs[i] {
			gangOf[pod.Name] = gangs[i].name()
		}
	}
	told := sight(b, q.Client.CoreV1().Events(metav1.NamespaceDefault), func(e watch.Event) string {
		if event, ok := e.Object.(*corev1.Event); ok && event.Reason == "GangWaiting" {
			return gangOf[event.InvolvedObject.Name]
		}
		return ""
	})
	defer told.stop()
	harness.Must(b, q.SeedWatchedPods(b.Context(), slices.Concat(gangs...)...))
	deadline := time.Now().Add(patience)
	for _, g := range gangs {
		if _, ok := told.wait(g.name(), deadline); !ok {
			b.Fatalf("gang %s has had no Event after %s", g.name(), patience)
		}
	}
	told.settle(time.Second)
	await(b, q.who.atRest)
	harness.Must(b, q.areWaiting(b, gangs))
	return gangs
}

// gangStates returns the state of every gang, by name.
func (q *queue) gangStates(b *testing.B) map[string]pb.GangState {
	b.Helper()
	states, req := map[string]pb.GangState{}, &pb.ListGangsRequest{Cluster: q.name, PageSize: 2000}
	for more := true; more; more = req.PageToken != "" {
		reply, err := q.isoline.gangs.ListGangs(b.Context(), req)
		harness.Must(b, err)
		for _, g := range reply.Gangs {
			states[g.Name] = g.State
		}
		req.PageToken = reply.NextPageToken
	}
	return states
}

func (q *queue) areWaiting(b *testing.B, gangs []gang) error {
	b.Helper()
	states := q.gangStates(b)
	for _, g := range gangs {
		if state := states[g.name()]; state != pb.GangState_GANG_STATE_WAITING {
			return fmt.Errorf("gang %s is in the state %s", g.name(), state)
		}
	}
	return nil
}

// releases sights each gang, by name, when its last pod loses the gate.
type releases struct {
	*sightings
	// nodes holds the node of each released pod, by gang and pod. mu guards it.
	nodes map[string]map[string]string
}

func (q *queue) sightReleases(b *testing.B) releases {
	b.Helper()
	nodes := map[string]map[string]string{}
	return releases{nodes: nodes, sightings: sight(b, q.Client.CoreV1().Pods(metav1.NamespaceDefault), func(e watch.Event) string {
		pod, ok := e.Object.(*corev1.Pod)
		if !ok || pod.Labels[sandbox.GangLabel] == "" || len(pod.Spec.SchedulingGates) > 0 {
			return ""
		}
		name := pod.Labels[sandbox.GangLabel]
		if nodes[name] == nil {
			nodes[name] = map[string]string{}
		}
		nodes[name][pod.Name] = pod.Annotations[gate.NodeKey]
		if len(nodes[name]) < gangSize {
			return ""
		}
		return name
	})}
}

// checkPins checks that each gang is pinned inside one rack, and that no node's free GPU
// went to two pods.
func (q *queue) checkPins(b *testing.B, seen releases, gangs []gang) {
	b.Helper()
	list, err := q.Client.CoreV1().Nodes().List(b.Context(), metav1.ListOptions{ResourceVersion: "0"})
	harness.Must(b, err)
	rackOf, taken := map[string]string{}, map[string]bool{}
	for _, node := range list.Items {
		rackOf[node.Name] = node.Labels[sandbox.RackLabel]
	}
	seen.mu.Lock()
	defer seen.mu.Unlock()
	for _, g := range gangs {
		nodes := seen.nodes[g.name()]
		for _, node := range nodes {
			if taken[node] || rackOf[node] == "" || rackOf[node] != rackOf[nodes[g[0].Name]] {
				b.Fatalf("gang %s is pinned to %v, which are not free nodes of one rack", g.name(), nodes)
			}
			taken[node] = true
		}
	}
}

// arrivals creates n gangs that fit, one at a time, and times each from just before its
// pods are created until a watch shows the last of them released. It then binds them, as
// the scheduler would.
func (q *queue) arrivals(b *testing.B, n int) (took samples) {
	b.Helper()
	seen, gangs := q.sightReleases(b), make([]gang, n)
	for i := range gangs {
		gangs[i] = q.newGang(1)
		time.Sleep(pace)
		start := time.Now()
		harness.Must(b, q.CreatePods(b.Context(), gangs[i]...))
		took = append(took, seen.waitAll(b, q.who, []string{gangs[i].name()})[0].Sub(start))
		for _, pod := range gangs[i] {
			seen.mu.Lock()
			node := seen.nodes[gangs[i].name()][pod.Name]
			seen.mu.Unlock()
			harness.Must(b, q.Client.CoreV1().Pods(pod.Namespace).Bind(b.Context(), &corev1.Binding{
				ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: corev1.ObjectReference{Kind: "Node", Name: node},
			}, metav1.CreateOptions{}))
		}
	}
	q.checkPins(b, seen, gangs)
	return took
}

// everyFreeGPU is a workload that takes the free GPU of each node, given their number.
const everyFreeGPU = `
apiVersion: batch/v1
kind: Job
metadata: {name: all}
spec:
  parallelism: %d
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: main, resources: {limits: {nvidia.com/gpu: 1}}}]
`

// cpuPerGang lets n gangs wait behind a reservation of every free GPU, and ends it. It
// returns the service's CPU time for each gang from then until all are released, as the
// mean of some rounds. Each round deletes its gangs.
func (q *queue) cpuPerGang(b *testing.B, n, rounds int) time.Duration {
	b.Helper()
	var cpu, took samples
	for range rounds {
		await(b, func() error { // The last round's pods may not be gone yet.
			reply, err := q.isoline.gangs.Reserve(b.Context(), &pb.ReserveRequest{
				Name: "all", Holder: "bench", Manifest: fmt.Sprintf(everyFreeGPU, q.nodes), Ttl: durationpb.New(time.Hour),
			})
			if err == nil && reply.Reservation == nil {
				time.Sleep(pace)
				return fmt.Errorf("nothing was reserved: %s", reply.Placement.GetSummary())
			}
			return err
		})
		gangs := q.enqueue(b, n, func(int) int64 { return 1 })
		seen := q.sightReleases(b)
		q.collectGarbage(b)

		before, start := q.isoline.cpu(), time.Now()
		_, err := q.isoline.gangs.Release(b.Context(), &pb.ReleaseRequest{Name: "all", Holder: "bench"})
		harness.Must(b, err)
		for _, g := range gangs {
			if _, ok := seen.wait(g.name(), start.Add(patience)); !ok {
				b.Fatalf("gang %s was not released in %s", g.name(), patience)
			}
		}
		await(b, q.who.atRest)
		cpu, took = append(cpu, (q.isoline.cpu()-before)/time.Duration(n)), append(took, time.Since(start))

		q.checkPins(b, seen, gangs)
		seen.stop()
		q.deleteGangs(b, gangs)
	}
	b.ReportMetric(ms(cpu.mean()), "cpu-ms/gang")
	b.ReportMetric(took.mean().Seconds(), "s")
	return cpu.mean()
}

// deleteGangs returns once the service lists no gang.
func (q *queue) deleteGangs(b *testing.B, gangs []gang) {
	b.Helper()
	var group errgroup.Group
	group.SetLimit(16)
	for _, pod := range slices.Concat(gangs...) {
		group.Go(func() error {
			return q.Client.CoreV1().Pods(pod.Namespace).Delete(b.Context(), pod.Name, *metav1.NewDeleteOptions(0))
		})
	}
	harness.Must(b, group.Wait())
	await(b, func() error {
		if left := len(q.gangStates(b)); left > 0 {
			return fmt.Errorf("%d gangs are still listed", left)
		}
		return nil
	})
}
