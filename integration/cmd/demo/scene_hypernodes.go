package main

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/integration/sandbox"
)

var _ = addScene(scene{
	crds: []string{"hypernodes"},
	setUp: func(ctx context.Context, d *demo) error {
		return d.CreatePods(ctx, runningJobs(d)...)
	},
	ready: func(ctx context.Context, d *demo) error {
		list, err := d.Dynamic.Resource(sandbox.HyperNodes).List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		if want := d.fleet.Blocks * (1 + d.fleet.RacksPerBlock); len(list.Items) < want {
			return fmt.Errorf("%d of %d HyperNodes exist", len(list.Items), want)
		}
		return nil
	},
	hints: func(*demo) []hint {
		return []hint{
			{"See what Isoline knows, and the HyperNodes it wrote", "isoline status\nkubectl get hypernodes"},
			{"Move a node to another rack: both HyperNodes follow", "kubectl label node b1-r1-n1 --overwrite " + sandbox.RackLabel + "=rack-1-2\nkubectl get hypernodes"},
			{"Delete the HyperNode of a rack: it comes back", "kubectl delete $(kubectl get hypernodes -o name | tail -1)\nkubectl get hypernodes"},
			{"Follow changes as they happen", "isoline watch"},
		}
	},
})

// runningJobs loads the racks unevenly, as a shared cluster is. The last block stays idle.
func runningJobs(d *demo) []*corev1.Pod {
	var pods []*corev1.Pod
	perRack := d.fleet.NodesPerRack
	for i, node := range d.nodes[:len(d.nodes)-perRack*d.fleet.RacksPerBlock] {
		rack, slot := i/perRack, i%perRack
		switch whole := (rack*7 + 12) % perRack; {
		case slot < whole:
			pods = append(pods, sandbox.Pod(fmt.Sprintf("train-%d-%d", rack, slot), node.Name, 8))
		case slot < whole+2:
			pods = append(pods, sandbox.Pod(fmt.Sprintf("serve-%d-%d", rack, slot), node.Name, int64(1+i%4)))
		}
	}
	return pods
}
