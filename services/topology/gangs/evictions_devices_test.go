package gangs_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/kinds"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/gangs"
)

const gpuDriver = "gpu.nvidia.com"

// deviceWorld has nodes that publish two GPUs each through DRA, and advertise none.
type deviceWorld struct {
	*evictingWorld
	// slowClaims keeps the claims of pods that have ended allocated.
	slowClaims bool
}

func newDeviceWorld(t *testing.T, nodes ...string) *deviceWorld {
	w := &deviceWorld{evictingWorld: newEvictingWorld(t)}
	w.controllers = []func(){w.deleteClaims, w.createClaims, w.allocateClaims}
	w.putJSON(pb.Kind_KIND_DEVICE_CLASS, `{"metadata": {"name": "gpu"}, "spec": {"selectors": [{"cel": {"expression": "device.driver == '%s'"}}]}}`, gpuDriver)
	for count := 1; count <= 2; count++ {
		w.putJSON(pb.Kind_KIND_RESOURCE_CLAIM_TEMPLATE, `{"metadata": {"namespace": "ns", "name": "gpus-%d"}, "spec": {"spec": {"devices": {"requests": [
			{"name": "gpu", "exactly": {"deviceClassName": "gpu", "allocationMode": "ExactCount", "count": %[1]d}}]}}}}`, count)
	}
	w.addDeviceNodes(nodes...)
	return w
}

func (w *world) putJSON(kind pb.Kind, format string, args ...any) {
	f, err := kinds.ByID(kind).Decode(fmt.Appendf(nil, format, args...))
	if err != nil {
		w.t.Fatalf("%v", err)
	}
	w.put(f)
}

func (w *deviceWorld) addDeviceNodes(names ...string) {
	w.addNodes(names...)
	for _, name := range names {
		w.edit(nodeKey(name), func(f *pb.Fact) { delete(f.GetNode().Allocatable, gpu) })
		w.putJSON(pb.Kind_KIND_RESOURCE_SLICE, `{"metadata": {"name": %q}, "spec": {"driver": %q, "nodeName": %[1]q,
			"pool": {"name": %[1]q, "generation": 1, "resourceSliceCount": 1}, "devices": [{"name": "gpu-0"}, {"name": "gpu-1"}]}}`, name, gpuDriver)
	}
}

// claims has a pod get its GPUs from a ResourceClaimTemplate.
func claims(gpus int) option {
	return func(f *pb.Fact) {
		spec := f.GetPod().Spec
		delete(spec.Requests, gpu)
		spec.ResourceClaims = []string{"gpus"}
		spec.ResourceClaimSources = []*pb.PodResourceClaim{{Name: "gpus", Source: &pb.PodResourceClaim_Template{Template: fmt.Sprint("gpus-", gpus)}}}
	}
}

func claimKey(pod *pb.Fact) fact.Key {
	return fact.Key{Kind: pb.Kind_KIND_RESOURCE_CLAIM, Namespace: "ns", Name: pod.Uid}
}

func (w *deviceWorld) createClaims() {
	for _, pod := range w.pods("") {
		if sources := pod.GetPod().Spec.ResourceClaimSources; len(sources) > 0 && len(pod.GetPod().ResourceClaimStatuses) == 0 {
			template := w.objects[fact.Key{Kind: pb.Kind_KIND_RESOURCE_CLAIM_TEMPLATE, Namespace: "ns", Name: sources[0].GetTemplate()}]
			w.put(&pb.Fact{
				Key: claimKey(pod).Proto(), Owners: []*pb.Owner{{ApiVersion: "v1", Kind: "Pod", Name: pod.Key.Name, Uid: pod.Uid, Controller: new(true)}},
				Body: &pb.Fact_ResourceClaim{ResourceClaim: &pb.ResourceClaim{Spec: template.GetResourceClaimTemplate()}},
			})
			w.edit(fact.KeyOf(pod), func(f *pb.Fact) {
				f.GetPod().ResourceClaimStatuses = []*pb.PodResourceClaimStatus{{Name: "gpus", Claim: pod.Uid}}
			})
		}
	}
}

func (w *deviceWorld) deleteClaims() {
	for _, key := range slices.SortedFunc(maps.Keys(w.objects), fact.Key.Compare) {
		if claim := w.objects[key]; claim.GetResourceClaim() != nil && !w.slowClaims {
			if pod := w.objects[podKey(claim.Owners[0].Name)]; pod == nil || fact.Finished(pod.GetPod()) {
				w.remove(key)
			}
		}
	}
}

// allocateClaims fails the test if a pod was released to a node whose devices are taken.
func (w *deviceWorld) allocateClaims() {
	for _, pod := range w.pods("") {
		node, claim := pod.GetPod().NodeName, w.objects[claimKey(pod)].GetResourceClaim()
		if node == "" || claim == nil || claim.Allocation != nil {
			continue
		}
		free := []string{"gpu-0", "gpu-1"}
		for _, f := range w.objects {
			for _, taken := range f.GetResourceClaim().GetAllocation().GetDevices() {
				free = slices.DeleteFunc(free, func(name string) bool { return taken.Pool == node && taken.Device == name })
			}
		}
		count, allocation := int(claim.Spec.Requests[0].Alternatives[0].Count), &pb.DeviceAllocation{Nodes: &pb.NodeSelection{Name: node}}
		if len(free) < count {
			w.t.Fatalf("%s is released to node %s, which has only the devices %v left", pod.Key.Name, node, free)
		}
		for _, name := range free[:count] {
			allocation.Devices = append(allocation.Devices, &pb.AllocatedDevice{Request: "gpu", Driver: gpuDriver, Pool: node, Device: name})
		}
		w.edit(claimKey(pod), func(f *pb.Fact) {
			f.GetResourceClaim().Allocation, f.GetResourceClaim().ReservedFor = allocation, []*pb.ClaimConsumer{{Name: pod.Key.Name, Uid: pod.Uid}}
		})
	}
}

func TestPreemptionFreesOnlyTheDevicesThatAGangNeeds(t *testing.T) {
	w := newDeviceWorld(t, "a1", "a2")
	w.start("small", 1, claims(1))
	w.start("kept", 1, claims(1), priority(5))
	w.start("large", 1, claims(2))
	w.expectOn("large", "a2")

	w.start("urgent", 1, claims(1), priority(10))
	w.expectEvicted("small")
	w.expectOn("urgent", "a1")
	w.expectOn("small", "-")
	w.expectNoHolds()
}

func TestAPreemptionWaitsForItsVictimsClaims(t *testing.T) {
	w := newDeviceWorld(t, "a1", "a2")
	w.start("low", 2, claims(2))
	w.submit("urgent", 2, claims(2), priority(10))
	w.createClaims()
	w.think()

	// The first pod is gone before the second is evicted, and its claim is still allocated.
	w.slowClaims = true
	w.send(w.main.evictionIntents()[0])
	w.runPods()
	w.wait(2 * time.Minute)
	w.expectEvicted("low low")
	w.expectOn("urgent", "- -")
	w.expectPlan(planRunning, "to take the capacity that is held for it")
	w.expectProblems("")

	w.start("greedy", 1, claims(1), priority(20), func(f *pb.Fact) { f.GetPod().Spec.NeverPreempts = true })
	w.slowClaims = false
	w.run()
	w.expectOn("urgent", "a1 a2")
	w.expectOn("greedy", "-")
	w.expectPlan(planDone, "has been given its nodes")
}

func TestNothingIsEvictedForDevicesThatAreAboutToBeFreed(t *testing.T) {
	for name, end := range map[string]func(*deviceWorld){
		"their pod has finished":     func(w *deviceWorld) { delete(w.jobs, "first"); w.finish("first") },
		"their pod has been deleted": func(w *deviceWorld) { w.deleteJob("first") },
	} {
		t.Run(name, func(t *testing.T) {
			w := newDeviceWorld(t, "a1", "a2")
			w.start("first", 1, claims(2), priority(10))
			w.start("low", 1, claims(2))
			w.slowClaims = true
			end(w)
			w.start("second", 1, claims(2), priority(10))
			w.expectEvicted("")

			w.slowClaims = false
			w.run()
			w.expectOn("second", "a1")
			w.expectOn("low", "a2")
		})
	}
}

func TestADrainMovesAGangToHeldDevices(t *testing.T) {
	w := newDeviceWorld(t, "a1", "a2")
	w.start("train", 2, claims(2), inOneRack)
	w.addDeviceNodes("b1", "b2")
	w.run()
	w.apply(w.planDrain(true, "a1"))
	w.slowKubelet = true
	w.start("rival", 1, claims(1))
	w.expectOn("rival", "-")

	w.slowKubelet = false
	w.run()
	w.expectOn("train", "b1 b2")
	w.expectOn("rival", "a2")
	w.expectPlan(planDone, "runs again")
}

func TestAWaitingGangIsTriedAgainWhenOnlyDevicesChange(t *testing.T) {
	for _, key := range []fact.Key{
		{Kind: pb.Kind_KIND_RESOURCE_SLICE, Name: "a1"},
		{Kind: pb.Kind_KIND_DEVICE_CLASS, Name: "gpu"},
		{Kind: pb.Kind_KIND_RESOURCE_CLAIM, Namespace: "ns", Name: "uid-1"},
	} {
		t.Run("a "+fact.KindName(key.Kind)+" comes late", func(t *testing.T) {
			w := newDeviceWorld(t, "a1")
			w.submit("train", 1, claims(2))
			w.createClaims()
			late := w.objects[key]
			w.remove(key)
			w.start("cpu", 1, gpus(0))
			w.expectOn("train", "-")
			w.put(late)
			w.run()
			w.expectOn("train", "a1")
		})
	}
}

func TestAPartlyBoundGangRestartsOnOtherDevices(t *testing.T) {
	w := newDeviceWorld(t, "a1", "a2")
	w.start("train", 2, claims(2), inOneRack, restarts)
	w.addDeviceNodes("b1", "b2")
	w.remove(nodeKey("a2"))
	w.remove(podKey("train-1"))
	w.wait(gangs.DefaultStrandedAfter + time.Minute)
	w.expectEvicted("train")
	w.expectOn("train", "b1 b2")
	w.expectPlan(planDone, "runs again")
}

func TestAGangWithClaimsReservesOnlyNodesThatHaveItsDevices(t *testing.T) {
	w := newDeviceWorld(t, "a1", "a2")
	w.start("small", 1, claims(1))
	w.addNodes("b1")
	w.start("large", 2, claims(2))
	w.wait(gangs.DefaultPatience)
	w.start("with-devices", 1, claims(1))
	w.start("without", 1)
	w.expectOn("with-devices", "-")
	w.expectOn("without", "b1")
}
