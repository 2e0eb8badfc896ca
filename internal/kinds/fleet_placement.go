package kinds

import (
	"cmp"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

type karmadaPlacement struct {
	ClusterAffinity   *karmadaAffinity `json:"clusterAffinity"`
	ClusterAffinities []struct {
		karmadaAffinity
		AffinityName       string             `json:"affinityName"`
		OverflowAffinities []*karmadaAffinity `json:"overflowAffinities"`
	} `json:"clusterAffinities"`
	ClusterTolerations []corev1.Toleration `json:"clusterTolerations"`
	SpreadConstraints  []struct {
		SpreadByField string `json:"spreadByField"`
		SpreadByLabel string `json:"spreadByLabel"`
		MinGroups     int64  `json:"minGroups"`
		MaxGroups     int64  `json:"maxGroups"`
	} `json:"spreadConstraints"`
	ReplicaScheduling *karmadaReplicaScheduling `json:"replicaScheduling"`
}

type karmadaAffinity struct {
	LabelSelector *metav1.LabelSelector `json:"labelSelector"`
	FieldSelector metav1.LabelSelector  `json:"fieldSelector"`
	ClusterNames  []string              `json:"clusterNames"`
	Exclude       []string              `json:"exclude"`
}

type karmadaReplicaScheduling struct {
	Type             string `json:"replicaSchedulingType"`
	Preference       string `json:"replicaDivisionPreference"`
	WeightPreference struct {
		DynamicWeight    string `json:"dynamicWeight"`
		StaticWeightList []struct {
			TargetCluster karmadaAffinity `json:"targetCluster"`
			Weight        int64           `json:"weight"`
		} `json:"staticWeightList"`
	} `json:"weightPreference"`
}

func clusterPlacement(data json.RawMessage) (*pb.BindingPlacement, error) {
	p, err := optional[karmadaPlacement](data)
	if p == nil || err != nil {
		return nil, err
	}
	out := &pb.BindingPlacement{
		Affinity:    clusterAffinity(p.ClusterAffinity),
		Tolerations: convert(p.ClusterTolerations, toleration),
	}
	if out.Strategy, err = p.ReplicaScheduling.strategy(); err != nil {
		return nil, err
	}
	if out.Strategy == pb.ReplicaStrategy_REPLICA_STRATEGY_STATIC {
		for _, w := range p.ReplicaScheduling.WeightPreference.StaticWeightList {
			out.Weights = append(out.Weights, &pb.ClusterWeight{Affinity: clusterAffinity(&w.TargetCluster), Weight: w.Weight})
		}
	}
	for _, term := range p.ClusterAffinities {
		out.Terms = append(out.Terms, &pb.ClusterAffinityTerm{
			Name:     term.AffinityName,
			Affinity: clusterAffinity(&term.karmadaAffinity),
			Overflow: convert(term.OverflowAffinities, clusterAffinity),
		})
	}
	for _, c := range p.SpreadConstraints {
		spread := &pb.ClusterSpread{Field: c.SpreadByField, Label: c.SpreadByLabel, MinGroups: cmp.Or(c.MinGroups, 1), MaxGroups: c.MaxGroups}
		if spread.Field == "" && spread.Label == "" {
			spread.Field = "cluster"
		}
		out.Spreads = append(out.Spreads, spread)
	}
	return out, nil
}

func (r *karmadaReplicaScheduling) strategy() (pb.ReplicaStrategy, error) {
	switch {
	case r == nil || r.Type == "Duplicated":
		return pb.ReplicaStrategy_REPLICA_STRATEGY_DUPLICATED, nil
	case r.Type != "" && r.Type != "Divided":
		return 0, fmt.Errorf("replicaSchedulingType %q is not Duplicated or Divided", r.Type)
	case r.Preference == "Aggregated":
		return pb.ReplicaStrategy_REPLICA_STRATEGY_AGGREGATED, nil
	case r.Preference != "" && r.Preference != "Weighted":
		return 0, fmt.Errorf("replicaDivisionPreference %q is not Aggregated or Weighted", r.Preference)
	case r.WeightPreference.DynamicWeight == "":
		return pb.ReplicaStrategy_REPLICA_STRATEGY_STATIC, nil
	case r.WeightPreference.DynamicWeight == "AvailableReplicas":
		return pb.ReplicaStrategy_REPLICA_STRATEGY_DYNAMIC, nil
	default:
		return 0, fmt.Errorf("dynamicWeight %q is not AvailableReplicas", r.WeightPreference.DynamicWeight)
	}
}

func clusterAffinity(a *karmadaAffinity) *pb.ClusterAffinity {
	if a == nil {
		return nil
	}
	return &pb.ClusterAffinity{
		Labels:        labelSelector(a.LabelSelector),
		Fields:        labelSelector(&a.FieldSelector).MatchExpressions,
		Names:         a.ClusterNames,
		ExcludedNames: a.Exclude,
	}
}
