package rpc

import (
	"fmt"
	"strings"
	"testing"

	"buf.build/go/protovalidate"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func TestStreamsAreValidatedAsCallsAre(t *testing.T) {
	key, nameless := &pb.Key{Kind: pb.Kind_KIND_POD, Name: "p"}, &pb.Key{Kind: pb.Kind_KIND_POD}
	for name, c := range map[string]struct {
		fact  *pb.Fact
		valid bool
	}{
		"a pod":              {&pb.Fact{Key: key, Body: &pb.Fact_Pod{Pod: &pb.Pod{Spec: &pb.PodSpec{}}}}, true},
		"no key":             {&pb.Fact{}, false},
		"no name":            {&pb.Fact{Key: nameless}, false},
		"a long name":        {&pb.Fact{Key: &pb.Key{Kind: pb.Kind_KIND_POD, Name: strings.Repeat("p", 1025)}}, false},
		"a rule in the body": {&pb.Fact{Key: key, Body: &pb.Fact_Failure{Failure: &pb.Failure{Target: nameless}}}, false},
	} {
		t.Run(name, func(t *testing.T) {
			item := &pb.Item{Item: &pb.Item_Delta{Delta: &pb.Delta{Op: &pb.Delta_Put{Put: c.fact}}}}
			got, want := streamValidator{}.Validate(item), protovalidate.Validate(item)
			if (got == nil) != c.valid || fmt.Sprint(got) != fmt.Sprint(want) {
				t.Errorf("the error is %v, want %v", got, want)
			}
		})
	}
}
