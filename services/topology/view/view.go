// Package view runs a cluster's results over its facts and publishes the outcome
// as one immutable value. It does no I/O, so a live replica, a dump and a moment
// in the past all get their answers from the same code.
package view

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/gangs"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/plan"
)

// View is one cluster at one revision, with all that is derived from it.
type View struct {
	*model.State
	Presence // an [AgentStatus], under the field's released name
	// Levels is the levels in force.
	Levels *pb.Levels
	// Tree builds the domains on first use.
	Tree func() *domains.Tree
	// Gangs is the gangs that Isoline places.
	Gangs gangs.Roster
	// Plans holds what each feature's result wants.
	Plans []Plan
	// Peers is the other clusters as the results saw them; see [plan.Input].
	Peers []plan.Peer
	// Wake is when the results must run again though nothing has changed, or the zero time.
	Wake time.Time

	readsPeers bool
}

// AgentStatus says which agents are connected to a cluster. It is not part of the log.
type AgentStatus struct {
	UID             string
	Watcher, Writer *pb.Agent
	// WatchedUntil is when the watcher's lease runs out, unless it is seen renewed.
	// A replica that loses its database thus goes stale by itself.
	WatchedUntil time.Time
	// Fault says what keeps the service from following a cluster that is not watched, if that is known.
	Fault string
	// Detached marks facts that no watcher is meant to follow, such as a dump's.
	Detached bool
	// FromAPIServer marks detached facts that were listed, and not read from a dump that may leave kinds out.
	FromAPIServer bool
	// Earliest is how far back the log reaches, or the zero time.
	Earliest time.Time
}

// Plan is the outputs of one feature's result.
type Plan struct {
	Feature   pb.Feature
	Needs     []pb.Kind
	plan.Page // a [plan.Snapshot], under the field's released name
	brake     brake
}

// Plan returns a feature's plan, or nil for a feature that this release does not know.
func (v *View) Plan(feature pb.Feature) *Plan {
	for i := range v.Plans {
		if v.Plans[i].Feature == feature {
			return &v.Plans[i]
		}
	}
	return nil
}

// Watched reports whether a watcher keeps the facts up to date.
func (v *View) Watched(now time.Time) bool { return v.Detached || now.Before(v.WatchedUntil) }

// Staleness says why the facts of the given kinds may be out of date, or returns "".
func (v *View) Staleness(now time.Time, kinds ...pb.Kind) string {
	if !v.Watched(now) {
		return cmp.Or(v.Fault, "no watcher is connected")
	}
	var listing []string
	for _, kind := range kinds {
		if f := v.Freshness(kind); f.GetState() == pb.FreshnessState_FRESHNESS_STATE_RETRYING {
			return fmt.Sprintf("the watch on %s is failing: %s", fact.KindName(kind), f.Error)
		} else if !v.Complete(kind) {
			listing = append(listing, fact.KindName(kind))
		}
	}
	if len(listing) > 0 {
		return "not yet listed: " + strings.Join(listing, ", ")
	}
	return ""
}

// Basis describes v for an answer that reads the given kinds.
func (v *View) Basis(now time.Time, kinds ...pb.Kind) *pb.Basis {
	reason := v.Staleness(now, kinds...)
	basis := &pb.Basis{Cluster: v.Cluster, Revision: v.Revision, Stale: reason != "", StaleReason: reason}
	if !v.Time.IsZero() {
		basis.Time = timestamppb.New(v.Time)
	}
	return basis
}

// Halted says why none of a plan's steps may be sent, or returns "".
func (v *View) Halted(p *Plan, now time.Time) string {
	if v.Paused() {
		return "`isoline cluster resume`"
	}
	if reason := v.Staleness(now, p.Needs...); reason != "" {
		return "fresh facts: " + reason
	}
	return ""
}

// AwaitingPermit is what [View.WaitsFor] says of a destructive step that is within the brake's limits.
const AwaitingPermit = "the brake to permit it"

// WaitsFor says what one step of a plan that is not halted must wait for, or returns "".
func (v *View) WaitsFor(p *Plan, step plan.Step) string {
	target := step.Target()
	if v.Absent(target.Kind) {
		return "the " + fact.KindName(target.Kind) + " CRD to be installed"
	}
	if len(step.Risks) > 0 && v.lacksNodes(p) {
		return "the API server to list a node"
	}
	for _, object := range step.Risks {
		if v.Get(permitKey(p.Feature, object)) != nil {
			continue
		}
		if p.brake.engaged {
			return "`isoline cluster approve`"
		}
		if step.WaitsFor == "" {
			return AwaitingPermit
		}
	}
	if step.WaitsFor == "" && !step.Announces() && !fact.Same(step.Intent.Observed, v.Get(target)) {
		return "the write to be recomputed, since the object has changed"
	}
	return step.WaitsFor
}

// Problems yields what is wrong in the cluster, by feature.
func (v *View) Problems() iter.Seq[*pb.Problem] {
	return func(yield func(*pb.Problem) bool) {
		for _, problem := range v.sourceProblems() {
			if !yield(problem) {
				return
			}
		}
		for _, p := range v.Plans {
			if p.brake.engaged && !yield(p.brake.problem(p.Feature)) {
				return
			}
			for problem := range p.Problems() {
				if !yield(problem) {
					return
				}
			}
		}
	}
}

// Decisions returns what may be recorded now by a replica whose writer, if it
// serves one, may write the given features.
func (v *View) Decisions(now time.Time, writable func(pb.Feature) bool) (decisions []plan.Decision) {
	for i := range v.Plans {
		p := &v.Plans[i]
		if v.Staleness(now, p.Needs...) != "" {
			continue
		}
		if writable(p.Feature) && !v.Paused() {
			decisions = append(slices.AppendSeq(decisions, p.Decisions()), p.brake.decisions...)
		} else {
			decisions = slices.AppendSeq(decisions, p.ReadOnlyDecisions())
		}
	}
	return decisions
}
