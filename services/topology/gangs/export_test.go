package gangs

// SetStepWork changes where cycles pause, and returns a function that restores it.
func SetStepWork(work int) (restore func()) {
	old := stepWork
	stepWork = work
	return func() { stepWork = old }
}
