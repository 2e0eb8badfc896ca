package gangs

import (
	"fmt"
	"time"

	"github.com/isoline-project/isoline/services/topology/plan"
)

// trackPartlyBound works out whether the gang uses capacity though it lacks pods that it needs, or
// when it will count as such. It does once a pod is stranded, or has waited as long to be repaired.
func (g *gang) trackPartlyBound(now time.Time, after time.Duration) {
	if !g.has((*member).bound) || g.count(func(m *member) bool { return m.node != "" && !m.stranded }) >= g.Minimum {
		return
	}
	g.partlyBound = g.has(isStranded)
	if !g.partlyBound && g.repairing && g.queued() {
		due := g.queuedSince().Add(after)
		g.partlyBound = !now.Before(due)
		if !g.partlyBound {
			g.wake = plan.Earliest(g.wake, due)
		}
	}
}

// isPartlyBound leaves out a gang that has just been offered the nodes that it lacks.
func (e *entry) isPartlyBound() bool {
	return e.partlyBound && (e.has(isStranded) || e.attempt == nil || e.attempt.refused)
}

func (e *entry) partlyBoundNote() string {
	why := "its domain has no capacity for the rest"
	if stranded := e.first(isStranded); stranded != nil {
		why = fmt.Sprintf("the scheduler refuses %s on node %s", stranded.Key.Name, stranded.node)
	}
	return fmt.Sprintf("%d of its %d pods are bound and keep their capacity, but %s", e.count((*member).bound), e.Size, why)
}

// PartlyBound counts the gangs that have bound pods and cannot be completed.
func (r Roster) PartlyBound() (gangs int) {
	for e := range r.entries.Scan {
		if e.isPartlyBound() {
			gangs++
		}
	}
	return gangs
}
