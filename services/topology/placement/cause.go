package placement

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// cause is one thing that keeps a pod off a node.
type cause struct {
	kind    pb.CauseType
	subject string
}

// wording puts each type of cause into words; %s stands for its subject.
var wording = map[pb.CauseType]string{
	pb.CauseType_CAUSE_TYPE_CORDONED:          "cordoned",
	pb.CauseType_CAUSE_TYPE_NODE_NAME:         "the pod names node %s",
	pb.CauseType_CAUSE_TYPE_TAINT:             "taint %s is not tolerated",
	pb.CauseType_CAUSE_TYPE_READINESS:         "not ready: taint %s",
	pb.CauseType_CAUSE_TYPE_NODE_SELECTOR:     "no label %s",
	pb.CauseType_CAUSE_TYPE_NODE_AFFINITY:     "outside the pod's node affinity",
	pb.CauseType_CAUSE_TYPE_HOST_PORT:         "host port %s is taken",
	pb.CauseType_CAUSE_TYPE_RESOURCE:          "too little free %s",
	pb.CauseType_CAUSE_TYPE_FEATURE:           "feature %s is not declared",
	pb.CauseType_CAUSE_TYPE_CLAIM_UNUSABLE:    "claim %s is missing, lost, being deleted or another pod's",
	pb.CauseType_CAUSE_TYPE_CLAIM_UNBOUND:     "claim %s is not bound, and has no class that waits for a pod",
	pb.CauseType_CAUSE_TYPE_CLAIM_IN_USE:      "claim %s is taken by another pod or node",
	pb.CauseType_CAUSE_TYPE_VOLUME_AFFINITY:   "cannot reach volume %s",
	pb.CauseType_CAUSE_TYPE_VOLUME_ZONE:       "outside the zone or region of volume %s",
	pb.CauseType_CAUSE_TYPE_NO_VOLUME:         "no volume is free or can be made for claim %s",
	pb.CauseType_CAUSE_TYPE_STORAGE_CAPACITY:  "too little capacity in storage class %s",
	pb.CauseType_CAUSE_TYPE_ATTACH_LIMIT:      "driver %s can attach no more volumes",
	pb.CauseType_CAUSE_TYPE_DISK_IN_USE:       "disk %s is in use",
	pb.CauseType_CAUSE_TYPE_POD_AFFINITY:      "pod affinity by %s is not met",
	pb.CauseType_CAUSE_TYPE_POD_ANTI_AFFINITY: "pod anti-affinity by %s",
	pb.CauseType_CAUSE_TYPE_SPREAD:            "would break the spread over %s",
	pb.CauseType_CAUSE_TYPE_AVOIDED:           "avoided",
}

func (c cause) proto(state *model.State) *pb.Cause {
	message := strings.Replace(wording[c.kind], "%s", c.subject, 1)
	switch {
	case c.kind == pb.CauseType_CAUSE_TYPE_RESOURCE && c.subject == "pods":
		message = "at its limit of pods"
	case c.kind == pb.CauseType_CAUSE_TYPE_READINESS:
		if rules := readinessRules(state, c.subject); len(rules) > 0 {
			message += fmt.Sprintf(" of rule %s", strings.Join(rules, ", "))
		}
	}
	return &pb.Cause{Type: c.kind, Subject: c.subject, Message: message}
}

// readinessRules names the rules that manage a taint.
func readinessRules(state *model.State, taint string) (names []string) {
	for f := range state.All(pb.Kind_KIND_NODE_READINESS_RULE) {
		spec := f.GetNodeReadinessRule().GetSpec()
		if spec.GetTaint() != nil && !spec.DryRun && taintText(spec.Taint) == taint {
			names = append(names, f.Key.Name)
		}
	}
	return names
}

// tally counts nodes by cause.
type tally map[cause]int

func (t tally) proto(state *model.State) []*pb.CauseCount {
	var counts []*pb.CauseCount
	for _, c := range slices.SortedFunc(maps.Keys(t), func(a, b cause) int {
		return cmp.Or(cmp.Compare(t[b], t[a]), a.compare(b))
	}) {
		counts = append(counts, &pb.CauseCount{Cause: c.proto(state), Nodes: uint32(t[c])})
	}
	return counts
}

func (c cause) compare(o cause) int {
	return cmp.Or(cmp.Compare(c.kind, o.kind), cmp.Compare(c.subject, o.subject))
}
