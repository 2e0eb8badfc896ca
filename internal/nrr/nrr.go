// Package nrr is the NodeReadinessRule resource as the API server holds it, and
// the names that its enforcement leaves on rules and nodes.
package nrr

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Finalizer keeps a deleted rule until its taints are gone.
const Finalizer = "readiness.node.x-k8s.io/cleanup-taints"

// TaintPrefix begins the key of every rule's taint.
const TaintPrefix = "readiness.k8s.io/"

// The beginnings of annotation keys on a node. A rule's UID follows.
const (
	// CompletedPrefix says that the node has completed the rule's bootstrap. Early
	// releases of node-readiness-controller put the rule's name after it.
	CompletedPrefix = "readiness.k8s.io/bootstrap-completed-"
	// OwnerPrefix says that the rule owns a taint on the node.
	OwnerPrefix = "isoline.dev/readiness-taint-"
)

// Values of the resource's enumerations.
const (
	AnyOf         = "anyOf"
	BootstrapOnly = "bootstrap-only"
	Continuous    = "continuous"
	Unknown       = "Unknown"
	Present       = "Present"
	Absent        = "Absent"
)

// Rule is a NodeReadinessRule.
type Rule struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec   Spec   `json:"spec"`
	Status Status `json:"status,omitzero"`
}

// Spec is a rule's spec.
type Spec struct {
	Conditions      []Condition           `json:"conditions"`
	ConditionPolicy string                `json:"conditionPolicy,omitempty"`
	EnforcementMode string                `json:"enforcementMode"`
	NodeSelector    *metav1.LabelSelector `json:"nodeSelector"`
	Taint           corev1.Taint          `json:"taint"`
	DryRun          bool                  `json:"dryRun,omitempty"`
}

// Condition is what a rule asks of one node condition.
type Condition struct {
	Type           string `json:"type"`
	RequiredStatus string `json:"requiredStatus"`
	DefaultStatus  string `json:"defaultStatus,omitempty"`
}

// Status is a rule's status. What is unset is encoded as null, so that as a merge
// patch it replaces the whole status.
type Status struct {
	ObservedGeneration int64        `json:"observedGeneration"`
	AppliedNodes       []string     `json:"appliedNodes"`
	FailedNodes        []Failure    `json:"failedNodes"`
	NodeEvaluations    []Evaluation `json:"nodeEvaluations"`
	DryRunResults      *DryRun      `json:"dryRunResults"`
}

// Failure is an entry of failedNodes.
type Failure struct {
	NodeName           string      `json:"nodeName"`
	LastEvaluationTime metav1.Time `json:"lastEvaluationTime"`
	Reason             string      `json:"reason,omitempty"`
	Message            string      `json:"message,omitempty"`
}

// Evaluation is an entry of nodeEvaluations.
type Evaluation struct {
	NodeName           string            `json:"nodeName"`
	ConditionResults   []ConditionResult `json:"conditionResults"`
	TaintStatus        string            `json:"taintStatus"`
	LastEvaluationTime metav1.Time       `json:"lastEvaluationTime"`
}

// ConditionResult is one condition within an evaluation.
type ConditionResult struct {
	Condition
	CurrentStatus string `json:"currentStatus"`
}

// DryRun is dryRunResults.
type DryRun struct {
	AffectedNodes   uint32 `json:"affectedNodes"`
	TaintsToAdd     uint32 `json:"taintsToAdd"`
	TaintsToRemove  uint32 `json:"taintsToRemove"`
	RiskyOperations uint32 `json:"riskyOperations"`
	Summary         string `json:"summary"`
}
