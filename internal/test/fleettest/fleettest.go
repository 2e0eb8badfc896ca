// Package fleettest builds Karmada objects for tests, as YAML and as facts.
package fleettest

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/isoline-project/isoline/internal/dump"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// Entries of a placement that choose a strategy.
const (
	Dynamic    = "replicaScheduling: {weightPreference: {dynamicWeight: AvailableReplicas}}"
	Aggregated = "replicaScheduling: {replicaDivisionPreference: Aggregated}"
	Even       = "replicaScheduling: {replicaSchedulingType: Divided}"
)

// NotReady is the entry of a cluster's spec that Karmada adds when it is unhealthy.
const NotReady = "taints: [{key: cluster.karmada.io/not-ready, effect: NoSchedule}]"

// Cluster is a member that serves Deployments. Labels and Spec are the entries of YAML flow mappings.
type Cluster struct {
	Name, Labels, Spec string
	// GPUs is what its summary has free.
	GPUs int
}

// YAML returns the object with its status.
func (c Cluster) YAML() string {
	return fmt.Sprintf(`---
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata: {name: %q, labels: {%s}}
spec: {%s}
status:
  apiEnablements: [{groupVersion: apps/v1, resources: [{name: deployments, kind: Deployment}]}]
  resourceSummary:
    allocatable: {pods: "10000", nvidia.com/gpu: "%d"}
    allocated: {nvidia.com/gpu: "2"}
    allocating: {nvidia.com/gpu: "1"}
`, c.Name, c.Labels, c.Spec, c.GPUs+3)
}

// Binding binds a Deployment of the same name, in the namespace "default", whose
// replicas take one GPU each. Placement and Spec are the entries of YAML flow mappings.
type Binding struct {
	Name            string
	Replicas        int
	Placement, Spec string
	// Scheduler is "isoline" if empty.
	Scheduler string
}

// YAML returns the object.
func (b Binding) YAML() string {
	return fmt.Sprintf(`---
apiVersion: work.karmada.io/v1alpha2
kind: ResourceBinding
metadata: {name: %[1]s, namespace: default, labels: {propagationpolicy.karmada.io/permanent-id: policy}}
spec: {
  schedulerName: %[2]s,
  resource: {apiVersion: apps/v1, kind: Deployment, namespace: default, name: %[1]s},
  replicas: %[3]d,
  replicaRequirements: {resourceRequest: {nvidia.com/gpu: "1"}},
  placement: {%[4]s},
  %[5]s
  }
`, b.Name, cmp.Or(b.Scheduler, "isoline"), b.Replicas, b.Placement, b.Spec)
}

// Facts normalizes YAML documents as a watcher would. They come in key order.
func Facts(t testing.TB, documents ...string) []*pb.Fact {
	t.Helper()
	var cluster dump.Cluster
	if err := cluster.Read("test", strings.NewReader(strings.Join(documents, ""))); err != nil {
		t.Fatal(err)
	}
	return cluster.Facts()
}

// Shares reads "a:4 b:2".
func Shares(text string) (shares []*pb.ClusterShare) {
	for word := range strings.FieldsSeq(text) {
		name, count, _ := strings.Cut(word, ":")
		n, err := strconv.ParseInt(count, 10, 32)
		if err != nil {
			panic(err)
		}
		shares = append(shares, &pb.ClusterShare{Cluster: name, Replicas: int32(n)})
	}
	return shares
}

// Text is the inverse of [Shares].
func Text(shares []*pb.ClusterShare) string {
	words := make([]string, len(shares))
	for i, share := range shares {
		words[i] = fmt.Sprintf("%s:%d", share.Cluster, share.Replicas)
	}
	return strings.Join(words, " ")
}
