package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/isoline-project/isoline/integration/sandbox"
)

// demoMember is a member as Karmada would register it. The demo runs none of Karmada's controllers.
const demoMember = `
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata: {name: %s, labels: {stage: prod}}
spec: {syncMode: Push}
status:
  apiEnablements: [{groupVersion: apps/v1, resources: [{name: deployments, kind: Deployment}]}]
---`

const demoBinding = `
apiVersion: work.karmada.io/v1alpha2
kind: ResourceBinding
metadata: {name: chat, labels: {propagationpolicy.karmada.io/permanent-id: demo}}
spec:
  schedulerName: isoline
  resource: {apiVersion: apps/v1, kind: Deployment, namespace: default, name: chat}
  replicas: 16
  replicaRequirements: {resourceRequest: {nvidia.com/gpu: "8"}}
  placement:
    clusterAffinity: {labelSelector: {matchLabels: {stage: prod}}}
    replicaScheduling: {replicaSchedulingType: Divided, weightPreference: {dynamicWeight: AvailableReplicas}}
`

var _ = addScene(scene{
	setUp: func(ctx context.Context, d *demo) error {
		var nodes []*corev1.Node
		for i := range 24 {
			rack := 1 + i/12
			nodes = append(nodes, sandbox.Node(fmt.Sprintf("w-r%d-n%d", rack, 1+i%12), "block-w", fmt.Sprint("rack-w-", rack)))
		}
		if err := d.west.CreateNodes(ctx, nodes...); err != nil {
			return err
		}
		return d.hub.Apply(ctx, fmt.Sprintf(demoMember, east)+fmt.Sprintf(demoMember, west))
	},
	ready: func(ctx context.Context, d *demo) error {
		// Any earlier, and a member that was still being listed would get no replicas.
		if err := d.hub.Apply(ctx, demoBinding); err != nil {
			return err
		}
		bindings := schema.GroupVersionResource{Group: "work.karmada.io", Version: "v1alpha2", Resource: "resourcebindings"}
		binding, err := d.hub.Dynamic.Resource(bindings).Namespace("default").Get(ctx, "chat", metav1.GetOptions{})
		if err != nil {
			return err
		}
		if clusters, _, _ := unstructured.NestedSlice(binding.Object, "spec", "clusters"); len(clusters) == 0 {
			return errors.New("the binding has no clusters yet")
		}
		return nil
	},
	hints: func(d *demo) []hint {
		onHub := "kubectl --context " + hub
		show := onHub + ` get resourcebinding chat -o jsonpath='{.spec.clusters} {.status.conditions[0].reason}{"\n"}'`
		return []hint{
			{"List the clusters, and ask only those in one region", "isoline cluster list\nisoline place --cluster-selector region=eu -f " + quote(d.path(filepath.Join("examples", "job.yaml")))},
			{"See how a Karmada binding's replicas were divided, by the capacity on each cluster's nodes", show},
			{"Make both clusters stop matching: the workload is withdrawn", onHub + " label clusters --all --overwrite stage=dev\n" + show},
			{"Make one match again: the workload goes there", onHub + " label cluster " + west + " --overwrite stage=prod\n" + show},
		}
	},
})
