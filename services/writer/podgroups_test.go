package writer

import (
	"encoding/json"
	"errors"
	"math"
	"testing"

	"github.com/isoline-project/isoline/internal/kinds"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func TestPodGroupPatchNamesOnlyWhatDiffers(t *testing.T) {
	observed := &pb.Fact{
		Labels: map[string]string{"team": "a", "volcano.sh/preemptable": "true"},
		Body: &pb.Fact_PodGroup{PodGroup: &pb.PodGroup{Spec: &pb.PodGroupSpec{
			MinMember: 2, Queue: "q", PriorityClassName: "high", MinResources: map[string]int64{"pods": 2, "cpu": 1000, "memory": 1},
			NetworkTopology: &pb.NetworkTopology{Mode: "hard", HighestTierName: "rack"},
		}}},
	}
	got, err := json.Marshal(putPodGroup(observed, &pb.PutPodGroup{
		Labels: map[string]string{"team": "a"},
		Spec: &pb.PodGroupSpec{
			MinMember: 2, Queue: "q", MinResources: map[string]int64{"pods": 2, "memory": 3 << 30, "limits.memory": 4e9, "limits.cpu": 1500},
			NetworkTopology: &pb.NetworkTopology{Mode: "hard", HighestTierAllowed: new(int64(0))},
		},
	}))
	const want = `{"metadata":{"labels":{"volcano.sh/preemptable":null}},"spec":{` +
		`"minResources":{"cpu":null,"limits.cpu":"1500m","limits.memory":"4G","memory":"3Gi"},` +
		`"priorityClassName":null,"networkTopology":{"highestTierAllowed":0,"highestTierName":null}}}`
	if err != nil || string(got) != want {
		t.Errorf("got  %s (%v)\nwant %s", got, err, want)
	}
}

// An amount that read back differently would be written for ever.
func TestPodGroupAmountsReadBack(t *testing.T) {
	for _, name := range []string{"cpu", "memory", "nvidia.com/gpu"} {
		for _, amount := range []int64{0, 1, 1000, 1024, 1181116007, 1 << 62, 9e18, math.MaxInt64 - 1, math.MaxInt64} {
			data, err := json.Marshal(putPodGroup(nil, &pb.PutPodGroup{Spec: &pb.PodGroupSpec{MinResources: map[string]int64{name: amount}}}))
			if err != nil {
				t.Fatal(err)
			}
			f, err := kinds.ByID(pb.Kind_KIND_POD_GROUP).Decode(data)
			if got, ok := f.GetPodGroup().GetSpec().GetMinResources()[name]; !ok || got != amount {
				t.Errorf("%d reads back from %s as %d (%v)", amount, data, got, err)
			}
		}
	}
}

func TestPodGroupWritesReachNoOtherKind(t *testing.T) {
	join, put := &pb.PodGroupWrite{Write: &pb.PodGroupWrite_Join{Join: "g"}}, &pb.PodGroupWrite{Write: &pb.PodGroupWrite_Put{Put: &pb.PutPodGroup{}}}
	for kind, action := range map[pb.Kind]*pb.PodGroupWrite{pb.Kind_KIND_NODE: join, pb.Kind_KIND_POD: put} {
		intent := &pb.Intent{Target: &pb.Key{Kind: kind}, Observed: &pb.Fact{}, Action: &pb.Intent_PodGroup{PodGroup: action}}
		if _, err := renderPodGroup(intent); !errors.Is(err, errUnknown) {
			t.Errorf("%v to a %s: %v", action, kind, err)
		}
	}
}
