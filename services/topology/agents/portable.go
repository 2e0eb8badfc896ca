package agents

import (
	"google.golang.org/protobuf/proto"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// portable returns an intent whose observed fact a writer of any release can compare with the object.
func portable(intent *pb.Intent) *pb.Intent {
	if observed := fact.Portable(intent.Observed); observed != intent.Observed {
		intent = proto.CloneOf(intent)
		intent.Observed = observed
	}
	return intent
}
