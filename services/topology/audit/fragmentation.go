package audit

import (
	"cmp"
	"math"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	corev1 "k8s.io/api/core/v1"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/running"
)

// maxGangPods is the largest gang that is counted.
const maxGangPods = 4096

// cause says why a new pod cannot have some free GPUs. Where several apply, the first counts.
type cause int

const (
	notReady cause = iota
	cordoned
	tainted
	held
	reserved
	podLimit
	noCPU
	noMemory
	causeCount
)

var causes = [causeCount]struct{ name, message string }{
	notReady: {"NotReady", "the node is not Ready"},
	cordoned: {"Cordoned", "the node is cordoned"},
	tainted:  {"Tainted", "the node has a readiness taint, or a taint for a node condition"},
	held:     {"Held", "the GPUs are held for pods that have not bound yet"},
	reserved: {"Reserved", "the node is reserved for a waiting gang"},
	podLimit: {"PodLimit", "the node is at its limit of pods"},
	noCPU:    {"NoCPU", "the node has too little CPU left"},
	noMemory: {"NoMemory", "the node has too little memory left"},
}

// Causes returns the names of all the causes for which GPUs are unusable.
func Causes() (names []string) {
	for _, c := range causes {
		names = append(names, c.name)
	}
	return names
}

// nodeGPUs divides up the GPUs of one node.
type nodeGPUs struct {
	all, free, usable uint32
	unusable          [causeCount]uint32
}

// lose takes away all but some of the usable GPUs.
func (n *nodeGPUs) lose(why cause, keep int64) {
	kept := uint32(min(max(keep, 0), int64(n.usable)))
	n.unusable[why], n.usable = n.usable-kept, kept
}

// Fragmentation divides up a cluster's free GPUs, and counts the gangs that they could hold. A GPU is
// unusable for lack of CPU or memory if its node has less left than any running pod requests for each GPU.
// The caller adds the report's Basis.
func Fragmentation(snapshot *placement.Snapshot) *pb.Fragmentation {
	state, tree := snapshot.State(), snapshot.Tree()
	nodes := readNodes(snapshot)
	report := &pb.Fragmentation{Total: sum(nodes, state.AllNodes()), Sizes: sizes(nodes, levelsOf(tree))}
	for d := range tree.All() {
		if gpus := sum(nodes, d.Nodes); gpus.Gpus > 0 {
			entry := &pb.DomainGPUs{Domain: d.Reference(), Gpus: gpus}
			if d.Parent != nil {
				entry.Parent = d.Parent.Name
			}
			report.Domains = append(report.Domains, entry)
		}
	}
	return report
}

// readNodes returns the GPUs by node id.
func readNodes(snapshot *placement.Snapshot) (nodes []nodeGPUs) {
	state := snapshot.State()
	if state.AllNodes().IsEmpty() {
		return nil
	}
	nodes = make([]nodeGPUs, state.AllNodes().Maximum()+1)
	expected, isReserved := map[string]int64{}, map[string]bool{}
	for pod, node := range snapshot.Expected() {
		expected[node] += int64(running.GPUsOf(state, pod))
	}
	for _, r := range snapshot.Reserved {
		for _, name := range r.Nodes {
			isReserved[name] = true
		}
	}
	cpu, memory := leastPerGPU(state)
	available := snapshot.Available([]string{"pods", "cpu", "memory"})
	for node := range state.Nodes(state.AllNodes()) {
		usage, n := state.NodeUsage(node), &nodes[node.ID]
		if *n = (nodeGPUs{all: usage.Gpus, free: usage.FreeGpus, usable: usage.FreeGpus}); n.free == 0 {
			continue
		}
		left, has := available(node.ID), node.Fact.GetNode().GetAllocatable()
		unless := func(condition bool) int64 {
			if condition {
				return 0
			}
			return math.MaxInt64
		}
		n.lose(notReady, unless(node.NotReady != ""))
		n.lose(cordoned, unless(node.Cordoned))
		n.lose(tainted, unless(slices.ContainsFunc(node.Taints, keepsPodsOff)))
		n.lose(held, int64(n.usable)-expected[node.Name])
		n.lose(reserved, unless(isReserved[node.Name]))
		n.lose(podLimit, unless(left[0] <= 0))
		if has["cpu"] > 0 {
			n.lose(noCPU, gpusFor(left[1], cpu))
		}
		if has["memory"] > 0 {
			n.lose(noMemory, gpusFor(left[2], memory))
		}
	}
	return nodes
}

func keepsPodsOff(t *pb.Taint) bool {
	return model.Transient(t) && t.Effect != string(corev1.TaintEffectPreferNoSchedule)
}

// leastPerGPU returns the least CPU and memory that a running pod takes for each GPU, among those that request any.
func leastPerGPU(state *model.State) (cpu, memory int64) {
	lower := func(least *int64, amount int64) {
		if amount > 0 && (*least == 0 || amount < *least) {
			*least = amount
		}
	}
	var last *pb.PodSpec
	for f := range state.All(pb.Kind_KIND_POD) {
		if pod := f.GetPod(); pod.GetNodeName() != "" && !fact.Finished(pod) && pod.Spec != last {
			last = pod.Spec
			if gpus := int64(running.GPUsOfFact(state, f)); gpus > 0 {
				lower(&cpu, last.GetRequests()["cpu"]/gpus)
				lower(&memory, last.GetRequests()["memory"]/gpus)
			}
		}
	}
	return cpu, memory
}

func gpusFor(left, each int64) int64 { return left / max(each, 1) }

func sum(nodes []nodeGPUs, ids *roaring.Bitmap) *pb.FreeGPUs {
	total, unusable := &pb.FreeGPUs{}, [causeCount]pb.UnusableGPUs{}
	for id := range roaring.Values(ids) {
		n := &nodes[id]
		total.Gpus, total.Free, total.Usable = total.Gpus+n.all, total.Free+n.free, total.Usable+n.usable
		if n.usable == n.all {
			total.OnFreeNodes += n.usable
		}
		for why, gpus := range n.unusable {
			unusable[why].Gpus, unusable[why].Nodes = unusable[why].Gpus+gpus, unusable[why].Nodes+min(gpus, 1)
		}
	}
	for why := range unusable {
		if u := &unusable[why]; u.Gpus > 0 {
			total.Unusable = append(total.Unusable, &pb.UnusableGPUs{Cause: causes[why].name, Message: causes[why].message, Gpus: u.Gpus, Nodes: u.Nodes})
		}
	}
	slices.SortStableFunc(total.Unusable, func(a, b *pb.UnusableGPUs) int { return cmp.Compare(b.Gpus, a.Gpus) })
	return total
}

// sizes counts pods of 1, 2, 4 and so on GPUs, up to a whole node of the commonest size, and then gangs of 2, 4 and so on such pods.
func sizes(nodes []nodeGPUs, levels []*level) (list []*pb.GangSize) {
	withSize, whole, usable := map[uint32]int{}, uint32(0), 0
	for _, n := range nodes {
		if usable += int(n.usable); n.all > 0 {
			withSize[n.all]++
		}
	}
	for size, count := range withSize {
		if cmp.Or(count-withSize[whole], cmp.Compare(size, whole)) > 0 {
			whole = size
		}
	}
	count := func(pods int, gpus uint32) {
		fit, total := make([]int32, len(nodes)), 0
		for id, n := range nodes {
			fit[id] = int32(min(n.usable/gpus, math.MaxInt32))
			total += int(fit[id])
		}
		size := &pb.GangSize{Pods: uint32(pods), GpusPerPod: gpus, Gangs: uint32(total / pods), Unfragmented: uint32(usable / int(gpus) / pods)}
		for _, l := range levels {
			inside, _ := l.sums(fit)
			within := &pb.LevelGangs{Level: l.name}
			for _, sum := range inside {
				within.Gangs += uint32(sum / pods)
			}
			size.Levels = append(size.Levels, within)
		}
		list = append(list, size)
	}
	for gpus := uint64(1); gpus < uint64(whole); gpus *= 2 {
		count(1, uint32(gpus))
	}
	for pods := 1; pods <= min(withSize[whole], maxGangPods); pods *= 2 {
		count(pods, whole)
	}
	return list
}
