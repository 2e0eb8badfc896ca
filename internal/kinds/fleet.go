package kinds

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/isoline-project/isoline/internal/amount"
	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// AppliedPlacement is the annotation that holds the placement by which a binding was last scheduled.
const AppliedPlacement = "policy.karmada.io/applied-placement"

var (
	karmadaClusters = schema.GroupVersion{Group: "cluster.karmada.io", Version: "v1alpha1"}
	karmadaWork     = schema.GroupVersion{Group: "work.karmada.io", Version: "v1alpha2"}
)

var fleetKinds = []*Kind{
	{pb.Kind_KIND_MEMBER_CLUSTER, karmadaClusters.WithKind("Cluster"), "clusters", clusterWide, custom, read(memberCluster)},
	{pb.Kind_KIND_RESOURCE_BINDING, karmadaWork.WithKind("ResourceBinding"), "resourcebindings", namespaced, custom, read(binding)},
	{pb.Kind_KIND_CLUSTER_RESOURCE_BINDING, karmadaWork.WithKind("ClusterResourceBinding"), "clusterresourcebindings", clusterWide, custom, read(binding)},
}

type karmadaCluster struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Provider string         `json:"provider"`
		Region   string         `json:"region"`
		Zones    []string       `json:"zones"`
		Taints   []corev1.Taint `json:"taints"`
	} `json:"spec"`
	Status struct {
		APIEnablements []struct {
			GroupVersion string `json:"groupVersion"`
			Resources    []struct {
				Kind string `json:"kind"`
			} `json:"resources"`
		} `json:"apiEnablements"`
		ResourceSummary struct {
			Allocatable quantities `json:"allocatable"`
			Allocated   quantities `json:"allocated"`
			Allocating  quantities `json:"allocating"`
		} `json:"resourceSummary"`
	} `json:"status"`
}

func memberCluster(c *karmadaCluster, f *pb.Fact) {
	body := &pb.MemberCluster{
		Provider: c.Spec.Provider,
		Region:   c.Spec.Region,
		Zones:    slices.Compact(slices.Sorted(slices.Values(c.Spec.Zones))),
		Taints:   convert(c.Spec.Taints, taint),
	}
	for _, api := range c.Status.APIEnablements {
		for _, resource := range api.Resources {
			body.Apis = append(body.Apis, api.GroupVersion+"/"+resource.Kind)
		}
	}
	slices.Sort(body.Apis)

	// A summary that cannot be read promises no capacity, and the cluster stays usable.
	summary := c.Status.ResourceSummary
	free, errFree := summary.Allocatable.amounts()
	bound, errBound := summary.Allocated.amounts()
	pending, errPending := summary.Allocating.amounts()
	if errors.Join(errFree, errBound, errPending) == nil {
		for name := range free {
			free[name] -= bound[name] + pending[name]
		}
		body.Free = free
	}
	f.Body = &pb.Fact_MemberCluster{MemberCluster: body}
}

// quantities is a resource list whose values, strings or numbers, are not yet checked.
type quantities map[string]json.RawMessage

func (q quantities) amounts() (map[string]int64, error) {
	out := make(map[string]int64, len(q))
	for _, name := range slices.Sorted(maps.Keys(q)) {
		n, err := amount.Parse(name, strings.Trim(string(q[name]), `"`))
		if err != nil {
			return nil, err
		}
		out[name] = n
	}
	return out, nil
}

// karmadaBinding leaves undecoded the parts that come from users. If one of those is
// invalid, Isoline still needs the binding's scheduler and conditions, to report that in its status.
type karmadaBinding struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		SchedulerName       string                 `json:"schedulerName"`
		Resource            corev1.ObjectReference `json:"resource"`
		Replicas            int32                  `json:"replicas"`
		ReplicaRequirements json.RawMessage        `json:"replicaRequirements"`
		Placement           json.RawMessage        `json:"placement"`
		Components          []struct{}             `json:"components"`
		Clusters            []struct {
			Name     string `json:"name"`
			Replicas int32  `json:"replicas"`
		} `json:"clusters"`
		GracefulEvictionTasks []struct {
			FromCluster string `json:"fromCluster"`
		} `json:"gracefulEvictionTasks"`
		RescheduleTriggeredAt *metav1.Time `json:"rescheduleTriggeredAt"`
		Suspension            struct {
			Scheduling bool `json:"scheduling"`
		} `json:"suspension"`
		SchedulePriority struct {
			Priority int32 `json:"priority"`
		} `json:"schedulePriority"`
	} `json:"spec"`
	Status struct {
		Conditions         []metav1.Condition `json:"conditions"`
		ObservedGeneration int64              `json:"schedulerObservedGeneration"`
		AffinityName       string             `json:"schedulerObservingAffinityName"`
		LastScheduledTime  *metav1.Time       `json:"lastScheduledTime"`
		AggregatedStatus   []struct {
			ClusterName string          `json:"clusterName"`
			Status      json.RawMessage `json:"status"`
		} `json:"aggregatedStatus"`
	} `json:"status"`
}

func binding(b *karmadaBinding, f *pb.Fact) {
	spec, resource := &b.Spec, b.Spec.Resource
	body := &pb.Binding{
		SchedulerName: cmp.Or(spec.SchedulerName, corev1.DefaultSchedulerName),
		Resource: &pb.BoundResource{
			ApiVersion: resource.APIVersion, Kind: resource.Kind,
			Namespace: resource.Namespace, Name: resource.Name, Uid: string(resource.UID),
		},
		Replicas:       spec.Replicas,
		Components:     uint32(len(spec.Components)),
		RescheduleTime: timestamp(spec.RescheduleTriggeredAt),
		Suspended:      spec.Suspension.Scheduling,
		Priority:       spec.SchedulePriority.Priority,
		ReadyReplicas:  readyReplicas(b),
		Status: &pb.BindingStatus{
			ObservedGeneration: b.Status.ObservedGeneration,
			Term:               b.Status.AffinityName,
			ScheduleTime:       timestamp(b.Status.LastScheduledTime),
			Conditions: convert(b.Status.Conditions, func(c metav1.Condition) *pb.BindingCondition {
				return &pb.BindingCondition{
					Type: c.Type, Status: string(c.Status), Reason: c.Reason, Message: c.Message,
					ObservedGeneration: c.ObservedGeneration, TransitionTime: timestamp(&c.LastTransitionTime),
				}
			}),
		},
	}
	for _, c := range spec.Clusters {
		body.Clusters = append(body.Clusters, &pb.ClusterShare{Cluster: c.Name, Replicas: c.Replicas})
	}
	for _, task := range spec.GracefulEvictionTasks {
		body.EvictedClusters = append(body.EvictedClusters, task.FromCluster)
	}

	var err error
	if applied := b.Annotations[AppliedPlacement]; applied != "" {
		body.AppliedPlacement, err = clusterPlacement([]byte(applied))
		body.AppliedPlacementUnreadable = err != nil
	}
	if body.Replica, err = replicaRequirements(spec.ReplicaRequirements); err != nil {
		body.Fault = fact.Text(fmt.Sprintf("spec.replicaRequirements: %v", err))
	}
	if body.Placement, err = clusterPlacement(spec.Placement); err != nil {
		body.Fault = fact.Text(fmt.Sprintf("spec.placement: %v", err))
	} else if body.Placement != nil {
		body.PlacementJson = canonicalJSON(spec.Placement)
	}
	f.Body = &pb.Fact_Binding{Binding: body}
}

func readyReplicas(b *karmadaBinding) map[string]int32 {
	ready := map[string]int32{}
	for _, item := range b.Status.AggregatedStatus {
		// The status is of any kind, so it may well have no such number.
		var status struct {
			ReadyReplicas int32 `json:"readyReplicas"`
		}
		if kjson.Unmarshal(item.Status, &status) == nil && status.ReadyReplicas > 0 {
			ready[item.ClusterName] = status.ReadyReplicas
		}
	}
	return ready
}

// optional decodes a field that may be missing or null, which gives nil.
func optional[T any](data json.RawMessage) (value *T, err error) {
	if len(data) > 0 {
		err = kjson.Unmarshal(data, &value)
	}
	return value, err
}

// canonicalJSON spells valid JSON one way, whichever client or file it came from.
func canonicalJSON(data []byte) string {
	var value any
	if kjson.Unmarshal(data, &value) == nil {
		data, _ = json.Marshal(value) // what was decoded can be encoded
	}
	return fact.Text(string(data))
}

func replicaRequirements(data json.RawMessage) (*pb.PodSpec, error) {
	r, err := optional[struct {
		ResourceRequest quantities `json:"resourceRequest"`
		NodeClaim       struct {
			NodeSelector     map[string]string    `json:"nodeSelector"`
			HardNodeAffinity *corev1.NodeSelector `json:"hardNodeAffinity"`
			Tolerations      []corev1.Toleration  `json:"tolerations"`
		} `json:"nodeClaim"`
	}](data)
	if r == nil || err != nil {
		return nil, err
	}
	requests, err := r.ResourceRequest.amounts()
	if err != nil {
		return nil, err
	}
	return &pb.PodSpec{
		Requests:     requests,
		NodeSelector: r.NodeClaim.NodeSelector,
		NodeAffinity: nodeSelector(r.NodeClaim.HardNodeAffinity),
		Tolerations:  convert(r.NodeClaim.Tolerations, toleration),
	}, nil
}
