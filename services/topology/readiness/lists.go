package readiness

import (
	"iter"
	"slices"
	"strings"

	"github.com/isoline-project/isoline/internal/fact"
)

// find searches a list that is sorted by name.
func find[T any](list []T, want string, name func(T) string) (item T, ok bool) {
	i, ok := slices.BinarySearchFunc(list, want, func(item T, want string) int { return strings.Compare(name(item), want) })
	if ok {
		item = list[i]
	}
	return item, ok
}

// runs yields the stretches of a list whose items have the same key.
func runs[T any, K comparable](list []T, key func(T) K) iter.Seq[[]T] {
	return func(yield func([]T) bool) {
		for start, end := 0, 1; end <= len(list); end++ {
			if end == len(list) || key(list[end]) != key(list[start]) {
				if !yield(list[start:end]) {
					return
				}
				start = end
			}
		}
	}
}

// clip cuts a message to a length that an Event and a status entry can take.
func clip(message string) string { return fact.Clip(message, 1024) }
