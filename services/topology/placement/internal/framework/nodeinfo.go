package framework

import (
	"slices"
	"sync"
	"unique"

	"github.com/isoline-project/isoline/internal/amount"
	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/services/topology/model"
)

// NodeInfo is a node with the resources that are left on it.
type NodeInfo struct {
	*model.Node
	// Available is indexed as [Snapshot.Resource] says. It is negative where the node is
	// overcommitted. A search may change it, and must change it back.
	Available []int64
}

// PodsResource is the index of the resource that counts pods.
const PodsResource = 0

var podsResource = unique.Make("pods")

// nodeCache keeps the nodes that have been asked about. It has a page for each range of
// ids, so that a question about a few nodes does not pay for all.
type nodeCache struct {
	resources []unique.Handle[string]
	backed    []backedResource
	pages     []*nodePage
	// edition rises when a node is added or removed, or changes its labels.
	edition int
}

type nodePage struct {
	nodes   [pageSize]NodeInfo
	amounts []int64
}

const (
	pageSize = 64
	// maxCachedResources is how many resources a snapshot tracks from one question to the next.
	maxCachedResources = 16
)

// BeginQuestion must come before a question's calls of Resource.
func (s *Snapshot) BeginQuestion() {
	if len(s.nodes.resources) == 0 || len(s.nodes.resources) > maxCachedResources {
		s.nodes.resources, s.nodes.pages = append(make([]unique.Handle[string], 0, 4), podsResource), nil
		s.nodes.backed = nil
	}
	s.indexes.questions++
}

// sparePages spares the garbage collector much of its work for a large question.
var sparePages = sync.Pool{New: func() any { return new(nodePage) }}

// EndQuestion reports whether it has dropped every NodeInfo, so that the caller need not change
// any back. It does so after a snapshot's first question, which is mostly also its last.
func (s *Snapshot) EndQuestion() (dropped bool) {
	if s.indexes.questions > 1 {
		return false
	}
	for _, page := range s.nodes.pages {
		if page != nil {
			clear(page.nodes[:])
			sparePages.Put(page)
		}
	}
	s.nodes.pages = nil
	return true
}

// Resource returns a resource's index. Asking for a new one ends the life of every NodeInfo.
func (s *Snapshot) Resource(name unique.Handle[string]) int {
	if i := slices.Index(s.nodes.resources, name); i >= 0 {
		return i
	}
	s.nodes.resources, s.nodes.pages = append(s.nodes.resources, name), nil
	s.noteDeviceBacked(len(s.nodes.resources) - 1)
	return len(s.nodes.resources) - 1
}

// ResourceCount returns the length of every [NodeInfo.Available].
func (s *Snapshot) ResourceCount() int { return len(s.nodes.resources) }

// NodeIDLimit returns a number above every node's id.
func (s *Snapshot) NodeIDLimit() int {
	if all := s.State.AllNodes(); !all.IsEmpty() {
		return int(all.Maximum()) + 1
	}
	return 0
}

// Node returns a node by its id.
func (s *Snapshot) Node(id uint32) *NodeInfo {
	if page := int(id / pageSize); page < len(s.nodes.pages) && s.nodes.pages[page] != nil {
		if n := &s.nodes.pages[page].nodes[id%pageSize]; n.Node != nil {
			return n
		}
	}
	return s.load(id)
}

func (s *Snapshot) load(id uint32) *NodeInfo {
	if int(id/pageSize) >= len(s.nodes.pages) {
		s.nodes.pages = append(s.nodes.pages, make([]*nodePage, s.NodeIDLimit()/pageSize+1-len(s.nodes.pages))...)
	}
	width, page := len(s.nodes.resources), s.nodes.pages[id/pageSize]
	if page == nil {
		page = sparePages.Get().(*nodePage)
		page.amounts = slices.Grow(page.amounts[:0], pageSize*width)[:pageSize*width]
		s.nodes.pages[id/pageSize] = page
	}
	n := &page.nodes[id%pageSize]
	n.Available = page.amounts[int(id%pageSize)*width:][:width]
	s.ReadNode(id, n)
	return n
}

// ReadNode fills in the caller's own NodeInfo, whose Available must have the right length. It
// is for a question that looks at each node once, and so gains nothing from keeping it.
func (s *Snapshot) ReadNode(id uint32, n *NodeInfo) {
	n.Node = s.State.NodeByID(id)
	if s.options.Empty {
		for i, name := range s.nodes.resources {
			n.Available[i] = n.Fact.GetNode().GetAllocatable()[name.Value()]
		}
	} else {
		n.ReadFree(s.nodes.resources, n.Available)
	}
	s.liftDeviceBacked(n)
	charge := func(requests map[string]int64, pods int64) {
		n.Available[PodsResource] -= pods
		for i, name := range s.nodes.resources[1:] {
			n.Available[i+1] = amount.Add(n.Available[i+1], amount.Times(requests[name.Value()], -pods))
		}
	}
	if len(s.assumedOn) > 0 {
		for _, pod := range s.assumedOn[n.Name] {
			charge(pod.Spec.GetRequests(), 1+pod.extra)
		}
	}
	if s.options.Gone != nil || len(s.removed) > 0 {
		for f := range s.State.Lookup(model.PodsByNode, n.Name) {
			if !fact.Finished(f.GetPod()) && !s.counts(f) {
				charge(f.GetPod().GetSpec().GetRequests(), -1)
			}
		}
	}
}

// Left returns what a node has left of a resource. For one that no question has requested, it does
// not take account of removed pods.
func (s *Snapshot) Left(n *NodeInfo, resource string) int64 {
	if i := slices.IndexFunc(s.nodes.resources, func(r unique.Handle[string]) bool { return r.Value() == resource }); i >= 0 {
		return n.Available[i]
	}
	left := n.Free[resource]
	for _, pod := range s.assumedOn[n.Name] {
		left = amount.Add(left, amount.Times(pod.Spec.GetRequests()[resource], -1-pod.extra))
	}
	return left
}

// invalidate has a node read again when it is next asked for.
func (s *Snapshot) invalidate(id uint32) {
	if page := int(id / pageSize); page < len(s.nodes.pages) && s.nodes.pages[page] != nil {
		s.nodes.pages[page].nodes[id%pageSize].Node = nil
	}
}

// NodeOf returns the node that a pod is on, or nil if there is no such node. Only its id,
// name and labels are sure to be up to date.
func (s *Snapshot) NodeOf(pod *PodInfo) *model.Node {
	if pod.nodeEdition != s.nodes.edition {
		pod.node, pod.nodeEdition = s.State.Node(pod.NodeName), s.nodes.edition
	}
	return pod.node
}

// Topology numbers the values that one label has on nodes. The numbers depend on the
// order in which nodes are asked about, so they must never decide an answer.
type Topology struct {
	key     string
	byNode  []int32 // one more than the domain; 0 until asked
	byValue map[string]int32
}

// NoDomain is the domain of a node that lacks the label.
const NoDomain = 0

// Topology returns the domains of a topology key.
func (s *Snapshot) Topology(key string) *Topology {
	const maxCached = 64
	if s.topologies[key] == nil {
		if s.topologies == nil || len(s.topologies) == maxCached {
			s.topologies = map[string]*Topology{}
		}
		s.topologies[key] = &Topology{key: key, byNode: make([]int32, s.NodeIDLimit()), byValue: map[string]int32{}}
	}
	return s.topologies[key]
}

// Domain returns the number of a node's domain, from 1, or [NoDomain].
func (t *Topology) Domain(node *model.Node) int32 {
	if t.byNode[node.ID] == 0 {
		t.byNode[node.ID] = t.number(node) + 1
	}
	return t.byNode[node.ID] - 1
}

func (t *Topology) number(node *model.Node) int32 {
	value, ok := node.Fact.Labels[t.key]
	if !ok {
		return NoDomain
	}
	domain := t.byValue[value]
	if domain == NoDomain {
		domain = int32(len(t.byValue)) + 1
		t.byValue[value] = domain
	}
	return domain
}
