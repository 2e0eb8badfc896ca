package gangs

import (
	"context"
	"slices"

	"github.com/tidwall/btree"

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

// future is the cluster once pods have ended. It makes its snapshots on first use.
type future struct {
	// keptFrom and starving are the scheduler's. A hopeless gang joins that list when a change could help it.
	keptFrom func(*queuedGang) placement.Reservations
	starving *btree.BTreeG[*queuedGang]

	tree func() *domains.Tree
	// soon lacks the pods that end by themselves, and someday all that may end.
	soon, someday *placement.Snapshot
	// refused is the gangs that would not fit even then.
	refused *refusedGangs
}

func (f *future) work() int {
	if f.soon == nil {
		return 0
	}
	return f.soon.Work() + f.someday.Work()
}

// update moves on to a new state.
func (f *future) update(in cycleInput) {
	f.tree = in.tree
	if f.soon != nil {
		f.soon.Update(in.state, in.tree, in.changes)
		f.refused.wake(f.someday.Update(in.state, in.tree, in.changes))
	}
}

// open takes in that some nodes are no longer reserved.
func (f *future) open(nodes []string) {
	if f.refused != nil {
		f.refused.wake(placement.Opened(nodes))
	}
}

func (f *future) hopeless(g *queuedGang) bool { return f.refused != nil && f.refused.has(g) }

func (f *future) forget(g *queuedGang) {
	if f.refused != nil {
		f.refused.remove(g)
	}
}

// futureFit is a future in which a gang fits, and one domain that holds it there.
type futureFit struct {
	snapshot *placement.Snapshot
	domain   *pb.DomainReference
}

// find returns the nearer of the two futures in which a gang fits. If there is none it returns
// nil, and the gang then counts as hopeless.
func (f *future) find(ctx context.Context, present *placement.Snapshot, g *queuedGang, reserved []*placement.ReservedNodes) *futureFit {
	if f.soon == nil {
		f.soon = placement.NewSnapshot(present.State(), placement.SnapshotOptions{Tree: f.tree, Gone: endsByItself})
		f.someday = placement.NewSnapshot(present.State(), placement.SnapshotOptions{Tree: f.tree, Gone: mayEnd})
		f.refused = newRefusedGangs(f.someday, f.keptFrom, f.starving)
	}
	f.refused.remove(g)
	f.soon.Reserved, f.someday.Reserved = reserved, reserved
	gang, options := g.toPlace(), placement.PlaceOptions{Unexplained: true}
	someday, err := f.someday.Place(ctx, gang, options)
	if err != nil {
		return nil
	}
	if !someday.Fits() {
		f.refused.add(g, someday)
		return nil
	}
	if soon, err := f.soon.Place(ctx, gang, options); err == nil && soon.Fits() {
		return &futureFit{f.soon, soon.Report.Domain}
	}
	return &futureFit{f.someday, someday.Report.Domain}
}
