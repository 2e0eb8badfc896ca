package workload

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// FromPods makes a gang of pods, from what they and their owners say in the
// annotations and labels of Isoline, Kueue, KAI and Volcano. Owners go nearest
// first, and may be nil; a pod's word overrides theirs. [Objects.Group] also finds
// the owners, and reads their specs.
//
// Roles are sorted by name, and members by rank. A role whose pods do not each
// state a rank of their own is ranked by age and name. A pod that exists and is
// bound becomes a survivor; the caller marks those that are only pinned.
func FromPods(pods []*pb.Fact, owners ...*pb.Fact) (*Gang, error) {
	l := &layout{objects: ObjectsOf(nil), ownersOf: func([]*pb.Fact) []*pb.Fact { return owners }}
	return l.arrange(pods)
}

// layout sorts pods into roles and ranks, and reads their levels.
type layout struct {
	objects *Objects
	// ownersOf returns the owners of some pods, nearest first.
	ownersOf func(pods []*pb.Fact) []*pb.Fact
	layoutOptions

	// segmented is the roles whose slices are KAI's segments.
	segmented sets.Set[string]
}

// layoutOptions is what an owner's kind or spec says about how to read annotations.
type layoutOptions struct {
	// levelsPerJob makes a level that a Job or its pods state confine only that Job.
	levelsPerJob bool
	// oneTemplate is set for a LeaderWorkerSet whose leader has no template of its own.
	oneTemplate bool
	// sliceSizes has the size of some roles' slices, where no annotation gives one.
	sliceSizes map[string]int
}

func (l *layout) arrange(pods []*pb.Fact) (*Gang, error) {
	if len(pods) > MaxPods {
		return nil, fmt.Errorf("%d pods are more than the limit of %d", len(pods), MaxPods)
	}
	byRole := map[string][]*pb.Fact{}
	for _, pod := range pods {
		name := roleOf(pod)
		byRole[name] = append(byRole[name], pod)
	}
	g := &Gang{}
	l.segmented = sets.New[string]()
	var wide []Levels
	for _, name := range slices.Sorted(maps.Keys(byRole)) {
		role, levels, err := l.readRole(name, byRole[name])
		if err != nil {
			return nil, fmt.Errorf("role %q: %w", name, err)
		}
		g.Roles, wide = append(g.Roles, role), append(wide, levels)
	}
	if err := cmp.Or(g.assignLevels(wide), g.Check()); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(pods, ofLeaderWorkerSet) {
		return g, l.arrangeLeaderWorkers(g, pods)
	}
	return g, nil
}

// readRole also returns the levels that the role states for its whole gang.
func (l *layout) readRole(name string, pods []*pb.Fact) (Role, Levels, error) {
	slices.SortFunc(pods, compareAge)
	r := reader{objects: l.objects, pods: pods, owners: l.ownersOf(pods)}
	role := Role{Name: name, Members: r.members(name)}
	role.Levels, role.Group = r.roleLevels()
	var segments bool
	if role.Slices, segments = r.slices(l.sliceSizes[name]); segments {
		l.segmented.Insert(name)
	}
	if l.levelsPerJob {
		r.err = cmp.Or(r.err, l.confineJobs(&role, pods))
		r.pods = slices.DeleteFunc(slices.Clone(pods), ofJob)
		r.owners = slices.DeleteFunc(slices.Clone(r.owners), isJob)
	}
	wide := r.gangLevels()
	return role, wide, r.err
}

// compareAge puts the oldest pods first, and those that do not exist yet last.
func compareAge(a, b *pb.Fact) int {
	if (a.Uid == "") != (b.Uid == "") {
		return strings.Compare(b.Uid, a.Uid)
	}
	return cmp.Or(cmp.Compare(a.CreateTime.GetSeconds(), b.CreateTime.GetSeconds()),
		len(a.Key.Name)-len(b.Key.Name), strings.Compare(a.Key.Name, b.Key.Name), strings.Compare(a.Key.Namespace, b.Key.Namespace))
}

func ofJob(pod *pb.Fact) bool   { return OwnerKind(fact.Controller(pod)) == pb.Kind_KIND_JOB }
func isJob(owner *pb.Fact) bool { return owner.Key.Kind == pb.Kind_KIND_JOB }

// confineJobs makes a subgroup of each Job that states a level, on itself or on its pods.
func (l *layout) confineJobs(role *Role, pods []*pb.Fact) error {
	byJob := map[string][]*pb.Fact{}
	for _, pod := range pods {
		if ofJob(pod) {
			podSet := podSetOf(pod, role.Name)
			byJob[podSet] = append(byJob[podSet], pod)
		}
	}
	subgroups := map[string][]Subgroup{}
	for _, podSet := range slices.Sorted(maps.Keys(byJob)) {
		r := reader{objects: l.objects, pods: byJob[podSet], owners: l.objects.ownersOf(byJob[podSet][0]).objects}
		r.owners = slices.DeleteFunc(slices.Clone(r.owners), func(owner *pb.Fact) bool { return !isJob(owner) })
		if levels := r.gangLevels(); r.err != nil {
			return r.err
		} else if levels != (Levels{}) {
			subgroups[podSet] = []Subgroup{{Name: podSet, Role: role.Name, Levels: levels}}
		}
	}
	for i := range role.Members {
		role.Members[i].Subgroups = subgroups[role.Members[i].PodSet]
	}
	return nil
}

// assignLevels gives the gang the levels that all its roles state alike. Where they
// differ, each role keeps its own.
func (g *Gang) assignLevels(wide []Levels) error {
	for _, of := range []func(*Levels) *Level{
		func(l *Levels) *Level { return &l.Required },
		func(l *Levels) *Level { return &l.Preferred },
	} {
		if len(wide) > 0 && !slices.ContainsFunc(wide, func(l Levels) bool { return *of(&l) != *of(&wide[0]) }) {
			*of(&g.Levels) = *of(&wide[0])
			continue
		}
		for i := range g.Roles {
			own, stated := of(&g.Roles[i].Levels), *of(&wide[i])
			if own.IsSet() && stated.IsSet() && *own != stated {
				return fmt.Errorf("role %q asks for both %s and %s", g.Roles[i].Name, *own, stated)
			}
			*own = cmp.Or(*own, stated)
		}
	}
	return nil
}
