package workload

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/isoline-project/isoline/internal/workloadapi"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// A PodGroup makes no pods. It gives a minimum, and perhaps levels, to those that name it.
var (
	kubernetesPodGroupAdapter = &adapter{
		kind: pb.Kind_KIND_KUBERNETES_POD_GROUP, passive: true, read: readKubernetesPodGroup,
		objectName: func(pod *pb.Fact) string { return pod.GetPod().GetSpec().GetPodGroup() },
	}
	coschedulingPodGroupAdapter = &adapter{
		kind: pb.Kind_KIND_COSCHEDULING_POD_GROUP, passive: true, read: readCoschedulingPodGroup,
		objectName: label("scheduling.x-k8s.io/pod-group"),
	}
	kaiPodGroupAdapter = &adapter{
		kind: pb.Kind_KIND_KAI_POD_GROUP, passive: true, read: readKAIPodGroup,
		objectName: func(pod *pb.Fact) string { return pod.Annotations["pod-group-name"] },
	}
)

func readKubernetesPodGroup(w *podMaker) error {
	spec, err := decodeSpec[workloadapi.Scheduling](w.object)
	if err != nil {
		return err
	}
	w.levelsPerJob = true
	return w.schedule(spec)
}

// schedule reads Kubernetes' own way to ask for a gang. With the policy basic, any one pod may start.
func (w *podMaker) schedule(spec *workloadapi.Scheduling) error {
	switch policy := spec.Policy; {
	case policy.Gang != nil && policy.Gang.MinCount < 0:
		return errors.New("field schedulingPolicy.gang.minCount is negative")
	case policy.Gang != nil:
		w.minimum = int(policy.Gang.MinCount)
	case policy.Basic != nil:
		w.minimum = 1
	}
	if spec.Parent != "" {
		addNote(&w.notEvaluated, fmt.Sprintf("the CompositePodGroup %.253q", spec.Parent))
	}
	if len(spec.ResourceClaims) > 0 {
		addNote(&w.notEvaluated, "the resource claims that the pods of a PodGroup share")
	}
	w.adjust = func(g *Gang) error {
		for _, constraint := range spec.Constraints.Topology {
			g.require(Levels{Required: Level{Name: constraint.Key}})
		}
		return nil
	}
	return nil
}

func readCoschedulingPodGroup(w *podMaker) error {
	spec, err := decodeSpec[workloadapi.CoschedulingPodGroupSpec](w.object)
	if err != nil {
		return err
	}
	w.minimum, w.levelsPerJob = max(int(spec.MinMember), 1), true
	if len(spec.MinResources) > 0 {
		addNote(&w.manifestNotEvaluated, "the PodGroup's minResources")
	}
	return nil
}

func readKAIPodGroup(w *podMaker) error {
	spec, err := decodeSpec[workloadapi.KAIPodGroupSpec](w.object)
	if err != nil {
		return err
	}
	levels := func(group *workloadapi.KAIGroup) Levels {
		if group.MinSubGroup != nil {
			addNote(&w.notEvaluated, "minSubGroup in KAI's PodGroup")
		}
		c := group.Constraint
		topology := cmp.Or(c.Topology, spec.Constraint.Topology)
		return Levels{Level{Name: w.objects.kaiLevel(topology, c.Required)}, Level{Name: w.objects.kaiLevel(topology, c.Preferred)}}
	}
	w.minimum, w.levelsPerJob = max(int(ptr.Deref(spec.MinMember, 1)), 1), true

	byName, parents, paths := map[string]*workloadapi.KAISubGroup{}, sets.New[string](), map[string][]Subgroup{}
	for i, group := range spec.SubGroups {
		byName[group.Name] = &spec.SubGroups[i]
		parents.Insert(group.Parent)
	}
	roles := map[string]string{} // a pod's controller may give it another role than its subgroup
	for _, pod := range w.live {
		roles[pod.Labels[kaiSubgroupKey]] = roleOf(pod)
	}
	for _, leaf := range spec.SubGroups {
		if parents.Has(leaf.Name) {
			continue
		}
		w.roleMinimums[cmp.Or(roles[leaf.Name], leaf.Name)] += int(ptr.Deref(leaf.MinMember, 1))
		for name := leaf.Name; name != ""; name = byName[name].Parent {
			if byName[name] == nil || len(paths[leaf.Name]) == maxSubgroupDepth {
				return fmt.Errorf("field spec.subGroups: the parents of %.63q are missing, or more than %d deep", leaf.Name, maxSubgroupDepth)
			}
			paths[leaf.Name] = slices.Insert(paths[leaf.Name], 0, Subgroup{Name: name, Role: name, Levels: levels(&byName[name].KAIGroup)})
		}
		paths[leaf.Name] = slices.DeleteFunc(paths[leaf.Name], func(s Subgroup) bool { return s.Levels == Levels{} })
	}
	whole := levels(&spec.KAIGroup)
	w.adjust = func(g *Gang) error {
		g.addSubgroups(kaiSubgroupKey, paths)
		g.require(whole)
		return nil
	}
	return nil
}

const (
	kaiSubgroupKey   = kai + "subgroup-name"
	maxSubgroupDepth = 8
)
