package workload

import (
	"crypto/sha1"
	"fmt"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// exclusiveTerms returns the affinity and anti-affinity with which the webhooks of JobSet and
// LeaderWorkerSet keep a domain for the pods that have one value of a label.
func exclusiveTerms(level, key, value string) (with, without *pb.PodAffinityTerm) {
	term := func(requirements ...*pb.Requirement) *pb.PodAffinityTerm {
		return &pb.PodAffinityTerm{TopologyKey: level, Selector: &pb.LabelSelector{MatchExpressions: requirements}}
	}
	return term(&pb.Requirement{Key: key, Operator: "In", Values: []string{value}}),
		term(&pb.Requirement{Key: key, Operator: "Exists"}, &pb.Requirement{Key: key, Operator: "NotIn", Values: []string{value}})
}

// exclusivityKey returns the value of that label for a Job or a leader. It must be the controller's
// own, or the pods that exist would repel those that are planned.
func (w *podMaker) exclusivityKey(name string) string { return hashPair(w.object.Key.Namespace, name) }

func hashPair(a, b string) string { return fmt.Sprintf("%x", sha1.Sum([]byte(a+"/"+b))) }
