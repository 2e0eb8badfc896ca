package gangs

import (
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"google.golang.org/protobuf/proto"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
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

// reservationNote returns what to add to the message of a gang that has nodes reserved.
func reservationNote(reservations []*nodeReservation, g *gang) string {
	switch r := reservationOfGang(reservations, g); {
	case r == nil:
		return ""
	case r.domain == nil:
		return "; the capacity that comes free is reserved for it"
	default:
		return "; the capacity that comes free in " + r.domain.Path + " is reserved for it"
	}
}

// reserveFor chooses the nodes to reserve for a starving gang, unless its last choice still
// stands. It takes the nearest domain that will hold the gang once pods end. That domain only
// comes nearer from then on, so the choice is stable.
func (s *scheduler) reserveFor(ctx context.Context, g *queuedGang) {
	if reservationOfGang(s.reservations, g.gang) != nil && g.explainedIn >= 0 {
		return
	}
	snapshot, anywhere := s.future.find(ctx, s.snapshot, g, reservedNodes(ahead(s.reservations, g.gang)))
	if anywhere == nil || !s.explain(ctx, g) {
		s.starving.Delete(g)
		s.reserve(g, nil)
		s.publish(g)
		return
	}
	gang, domain, reason := g.toPlace(), anywhere.Report.Domain, g.last.message
	for i, shortfall := range g.last.shortfalls {
		if i == 0 {
			reason = shortfall.Message // the summary would repeat why the gangs further ahead wait
		}
		answer, err := snapshot.Place(ctx, gang, placement.PlaceOptions{Within: snapshot.NodesOf(shortfall.Domain), Unexplained: true, AnyNodes: true})
		if err == nil && answer.Fits() {
			domain = shortfall.Domain
			break
		}
	}
	s.reserve(g, &nodeReservation{gang: g.gang, domain: domain, nodes: &placement.ReservedNodes{
		Namespace: g.Namespace, Name: g.Name, Priority: g.reservesAgainst(), WaitsBecause: reason,
		Nodes: usableNodes(snapshot, gang, snapshot.NodesOf(domain)),
	}})
	s.publish(g)
}

// reserve replaces a gang's reservation; nil removes it. The gangs that were kept off nodes
// that are no longer reserved get another attempt.
func (s *scheduler) reserve(g *queuedGang, next *nodeReservation) {
	old := reservationOfGang(s.reservations, g.gang)
	if old == nil && next == nil || old != nil && next != nil && proto.Equal(old.domain, next.domain) &&
		old.nodes.WaitsBecause == next.nodes.WaitsBecause && slices.Equal(old.nodes.Nodes, next.nodes.Nodes) {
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
			return kept
		})
	}
	s.reservations = slices.Concat(before, behind)
	for _, r := range behind {
		s.byKey[r.gang.key].explainedIn = -1
	}
	if len(s.reservations) > maxNodeReservations {
		displaced := s.reservations[maxNodeReservations]
		s.reservations, opened = s.reservations[:maxNodeReservations], append(opened, displaced.nodes.Nodes...)
		s.publish(s.byKey[displaced.gang.key])
	}
	s.epoch++
	if len(opened) > 0 {
		for _, helped := range s.refused.TakeHelped(placement.Opened(opened)) {
			s.active.Set(helped)
		}
		for _, helped := range s.future.open(opened) {
			s.starving.Set(helped)
		}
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
