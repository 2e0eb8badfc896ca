package running

import (
	"cmp"
	"slices"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/kinds"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// joinOrphans makes one workload of those whose pods name the same group, such as a JobSet, if that object is
// not known. A dump of pods alone lacks it, and a part must not be taken for the whole.
func joinOrphans(state *model.State, all []*Workload) []*Workload {
	first := map[workload.Identity]*Workload{}
	return slices.DeleteFunc(all, func(w *Workload) bool {
		pod := w.Pods[0].Fact
		names := workload.GroupNames(pod)
		if len(names) == 0 || w.Kind == workload.KindNamed || w.Identity != workload.Identify(pod) {
			return false
		}
		known := func(kind *kinds.Kind) bool {
			return state.Get(fact.Key{Kind: kind.ID, Namespace: w.Namespace, Name: names[0]}) != nil
		}
		if slices.ContainsFunc(kinds.Owners, known) || known(kinds.ByID(pb.Kind_KIND_POD_GROUP)) {
			return false
		}
		id := workload.Identity{Namespace: w.Namespace, Kind: workload.KindNamed, Name: names[0]}
		whole := first[id]
		if whole == nil {
			first[id] = w
			return false
		}
		whole.Identity, whole.Pods, whole.Priority = id, append(whole.Pods, w.Pods...), max(whole.Priority, w.Priority)
		slices.SortFunc(whole.Pods, func(a, b Pod) int { return cmp.Compare(a.Fact.Key.Name, b.Fact.Key.Name) })
		return true
	})
}

func (w *Workload) group() *workload.Group {
	facts := Facts(w.Pods)
	slices.SortStableFunc(facts, func(a, b *pb.Fact) int { return cmp.Compare(a.CreateTime.GetSeconds(), b.CreateTime.GetSeconds()) })
	return w.objects.Group(w.Identity, facts)
}

// Gang returns the workload's pods with their roles and levels. None is optional. The caller owns it.
func (w *Workload) Gang() (*workload.Gang, error) { return existing(w.group()) }

// Missing counts the pods that a gang of Isoline's needs in order to start, besides those that are on nodes.
// If it is evicted, it runs again only where they fit too.
func (w *Workload) Missing() int {
	if w.Spare > 0 || !workload.Managed(w.Pods[0].Fact) {
		return 0
	}
	return max(w.group().Minimum-len(w.Pods), 0)
}

func existing(group *workload.Group) (*workload.Gang, error) {
	gang, err := group.Gang()
	if err != nil {
		return nil, err
	}
	gang = gang.Excerpt(func(_ *workload.Role, m *workload.Member) bool {
		m.Optional = false
		return m.UID != ""
	})
	gang.Minimum = 0
	return gang, nil
}

// findSpare works out which pods the workload can run without. One that cannot be read needs them all.
func (w *Workload) findSpare() {
	replicas := w.Kind == "ReplicaSet" || w.Kind == "ReplicationController" || w.Kind == "StatefulSet"
	if len(w.Pods) == 1 && !replicas {
		return
	}
	group := w.group()
	if !replicas && (group.Minimum >= len(w.Pods) || group.Err != nil) {
		return
	}
	gang, err := existing(group)
	if err != nil {
		return
	}
	// Nothing says that the pods of a StatefulSet do not work together, and with GPUs they often do.
	notAGang := !workload.Managed(w.Pods[0].Fact) && group.Annotation(workload.SizeKey) == "" && (w.Kind != "StatefulSet" || w.GPUs() == 0)
	if replicas && (notAGang || group.Minimum == 1 && group.Size > 1) && !hasLevels(gang) {
		w.Independent, w.Spare = true, len(w.Pods)
		return
	}
	if group.Err != nil {
		return
	}
	essential := map[string]bool{}
	for _, role := range gang.Roles {
		needs := group.Needs(role.Name, len(role.Members))
		for i, m := range role.Members {
			essential[m.UID] = i < needs || len(role.Slices) > 0 // a slice does not run without one of its pods
		}
	}
	w.Spare = max(len(w.Pods)-max(group.Minimum, 1), 0)
	for i := range w.Pods {
		w.Pods[i].Essential = essential[w.Pods[i].Fact.Uid]
	}
}

func hasLevels(gang *workload.Gang) bool {
	return gang.Levels != workload.Levels{} || slices.ContainsFunc(gang.Roles, func(r workload.Role) bool {
		return r.Levels != workload.Levels{} || len(r.Slices) > 0 || slices.ContainsFunc(r.Members, func(m workload.Member) bool { return len(m.Subgroups) > 0 })
	})
}
