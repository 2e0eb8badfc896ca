package devices

import (
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// taintRules is a cluster's DeviceTaintRules.
type taintRules struct {
	// byPool has the rules that name no pool under "".
	byPool map[string][]taintRule
	// digest is a key for [model.NodeDevices.Digest].
	digest uint64
}

type taintRule struct {
	*pb.DeviceTaintRule
	selectors []*selector
}

func readTaintRules(state *model.State) taintRules {
	rules := taintRules{byPool: map[string][]taintRule{}}
	var d digester
	d.reset()
	for f := range state.All(pb.Kind_KIND_DEVICE_TAINT_RULE) {
		rule := f.GetDeviceTaintRule()
		class := state.DeviceClass(rule.GetSelector().GetDeviceClass())
		if rule.GetSelector() == nil || !model.Repels(rule.Taint) || rule.Selector.DeviceClass != nil && class == nil {
			continue
		}
		// A rule whose selector fails taints nothing, as in the scheduler.
		if selectors, err := compileAll(class.GetSelectors(), rule.Selector.Selectors); err == nil {
			rules.byPool[rule.Selector.GetPool()] = append(rules.byPool[rule.Selector.GetPool()], taintRule{rule, selectors})
			d.text(wireForm(rule))
			d.text(class.GetSelectors()...)
		}
	}
	rules.digest = d.sum() | 1
	return rules
}

// taints returns those that keep requests off a device. An empty cluster has none, as they pass.
func (e *Evaluator) taints(pool *model.DevicePool, d *model.Device) (taints []*pb.Taint) {
	if e.snapshot.Emptied() {
		return nil
	}
	for _, taint := range d.Taints {
		if model.Repels(taint) {
			taints = append(taints, taint)
		}
	}
	if len(e.rules.byPool) == 0 {
		return taints
	}
	is := func(wanted *string, value string) bool { return wanted == nil || *wanted == value }
	for _, rule := range slices.Concat(e.rules.byPool[""], e.rules.byPool[pool.Name]) {
		s := rule.Selector
		if is(s.Driver, pool.Driver) && is(s.Pool, pool.Name) && is(s.Device, d.Name) && selectDevice(rule.selectors, pool.Driver, d.Device).matches {
			taints = append(taints, rule.Taint)
		}
	}
	return taints
}

// grant is a device, or a share of one, that a claim has or would get.
type grant struct {
	// device counts through the devices of a pool.
	device   int
	shared   bool
	capacity []*pb.NamedQuantity
}

// digest is added up over a pool's grants, so that their order does not matter.
func (g grant) digest() uint64 {
	if !g.shared {
		return mix(uint64(g.device), 0)
	}
	var d digester
	d.reset()
	digestQuantities(&d, g.capacity)
	return mix(uint64(g.device), d.sum())
}

// eachAllocated calls visit with what the cluster's claims have of one device of a pool.
func (e *Evaluator) eachAllocated(pool *model.DevicePool, device int, visit func(grant)) {
	for _, use := range pool.Devices[device].Uses {
		if !use.AdminAccess && !e.snapshot.Released(use.Claim) {
			visit(grant{device, use.Shared, use.ConsumedCapacity})
		}
	}
}

// poolStatus returns a digest of a pool's taints and allocations.
func (e *Evaluator) poolStatus(pool *model.DevicePool) (digest uint64) {
	for i := range pool.Devices {
		e.eachAllocated(pool, i, func(g grant) { digest += g.digest() })
		for _, taint := range e.taints(pool, &pool.Devices[i]) {
			var d digester
			d.reset()
			d.number(int64(i))
			d.text(taint.Key, taint.Value, taint.Effect)
			digest += d.sum()
		}
	}
	return digest
}

// weigh makes a pool's digest depend on its position. It is linear, so allocations have one digest
// whether the cluster has them or a search has added them.
func weigh(position int, digest uint64) uint64 { return (mix(uint64(position), 3) | 1) * digest }

func (e *Evaluator) poolsStatus(pools []*model.DevicePool) (digest uint64) {
	for i, pool := range pools {
		digest += weigh(i, e.poolStatus(pool))
	}
	return digest
}

// nodeStatus is equal for nodes of one layout whose devices have the same taints and allocations.
func (e *Evaluator) nodeStatus(own *model.NodeDevices) uint64 {
	switch {
	case e.snapshot.Emptied():
		return 0
	case e.snapshot.MayRelease():
		return e.poolsStatus(own.Pools)
	}
	return own.Digest(e.rules.digest, func() uint64 { return e.poolsStatus(own.Pools) })
}

// usage is the allocations that a search has added to the pools.
type usage struct {
	evaluator *Evaluator
	pools     []poolUsage
	// claims is the shared claims that have been allocated.
	claims []string
}

type poolUsage struct {
	pool   *model.DevicePool
	added  []grant
	digest uint64
}

// of returns a pointer that is good until the next call.
func (u *usage) of(pool *model.DevicePool) *poolUsage {
	for i := range u.pools {
		if u.pools[i].pool == pool {
			return &u.pools[i]
		}
	}
	u.pools = append(u.pools, poolUsage{pool: pool})
	return &u.pools[len(u.pools)-1]
}

// digest covers an inventory's status, with what has been added to it.
func (u *usage) digest(inv *inventory) uint64 {
	digest := inv.status
	for _, p := range u.pools {
		if i := slices.Index(inv.pools, p.pool); i >= 0 {
			digest += weigh(i, p.digest)
		}
	}
	return digest
}

// digestAdded covers all that has been added.
func (u *usage) digestAdded() (digest uint64) {
	for i, p := range u.pools {
		if len(p.added) > 0 {
			digest += mix(uint64(i), p.digest)
		}
	}
	return digest
}

// add records that a demand has been allocated.
func (u *usage) add(it *item, grants []poolGrant) {
	for _, g := range grants {
		p := u.of(it.inventory.pools[g.pool])
		p.added, p.digest = append(p.added, g.grant), p.digest+g.digest()
	}
	for _, claim := range it.demand.claims {
		if claim.SharedAs != "" {
			u.claims = append(u.claims, claim.SharedAs)
		}
	}
}

// remove takes back the last add.
func (u *usage) remove(it *item, grants []poolGrant) {
	for _, g := range grants {
		p := u.of(it.inventory.pools[g.pool])
		p.added, p.digest = p.added[:len(p.added)-1], p.digest-g.digest()
	}
	for _, claim := range it.demand.claims {
		if claim.SharedAs != "" {
			u.claims = u.claims[:len(u.claims)-1]
		}
	}
}

// outstanding returns a demand without the shared claims that are allocated. It may be nil.
func (u *usage) outstanding(d *Demand) *Demand {
	allocated := func(c Claim) bool { return c.SharedAs != "" && slices.Contains(u.claims, c.SharedAs) }
	if !slices.ContainsFunc(d.claims, allocated) {
		return d
	}
	return u.evaluator.part(slices.DeleteFunc(slices.Clone(d.claims), allocated))
}

// deviceStatus is what changes about a device.
type deviceStatus struct {
	taints []*pb.Taint
	// taken is set if one claim has all of it, and shared if some have shares.
	taken, shared bool
	consumed      map[resourcev1.QualifiedName]resource.Quantity
}

// statuses returns the status of each of an inventory's devices.
func (u *usage) statuses(inv *inventory) []deviceStatus {
	list := make([]deviceStatus, len(inv.devices()))
	rest := list
	for _, pool := range inv.pools {
		count := func(g grant) {
			s := &rest[g.device]
			s.taken, s.shared = s.taken || !g.shared, s.shared || g.shared
			for _, c := range g.capacity {
				if s.consumed == nil {
					s.consumed = map[resourcev1.QualifiedName]resource.Quantity{}
				}
				sum := s.consumed[resourcev1.QualifiedName(c.Name)]
				sum.Add(quantity(c.Value))
				s.consumed[resourcev1.QualifiedName(c.Name)] = sum
			}
		}
		for i := range pool.Devices {
			rest[i].taints = u.evaluator.taints(pool, &pool.Devices[i])
			u.evaluator.eachAllocated(pool, i, count)
		}
		for _, g := range u.of(pool).added {
			count(g)
		}
		rest = rest[len(pool.Devices):]
	}
	return list
}
