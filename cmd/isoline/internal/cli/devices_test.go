package cli

import (
	"fmt"
	"os"
	"strings"
	"testing"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// deviceDump reads a file of the model's test data.
func deviceDump(t *testing.T, name string) *fleetDump {
	text, err := os.ReadFile("../../../../services/topology/model/testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	d := &fleetDump{t: t}
	for object := range strings.SplitSeq(string(text), "---\n") {
		if strings.Contains(object, "kind:") {
			d.add("%s", object)
		}
	}
	return d
}

func TestEachGPUCountsOnce(t *testing.T) {
	fleet := deviceDump(t, "accelerators.yaml")
	for _, n := range decode(fleet.ask("", "nodes", "-o", "json"), &pb.ListNodesResponse{}).Nodes {
		if got := fmt.Sprintf("%d-of-%d", n.Usage.FreeGpus, n.Usage.Gpus); got != n.Labels["gpus"] {
			t.Errorf("%s has %s GPUs free, want %s", n.Name, got, n.Labels["gpus"])
		}
	}
	fleet.ask("", "tree").expect(0, "(total) - 17 24/40")
	fleet.ask("", "capacity").expect(0, "24 of 40 GPUs are free")
	fleet.ask("", "workloads").expect(0, "pod/ml/pair-0 1 2", "pod/ml/pair-1 1 0", "pod/ml/by-claim 1 1", "pod/ml/by-plugin 1 2",
		"pod/ml/extended 1 1", "pod/ml/monitor 1 0", "pod/ml/small 1 0")
	deviceDump(t, "unknown-driver.yaml").ask("", "tree").expect(0, "(total) - 2 8/8")
}

func TestAcceleratorsSetting(t *testing.T) {
	fleet := deviceDump(t, "accelerators.yaml")
	fleet.ask("", "tree", "--accelerators", "default,npu.example.com").expect(0, "(total) - 17 26/42")
	fleet.ask("", "tree", "--accelerators", "npu.example.com,example.com/npu").expect(0, "(total) - 17 3/3")
	fleet.ask("", "tree", "--accelerators", "gpu").expect(2, `--accelerators: "gpu" is not an extended resource`)
}

func TestNodesWithDevices(t *testing.T) {
	deviceDump(t, "accelerators.yaml").ask("", "nodes", "--devices").expect(0,
		"NODE DRIVER DEVICE KIND STATE USED BY TAINTS",
		"plain compute-domain.nvidia.com channel-0 - Free - -",
		"plain gpu.nvidia.com gpu-1 NVIDIA GB200 Allocated ml/pair-0,ml/pair-1 -",
		"gpu-2 NVIDIA GB200 Allocated claim ml/idle -", "gpu-3 NVIDIA GB200 Free ml/monitor (admin) -",
		"gpu-1 NVIDIA GB200 Overlapped - - dynamic-mig gpu.nvidia.com slice-1 part of gpu-1 Allocated",
		"regenerated gpu.nvidia.com gpu-1 NVIDIA GB200 Tainted - repair:NoSchedule static-mig",
		"gpu-1-mig-1g5gb-19-1 part of gpu-1 Free", "unknown c01.example.com gpu-0 GPU Free")
	newFleet(t, 1, 1, 1).ask("", "nodes", "--devices").expect(0, "No DRA driver publishes a device")
}

// Pods and claims arrive on separate watches, and a dump may lack the claims.
func TestAPodTakesItsGPUsBeforeItsClaimIsSeen(t *testing.T) {
	fleet := deviceDump(t, "unknown-driver.yaml").add(`{apiVersion: v1, kind: Pod, metadata: {name: early, namespace: c01},
  spec: {nodeName: c01-a0, containers: [{name: c}], resourceClaims: [{name: g, resourceClaimTemplateName: all}]}}`)
	fleet.ask("", "tree").expect(0, "(total) - 2 4/8")
	fleet.edit("- {name: gpu-3}", "- {name: nic-0}").ask("", "tree").expect(0, "(total) - 2 6/6") // the class may give NICs
}

func TestCliquesChangeNoOtherAnswer(t *testing.T) {
	plain, fleet := newFleet(t, 1, 2, 2), newFleet(t, 1, 2, 2)
	for node, clique := range map[string]string{"b1-r1-n1": "x.1", "b1-r1-n2": "x.2", "b1-r2-n1": "x.2"} {
		fleet.edit("kubernetes.io/hostname: "+node, "kubernetes.io/hostname: "+node+"\n      nvidia.com/gpu.clique: "+clique)
	}
	fleet.ask("", "tree", "--nodes").expect(0, "GPU.CLIQUE NODES FREE GPUS FREE CPUS HELD BACK WITHIN MEMBERS",
		"x.1 1 8/8 64/64 - b1/b1-r1 b1-r1-n1 x.2 2 16/16 128/128 - b1 b1-r1-n2,b1-r2-n1")
	fleet.ask("", "nodes", "--domain", "x.2").expect(0, "b1-r1-n2 Ready b1/b1-r1 8/8", "2 nodes")
	for _, args := range [][]string{{"tree", "-o", "slurm"}, {"diff"}, {"place"}, {"capacity"}} {
		var job string
		if args[0] == "place" || args[0] == "capacity" {
			job = jobOf(2, "isoline.dev/required-level: tier-1", "")
		}
		if got, want := fleet.ask(job, args...), plain.ask(job, args...); got.output != want.output || got.status == 2 {
			t.Errorf("%v gives %s\nwant %s", args, got.output, want.output)
		}
	}
	fleet.ask("", "diff", "--publish-cliques").expect(1, "create for x.2 with b1-r1-n2, b1-r2-n1")
}
