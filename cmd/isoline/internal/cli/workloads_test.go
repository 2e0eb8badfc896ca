package cli

import "testing"

func TestWorkloads(t *testing.T) {
	fleet := newFleet(t, 2, 2, 2).
		run(running{name: "tight", namespace: "research", gpus: 8, hours: 3}, "b1-r1-n1", "b1-r1-n2", "b1-r2-n1").
		run(running{name: "racks", gpus: 2}, "b2-r1-n1", "b2-r2-n1").
		run(running{name: "blocks", gpus: 1}, "b1-r2-n2", "b2-r2-n2").
		run(running{kind: "ReplicaSet", name: "web"}, "b1-r1-n1", "b2-r1-n1").
		run(running{kind: "DaemonSet", name: "agent"}, "b1-r1-n1", "b2-r1-n1")
	fleet.ask("", "workloads").expect(0,
		"WORKLOAD PODS GPUS NODES BLOCK RACK PRIORITY AGE job/default/blocks 2 2 2 2 (best 1) 2 (best 1) 0",
		"job/default/racks 2 4 2 1 2 (best 1) 0", "job/research/tight 3 24 3 1 2 0 3h replicaset/default/web 2 0 2 2 2 0",
		"NAMESPACE WORKLOADS PODS GPUS research 1 3 24 default 3 6 6").lacks("agent")
	fleet.ask("", "workloads", "-n", "research", "-o", "json").expect(0, `"namespace": "research", "kind": "Job", "name": "tight"`,
		`"spans": [ { "level": "example.com/block", "domains": 1, "fewest": 1 }, { "level": "example.com/rack", "domains": 2, "fewest": 2 } ]`).lacks("default/")
	newFleet(t, 1, 1, 1).ask("", "workloads").expect(0, "No workload is running.")

	t.Run("the best keeps the pods' own rules", func(t *testing.T) {
		const apart = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{labelSelector: {matchLabels: {app: a}}, topologyKey: kubernetes.io/hostname}]}}"
		newFleet(t, 1, 3, 2).run(running{name: "a", gpus: 1, spec: apart}, "b1-r1-n1", "b1-r2-n1", "b1-r3-n1").ask("", "workloads").expect(0, "3 (best 2)")
	})
	t.Run("but not the selectors that placed them", func(t *testing.T) {
		newFleet(t, 1, 2, 2).run(running{name: "a", gpus: 8, spec: "nodeSelector: {slot: INDEX-x}"}, "b1-r1-n1", "b1-r2-n1").ask("", "workloads").expect(0, "2 (best 1)")
	})
}

func TestCapacityWithNoFile(t *testing.T) {
	fleet := newFleet(t, 1, 2, 4).
		edit("spec: {} # b1-r1-n1", "spec: {unschedulable: true}").
		edit(`{status: "True", type: Ready} # b1-r1-n2`, `{status: Unknown, type: Ready}`).
		edit("spec: {} # b1-r1-n3", "spec: {taints: [{key: readiness.k8s.io/gpu, effect: NoSchedule}]}").
		edit("spec: {} # b1-r1-n4", "spec: {taints: [{key: nvidia.com/gpu, effect: NoSchedule}]}").
		run(running{name: "half", gpus: 4}, "b1-r2-n1", "b1-r2-n2").
		run(running{name: "cpu", cpu: 62}, "b1-r2-n3")
	fleet.ask("", "capacity").expect(0, "56 of 64 GPUs are free. 26 are usable, 16 of them on wholly free nodes.",
		"8 1 the node is not Ready 8 1 the node is cordoned 8 1 the node has a readiness taint", "6 1 the node has too little CPU left",
		"PODS GPUS EACH GANGS THAT FIT IN A BLOCK IN A RACK IF UNFRAGMENTED 1 1 26 26 26 26 1 2 13 13 13 13 1 4 6 6 6 6 1 8 2 2 2 3 2 8 1 1 0 1 4 8 0 0 0 0",
		"b1-r1 32 32 8 8 b1-r2 32 24 18 8")
	fleet.ask("", "capacity", "-o", "json").expect(0, `"cause": "NoCPU", "gpus": 6`)
	fleet.ask("", "capacity", "-f", "").expect(2, "give a manifest")
}
