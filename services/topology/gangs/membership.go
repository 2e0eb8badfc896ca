package gangs

import (
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/multimap"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// membership knows which gang each listed pod is in. That can depend on other objects, such as
// the pod's JobSet, so it is worked out again when one of those changes.
type membership struct {
	pods map[fact.Key]listedPod
	// names has the names of each gang's pods.
	names multimap.Map[fact.Key, string]
	// byDependency finds the pods whose gang depends on an object.
	byDependency multimap.Map[fact.Key, fact.Key]
	// annotatedOwners is the UIDs of the owners that ask something of the gang queue.
	annotatedOwners sets.Set[string]
	// stale is the pods to look at in the next update.
	stale sets.Set[fact.Key]
}

type listedPod struct {
	gang         fact.Key
	dependencies []fact.Key
}

func newMembership() membership {
	return membership{
		pods: map[fact.Key]listedPod{}, names: multimap.Map[fact.Key, string]{},
		byDependency: multimap.Map[fact.Key, fact.Key]{}, annotatedOwners: sets.New[string](), stale: sets.New[fact.Key](),
	}
}

// isListed reports whether a pod, which may be nil, is live and either concerns Isoline or may share a
// gang with another controller's pods. A gang finds its other pods through their controller.
func (m *membership) isListed(pod *pb.Fact) bool {
	return workload.Live(pod) && (concernsIsoline(pod) || m.annotatedOwners.Has(fact.Controller(pod).GetUid()) || len(workload.GroupNames(pod)) > 0)
}

func concernsIsoline(pod *pb.Fact) bool { return workload.Managed(pod) || workload.Annotated(pod) }

// observe takes note of a change that leads to a state.
func (m *membership) observe(state *model.State, c model.Change) {
	if _, listed := m.pods[c.Key]; listed || c.Key.Kind == pb.Kind_KIND_POD && m.isListed(c.New) {
		m.stale.Insert(c.Key)
	}
	annotated := func(f *pb.Fact) bool { return f.GetWorkload() != nil && workload.Annotated(f) }
	if was, is := annotated(c.Old), annotated(c.New); was != is || was && c.Old.Uid != c.New.Uid {
		m.annotatedOwners.Delete(c.Old.GetUid())
		if is {
			m.annotatedOwners.Insert(c.New.Uid)
		}
		for _, owner := range []*pb.Fact{c.Old, c.New} {
			for pod := range state.Lookup(model.PodsByController, owner.GetUid()) {
				m.stale.Insert(fact.KeyOf(pod))
			}
		}
	}
	for pod := range m.byDependency[c.Key] {
		m.stale.Insert(pod)
	}
}

// update takes in what has been observed, and adds to dirty the gangs whose pods have changed.
func (m *membership) update(state *model.State, dirty sets.Set[fact.Key]) {
	for key := range m.stale {
		if old, listed := m.pods[key]; listed {
			dirty.Insert(old.gang)
			m.names.Remove(old.gang, key.Name)
			for _, dependency := range old.dependencies {
				m.byDependency.Remove(dependency, key)
			}
			delete(m.pods, key)
		}
		if pod := state.Get(key); m.isListed(pod) {
			objects := workload.ObjectsOf(state)
			gang := holdKey(objects.Identify(pod))
			dirty.Insert(gang)
			m.names.Add(gang, key.Name)
			m.pods[key] = listedPod{gang, objects.Sought().UnsortedList()}
			for dependency := range objects.Sought() {
				m.byDependency.Add(dependency, key)
			}
		}
	}
	if len(m.stale) > 0 { // a set that was once large stays slow to walk
		m.stale = sets.New[fact.Key]()
	}
}
