package placement

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"
	"google.golang.org/protobuf/proto"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// maxShapes is how many pods of a gang may differ in more than their bound volumes.
const maxShapes = 256

// limit is a rule that the label index settles: only nodes pass it.
type limit struct {
	cause
	nodes *roaring.Bitmap
}

type request struct {
	resource int
	amount   int64
}

// base is the part of a spec that no other pod has a say in.
type base struct {
	spec     *pb.PodSpec
	requests []request // the first is one of "pods"
	limits   []limit
	// selected is the nodes that the selector and node affinity allow.
	selected *roaring.Bitmap
}

// shape is what pods have in common that take the same room wherever they go.
type shape struct {
	*base
	ties []tied
	// allowed is the nodes within every limit.
	allowed *roaring.Bitmap
	// plain is a pod of this shape with nothing of its own.
	plain *demand
	// count is how many pods have the shape, and left how many of them have no node yet.
	count, left int

	// room is, by spot, at most how many more pods of this shape fit there.
	room []int
	// most caps the room of each node's spot for reasons other than resources.
	most []int
}

// demand is all that a pod asks of a node.
type demand struct {
	*shape
	volumes
	// within is the nodes within the pod's own limits; nil if it has none.
	within *roaring.Bitmap
}

// holds reports whether the pod takes ports or volumes on its node.
func (d *demand) holds() bool {
	return len(d.spec.GetHostPorts())+len(d.disks)+len(d.attachments)+len(d.uses)+len(d.pending) > 0
}

// compiler turns pods into demands, sharing all that can be shared.
type compiler struct {
	*board
	avoid []string
	// last is the base of lastSpec, the spec that was last asked about.
	last      *base
	lastSpec  *pb.PodSpec
	byContent map[string]*base
	byShape   map[shapeKey]*shape
	byDemand  map[demandKey]*demand
}

type shapeKey struct {
	base         *base
	ties, claims string
}

type demandKey struct {
	shape         *shape
	volumes, node string
}

func (b *board) compile(pods []*Pod, avoid []string) error {
	c := compiler{board: b, avoid: avoid, byContent: map[string]*base{}, byShape: map[shapeKey]*shape{}, byDemand: map[demandKey]*demand{}}
	carried, err := b.ties.gather(b, pods, c.base)
	if err != nil {
		return err
	}
	b.demands = make([]*demand, len(pods))
	for i, pod := range pods {
		if i > 0 && c.alike(pod, pods[i-1], b.demands[i-1]) {
			b.demands[i] = b.demands[i-1]
		} else {
			b.demands[i] = c.demand(pod, carried[i])
		}
		if len(b.shapes) > maxShapes {
			return fmt.Errorf("the pods have more than the limit of %d different shapes", maxShapes)
		}
		b.demands[i].count++
		b.demands[i].left++
	}
	return nil
}

// alike reports whether a pod plainly has the demand of the one before it.
func (c *compiler) alike(pod, previous *Pod, d *demand) bool {
	return len(c.ties.all) == 0 && pod.OnlyNode == previous.OnlyNode &&
		len(pod.Spec.GetVolumes())+len(previous.Spec.GetVolumes()) == 0 && c.base(pod.Spec) == d.base
}

func (c *compiler) demand(pod *Pod, carried []tie) *demand {
	ties, tiesKey := c.ties.of(pod, carried)
	volumes, claimsKey, volumesKey := c.storage.resolve(pod)

	key := shapeKey{c.base(pod.Spec), tiesKey, claimsKey}
	sh := c.byShape[key]
	if sh == nil {
		sh = &shape{base: key.base, ties: ties, allowed: intersect(c.state.AllNodes(), key.base.limits)}
		sh.plain = &demand{shape: sh, volumes: volumes.private()}
		for _, t := range ties {
			t.join(t.role, sh)
		}
		c.byShape[key] = sh
		c.shapes = append(c.shapes, sh)
	}

	own := demandKey{sh, volumesKey, pod.OnlyNode}
	d := c.byDemand[own]
	if d == nil {
		d = &demand{shape: sh, volumes: volumes}
		if pod.OnlyNode != "" {
			d.own = append(d.own, limit{cause{pb.CauseType_CAUSE_TYPE_NODE_NAME, pod.OnlyNode}, named(c.state, pod.OnlyNode)})
		}
		if len(d.own) > 0 {
			d.within = intersect(d.own[0].nodes, d.own[1:])
		}
		c.byDemand[own] = d
	}
	return d
}

func intersect(nodes *roaring.Bitmap, limits []limit) *roaring.Bitmap {
	for _, l := range limits {
		nodes = roaring.And(nodes, l.nodes)
	}
	return nodes
}

func (c *compiler) base(spec *pb.PodSpec) *base {
	if c.last != nil && spec == c.lastSpec {
		return c.last
	}
	for _, name := range spec.GetResourceClaims() {
		note(&c.notEvaluated, fmt.Sprintf("the resource claim %q: devices are not allocated", name))
	}
	if c.lastSpec = spec; c.last != nil && sameBase(spec, c.last.spec) {
		return c.last
	}
	content := contentKey(&pb.PodSpec{
		Requests: spec.GetRequests(), NodeSelector: spec.GetNodeSelector(), NodeAffinity: spec.GetNodeAffinity(),
		Tolerations: spec.GetTolerations(), HostPorts: spec.GetHostPorts(), RequiredFeatures: spec.GetRequiredFeatures(),
	})
	if c.last = c.byContent[content]; c.last == nil {
		c.last = c.newBase(spec)
		c.byContent[content] = c.last
	}
	return c.last
}

// sameBase compares the fields of a base's key. Pods that exist each have their own
// spec, and this is several times quicker than encoding it.
func sameBase(a, b *pb.PodSpec) bool {
	return maps.Equal(a.GetRequests(), b.GetRequests()) && maps.Equal(a.GetNodeSelector(), b.GetNodeSelector()) &&
		(a.GetNodeAffinity() == b.GetNodeAffinity() || proto.Equal(a.GetNodeAffinity(), b.GetNodeAffinity())) &&
		slices.EqualFunc(a.GetTolerations(), b.GetTolerations(), func(x, y *pb.Toleration) bool {
			return x.Key == y.Key && x.Operator == y.Operator && x.Value == y.Value && x.Effect == y.Effect
		}) &&
		slices.EqualFunc(a.GetHostPorts(), b.GetHostPorts(), func(x, y *pb.HostPort) bool { return proto.Equal(x, y) }) &&
		slices.Equal(a.GetRequiredFeatures(), b.GetRequiredFeatures())
}

func (c *compiler) newBase(spec *pb.PodSpec) *base {
	b := &base{spec: spec, requests: []request{{0, 1}}}
	for _, name := range slices.Sorted(maps.Keys(spec.GetRequests())) {
		if amount := spec.Requests[name]; amount > 0 && name != "pods" {
			if !slices.Contains(c.resources, name) {
				c.resources = append(c.resources, name)
			}
			b.requests = append(b.requests, request{slices.Index(c.resources, name), amount})
		}
	}
	for _, key := range slices.Sorted(maps.Keys(spec.GetNodeSelector())) {
		value := spec.NodeSelector[key]
		b.limits = append(b.limits, limit{cause{pb.CauseType_CAUSE_TYPE_NODE_SELECTOR, key + "=" + value}, c.state.WithLabel(key, value)})
	}
	if affinity := spec.GetNodeAffinity(); affinity != nil {
		b.limits = append(b.limits, limit{cause{kind: pb.CauseType_CAUSE_TYPE_NODE_AFFINITY}, selectNodes(c.state, affinity, honorFields)})
	}
	b.selected = intersect(c.state.AllNodes(), b.limits)
	if len(c.avoid) > 0 {
		b.limits = append(b.limits, limit{cause{kind: pb.CauseType_CAUSE_TYPE_AVOIDED}, roaring.AndNot(c.state.AllNodes(), named(c.state, c.avoid...))})
	}
	return b
}

// contentKey is equal for equal messages.
func contentKey(m proto.Message) string {
	wire, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	if err != nil { // only text that is not UTF-8, which no fact holds; equal to nothing else
		return fmt.Sprintf("%p", m)
	}
	return string(wire)
}

// joinKey joins names, which hold no NUL, into a map key.
func joinKey(parts ...string) string { return strings.Join(parts, "\x00") }
