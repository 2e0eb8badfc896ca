package filters

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement/internal/devices"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
	"github.com/isoline-project/isoline/services/topology/workload"
)

func unusableClaim(text string) *framework.Reason {
	return &framework.Reason{Type: pb.CauseType_CAUSE_TYPE_CLAIM_UNUSABLE, Text: text}
}

func claimInUse(text string) *framework.Reason {
	return &framework.Reason{Type: pb.CauseType_CAUSE_TYPE_CLAIM_IN_USE, Text: text}
}

var (
	reasonNoResourceClaim      = unusableClaim("the ResourceClaim %s does not exist")
	reasonNoClaimTemplate      = unusableClaim("the ResourceClaimTemplate %s does not exist")
	reasonClaimNotMade         = unusableClaim("the pod's claim has not been made from the ResourceClaimTemplate %s yet")
	reasonClaimDeleted         = unusableClaim("the ResourceClaim %s is being deleted")
	reasonClaimOfAnotherPod    = unusableClaim("the ResourceClaim %s was made for another pod")
	reasonClaimAllocated       = claimInUse("the ResourceClaim %s has devices that the node cannot use")
	reasonClaimSharedElsewhere = claimInUse("the ResourceClaim %s is shared with a pod on another node")
	reasonClaimFull            = claimInUse("the ResourceClaim %s cannot serve more than " + strconv.Itoa(resourcev1.ResourceClaimReservedForMaxSize) + " pods")
)

// deviceKinds is the kinds behind claims. Claims are evaluated without the last.
var deviceKinds = []pb.Kind{
	pb.Kind_KIND_RESOURCE_SLICE, pb.Kind_KIND_DEVICE_CLASS, pb.Kind_KIND_RESOURCE_CLAIM, pb.Kind_KIND_RESOURCE_CLAIM_TEMPLATE,
	pb.Kind_KIND_DEVICE_TAINT_RULE,
}

// unknownDevices says why a cluster's devices are not known, or returns "".
func unknownDevices(state *model.State) string {
	if state.Count(pb.Kind_KIND_RESOURCE_SLICE)+state.Count(pb.Kind_KIND_DEVICE_CLASS) == 0 {
		return "devices are not allocated"
	}
	for _, kind := range deviceKinds[:len(deviceKinds)-1] {
		if !state.Complete(kind) || state.Absent(kind) {
			return "the list of every " + fact.KindName(kind) + " is not known"
		}
	}
	return ""
}

// resourceClaim is the claim behind one of a pod's entries.
type resourceClaim struct {
	// key is the namespace/name of the claim, or of the template if fromTemplate is set.
	key          string
	fromTemplate bool
	// fact is nil unless the claim exists. The spec is nil if neither it nor a stand-in does.
	fact *pb.Fact
	spec *pb.ResourceClaimSpec
}

// existingPod returns a pod's fact, or nil.
func existingPod(state *model.State, pod *workload.Pod) *pb.Fact {
	if pod.UID == "" || len(pod.Spec.GetResourceClaimSources()) == 0 {
		return nil
	}
	if f := state.Get(fact.Key{Kind: pb.Kind_KIND_POD, Namespace: pod.Namespace, Name: pod.Name}); f.GetUid() == pod.UID {
		return f
	}
	return nil
}

// findResourceClaim reports false if the pod needs no claim for the entry. Existing may be nil.
func findResourceClaim(state *model.State, namespace string, existing *pb.Fact, source *pb.PodResourceClaim) (resourceClaim, bool) {
	name, known := model.ResourceClaimName(existing.GetPod(), source)
	if !known {
		return resourceClaim{key: namespace + "/" + source.GetTemplate(), fromTemplate: true, spec: templateSpec(state, namespace, source)}, true
	}
	f := state.ResourceClaim(namespace, name)
	return resourceClaim{key: namespace + "/" + name, fact: f, spec: cmp.Or(f.GetResourceClaim().GetSpec(), source.Planned)}, name != ""
}

func templateSpec(state *model.State, namespace string, source *pb.PodResourceClaim) *pb.ResourceClaimSpec {
	f := state.Get(fact.Key{Kind: pb.Kind_KIND_RESOURCE_CLAIM_TEMPLATE, Namespace: namespace, Name: source.GetTemplate()})
	return cmp.Or(f.GetResourceClaimTemplate(), source.Planned)
}

func (c *resourceClaim) event() framework.Event {
	if c.fromTemplate {
		return framework.Event{Kind: pb.Kind_KIND_RESOURCE_CLAIM_TEMPLATE, Subject: c.key}
	}
	return framework.Event{Kind: pb.Kind_KIND_RESOURCE_CLAIM, Subject: c.key}
}

// ClaimsDeviceClass reports whether one of a pod's claims may take a device of a class.
func ClaimsDeviceClass(state *model.State, pod *workload.Pod, class string) bool {
	existing := existingPod(state, pod)
	for _, source := range pod.Spec.GetResourceClaimSources() {
		claim, _ := findResourceClaim(state, pod.Namespace, existing, source)
		for _, r := range claim.spec.GetRequests() {
			if slices.ContainsFunc(r.Alternatives, func(a *pb.DeviceAlternative) bool { return a.DeviceClass == class }) {
				return true
			}
		}
	}
	return false
}

// deviceResolver turns the claims and extended resources of a question's pods into constraints,
// and those of the snapshot's pods into pending demands.
type deviceResolver struct {
	cycle     *framework.CycleState
	snapshot  *framework.Snapshot
	state     *model.State
	evaluator *devices.Evaluator
	// unknown is the result of [unknownDevices].
	unknown string

	// users counts the question's pods that name each claim. It is nil until needed.
	users       map[string]int
	sharers     map[string][]*framework.PodInfo
	shared      map[string]*sharedClaim
	consumers   map[string]*claimConsumers
	constraints map[*devices.Demand]framework.Constraint
	// extended has one request for each extended resource of the question's pods.
	extended map[string]extendedRequest
	// named is the changes to the claims and templates that the question's pods name.
	named sets.Set[framework.Event]

	// last is the previous pod's constraint, which the next mostly has too.
	last *deviceRequests
}

func newDeviceResolver(c *framework.CycleState) *deviceResolver {
	r := &deviceResolver{
		cycle: c, snapshot: c.Snapshot, state: c.Snapshot.State, unknown: unknownDevices(c.Snapshot.State),
		sharers: map[string][]*framework.PodInfo{}, shared: map[string]*sharedClaim{}, consumers: map[string]*claimConsumers{},
		constraints: map[*devices.Demand]framework.Constraint{}, extended: map[string]extendedRequest{}, named: sets.New[framework.Event](),
	}
	r.evaluator = devices.NewEvaluator(c, r)
	if r.unknown == "" && !r.state.Complete(pb.Kind_KIND_DEVICE_TAINT_RULE) {
		c.Skip("DeviceTaintRules, whose list is not known")
	}
	return r
}

func (r *deviceResolver) namedEvents() []framework.Event { return r.named.UnsortedList() }

// constraintsOf appends those of one of the question's pods.
func (r *deviceResolver) constraintsOf(pod *workload.Pod, list []framework.Constraint) []framework.Constraint {
	var claims []devices.Claim
	if r.canResolve(pod.Spec) {
		existing := existingPod(r.state, pod)
		seen := make([]string, 0, 4)
		for _, source := range pod.Spec.GetResourceClaimSources() {
			claim, needed := findResourceClaim(r.state, pod.Namespace, existing, source)
			if !needed || !claim.fromTemplate && slices.Contains(seen, claim.key) {
				continue
			}
			if !claim.fromTemplate {
				seen = append(seen, claim.key)
			}
			var unallocated bool
			if list, unallocated = r.restrict(list, pod, existing, source, &claim); unallocated {
				claims = append(claims, r.unallocated(source, &claim))
			}
		}
	}
	extended := r.extendedRequests(pod)
	for _, e := range extended {
		r.noteExtended(e)
	}
	if f := r.extendedClaim(pod); f != nil {
		list = append(list, r.allocatedOn(&resourceClaim{key: f.Key.Namespace + "/" + f.Key.Name, fact: f}, true))
	}
	if len(claims)+len(extended) == 0 {
		return list
	}
	if constraint := r.requests(claims, extended); constraint != nil {
		list = append(list, constraint)
	}
	return list
}

// canResolve names a spec's claims as not evaluated, unless all is known that they rest on.
func (r *deviceResolver) canResolve(spec *pb.PodSpec) bool {
	unknown := r.unknown
	if len(spec.GetResourceClaimSources()) < len(spec.GetResourceClaims()) {
		unknown = cmp.Or(unknown, "the watcher is too old to say what it asks for")
	}
	if unknown != "" {
		for _, name := range spec.GetResourceClaims() {
			r.cycle.Skip("the resource claim %q: %s", name, unknown)
		}
	}
	return unknown == ""
}

// restrict appends what a claim asks of a node by the state that it is in. It reports whether the
// claim has yet to be allocated.
func (r *deviceResolver) restrict(list []framework.Constraint, pod *workload.Pod, existing *pb.Fact, source *pb.PodResourceClaim, claim *resourceClaim) ([]framework.Constraint, bool) {
	refuse := func(reason *framework.Reason) ([]framework.Constraint, bool) {
		if r.snapshot.Emptied() { // that may pass
			return list, false
		}
		return append(list, &framework.NodeRestriction{Cause: reason.For(claim.key), Nodes: roaring.New(), Requeuer: watch{claim.event()}, PerPod: pod.UID != ""}), false
	}
	own := source.GetTemplate() != ""
	switch owner := fact.Controller(claim.fact); {
	case claim.spec == nil && claim.fromTemplate:
		return refuse(reasonNoClaimTemplate)
	case claim.spec == nil:
		return refuse(reasonNoResourceClaim)
	case claim.fromTemplate && len(existing.GetPod().GetSchedulingGates()) > 0: // a quota may keep it from being made
		return refuse(reasonClaimNotMade)
	case claim.fact.GetDeleteTime() != nil:
		return refuse(reasonClaimDeleted)
	case own && owner.GetKind() == "PodGroup":
		r.cycle.Skip("the resource claim %q: it belongs to a PodGroup", source.Name)
		return list, false
	case own && claim.fact != nil && owner.GetUid() != pod.UID:
		return refuse(reasonClaimOfAnotherPod)
	}

	allocated := r.isAllocated(claim.fact)
	if !own || claim.fromTemplate {
		r.named.Insert(claim.event())
	}
	if !own && !isConsumer(claim.fact, pod) {
		list = r.limitConsumers(list, claim, allocated)
	}
	if allocated {
		return append(list, r.allocatedOn(claim, own || r.usersOf(claim.key) == 1)), false
	}
	if len(claim.spec.UnevaluatedFields) > 0 {
		r.cycle.Skip("the resource claim %q: the field %s", source.Name, claim.spec.UnevaluatedFields[0])
		return list, false
	}
	return list, len(claim.spec.Requests) > 0
}

func (r *deviceResolver) isAllocated(claim *pb.Fact) bool {
	return claim.GetResourceClaim().GetAllocation() != nil && !r.snapshot.Released(claim)
}

func isConsumer(claim *pb.Fact, pod *workload.Pod) bool {
	return pod.UID != "" && slices.ContainsFunc(claim.GetResourceClaim().GetReservedFor(), func(c *pb.ClaimConsumer) bool { return c.Uid == pod.UID })
}

func (r *deviceResolver) allocatedOn(claim *resourceClaim, perPod bool) *framework.NodeRestriction {
	nodes := r.NodesOf(cmp.Or(claim.fact.GetResourceClaim().Allocation.Nodes, &pb.NodeSelection{}))
	return &framework.NodeRestriction{Cause: reasonClaimAllocated.For(claim.key), Nodes: nodes, PerPod: perPod, Requeuer: watch{claim.event()}}
}

// limitConsumers appends a constraint if a named claim could get more pods than it can list.
func (r *deviceResolver) limitConsumers(list []framework.Constraint, claim *resourceClaim, allocated bool) []framework.Constraint {
	limit := r.consumers[claim.key]
	if limit == nil {
		limit = &claimConsumers{watch: watch{claim.event(), devicesFreed}, key: claim.key, left: resourcev1.ResourceClaimReservedForMaxSize}
		for _, consumer := range claim.fact.GetResourceClaim().GetReservedFor() {
			if r.snapshot.Keeps(claim.fact, consumer) {
				limit.left--
			}
		}
		for _, pod := range r.sharersOf(claim.key) {
			if !isConsumer(claim.fact, &pod.Pod) {
				limit.left--
			}
		}
		r.consumers[claim.key] = limit
	}
	switch {
	case r.usersOf(claim.key) > limit.left:
		return append(list, &framework.NodeRestriction{Cause: reasonClaimFull.For(claim.key), Nodes: roaring.New(), Requeuer: limit.watch})
	case r.cycle.Repeated && (allocated || len(r.sharersOf(claim.key)) > 0):
		return append(list, limit)
	}
	return list
}

// resourceClaimIndex lists pods by the ResourceClaims that they name, as namespace/name.
type resourceClaimIndex struct{}

func (resourceClaimIndex) Values(pod *workload.Pod) (keys []string) {
	for _, source := range pod.Spec.GetResourceClaimSources() {
		if key := pod.Namespace + "/" + source.GetClaim(); source.GetClaim() != "" && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}

// usersOf counts the question's pods that name a claim.
func (r *deviceResolver) usersOf(key string) int {
	if r.users == nil {
		r.users = map[string]int{}
		for _, pod := range r.cycle.Pods {
			for _, key := range (resourceClaimIndex{}).Values(pod) {
				r.users[key]++
			}
		}
	}
	return r.users[key]
}

// sharersOf returns the snapshot's pods that name a claim.
func (r *deviceResolver) sharersOf(key string) []*framework.PodInfo {
	pods, known := r.sharers[key]
	if !known {
		pods = slices.Collect(r.snapshot.Lookup(resourceClaimIndex{}, []string{key}, r.state.Lookup(model.PodsByResourceClaim, key)))
		r.sharers[key] = pods
	}
	return pods
}

func (r *deviceResolver) unallocated(source *pb.PodResourceClaim, claim *resourceClaim) devices.Claim {
	c := devices.Claim{Name: source.Name, Spec: claim.spec}
	if source.GetClaim() != "" && r.usersOf(claim.key)+len(r.sharersOf(claim.key)) > 1 {
		c.SharedAs = claim.key
	}
	return c
}

// extendedClaim returns the allocated claim for a pod's extended resources, or nil.
func (r *deviceResolver) extendedClaim(pod *workload.Pod) *pb.Fact {
	if pod.UID == "" || !UsesDeviceBacked(r.snapshot, pod.Spec) {
		return nil
	}
	if f := r.state.ExtendedResourceClaim(pod.UID); r.isAllocated(f) {
		return f
	}
	return nil
}

// maxExtendedRequests is one more than a claim can have, so that the allocator refuses the pod.
const maxExtendedRequests = resourcev1.DeviceRequestsMaxSize + 1

// extendedRequests returns, by resource, what the scheduler would claim for a pod's extended resources.
func (r *deviceResolver) extendedRequests(pod *workload.Pod) (list []extendedRequest) {
	if !UsesDeviceBacked(r.snapshot, pod.Spec) || r.extendedClaim(pod) != nil {
		return nil
	}
	for _, resource := range slices.Sorted(maps.Keys(pod.Spec.Requests)) {
		if nodes := r.snapshot.DeviceBacked(resource); nodes != nil && pod.Spec.Requests[resource] > 0 && len(list) < maxExtendedRequests {
			exact := &pb.DeviceAlternative{DeviceClass: r.state.DeviceClassFor(resource), Count: pod.Spec.Requests[resource]}
			list = append(list, extendedRequest{&pb.DeviceRequest{Name: resource, Alternatives: []*pb.DeviceAlternative{exact}}, nodes})
		}
	}
	return list
}

// noteExtended takes in an extended request of the question. Those are judged by the devices as last
// seen even if these are not known now, as there is nothing else to judge them by.
func (r *deviceResolver) noteExtended(e extendedRequest) {
	if _, noted := r.extended[e.Name]; noted {
		return
	}
	r.extended[e.Name] = e
	mapsResource := func(f *pb.Fact) bool { return f.GetDeviceClass().GetExtendedResourceName() != "" }
	switch {
	case r.unknown != "":
		r.cycle.Skip("the devices that serve %s: %s", e.Name, r.unknown)
	case strings.HasPrefix(e.Name, resourcev1.ResourceDeviceClassPrefix) && !slices.ContainsFunc(slices.Collect(r.state.All(pb.Kind_KIND_DEVICE_CLASS)), mapsResource):
		r.cycle.Skip("the resource %s: no DeviceClass shows that the feature DRAExtendedResource is on", e.Name)
	}
}

// maxSharedClaims is how many shared claims may each give their pods a class of their own.
const maxSharedClaims = 32

// requests returns the constraint for what a pod has yet to be allocated. It may be nil.
func (r *deviceResolver) requests(claims []devices.Claim, extended []extendedRequest) framework.Constraint {
	sameRequest := func(a, b extendedRequest) bool {
		return a.Name == b.Name && a.Alternatives[0].Count == b.Alternatives[0].Count
	}
	if r.last != nil && slices.Equal(claims, r.last.claims) && slices.EqualFunc(extended, r.last.extended, sameRequest) {
		return r.constraints[r.last.whole]
	}
	base := &deviceRequests{resolver: r, claims: claims, extended: extended, variants: map[demandVariant]*devices.Demand{}}
	whole, err := r.evaluator.Demand(base.claimsOf(demandVariant{}))
	if missing, ok := errors.AsType[*devices.MissingClassError](err); ok && !r.snapshot.Emptied() {
		reason := &framework.Reason{Type: pb.CauseType_CAUSE_TYPE_DEVICES_MISSING, Text: "the request %s names the DeviceClass " + missing.Class + ", which is missing"}
		return &framework.NodeRestriction{Cause: reason.For(missing.Request), Nodes: roaring.New(), Requeuer: watch(append(r.namedEvents(), DeviceDefinitionEvents()...))}
	} else if err != nil {
		if !ok {
			r.cycle.Err = cmp.Or(r.cycle.Err, err)
		}
		return nil
	}
	base.whole, r.last = whole, base
	if r.constraints[whole] != nil {
		return r.constraints[whole]
	}

	r.evaluator.Announce(whole)
	for _, claim := range claims {
		if claim.SharedAs != "" {
			base.shared = append(base.shared, r.sharedClaim(claim))
		}
	}
	base.signature = framework.Signature{Key: strconv.Itoa(len(r.constraints)), PerPod: len(base.shared) > 0 && len(r.shared) > maxSharedClaims}
	switch remote := r.evaluator.Remote(whole); {
	case len(base.shared) > 0 || remote && len(extended) > 0:
		r.constraints[whole] = base
	case remote:
		r.constraints[whole] = &remoteDeviceRequests{deviceRequests: base}
	default:
		r.constraints[whole] = localDeviceRequests{base}
	}
	return r.constraints[whole]
}

func (r *deviceResolver) sharedClaim(claim devices.Claim) *sharedClaim {
	key := claim.SharedAs
	if r.shared[key] == nil {
		s := &sharedClaim{evaluator: r.evaluator, key: key, users: r.usersOf(key), renewed: r.cycle.Repeated && len(r.sharersOf(key)) == 0}
		s.demand, _ = r.evaluator.Demand([]devices.Claim{claim}) // the whole was accepted
		for _, pod := range r.sharersOf(key) {
			if node := r.snapshot.NodeOf(pod); !slices.Contains(s.outside, node) {
				s.outside = append(s.outside, node)
			}
		}
		r.shared[key] = s
	}
	return r.shared[key]
}

// Pending implements [devices.Cluster]. A pod whose claims cannot be read takes no device, as the
// scheduler cannot allocate any for it either.
func (r *deviceResolver) Pending(node *model.Node) (list []devices.Pending) {
	for pod := range r.snapshot.AwaitingDevices(node) {
		var claims []devices.Claim
		existing := existingPod(r.state, &pod.Pod)
		for _, source := range pod.Spec.GetResourceClaimSources() {
			claim, needed := findResourceClaim(r.state, pod.Namespace, existing, source)
			if claim.spec == nil && source.GetTemplate() != "" { // the pod has come before its claim
				claim.spec = templateSpec(r.state, pod.Namespace, source)
			}
			if needed && claim.spec != nil && !r.isAllocated(claim.fact) {
				claims = append(claims, r.unallocated(source, &claim))
			}
		}
		extended := &pb.ResourceClaimSpec{}
		for _, e := range r.extendedRequests(&pod.Pod) {
			if e.nodes.Contains(node.ID) {
				extended.Requests = append(extended.Requests, e.DeviceRequest)
			}
		}
		if d, _ := r.evaluator.Demand(append(claims, devices.Claim{Spec: extended})); d != nil {
			list = append(list, devices.Pending{Demand: d, Pods: pod.Copies()})
		}
	}
	return list
}

// NodesOf implements [devices.Cluster].
func (r *deviceResolver) NodesOf(selection *pb.NodeSelection) *roaring.Bitmap {
	switch {
	case selection == nil:
		return roaring.New()
	case selection.Name != "":
		return NodesNamed(r.state, selection.Name)
	}
	return selectNodes(r.state, selection.Selector, honorFields)
}
