// Package running groups the pods that are on nodes into workloads, whichever scheduler put them there.
package running

import (
	"cmp"
	"strings"
	"time"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// Workload is pods that belong together.
type Workload struct {
	workload.Identity
	// Pods is those that are bound or pinned, and neither finished nor terminating, by name.
	Pods []Pod
	// Priority is the highest among them.
	Priority int32
	// Independent is true if each pod works without the others, as in a Deployment.
	Independent bool
	// Spare is how many of the pods that are not essential can go while the rest run on.
	Spare int

	objects *workload.Objects
}

// Pod is a pod with the node that it is bound or pinned to.
type Pod struct {
	Fact *pb.Fact
	Node *model.Node
	GPUs uint32
	// Essential is true if the workload stops without it, even if it has pods to spare.
	Essential bool
}

// Cluster is the pods on the nodes of one state.
type Cluster struct {
	// Workloads is in the order of each one's first pod. It leaves out the pods that belong to their node.
	Workloads []*Workload
	// Terminating is the pods that are being deleted, and still take capacity.
	Terminating []Pod
}

// Read takes time in proportion to the pods of a state. The result is for one goroutine.
func Read(state *model.State) *Cluster {
	c, byIdentity, objects := &Cluster{}, map[workload.Identity]*Workload{}, workload.ObjectsOf(state)
	for f := range state.All(pb.Kind_KIND_POD) {
		if fact.Finished(f.GetPod()) || BelongsToNode(f) {
			continue
		}
		name := f.GetPod().GetNodeName()
		if name == "" {
			name = gate.PinnedNode(f)
		}
		node := state.Node(name)
		if node == nil {
			continue
		}
		pod := Pod{Fact: f, Node: node, GPUs: GPUsOfFact(state, f)}
		if f.DeleteTime != nil {
			c.Terminating = append(c.Terminating, pod)
			continue
		}
		id, priority := objects.Identify(f), f.GetPod().GetSpec().GetPriority()
		w := byIdentity[id]
		if w == nil {
			w = &Workload{Identity: id, Priority: priority, objects: objects}
			byIdentity[id], c.Workloads = w, append(c.Workloads, w)
		}
		w.Pods, w.Priority = append(w.Pods, pod), max(w.Priority, priority)
	}
	c.Workloads = joinOrphans(state, c.Workloads)
	for _, w := range c.Workloads {
		w.findSpare()
	}
	return c
}

// BelongsToNode reports whether a pod is a DaemonSet's or a static one.
func BelongsToNode(pod *pb.Fact) bool {
	kind := fact.Controller(pod).GetKind()
	return kind == "DaemonSet" || kind == "Node"
}

// FactOf returns nil for a pod that does not exist.
func FactOf(state *model.State, pod *workload.Pod) *pb.Fact {
	if pod.UID == "" {
		return nil
	}
	return state.Get(fact.Key{Kind: pb.Kind_KIND_POD, Namespace: pod.Namespace, Name: pod.Name})
}

// GPUsOf counts a pod's GPUs, as [model.State.PodGPUs] does.
func GPUsOf(state *model.State, pod *workload.Pod) uint32 {
	var f *pb.Fact
	if model.AsksForDevices(pod.Spec) && state.Count(pb.Kind_KIND_RESOURCE_SLICE) > 0 {
		f = FactOf(state, pod)
	}
	return state.PodGPUs(pod.Namespace, pod.Spec, f)
}

// GPUsOfFact is [GPUsOf] for a pod that exists.
func GPUsOfFact(state *model.State, pod *pb.Fact) uint32 {
	return state.PodGPUs(pod.Key.Namespace, pod.GetPod().GetSpec(), pod)
}

// Name gives "job/default/train".
func Name(id workload.Identity) string {
	return strings.ToLower(id.Kind) + "/" + id.Namespace + "/" + id.Name
}

func (w *Workload) String() string { return Name(w.Identity) }

// GPUs counts those of all the pods.
func (w *Workload) GPUs() (gpus uint32) {
	for _, pod := range w.Pods {
		gpus += pod.GPUs
	}
	return gpus
}

// Started returns when a pod began to run, or the zero time if it has yet to. Where the
// watcher or the dump does not say, that is when it was created.
func (p Pod) Started() time.Time {
	body := p.Fact.GetPod()
	start := cmp.Or(body.StartTime, p.Fact.CreateTime)
	if start == nil || body.NodeName == "" || body.Phase == pb.PodPhase_POD_PHASE_PENDING {
		return time.Time{}
	}
	return start.AsTime()
}

// Facts returns those of some pods, in a new slice.
func Facts(pods []Pod) []*pb.Fact {
	facts := make([]*pb.Fact, len(pods))
	for i, pod := range pods {
		facts[i] = pod.Fact
	}
	return facts
}

// Nodes returns the ids of the nodes that some pods are on.
func Nodes(pods []Pod) *roaring.Bitmap {
	nodes := roaring.New()
	for _, pod := range pods {
		nodes.Add(pod.Node.ID)
	}
	return nodes
}
