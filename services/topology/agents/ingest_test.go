package agents_test

import (
	"fmt"
	"testing"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/plan"
)

func TestWhatEachItemDoesToAKind(t *testing.T) {
	c := serve(t, func(*plan.Input, *plan.Outputs) {}).connect("a")
	for kind, after404 := range map[pb.Kind]string{pb.Kind_KIND_POD: "retrying [x y]", pb.Kind_KIND_NODE_READINESS_RULE: "absent [x y]"} {
		begin := func(background bool) *pb.Item {
			return &pb.Item{Item: &pb.Item_SnapshotBegin{SnapshotBegin: &pb.SnapshotBegin{Kind: kind, Background: background}}}
		}
		end := func(absent bool) *pb.Item {
			return &pb.Item{Item: &pb.Item_SnapshotEnd{SnapshotEnd: &pb.SnapshotEnd{Kind: kind, Absent: absent}}}
		}
		put := func(name string) *pb.Item {
			return &pb.Item{Item: &pb.Item_Delta{Delta: fact.Put(&pb.Fact{Key: &pb.Key{Kind: kind, Name: name}})}}
		}
		interrupt := &pb.Item{Item: &pb.Item_Interruption{Interruption: &pb.Interruption{Kind: kind, Error: "429", Resumable: true}}}
		resume := &pb.Item{Item: &pb.Item_Resumption{Resumption: &pb.Resumption{Kind: kind}}}

		for _, step := range []struct {
			name  string
			items []*pb.Item
			want  string
		}{
			{"a page fails", []*pb.Item{begin(false), put("x"), interrupt}, "retrying [x]"},
			{"the list goes on", []*pb.Item{resume, put("y")}, "listing [x y]"},
			{"the list ends", []*pb.Item{end(false)}, "fresh [x y]"},
			{"a later page is a 404, as the first release reports it", []*pb.Item{begin(false), put("x"), begin(false), end(true)}, after404},
			{"the kind is back", []*pb.Item{begin(false), put("x"), put("y"), end(false)}, "fresh [x y]"},
			{"a list begins beside the watch", []*pb.Item{begin(true), put("z")}, "fresh [x y z]"},
			{"it ends while the watch is broken", []*pb.Item{interrupt, put("x"), end(false)}, "retrying [x z]"},
			{"the watch goes on", []*pb.Item{resume}, "fresh [x z]"},
		} {
			_, err := c.replica.Await(t.Context(), c.name, c.send(step.items...).Revision)
			must(t, err)
			v := c.view()
			var names []string
			for f := range v.All(kind) {
				names = append(names, f.Key.Name)
			}
			if got := fmt.Sprint(fact.StateName(v.Freshness(kind).GetState()), " ", names); got != step.want {
				t.Errorf("%s: %s: got %s, want %s", fact.KindName(kind), step.name, got, step.want)
			}
		}
	}
}

func TestAnEarlierWatcherDoesNotLeaveLaterKindsFresh(t *testing.T) {
	for _, kind := range []pb.Kind{pb.Kind_KIND_RESOURCE_CLAIM, pb.Kind_KIND_JOB_SET, pb.Kind_KIND_POD_DISRUPTION_BUDGET} {
		t.Run(kind.String(), func(t *testing.T) {
			c := serve(t, func(*plan.Input, *plan.Outputs) {}).connect("a")
			completeAfter := func(items ...*pb.Item) bool {
				_, err := c.replica.Await(t.Context(), c.name, c.send(items...).Revision)
				must(t, err)
				return c.view().Complete(kind)
			}
			listed := completeAfter(&pb.Item{Item: &pb.Item_SnapshotBegin{SnapshotBegin: &pb.SnapshotBegin{Kind: kind}}},
				&pb.Item{Item: &pb.Item_SnapshotEnd{SnapshotEnd: &pb.SnapshotEnd{Kind: kind}}})
			c.run, c.sequence = "rolledBack", 0
			if later := completeAfter(&pb.Item{Item: &pb.Item_SnapshotBegin{SnapshotBegin: &pb.SnapshotBegin{Kind: pb.Kind_KIND_NODE}}}); !listed || later {
				t.Errorf("the kind is complete after its list: %t; after the rollback: %t", listed, later)
			}
		})
	}
}
