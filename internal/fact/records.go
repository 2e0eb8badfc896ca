package fact

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// FreshnessKey returns the key of the record of kind's freshness.
func FreshnessKey(kind pb.Kind) Key {
	return Key{Kind: pb.Kind_KIND_FRESHNESS, Name: KindName(kind)}
}

// Freshness returns the record that kind is in the given state.
func Freshness(kind pb.Kind, state pb.FreshnessState, cause string) *pb.Fact {
	return &pb.Fact{
		Key:  FreshnessKey(kind).Proto(),
		Body: &pb.Fact_Freshness{Freshness: &pb.Freshness{Kind: kind, State: state, Error: cause}},
	}
}

// Listed returns the record that kind is fresh, with the time of its list.
func Listed(kind pb.Kind, at time.Time) *pb.Fact {
	f := Freshness(kind, pb.FreshnessState_FRESHNESS_STATE_FRESH, "")
	f.CreateTime = timestamppb.New(at)
	return f
}

// FailureKey returns the key of the record that a write to target is failing.
func FailureKey(target Key, part string) Key {
	return Key{Kind: pb.Kind_KIND_FAILURE, Name: target.String() + "#" + part}.Storable()
}

// DefaultBrake returns the limits that apply where settings give none.
func DefaultBrake() *pb.BrakeSettings { return &pb.BrakeSettings{Objects: 20, Percent: 30} }
