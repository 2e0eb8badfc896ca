package plan

import "github.com/isoline-project/isoline/internal/fact"

// List joins names for a message, giving at most five and a count of the rest.
func List(names []string) string { return fact.List(names) }
