package cli

import (
	"fmt"
	"strings"
	"testing"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const urgent = "priorityClassName: urgent"

// fullFleet has two racks of two nodes. Only the time that they have run tells the jobs of priority 10 apart.
func fullFleet(t *testing.T) *fleetDump {
	return newFleet(t, 1, 2, 2).
		run(running{name: "old", gpus: 8, priority: 10, hours: 50}, "b1-r1-n1", "b1-r1-n2").
		run(running{name: "young", gpus: 8, priority: 10, hours: 1}, "b1-r2-n1", "b1-r2-n2")
}

func TestPlanPreempt(t *testing.T) {
	job := jobOf(2, inOneRack, urgent)
	fullFleet(t).ask(job, "place").expect(1)
	fullFleet(t).ask(job, "plan", "preempt").expect(0, "evict 2 pods of 1 workload, for 2 pods in example.com/rack b1-r2",
		"priority 10 at most and 16 GPUs, and loses 16.0 GPU-hours. No plan is better.",
		"1 evict job/default/young 2 16 10 b1-r2-n1, b1-r2-n2; it then waits 2 start the manifest 2", "the dump has no PodDisruptionBudgets")
	fullFleet(t).ask(job, "plan", "preempt", "-o", "json").expect(0, `"feasible": true`,
		`"pods": [ { "role": "train", "rank": 0, "node": "b1-r2-n1",`, `"evictions": [ { "namespace": "default", "name": "young-0", "node": "b1-r2-n1",`)

	t.Run("a victim is a whole workload", func(t *testing.T) {
		fullFleet(t).ask(jobOf(1, "", urgent), "plan", "preempt").expect(0, "evict job/default/young 2 16")
	})
	t.Run("a service loses single replicas, which run elsewhere if they can", func(t *testing.T) {
		newFleet(t, 1, 1, 2).run(running{kind: "ReplicaSet", name: "web", gpus: 2}, "b1-r1-n1", "b1-r1-n2", "b1-r1-n2").
			ask(jobOf(1, "", urgent), "plan", "preempt", "-o", "json").expect(0, `"name": "web-0", "node": "b1-r1-n1", "toNode": "b1-r1-n2"`).lacks("web-1")
	})
	t.Run("priority comes before GPUs", func(t *testing.T) {
		newFleet(t, 1, 1, 3).run(running{name: "small", gpus: 1, priority: 100}, "b1-r1-n1").run(running{name: "large", gpus: 8, priority: 10}, "b1-r1-n2", "b1-r1-n3").
			ask(jobOf(1, "", urgent), "plan", "preempt").expect(0, "job/default/large").lacks("small")
	})
	t.Run("a budget is for the whole set", func(t *testing.T) {
		fullFleet(t).budget("young", 1).ask(job, "plan", "preempt").expect(0, "job/default/old").lacks("young")
		fullFleet(t).budget("young", 2).ask(job, "plan", "preempt").expect(0, "job/default/young").lacks("no PodDisruptionBudgets")
		fullFleet(t).budget("young", 2).edit("generation: 1", "generation: 2").ask(job, "plan", "preempt").expect(0, "job/default/old")
		fullFleet(t).budget("young", 1).budget("old", 0).ask(job, "plan", "preempt").expect(1, "poddisruptionbudget/default/young allows 1 eviction, and it would take 2")
	})
	t.Run("a pod under two budgets cannot be evicted", func(t *testing.T) {
		fullFleet(t).budget("young", 2).edit("name: young,", "name: second,").budget("young", 2).ask(job, "plan", "preempt").expect(0, "job/default/old")
	})
	for _, stays := range []struct {
		running
		says string
	}{
		{running{annotations: `cluster-autoscaler.kubernetes.io/safe-to-evict: "false"`}, "has the annotation cluster-autoscaler.kubernetes.io/safe-to-evict=false"},
		{running{annotations: `karpenter.sh/do-not-disrupt: "true"`}, "has the annotation karpenter.sh/do-not-disrupt=true"},
		{running{annotations: `isoline.dev/do-not-disrupt: "true"`}, "has the annotation isoline.dev/do-not-disrupt=true"},
		{running{kind: "Pod"}, "pod/default/it-0 has no controller"},
		{running{kind: "DaemonSet"}, "even with every workload gone"},
		{running{kind: "Node"}, "even with every workload gone"},
		{running{priority: 1000}, "job/default/it has priority 1000, which is not below 1000"},
	} {
		t.Run(stays.says, func(t *testing.T) {
			stays.name, stays.gpus = "it", 1
			newFleet(t, 1, 1, 1).run(stays.running, "b1-r1-n1").ask(jobOf(1, "", urgent), "plan", "preempt", "-o", "json").expect(1, `"feasible": false`, `"evictions": []`, stays.says)
		})
	}
	t.Run("nothing is evicted in vain", func(t *testing.T) {
		fullFleet(t).ask(jobOf(3, inOneRack, urgent), "plan", "preempt").expect(1, "even with every workload gone").lacks("STEP")
		newFleet(t, 1, 1, 2).ask(job, "plan", "preempt").expect(0, "Nothing to do: it fits as it is")
		fullFleet(t).edit("name: old-0\n", "name: old-0\n    deletionTimestamp: \"2020-01-02T00:00:00Z\"\n").ask(jobOf(1, "", urgent), "plan", "preempt").
			expect(0, "Nothing to do", "counts 1 terminating pod as gone, such as default/old-0")
	})
	t.Run("rules besides resources", func(t *testing.T) {
		const repels = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{labelSelector: {matchLabels: {app: train}}, topologyKey: example.com/block}]}}"
		newFleet(t, 1, 2, 2).run(running{name: "shy", spec: repels}, "b1-r1-n1").run(running{name: "other"}, "b1-r2-n1").
			ask(job, "plan", "preempt").expect(0, "evict job/default/shy").lacks("other")
		near := strings.NewReplacer("podAnti", "pod", "app: train", "app: data", "block", "rack").Replace(repels)
		newFleet(t, 1, 1, 2).run(running{name: "data", gpus: 1}, "b1-r1-n1").run(running{name: "other", gpus: 8}, "b1-r1-n2").
			ask(jobOf(1, "", urgent+", "+near), "plan", "preempt").expect(0, "evict job/default/other").lacks("data")
	})
	t.Run("the cheapest cluster wins", func(t *testing.T) {
		other := newFleet(t, 1, 1, 2).run(running{name: "tiny", gpus: 1}, "b1-r1-n1").save()
		fullFleet(t).ask(job, "plan", "preempt", "--from", "west="+other).expect(0, "Cluster west", "job/default/tiny", "Also feasible in cluster default")
	})
}

func TestVictimsOfEachKind(t *testing.T) {
	preempt := func(d *fleetDump, pods int) asked { return d.ask(jobOf(pods, "", urgent), "plan", "preempt") }
	nodes := []string{"b1-r1-n1", "b1-r1-n2", "b1-r1-n3"}
	elastic := func() *fleetDump {
		return newFleet(t, 1, 1, 3).run(running{name: "elastic", gpus: 8, annotations: `isoline.dev/gang-size: "2"`}, nodes...)
	}
	preempt(elastic(), 1).expect(0, "evict job/default/elastic 1 of 3 8")
	preempt(elastic(), 2).expect(0, "evict job/default/elastic 3 24")
	preempt(newFleet(t, 1, 1, 3).run(running{kind: "StatefulSet", name: "set", gpus: 8}, nodes...), 1).expect(0, "evict statefulset/default/set 3 24")
	preempt(newFleet(t, 1, 1, 3).run(running{kind: "ReplicaSet", name: "set", gpus: 8}, nodes...), 1).expect(0, "evict replicaset/default/set 1 of 3 8")
	preempt(newFleet(t, 1, 1, 3).run(running{kind: "ReplicaSet", name: "set", gpus: 8, annotations: inOneRack}, nodes...), 1).expect(0, "evict replicaset/default/set 3 24")

	t.Run("a JobSet is one workload, even in a dump that lacks it", func(t *testing.T) {
		jobs := func() *fleetDump {
			d := newFleet(t, 1, 1, 2).run(running{name: "set-w-0", gpus: 8}, nodes[0]).run(running{name: "set-w-1", gpus: 8}, nodes[1])
			return d.edit("labels: {app:", "labels: {jobset.sigs.k8s.io/jobset-name: set, jobset.sigs.k8s.io/replicatedjob-name: w, app:")
		}
		preempt(jobs(), 1).expect(0, "evict gang/default/set 2 16")
		preempt(jobs().add(`{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {name: set, namespace: default}, spec: {replicatedJobs: [
  {name: w, replicas: 2, template: {spec: {template: {spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 8}}}]}}}}}]}}`), 1).expect(0, "evict jobset/default/set 2 16")
	})
	t.Run("a spare pod rejoins its gang, or the gang moves", func(t *testing.T) {
		fleet := func(nodesEach int) *fleetDump {
			return newFleet(t, 1, 2, nodesEach).run(running{name: "elastic", gpus: 8, annotations: `isoline.dev/gang-size: "2", ` + inOneRack}, nodes...)
		}
		fleet(4).ask("", "plan", "drain", nodes[0]).expect(0, "start job/default/elastic 1 of 3 8 0 b1-r1-n4")
		fleet(3).ask("", "plan", "drain", nodes[0]).expect(0, "start job/default/elastic 3 24 0 b1-r2-n1, b1-r2-n2, b1-r2-n3")
	})
	t.Run("an elastic job preempts only for its minimum", func(t *testing.T) {
		fullFleet(t).ask(jobOf(4, `isoline.dev/gang-size: "1"`, urgent+", schedulingGates: [{name: isoline.dev/placement}]"), "plan", "preempt").
			expect(0, "evict job/default/young", "2 more must wait").lacks("old")
	})
}

func TestPriorityClasses(t *testing.T) {
	preempt := func(d *fleetDump, spec string) asked { return d.ask(jobOf(2, "", spec), "plan", "preempt") }
	preempt(fullFleet(t), "priorityClassName: low").expect(1, "has priority 10, which is not below 10")
	preempt(fullFleet(t), "").expect(1, "not below 0")
	preempt(fullFleet(t).edit("value: 100,", "value: 100, globalDefault: true,"), "").expect(0)
	preempt(fullFleet(t).edit("PreemptLowerPriority", "Never"), urgent).expect(1, "its preemptionPolicy is Never")
	preempt(fullFleet(t), "priorityClassName: typo").expect(1, `the cluster has no PriorityClass "typo"`)

	noClasses := func() *fleetDump { return fullFleet(t).edit("kind: PriorityClass", "kind: Other") }
	preempt(noClasses(), urgent).expect(1, "Not evaluated: PriorityClasses", "put that object in the manifest")
	preempt(noClasses().run(running{name: "peer", priority: 1000, spec: urgent}, "b1-r1-n1"), urgent).expect(0)
	noClasses().ask("---\n"+jobOf(2, "", urgent)+"\n---\n{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: urgent}, value: 11}", "plan", "preempt").expect(0).lacks("skipped")
}

func TestPlanIDFollowsStepsAndUIDs(t *testing.T) {
	id := func(d *fleetDump) string {
		return decode(d.ask(jobOf(2, inOneRack, urgent), "plan", "preempt", "-o", "json"), &pb.Plan{}).Id
	}
	first := id(fullFleet(t))
	if first == "" || id(fullFleet(t).edit("uid-old-0", "another")) != first {
		t.Error("the id is empty, or changes with a pod that the plan leaves alone")
	}
	if id(fullFleet(t).edit("uid-young-0", "another")) == first || id(fullFleet(t).edit("uid-b1-r2-n1", "another")) == first {
		t.Error("the id outlasts a victim or a node")
	}
}

// scattered has a job on one node of each of two racks of two.
func scattered(t *testing.T, a, b running) *fleetDump {
	a.name, a.gpus, b.name, b.gpus, b.hours = "a", 8, "b", 8, 5
	return newFleet(t, 1, 2, 2).run(a, "b1-r1-n1").run(b, "b1-r2-n1")
}

func TestPlanDefrag(t *testing.T) {
	job := jobOf(2, inOneRack, "")
	scattered(t, running{}, running{}).ask(job, "plan", "defrag").
		expect(0, "1 evict job/default/a 1 8 0 b1-r1-n1 2 start job/default/a 1 8 0 b1-r2-n2 3 start the manifest 2 - - b1-r1-n1, b1-r1-n2")
	scattered(t, running{}, running{}).ask(jobOf(3, "", ""), "plan", "defrag").expect(1, "it needs 24 GPUs, and the cluster has 16 free")
	scattered(t, running{}, running{}).ask("", "plan", "defrag").expect(0, "free nodes go from 2 to 2, and free racks from 0 to 1", "No plan is better", "Frees b1/b1-r1.")
	fullFleet(t).ask("", "plan", "defrag").expect(0, "Nothing to do: no moves would free a node or a rack")
	fullFleet(t).ask("", "plan", "defrag", "--from", "west="+fullFleet(t).save()).expect(2, "this plan is for one cluster")

	t.Run("a local volume keeps its pod", func(t *testing.T) {
		withVolume := func(spec string) *fleetDump {
			return scattered(t, running{spec: spec}, running{}).
				add("{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: a-0-data, namespace: default, annotations: {pv.kubernetes.io/bind-completed: 'yes'}}, spec: {accessModes: [ReadWriteOnce], volumeName: disk}, status: {phase: Bound}}").
				add("{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: local}, provisioner: local.example.com, volumeBindingMode: WaitForFirstConsumer}").
				add("{apiVersion: v1, kind: PersistentVolume, metadata: {name: disk}, spec: {accessModes: [ReadWriteOnce], nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [b1-r1-n1]}]}]}}}}")
		}
		withVolume("volumes: [{name: data, persistentVolumeClaim: {claimName: a-0-data}}]").ask(job, "plan", "defrag").expect(0, "evict job/default/b").lacks("job/default/a")
		withVolume("volumes: [{name: data, ephemeral: {volumeClaimTemplate: {spec: {storageClassName: local, accessModes: [ReadWriteOnce]}}}}]").ask(job, "plan", "defrag").expect(0, "evict job/default/a")
	})
	t.Run("a pin is not a rule of the pod's own", func(t *testing.T) {
		pinned := running{
			annotations: "isoline.dev/pinned-node: b1-r1-n1",
			spec:        "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [b1-r1-n1]}]}]}}}",
		}
		scattered(t, pinned, running{}).ask(job, "plan", "defrag").expect(0, "evict job/default/a")
		pinned.annotations = ""
		scattered(t, pinned, running{}).ask(job, "plan", "defrag").expect(0, "evict job/default/b")
	})
	t.Run("nodes are packed", func(t *testing.T) {
		newFleet(t, 1, 1, 3).run(running{name: "a", gpus: 4}, "b1-r1-n1").run(running{name: "b", gpus: 3}, "b1-r1-n2").run(running{name: "c", gpus: 1}, "b1-r1-n3").
			ask("", "plan", "defrag", "-o", "json").expect(0, `"freedNodes": [ "b1-r1-n2", "b1-r1-n3" ]`)
	})
}

func TestPlanDrain(t *testing.T) {
	fleet := func(racks int) *fleetDump {
		return newFleet(t, 1, racks, 2).run(running{name: "gang", gpus: 8, annotations: inOneRack}, "b1-r1-n1", "b1-r1-n2").
			run(running{name: "lone", gpus: 8}, "b1-r2-n1").run(running{kind: "DaemonSet", name: "agent"}, "b1-r1-n1")
	}
	fleet(3).ask("", "plan", "drain", "b1-r1-n1").expect(0, "evict job/default/gang 2 16 0 b1-r1-n1, b1-r1-n2 2 start job/default/gang 2 16 0 b1-r3-n1, b1-r3-n2").lacks("agent")
	fleet(3).ask("", "plan", "drain", "-l", "example.com/rack=b1-r3").expect(0, "no workload is on the 2 nodes")
	fleet(2).ask("", "plan", "drain", "-l", "kubernetes.io/hostname=b1-r1-n1", "-o", "json").
		expect(1, `"feasible": false`, `"name": "gang-1", "node": "b1-r1-n2", "toNode": ""`, "job/default/gang would not run again", `"proven": true`)
	fleet(3).budget("gang", 1).ask("", "plan", "drain", "b1-r1-n1").expect(1, "poddisruptionbudget/default/gang allows 1 eviction, and it would take 2")
	fleet(3).run(running{kind: "Pod", name: "bare"}, "b1-r3-n1").ask("", "plan", "drain", "b1-r3-n1").expect(1, "pod/default/bare-0 has no controller")

	fleet(2).ask("", "plan", "drain").expect(2, "give the nodes")
	fleet(2).ask("", "plan", "drain", "-l", "a in").expect(2, "selector")
	fleet(2).ask("", "plan", "drain", "-l", "rack=typo").expect(2, "no node matches rack=typo")
	fleet(2).ask("", "plan", "drain", "b1-r1-n1", "typo").expect(2, `there is no node "typo"`)
	fleet(2).ask("", "plan", "typo").expect(2)
}

// withDevices publishes each node's GPUs through DRA instead.
func (d *fleetDump) withDevices(nodes ...string) *fleetDump {
	d.edit(` nvidia.com/gpu: "8",`, "").
		add(`{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: gpu.nvidia.com}, spec: {selectors: [{cel: {expression: "device.driver == 'gpu.nvidia.com'"}}]}}`)
	for _, node := range nodes {
		d.add(`{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: %[1]s}, spec: {driver: gpu.nvidia.com, nodeName: %[1]s, pool: {name: %[1]s, generation: 1, resourceSliceCount: 1},
  devices: [{name: gpu-0, attributes: {type: {string: gpu}}}, {name: gpu-1, attributes: {type: {string: gpu}}}]}}`, node)
	}
	for count := range 2 {
		d.add("{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: gpus-%d, namespace: default}, spec: {spec: %s}}", count+1, deviceRequest(count+1))
	}
	return d
}

func deviceRequest(count int) string {
	return fmt.Sprintf("{devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu.nvidia.com, allocationMode: ExactCount, count: %d}}]}}", count)
}

// runOnDevice adds a Job whose one pod has the first GPU of a node.
func (d *fleetDump) runOnDevice(name, node string, hours int) *fleetDump {
	d.run(running{name: name, hours: hours, spec: "resourceClaims: [{name: gpu, resourceClaimTemplateName: gpus-1}]"}, node)
	d.items[len(d.items)-1] += "    resourceClaimStatuses: [{name: gpu, resourceClaimName: " + name + "}]\n"
	return d.add(`{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, spec: %[3]s,
  metadata: {name: %[1]s, namespace: default, ownerReferences: [{apiVersion: v1, kind: Pod, name: %[1]s-0, uid: uid-%[1]s-0, controller: true}]},
  status: {reservedFor: [{resource: pods, name: %[1]s-0, uid: uid-%[1]s-0}], allocation: {devices: {results: [{request: gpu, driver: gpu.nvidia.com, pool: %[2]s, device: gpu-0}]},
    nodeSelector: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [%[2]s]}]}]}}}}`, name, node, deviceRequest(1))
}

func TestPlansForDevices(t *testing.T) {
	fleet := newFleet(t, 1, 1, 2).withDevices("b1-r1-n1", "b1-r1-n2").runOnDevice("old", "b1-r1-n1", 9).runOnDevice("young", "b1-r1-n2", 1)
	job := strings.Replace(jobOf(1, "", urgent+", resourceClaims: [{name: gpu, resourceClaimTemplateName: gpus-2}]"), "limits: {nvidia.com/gpu: 8}", "claims: [{name: gpu}]", 1)
	const moves = "evict job/default/young 1 1 0 b1-r1-n2"
	fleet.ask(job, "place").expect(1)
	fleet.ask(job, "plan", "preempt").expect(0, moves, "start job/default/young 1 1 0 b1-r1-n1", "No plan is better")
	fleet.ask(job, "plan", "defrag").expect(0, moves)
	fleet.ask("", "plan", "defrag").expect(0, moves, "free nodes go from 0 to 1")
	fleet.ask("", "plan", "drain", "b1-r1-n2").expect(0, moves)
	fleet.ask(job, "plan", "grow").expect(0, "add 1 node")
	fleet.ask(job, "place", "--without-workload", "old").expect(0, "b1-r1-n1")
}

func TestPlanGrow(t *testing.T) {
	fleet := func() *fleetDump {
		return newFleet(t, 1, 2, 3).run(running{name: "a", gpus: 8}, "b1-r1-n1", "b1-r1-n2", "b1-r2-n1")
	}
	fleet().ask(jobOf(4, inOneRack, ""), "plan", "grow").expect(0, "add 2 nodes, for 4 pods in example.com/rack b1-r2", "No plan is better",
		"2 b1-r2-n1 h100x8 8 b1/b1-r2", "b1/b1-r2 would have 5 nodes, while the largest domain of that level has 3 today")
	fleet().ask(jobOf(4, "", ""), "plan", "grow", "-o", "json").expect(0, `"feasible": true`, `"node": "b1-r2-n1-new-1"`).lacks("new-2")
	fleet().ask(jobOf(2, "", ""), "plan", "grow").expect(0, "Nothing to do")
	fleet().ask(jobOf(2, "", "nodeSelector: {pool: none}"), "plan", "grow").expect(1, "adding nodes of the existing kinds would not help")
	fullFleet(t).ask(jobOf(1, "isoline.dev/required-level: kubernetes.io/hostname", ""), "plan", "grow").expect(0, "add 1 node")

	t.Run("a new node runs the DaemonSets", func(t *testing.T) {
		newFleet(t, 1, 1, 1).run(running{kind: "DaemonSet", name: "greedy", gpus: 1}, "b1-r1-n1").ask(jobOf(1, "", ""), "plan", "grow").expect(1)
	})
	t.Run("pods that spread need nodes in several places", func(t *testing.T) {
		const apart = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{labelSelector: {matchLabels: {app: train}}, topologyKey: example.com/rack}]}}"
		fullFleet(t).ask(jobOf(2, "", apart), "plan", "grow").expect(0, "add 2 nodes", "1 b1-r1-n1", "1 b1-r2-n1", "No plan is better")
	})
}

func TestWhatIf(t *testing.T) {
	job := jobOf(2, inOneRack, "")
	newFleet(t, 1, 2, 2).ask(job, "place", "--without-nodes", "b1-r1-n1").expect(0, "rack b1-r2")
	newFleet(t, 1, 2, 2).ask(job, "capacity", "--without-nodes", "example.com/rack=b1-r2").expect(0, "Capacity for 1 gang.")
	for _, name := range []string{"old", "job/old", "default/old", "job/default/old"} {
		fullFleet(t).ask(job, "place", "--without-workload", name).expect(0, "rack b1-r1")
	}
	fullFleet(t).ask(job, "fit", "--with-nodes", "b1-r2-n1=2").expect(0, "fits on 2 of 6 nodes. b1-r2-n1-new-1 b1-r2-n1-new-2")
	fullFleet(t).edit("spec: {} # b1-r2-n1", "spec: {unschedulable: true}").
		ask(job, "place", "--with-nodes", "b1-r2-n1=2", "--without-nodes", "b1-r2-n1").expect(0, "rack b1-r2")
	fullFleet(t).ask("", "capacity", "--without-workload", "old").expect(0, "16 of 32 GPUs are free")

	fullFleet(t).ask(job, "place", "--without-nodes", "typo").expect(2, `no node has the name "typo"`)
	fullFleet(t).ask(job, "place", "--without-workload", "other/old").expect(2, `no workload "other/old" is running`)
	fullFleet(t).ask(job, "place", "--with-nodes", "typo=1").expect(2, `there is no node "typo" to copy`)
	fullFleet(t).ask(job, "place", "--with-nodes", "b1-r1-n1").expect(2, "expected NODE=COUNT")
	fullFleet(t).ask(job, "place", "--with-nodes", "b1-r1-n1=20000", "--with-nodes", "b1-r1-n2=1").expect(2, "more than the limit of 20000")
}
