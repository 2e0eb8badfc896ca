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
		byDependency: multimap.Map[fact.Key, fact.Key]{}, stale: sets.New[fact.Key](),
	}
}

// isListed reports whether a pod, which may be nil, is live and either concerns Isoline or may share a
// gang with another controller's pods. A gang finds its other pods through their controller.
func isListed(pod *pb.Fact) bool {
	return workload.Live(pod) && (workload.Managed(pod) || workload.Annotated(pod) || len(workload.GroupNames(pod)) > 0)
}

func (m *membership) observe(c model.Change) {
	if c.Key.Kind == pb.Kind_KIND_POD && (isListed(c.Old) || isListed(c.New)) {
		m.stale.Insert(c.Key)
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
		if pod := state.Get(key); isListed(pod) {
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
