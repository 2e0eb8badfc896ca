package gangs

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/plan"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// outdated reports whether the hold lists a member under a pin that no longer counts.
func (g *gang) outdated() bool {
	unpinned := sets.New[string]()
	for _, m := range g.members {
		if m.pin == nil && !m.bound() {
			unpinned.Insert(m.Uid)
		}
	}
	return slices.ContainsFunc(g.hold.GetPins(), func(pin *pb.Pin) bool { return unpinned.Has(pin.Uid) })
}

// findStrays finds the pins of pods that have moved to another gang, as when their JobSet is given
// a level. Such a pin may be on its way, so it is withdrawn like any other.
func (g *gang) findStrays(state *model.State, names sets.Set[string]) {
	for _, pin := range g.hold.GetPins() {
		if pin.Uid == "" || names.Has(pin.Name) {
			continue
		}
		if pod := state.Get(podKey(pin.Namespace, pin.Name)); pod.GetUid() == pin.Uid && workload.Live(pod) && gate.Closed(pod) && pin.Withdrawals == gate.Withdrawals(pod) {
			g.strays = append(g.strays, &member{Fact: pod, gated: true, pin: pin, node: pin.Node})
		}
	}
}

// unrecorded reports whether a pod is pinned with no entry in the hold, as when the
// database was restored from a backup.
func (m *member) unrecorded() bool { return m.awaitsBinding() && m.pin == nil }

func (m *member) newPin(node, role string, rank int) *pb.Pin {
	return &pb.Pin{
		Node: node, Namespace: m.Key.Namespace, Name: m.Key.Name, Uid: m.Uid,
		Role: role, Rank: uint32(max(rank, 0)), Withdrawals: gate.Withdrawals(m.Fact),
	}
}

// record returns the decision, if any, that brings the hold up to date and adds pins
// to it. A pin whose pod is bound or gone keeps no capacity, and is left until then.
func (g *gang) record(added []*pb.Pin) []plan.Decision {
	hold, changed := &pb.Hold{StageTimedOut: g.stageTimedOut}, len(added) > 0 || g.outdated()
	for _, m := range slices.Concat(g.members, g.strays) {
		switch {
		case m.unrecorded():
			hold.Pins, changed = append(hold.Pins, m.newPin(m.node, "", m.rank)), true
		case m.inherited != nil:
			hold.Pins, changed = append(hold.Pins, m.newPin(m.node, m.inherited.Role, m.rank)), true
		case m.pin != nil && !m.bound():
			hold.Pins = append(hold.Pins, m.pin)
		}
	}
	for _, m := range g.expected {
		if m.pin != nil {
			hold.Pins = append(hold.Pins, m.pin)
		}
	}
	changed = changed || countExpected(hold) != countExpected(g.hold) || hold.StageTimedOut != g.hold.GetStageTimedOut()
	hold.Pins = append(hold.Pins, added...)
	switch {
	case len(hold.Pins) == 0 && !hold.StageTimedOut && g.hold != nil:
		return []plan.Decision{{Delta: fact.Remove(g.key)}}
	case g.withdrawReason != "" || !changed: // the hold stays whole until its last pin is withdrawn
		return nil
	}
	g.addTemplates(hold)
	return []plan.Decision{{Delta: fact.Put(&pb.Fact{Key: g.key.Proto(), Body: &pb.Fact_Hold{Hold: hold}})}}
}

// strandedAt returns when a member counts as stranded, or the zero time if the
// scheduler has not refused it or is preempting for it.
func (m *member) strandedAt(after time.Duration) time.Time {
	pod := m.GetPod()
	if !m.awaitsBinding() || pod.UnschedulableTime == nil || pod.NominatedNodeName != "" {
		return time.Time{}
	}
	// The scheduler's condition keeps the time at which the pod was gated.
	since := pod.UnschedulableTime.AsTime()
	if pinned, err := time.Parse(time.RFC3339, m.Annotations[gate.TimeKey]); err == nil && pinned.After(since) {
		since = pinned
	}
	return since.Add(after)
}
