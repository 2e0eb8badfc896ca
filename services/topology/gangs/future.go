package gangs

import (
	"context"
	"slices"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// endsByItself reports whether a pod can be expected to finish. Jobs and bare pods are. Static
// pods, and pods of ReplicaSets, StatefulSets and DaemonSets, are assumed to stay.
func endsByItself(pod *pb.Fact) bool {
	return pod.DeleteTime != nil || !slices.Contains([]string{"ReplicaSet", "StatefulSet", "DaemonSet", "Node"}, fact.Controller(pod).GetKind())
}

// mayEnd also takes in the services that Isoline placed, which their users will remove some day.
func mayEnd(pod *pb.Fact) bool {
	return endsByItself(pod) || workload.Managed(pod) && fact.Controller(pod).GetKind() != "DaemonSet"
}

// future is the cluster once pods have ended. The zero value makes its snapshots on first use.
type future struct {
	tree func() *domains.Tree
	// soon lacks the pods that end by themselves, and someday all that may end.
	soon, someday *placement.Snapshot
	// refused is the gangs that would not fit even then.
	refused *placement.Refused[*queuedGang]
	// reservations returns what keeps a gang off nodes.
	reservations func(*queuedGang) placement.Reservations
}

func (f *future) work() int {
	if f.soon == nil {
		return 0
	}
	return f.soon.Work() + f.someday.Work()
}

// update moves on to a new state, and returns the hopeless gangs that it could help.
func (f *future) update(in cycleInput) []*queuedGang {
	f.tree = in.tree
	if f.soon == nil {
		return nil
	}
	f.soon.Update(in.state, in.tree, in.changes)
	return f.refused.TakeHelped(f.someday.Update(in.state, in.tree, in.changes))
}

// open returns the hopeless gangs that are helped by some nodes ceasing to be reserved.
func (f *future) open(nodes []string) []*queuedGang {
	if f.refused == nil {
		return nil
	}
	return f.refused.TakeHelped(placement.Opened(nodes))
}

func (f *future) hopeless(g *queuedGang) bool { return f.refused != nil && f.refused.Has(g) }

func (f *future) forget(g *queuedGang) {
	if f.refused != nil {
		f.refused.Remove(g)
	}
}

// find returns the nearer of the two futures in which a gang fits, and where it would go. The
// answer is nil if there is none, and the gang then counts as hopeless.
func (f *future) find(ctx context.Context, present *placement.Snapshot, g *queuedGang, reserved []*placement.ReservedNodes) (*placement.Snapshot, *placement.Placement) {
	if f.soon == nil {
		f.soon = placement.NewSnapshot(present.State(), placement.SnapshotOptions{Tree: f.tree, Gone: endsByItself})
		f.someday = placement.NewSnapshot(present.State(), placement.SnapshotOptions{Tree: f.tree, Gone: mayEnd})
		f.refused = placement.NewRefused[*queuedGang](f.someday)
		f.refused.Reservations = f.reservations
	}
	f.soon.Reserved, f.someday.Reserved = reserved, reserved
	gang, options := g.toPlace(), placement.PlaceOptions{Unexplained: true}
	someday, err := f.someday.Place(ctx, gang, options)
	if err != nil {
		return nil, nil
	}
	if !someday.Fits() {
		f.refused.Add(g, someday)
		return nil, nil
	}
	if soon, err := f.soon.Place(ctx, gang, options); err == nil && soon.Fits() {
		return f.soon, soon
	}
	return f.someday, someday
}
