package placement

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// Deprecated: Use the types of the same names in package workload.
type (
	Gang   = workload.Gang
	Level  = workload.Level
	Levels = workload.Levels
	Member = workload.Member
	Pod    = workload.Pod
	Role   = workload.Role
	Slice  = workload.Slice
)

// Deprecated: Use the constants of the same names in package workload.
const (
	DefaultRole = workload.DefaultRole
	MaxPods     = workload.MaxPods
)

// PodOf returns the pod that a fact describes.
//
// Deprecated: Use [workload.PodOf].
func PodOf(f *pb.Fact) Pod { return workload.PodOf(f) }

// Read makes a gang of pods.
//
// Deprecated: Use [workload.FromPods].
func Read(pods []*pb.Fact, owners ...*pb.Fact) (*Gang, error) {
	return workload.FromPods(pods, owners...)
}

// Room is a node with the number of copies of a pod that fit on it.
//
// Deprecated: Use [NodeCopies].
type Room = NodeCopies

// Cluster is what a question is asked of.
//
// Deprecated: Use [NewSnapshot], which finds the held pods itself.
type Cluster struct {
	State *model.State
	// Tree is State's domains. Fit and Copies do not read it.
	Tree *domains.Tree
	// Assumed pods count as if they were on their nodes. A pod counts once by UID, and not
	// from here if it is bound, finished or being placed.
	Assumed []Assumed
	// Avoid names nodes that get no new pod.
	Avoid []string
	// Claims are those that will be created with the pods.
	Claims []*pb.Fact
	// Gone, if set, picks bound pods to take as having ended.
	Gone func(pod *pb.Fact) bool
}

// Assumed is a pod that is expected on a node.
//
// Deprecated: Use [Snapshot.Assume].
type Assumed struct {
	Pod
	Node string
}

// Snapshot returns the same cluster as a snapshot.
func (c Cluster) Snapshot() *Snapshot {
	options := SnapshotOptions{Tree: func() *domains.Tree { return c.Tree }, Claims: c.Claims}
	if len(c.Avoid) > 0 {
		options.Reserved = []*ReservedNodes{{Priority: math.MaxInt32, Nodes: c.Avoid}}
	}
	s := newSnapshot(c.State, options, framework.Options{Gone: c.Gone, BoundOnly: true})
	for _, a := range slices.Backward(c.Assumed) { // the first mention of a pod wins
		if f := podFact(c.State, a.Namespace, a.Name, a.UID); f == nil || unbound(f) {
			s.Assume(a.Pod, a.Node)
		}
	}
	return s
}

func podFact(state *model.State, namespace, name, uid string) *pb.Fact {
	if f := state.Get(fact.Key{Kind: pb.Kind_KIND_POD, Namespace: namespace, Name: name}); f != nil && f.Uid == uid {
		return f
	}
	return nil
}

func unbound(f *pb.Fact) bool { return f.GetPod().GetNodeName() == "" && !fact.Finished(f.GetPod()) }

// Held returns the pods for which a state's holds keep capacity at a given time.
//
// Deprecated: [NewSnapshot] counts them.
func Held(state *model.State, now time.Time) (held []Assumed) {
	for f := range state.All(pb.Kind_KIND_HOLD) {
		if !Expired(f.GetHold(), now) {
			held = append(held, HeldBy(state, f.GetHold())...)
		}
	}
	return held
}

// HeldBy returns the pods for which one hold keeps capacity until it expires.
//
// Deprecated: [NewSnapshot] counts them.
func HeldBy(state *model.State, hold *pb.Hold) (held []Assumed) {
	for _, pin := range hold.GetPins() {
		if pin.Uid != "" {
			if pod := podFact(state, pin.Namespace, pin.Name, pin.Uid); pod != nil && unbound(pod) {
				held = append(held, Assumed{PodOf(pod), pin.Node})
			}
		} else if int(pin.Template) < len(hold.Templates) {
			t := hold.Templates[pin.Template]
			held = append(held, Assumed{Pod{Namespace: pin.Namespace, Name: pin.Name, Labels: t.Labels, Spec: t.Spec}, pin.Node})
		}
	}
	return held
}

// Fit returns the nodes on which a pod can run.
//
// Deprecated: Use [Snapshot.Fit].
func Fit(c Cluster, pod Pod, explain bool) (nodes []string, report *pb.ClusterFit) {
	nodes, report, err := c.Snapshot().Fit(context.Background(), pod, explain)
	if err != nil {
		return nil, &pb.ClusterFit{NotEvaluated: []string{err.Error()}}
	}
	return nodes, report
}

// Copies returns how many copies of a pod each node could take.
//
// Deprecated: Use [Snapshot.Copies].
func Copies(c Cluster, pod Pod) []Room {
	copies, _ := c.Snapshot().Copies(pod) // a pod past the limits fits nowhere
	return copies
}

// Place chooses a node for every member of a gang.
//
// Deprecated: Use [Snapshot.Place].
func Place(c Cluster, g *Gang) (*Placement, error) {
	return c.Snapshot().Place(context.Background(), g, PlaceOptions{})
}

// Capacity counts the copies of a gang that fit at once.
//
// Deprecated: Use [Snapshot.Capacity].
func Capacity(c Cluster, g *Gang) (*pb.ClusterCapacity, error) {
	return c.Snapshot().Capacity(context.Background(), g)
}
