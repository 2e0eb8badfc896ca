package gangs

// A refused gang reserves nodes against lower priorities at once, and against its own once it is
// starving. Pods have priority 0 by default, so a gang above that reserves even while no lower one
// is queued. Answers about a manifest then agree with what the gate will do.

// gathers reports whether a refused gang should have nodes reserved.
func (s *scheduler) gathers(g *queuedGang) bool {
	return g.starving || g.priority > s.lowestPriority && !g.atMinimum
}

// reservesAgainst returns the highest priority that is kept off a gang's reserved nodes.
func (g *gang) reservesAgainst() int32 {
	if g.starving {
		return g.priority
	}
	return g.priority - 1
}

// trackLowestPriority has the gangs attempted again for which [scheduler.gathers] has changed.
func (s *scheduler) trackLowestPriority() {
	lowest := int32(0)
	if last, ok := s.all.Max(); ok {
		lowest = min(last.priority, 0)
	}
	from, to := min(lowest, s.lowestPriority), max(lowest, s.lowestPriority)
	s.lowestPriority = lowest
	s.all.Reverse(func(g *queuedGang) bool {
		if g.priority > from && g.priority <= to {
			s.active.Set(g)
		}
		return from < to && g.priority <= to
	})
}
