package podgroups

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// The annotations and labels that shape a group.
const (
	groupNameKey = "scheduling.k8s.io/group-name"
	minMemberKey = "scheduling.volcano.sh/group-min-member"
	queueKey     = "scheduling.volcano.sh/queue-name"
	modeKey      = "volcano.sh/network-topology-mode"
	tierKey      = "volcano.sh/network-topology-highest-tier"
	tierNameKey  = "isoline.dev/highest-tier-name"

	inheritedPrefix   = "volcano.sh/"
	preemptableKey    = "volcano.sh/preemptable"
	cooldownKey       = "volcano.sh/cooldown-time"
	revocableKey      = "volcano.sh/revocable-zone"
	minAvailableKey   = "volcano.sh/jdb-min-available"
	maxUnavailableKey = "volcano.sh/jdb-max-unavailable"
)

// The reasons of warnings.
const (
	reasonInvalid   = "InvalidAnnotation"
	reasonIgnored   = "IgnoredAnnotation"
	reasonUnlimited = "TopologyUnlimited"
	reasonBadOwner  = "InvalidOwner"
	reasonDeadlock  = "GangCannotStart"
)

const (
	modeHard, modeSoft = "hard", "soft"
	maxTierName        = 253
)

type warning struct{ reason, message string }

// desiredGroup is the group that one pod and its owners ask for.
type desiredGroup struct {
	*pb.PutPodGroup
	pod    *pb.Fact
	owners []*pb.Fact
	// missing names an owner that has not been seen. The desired group is then unknown.
	missing string
	// inadmissible is set if the CRD would refuse the group. A warning says why.
	inadmissible bool
	warnings     []warning
}

func (c cluster) desiredGroup(pod *pb.Fact) *desiredGroup {
	d := &desiredGroup{pod: pod}
	if d.owners, d.missing = c.annotationSources(pod); d.missing != "" {
		return d
	}
	size := d.minMember(c.settings.GetPodMinMember())
	d.PutPodGroup = &pb.PutPodGroup{
		Labels:      map[string]string{},
		Annotations: map[string]string{},
		Spec: &pb.PodGroupSpec{
			MinMember:         size,
			MinResources:      minResources(pod.GetPod(), size),
			Queue:             d.queue(c.settings.GetOwnerQueue()),
			PriorityClassName: pod.GetPod().GetSpec().GetPriorityClassName(),
			NetworkTopology:   d.topology(c.settings.GetOwnerTopology()),
		},
	}
	for _, owner := range slices.Backward(d.owners) {
		for key, value := range owner.Annotations {
			if strings.HasPrefix(key, inheritedPrefix) {
				d.Annotations[key] = value
			}
		}
	}
	budgetKey := minAvailableKey
	if find(budgetKey, pod).on == nil {
		budgetKey = maxUnavailableKey
	}
	copyKeys(d.Annotations, pod.Annotations, preemptableKey, cooldownKey, revocableKey, budgetKey)
	copyKeys(d.Labels, pod.Labels, preemptableKey, cooldownKey)
	return d
}

func copyKeys(to, from map[string]string, keys ...string) {
	for _, key := range keys {
		if value, ok := from[key]; ok {
			to[key] = value
		}
	}
}

// annotation is an annotation and the object that it is on, which is nil if it is absent.
type annotation struct {
	key, value string
	on         *pb.Fact
}

// find looks at each object in turn.
func find(key string, objects ...*pb.Fact) annotation {
	for _, object := range objects {
		if value, ok := object.Annotations[key]; ok {
			return annotation{key, value, object}
		}
	}
	return annotation{}
}

func (a annotation) String() string {
	return fmt.Sprintf("%s: %.64q on %s", a.key, a.value, fact.KeyOf(a.on))
}

func (d *desiredGroup) warn(reason, format string, args ...any) {
	d.warnings = append(d.warnings, warning{reason, fmt.Sprintf(format, args...)})
}

func (d *desiredGroup) refuse(a annotation, why string) {
	d.inadmissible = true
	d.warn(reasonInvalid, "%s %s, so the PodGroup cannot be written", a, why)
}

// inherit returns the pod's annotation or, with the named opt-in, an owner's.
func (d *desiredGroup) inherit(key string, allowed bool, optIn string) annotation {
	if own := find(key, d.pod); own.on != nil {
		return own
	}
	theirs := find(key, d.owners...)
	if theirs.on != nil && !allowed {
		d.warn(reasonIgnored, "%s has no effect: move it to the pod template, or run with --podgroup-opt-in=%s", theirs, optIn)
		return annotation{}
	}
	return theirs
}

func (d *desiredGroup) minMember(fromPod bool) int32 {
	a := find(minMemberKey, d.owners...)
	switch own := find(minMemberKey, d.pod); {
	case own.on == nil:
	case fromPod:
		a = own
	case own.value != a.value:
		d.warn(reasonIgnored, "%s has no effect: put it on the pod's ReplicaSet, StatefulSet, DaemonSet or Job, or run with --podgroup-opt-in=pod-min-member", own)
	}
	if a.on == nil {
		return 1
	}
	size, err := strconv.ParseInt(a.value, 10, 32)
	if err != nil || size < 0 {
		d.warn(reasonInvalid, "%s is not a whole number from 0 to 2147483647, so minMember is 1", a)
		return 1
	}
	return int32(size)
}

func (d *desiredGroup) queue(fromOwner bool) string {
	a := d.inherit(queueKey, fromOwner, "owner-queue")
	if a.value != "" && len(validation.IsDNS1123Subdomain(a.value)) > 0 {
		d.refuse(a, "is not a queue name")
	}
	return a.value
}

func (d *desiredGroup) topology(fromOwner bool) *pb.NetworkTopology {
	const optIn = "owner-topology"
	mode := d.inherit(modeKey, fromOwner, optIn)
	// A number and a name say the same thing, so either on the pod overrides both on an owner.
	tier, name := find(tierKey, d.pod), find(tierNameKey, d.pod)
	if tier.on == nil && name.on == nil {
		tier, name = d.inherit(tierKey, fromOwner, optIn), d.inherit(tierNameKey, fromOwner, optIn)
	}
	if mode.on == nil && tier.on == nil && name.on == nil {
		return nil
	}

	t := &pb.NetworkTopology{Mode: modeHard}
	switch strings.ToLower(mode.value) {
	case modeSoft:
		t.Mode = modeSoft
	case modeHard, "":
	default:
		d.warn(reasonInvalid, "%s is neither hard nor soft, so the mode is hard", mode)
	}
	switch n, err := strconv.ParseInt(tier.value, 10, 64); {
	case tier.on == nil:
	case err != nil:
		d.warn(reasonInvalid, "%s is not a whole number, so it sets no limit", tier)
	default:
		t.HighestTierAllowed = &n
		if n < 0 {
			d.refuse(tier, "is negative")
		}
	}
	switch {
	case name.on == nil:
	case t.HighestTierAllowed != nil:
		d.warn(reasonIgnored, "%s has no effect beside %s", name, tierKey)
	default:
		t.HighestTierName = name.value
		if len(name.value) > maxTierName {
			d.refuse(name, "is longer than a tier's name can be")
		}
	}
	if t.Mode == modeHard && tier.on == nil && t.HighestTierName == "" {
		d.warn(reasonUnlimited, "network topology mode hard sets no limit without %s or %s", tierKey, tierNameKey)
	}
	return t
}
