package view

import "github.com/isoline-project/isoline/services/topology/plan"

// Moment is what one derivation reads besides the facts.
//
// Deprecated: Use [DeriveInput].
type Moment = DeriveInput

// Presence says which agents are connected to a cluster.
//
// Deprecated: Use [AgentStatus].
type Presence = AgentStatus

// Held says what a step must wait for, or returns "".
//
// Deprecated: Use [View.WaitsFor].
func (v *View) Held(p *Plan, step plan.Step) string { return v.WaitsFor(p, step) }
