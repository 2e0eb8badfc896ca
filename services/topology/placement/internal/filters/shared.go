package filters

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// nodeLocal is embedded by the filters that read only the pod and the Node object.
type nodeLocal struct{}

func (nodeLocal) Needs() []pb.Kind { return nil }
func (nodeLocal) NodeLocal()       {}

// static is embedded by the constraints of node-local filters.
type static struct{}

func (static) WaitsFor() []framework.Event { return nil }

// perSpec returns a rule for constraints that depend on the pod's spec alone. It builds
// them again only when the part of the spec that same compares has changed.
func perSpec(same func(a, b *pb.PodSpec) bool, build func(*pb.PodSpec) []framework.Constraint) framework.Rule {
	var (
		last        *pb.PodSpec
		constraints []framework.Constraint
		built       bool
	)
	return func(list []framework.Constraint, pod *workload.Pod) []framework.Constraint {
		if !built || pod.Spec != last && !same(pod.Spec, last) {
			constraints, built = build(pod.Spec), true
		}
		last = pod.Spec
		return append(list, constraints...)
	}
}

// contentKey is equal for equal messages.
func contentKey(m proto.Message) string {
	wire, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	if err != nil { // only for text that is not UTF-8, which no fact holds
		return fmt.Sprintf("%p", m)
	}
	return string(wire)
}

// joinKey joins names, which hold no NUL, into one key.
func joinKey(parts ...string) string { return strings.Join(parts, "\x00") }

func equalMessages[M proto.Message](a, b []M) bool {
	return slices.EqualFunc(a, b, func(x, y M) bool { return proto.Equal(x, y) })
}

// podEvent makes an event about pods, whose subject cannot be taken for a pod's name.
func podEvent(what, subject string) framework.Event {
	return framework.Event{Kind: pb.Kind_KIND_POD, Subject: what + " " + subject}
}

// kindEvents stands for any change to objects of these kinds.
func kindEvents(kinds ...pb.Kind) (events []framework.Event) {
	for _, kind := range kinds {
		events = append(events, framework.Event{Kind: kind})
	}
	return events
}

// left reports whether a change took a pod off the node that it was on.
func left(before, after *framework.PodInfo) bool {
	return before != nil && (after == nil || after.NodeName != before.NodeName)
}

// nodeUsage lists what the pods on each node use, such as ports. It reads a node on first use.
type nodeUsage[T any] struct {
	snapshot *framework.Snapshot
	usedBy   func(*pb.PodSpec) []T
	byNode   map[uint32][]T
}

func newNodeUsage[T any](s *framework.Snapshot, usedBy func(*pb.PodSpec) []T) *nodeUsage[T] {
	return &nodeUsage[T]{s, usedBy, map[uint32][]T{}}
}

func (u *nodeUsage[T]) on(node *framework.NodeInfo) []T {
	used, read := u.byNode[node.ID]
	if !read {
		for pod := range u.snapshot.PodsOn(node) {
			used = append(used, u.usedBy(pod.Spec)...)
		}
		u.byNode[node.ID] = used
	}
	return used
}

func (u *nodeUsage[T]) push(node *framework.NodeInfo, items []T) {
	u.byNode[node.ID] = append(u.on(node), items...)
}

// pop takes back the last push to a node.
func (u *nodeUsage[T]) pop(node *framework.NodeInfo, items []T) {
	used := u.byNode[node.ID]
	u.byNode[node.ID] = used[:len(used)-len(items)]
}
