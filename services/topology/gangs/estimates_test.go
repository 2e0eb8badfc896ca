package gangs_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/gangs"
)

// earliestStart tries each time at which a pod's deadline falls. It returns the zero time if none will do.
func (w *world) earliestStart(pods int64, each int64) time.Time {
	endOf := func(f *pb.Fact) time.Time {
		end := f.CreateTime.AsTime().Add(time.Duration(f.GetPod().Spec.ActiveDeadlineSeconds) * time.Second)
		if f.GetPod().Spec.ActiveDeadlineSeconds == 0 || w.now.Sub(end) >= time.Minute {
			return time.Time{}
		}
		return end
	}
	running := w.pods("p")
	slices.SortFunc(running, func(a, b *pb.Fact) int { return endOf(a).Compare(endOf(b)) })
	for _, last := range running {
		at, byRack := endOf(last), map[byte]int64{}
		for key, node := range w.objects {
			if at.IsZero() || node.GetNode() == nil || node.GetNode().Unschedulable {
				continue
			}
			free := int64(nodeGPUs)
			for _, f := range running {
				if f.GetPod().NodeName == key.Name && (endOf(f).IsZero() || endOf(f).After(at)) {
					free -= f.GetPod().Spec.Requests[gpu]
				}
			}
			if byRack[key.Name[0]] += free / each; byRack[key.Name[0]] >= pods {
				return at
			}
		}
	}
	return time.Time{}
}

func TestTheEstimateIsTheEarliestTimeAfterEveryChange(t *testing.T) {
	nodes, estimates := []string{"a1", "a2", "a3", "b1", "b2", "b3"}, 0
	rapid.Check(t, func(r *rapid.T) {
		w := newWorld(r, nodes...)
		addPod := func(node string) {
			if size := rapid.SampledFrom([]int64{2, 5, 8}).Draw(r, "gpus"); w.free(node) >= size {
				w.addPod(fmt.Sprint("p", w.uids), on(node), gpus(size), podDeadline(1800*rapid.Int64Range(0, 9).Draw(r, "limit")))
			}
		}
		for _, node := range slices.Concat(nodes, nodes) {
			addPod(node)
		}
		each := rapid.SampledFrom([]int64{4, 8}).Draw(r, "each")
		pods := 2 * nodeGPUs / each
		w.addJob("large", int(pods), inOneRack, gpus(each))
		w.now = w.now.Add(gangs.DefaultPatience)
		for range 12 {
			if w.settle(); w.main.list("large")[0].State != waiting {
				return
			}
			var got time.Time
			for _, reserved := range w.main.Gangs.Reserved {
				got = reserved.EstimatedStart
				estimates++
			}
			if want := w.earliestStart(pods, each); !got.Equal(want) {
				r.Fatalf("got %v, want %v; it is %v, and the pods are %v", got, want, w.now, w.pods("p"))
			}
			switch node := rapid.SampledFrom(nodes).Draw(r, "node"); rapid.IntRange(0, 3).Draw(r, "change") {
			case 0:
				addPod(node)
			case 1:
				if running := w.pods("p"); len(running) > 0 {
					w.remove(fact.KeyOf(running[rapid.IntRange(0, len(running)-1).Draw(r, "pod")]))
				}
			case 2:
				w.edit(nodeKey(node), func(f *pb.Fact) { f.GetNode().Unschedulable = !f.GetNode().Unschedulable })
			case 3:
				w.now = w.now.Add(30 * time.Minute)
			}
		}
	})
	if estimates == 0 {
		t.Error("no gang ever had nodes reserved")
	}
}
