package gangs

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"strings"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/workload"
)

const (
	maxNameBytes = 253
	// separator joins the parts of a gang's key. No reservation's name has it, and it
	// sorts before all that a Kubernetes name can have.
	separator = ","
)

// Of returns the name of a pod's gang and the key of that gang's hold, as far as the pod alone shows.
func Of(pod *pb.Fact) (name string, hold fact.Key) {
	id := workload.Identify(pod)
	return id.Name, holdKey(id)
}

// IsHoldOf reports whether a key is that of the hold of a gang with some name. The kind may be in any case, or "" for all.
func IsHoldOf(key fact.Key, kind, name string) bool {
	between := separator
	if !strings.Contains(key.Name, separator) {
		between = plannedSeparator
	}
	rest, named := strings.CutPrefix(key.Name, url.PathEscape(name)+between)
	itsKind, _, _ := strings.Cut(rest, between)
	return named && (kind == "" || strings.EqualFold(itsKind, kind))
}

// holdKey returns the key of the gang's hold, under which the gang itself is known too.
func holdKey(id workload.Identity) fact.Key {
	parts := []string{id.Name, id.Kind, id.UID}
	for i, part := range parts {
		parts[i] = url.PathEscape(part)
		if len(parts[i]) > maxNameBytes {
			parts[i] = fmt.Sprintf("%.128s%%%x", parts[i], sha256.Sum256([]byte(part)))
		}
	}
	return fact.Key{Kind: pb.Kind_KIND_HOLD, Namespace: id.Namespace, Name: strings.Join(parts, separator)}
}

func isReservation(hold fact.Key) bool { return !strings.Contains(hold.Name, separator) }

func podKey(namespace, name string) fact.Key {
	return fact.Key{Kind: pb.Kind_KIND_POD, Namespace: namespace, Name: name}
}
