package devices

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
)

// problem is one reason for which a demand is not met.
type problem struct {
	kind problemKind
	// index is that of a constraint if the devices are misaligned, and otherwise of a request.
	index int
}

type problemKind uint8

const (
	missing problemKind = iota
	taken
	tainted
	misaligned
	unusablePool
	unsafeOrder
	gaveUp
	failed
)

// verdict is the answer for one more pod on a node.
type verdict struct {
	// causes is empty if it fits.
	causes []framework.Cause
	// err is set if the scheduler would fail the pod's whole attempt.
	err error
}

var accepted = &verdict{}

// refuse puts an outcome into words. Alone says that no other pod had a part in it.
func (e *Evaluator) refuse(d *Demand, o *outcome, alone bool) *verdict {
	v := &verdict{}
	for _, p := range o.problems {
		v.causes = append(v.causes, e.cause(d, p, o.failure))
	}
	switch {
	case o.is(failed) && alone:
		v.err = errors.New(o.failure)
	case o.is(gaveUp):
		e.cycle.GaveUp = true
		if !e.cycle.Strict {
			e.skip("the devices for %s on some nodes: the search gave up", d.subject())
		}
	}
	return v
}

func (e *Evaluator) cause(d *Demand, p problem, failure string) framework.Cause {
	cause := func(subject string, causeType pb.CauseType, text string) framework.Cause {
		if e.reasons[text] == nil {
			e.reasons[text] = &framework.Reason{Type: causeType, Text: text}
		}
		return e.reasons[text].For(subject)
	}
	switch p.kind {
	case misaligned:
		c := d.constraints[p.index]
		text := "the free devices for %s are misaligned: too few share one "
		if c.Distinct {
			text = "the free devices for %s are misaligned: too few differ in "
		}
		return cause(d.names(c.requests), pb.CauseType_CAUSE_TYPE_DEVICES_MISALIGNED, text+printable(c.Attribute))
	case unsafeOrder:
		return cause(d.subject(), pb.CauseType_CAUSE_TYPE_DEVICE_ORDER, "the devices for %s suffice only if the pods bind in a certain order")
	case gaveUp:
		return cause(d.subject(), pb.CauseType_CAUSE_TYPE_DEVICES_UNKNOWN, "the search for devices for %s gave up")
	case failed:
		return cause(d.subject(), pb.CauseType_CAUSE_TYPE_DEVICES_UNKNOWN, "the devices for %s cannot be allocated: "+failure)
	}
	r := &d.requests[p.index]
	needs := "the request %s needs " + r.describe()
	switch p.kind {
	case taken:
		return cause(r.name, pb.CauseType_CAUSE_TYPE_DEVICES_TAKEN, needs+", and too many are taken")
	case tainted:
		return cause(r.name, pb.CauseType_CAUSE_TYPE_DEVICES_TAINTED, needs+", and too many are tainted")
	case unusablePool:
		return cause(r.name, pb.CauseType_CAUSE_TYPE_DEVICES_MISSING, needs+", and they are missing while their pool is incomplete or invalid")
	}
	return cause(r.name, pb.CauseType_CAUSE_TYPE_DEVICES_MISSING, needs+", and matching ones are missing")
}

// describe says what a request asks for, as "8 devices of gpu.nvidia.com".
func (r *request) describe() string {
	var options []string
	for _, a := range r.alternatives {
		amount := fmt.Sprintf("%d devices", a.Count)
		if a.All {
			amount = "all devices"
		} else if a.Count == 1 {
			amount = "1 device"
		}
		options = append(options, amount+" of "+a.DeviceClass)
	}
	return strings.Join(slices.Compact(options), " or ")
}

// skip names something as not evaluated. Nodes are met in no fixed order, so the list is sorted.
func (e *Evaluator) skip(format string, args ...any) {
	e.cycle.Skip(format, args...)
	slices.Sort(e.cycle.NotEvaluated)
}

// report passes a verdict on. An error ends the question, unless the scheduler would not come to
// the devices of this node, since it is refused for another cause.
func (e *Evaluator) report(v *verdict, causes *framework.Causes) bool {
	if v.err != nil && (causes == nil || len(*causes) == 0) && !e.snapshot.Emptied() {
		if e.cycle.Err == nil || v.err.Error() < e.cycle.Err.Error() {
			e.cycle.Err = v.err
		}
	}
	for _, cause := range v.causes {
		causes.Add(cause)
	}
	return len(v.causes) == 0
}
