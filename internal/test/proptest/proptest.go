// Package proptest makes property tests repeatable.
package proptest

import (
	"flag"
	"strconv"

	_ "pgregory.net/rapid" // defines the flags
)

// Seed fixes rapid's seed and number of checks. Call it from TestMain; the flags
// -rapid.seed and -rapid.checks still override it, to search further.
func Seed(checks int) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": strconv.Itoa(checks), "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
}
