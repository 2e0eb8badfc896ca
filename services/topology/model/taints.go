package model

import (
	"strings"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// transientTaints begin the keys with which Kubernetes, readiness rules and autoscalers mark a node's present condition.
var transientTaints = []string{
	ReadinessTaintPrefix, "node.kubernetes.io/", "node.cloudprovider.kubernetes.io/",
	"ToBeDeletedByClusterAutoscaler", "DeletionCandidateOfClusterAutoscaler", "karpenter.sh/disrupted", "karpenter.sh/unregistered",
}

// Transient reports whether a taint stands for a node's condition, rather than for what the node is meant for.
func Transient(taint *pb.Taint) bool {
	for _, prefix := range transientTaints {
		if strings.HasPrefix(taint.Key, prefix) {
			return true
		}
	}
	return false
}
