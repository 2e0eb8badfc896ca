package gangs_test

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/gangs"
	"github.com/isoline-project/isoline/services/topology/view"
)

// Two replicas lag, restart and race each other. Each kind's watch lags by itself, and
// writes land late, twice or never. No node is ever promised beyond its size, and at
// rest a replica that has seen none of this agrees with the ones that have.
func TestCapacityIsNeverPromisedTwice(t *testing.T) {
	nodes := []string{"a1", "a2", "b1", "b2"}
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, nodes...)
		w.sync()
		replicas := []*replica{w.main, newReplica()}
		// Cycles pause after every gang, or never, and go on in states that have changed meanwhile.
		defer gangs.SetStepWork(rapid.SampledFrom([]int{1, 1_000_000}).Draw(t, "step"))()
		for _, r := range replicas {
			r.background = rapid.Bool().Draw(t, "background")
		}
		w.follow(replicas[1], len(w.log))
		var (
			sent    []*pb.Intent
			recipes = map[string][]option{}
		)
		number := func(most int) int { return rapid.IntRange(0, most).Draw(t, "n") }
		anyReplica := func() *replica { return replicas[number(1)] }
		anyNode := func() string { return nodes[number(len(nodes)-1)] }
		withPod := func(do func(*pb.Fact)) func() {
			return func() {
				if pods := w.pods(""); len(pods) > 0 {
					do(pods[number(len(pods)-1)])
				}
			}
		}
		submit := func() {
			name := fmt.Sprint("j", len(recipes))
			recipes[name] = []option{
				ofJob(name), gpus(nodeGPUs >> number(1)), priority(int32(number(1))),
				says("isoline.dev/required-level", []string{"", "rack"}[number(1)]),
				says("isoline.dev/reservation", []string{"", "r0"}[number(1)]), labelled([]string{"x", "y"}[number(1)]),
			}
			if number(3) == 3 {
				recipes[name] = append(recipes[name], func(f *pb.Fact) { f.GetPod().Spec.PodAntiAffinity = picking("x", "rack") })
			}
			w.addJob(name, 1+number(2), recipes[name]...)
		}
		// advance takes one replica through a whole turn, so that runs get far enough to matter.
		advance := func() {
			w.now = w.now.Add(time.Duration(number(1)) * time.Second)
			for _, kind := range []pb.Kind{pb.Kind_KIND_NODE, pb.Kind_KIND_POD, pb.Kind_KIND_JOB} {
				w.watch(kind, 20>>number(5))
			}
			r := anyReplica()
			r.work()
			if w.follow(r, len(w.log)); number(3) < 3 && w.decide(r) {
				w.follow(r, len(w.log))
			}
			sent = append(sent, r.intents()...)
		}
		land := func() {
			if sent = slices.DeleteFunc(sent, func(i *pb.Intent) bool { return !w.wouldLand(i) }); len(sent) > 0 {
				w.write(sent[number(len(sent)-1)])
			}
		}
		moves := []func(){
			advance, submit, advance, land, advance, land, advance,
			func() { w.follow(anyReplica(), number(3)) },
			func() { w.decide(anyReplica()) },
			func() { w.schedule() },
			func() {
				w.edit(nodeKey(anyNode()), func(f *pb.Fact) { f.GetNode().Unschedulable = !f.GetNode().Unschedulable })
			},
			func() { // a restart
				r := anyReplica()
				*r = replica{deriver: view.NewDeriver("test"), background: r.background}
				w.follow(r, len(w.log))
			},
			func() { // on a clock that may be behind
				now := w.now.Add(-time.Duration(number(10)) * time.Second)
				if _, err := w.reserve(anyReplica(), now, fmt.Sprint("r", number(1)), 1+number(1), 12*time.Second); err != nil && !errors.Is(err, gangs.ErrTaken) {
					t.Fatal(err)
				}
			},
			func() {
				if node := anyNode(); w.free(node) >= nodeGPUs/2 {
					w.addPod(fmt.Sprint("thief", w.uids), on(node), gpus(nodeGPUs/2))
				}
			},
			func() { w.now = w.now.Add([]time.Duration{5 * time.Second, gangs.DefaultPatience}[number(1)]) },
			withPod(func(f *pb.Fact) { w.edit(fact.KeyOf(f), succeeded) }),
			withPod(func(f *pb.Fact) { w.remove(fact.KeyOf(f)) }),
			withPod(func(f *pb.Fact) { // recreated under its name
				if recipe := recipes[fact.Controller(f).GetName()]; recipe != nil {
					w.addPod(f.Key.Name, recipe...)
				}
			}),
		}
		submit()
		for range 150 {
			moves[rapid.Uint64().Draw(t, "move")*0x9e3779b97f4a7c15>>32%uint64(len(moves))]() // spreads rapid's taste for small numbers
			w.checkPromises(sent)
		}

		w.now = w.now.Add(time.Hour)
		w.settle()
		w.checkPromises(sent)
		fresh := newReplica()
		for _, f := range w.records {
			fresh.deriver.Apply(fact.Put(f))
		}
		fresh.at = len(w.log)
		w.follow(fresh, 0)
		if w.decide(fresh) || len(fresh.intents()) > 0 {
			t.Fatalf("a fresh replica wants more: %v, %v", w.log[len(w.log)-1], fresh.intents())
		}
		if got, want := w.main.list(""), fresh.list(""); !slices.EqualFunc(got, want, func(a, b *pb.Gang) bool { return proto.Equal(a, b) }) {
			t.Fatalf("got %v\nbut a fresh replica has %v", got, want)
		}
	})
}

// checkPromises counts each pod on every node that it is pinned to, could yet be
// pinned to by a write under way, or has capacity held on. Reservations count while they
// are recorded, since some clock may not have seen them expire.
func (w *world) checkPromises(sent []*pb.Intent) {
	type promise struct{ node, to string }
	promised := map[promise]int64{}
	add := func(node string, pod *pb.Fact) {
		if node != "" && !fact.Finished(pod.GetPod()) {
			promised[promise{node, pod.Uid}] = pod.GetPod().Spec.Requests[gpu]
		}
	}
	for _, pod := range w.objects {
		add(gate.PinnedNode(pod), pod)
	}
	for _, intent := range sent {
		if w.wouldLand(intent) {
			add(intent.GetGang().GetPin().GetNode(), intent.Observed)
		}
	}
	for key, record := range w.records {
		for _, pin := range record.GetHold().GetPins() {
			if pod := w.objects[podKey(pin.Name)]; pin.Uid == "" {
				promised[promise{pin.Node, key.Name + pin.Name}] = nodeGPUs
			} else if pod.GetUid() == pin.Uid && pin.Withdrawals == gate.Withdrawals(pod) {
				add(cmp.Or(gate.PinnedNode(pod), pin.Node), pod)
			}
		}
	}
	used := map[string]int64{}
	for p, amount := range promised {
		if used[p.node] += amount; used[p.node] > nodeGPUs {
			w.t.Fatalf("node %s is promised twice: %v", p.node, promised)
		}
	}
}
