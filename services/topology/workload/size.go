package workload

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// readSize finds how many pods the gang should have, how many start it, and which it still lacks.
func (g *Group) readSize() {
	stated, key := g.statedSize()
	stage := g.findStage()
	g.absent = stage.absent
	g.independent = stated == 0 && g.floor == 0 && g.areIndependentReplicas()

	// wanted is how many pods the owners will make.
	wanted := stage.planned
	if wanted == 0 && len(g.Controllers) == 1 && g.Controllers[0].Uid == g.UID {
		wanted = wantedBy(g.Controllers[0])
	}
	if g.floor = cmp.Or(stated, g.floor); stage.partial {
		g.floor = min(g.floor, stage.planned)
	} else if g.floor > 0 {
		for _, owner := range g.Controllers {
			g.floor = max(g.floor-int(owner.GetWorkload().GetSpent()), 1)
		}
	}
	switch {
	case g.Alone():
		if stated > 1 && (g.objects.declared == nil || gate.Closed(g.pods[0])) {
			g.fail("annotation %s: it needs %s, to name the gang", SizeKey, GangKey)
		}
		g.floor, wanted = 0, 1
	case g.independent:
		g.floor, g.absent = 1, nil
	case g.desiredReplicas() > wanted:
		g.expectRollingUpdate()
	case g.floor > 0 && (key == SizeKey || stated == 0):
		g.expectCopies(wantedBy)
	case g.floor == 0 && (g.Kind == KindNamed || wanted == 0 && len(g.Controllers) == 0):
		if g.UnseenOwner == "" && (g.objects.declared == nil || gate.Closed(g.pods[0])) {
			g.fail("its size is not known: set the annotation %s on its pods", SizeKey)
		}
	}
	if g.Size = max(g.floor, wanted, len(g.pods)+len(g.absent)); g.Size > MaxPods {
		g.fail("%d pods are more than the limit of %d", g.Size, MaxPods)
		g.Size, g.floor, g.absent = len(g.pods), 0, nil
	}
	if key == SizeKey && g.Kind == KindNamed {
		g.checkOneRun(stated)
	}
	g.needEarliestPods()
	g.checkComplete()
}

// needEarliestPods makes up the minimum of an elastic gang that has stages from the pods that are created
// first. Later pods could not start it, since they wait for those.
func (g *Group) needEarliestPods() {
	if g.floor == 0 || g.floor >= g.Size || g.independent || len(g.roleMinimums) > 0 || !g.staged() {
		return
	}
	sizes, left := map[string]int{}, g.floor
	for _, pod := range g.expectedPods() {
		sizes[roleOf(pod)]++
	}
	for _, p := range g.plans {
		for _, pod := range p.pods {
			if role := roleOf(pod.Fact); left > 0 && g.roleMinimums[role] < sizes[role] {
				g.roleMinimums[role]++
				left--
			}
		}
	}
}

// statedSize returns the size that an annotation gives, with that annotation, or 0.
func (g *Group) statedSize() (int, string) {
	for _, key := range g.sizeKeys() {
		if text := g.Annotation(key); text != "" && !g.isHelperJob() {
			size, err := strconv.Atoi(text)
			if err != nil || size < 1 {
				g.fail("annotation %s: %.64q is not a positive whole number", key, text)
			}
			return max(size, 1), key
		}
	}
	return 0, ""
}

// wantedBy returns how many pods a Job, ReplicaSet or StatefulSet wants at once.
func wantedBy(controller *pb.Fact) int {
	return int(controller.GetWorkload().GetReplicas() - controller.GetWorkload().GetSpent())
}

// areIndependentReplicas reports whether the pods are a service's, and only admission has made them Isoline's concern.
func (g *Group) areIndependentReplicas() bool {
	newest := g.pods[len(g.pods)-1]
	return (g.Kind == "ReplicaSet" || g.Kind == "StatefulSet") && gatedByAdmission(newest) &&
		!statesLevel(newest) && !slices.ContainsFunc(g.owners, statesLevel)
}

// checkOneRun refuses the pods of a second run that has the name of a gang which is already whole.
func (g *Group) checkOneRun(size int) {
	type run struct {
		name string
		pods int
	}
	var runs []*run
	byUID, byController := map[string]*run{}, g.podsByController()
	for _, pod := range g.pods {
		ref := fact.Controller(pod)
		if ref == nil || ref.Kind == "ReplicaSet" || ref.Kind == "StatefulSet" || byController[ref.Uid][0] != pod {
			continue
		}
		pods, top := len(byController[ref.Uid]), ref
		for _, owner := range g.objects.ownersOf(pod).objects {
			if owner.Uid == ref.Uid {
				pods = max(pods, int(owner.GetWorkload().GetReplicas()))
			}
			if above := fact.Controller(owner); above != nil && owner.Uid == top.Uid && above.Kind != "CronJob" {
				top = above
			}
		}
		if byUID[top.Uid] == nil {
			byUID[top.Uid] = &run{name: top.Kind + " " + top.Name}
			runs = append(runs, byUID[top.Uid])
		}
		byUID[top.Uid].pods += pods
	}
	pods := 0
	for _, r := range runs {
		if pods >= size {
			g.fail("%.300s and %.300s have the same %s, and the gang has its %d pods without the second; give each run a name of its own", runs[0].name, r.name, GangKey, size)
		}
		pods += r.pods
	}
}

func (g *Group) podsByController() map[string][]*pb.Fact {
	byUID := map[string][]*pb.Fact{}
	for _, pod := range g.pods {
		uid := fact.Controller(pod).GetUid()
		byUID[uid] = append(byUID[uid], pod)
	}
	return byUID
}

// Needs returns how many of a role's pods, the lowest ranks first, the gang cannot run without,
// given how many the role has. The gang as a whole also needs its Minimum.
func (g *Group) Needs(role string, size int) int {
	if n, stated := g.roleMinimums[role]; stated {
		return n
	}
	if g.floor > 0 {
		return 0
	}
	return size
}

// checkComplete sets Minimum, and says what the gang lacks to start. A pod that is created only
// after another is released is not waited for.
func (g *Group) checkComplete() {
	sizes, have := map[string]int{}, map[string]int{}
	for role := range g.roleMinimums {
		sizes[role] = 0
	}
	if len(g.roleMinimums) > 0 || len(g.absent) > 0 { // or else no role can lack a pod
		for _, pod := range g.pods {
			role := roleOf(pod)
			sizes[role], have[role] = sizes[role]+1, have[role]+1
		}
	}
	staged := 0
	var awaited []*pb.Fact
	for _, pod := range g.absent {
		role := roleOf(pod.Fact)
		if sizes[role]++; pod.after == "" {
			awaited = append(awaited, pod.Fact)
		} else {
			staged, have[role], g.NextStage = staged+1, have[role]+1, cmp.Or(g.NextStage, pod.after)
		}
	}
	lacking := ""
	for _, role := range slices.Sorted(maps.Keys(sizes)) {
		n := g.Needs(role, sizes[role])
		if g.Minimum += n; have[role] < n {
			lacking = cmp.Or(lacking, role)
		}
	}
	if g.Minimum = max(g.Minimum, g.floor); g.floor == 0 && len(g.roleMinimums) == 0 {
		g.Minimum = g.Size
	}
	g.Size = max(g.Size, g.Minimum)
	missing := g.Minimum - len(g.pods) - staged
	if missing <= 0 && lacking == "" {
		return
	}

	g.Incomplete = fmt.Sprintf("has %d of its %d pods", len(g.pods), g.Size)
	if g.Minimum < g.Size {
		g.Incomplete += fmt.Sprintf(", and needs %d to start", g.Minimum)
	}
	for len(awaited) < missing {
		awaited = append(awaited, g.pods[len(g.pods)-1])
	}
	switch quota := g.objects.exceededQuota(g.Namespace, awaited[:min(max(missing, 1), len(awaited))]); {
	case quota != "" && !g.Started:
		g.Incomplete, g.OverQuota = g.Incomplete+"; the rest cannot be created, as "+quota, true
	case staged == 0 && slices.ContainsFunc(g.Controllers, func(c *pb.Fact) bool { return c.GetWorkload().GetOrderedReady() }):
		g.Incomplete += "; a StatefulSet makes the rest only with podManagementPolicy: Parallel"
	case lacking != "" && lacking != DefaultRole:
		g.Incomplete += fmt.Sprintf("; it waits for pods of the role %.63s to be created", lacking)
	case g.Kind == KindNamed || g.Kind == "PodGroup":
		g.Incomplete += "; it waits for more pods that name it"
	default:
		g.Incomplete += fmt.Sprintf("; it waits for its %.63s to create the rest", g.Kind)
	}
}

// markOptional picks the members that the gang can run without. Once an elastic gang has
// started, or the ReplicaSet of a rolling update, each further pod joins as it fits.
func (g *Group) markOptional(gang *Gang) {
	joinSingly := g.Started && (g.Minimum < g.Size || slices.ContainsFunc(g.pods, gate.Closed) && len(g.earlierReplicaSets()) > 0)
	if g.Indivisible || !joinSingly && g.Minimum >= gang.Size() {
		return
	}
	for i := range gang.Roles {
		role := &gang.Roles[i]
		needed := g.Needs(role.Name, len(role.Members))
		for j := range role.Members {
			role.Members[j].Optional = joinSingly || j >= needed
		}
		role.requireWholeSlices()
	}
	if !joinSingly {
		gang.Minimum = g.Minimum
	}
}
