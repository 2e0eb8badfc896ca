package workload

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// stage is the pods of a gang that are created once the same others have completed. Most gangs have one.
type stage struct {
	// planned counts the pods that the owners' specs give it, and absent lists those that do not exist.
	planned int
	absent  []*plannedPod
	// partial is true if the gang has other stages too.
	partial bool
}

func (p *plannedPod) stage() string { return strings.Join(p.completed, " ") }

// staged reports whether the owners create some pods only after others have been released.
func (g *Group) staged() bool {
	return slices.ContainsFunc(g.plans, func(p *plan) bool {
		return slices.ContainsFunc(p.pods, func(pod *plannedPod) bool { return pod.after != "" })
	})
}

// findStage compares the gang's pods with its owners' plans, and sets Started. The present stage is
// that of the gated pods, or that of all pods if none is gated.
func (g *Group) findStage() (s stage) {
	if g.objects.declared != nil { // a manifest's pods are all there is
		return stage{planned: len(g.pods), partial: true}
	}
	var podSets []string
	planned := map[string][]*plannedPod{}
	for _, p := range g.plans {
		for _, pod := range p.pods {
			if id := g.objects.Identify(pod.Fact); id.Kind == g.Kind && id.Name == g.Name {
				podSet := podSetOf(pod.Fact, roleOf(pod.Fact))
				if planned[podSet] == nil {
					podSets = append(podSets, podSet)
				}
				planned[podSet] = append(planned[podSet], pod)
			}
		}
	}

	existing := map[string][]*pb.Fact{}
	all, gated, released := sets.New[string](), sets.New[string](), sets.New[string]()
	for _, pod := range g.pods {
		podSet, name := podSetOf(pod, roleOf(pod)), ""
		if existing[podSet] = append(existing[podSet], pod); planned[podSet] != nil {
			name = planned[podSet][0].stage()
		}
		all.Insert(name)
		if gate.Closed(pod) {
			gated.Insert(name)
		} else if gate.Released(pod) {
			released.Insert(name)
		}
	}
	present := gated
	if g.Started = len(released) > 0 && released.IsSuperset(gated); len(gated) == 0 {
		present = all
	}
	for _, podSet := range podSets {
		if !present.Has(planned[podSet][0].stage()) {
			s.partial = true
			continue
		}
		s.planned += len(planned[podSet])
		absent := absentFrom(planned[podSet], existing[podSet])
		if pods := existing[podSet]; len(pods) > 0 {
			useRealIDs(absent, pods[len(pods)-1])
		}
		s.absent = append(s.absent, absent...)
	}
	return s
}

// useRealIDs replaces the made-up hashes and UIDs in the labels of planned pods with those of an existing pod
// of the same set. Otherwise a rule with matchLabelKeys would take the two for different workloads.
func useRealIDs(planned []*plannedPod, existing *pb.Fact) {
	for _, key := range []string{appsv1.StatefulSetRevisionLabel, batchv1.ControllerUidLabel, legacyControllerUIDLabel} {
		for _, pod := range planned {
			if id := existing.Labels[key]; id != "" && strings.HasPrefix(pod.Labels[key], plannedID) {
				pod.Labels[key] = id
			}
		}
	}
}

// absentFrom returns as many planned pods of one set as there are fewer existing ones. An existing pod
// stands for the planned one of its rank, or else for the first that is left.
func absentFrom(planned []*plannedPod, existing []*pb.Fact) []*plannedPod {
	if len(existing) >= len(planned) {
		return nil
	}
	r := reader{pods: slices.Clone(existing)}
	for _, pod := range planned {
		r.pods = append(r.pods, pod.Fact)
	}
	rankOf, taken, names := r.ranker(), sets.New[int](), sets.New[string]()
	for _, pod := range existing {
		if rank, err := rankOf(pod); err == nil {
			taken.Insert(rank)
		}
		names.Insert(pod.Key.Name)
	}
	left := slices.DeleteFunc(slices.Clone(planned), func(pod *plannedPod) bool { return names.Has(pod.Key.Name) })
	if wanted := len(planned) - len(existing); len(left) > wanted {
		left = slices.DeleteFunc(left, func(pod *plannedPod) bool {
			rank, err := rankOf(pod.Fact)
			return err == nil && taken.Has(rank)
		})
		return left[max(len(left)-wanted, 0):]
	}
	return left
}

// expectCopies expects the pods that the gang's Jobs and ReplicaSets have yet to create, each like a
// gated one. A gang that can start without them still chooses a domain that has space for them.
func (g *Group) expectCopies(wanted func(controller *pb.Fact) int) {
	if g.objects.declared != nil || slices.ContainsFunc(g.plans, func(p *plan) bool { return len(p.pods) > 0 }) {
		return
	}
	byController := g.podsByController()
	for _, controller := range g.Controllers {
		pods := byController[controller.Uid]
		if controller.Key.Kind == pb.Kind_KIND_STATEFUL_SET { // each of its pods has claims of its own
			continue
		}
		sample := pods[len(pods)-1]
		labels, annotations := maps.Clone(sample.Labels), maps.Clone(sample.Annotations)
		for _, key := range append([]string{rankKey}, rankKeys...) {
			delete(labels, key)
			delete(annotations, key)
		}
		body := &pb.Fact_Pod{Pod: &pb.Pod{Spec: sample.GetPod().Spec}}
		for i := len(pods); i < min(wanted(controller), MaxPods+1); i++ {
			key := &pb.Key{Kind: pb.Kind_KIND_POD, Namespace: g.Namespace, Name: fmt.Sprintf("%s-%s-%d", controller.Key.Name, plannedID, i)}
			g.absent = append(g.absent, &plannedPod{Fact: &pb.Fact{Key: key, Owners: sample.Owners, Labels: labels, Annotations: annotations, Body: body}})
		}
	}
}

// desiredReplicas returns the size to which a Deployment will grow the gang's ReplicaSet, or 0.
func (g *Group) desiredReplicas() int {
	if g.Kind != "ReplicaSet" || len(g.Controllers) != 1 {
		return 0
	}
	n, _ := strconv.Atoi(g.Controllers[0].Annotations["deployment.kubernetes.io/desired-replicas"]) // 0 if it has no Deployment
	return n
}

// expectRollingUpdate lets the ReplicaSet of a rolling update start with one pod, since the Deployment
// grows it only as pods become Ready. If a level confines it, it is placed at its final size.
func (g *Group) expectRollingUpdate() {
	g.floor = 1
	set := g.Controllers[0]
	if !statesLevel(set) && !statesLevel(g.pods[0]) && g.Annotation(kueue+"podset-required-topology") == "" && g.namespace().GetAnnotations()[defaultRequiredKey] == "" {
		return
	}
	g.expectCopies(func(*pb.Fact) int { return g.desiredReplicas() })
	for _, pod := range g.absent {
		pod.after = "the rolling update has replaced earlier pods"
	}
	if g.Started {
		return
	}
	for _, other := range g.earlierReplicaSets() {
		g.Predecessors = slices.AppendSeq(g.Predecessors, g.objects.state.Lookup(model.PodsByController, other.Uid))
	}
}

// earlierReplicaSets returns the other ReplicaSets of the gang's Deployment that still want pods.
func (g *Group) earlierReplicaSets() (others []*pb.Fact) {
	if g.desiredReplicas() == 0 {
		return nil
	}
	set := g.Controllers[0]
	for _, other := range g.objects.list(pb.Kind_KIND_REPLICA_SET, g.Namespace) {
		if deployment := fact.Controller(other); other != set && wantedBy(other) > 0 && deployment != nil && deployment.Uid == fact.Controller(set).GetUid() {
			others = append(others, other)
		}
	}
	return others
}
