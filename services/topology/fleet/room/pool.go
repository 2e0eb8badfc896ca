// Package room counts how many replicas a member cluster can still take, beside
// those that are promised to it and have no pods yet.
package room

import (
	"cmp"
	"math"
	"time"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// Needs lists the kinds that must be complete for a cluster's capacity to be known.
var Needs = []pb.Kind{pb.Kind_KIND_NODE, pb.Kind_KIND_POD}

// Shape is what one replica asks of a node.
type Shape struct {
	ID   ShapeID
	spec *pb.PodSpec
}

// ShapeID is the same for equal shapes.
type ShapeID string

// ShapeOf takes a nil spec as a replica that needs only a pod slot.
func ShapeOf(spec *pb.PodSpec) Shape {
	id, _ := proto.MarshalOptions{Deterministic: true}.Marshal(spec) // what was decoded can be encoded
	return Shape{ShapeID(id), cmp.Or(spec, &pb.PodSpec{})}
}

// Pool is the free capacity of one cluster. It is for one goroutine.
type Pool struct {
	snapshot *placement.Snapshot
	// candidates returns the nodes that a spec can use, by name, with a bound for each.
	candidates func(*pb.PodSpec) []candidate
	shapes     map[ShapeID]*shapeCapacity
	// taken is the nodes that have been taken from.
	taken sets.Set[*model.Node]
}

type candidate struct {
	node   *model.Node
	copies int
}

// shapeCapacity is the capacity for one shape when it was first asked about.
type shapeCapacity struct {
	copies map[*model.Node]int
	total  int64
	// remaining leaves out the nodes that have been found full.
	remaining []candidate
	// copiesNow lowers a node's number to what its resources still hold.
	copiesNow func(node *model.Node, limit int) int
}

// OnNodes returns the capacity on a cluster's nodes, less what is held for gangs at that time.
func OnNodes(state *model.State, now time.Time) *Pool {
	snapshot := placement.NewSnapshot(state, placement.SnapshotOptions{Now: now})
	return newPool(snapshot, func(spec *pb.PodSpec) (list []candidate) {
		copies, _ := snapshot.Copies(workload.Pod{Spec: spec}) // a pod past the limits fits nowhere
		for _, c := range copies {
			list = append(list, candidate{state.Node(c.Node), c.Copies})
		}
		return list
	})
}

// InSummary returns the capacity of a cluster of which only the sums are known, as if it were one node.
func InSummary(free map[string]int64) *Pool {
	key, builder := &pb.Key{Kind: pb.Kind_KIND_NODE, Name: "summary"}, model.NewBuilder("")
	builder.Apply(fact.Put(&pb.Fact{Key: key, Body: &pb.Fact_Node{Node: &pb.Node{Allocatable: free}}}))
	state, _ := builder.Publish(model.Position{})
	snapshot, node := placement.NewSnapshot(state, placement.SnapshotOptions{}), state.Node(key.Name)
	return newPool(snapshot, func(spec *pb.PodSpec) []candidate {
		return []candidate{{node, snapshot.ResourceCounter(spec)(node, math.MaxInt)}}
	})
}

func newPool(snapshot *placement.Snapshot, candidates func(*pb.PodSpec) []candidate) *Pool {
	return &Pool{snapshot, candidates, map[ShapeID]*shapeCapacity{}, sets.New[*model.Node]()}
}

// Count returns how many replicas fit.
func (p *Pool) Count(shape Shape) int64 {
	c := p.capacityFor(shape)
	n := c.total
	for node := range p.taken {
		if copies := c.copies[node]; copies > 0 {
			n -= int64(copies - c.copiesNow(node, copies))
		}
	}
	return n
}

// Take spends the capacity for n replicas, on the first nodes by name that have it. It returns
// how many fitted.
func (p *Pool) Take(shape Shape, n int64) (taken int64) {
	c := p.capacityFor(shape)
	for ; len(c.remaining) > 0; c.remaining = c.remaining[1:] {
		next := c.remaining[0]
		if here := min(int(n-taken), c.copiesNow(next.node, next.copies)); here > 0 {
			p.snapshot.AssumeCopies(shape.spec, next.node.Name, here)
			p.taken.Insert(next.node)
			taken += int64(here)
		}
		if taken == n {
			break
		}
	}
	return taken
}

func (p *Pool) capacityFor(shape Shape) *shapeCapacity {
	c := p.shapes[shape.ID]
	if c == nil {
		c = &shapeCapacity{remaining: p.candidates(shape.spec), copiesNow: p.snapshot.ResourceCounter(shape.spec)}
		c.copies = make(map[*model.Node]int, len(c.remaining))
		for _, each := range c.remaining {
			c.copies[each.node] = each.copies
			c.total += int64(each.copies)
		}
		p.shapes[shape.ID] = c
	}
	return c
}
