package gangs

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/plan"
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

// unrecorded reports whether a pod is pinned with no entry in the hold, as when the
// database was restored from a backup.
func (m *member) unrecorded() bool { return !m.gated && m.node != "" && !m.bound() && m.pin == nil }

func (m *member) newPin(node, role string, rank int) *pb.Pin {
	return &pb.Pin{
		Node: node, Namespace: m.Key.Namespace, Name: m.Key.Name, Uid: m.Uid,
		Role: role, Rank: uint32(max(rank, 0)), Withdrawals: gate.Withdrawals(m.Fact),
	}
}

// record returns the decision, if any, that brings the hold up to date and adds pins
// to it. A pin whose pod is bound or gone keeps no capacity, and is left until then.
func (g *gang) record(added []*pb.Pin) []plan.Decision {
	var pins []*pb.Pin
	for _, m := range g.members {
		if m.unrecorded() {
			pins = append(pins, m.newPin(m.node, "", m.rank))
		} else if m.pin != nil && !m.bound() {
			pins = append(pins, m.pin)
		}
	}
	switch pins = append(pins, added...); {
	case len(pins) == 0 && g.hold != nil:
		return []plan.Decision{{Delta: fact.Remove(g.key)}}
	case g.withdrawReason != "":
		return nil // the hold stays whole until its last pin is withdrawn
	case len(added) > 0 || g.outdated() || g.has((*member).unrecorded):
		return []plan.Decision{{Delta: fact.Put(&pb.Fact{Key: g.key.Proto(), Body: &pb.Fact_Hold{Hold: &pb.Hold{Pins: pins}}})}}
	}
	return nil
}

// strandedAt returns when a member counts as stranded, or the zero time if the
// scheduler has not refused it or is preempting for it.
func (m *member) strandedAt(after time.Duration) time.Time {
	pod := m.GetPod()
	if m.gated || m.node == "" || m.bound() || pod.UnschedulableTime == nil || pod.NominatedNodeName != "" {
		return time.Time{}
	}
	// The scheduler's condition keeps the time at which the pod was gated.
	since := pod.UnschedulableTime.AsTime()
	if pinned, err := time.Parse(time.RFC3339, m.Annotations[gate.TimeKey]); err == nil && pinned.After(since) {
		since = pinned
	}
	return since.Add(after)
}
