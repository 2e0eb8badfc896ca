package gangs

import "time"

// SetStepWork changes where cycles pause, and returns a function that restores it.
func SetStepWork(work int) (restore func()) {
	old := stepWork
	stepWork = work
	return func() { stepWork = old }
}

// NeverRenew puts off all renewals of explanations after the next, and returns a function that undoes that.
func NeverRenew() (restore func()) {
	old := minRenewPause
	minRenewPause = 1000 * time.Hour
	return func() { minRenewPause = old }
}
