package placement_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/structured"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/workload"
)

var deviceSeeds = flag.Int("device-seeds", 200, "how many clusters each property test of devices tries")

type deviceGenerator struct{ *rand.Rand }

func (g deviceGenerator) pick(options ...string) string { return options[g.IntN(len(options))] }

func (g deviceGenerator) several(n int, options ...string) string {
	list := make([]string, n)
	for i := range list {
		list[i] = g.pick(options...)
	}
	return strings.Join(list, ",")
}

func (g deviceGenerator) gpus(node string) string {
	n := 2 + g.IntN(3)
	return fmt.Sprintf("devices %s roots=%s models=%s %s", node, g.several(n, "0", "1"), g.several(n, "a", "a", "b"), g.pick("", "", "", "taints=1:NoSchedule"))
}

func (g deviceGenerator) allocated(name, node string) string {
	return fmt.Sprintf("resourceclaim %s on=%s %s", name, node, g.pick("has=gpu-0", "has=gpu-1", "has=gpu-0,gpu-1", "has=nic-0", "has=1g-2", "has=net-0 consumes=40G"))
}

func (g deviceGenerator) requests() string {
	return "requests=" + g.pick("gpu:1", "gpu:1", "gpu:2", "gpu:1:a", "gpu:1:b", "gpu:1 tolerate", "gpu:1,nic:1 same", "gpu:1,nic:1 same", "gpu:2 distinct",
		"gpu:2 same", "gpu:1:b|gpu:2", "gpu:all:b", "gpu:1,gpu:1:a", "mig:1:1g", "mig:1:3g", "mig:1", "net:1 bandwidth=25G", "net:1 bandwidth=45G",
		"link:1", "link:1,gpu:1", "link:1:a", "link:1,gpu:1:a", "gpu:1 admin")
}

// scenario has two nodes, a held pod and a gang of up to four pods.
func (g deviceGenerator) scenario() string {
	lines := []string{"devices fabric kind=link reach=" + g.pick("all", "all", "r0") + " models=" + g.several(1+g.IntN(3), "a", "b")}
	for i, node := range []string{"n0", "n1"} {
		lines = append(lines, fmt.Sprintf("node %s block=x rack=r%d", node, i), g.gpus(node), "mig "+node,
			fmt.Sprintf("devices %s kind=nic roots=%s", node, g.several(1+g.IntN(2), "0", "1")), "devices "+node+" kind=net count=1 bandwidth=100G")
		if g.IntN(2) == 0 {
			lines = append(lines, g.allocated("old"+node, node))
		}
	}
	lines = append(lines, "resourceclaim shared "+g.pick("requests=gpu:1", "requests=link:1", "requests=gpu:1,link:1"))
	for i := range 3 {
		lines = append(lines, fmt.Sprintf("template t%d %s", i, g.requests()))
	}
	if g.IntN(3) == 0 {
		lines = append(lines, "hold held node=n0 from=t2")
	}
	for i := range 1 + g.IntN(2) {
		lines = append(lines, fmt.Sprintf("role r%d pods=%d from=t%d %s", i, 1+g.IntN(2), i, g.pick("", "", "", "", "uses=shared")))
	}
	return strings.Join(lines, "\n")
}

// scheduler allocates pods one by one, by giving the allocator a world's own objects.
type scheduler struct {
	t       *testing.T
	world   *world
	slices  []*resourcev1.ResourceSlice
	classes []*resourcev1.DeviceClass
	specs   map[string]resourcev1.ResourceClaimSpec
	results []resourcev1.DeviceRequestAllocationResult
	// shared has the allocations of the claims that pods name.
	shared map[string]*resourcev1.AllocationResult
}

var schedulerCEL = cel.NewCache(100, cel.Features{EnableConsumableCapacity: true})

func newScheduler(t *testing.T, w *world) *scheduler {
	s := &scheduler{t: t, world: w, specs: map[string]resourcev1.ResourceClaimSpec{}, shared: map[string]*resourcev1.AllocationResult{}}
	for _, object := range w.objects {
		switch object := object.(type) {
		case *resourcev1.ResourceSlice:
			s.slices = append(s.slices, object)
		case *resourcev1.DeviceClass:
			s.classes = append(s.classes, object)
		case *resourcev1.ResourceClaimTemplate:
			s.specs[object.Name] = object.Spec.Spec
		case *resourcev1.ResourceClaim:
			if s.specs[object.Name] = object.Spec; object.Status.Allocation != nil {
				s.results = append(s.results, object.Status.Allocation.Devices.Results...)
			}
		}
	}
	return s
}

func (s *scheduler) List() ([]*resourcev1.DeviceClass, error) { return s.classes, nil }

func (s *scheduler) Get(name string) (*resourcev1.DeviceClass, error) {
	return s.classes[slices.IndexFunc(s.classes, func(c *resourcev1.DeviceClass) bool { return c.Name == name })], nil
}

type pinnedPod struct {
	spec *pb.PodSpec
	node string
}

// bind returns a function that takes the pod back, or nil if it is stranded.
func (s *scheduler) bind(pod pinnedPod) (undo func()) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: pod.node, Labels: map[string]string{"rack": "r" + pod.node[1:]}}}
	var claims []*resourcev1.ResourceClaim
	for _, source := range pod.spec.ResourceClaimSources {
		if allocation := s.shared[source.GetClaim()]; allocation == nil {
			claims = append(claims, &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Name: source.GetClaim()}, Spec: s.specs[source.Name]})
		} else if ok, _ := structured.NodeMatches(structured.Features{}, node, "", allocation.NodeSelector == nil, allocation.NodeSelector); !ok {
			return nil
		}
	}
	state := structured.AllocatedState{AllocatedDevices: sets.New[structured.DeviceID](), AggregatedCapacity: structured.NewConsumedCapacityCollection()}
	for _, r := range s.results {
		if id := structured.MakeDeviceID(r.Driver, r.Pool, r.Device); r.AdminAccess != nil && *r.AdminAccess {
			continue
		} else if r.ShareID != nil {
			state.AggregatedCapacity.Insert(structured.NewDeviceConsumedCapacity(id, r.ConsumedCapacity))
		} else {
			state.AllocatedDevices.Insert(id)
		}
	}
	features := structured.Features{AdminAccess: true, PrioritizedList: true, PartitionableDevices: true, DeviceTaints: true, ConsumableCapacity: true}
	allocator, err := structured.NewAllocator(s.t.Context(), features, state, s, s.slices, schedulerCEL)
	if err != nil {
		s.t.Fatal(err)
	}
	results, err := allocator.Allocate(s.t.Context(), node, claims)
	if err != nil {
		s.t.Fatal(err)
	} else if results == nil {
		return nil
	}
	before := len(s.results)
	for i, claim := range claims {
		if s.results = append(s.results, results[i].Devices.Results...); claim.Name != "" {
			s.shared[claim.Name] = &results[i]
		}
	}
	return func() {
		s.results = s.results[:before]
		for _, claim := range claims {
			delete(s.shared, claim.Name)
		}
	}
}

func (s *scheduler) bindsInEveryOrder(pods []pinnedPod) bool {
	for i, pod := range pods {
		if slices.Contains(pods[:i], pod) {
			continue
		}
		undo := s.bind(pod)
		if undo == nil {
			return false
		}
		ok := s.bindsInEveryOrder(slices.Delete(slices.Clone(pods), i, i+1))
		if undo(); !ok {
			return false
		}
	}
	return true
}

// anyNodesWork tries every choice of nodes for the rest of the pods.
func (s *scheduler) anyNodesWork(pinned []pinnedPod, rest []*pb.PodSpec) bool {
	if len(rest) == 0 {
		return s.bindsInEveryOrder(pinned)
	}
	return slices.ContainsFunc([]string{"n0", "n1"}, func(node string) bool {
		return s.anyNodesWork(append(slices.Clip(pinned), pinnedPod{rest[0], node}), rest[1:])
	})
}

func TestAGangIsPlacedExactlyIfItsPodsBindInEveryOrder(t *testing.T) {
	var placed, refused, byOrder int
	for seed := range uint64(*deviceSeeds) {
		text := deviceGenerator{rand.New(rand.NewPCG(seed, 4))}.scenario()
		w := newWorld(text)
		s := newScheduler(t, w)
		var pinned []pinnedPod
		for _, f := range w.facts {
			if hold := f.GetHold(); hold != nil {
				pinned = append(pinned, pinnedPod{hold.Templates[0].Spec, hold.Pins[0].Node})
			}
		}
		if !s.bindsInEveryOrder(pinned) {
			continue
		}
		answer := w.place(t)
		if answer.Fits() {
			placed++
			for _, pin := range answer.Pins {
				pinned = append(pinned, pinnedPod{pin.Member.Spec, pin.Node})
			}
			if !s.bindsInEveryOrder(pinned) {
				t.Fatalf("seed %d: some order strands a pod\n%s\n%s", seed, text, render(answer))
			}
			continue
		}
		var specs []*pb.PodSpec
		for _, role := range w.gang.Roles {
			for _, m := range role.Members {
				specs = append(specs, m.Spec)
			}
		}
		if refused++; s.anyNodesWork(pinned, specs) {
			t.Fatalf("seed %d: there is a way\n%s\n%s", seed, text, render(answer))
		}
		byOrder += min(strings.Count(render(answer), "in a certain order"), 1)
	}
	if placed < *deviceSeeds/4 || refused < *deviceSeeds/5 || byOrder < *deviceSeeds/100 {
		t.Errorf("%d were placed and %d refused, %d of them for the order alone", placed, refused, byOrder)
	}
}

// change returns something that can happen to the cluster of a scenario.
func (g deviceGenerator) change() []*pb.Delta {
	node := g.pick("n0", "n1")
	w := &world{classes: map[string]bool{"gpu": true}}
	w.add(parseLine(g.pick(g.gpus(node), g.allocated("old"+node, node), g.allocated("old"+node, node), "hold held node="+node+" from=t2",
		"taintrule rule pool="+node, "template t0 "+g.requests(), "deviceclass gpu resource=example.com/gpu", "resourceclaim unrelated")))
	if f := w.facts[0]; g.IntN(2) == 0 && f.GetDeviceClass() == nil {
		return []*pb.Delta{fact.Remove(fact.KeyOf(f))}
	}
	return []*pb.Delta{fact.Put(w.facts[0])}
}

func TestNoChangeToDevicesThatHelpsAGangIsMissed(t *testing.T) {
	var cameToFit, spared int
	for seed := range uint64(*deviceSeeds) {
		g := deviceGenerator{rand.New(rand.NewPCG(seed, 5))}
		text := g.scenario() + g.pick("", "", "", "\nrole extended request=example.com/gpu:2")
		w := newWorld(text)
		v := derive(w.facts)
		builder := v.Fork()
		snapshot := placement.NewSnapshot(v.State, placement.SnapshotOptions{Tree: v.Tree})
		refused := placement.NewRefused[string](snapshot)
		for step := range 8 {
			builder.Apply(g.change()...)
			state, changes := builder.Publish(model.Position{})
			waited := refused.Has("gang")
			refused.TakeHelped(snapshot.Update(state, v.Tree, changes))
			place := func(s *placement.Snapshot, unexplained bool) *placement.Placement {
				answer, err := s.Place(t.Context(), &w.gang, placement.PlaceOptions{Unexplained: unexplained})
				if err != nil {
					t.Fatal(err)
				}
				return answer
			}
			want := place(placement.NewSnapshot(state, placement.SnapshotOptions{Tree: v.Tree}), false)
			if got := place(snapshot, false); !slices.Equal(got.Pins, want.Pins) || !proto.Equal(got.Report, want.Report) {
				t.Fatalf("seed %d, step %d: got\n%sbut a new snapshot says\n%s%s", seed, step, render(got), render(want), text)
			}
			switch {
			case want.Fits() && refused.Has("gang"):
				t.Fatalf("seed %d, step %d: the gang fits, but no change was named\n%s\n%s%v", seed, step, text, render(want), changes)
			case want.Fits() && waited:
				cameToFit++
			case refused.Has("gang"):
				spared++
			case !want.Fits():
				refused.Add("gang", place(snapshot, true))
			}
		}
	}
	if cameToFit < *deviceSeeds/10 || spared < *deviceSeeds {
		t.Errorf("%d gangs came to fit, and %d changes called for no retry", cameToFit, spared)
	}
}

// A state remembers where a pod's claims were met, and passes that on to later states.
func TestFitDoesNotDependOnWhatWasAskedBefore(t *testing.T) {
	var lostANode int
	for seed := range uint64(*deviceSeeds) {
		g := deviceGenerator{rand.New(rand.NewPCG(seed, 6))}
		text := g.scenario()
		if g.IntN(4) > 0 {
			_, text, _ = strings.Cut(text, "\n") // without the pool that the nodes share
		}
		w := newWorld(text)
		facts, builder := map[fact.Key]*pb.Fact{}, derive(w.facts).Fork()
		for _, f := range w.facts {
			facts[fact.KeyOf(f)] = f
		}
		fit := func(state *model.State) *pb.ClusterFit {
			nodes, report, err := placement.NewSnapshot(state, placement.SnapshotOptions{}).Fit(t.Context(), w.gang.Roles[0].Members[0].Pod, true)
			if err != nil {
				return &pb.ClusterFit{Warnings: []string{err.Error()}}
			}
			report.NodeNames = strings.Join(nodes, ",")
			return report
		}
		var before uint32
		for step := range 8 {
			builder.Apply(g.change()...)
			state, changes := builder.Publish(model.Position{})
			for _, c := range changes {
				if facts[c.Key] = c.New; c.New == nil {
					delete(facts, c.Key)
				}
			}
			got, want := fit(state), fit(derive(slices.Collect(maps.Values(facts))).State)
			if again := fit(state); !proto.Equal(got, want) || !proto.Equal(again, want) {
				t.Fatalf("seed %d, step %d: got\n%v\nand then\n%v\nbut a new state says\n%v\n%s", seed, step, got, again, want, text)
			}
			if got.FitCount < before {
				lostANode++
			}
			before = got.FitCount
		}
	}
	if lostANode < *deviceSeeds/4 {
		t.Errorf("only %d changes took a node away", lostANode)
	}
}

func TestFitNamesWhatItDidNotEvaluateEachTime(t *testing.T) {
	w := newWorld(`node a
devices a lists
template list requests=gpu:1 select=size(device.attributes["gpu.example.com"].links)>0
role train from=list`)
	snapshot := w.snapshots()
	for call := range 2 {
		_, report, err := snapshot().Fit(t.Context(), w.gang.Roles[0].Members[0].Pod, false)
		if want := []string{"the devices for list: attributes that are lists"}; err != nil || !slices.Equal(report.NotEvaluated, want) {
			t.Errorf("call %d: %v, %v", call, report, err)
		}
	}
}

func TestTheDevicesOfPodsThatAreLeftOutComeFree(t *testing.T) {
	w := newWorld(`node a
devices a
template one requests=gpu:1
resourceclaim own requests=gpu:4 on=a has=gpu-0,gpu-1,gpu-2,gpu-3 for=big
resourceclaim shared requests=gpu:2 on=a has=gpu-4,gpu-5 for=first,second
resourceclaim podless on=a has=gpu-6
pod big node=a uses=own
pod first node=a uses=shared
pod second node=a uses=shared
role probe from=one`)
	expect := func(s *placement.Snapshot, when string, want int) {
		t.Helper()
		if got, err := s.Copies(w.gang.Roles[0].Members[0].Pod); err != nil || len(got) != 1 || got[0].Copies != want {
			t.Errorf("%s: got %v, %v, want %d", when, got, err, want)
		}
	}
	s := w.snapshot()
	pod := func(name string) *pb.Fact {
		return s.State().Get(fact.Key{Kind: pb.Kind_KIND_POD, Namespace: "default", Name: name})
	}
	undo := s.Checkpoint()
	s.RemovePod(pod("big"))
	expect(s, "without the owner of a claim", 5)
	s.RemovePod(pod("first"))
	expect(s, "without one of two sharers", 5)
	s.RemovePod(pod("second"))
	expect(s, "without both", 7)
	s.Assume(workload.PodOf(pod("big")), "a")
	expect(s, "with a removed pod placed again", 3)
	undo()
	expect(s, "after undoing", 1)

	gone := func(f *pb.Fact) bool { return f.Key.Name != "second" }
	expect(placement.NewSnapshot(s.State(), placement.SnapshotOptions{Gone: gone}), "in the future", 5)
	fork := s.State().Fork()
	fork.Apply(fact.Remove(fact.KeyOf(pod("big"))))
	state, _ := fork.Publish(model.Position{})
	expect(placement.NewSnapshot(state, placement.SnapshotOptions{}), "in a fork", 5)
}

func TestResourceCounterCountsDevices(t *testing.T) {
	w := newWorld("node a\ndevices a\ndeviceclass gpu resource=example.com/gpu\nrole large request=example.com/gpu:3\nrole small request=example.com/gpu:1")
	s, large, small := w.snapshot(), w.gang.Roles[0].Members[0].Spec, w.gang.Roles[1].Members[0].Spec
	count := s.ResourceCounter(small)
	before := count(s.State().Node("a"), 100)
	s.AssumeCopies(large, "a", 2)
	if after := count(s.State().Node("a"), 100); before != 8 || after != 2 {
		t.Errorf("got %d and then %d, want 8 and then 2", before, after)
	}
}
