package filters

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/RoaringBitmap/roaring/v2"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
	"github.com/isoline-project/isoline/services/topology/workload"
)

var (
	reasonClaimUnusable   = &framework.Reason{Type: pb.CauseType_CAUSE_TYPE_CLAIM_UNUSABLE, Text: "claim %s is missing, lost, being deleted or another pod's"}
	reasonClaimUnbound    = &framework.Reason{Type: pb.CauseType_CAUSE_TYPE_CLAIM_UNBOUND, Text: "claim %s is not bound, and has no class that waits for a pod"}
	reasonVolumeAffinity  = &framework.Reason{Type: pb.CauseType_CAUSE_TYPE_VOLUME_AFFINITY, Text: "cannot reach volume %s"}
	reasonNoVolume        = &framework.Reason{Type: pb.CauseType_CAUSE_TYPE_NO_VOLUME, Text: "no volume is free or can be made for claim %s"}
	reasonStorageCapacity = &framework.Reason{Type: pb.CauseType_CAUSE_TYPE_STORAGE_CAPACITY, Text: "too little capacity in storage class %s"}
)

// volumeBinding confines pods to the nodes that reach their bound volumes, and finds a
// volume for each claim that waits for its first consumer.
type volumeBinding struct{}

func (volumeBinding) Needs() []pb.Kind {
	return []pb.Kind{
		pb.Kind_KIND_PERSISTENT_VOLUME, pb.Kind_KIND_PERSISTENT_VOLUME_CLAIM, pb.Kind_KIND_STORAGE_CLASS,
		pb.Kind_KIND_CSI_DRIVER, pb.Kind_KIND_CSI_STORAGE_CAPACITY,
	}
}

func (volumeBinding) PreFilter(c *framework.CycleState) framework.Rule {
	r := resolverFor(c)
	if r == nil {
		return nil
	}
	b := &binder{resolver: r, candidates: newCandidateFinder(r, c.Warn), sumCapacity: c.Strict, shared: map[string]*unboundClaim{}}
	return b.constraints
}

// volumesFreed is the event of a pod with claims leaving a node. If the pod was only
// expected there, the volumes that it would have taken are free again.
var volumesFreed = podEvent("freed", "volumes")

func (volumeBinding) PodEvents(before, after *framework.PodInfo) []framework.Event {
	if left(before, after) && hasVolumes(before.Spec) {
		return []framework.Event{volumesFreed}
	}
	return nil
}

// binder hands out volumes to the unbound claims of one question.
type binder struct {
	resolver   *claimResolver
	candidates *candidateFinder
	// sumCapacity is set if a pod's own claims count against each other's storage capacity.
	sumCapacity bool
	// shared holds the claims that are not private.
	shared map[string]*unboundClaim
	// taken has what each reserved claim took, in order.
	taken []volumeSource
	// servedAssumed is set once the assumed pods have had their volumes.
	servedAssumed bool
}

// unboundClaim is a claim that waits for its first consumer.
type unboundClaim struct {
	key        string
	candidates *volumeCandidates
	// private claims have no state below, and differ only in their candidates.
	private bool
	// users counts the pods that are reserved or assumed with it. The first got volume, if one was free.
	users  int
	volume *freeVolume
}

func (b *binder) constraints(list []framework.Constraint, pod *workload.Pod) []framework.Constraint {
	claims := b.resolver.claimsOf(pod)
	waits := false
	for i := range claims {
		claim := &claims[i]
		restrict := func(cause framework.Cause, nodes *roaring.Bitmap) {
			list = append(list, &framework.NodeRestriction{Cause: cause, Nodes: nodes, PerPod: true, Requeuer: claim.watch()})
		}
		switch affinity := claim.volume.GetPersistentVolume().GetNodeAffinity(); {
		case !claim.usable:
			restrict(reasonClaimUnusable.For(claim.key), roaring.New())
		case claim.body.Bound && affinity != nil:
			restrict(reasonVolumeAffinity.For(claim.body.VolumeName), b.candidates.reach(affinity, honorFields))
		case claim.body.Bound:
		case !b.resolver.waitsForConsumer(claim):
			restrict(reasonClaimUnbound.For(claim.key), roaring.New())
		default:
			if waits = true; claim.body.SelectedNode != "" {
				restrict(reasonClaimInUse.For(claim.key), NodesNamed(b.resolver.state, claim.body.SelectedNode))
			}
		}
	}
	if !waits {
		return list
	}
	all := b.unboundClaims(pod, false)
	b.serveAssumed()
	private := slices.DeleteFunc(slices.Clone(all), func(c *unboundClaim) bool { return !c.private })
	if len(private) > 0 {
		list = append(list, &privateClaimsBound{&unboundClaims{b, private}})
	}
	return append(list, &unboundClaims{b, all})
}

// unboundClaims returns those of a pod, smallest first, as the scheduler matches them.
func (b *binder) unboundClaims(pod *workload.Pod, assumed bool) (list []*unboundClaim) {
	for _, claim := range b.resolver.claimsOf(pod) {
		if !b.resolver.waitsForConsumer(&claim) {
			continue
		}
		c := b.shared[claim.key]
		if c == nil {
			candidates, own := b.candidates.find(&claim)
			c = &unboundClaim{key: claim.key, candidates: candidates, private: !own && !assumed && b.resolver.private(&claim)}
		}
		if !c.private {
			b.shared[c.key] = c
		}
		list = append(list, c)
	}
	slices.SortStableFunc(list, func(a, b *unboundClaim) int { return cmp.Compare(a.candidates.bytes, b.candidates.bytes) })
	return list
}

// serveAssumed lets the pods that are expected on a node have their volumes first.
func (b *binder) serveAssumed() {
	if b.servedAssumed {
		return
	}
	b.servedAssumed = true
	warn, snapshot := b.candidates.warn, b.resolver.snapshot
	b.candidates.warn = func(string, ...any) {} // their volumes are not this question's concern
	for _, pod := range snapshot.Assumed(func(pod *framework.PodInfo) bool { return hasVolumes(pod.Spec) }) {
		(&unboundClaims{b, b.unboundClaims(&pod.Pod, true)}).take(snapshot.NodeOf(pod).ID)
	}
	b.candidates.warn = warn
}

// unboundClaims is the constraint of all of a pod's unbound claims.
type unboundClaims struct {
	binder *binder
	claims []*unboundClaim
}

func (u *unboundClaims) Check(node *framework.NodeInfo, causes *framework.Causes) bool {
	return u.check(u.claims, node.ID, causes)
}

// check finds a source for the first claim, and keeps it from the rest.
func (u *unboundClaims) check(claims []*unboundClaim, node uint32, causes *framework.Causes) bool {
	if len(claims) == 0 {
		return true
	}
	c, ok := claims[0], true
	if c.users > 0 {
		ok = c.reachedFrom(node) || causes.Add(reasonClaimInUse.For(c.key))
	} else if source, lack := c.candidates.source(node); lack == reasonNoVolume {
		ok = causes.Add(lack.For(c.key))
	} else if lack != nil {
		ok = causes.Add(lack.For(c.candidates.class))
	} else if source.volume != nil || u.binder.sumCapacity {
		source.take()
		defer source.giveBack()
	}
	return (ok || causes != nil) && u.check(claims[1:], node, causes) && ok
}

// reachedFrom reports whether a node can use a claim that another pod has taken a volume for.
func (c *unboundClaim) reachedFrom(node uint32) bool {
	if c.volume != nil {
		return c.volume.nodes.Contains(node)
	}
	return c.candidates.provisionable.Contains(node)
}

func (u *unboundClaims) Reserve(node *framework.NodeInfo) { u.take(node.ID) }

func (u *unboundClaims) take(node uint32) {
	for _, c := range u.claims {
		var source volumeSource
		if c.users == 0 {
			source, _ = c.candidates.source(node)
			source.take()
			c.volume = source.volume
		}
		if !c.private {
			c.users++
		}
		u.binder.taken = append(u.binder.taken, source)
	}
}

func (u *unboundClaims) Unreserve(*framework.NodeInfo) {
	b := u.binder
	for _, c := range slices.Backward(u.claims) {
		b.taken[len(b.taken)-1].giveBack()
		b.taken = b.taken[:len(b.taken)-1]
		if !c.private {
			c.users--
		}
	}
}

func (u *unboundClaims) Signature() framework.Signature {
	key := "unbound"
	for _, c := range u.claims {
		if c.private {
			key = joinKey(key, strconv.Itoa(c.candidates.id))
		} else {
			key = joinKey(key, c.key)
		}
	}
	return framework.Signature{Key: key, PerPod: true}
}

func (u *unboundClaims) WaitsFor() []framework.Event {
	return append(kindEvents(volumeBinding{}.Needs()...), volumesFreed, framework.Event{Kind: pb.Kind_KIND_NODE})
}

// privateClaimsBound tells the search how many pods a node has volumes for. It refuses
// nothing itself.
type privateClaimsBound struct{ claims *unboundClaims }

func (*privateClaimsBound) Check(*framework.NodeInfo, *framework.Causes) bool { return true }
func (*privateClaimsBound) WaitsFor() []framework.Event                       { return nil }

func (p *privateClaimsBound) Signature() framework.Signature {
	return framework.Signature{Key: "bound " + p.claims.Signature().Key}
}

func (p *privateClaimsBound) MaxPods(node *framework.NodeInfo, limit int) int {
	const maxTries = 256
	tries, n := min(limit, maxTries), 0
	for ; n < tries && p.claims.Check(node, nil); n++ {
		p.claims.Reserve(node)
	}
	for range n {
		p.claims.Unreserve(node)
	}
	if n < tries {
		return n
	}
	return limit
}
