package agents

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const maxConcerns = 1000

// concerns returns the objects, besides its target, in whose history a write belongs.
func concerns(intent *pb.Intent) (keys []*pb.Key) {
	about := sets.New[fact.Key]()
	if put := intent.GetPutHyperNode(); put != nil || intent.GetDelete() != nil {
		before, after := fact.Members(intent.Observed.GetHyperNode().GetSpec()), fact.Members(put.GetSpec())
		about = sets.New(before...).SymmetricDifference(sets.New(after...))
	}
	for _, action := range intent.GetReadiness().GetNode().GetActions() {
		about.Insert(fact.Key{Kind: pb.Kind_KIND_NODE_READINESS_RULE, Name: action.Rule})
	}
	sorted := slices.SortedFunc(slices.Values(about.UnsortedList()), fact.Key.Compare)
	for _, key := range sorted[:min(len(sorted), maxConcerns)] {
		keys = append(keys, key.Proto())
	}
	return keys
}
