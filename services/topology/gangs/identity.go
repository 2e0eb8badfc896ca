package gangs

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"strings"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// The annotations with which pods, or their owners, speak of their gang.
const (
	reservationKey = "isoline.dev/reservation"
	strandedKey    = "isoline.dev/when-stranded"
	unevaluatedKey = "isoline.dev/allow-unevaluated"
)

const (
	maxNameBytes = 253
	// separator joins the parts of a gang's key. No reservation's name has it, and it
	// sorts before all that a Kubernetes name can have.
	separator = ","
)

// Of returns the name of a pod's gang, and the key of that gang's hold.
func Of(pod *pb.Fact) (name string, hold fact.Key) {
	id := workload.Identify(pod)
	return id.Name, holdKey(id)
}

// holdKey returns the key of the gang's hold, under which the gang itself is known too.
func holdKey(id workload.Identity) fact.Key {
	parts := []string{id.Name, id.Kind, id.UID}
	for i, part := range parts {
		if parts[i] = url.PathEscape(part); len(parts[i]) > maxNameBytes {
			parts[i] = fmt.Sprintf("%.128s%%%x", parts[i], sha256.Sum256([]byte(part)))
		}
	}
	return fact.Key{Kind: pb.Kind_KIND_HOLD, Namespace: id.Namespace, Name: strings.Join(parts, separator)}
}

func isReservation(hold fact.Key) bool { return !strings.Contains(hold.Name, separator) }

// managed reports whether a pod waits for Isoline, or was placed by it.
func managed(pod *pb.Fact) bool { return gate.Closed(pod) || gate.PinnedNode(pod) != "" }

// live reports whether a pod runs, or may yet.
func live(pod *pb.Fact) bool {
	return pod.GetPod() != nil && pod.DeleteTime == nil && !fact.Finished(pod.GetPod())
}

func podKey(namespace, name string) fact.Key {
	return fact.Key{Kind: pb.Kind_KIND_POD, Namespace: namespace, Name: name}
}
