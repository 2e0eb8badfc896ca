package filters

import (
	"math"
	"slices"
	"strconv"

	"github.com/RoaringBitmap/roaring/v2"
	"google.golang.org/protobuf/proto"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement/internal/devices"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// dynamicResources keeps pods to the nodes where their resource claims can be met, and the
// extended resources that devices serve.
type dynamicResources struct{}

// Needs leaves out the kinds of devices, since a cluster works without them. What rests on them
// is named as not evaluated while they are not known.
func (dynamicResources) Needs() []pb.Kind { return nil }
func (dynamicResources) Permanent()       {}

func (dynamicResources) PreFilter(c *framework.CycleState) framework.Rule {
	if !c.AnySpec(func(spec *pb.PodSpec) bool {
		return len(spec.GetResourceClaims()) > 0 || UsesDeviceBacked(c.Snapshot, spec)
	}) {
		return nil
	}
	r := newDeviceResolver(c)
	var last *workload.Pod
	var constraints []framework.Constraint
	return func(list []framework.Constraint, pod *workload.Pod) []framework.Constraint {
		if last == nil || pod.UID != "" || last.UID != "" || pod.Spec != last.Spec || pod.Namespace != last.Namespace {
			constraints = r.constraintsOf(pod, constraints[:0])
		}
		last = pod
		return append(list, constraints...)
	}
}

// UsesDeviceBacked reports whether a spec requests an extended resource that devices serve on some node.
func UsesDeviceBacked(s *framework.Snapshot, spec *pb.PodSpec) bool {
	if s.State.Count(pb.Kind_KIND_DEVICE_CLASS) == 0 {
		return false
	}
	for resource, amount := range spec.GetRequests() {
		if amount > 0 && s.DeviceBacked(resource) != nil {
			return true
		}
	}
	return false
}

// DeviceCopies returns for how many more pods with a spec a node has the devices, up to a limit.
func DeviceCopies(c *framework.CycleState, spec *pb.PodSpec, node *framework.NodeInfo, limit int) int {
	for _, constraint := range newDeviceResolver(c).constraintsOf(&workload.Pod{Spec: spec}, nil) {
		if bounder, ok := constraint.(framework.Bounder); ok {
			limit = bounder.MaxPods(node, limit)
		}
	}
	return limit
}

// The subjects cannot be taken for an object's name.
var (
	devicesFreed     = framework.Event{Kind: pb.Kind_KIND_RESOURCE_CLAIM, Subject: "devices freed"}
	devicesAllocated = framework.Event{Kind: pb.Kind_KIND_RESOURCE_CLAIM, Subject: "devices allocated"}
	deviceKindsKnown = framework.Event{Kind: pb.Kind_KIND_FRESHNESS, Subject: "of devices"}
)

// DeviceDefinitionEvents is the changes to what devices there are, and to what is known of them.
func DeviceDefinitionEvents() []framework.Event {
	return append(kindEvents(pb.Kind_KIND_RESOURCE_SLICE, pb.Kind_KIND_DEVICE_CLASS, pb.Kind_KIND_DEVICE_TAINT_RULE), deviceKindsKnown)
}

func (dynamicResources) PodEvents(before, after *framework.PodInfo) []framework.Event {
	if left(before, after) && model.AsksForDevices(before.Spec) {
		return []framework.Event{devicesFreed}
	}
	return nil
}

func (dynamicResources) ObjectEvents(c model.Change) (events []framework.Event) {
	switch c.Key.Kind {
	case pb.Kind_KIND_FRESHNESS:
		if slices.ContainsFunc(deviceKinds, func(kind pb.Kind) bool { return fact.FreshnessKey(kind) == c.Key }) {
			events = append(events, deviceKindsKnown)
		}
	case pb.Kind_KIND_RESOURCE_CLAIM:
		before, after := c.Old.GetResourceClaim().GetAllocation(), c.New.GetResourceClaim().GetAllocation()
		if proto.Equal(before, after) {
			break
		}
		if before != nil {
			events = append(events, devicesFreed)
		}
		if after != nil {
			events = append(events, devicesAllocated)
		}
	}
	return events
}

// deviceRequests is what the scheduler has yet to allocate for a pod.
type deviceRequests struct {
	resolver *deviceResolver
	claims   []devices.Claim
	extended []extendedRequest
	shared   []*sharedClaim
	// whole is the demand with every extended request, and variants has the others.
	whole     *devices.Demand
	variants  map[demandVariant]*devices.Demand
	signature framework.Signature
}

// extendedRequest stands for an extended resource on the nodes where devices serve it.
type extendedRequest struct {
	*pb.DeviceRequest
	nodes *roaring.Bitmap
}

type demandVariant struct {
	// advertised has a bit for each extended request that the node meets by itself.
	advertised uint64
	// copy counts the copies of the gang that have been placed.
	copy int
}

// demandOn returns nil if nothing is allocated for the pod on a node.
func (r *deviceRequests) demandOn(node *model.Node) *devices.Demand {
	var v demandVariant
	for i, e := range r.extended {
		if !e.nodes.Contains(node.ID) {
			v.advertised |= 1 << i
		}
	}
	for _, s := range r.shared {
		v.copy = max(v.copy, s.copy())
	}
	if v == (demandVariant{}) {
		return r.whole
	}
	d, known := r.variants[v]
	if !known {
		d, _ = r.resolver.evaluator.Demand(r.claimsOf(v)) // the whole was accepted
		r.variants[v] = d
	}
	return d
}

func (r *deviceRequests) claimsOf(v demandVariant) []devices.Claim {
	claims := slices.Clone(r.claims)
	for i, claim := range claims {
		if claim.SharedAs != "" && v.copy > 0 && r.resolver.shared[claim.SharedAs].renewed {
			claims[i].SharedAs += " " + strconv.Itoa(v.copy)
		}
	}
	extended := &pb.ResourceClaimSpec{}
	for i, e := range r.extended {
		if v.advertised&(1<<i) == 0 {
			extended.Requests = append(extended.Requests, e.DeviceRequest)
		}
	}
	return append(claims, devices.Claim{Spec: extended})
}

func (r *deviceRequests) Check(node *framework.NodeInfo, causes *framework.Causes) bool {
	if slices.ContainsFunc(r.shared, func(s *sharedClaim) bool { return !s.reaches(node.Node, causes) }) {
		return false
	}
	d := r.demandOn(node.Node)
	return d == nil || r.resolver.evaluator.Check(d, node.Node, causes)
}

func (r *deviceRequests) MaxPods(node *framework.NodeInfo, limit int) int {
	if slices.ContainsFunc(r.shared, func(s *sharedClaim) bool { return !s.reaches(node.Node, nil) }) {
		return 0
	}
	if d := r.demandOn(node.Node); d != nil {
		return r.resolver.evaluator.Copies(d, node.Node, limit)
	}
	return limit
}

func (r *deviceRequests) Reserve(node *framework.NodeInfo) {
	r.resolver.evaluator.Reserve(r.demandOn(node.Node), node.Node)
	for _, s := range r.shared {
		s.reserved = append(s.reserved, node.Node)
	}
}

func (r *deviceRequests) Unreserve(*framework.NodeInfo) {
	r.resolver.evaluator.Unreserve()
	for _, s := range r.shared {
		s.reserved = s.reserved[:len(s.reserved)-1]
	}
}

func (r *deviceRequests) SameNode() bool {
	return slices.ContainsFunc(r.shared, func(s *sharedClaim) bool { return !r.resolver.evaluator.Remote(s.demand) })
}

func (r *deviceRequests) Signature() framework.Signature { return r.signature }

// Takes counts devices by class.
func (r *deviceRequests) Takes() map[string]int { return r.whole.Counts() }

func (r *deviceRequests) Free(node *framework.NodeInfo, class string) int {
	for _, e := range r.resolver.extended {
		if e.Alternatives[0].DeviceClass == class && !e.nodes.Contains(node.ID) { // a device plugin may serve it
			return math.MaxInt32
		}
	}
	return r.resolver.evaluator.Free(class, node.Node)
}

func (r *deviceRequests) WaitsFor() []framework.Event {
	events := append(DeviceDefinitionEvents(), devicesFreed)
	if r.resolver.evaluator.SearchRefused() {
		events = append(events, devicesAllocated)
	}
	return append(events, r.resolver.namedEvents()...)
}

// localDeviceRequests takes only the devices of the pod's node, for the pod alone.
type localDeviceRequests struct{ *deviceRequests }

func (localDeviceRequests) ExactBound() {}
func (localDeviceRequests) LiveBound()  {}

// remoteDeviceRequests takes devices for which pods on other nodes compete.
type remoteDeviceRequests struct {
	*deviceRequests
	classes []*framework.PodClass
}

func (r *remoteDeviceRequests) Join(class *framework.PodClass) { r.classes = append(r.classes, class) }

func (r *remoteDeviceRequests) Prepare(scope framework.Scope) bool {
	pods := 0
	for _, class := range r.classes {
		pods += class.Left
	}
	return r.resolver.evaluator.SharedSuffice(r.whole, pods, scope(r.classes))
}

// sharedClaim is an unallocated claim that several pods use. They need nodes that every
// allocation of it would reach.
type sharedClaim struct {
	evaluator *devices.Evaluator
	key       string
	demand    *devices.Demand
	// outside is the nodes of the snapshot's pods that use it, and reserved those of the question's.
	outside, reserved []*model.Node
	// renewed is set if each copy of the gang has such a claim, with that many users.
	renewed bool
	users   int
}

func (s *sharedClaim) copy() int {
	if !s.renewed {
		return 0
	}
	return len(s.reserved) / s.users
}

func (s *sharedClaim) reaches(node *model.Node, causes *framework.Causes) bool {
	apart := func(other *model.Node) bool {
		return other.ID != node.ID && !s.evaluator.ServesBoth(s.demand, other, node)
	}
	if first := s.copy() * s.users; slices.ContainsFunc(s.outside, apart) || first < len(s.reserved) && apart(s.reserved[first]) {
		return causes.Add(reasonClaimSharedElsewhere.For(s.key))
	}
	return true
}

// claimConsumers keeps the copies of a gang within a claim's limit on consumers.
type claimConsumers struct {
	watch
	key  string
	left int
}

func (c *claimConsumers) Check(_ *framework.NodeInfo, causes *framework.Causes) bool {
	return c.left > 0 || causes.Add(reasonClaimFull.For(c.key))
}

func (c *claimConsumers) Reserve(*framework.NodeInfo)    { c.left-- }
func (c *claimConsumers) Unreserve(*framework.NodeInfo)  { c.left++ }
func (c *claimConsumers) Signature() framework.Signature { return framework.Signature{Key: c.key} }

// watch is a [framework.Requeuer].
type watch []framework.Event

func (w watch) WaitsFor() []framework.Event { return w }
