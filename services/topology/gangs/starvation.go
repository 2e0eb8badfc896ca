package gangs

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/RoaringBitmap/roaring/v2"
	"google.golang.org/protobuf/proto"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/forecast"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// maxNodeReservations is how many gangs may have nodes reserved for them at once.
const maxNodeReservations = 4

// nodeReservation keeps nodes from the gangs behind one that has waited long, so that it gets
// the capacity that comes free there. It never changes, and nothing is recorded of it.
type nodeReservation struct {
	gang   *gang
	nodes  *placement.ReservedNodes
	domain *pb.DomainReference
}

// equal takes nil on either side.
func (r *nodeReservation) equal(other *nodeReservation) bool {
	if r == nil || other == nil {
		return r == other
	}
	a, b := r.nodes, other.nodes
	return proto.Equal(r.domain, other.domain) && a.WaitsBecause == b.WaitsBecause && a.EstimatedStart.Equal(b.EstimatedStart) && slices.Equal(a.Nodes, b.Nodes)
}

func reservedNodes(reservations []*nodeReservation) (list []*placement.ReservedNodes) {
	for _, r := range reservations {
		list = append(list, r.nodes)
	}
	return list
}

// ahead returns the reservations of the gangs before g in the queue.
func ahead(reservations []*nodeReservation, g *gang) []*nodeReservation {
	n, _ := slices.BinarySearchFunc(reservations, g, func(r *nodeReservation, g *gang) int { return compareInQueue(r.gang, g) })
	return reservations[:n]
}

func reservationOfGang(reservations []*nodeReservation, g *gang) *nodeReservation {
	if i := slices.IndexFunc(reservations, func(r *nodeReservation) bool { return r.gang == g }); i >= 0 {
		return reservations[i]
	}
	return nil
}

// keptFrom returns what keeps a gang off nodes.
func (s *scheduler) keptFrom(g *queuedGang) placement.Reservations {
	if g.repairing {
		return placement.Reservations{}
	}
	return placement.Reservations{Ahead: reservedNodes(ahead(s.reservations, g.gang)), Priority: g.priority, TimeLimit: g.layout.TimeLimit}
}

// reservationNote returns what to add to the message of a gang that has nodes reserved.
func reservationNote(reservations []*nodeReservation, g *gang) string {
	switch r := reservationOfGang(reservations, g); {
	case r == nil:
		return ""
	case !r.nodes.EstimatedStart.IsZero():
		return "; the nodes that come free first are reserved for it"
	case r.domain == nil:
		return "; the capacity that comes free is reserved for it"
	default:
		return "; the capacity that comes free in " + r.domain.Path + " is reserved for it"
	}
}

// reserveFor chooses the nodes to reserve for a starving gang. If time limits show when it can start, those
// are the nodes that come free first, chosen again in every cycle. Otherwise they are a whole domain.
func (s *scheduler) reserveFor(ctx context.Context, g *queuedGang) {
	old, reserved := reservationOfGang(s.reservations, g.gang), reservedNodes(ahead(s.reservations, g.gang))
	inFuture := sync.OnceValues(func() (*placement.Snapshot, *placement.Placement) { return s.future.find(ctx, s.snapshot, g, reserved) })
	hopeless := func() bool {
		_, anywhere := inFuture()
		return anywhere == nil
	}
	var start *forecast.Start
	if old != nil || !hopeless() {
		start = s.estimateStart(ctx, g, reserved)
	}
	// A simulation needs no fresh explanation, so it chooses a domain again only if that could be another.
	upToDate := old != nil && (g.explainedIn >= 0 || s.simulated && g.forecast.SameNearest())

	var next *nodeReservation
	switch {
	case start != nil && (upToDate || s.simulated || s.explain(ctx, g)):
		next = g.newReservation(start.Domain, start.Nodes)
		next.nodes.EstimatedStart = start.Time
	case start != nil:
	case upToDate && old.nodes.EstimatedStart.IsZero():
		return
	case !hopeless() && s.explain(ctx, g):
		snapshot, anywhere := inFuture()
		next = g.nearestDomain(ctx, snapshot, anywhere)
	}
	if next == nil {
		s.starving.Delete(g)
	}
	s.reserve(g, next)
	s.publish(g)
}

// estimateStart returns nil unless time limits show when a gang can start, away from the nodes reserved ahead of it.
func (s *scheduler) estimateStart(ctx context.Context, g *queuedGang, reserved []*placement.ReservedNodes) *forecast.Start {
	if g.forecast == nil {
		g.forecast = forecast.For(g.toPlace())
	}
	defer s.snapshot.Checkpoint()()
	g.forgetExpected(s.snapshot)
	s.snapshot.Reserved = reserved
	return g.forecast.Start(ctx, s.snapshot, &s.ends)
}

// nearestDomain reserves the nearest domain that will hold an explained gang in a future snapshot, given
// one place where it fits there. That domain only comes nearer from then on, so the choice is stable.
func (g *queuedGang) nearestDomain(ctx context.Context, future *placement.Snapshot, anywhere *placement.Placement) *nodeReservation {
	gang, domain := g.toPlace(), anywhere.Report.Domain
	for _, shortfall := range g.last.shortfalls {
		answer, err := future.Place(ctx, gang, placement.PlaceOptions{Within: future.NodesOf(shortfall.Domain), Unexplained: true, AnyNodes: true})
		if err == nil && answer.Fits() {
			domain = shortfall.Domain
			break
		}
	}
	return g.newReservation(domain, usableNodes(future, gang, future.NodesOf(domain)))
}

// newReservation returns one of some nodes, which are sorted, for a refused gang.
func (g *queuedGang) newReservation(domain *pb.DomainReference, nodes []string) *nodeReservation {
	reason := g.last.message
	if len(g.last.shortfalls) > 0 {
		reason = g.last.shortfalls[0].Message // the summary would repeat why the gangs further ahead wait
	}
	reserved := &placement.ReservedNodes{Namespace: g.Namespace, Name: g.Name, Priority: g.reservesAgainst(), WaitsBecause: reason, Nodes: nodes}
	if g.shortFirst && g.starving && !g.repairing {
		reserved.Turn = time.Unix(g.turn, 0)
	}
	return &nodeReservation{gang: g.gang, domain: domain, nodes: reserved}
}

// reserve replaces a gang's reservation; nil removes it. The gangs that were kept off nodes
// that are no longer reserved, or that now stay idle for longer, get another attempt.
func (s *scheduler) reserve(g *queuedGang, next *nodeReservation) {
	if next == nil {
		g.forecast = nil
	}
	old := reservationOfGang(s.reservations, g.gang)
	if old.equal(next) {
		return
	}
	before := slices.Clone(ahead(s.reservations, g.gang))
	behind := s.reservations[len(before):]
	var opened []string
	if old != nil {
		behind, opened = behind[1:], slices.Clone(old.nodes.Nodes)
	}
	if next != nil {
		before = append(before, next)
		opened = slices.DeleteFunc(opened, func(node string) bool {
			_, kept := slices.BinarySearch(next.nodes.Nodes, node)
			return kept && !next.nodes.EstimatedStart.After(old.nodes.EstimatedStart)
		})
	}
	s.reservations = slices.Concat(before, behind)
	for _, r := range behind {
		s.byKey[r.gang.key].explainedIn = -1
	}
	if len(s.reservations) > maxNodeReservations {
		displaced := s.reservations[maxNodeReservations]
		s.reservations, opened = s.reservations[:maxNodeReservations], append(opened, displaced.nodes.Nodes...)
		s.byKey[displaced.gang.key].forecast = nil
		s.publish(s.byKey[displaced.gang.key])
	}
	s.epoch++
	if len(opened) > 0 {
		s.refused.wake(placement.Opened(opened))
		s.future.open(opened)
	}
}

// usableNodes returns the nodes of a domain on which an unplaced member could run, sorted. Rules
// about volumes and other pods are left out, so that few members differ.
func usableNodes(snapshot *placement.Snapshot, gang *workload.Gang, domain *roaring.Bitmap) (nodes []string) {
	var tried []*pb.PodSpec
	for _, role := range gang.Roles {
		for _, m := range role.Members {
			spec := &pb.PodSpec{
				Priority: m.Spec.GetPriority(), Requests: m.Spec.GetRequests(), Tolerations: m.Spec.GetTolerations(),
				NodeSelector: m.Spec.GetNodeSelector(), NodeAffinity: m.Spec.GetNodeAffinity(),
			}
			if m.Node != "" || slices.ContainsFunc(tried, func(other *pb.PodSpec) bool { return proto.Equal(spec, other) }) {
				continue
			}
			tried = append(tried, spec)
			copies, _ := snapshot.Copies(workload.Pod{Namespace: m.Namespace, Spec: spec}) // such a pod is within every limit
			for _, c := range copies {
				if domain.Contains(snapshot.State().Node(c.Node).ID) {
					nodes = append(nodes, c.Node)
				}
			}
		}
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}
