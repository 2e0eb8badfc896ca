package gangs

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/plan"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// Some controllers create a gang's pods in stages, such as the workers once the leader is Ready. The
// whole gang is then placed at once. The hold keeps a node for each pod that is expected, under a
// pin without a UID, and the pod inherits that pin when it is created.

// layOut sets the gang's layout and its expected pods.
func (g *gang) layOut(now time.Time) error {
	layout, err := g.arrange()
	if err != nil {
		return err
	}
	byName := g.byName()
	// heirs is the members that may take a pin without a UID.
	var heirs []*workload.Member
	for _, role := range layout.Roles {
		for i := range role.Members {
			m := &role.Members[i]
			if m.UID == "" {
				byName[m.Name] = expect(m)
				g.expected = append(g.expected, byName[m.Name])
			}
			byName[m.Name].optional = m.Optional
			if m.UID == "" || byName[m.Name].gated && m.Node == "" {
				heirs = append(heirs, m)
			}
		}
	}
	g.layout = layout
	if !g.Started && !g.has((*member).held) { // any such pins are left from an attempt that came to nothing
		return nil
	}
	g.trackStageTimeout(now)
	pins := matchPins(heirs, g.hold.GetPins())
	for _, m := range heirs {
		switch heir, pin := byName[m.Name], pins[m]; {
		case pin == nil:
		case heir.unplaced():
			heir.inherited, heir.node, heir.rank, m.Node = pin, pin.Node, m.Rank, pin.Node
		case g.stageTimedOut: // its pin is dropped
		default:
			if m.UID != "" { // it waits at another gate, so it is still only expected
				heir = expect(m)
				g.expected = append(g.expected, heir)
			}
			heir.pin, heir.node, m.Node = proto.CloneOf(pin), pin.Node, pin.Node
			heir.pin.Name = m.Name
		}
	}
	return nil
}

func expect(m *workload.Member) *member {
	return &member{rank: -1, Fact: &pb.Fact{Key: podKey(m.Namespace, m.Name).Proto(), Labels: m.Labels, Body: &pb.Fact_Pod{Pod: &pb.Pod{Spec: m.Spec}}}}
}

// matchPins gives members the pins without a UID of their pod set: the one of their own rank, or else any that is left.
func matchPins(heirs []*workload.Member, pins []*pb.Pin) map[*workload.Member]*pb.Pin {
	type ranked struct {
		podSet string
		rank   int
	}
	byRank, matched := map[ranked]*workload.Member{}, map[*workload.Member]*pb.Pin{}
	for _, m := range heirs {
		byRank[ranked{m.PodSet, m.Rank}] = m
	}
	left := map[string][]*pb.Pin{}
	for _, pin := range pins {
		if m := byRank[ranked{pin.PodSet, int(pin.Rank)}]; pin.Uid == "" && m != nil && matched[m] == nil {
			matched[m] = pin
		} else if pin.Uid == "" {
			left[pin.PodSet] = append(left[pin.PodSet], pin)
		}
	}
	for _, m := range heirs {
		if pins := left[m.PodSet]; matched[m] == nil && len(pins) > 0 {
			matched[m], left[m.PodSet] = pins[0], pins[1:]
		}
	}
	return matched
}

// trackStageTimeout works out whether the expected pods are overdue, or when they will be. The time
// counts from the latest release of a pod.
func (g *gang) trackStageTimeout(now time.Time) {
	var latest time.Time
	for _, m := range g.members {
		if at, err := time.Parse(time.RFC3339, m.Annotations[gate.TimeKey]); err == nil && !m.gated && at.After(latest) {
			latest = at
		}
	}
	switch due := latest.Add(g.stageTimeout); {
	case g.hold.GetStageTimedOut():
		g.stageTimedOut = len(g.expected) > 0
	case countExpected(g.hold) == 0 || latest.IsZero():
	case now.Before(due):
		g.wake = plan.Earliest(g.wake, due)
	default:
		g.stageTimedOut = len(g.expected) > 0
	}
}

// countExpected counts the pins without a UID in a hold, which may be nil.
func countExpected(hold *pb.Hold) (n int) {
	for _, pin := range hold.GetPins() {
		if pin.Uid == "" {
			n++
		}
	}
	return n
}

func (g *gang) countHeldExpected() (n int) {
	for _, m := range g.expected {
		if m.pin != nil {
			n++
		}
	}
	return n
}

// nextStage says when the expected pods are created.
func (g *gang) nextStage() string {
	if g.NextStage == "" {
		return "next"
	}
	return "once " + g.NextStage
}

func (g *gang) timeoutNote() string {
	return fmt.Sprintf("%d of its pods, which are created %s, have not come within %s, so their capacity is no longer held",
		len(g.expected), g.nextStage(), g.stageTimeout)
}

// addTemplates describes the expected pods in a hold that is about to be recorded.
func (g *gang) addTemplates(hold *pb.Hold) {
	byName := g.byName()
	for i, pin := range hold.Pins {
		if pin.Uid == "" {
			m := byName[pin.Name]
			hold.Pins[i] = proto.CloneOf(pin)
			hold.Pins[i].Template = addTemplate(hold, m.Labels, m.GetPod().Spec)
		}
	}
}

// forgetExpected takes the gang's own hold out of a snapshot if it has expected pods. The gang's layout
// has them as survivors, and they must not count twice.
func (g *gang) forgetExpected(snapshot *placement.Snapshot) {
	if hold := snapshot.State().Get(g.key); countExpected(hold.GetHold()) > 0 {
		snapshot.ForgetHold(hold)
	}
}

// placeAfterPredecessors places the first pods of a rolling update that does not fit whole beside the
// pods that it replaces. It takes a domain that will hold it once those are gone.
func placeAfterPredecessors(ctx context.Context, snapshot *placement.Snapshot, g *gang, gang *workload.Gang, options placement.PlaceOptions) (*placement.Placement, error) {
	undo := snapshot.Checkpoint()
	for _, pod := range g.Predecessors {
		snapshot.RemovePod(pod)
	}
	later, err := snapshot.Place(ctx, gang.Excerpt(func(_ *workload.Role, m *workload.Member) bool {
		m.Optional = false
		return true
	}), options)
	undo()
	if err != nil || !later.Fits() && gang.Required.IsSet() {
		return later, err
	}
	if later.Fits() {
		options.Within = snapshot.NodesAround(gang.Required, later.Pins[0].Node)
	}
	return snapshot.Place(ctx, gang, options)
}
