package evictions

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/disruption"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/running"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// Request is an operator's request to carry out a feasible defragmentation or drain.
type Request struct {
	Plan  *disruption.Plan
	Cause pb.EvictionCause
	// For is the workload that a defragmentation makes capacity for, if the plan has a placement.
	For    workload.Identity
	Cordon bool
}

// checkLimits refuses a plan that rests on rules which Isoline cannot check, or that is too large.
func checkLimits(p *disruption.Plan) error {
	if len(p.Report.NotEvaluated) > 0 {
		return cannotCheck(p.Report.NotEvaluated)
	}
	if len(p.Victims) > maxMoves || len(p.Report.Evictions) > maxPods {
		return fmt.Errorf("it moves %d workloads with %d pods, and the limits are %d and %d", len(p.Victims), len(p.Report.Evictions), maxMoves, maxPods)
	}
	return nil
}

func cannotCheck(rules []string) error {
	return errors.New("Isoline cannot check " + strings.Join(rules, "; "))
}

func operatorKey(id string) fact.Key { return fact.Key{Kind: pb.Kind_KIND_APPLIED_PLAN, Name: id} }

// Prepare turns a plan that was made in this state into a draft, or says why it cannot be carried out.
func (c Cluster) Prepare(r Request) (*Draft, error) {
	if err := checkLimits(r.Plan); err != nil {
		return nil, err
	}
	report := r.Plan.Report
	switch {
	case r.Cordon && len(report.FreedNodes) == 0:
		return nil, errors.New("it frees no node, so there is none to cordon")
	case !r.Cordon && len(r.Plan.Victims) == 0:
		return nil, errors.New("it evicts nothing")
	}
	d := newDraft(operatorKey(report.Id), &pb.AppliedPlan{Id: report.Id, Cause: r.Cause, Purpose: "to free " + fact.List(report.FreedNodes)})
	if r.Cordon {
		d.plan.Cordon = report.FreedNodes
	}
	for _, v := range c.joinGatedReplicas(r.Plan.Victims) {
		to := make([]placement.Pin, len(v.Pods))
		for i, pod := range v.Pods {
			to[i] = placement.Pin{Role: workload.DefaultRole, Member: &workload.Member{Pod: pod.Replacement(), Rank: i}, Node: v.To[i]}
		}
		d.addVictim(c, v.Workload.Identity, running.Facts(v.Pods), to, len(v.Workload.Pods))
	}
	switch {
	case r.Plan.Placement != nil:
		d.plan.Purpose = "to make way for " + running.Name(r.For)
		r.For.UID = ""
		d.addTarget(c, r.For, r.Plan.Placement.Pins)
	case r.Cause == pb.EvictionCause_EVICTION_CAUSE_DRAIN:
		d.plan.Purpose = "to drain " + fact.List(report.FreedNodes)
	case len(report.FreedNodes) == 0:
		d.plan.Purpose = "to defragment the cluster"
	}
	return d, c.divideIntoStages(d)
}

// divideIntoStages ends a stage as soon as all its workloads can run again. That is mostly after each one.
// All destinations are held from the start, so a workload may fit only once a later one has been evicted too.
func (c Cluster) divideIntoStages(d *Draft) error {
	with, p := (&checker{Cluster: c}).asIfRecorded(d)
	var (
		stage   uint32
		waiting []*move
	)
	for i, m := range p.moves {
		d.plan.Moves[i].Stage = stage
		removePods(with.snapshot(), m.live)
		if waiting = slices.DeleteFunc(append(waiting, m), with.fits); len(waiting) == 0 {
			stage++
		}
	}
	if len(waiting) > 0 {
		return fmt.Errorf("the capacity for %s cannot be held beside that for the other workloads", waiting[0])
	}
	return nil
}

// Warnings says what cannot be promised for a draft.
func (d *Draft) Warnings() (warnings []string) {
	var ungated []string
	for _, m := range d.plan.Moves {
		if name := (&move{Move: m}).String(); !m.Gated && !slices.Contains(ungated, name) {
			ungated = append(ungated, name)
		}
	}
	if len(ungated) > 0 {
		where := "other nodes than planned"
		if len(d.plan.Cordon) == 0 {
			where += ", or the ones that they left"
		}
		warnings = append(warnings, fmt.Sprintf("the pods of %s have no gate, so kube-scheduler may give them %s", fact.List(ungated), where))
	}
	if d.plan.Cause == pb.EvictionCause_EVICTION_CAUSE_DRAIN && len(d.plan.Cordon) == 0 {
		warnings = append(warnings, "the plan cordons nothing, so other pods may take the nodes that it frees")
	}
	return warnings
}

// Start returns the decision to carry out a draft, which may come from an earlier state, or says why it is no longer valid.
func (c Cluster) Start(d *Draft) ([]*pb.Delta, error) {
	check := &checker{Cluster: c}
	for f := range c.State.All(pb.Kind_KIND_PLAN_PROGRESS) {
		if f.GetPlanProgress().GetState() != pb.PlanState_PLAN_STATE_RUNNING {
			continue
		}
		if p := readPlan(c.State, planKey(fact.KeyOf(f))); p != nil {
			check.add(p)
			check.evicting = append(check.evicting, livePods(p.current())...)
		}
	}
	if err := check.validate(d); err != nil {
		return nil, err
	}
	return d.records(c.Now), nil
}

// Stop returns the decision to end a plan, or nothing if none with that id is running.
func (c Cluster) Stop(id string) []*pb.Delta {
	for f := range c.State.All(pb.Kind_KIND_APPLIED_PLAN) {
		if f.GetAppliedPlan().GetId() != id {
			continue
		}
		if p := readPlan(c.State, fact.KeyOf(f)); p != nil && p.running() {
			return p.end(p.withBegun(), pb.PlanState_PLAN_STATE_STOPPED, "an operator has stopped it", c.Now)
		}
	}
	return nil
}
