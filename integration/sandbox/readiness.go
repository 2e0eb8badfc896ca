package sandbox

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// ReadinessRules is the resource that the CRD "nodereadinessrules" defines.
var ReadinessRules = schema.GroupVersionResource{Group: "readiness.node.x-k8s.io", Version: "v1alpha1", Resource: "nodereadinessrules"}

// SetCondition reports a node condition as a node's agent does, with a heartbeat of now.
func (s *Sandbox) SetCondition(ctx context.Context, node, conditionType string, status corev1.ConditionStatus) error {
	now := metav1.Now()
	condition, err := json.Marshal(corev1.NodeCondition{
		Type: corev1.NodeConditionType(conditionType), Status: status, LastHeartbeatTime: now, LastTransitionTime: now,
	})
	if err != nil {
		return err
	}
	_, err = s.Client.CoreV1().Nodes().PatchStatus(ctx, node, fmt.Appendf(nil, `{"status":{"conditions":[%s]}}`, condition))
	return err
}
