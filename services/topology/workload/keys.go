package workload

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// The prefixes of the annotations and labels that describe a workload.
const (
	isoline = "isoline.dev/"
	kueue   = "kueue.x-k8s.io/"
	kai     = "kai.scheduler/"
	volcano = "volcano.sh/"
	jobSet  = "jobset.sigs.k8s.io/"
	lws     = "leaderworkerset.sigs.k8s.io/"

	completionIndex = "batch.kubernetes.io/job-completion-index"
)

// The annotations, on pods or their owners, that say how the gang queue is to treat a gang.
const (
	// GangKey, which may also be a label, names the gang, and SizeKey says how many pods start it.
	GangKey = isoline + "gang"
	SizeKey = isoline + "gang-size"

	ReservationKey  = isoline + "reservation"
	StrandedKey     = isoline + "when-stranded"
	PartlyBoundKey  = isoline + "when-partly-bound"
	UnevaluatedKey  = isoline + "allow-unevaluated"
	StageTimeoutKey = isoline + "stage-timeout"
	TimeLimitKey    = isoline + "time-limit"
)

// The annotations that say where its pods may go.
const (
	RequiredKey   = isoline + "required-level"
	PreferredKey  = isoline + "preferred-level"
	roleKey       = isoline + "role"
	rankKey       = isoline + "rank"
	sliceSizeKey  = isoline + "slice-size"
	sliceLevelKey = isoline + "slice-level"
	tierNameKey   = isoline + "highest-tier-name"
)

// The annotations of a Namespace that give levels to the gangs in it that state none.
const (
	defaultRequiredKey  = isoline + "default-required-level"
	defaultPreferredKey = isoline + "default-preferred-level"
)

// gateKeys have no effect on a pod without the gate.
var gateKeys = []string{GangKey, SizeKey, ReservationKey, RequiredKey, PreferredKey, sliceLevelKey}

// workloadKeys is every key of Isoline's that means something on a pod or its owner.
var workloadKeys = slices.Concat(gateKeys, []string{
	StrandedKey, PartlyBoundKey, UnevaluatedKey, StageTimeoutKey, TimeLimitKey, roleKey, rankKey, sliceSizeKey, tierNameKey, isoline + "do-not-disrupt",
	gate.Label, gate.GatedBy, gate.NodeKey, gate.RankKey, gate.TimeKey, gate.WithdrawalsKey,
})

var namespaceKeys = []string{defaultRequiredKey, defaultPreferredKey, gate.Label}

// misspelt returns a warning for each of an object's annotations and labels that looks like
// Isoline's, and that Isoline does not read there.
func misspelt(f *pb.Fact, known []string) (warnings []string) {
	const most, nearby = 5, 4
	for _, key := range unknownKeys(f.GetAnnotations(), known) {
		warning := fmt.Sprintf("Isoline does not read the annotation %.100q", key)
		distance := func(other string) int { return levenshtein.ComputeDistance(key[:min(len(key), 100)], other) }
		if nearest := slices.MinFunc(known, func(a, b string) int { return distance(a) - distance(b) }); distance(nearest) <= nearby {
			warning += "; did you mean " + nearest + "?"
		}
		if warnings = append(warnings, warning); len(warnings) == most {
			break
		}
	}
	for _, key := range unknownKeys(f.GetLabels(), []string{GangKey, roleKey, rankKey, gate.Label}) {
		if slices.Contains(known, key) {
			warnings = append(warnings, key+" is a label here, and Isoline reads it only as an annotation")
		} else if len(warnings) < most {
			warnings = append(warnings, fmt.Sprintf("Isoline does not read the label %.100q", key))
		}
	}
	return warnings
}

// misplaced returns a warning for each key that Isoline reads only on pods, and that an owner has and its pod lacks.
func misplaced(owner, pod *pb.Fact) (warnings []string) {
	for _, key := range []string{GangKey, roleKey, rankKey} {
		if mark(owner, key) != "" && mark(pod, key) == "" && owner.Key.Kind != pb.Kind_KIND_POD {
			warnings = append(warnings, key+" has no effect on a workload; put it in the pod template")
		}
	}
	return warnings
}

// unknownKeys returns, in order, the keys under Isoline's prefix that are not known.
func unknownKeys(marks map[string]string, known []string) (unknown []string) {
	for key := range maps.Keys(marks) {
		if strings.HasPrefix(key, isoline) && !slices.Contains(known, key) {
			unknown = append(unknown, key)
		}
	}
	slices.Sort(unknown)
	return unknown
}

// Annotated reports whether a pod or an owner asks anything of the gang queue, or has a key that may be meant to.
func Annotated(f *pb.Fact) bool {
	return len(f.Annotations) > 0 && (gateKey(f) != "" || len(unknownKeys(f.Annotations, workloadKeys)) > 0)
}

// OwnerAnnotated reports whether that is so of any owner of a pod.
func (o *Objects) OwnerAnnotated(pod *pb.Fact) bool {
	return slices.ContainsFunc(o.ownersOf(pod).objects, Annotated)
}

// gateKey returns one of the gateKeys that a pod or an owner has, or "".
func gateKey(f *pb.Fact) string {
	if i := slices.IndexFunc(gateKeys, func(key string) bool { return f.Annotations[key] != "" }); i >= 0 {
		return gateKeys[i]
	}
	return ""
}

// addNote adds lines to a list, but not those that it has already, nor any once it is full.
func addNote(list *[]string, lines ...string) {
	const most = 20
	for _, line := range lines {
		if len(*list) < most && !slices.Contains(*list, line) {
			*list = append(*list, line)
		}
	}
}
