package workload

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// Group is the pods of one gang, with all that they and their owners say about it.
type Group struct {
	Identity
	// Size is how many pods it should have, and Minimum how many start it.
	Size, Minimum int
	// Started is true once a pod of its present stage has been released.
	Started bool
	// Indivisible is set if kube-scheduler binds its pods only while none of them is gated.
	Indivisible bool
	// UnseenOwner names an owner that has not been seen yet. Nothing else is known for sure until it has.
	UnseenOwner string
	// Incomplete says which pods it lacks to start, if any. OverQuota is set if a ResourceQuota keeps them from being created.
	Incomplete string
	OverQuota  bool
	// NextStage says what some pods that do not exist yet wait for, as in "the leader is Ready".
	NextStage string
	// Controllers is the Jobs, ReplicaSets and StatefulSets that control its pods.
	Controllers []*pb.Fact
	// Predecessors is the pods that a rolling update will remove as these become Ready.
	Predecessors []*pb.Fact
	// NotEvaluated names what bears on placement and is not evaluated.
	NotEvaluated, Warnings []string
	// Err is the first thing that a person must fix.
	Err error

	objects *Objects
	// pods is oldest first, and owners has those of all pods.
	pods, owners []*pb.Fact
	plans        []*plan
	// absent is the pods that are expected, and do not exist yet.
	absent []*plannedPod
	// floor is how many pods start the gang, whatever their roles, or 0. RoleMinimums is as in a plan.
	floor        int
	roleMinimums map[string]int
	// independent is set for replicas that were never asked to be a gang.
	independent bool
}

// Group reads a gang from its live pods, of which there must be one. They go oldest first.
func (o *Objects) Group(id Identity, pods []*pb.Fact) *Group {
	g := &Group{Identity: id, objects: o, pods: pods, roleMinimums: map[string]int{}}
	g.findOwners()
	g.readPlans()
	g.readSize()
	g.readSchedulingGroup()
	return g
}

func (g *Group) fail(format string, args ...any) { g.Err = cmp.Or(g.Err, fmt.Errorf(format, args...)) }

// Alone reports whether the gang is a pod on its own, and not the pods that another pod owns.
func (g *Group) Alone() bool { return g.Kind == KindPod && g.UID == g.pods[0].Uid }

// Independent reports whether the pods are replicas that were never asked to be a gang.
func (g *Group) Independent() bool { return g.independent }

func (g *Group) findOwners() {
	seen, seenOwners := sets.New[*owners](), sets.New[*pb.Fact]()
	for _, pod := range g.pods {
		found := g.objects.ownersOf(pod)
		if seen.Has(found) {
			continue
		}
		seen.Insert(found)
		addNote(&g.Warnings, misspelt(pod, workloadKeys)...)
		if g.UnseenOwner = cmp.Or(g.UnseenOwner, found.unseen); found.forbidden != "" {
			addNote(&g.Warnings, "the watcher lacks the right to read "+found.forbidden+", so what that says about the gang is ignored")
		}
		for _, owner := range found.objects {
			if seenOwners.Has(owner) {
				continue
			}
			seenOwners.Insert(owner)
			g.owners = append(g.owners, owner)
			addNote(&g.Warnings, misspelt(owner, workloadKeys)...)
			addNote(&g.Warnings, misplaced(owner, pod)...)
			if owner.Uid == fact.Controller(pod).GetUid() && slices.Contains(SizedOwnerKinds(), owner.Key.Kind) {
				g.Controllers = append(g.Controllers, owner)
			}
		}
	}
	addNote(&g.Warnings, misspelt(g.namespace(), namespaceKeys)...)
	if key := g.gateKey(); key != "" && !slices.ContainsFunc(g.pods, Managed) && g.objects.state != nil {
		addNote(&g.Warnings, fmt.Sprintf("%s has no effect on pods without the scheduling gate %s; add the gate, or gate the namespace at admission", key, gate.Name))
	}
}

func (g *Group) namespace() *pb.Fact { return g.objects.get(pb.Kind_KIND_NAMESPACE, "", g.Namespace) }

// gateKey returns an annotation of the gang's that only the gate acts on, or "".
func (g *Group) gateKey() (key string) {
	for _, f := range slices.Concat(g.pods[:1], g.pods[len(g.pods)-1:], g.owners) {
		key = cmp.Or(key, gateKey(f))
	}
	return key
}

// readPlans has the adapters read the owners that have a spec.
func (g *Group) readPlans() {
	for _, owner := range g.owners {
		p := g.objects.plans[owner.Uid]
		a := findAdapter(func(a *adapter) bool { return a.kind == owner.Key.Kind })
		switch {
		case owner.Malformed != "":
			g.fail("%s %s cannot be read: %s", fact.KindName(owner.Key.Kind), owner.Key.Name, owner.Malformed)
			continue
		case p == nil && (a == nil || a.read == nil || owner.GetWorkload().GetSpec() == ""):
			continue
		case p == nil:
			var err error
			w := &podMaker{limits: newLimits(), objects: g.objects, gang: g.Identity, live: g.pods}
			if p, err = w.run(a, owner); err != nil {
				g.fail("%s %s: %w", a.gvk.Kind, owner.Key.Name, err)
				continue
			}
		}
		g.plans, g.floor = append(g.plans, p), max(g.floor, p.minimum)
		addNote(&g.NotEvaluated, p.notEvaluated...)
		for role, n := range p.roleMinimums {
			g.roleMinimums[role] = max(g.roleMinimums[role], n)
		}
	}
}

// Annotation returns the value that the pods give a key, or else their owners. Gated pods alone
// decide if there are any, since the others may be of an older template. If they differ it sets Err.
func (g *Group) Annotation(key string) (value string) {
	anyGated := slices.ContainsFunc(g.pods, gate.Closed)
	for _, pod := range g.pods {
		if own := pod.Annotations[key]; own != "" && gate.Closed(pod) == anyGated {
			if value != "" && own != value {
				g.fail("annotation %s: pods say both %.64q and %.64q", key, value, own)
			}
			value = cmp.Or(value, own)
		}
	}
	for _, owner := range g.owners {
		value = cmp.Or(value, owner.Annotations[key])
	}
	return value
}

// Pods returns those that the group was read from.
func (g *Group) Pods() []*pb.Fact { return g.pods }

// Detach lets go of the cluster's state, for a group that is kept. Annotation and Pods still work, and Gang does not.
func (g *Group) Detach() { g.objects, g.plans, g.absent = nil, nil, nil }

// Gang lays the pods out. Besides those that exist it has, as members without a UID, those that are
// known to be coming. A pod that is bound is a survivor; the caller marks those that are only pinned.
func (g *Group) Gang() (*Gang, error) {
	gang, _, err := g.layOut()
	return gang, err
}

// expectedPods returns the pods that exist, and then those that are known to be coming.
func (g *Group) expectedPods() []*pb.Fact {
	pods := slices.Clip(g.pods)
	for _, pod := range g.absent {
		pods = append(pods, pod.Fact)
	}
	return pods
}

// layOut also returns the roles whose slices are KAI's segments.
func (g *Group) layOut() (*Gang, sets.Set[string], error) {
	l := &layout{objects: g.objects, ownersOf: g.ownersOf}
	for _, p := range g.plans {
		l.levelsPerJob = l.levelsPerJob || p.levelsPerJob && g.Kind != KindNamed && g.Kind != "Job"
		l.oneTemplate = l.oneTemplate || p.oneTemplate
		if p.sliceSizes != nil {
			l.sliceSizes = p.sliceSizes
		}
	}
	gang, err := l.arrange(g.expectedPods())
	for _, p := range g.plans {
		if err == nil && p.adjust != nil {
			err = p.adjust(gang)
		}
	}
	if err != nil {
		return nil, nil, err
	}
	for _, p := range g.plans {
		addNote(&gang.ExclusiveKeys, p.exclusiveKeys...)
	}
	g.markOptional(gang)
	gang.TimeLimit, err = g.timeLimit()
	return gang, l.segmented, cmp.Or(err, g.applyDefaultLevels(gang), gang.Check())
}

// ownersOf returns those whose annotations apply to some pods. In a named gang, all owners speak for all pods.
func (g *Group) ownersOf(pods []*pb.Fact) (all []*pb.Fact) {
	var last *owners
	for _, pod := range pods {
		if found := g.objects.ownersOf(pod); found != last {
			all, last = append(all, found.objects...), found
		}
	}
	if g.Kind == KindNamed {
		all = append(all, g.owners...)
	}
	if g.isHelperJob() { // a RayJob's levels and slices are for its RayCluster
		all = slices.DeleteFunc(all, func(owner *pb.Fact) bool { return owner.Key.Kind == pb.Kind_KIND_RAY_JOB })
	}
	return all
}

// applyDefaultLevels gives a gang that asks for no closeness the levels of its namespace.
func (g *Group) applyDefaultLevels(gang *Gang) error {
	r := reader{owners: []*pb.Fact{g.namespace()}}
	levels := Levels{r.level(defaultRequiredKey), r.level(defaultPreferredKey)}
	if levels == (Levels{}) || g.independent || g.Alone() || gang.hasLevels() {
		return nil
	}
	if r.err != nil {
		return fmt.Errorf("namespace %s: %w", g.Namespace, r.err)
	}
	gang.Levels = levels
	for _, m := range gang.members {
		m.DefaultLevels = true
	}
	return nil
}
