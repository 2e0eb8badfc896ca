package devices

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/structured"
	"k8s.io/klog/v2"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// Work is in the search's units, which are about one look at a node.
const (
	workPerStep = 30
	// workPerDevice is what a call of the allocator costs for each device, before any step.
	workPerDevice = 80
	// maxSteps ends one call of the allocator.
	maxSteps = 10_000
	// maxWork ends the allocations of one question.
	maxWork = 100_000_000

	maxDevicesInClaim = resourcev1.AllocationResultsMaxSize
)

// features is those of Kubernetes 1.37. An API server drops the fields of a feature that it lacks.
var features = structured.Features{
	AdminAccess: true, PrioritizedList: true, PartitionableDevices: true, DeviceTaints: true,
	ConsumableCapacity: true, DeviceBindingAndStatus: true, FractionalCapacityRange: true,
}

var outcomes = memo[allocationKey, *outcome]{limit: 1 << 15}

// allocationKey has the digests of all that an allocation depends on.
type allocationKey struct {
	layout, usage, demand uint64
	order                 int
}

// outcome is what the scheduler would make of one demand. It does not change.
type outcome struct {
	// grants leaves out administrative access.
	grants []poolGrant
	// problems is empty if the demand is met.
	problems []problem
	// failure is the message of a problem of that kind.
	failure string
	// searched is set if counting did not settle it.
	searched bool
	work     int
}

type poolGrant struct {
	pool int
	grant
}

func (o *outcome) is(kind problemKind) bool { return len(o.problems) > 0 && o.problems[0].kind == kind }

var (
	unevaluatedOutcome = &outcome{}
	exhaustedOutcome   = &outcome{problems: []problem{{kind: gaveUp}}}
)

// allocate gives one pod's demand to the allocator, with the slices in one of the matching's orders.
func (e *Evaluator) allocate(it *item, u *usage, order int) *outcome {
	inv, d, m := it.inventory, it.demand, it.matching
	if m.unevaluated != "" {
		e.skip("the devices for %s: %s", d.subject(), m.unevaluated)
		return unevaluatedOutcome
	}
	if e.snapshot.Emptied() && m.unusable != "" { // what the pool will have is not known
		return unevaluatedOutcome
	}
	key := allocationKey{inv.layout(&d.reads), u.digest(inv), d.digest, order}
	o := e.outcomes[key]
	if o == nil {
		o = e.lookUp(key, it, u)
	}
	if e.snapshot.Emptied() && o.is(gaveUp) { // which does not show that the node is too small
		return unevaluatedOutcome
	}
	e.searchRefused = e.searchRefused || o.searched && len(o.problems) > 0
	return o
}

func (e *Evaluator) lookUp(key allocationKey, it *item, u *usage) *outcome {
	if e.cycle.Work > maxWork || e.cycle.Context.Err() != nil {
		return exhaustedOutcome
	}
	o := outcomes.get(key, func() *outcome {
		a := &allocation{item: it, statuses: u.statuses(it.inventory), ranks: it.matching.orders[key.order], outcome: &outcome{}}
		a.run()
		return a.outcome
	})
	// It is charged even if another question has worked it out, so that answers repeat.
	e.outcomes[key], e.cycle.Work = o, e.cycle.Work+o.work
	return o
}

// allocation works out one outcome.
type allocation struct {
	*item
	statuses []deviceStatus
	ranks    []int

	allocator structured.Allocator
	outcome   *outcome
}

func (a *allocation) run() {
	d, o := a.demand, a.outcome
	o.work = len(a.statuses)
	for _, r := range d.requests {
		if a.matching.unusable != "" && slices.ContainsFunc(r.alternatives, func(a alternative) bool { return a.All }) {
			a.fail(fmt.Sprintf("the request %s asks for all devices, but a pool of %s is incomplete or invalid", r.name, a.matching.unusable))
			return
		}
	}
	// A selector's error only counts if the allocator comes to that device.
	selectorFailure := a.selectorFailure()
	o.problems = newCensus(a.inventory, d, a.matching, a.statuses).problems()
	if len(o.problems) > 0 && selectorFailure == "" {
		return
	}

	o.searched = len(o.problems) == 0
	results, err := a.search(len(d.requests), len(d.constraints))
	switch {
	case errors.Is(err, errTooManySteps):
		if o.searched {
			o.problems = []problem{{kind: gaveUp}}
		}
	case err != nil && selectorFailure != "":
		a.fail(selectorFailure)
	case err != nil:
		a.fail(printable(err.Error()))
	case results != nil:
		o.problems, o.grants = nil, a.grants(results)
	case o.searched:
		o.problems = []problem{a.diagnose()}
	}
}

func (a *allocation) fail(message string) {
	a.outcome.problems, a.outcome.failure = []problem{{kind: failed}}, message
}

// selectorFailure describes the first error of a selector on a device that the allocator may try.
func (a *allocation) selectorFailure() string {
	for i, r := range a.demand.requests {
		for j, alternative := range r.alternatives {
			for _, f := range a.matching.candidates[i][j].failures {
				if alternative.All || alternative.AdminAccess || !a.statuses[f.device].taken {
					return fmt.Sprintf("the request %s: %s", r.name, f.message)
				}
			}
		}
	}
	return ""
}

var errTooManySteps = errors.New("too many steps")

// stepCounter ends a call of the allocator, which asks for its context's error once in each step.
type stepCounter struct {
	context.Context
	steps int
}

func (c *stepCounter) Err() error {
	if c.steps++; c.steps > maxSteps {
		return errTooManySteps
	}
	return nil
}

// search allocates the demand's first requests under its first constraints. It returns nil if they do not fit.
func (a *allocation) search(requests, constraints int) (results []resourcev1.AllocationResult, err error) {
	ctx := &stepCounter{Context: klog.NewContext(context.Background(), klog.Logger{})}
	if a.allocator == nil {
		list, allocated := apiSlices(a.inventory, &a.demand.reads, a.statuses, a.ranks)
		if a.allocator, err = structured.NewAllocator(ctx, features, allocated, classLister(a.demand.classes), list, celCache()); err != nil {
			return nil, err
		}
	}
	results, err = a.allocator.Allocate(ctx, apiNode, apiClaims(a.demand, requests, constraints))
	a.outcome.work += len(a.statuses)*workPerDevice + ctx.steps*workPerStep
	if ctx.steps > maxSteps {
		return nil, errTooManySteps
	}
	return results, err
}

func (a *allocation) grants(results []resourcev1.AllocationResult) (grants []poolGrant) {
	for _, result := range results {
		for _, r := range result.Devices.Results {
			if r.AdminAccess != nil && *r.AdminAccess {
				continue
			}
			index, _ := strconv.Atoi(r.Device) // it was named so
			dev := a.inventory.devices()[index]
			g := grant{device: dev.inPool, shared: r.ShareID != nil}
			for _, name := range slices.Sorted(maps.Keys(r.ConsumedCapacity)) {
				consumed := r.ConsumedCapacity[name]
				g.capacity = append(g.capacity, &pb.NamedQuantity{Name: string(name), Value: consumed.String()})
			}
			grants = append(grants, poolGrant{dev.pool, g})
		}
	}
	return grants
}

// diagnose finds the first request, or else the first constraint, with which the demand no longer fits.
func (a *allocation) diagnose() problem {
	fits := func(requests, constraints int) bool {
		results, _ := a.search(requests, constraints) // an error does not show that they fit
		return results != nil
	}
	requests, constraints := len(a.demand.requests), len(a.demand.constraints)
	if constraints > 0 && fits(requests, 0) {
		i := 0
		for i+1 < constraints && fits(requests, i+1) {
			i++
		}
		return problem{misaligned, i}
	}
	i := 0
	for i+1 < requests && fits(i+1, 0) {
		i++
	}
	for index, dev := range a.inventory.devices() {
		status, f := a.statuses[index], &a.matching.footprints[dev.pool]
		if (status.taken || status.shared) && (f.devices.Test(uint(dev.inPool)) || len(f.counters) > 0) {
			return problem{taken, i}
		}
	}
	return problem{missing, i}
}
