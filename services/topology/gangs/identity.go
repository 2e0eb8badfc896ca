package gangs

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/url"
	"strings"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// The annotations with which pods, or their owners, speak of their gang.
const (
	gangKey        = "isoline.dev/gang"
	sizeKey        = "isoline.dev/gang-size"
	reservationKey = "isoline.dev/reservation"
	strandedKey    = "isoline.dev/when-stranded"
	unevaluatedKey = "isoline.dev/allow-unevaluated"

	kueueGroupKey = "kueue.x-k8s.io/pod-group-name"
	kueueSizeKey  = "kueue.x-k8s.io/pod-group-total-count"
	lwsNameKey    = "leaderworkerset.sigs.k8s.io/name"
	lwsGroupKey   = "leaderworkerset.sigs.k8s.io/group-index"
	lwsSizeKey    = "leaderworkerset.sigs.k8s.io/size"
)

// The kinds of the gangs that are not one owner's pods.
const (
	kindNamed = "Gang"
	kindAlone = "Pod"
)

const (
	maxNameBytes = 253
	// separator joins the parts of a gang's key. No reservation's name has it, and it
	// sorts before all that a Kubernetes name can have.
	separator = ","
)

// ownerKinds are the watched owners that say how many pods they want.
var ownerKinds = map[[2]string]pb.Kind{
	{"apps/v1", "ReplicaSet"}:  pb.Kind_KIND_REPLICA_SET,
	{"apps/v1", "StatefulSet"}: pb.Kind_KIND_STATEFUL_SET,
	{"batch/v1", "Job"}:        pb.Kind_KIND_JOB,
}

// identity tells a gang from all others. A named gang has no UID.
type identity struct{ namespace, kind, name, uid string }

func identify(pod *pb.Fact) identity {
	namespace, owner := pod.Key.Namespace, fact.Controller(pod)
	if name := gangName(pod); name != "" {
		return identity{namespace, kindNamed, name, ""}
	}
	if owner == nil || owner.Kind == "DaemonSet" {
		return identity{namespace, kindAlone, pod.Key.Name, pod.Uid}
	}
	return identity{namespace, owner.Kind, owner.Name, owner.Uid}
}

// Of returns the name of a pod's gang, and the key of that gang's hold.
func Of(pod *pb.Fact) (name string, hold fact.Key) {
	id := identify(pod)
	return id.name, id.key()
}

// gangName returns the name that a pod gives its gang, or "".
func gangName(pod *pb.Fact) string {
	if name := cmp.Or(pod.Annotations[gangKey], pod.Labels[gangKey], pod.Labels[kueueGroupKey]); name != "" {
		return name
	}
	if set := pod.Labels[lwsNameKey]; set != "" {
		return set + "-" + pod.Labels[lwsGroupKey]
	}
	return ""
}

// key returns the key of the gang's hold, under which the gang itself is known too.
func (id identity) key() fact.Key {
	parts := []string{id.name, id.kind, id.uid}
	for i, part := range parts {
		if parts[i] = url.PathEscape(part); len(parts[i]) > maxNameBytes {
			parts[i] = fmt.Sprintf("%.128s%%%x", parts[i], sha256.Sum256([]byte(part)))
		}
	}
	return fact.Key{Kind: pb.Kind_KIND_HOLD, Namespace: id.namespace, Name: strings.Join(parts, separator)}
}

func isReservation(hold fact.Key) bool { return !strings.Contains(hold.Name, separator) }

// enrolled reports whether a pod waits for Isoline, or was placed by it.
func enrolled(pod *pb.Fact) bool { return gate.Closed(pod) || gate.PinnedNode(pod) != "" }

// live reports whether a pod runs, or may yet.
func live(pod *pb.Fact) bool {
	return pod.GetPod() != nil && pod.DeleteTime == nil && !fact.Finished(pod.GetPod())
}

func podKey(namespace, name string) fact.Key {
	return fact.Key{Kind: pb.Kind_KIND_POD, Namespace: namespace, Name: name}
}
