package simulation

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/audit"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/running"
	"github.com/isoline-project/isoline/services/topology/simulation/trace"
	"github.com/isoline-project/isoline/services/topology/view"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// epoch is the date that stands for the start of a trace.
var epoch = time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)

// ClusterOptions says how a simulated cluster differs from the real one.
type ClusterOptions struct {
	// Empty leaves out the running pods, but for static ones and those of DaemonSets. The pods that are kept never end.
	Empty bool
	// AddRacks is how many copies to add of the narrowest domain that has the most GPUs.
	AddRacks int
	// Tolerate has the keys of the taints that jobs tolerate, besides the one named after the GPU resource.
	Tolerate []string
}

// Cluster is where a simulation starts from. It never changes.
type Cluster struct {
	state *model.State
	tree  *domains.Tree
	// gpuResource is what jobs request, such as nvidia.com/gpu. It is empty if no node has GPUs.
	gpuResource string
	tolerations []*pb.Toleration

	// nodes is those that jobs can use, in the order of the tree.
	nodes  []node
	byName map[string]int
	// levels is those of the tree, the widest first.
	levels []level
	notes  []string
}

type node struct {
	*model.Node
	gpus int64
	// free is what the pods that stay have left.
	free resources
}

// resources is those that a simulated pod takes.
type resources struct{ gpus, milliCPUs, pods int64 }

func (r *resources) add(other resources, times int64) {
	r.gpus, r.milliCPUs, r.pods = r.gpus+times*other.gpus, r.milliCPUs+times*other.milliCPUs, r.pods+times*other.pods
}

// copies returns how many pods of one request r holds.
func (r resources) copies(request resources) int {
	n := r.pods
	if request.gpus > 0 {
		n = min(n, r.gpus/request.gpus)
	}
	if request.milliCPUs > 0 && n > 0 {
		n = min(n, r.milliCPUs/request.milliCPUs)
	}
	return int(max(n, 0))
}

// level numbers the domains of one level from 0, in the order of the tree.
type level struct {
	name string
	// domainOf is by a node's position. A node that is in no domain has one to itself, numbered from domains on.
	domainOf []int
	domains  int
}

// NewCluster prepares a simulation of a real cluster.
func NewCluster(v *view.View, options ClusterOptions) (*Cluster, error) {
	c := &Cluster{byName: map[string]int{}}
	facts := c.startingFacts(v.State, options.Empty)
	if options.AddRacks > 0 {
		added, note, err := copyRack(v, options.AddRacks)
		if err != nil {
			return nil, err
		}
		facts, c.notes = append(facts, added...), append(c.notes, note)
	}
	start := view.Of(v.Cluster, facts, epoch)
	c.state, c.tree = start.State, start.Tree()
	if err := c.findNodes(options.Tolerate); err != nil {
		return nil, err
	}
	for _, name := range audit.LevelNames(c.tree) {
		c.levels = append(c.levels, c.levelNamed(name))
	}
	return c, nil
}

func (c *Cluster) snapshot() *placement.Snapshot {
	return placement.NewSnapshot(c.state, placement.SnapshotOptions{Tree: c.getTree})
}

func (c *Cluster) getTree() *domains.Tree { return c.tree }

// startingFacts returns copies of a state's objects. Each pod that is kept becomes a static pod, so that
// the queue does not wait for it to end, and no plan evicts it.
func (c *Cluster) startingFacts(state *model.State, empty bool) (facts []*pb.Fact) {
	kept := 0
	for _, kind := range fact.Kinds() {
		if !fact.Watched(kind) && kind != pb.Kind_KIND_SETTINGS && kind != pb.Kind_KIND_FABRIC {
			continue
		}
		for f := range state.All(kind) {
			isWorkload := kind == pb.Kind_KIND_POD && !running.BelongsToNode(f)
			if kind == pb.Kind_KIND_POD && (!workload.Live(f) || f.GetPod().NodeName == "" || isWorkload && empty) {
				continue
			}
			f = proto.CloneOf(f)
			if isWorkload {
				f.Annotations, f.Owners = nil, []*pb.Owner{{ApiVersion: "v1", Kind: "Node", Name: f.GetPod().NodeName, Controller: new(true)}}
				kept++
			}
			facts = append(facts, f)
		}
	}
	if kept > 0 {
		c.notes = append(c.notes, fmt.Sprintf("The cluster's running pods (%d) stay for the whole time; --empty leaves them out.", kept))
	}
	return facts
}

// findNodes asks placement where a job's pod can run.
func (c *Cluster) findNodes(tolerate []string) error {
	c.gpuResource = commonGPUResource(c.state)
	for _, key := range append(slices.Clip(tolerate), c.gpuResource) {
		if key != "" {
			c.tolerations = append(c.tolerations, &pb.Toleration{Key: key, Operator: string(corev1.TolerationOpExists)})
		}
	}
	open, err := c.snapshot().Copies(workload.Pod{Namespace: namespace, Spec: &pb.PodSpec{Tolerations: c.tolerations}})
	if err != nil {
		return err
	}
	usable := map[string]bool{}
	for _, each := range open {
		usable[each.Node] = true
	}
	var ids []uint32
	for d := range c.tree.All() {
		ids = append(ids, d.Members...)
	}
	for _, id := range append(ids, c.tree.Unplaced...) {
		if n := c.state.NodeByID(id); usable[n.Name] {
			delete(usable, n.Name) // it may be in several hierarchies
			c.byName[n.Name] = len(c.nodes)
			c.nodes = append(c.nodes, node{
				Node: n, gpus: n.Fact.GetNode().GetAllocatable()[c.gpuResource],
				free: resources{max(n.Free[c.gpuResource], 0), max(n.Free["cpu"], 0), n.Free["pods"]},
			})
		}
	}
	switch all := c.state.Count(pb.Kind_KIND_NODE); {
	case all == 0:
		return errors.New("the cluster has no nodes")
	case len(c.nodes) == 0:
		return errors.New("every node is cordoned, not Ready, full or tainted; --tolerate lets jobs use tainted nodes")
	case len(c.nodes) < all:
		c.notes = append(c.notes, fmt.Sprintf("Jobs cannot use %d of the %d nodes, which are cordoned, not Ready, full or tainted; see --tolerate.", all-len(c.nodes), all))
	}
	return nil
}

// commonGPUResource returns the extended resource of which the nodes have the most GPUs, or "".
func commonGPUResource(state *model.State) (common string) {
	var most int64
	for _, name := range state.Accelerators().Resources() {
		var total int64
		for n := range state.Nodes(state.AllNodes()) {
			total += n.Fact.GetNode().GetAllocatable()[name]
		}
		if total > most {
			common, most = name, total
		}
	}
	return common
}

// levelNamed takes any level that a gang can require, in the tree or not. One that the cluster lacks has no domains.
func (c *Cluster) levelNamed(name string) level {
	l := level{name: name, domainOf: slices.Repeat([]int{-1}, len(c.nodes))}
	for _, scope := range c.snapshot().Scopes(&workload.Gang{Levels: workload.Levels{Required: workload.Level{Name: name}}}) {
		for n := range c.state.Nodes(scope) {
			if i, usable := c.byName[n.Name]; usable && l.domainOf[i] < 0 {
				l.domainOf[i] = l.domains
			}
		}
		l.domains++
	}
	for i, domain := range l.domainOf {
		if domain < 0 {
			l.domainOf[i] = l.domains + i
		}
	}
	return l
}

// Hardware describes the cluster to a generator of jobs.
func (c *Cluster) Hardware() (h trace.Hardware) {
	counts := map[int64]int{}
	for _, n := range c.nodes {
		h.GPUs += int(n.free.gpus)
		if counts[n.gpus]++; n.gpus > 0 && (h.NodeGPUs == 0 || counts[n.gpus] > counts[int64(h.NodeGPUs)]) {
			h.NodeGPUs = int(n.gpus)
		}
	}
	isWhole := func(n node) bool { return n.gpus > 0 && n.gpus == int64(h.NodeGPUs) && n.free.gpus == n.gpus }
	if i := slices.IndexFunc(c.nodes, isWhole); i >= 0 {
		h.NodeCPUs = float64(c.nodes[i].free.milliCPUs) / 1000
	}
	for _, l := range c.levels {
		whole := make([]int, l.domains)
		for i, n := range c.nodes {
			if isWhole(n) && l.domainOf[i] < l.domains {
				whole[l.domainOf[i]]++
			}
		}
		h.Levels = append(h.Levels, trace.Level{Name: l.name, Nodes: slices.Max(append(whole, 0))})
	}
	return h
}
