// Package podgroups gives the pods of Volcano's scheduler their PodGroups.
//
// A group follows from the pods and owners as they now are. It is created for
// pods that need it, changed only when it matches none of its newest live pods, and
// deleted only when its owner is at zero and no live pod is left. No deletion is
// therefore a risk for the brake: should a watch have lagged, the group is
// derived again. All other deletion is left to the garbage collector.
package podgroups

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/plan"
)

// result sets one subject for each group, and one for each pod that has yet to
// join its group, so that a pod's change costs the same in a group of any size.
type result struct {
	settings  *pb.PodGroupSettings
	absent    bool // the cluster does not serve PodGroups
	tierNames sets.Set[string]

	groups map[groupID]*group // those that have members
	// dependents counts, by an owner's UID, the members of each group that refer to it.
	dependents map[string]map[groupID]int
	// timers is the restorations that were not yet due at the last update, earliest first.
	timers []timer

	// What the current update must set again. A pod that needs no write maps to nil.
	dirtyGroups map[groupID]struct{}
	dirtyPods   map[fact.Key]*pb.Fact
}

type timer struct {
	id  groupID
	due time.Time
}

// New returns the result that keeps PodGroups.
func New() plan.Result {
	return &result{groups: map[groupID]*group{}, dependents: map[string]map[groupID]int{}}
}

func (*result) Needs() []pb.Kind {
	return []pb.Kind{
		pb.Kind_KIND_SETTINGS, pb.Kind_KIND_POD, pb.Kind_KIND_POD_GROUP,
		pb.Kind_KIND_REPLICA_SET, pb.Kind_KIND_STATEFUL_SET, pb.Kind_KIND_DAEMON_SET, pb.Kind_KIND_JOB,
	}
}

func (r *result) Update(in *plan.Input, out *plan.Outputs) time.Time {
	r.dirtyGroups, r.dirtyPods = map[groupID]struct{}{}, map[fact.Key]*pb.Fact{}
	settings, absent := in.State.Settings().GetPodGroups(), in.State.Absent(pb.Kind_KIND_POD_GROUP)
	for _, change := range in.Changes {
		r.noteChange(change)
	}
	if absent != r.absent || settings != r.settings && !proto.Equal(settings, r.settings) {
		r.restart(in.State, settings)
	}
	r.settings, r.absent = settings, absent
	r.updateTierNames(in)

	for ; len(r.timers) > 0 && !in.Now.Before(r.timers[0].due); r.timers = r.timers[1:] {
		r.dirtyGroups[r.timers[0].id] = struct{}{}
	}

	c := cluster{in.State, settings, r.tierNames}
	for id := range r.dirtyGroups {
		r.setGroupOutput(c, id, in.Now, out)
	}
	for key, pod := range r.dirtyPods {
		var output plan.Output
		if pod != nil {
			id, _ := groupOf(settings, pod)
			output = r.groups[id].joinState.join(pod, id)
		}
		out.Set(key.String(), output)
	}
	out.Set(crdSubject, c.checkCRD(len(r.groups) > 0))
	if len(r.timers) > 0 {
		return r.timers[0].due
	}
	return time.Time{}
}

// updateTierNames marks every group if the set of tier names has changed, which is rare.
func (r *result) updateTierNames(in *plan.Input) {
	if !slices.ContainsFunc(in.Changes, func(c model.Change) bool {
		return c.Key == fact.FreshnessKey(pb.Kind_KIND_HYPER_NODE) || tierName(c.Old) != tierName(c.New)
	}) {
		return
	}
	names := tierNames(in.State)
	if (names == nil) != (r.tierNames == nil) || !names.Equal(r.tierNames) {
		for id := range r.groups {
			r.dirtyGroups[id] = struct{}{}
		}
	}
	r.tierNames = names
}

// noteChange updates the indexes for one change, and marks what it could alter.
func (r *result) noteChange(change model.Change) {
	for i, f := range [...]*pb.Fact{change.Old, change.New} {
		if f == nil {
			continue
		}
		switch change.Key.Kind {
		case pb.Kind_KIND_POD:
			r.index(f, i == 1)
			r.touchDependents(f)
		case pb.Kind_KIND_REPLICA_SET, pb.Kind_KIND_STATEFUL_SET, pb.Kind_KIND_DAEMON_SET, pb.Kind_KIND_JOB:
			r.touchDependents(f)
			if atZero(f) {
				r.dirtyGroups[groupID{change.Key.Namespace, f.Uid}] = struct{}{}
			}
		case pb.Kind_KIND_POD_GROUP:
			r.touch(f.Key)
		case pb.Kind_KIND_FAILURE:
			if target := f.GetFailure().GetTarget(); target.GetKind() == pb.Kind_KIND_POD_GROUP {
				r.touch(target)
			}
		}
	}
}

func (r *result) touch(podGroup *pb.Key) {
	if id, ok := parseID(podGroup.Namespace, podGroup.Name); ok {
		r.dirtyGroups[id] = struct{}{}
	}
}

func (r *result) touchDependents(owner *pb.Fact) {
	for id := range r.dependents[owner.Uid] {
		r.dirtyGroups[id] = struct{}{}
	}
}

// index adds a pod to its group, or removes it.
func (r *result) index(pod *pb.Fact, add bool) {
	id, m := groupOf(r.settings, pod)
	if m.pod == nil {
		return
	}
	g := r.groups[id]
	if g == nil {
		g = newGroup()
		r.groups[id] = g
	}
	r.dirtyGroups[id] = struct{}{}
	step := -1
	if add {
		step = +1
		g.add(m)
	} else {
		g.remove(m)
	}
	if m.unannotated() {
		r.dirtyPods[fact.KeyOf(pod)] = g.unannotated[pod.Key.Name]
	}
	for _, owner := range pod.Owners {
		counts := r.dependents[owner.Uid]
		if counts == nil {
			counts = map[groupID]int{}
			r.dependents[owner.Uid] = counts
		}
		if counts[id] += step; counts[id] == 0 {
			delete(counts, id)
		}
		if len(counts) == 0 {
			delete(r.dependents, owner.Uid)
		}
	}
}

// restart builds the indexes again under new settings, and marks everything.
func (r *result) restart(state *model.State, settings *pb.PodGroupSettings) {
	for pod := range state.All(pb.Kind_KIND_POD) {
		r.index(pod, false)
	}
	r.settings = settings
	for pod := range state.All(pb.Kind_KIND_POD) {
		r.index(pod, true)
	}
	for podGroup := range state.All(pb.Kind_KIND_POD_GROUP) {
		r.touch(podGroup.Key)
	}
}

func (r *result) setGroupOutput(c cluster, id groupID, now time.Time, out *plan.Outputs) {
	g := r.groups[id]
	if g == nil || g.members.Len() == 0 {
		delete(r.groups, id)
		out.Set(id.key().String(), c.planGroup(id, podSummary{}).Output)
		return
	}
	p := c.planGroup(id, g.podSummary(c))
	if !p.restores {
		g.due = time.Time{}
	} else if g.due.IsZero() {
		g.due = now.Add(restoreDelay)
		r.timers = append(r.timers, timer{id, g.due})
	}
	p.delay(now, g.due)
	out.Set(id.key().String(), p.Output)
	_, g.lastMatchingPod = groupOf(c.settings, p.lastMatchingPod)
	if g.joinState != p.joinState {
		g.joinState = p.joinState
		for _, pod := range g.unannotated {
			r.dirtyPods[fact.KeyOf(pod)] = pod
		}
	}
}
