// Package room counts how many replicas a member cluster can still take, beside
// those that are promised to it and have no pods yet.
package room

import (
	"cmp"
	"maps"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// Needs lists the kinds that must be complete for a cluster's room to be known.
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

// Pool is the room in one cluster. It is for one goroutine.
type Pool struct {
	// survey returns the nodes that have room for a spec before anything is taken, by name.
	survey func(*pb.PodSpec) []spot
	shapes map[ShapeID]*fit
	// left is what is free on the nodes that have been taken from.
	left map[*model.Node]map[string]int64
}

type spot struct {
	node   *model.Node
	copies int64
}

// fit is one shape's survey.
type fit struct {
	spec   *pb.PodSpec
	copies map[*model.Node]int64
	total  int64
	// queue leaves out the nodes that have been found full.
	queue []spot
}

// OnNodes returns the room on a cluster's nodes, less what is held for gangs at that time.
func OnNodes(state *model.State, now time.Time) *Pool {
	cluster := placement.Cluster{State: state, Assumed: placement.Held(state, now)}
	return newPool(func(spec *pb.PodSpec) (spots []spot) {
		for _, r := range placement.Copies(cluster, workload.Pod{Spec: spec}) {
			spots = append(spots, spot{state.Node(r.Node), int64(r.Copies)})
		}
		return spots
	})
}

// InSummary returns the room in a cluster of which only the sums are known, as if it were one node.
func InSummary(free map[string]int64) *Pool {
	whole := &model.Node{Free: maps.Collect(maps.All(free))}
	return newPool(func(spec *pb.PodSpec) []spot { return []spot{{whole, copiesIn(free, spec)}} })
}

func newPool(survey func(*pb.PodSpec) []spot) *Pool {
	return &Pool{survey, map[ShapeID]*fit{}, map[*model.Node]map[string]int64{}}
}

// Count returns how many replicas fit.
func (p *Pool) Count(shape Shape) int64 {
	f := p.fit(shape)
	n := f.total
	for node, left := range p.left {
		n -= f.lost(node, left)
	}
	return n
}

// Take spends the room of n replicas, on the first nodes by name that have it.
// It returns how many fitted.
func (p *Pool) Take(shape Shape, n int64) (taken int64) {
	f := p.fit(shape)
	for ; len(f.queue) > 0; f.queue = f.queue[1:] {
		s := f.queue[0]
		if p.left[s.node] == nil {
			p.left[s.node] = maps.Clone(s.node.Free)
		}
		left := p.left[s.node]
		here := min(n-taken, s.copies-f.lost(s.node, left))
		left["pods"] -= here
		for resource, amount := range shape.spec.Requests {
			if resource != "pods" {
				left[resource] -= here * amount
			}
		}
		if taken += here; taken == n {
			break
		}
	}
	return taken
}

func (p *Pool) fit(shape Shape) *fit {
	f := p.shapes[shape.ID]
	if f == nil {
		f = &fit{spec: shape.spec, queue: p.survey(shape.spec)}
		f.copies = make(map[*model.Node]int64, len(f.queue))
		for _, s := range f.queue {
			f.copies[s.node] = s.copies
			f.total += s.copies
		}
		p.shapes[shape.ID] = f
	}
	return f
}

// lost returns how many of a node's copies no longer fit in what is left of it.
func (f *fit) lost(node *model.Node, left map[string]int64) int64 {
	if f.copies[node] == 0 {
		return 0
	}
	return min(f.copies[node], copiesIn(node.Free, f.spec)-copiesIn(left, f.spec))
}

func copiesIn(free map[string]int64, spec *pb.PodSpec) int64 {
	n := free["pods"]
	for resource, amount := range spec.Requests {
		if amount > 0 && resource != "pods" {
			n = min(n, free[resource]/amount)
		}
	}
	return max(n, 0)
}
