// Package panics turns a panic into an error, for goroutines whose failure must not end the process.
package panics

import (
	"errors"
	"fmt"
	"runtime/debug"
)

var errPanic = errors.New("panic")

// Catch returns the error of f, or one with the value and the stack of its panic.
func Catch(f func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("%w: %v\n%s", errPanic, p, debug.Stack())
		}
	}()
	return f()
}

// Is reports whether err stands for a panic that [Catch] recovered.
func Is(err error) bool { return errors.Is(err, errPanic) }
