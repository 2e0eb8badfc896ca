package gangs

import (
	"crypto/sha256"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// likeness is equal for gangs that fit in the same room, as many jobs from one template do.
type likeness [sha256.Size]byte

// unique is the likeness of a gang for which it matters which pods it has: some have a
// node, volumes or rules about other pods, or are picked by such rules.
var unique likeness

func likenessOf(state *model.State, question *workload.Gang) likeness {
	hash, options := sha256.New(), proto.MarshalOptions{Deterministic: true}
	_, _ = fmt.Fprintf(hash, "%#v", question.Levels) // a hash never fails
	var wire []byte
	for _, role := range question.Roles {
		_, _ = fmt.Fprintf(hash, "%q %q %#v %#v %d", role.Name, role.Group, role.Levels, role.Slices, len(role.Members))
		for _, m := range role.Members {
			s := m.Spec
			if m.Node != "" || len(s.GetVolumes())+len(s.GetPodAffinity())+len(s.GetPodAntiAffinity())+len(s.GetSpread()) > 0 || repelled(state, m.Labels) {
				return unique
			}
			var err error
			if wire, err = options.MarshalAppend(wire[:0], s); err != nil {
				return unique
			}
			_, _ = fmt.Fprintf(hash, "%d %d %d %s", m.Replica, m.Rank, len(wire), wire)
		}
	}
	return likeness(hash.Sum(nil))
}

// repels reports whether an assumed pod may tell gangs of one likeness apart, by their labels.
func repels(pod placement.Assumed) bool { return len(pod.Spec.GetPodAntiAffinity()) > 0 }

// repelled reports whether the anti-affinity of a bound pod may pick a pod with these labels.
func repelled(state *model.State, labels map[string]string) bool {
	if state.Empty(model.PodsByRepelledLabel) {
		return false
	}
	listed := func(value string) bool {
		for range state.Lookup(model.PodsByRepelledLabel, value) {
			return true
		}
		return false
	}
	for key, value := range labels {
		if listed(key + "=" + value) {
			return true
		}
	}
	return listed(model.Any)
}
