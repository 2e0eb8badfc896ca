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
	if r == other || r == nil || other == nil {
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

// reserveFor brings a starving gang's reservation up to date.
func (s *scheduler) reserveFor(ctx context.Context, g *queuedGang) {
	next := s.chooseReservation(ctx, g)
	if next == nil {
		s.starving.Delete(g)
	}
	s.reserve(g, next)
	s.publish(g)
}

// chooseReservation returns nil if none would help the gang. If time limits show when it can start, it
// gets the nodes that come free first, chosen again in every cycle. Otherwise it gets a whole domain.
func (s *scheduler) chooseReservation(ctx context.Context, g *queuedGang) *nodeReservation {
	old, reserved := reservationOfGang(s.reservations, g.gang), reservedNodes(ahead(s.reservations, g.gang))
	findInFuture := sync.OnceValue(func() *futureFit { return s.future.find(ctx, s.snapshot, g, reserved) })
	if old == nil && findInFuture() == nil {
		return nil
	}
	if g.forecast == nil {
		g.forecast = forecast.For(g.toPlace())
	}
	s.snapshot.Reserved = reserved
	start := g.estimateStart(ctx, g.forecast, s.snapshot, &s.ends)
	// A simulation needs no fresh explanation, so it chooses a domain again only if that could be another.
	upToDate := old != nil && (g.explainedIn >= 0 || s.simulated && g.forecast.SameNearest())

	if start != nil {
		if !upToDate && !s.simulated && !s.explain(ctx, g) {
			return nil
		}
		next := g.newReservation(start.Domain, start.Nodes)
		next.nodes.EstimatedStart = start.Time
		return next
	}
	if upToDate && old.nodes.EstimatedStart.IsZero() {
		return old
	}
	if findInFuture() == nil || !s.explain(ctx, g) {
		return nil
	}
	return g.nearestDomain(ctx, findInFuture())
}

// nearestDomain reserves the nearest domain that will hold an explained gang in the future.
// That domain only comes nearer from then on, so the choice is stable.
func (g *queuedGang) nearestDomain(ctx context.Context, fit *futureFit) *nodeReservation {
	gang, future, domain := g.toPlace(), fit.snapshot, fit.domain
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

// usableNodes returns the nodes of a domain on which an unplaced member could run, sorted.
func usableNodes(snapshot *placement.Snapshot, gang *workload.Gang, domain *roaring.Bitmap) (nodes []string) {
	var tried []*pb.PodSpec
	for _, role := range gang.Roles {
		for _, m := range role.Members {
			spec := nodeRequirements(m.Spec)
			if m.Node != "" || slices.ContainsFunc(tried, func(other *pb.PodSpec) bool { return proto.Equal(spec, other) }) {
				continue
			}
			tried = append(tried, spec)
			pod := workload.Pod{Namespace: m.Namespace, Spec: spec}
			if len(spec.ResourceClaims) > 0 { // the pod's own claims outlast their templates
				pod.Name, pod.UID = m.Name, m.UID
			}
			copies, _ := snapshot.Copies(pod) // the gang has been placed in this snapshot, so its pods are well formed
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

// nodeRequirements leaves out a spec's volumes, named ResourceClaims and rules about other pods, so that few members differ.
func nodeRequirements(full *pb.PodSpec) *pb.PodSpec {
	spec := &pb.PodSpec{
		Priority: full.GetPriority(), Requests: full.GetRequests(), Tolerations: full.GetTolerations(),
		NodeSelector: full.GetNodeSelector(), NodeAffinity: full.GetNodeAffinity(),
	}
	for _, claim := range full.GetResourceClaimSources() {
		if claim.GetTemplate() != "" {
			spec.ResourceClaims, spec.ResourceClaimSources = append(spec.ResourceClaims, claim.Name), append(spec.ResourceClaimSources, claim)
		}
	}
	return spec
}
