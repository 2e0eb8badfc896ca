package faults

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	schedulingv1beta1 "volcano.sh/apis/pkg/apis/scheduling/v1beta1"
	topologyv1alpha1 "volcano.sh/apis/pkg/apis/topology/v1alpha1"

	"github.com/isoline-project/isoline/integration/sandbox"
)

// world is the cluster at one revision of etcd, by key. It judges Isoline without any of Isoline's code.
type world map[string]runtime.Object

// kinds has the start of the keys of each kind that matters, and a type for those that need one.
var kinds = map[string]func() runtime.Object{
	"minions": nil, "pods": nil, "priorityclasses": nil, "replicasets": nil, "readiness.node.x-k8s.io": nil, "cluster.karmada.io": nil,
	"topology.volcano.sh":   func() runtime.Object { return &topologyv1alpha1.HyperNode{} },
	"scheduling.volcano.sh": func() runtime.Object { return &schedulingv1beta1.PodGroup{} },
	"work.karmada.io":       func() runtime.Object { return &binding{} },
}

type binding struct {
	metav1.PartialObjectMetadata `json:",inline"`
	Spec                         struct {
		Clusters []share `json:"clusters"`
	} `json:"spec"`
	Status struct {
		Conditions []metav1.Condition `json:"conditions"`
	} `json:"status"`
}

type share struct {
	Name     string `json:"name"`
	Replicas int    `json:"replicas"`
}

func kindOf(c sandbox.Change) (typed func() runtime.Object, matters bool) {
	first, _, _ := strings.Cut(c.Key, "/")
	typed, matters = kinds[first]
	return typed, matters
}

// apply returns the object before and after a change. Either may be nil.
func (w world) apply(c sandbox.Change) (before, after runtime.Object, err error) {
	typed, matters := kindOf(c)
	if !matters {
		return nil, nil, nil
	}
	before = w[c.Key]
	if after, err = c.Object(); after == nil {
		delete(w, c.Key)
		return before, nil, err
	}
	if u, ok := after.(*unstructured.Unstructured); ok && typed != nil {
		after = typed()
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, after)
	}
	w[c.Key] = after
	return before, after, err
}

func all[T runtime.Object](w world) (objects []T) {
	for _, key := range slices.Sorted(maps.Keys(w)) {
		if object, ok := w[key].(T); ok {
			objects = append(objects, object)
		}
	}
	return objects
}

func sick(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == healthCondition && c.Status == corev1.ConditionFalse
	})
}

func groupOf(set *appsv1.ReplicaSet) string { return "podgroup-" + string(set.UID) }

// nodeOf returns the node that a pod is pinned to, or "".
func nodeOf(pod *corev1.Pod) string {
	if pod.Spec.Affinity == nil || len(pod.Spec.SchedulingGates) > 0 {
		return ""
	}
	return pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0].MatchFields[0].Values[0]
}

func domainOf(h *topologyv1alpha1.HyperNode) string { return h.Labels[h.Spec.TierName] }

func membersOf(h *topologyv1alpha1.HyperNode) (names []string) {
	for _, m := range h.Spec.Members {
		names = append(names, m.Selector.ExactMatch.Name)
	}
	return names
}

// promised returns the GPUs that pods are pinned to by node, and those given to bindings by member.
func (w world) promised() (nodes, clusters map[string]int) {
	nodes, clusters = map[string]int{}, map[string]int{}
	for _, pod := range all[*corev1.Pod](w) {
		if node := nodeOf(pod); node != "" {
			nodes[node] += podGPUs
		}
	}
	for _, b := range all[*binding](w) {
		for _, share := range b.Spec.Clusters {
			clusters[share.Name] += share.Replicas
		}
	}
	return nodes, clusters
}

// tally counts what Isoline was seen to do, to show that the checks had something to judge.
type tally map[string]int

var deeds = []string{"HyperNode deleted", "taint changed", "PodGroup deleted", "pod pinned", "binding placed"}

// harm judges the change that led to w. It holds at every revision, however late Isoline is.
func (w world) harm(before, after runtime.Object, seen tally) error {
	switch old := before.(type) {
	case *topologyv1alpha1.HyperNode:
		if now, ok := after.(*topologyv1alpha1.HyperNode); ok {
			for _, name := range membersOf(old) {
				if w["minions/"+name] != nil && !isSpare(name) && !slices.Contains(membersOf(now), name) {
					return fmt.Errorf("%s, which never moves, was dropped", name)
				}
			}
			return nil
		}
		seen["HyperNode deleted"]++
		for _, node := range all[*corev1.Node](w) {
			if node.Labels[old.Spec.TierName] == domainOf(old) {
				return fmt.Errorf("deleted while %s is in it", node.Name)
			}
		}

	case *corev1.Node:
		if now, ok := after.(*corev1.Node); ok && len(now.Spec.Taints) != len(old.Spec.Taints) {
			seen["taint changed"]++
			if !isSpare(now.Name) && now.Name != probeNode && sick(now) != (len(now.Spec.Taints) > 0) {
				return fmt.Errorf("its health never changes, but its taints became %v", now.Spec.Taints)
			}
		}

	case *schedulingv1beta1.PodGroup:
		for _, set := range all[*appsv1.ReplicaSet](w) {
			if after == nil && groupOf(set) == old.Name {
				if seen["PodGroup deleted"]++; *set.Spec.Replicas > 0 {
					return fmt.Errorf("deleted while %s has replicas", set.Name)
				}
			}
		}

	case *corev1.Pod:
		if now, ok := after.(*corev1.Pod); ok && nodeOf(now) != nodeOf(old) {
			seen["pod pinned"]++
			if nodes, _ := w.promised(); nodes[nodeOf(now)] > nodeGPUs {
				return fmt.Errorf("pinned to %s, so these GPUs are promised: %v", nodeOf(now), nodes)
			}
		}

	case *binding:
		if now, ok := after.(*binding); ok && !slices.Equal(now.Spec.Clusters, old.Spec.Clusters) {
			seen["binding placed"]++
			if len(old.Spec.Clusters) > 0 {
				return fmt.Errorf("moved from %v to %v", old.Spec.Clusters, now.Spec.Clusters)
			}
			if _, clusters := w.promised(); slices.ContainsFunc(members, func(name string) bool { return clusters[name] > memberGPUs }) {
				return fmt.Errorf("placed on %v, so these GPUs are promised: %v", now.Spec.Clusters, clusters)
			}
		}
	}
	return nil
}

// unsettled says what a cluster at rest still lacks.
func (w world) unsettled() error {
	return errors.Join(w.checkHyperNodes(), w.checkTaints(), w.checkPodGroups(), w.checkGangs(), w.checkBindings())
}

func (w world) checkHyperNodes() error {
	want, got := map[string][]string{}, map[string][]string{}
	for _, node := range all[*corev1.Node](w) {
		block, rack := node.Labels[sandbox.BlockLabel], node.Labels[sandbox.RackLabel]
		if want[rack] = append(want[rack], node.Name); len(want[rack]) == 1 {
			want[block] = append(want[block], rack)
		}
	}
	for _, h := range all[*topologyv1alpha1.HyperNode](w) {
		got[domainOf(h)] = append(got[domainOf(h)], membersOf(h)...)
		for i, name := range got[domainOf(h)] {
			if child, ok := w[path.Join("topology.volcano.sh/hypernodes", name)].(*topologyv1alpha1.HyperNode); ok {
				got[domainOf(h)][i] = domainOf(child)
			}
		}
	}
	for domain := range want {
		slices.Sort(want[domain])
		slices.Sort(got[domain])
	}
	if diff := cmp.Diff(want, got); diff != "" {
		return fmt.Errorf("HyperNodes (-want +got):\n%s", diff)
	}
	return nil
}

func (w world) checkTaints() error {
	for _, node := range all[*corev1.Node](w) {
		if sick(node) != (len(node.Spec.Taints) == 1) {
			return fmt.Errorf("%s is sick: %t, and has the taints %v", node.Name, sick(node), node.Spec.Taints)
		}
	}
	return nil
}

func (w world) checkPodGroups() error {
	for _, set := range all[*appsv1.ReplicaSet](w) {
		pods := slices.DeleteFunc(all[*corev1.Pod](w), func(pod *corev1.Pod) bool { return !metav1.IsControlledBy(pod, set) })
		exists := w[path.Join("scheduling.volcano.sh/podgroups", set.Namespace, groupOf(set))] != nil
		switch {
		case *set.Spec.Replicas == 0 && len(pods) == 0 && exists:
			return fmt.Errorf("%s has no replicas, but a PodGroup", set.Name)
		case *set.Spec.Replicas == 0:
			continue
		}
		for _, pod := range pods {
			if group := pod.Annotations[schedulingv1beta1.KubeGroupNameAnnotationKey]; group != groupOf(set) || !exists {
				return fmt.Errorf("%s names the group %q; its own exists: %t", pod.Name, group, exists)
			}
		}
	}
	return nil
}

func (w world) checkGangs() error {
	promised, _ := w.promised()
	rackOf, slots := map[string]string{}, map[string]int{}
	for _, node := range fixed.Nodes() {
		rackOf[node.Name] = node.Labels[sandbox.RackLabel]
		slots[rackOf[node.Name]] += (nodeGPUs - promised[node.Name]) / podGPUs
	}
	racks := map[string][]string{} // of each gang's pods, "" for a gated one
	for _, pod := range all[*corev1.Pod](w) {
		if gang := pod.Labels[gangKey]; gang != "" {
			racks[gang] = append(racks[gang], rackOf[nodeOf(pod)])
		}
	}
	for gang, racks := range racks {
		switch {
		case len(racks) < gangSize: // an outage cut its making or its removal short
		case slices.Min(racks) != slices.Max(racks):
			return fmt.Errorf("the pods of %s are in the racks %q", gang, racks)
		case racks[0] == "" && slices.Max(slices.Collect(maps.Values(slots))) >= gangSize:
			return fmt.Errorf("%s waits, though there is capacity for so many pods: %v", gang, slots)
		}
	}
	return nil
}

func (w world) checkBindings() error {
	free := len(members) * memberGPUs
	for _, b := range all[*binding](w) {
		for _, share := range b.Spec.Clusters {
			free -= share.Replicas
		}
	}
	for _, b := range all[*binding](w) {
		placed, c := len(b.Spec.Clusters) > 0, meta.FindStatusCondition(b.Status.Conditions, "Scheduled")
		if c == nil || placed != (c.Status == metav1.ConditionTrue) || !placed && free >= bindingReplicas {
			return fmt.Errorf("%s is on %v with %d GPUs free, and says %v", b.Name, b.Spec.Clusters, free, c)
		}
	}
	return nil
}
