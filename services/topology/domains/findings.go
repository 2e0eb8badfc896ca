package domains

import (
	"fmt"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// Findings is what a [Builder] has to say about one subject, apart from its domains.
type Findings struct {
	Problems []Problem
	// LevelsToRecord is set while the levels in force are sound, and differ from the
	// recorded ones. The record stands in for later levels that have a fault.
	LevelsToRecord *pb.Levels
}

// Problem is a mistake in the labels, levels or fabric that domains come from.
type Problem struct {
	Reason, Message string
	// Object may be nil.
	Object *pb.Key
	// EventOn is the existing object that should also get a Warning Event, or nil.
	EventOn *pb.Fact
}

func (f *Findings) report(reason string, object *pb.Key, format string, args ...any) {
	f.Problems = append(f.Problems, Problem{Reason: reason, Object: object, Message: fmt.Sprintf(format, args...)})
}
