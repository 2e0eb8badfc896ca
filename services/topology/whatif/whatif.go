// Package whatif makes clusters that differ from a real one, and finds the nodes to add for a gang.
package whatif

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/RoaringBitmap/roaring/v2"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/running"
)

// MaxNewNodes is the most nodes that one question may add.
const MaxNewNodes = 20_000

// Changes is how a cluster is to differ.
type Changes struct {
	// WithoutNodes, which may be nil, is the nodes to take away with their pods.
	WithoutNodes     *roaring.Bitmap
	WithoutWorkloads []*running.Workload
	WithNodes        []Copies
}

// Copies is new nodes that are like an existing one as it would be when new: ready, and with only
// the pods that belong to it. They are in its domains, and have its devices.
type Copies struct {
	Like  *model.Node
	Count int
}

// Cluster is a state with its domains.
type Cluster struct {
	State *model.State
	Tree  func() *domains.Tree
}

// Apply returns a changed fork of a cluster, and the names of the new nodes for each of the copies.
func (c Cluster) Apply(changes Changes) (Cluster, [][]string) {
	fork := c.State.Fork()
	if changes.WithoutNodes != nil {
		for node := range c.State.Nodes(changes.WithoutNodes) {
			for pod := range c.State.Lookup(model.PodsByNode, node.Name) {
				fork.Apply(fact.Remove(fact.KeyOf(pod)))
			}
			fork.Apply(fact.Remove(fact.KeyOf(node.Fact)))
		}
	}
	for _, w := range changes.WithoutWorkloads {
		for _, pod := range w.Pods {
			fork.Apply(fact.Remove(fact.KeyOf(pod.Fact)))
		}
	}
	names, last := make([][]string, len(changes.WithNodes)), map[*model.Node]int{}
	for i, copies := range changes.WithNodes {
		for len(names[i]) < copies.Count {
			last[copies.Like]++
			if name := fmt.Sprintf("%s-new-%d", copies.Like.Name, last[copies.Like]); c.State.Node(name) == nil {
				names[i] = append(names[i], name)
				for _, f := range CopyNode(c.State, copies.Like, name) {
					fork.Apply(fact.Put(f))
				}
			}
		}
	}

	state, _ := fork.Publish(c.State.Position)
	like := map[uint32]uint32{}
	for i, copies := range changes.WithNodes {
		for _, name := range names[i] {
			like[state.Node(name).ID] = copies.Like.ID
		}
	}
	return Cluster{state, sync.OnceValue(func() *domains.Tree { return c.Tree().Fork(state, like) })}, names
}

// CopyNode returns the facts of a new node, as [Copies] describes it. They share parts with the state.
func CopyNode(state *model.State, like *model.Node, name string) []*pb.Fact {
	named := func(kind pb.Kind, namespace, name string) *pb.Fact {
		return &pb.Fact{Key: &pb.Key{Kind: kind, Namespace: namespace, Name: name}, Uid: "new " + name}
	}
	node, body := named(pb.Kind_KIND_NODE, "", name), proto.CloneOf(like.Fact.GetNode())
	if body == nil {
		body = &pb.Node{}
	}
	body.Unschedulable, body.Taints = false, lastingTaints(like)
	body.Conditions = []*pb.NodeCondition{{Type: string(corev1.NodeReady), Status: string(corev1.ConditionTrue)}}
	node.Labels, node.Body = map[string]string{}, &pb.Fact_Node{Node: body}
	maps.Copy(node.Labels, like.Fact.Labels)
	for key, value := range node.Labels {
		if key == corev1.LabelHostname || value == like.Name {
			node.Labels[key] = name
		}
	}
	facts := []*pb.Fact{node}

	if drivers := state.Get(fact.Key{Kind: pb.Kind_KIND_CSI_NODE, Name: like.Name}); drivers != nil {
		f := named(pb.Kind_KIND_CSI_NODE, "", name)
		f.Annotations, f.Body, facts = drivers.Annotations, drivers.Body, append(facts, f)
	}
	for old := range state.Lookup(model.SlicesByNode, like.Name) {
		f, slice := named(pb.Kind_KIND_RESOURCE_SLICE, "", old.Key.Name+"/"+name), old.GetResourceSlice()
		f.Body, facts = &pb.Fact_ResourceSlice{ResourceSlice: &pb.ResourceSlice{
			Driver: slice.Driver, Pool: slice.Pool + "/" + name, PoolGeneration: slice.PoolGeneration, PoolSliceCount: slice.PoolSliceCount,
			Nodes: &pb.NodeSelection{Name: name}, Devices: slice.Devices, SharedCounters: slice.SharedCounters,
		}}, append(facts, f)
	}
	for old := range state.Lookup(model.PodsByNode, like.Name) {
		if running.BelongsToNode(old) && !fact.Finished(old.GetPod()) && old.DeleteTime == nil {
			f, spec := named(pb.Kind_KIND_POD, old.Key.Namespace, old.Key.Name+"/"+name), old.GetPod().GetSpec()
			f.Labels, f.Owners, facts = old.Labels, old.Owners, append(facts, f)
			f.Body = &pb.Fact_Pod{Pod: &pb.Pod{NodeName: name, Phase: pb.PodPhase_POD_PHASE_RUNNING, Spec: &pb.PodSpec{
				Priority: spec.GetPriority(), Requests: spec.GetRequests(), HostPorts: spec.GetHostPorts(), PodAntiAffinity: spec.GetPodAntiAffinity(),
			}}}
		}
	}
	return facts
}

// lastingTaints leaves out those that stand for a node's present condition.
func lastingTaints(node *model.Node) []*pb.Taint {
	return slices.DeleteFunc(slices.Clone(node.Taints), model.Transient)
}

// FindWorkloads returns those that a user's text names: NAME, NAMESPACE/NAME or KIND/NAMESPACE/NAME. As in
// kubectl, KIND/NAME works too. A name alone is in the given namespace.
func FindWorkloads(all []*running.Workload, text, namespace string) []*running.Workload {
	parts := strings.Split(text, "/")
	return slices.DeleteFunc(slices.Clone(all), func(w *running.Workload) bool {
		isKind := strings.EqualFold(parts[0], w.Kind)
		switch {
		case parts[len(parts)-1] != w.Name:
			return true
		case len(parts) == 1:
			return w.Namespace != namespace
		case len(parts) == 2:
			return parts[0] != w.Namespace && (!isKind || w.Namespace != namespace)
		}
		return len(parts) != 3 || !isKind || parts[1] != w.Namespace
	})
}
