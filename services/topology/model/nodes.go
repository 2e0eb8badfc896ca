package model

import (
	"cmp"
	"iter"
	"maps"
	"math/big"
	"slices"
	"strings"
	"unique"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/tidwall/btree"
	corev1 "k8s.io/api/core/v1"

	"github.com/isoline-project/isoline/internal/amount"
	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// Node is a node with the capacity that is left on it.
type Node struct {
	// ID is small and dense, and is what bitmaps hold. It stays the same while the
	// node exists, but depends on the order of arrival: never let it decide an answer.
	ID   uint32
	Name string
	Fact *pb.Fact
	// Cordoned and Taints repeat the fact. Placement reads them for every node, and
	// reaching them there takes three cache misses.
	Cordoned bool
	Taints   []*pb.Taint
	// NotReady is the status of the Ready condition if that is False or Unknown, and otherwise empty.
	NotReady string
	// Free is allocatable less the requests of bound, unfinished pods; the
	// resource "pods" counts those pods. It is negative where the node is overcommitted.
	Free map[string]int64
	// Pods counts bound, unfinished pods.
	Pods int

	// overdrawn has the exact amounts for which Free has stopped at -[amount.Max], so that
	// Free is right again when pods leave. It is replaced, never changed.
	overdrawn map[string]*big.Int
	// freeList repeats Free. It is filled in when the node is published. It lies in
	// freeSpace if it fits, which saves a cache miss.
	freeList  []freeAmount
	freeSpace [6]freeAmount
	edition   uint64
}

type freeAmount struct {
	resource unique.Handle[string]
	amount   int64
}

// ReadFree sets each amount to what Free has of the resource at the same position. It is
// several times quicker than the map, which matters where every node is read.
func (n *Node) ReadFree(resources []unique.Handle[string], amounts []int64) {
	clear(amounts)
	for _, free := range n.freeList {
		if i := slices.Index(resources, free.resource); i >= 0 {
			amounts[i] = free.amount
		}
	}
}

func (n *Node) listFree() {
	n.freeList = slices.Grow(n.freeSpace[:0], len(n.Free))
	for resource, free := range n.Free {
		n.freeList = append(n.freeList, freeAmount{unique.Make(resource), free})
	}
	slices.SortFunc(n.freeList, func(a, b freeAmount) int { return strings.Compare(a.resource.Value(), b.resource.Value()) })
}

// Node returns the node of that name, or nil.
func (s *State) Node(name string) *Node { return s.nodes.get(name) }

// NodeByID returns a node that one of this state's bitmaps holds.
func (s *State) NodeByID(id uint32) *Node { return s.nodes.byID[id] }

// AllNodes returns the ids of all nodes.
func (s *State) AllNodes() *roaring.Bitmap { return s.nodes.labels.get(label{scope: anyNode}) }

// Nodes yields the nodes in a bitmap, in no meaningful order.
func (s *State) Nodes(ids *roaring.Bitmap) iter.Seq[*Node] {
	return func(yield func(*Node) bool) {
		ids.Iterate(func(id uint32) bool { return yield(s.nodes.byID[id]) })
	}
}

type nodeTable struct {
	byID   []*Node // nil where an id is free
	ids    *btree.BTreeG[named]
	labels labelIndex
	// byName lists ids on first use. States share it until a node is added or removed, which
	// sets it to nil until the next publish.
	byName func() []named
	// freeIDs is the ids that new nodes may take, from the last.
	freeIDs []uint32
	// edition rises with each publish. What was made in this edition is not yet shared. Forks
	// of one state count through the same numbers, but never see each other's nodes or postings.
	edition uint64
}

// fork returns a table that can be edited, given a published one.
func (t *nodeTable) fork() nodeTable {
	return nodeTable{
		byID: t.byID, ids: forkTree(t.ids), labels: labelIndex{forkTree(t.labels.tree)},
		byName: t.byName, freeIDs: t.freeIDs, edition: t.edition,
	}
}

type named struct {
	name string
	id   uint32
}

func newNodeTable() nodeTable {
	return nodeTable{
		ids:    newTree(func(a, b named) bool { return a.name < b.name }),
		labels: newLabelIndex(),
	}
}

func (t *nodeTable) get(name string) *Node {
	if item, ok := t.ids.Get(named{name: name}); ok {
		return t.byID[item.id]
	}
	return nil
}

// nodeEditor changes a nodeTable, copying whatever a published state can see.
type nodeEditor struct {
	table *nodeTable
	// sharedByID is true while a published state sees table.byID.
	sharedByID bool
	// vacated holds the ids of nodes removed in this edition. A node that is in two
	// successive states has one id in both, even if it was gone in between.
	vacated map[string]uint32
	// edited holds the ids of the nodes stored in this edition.
	edited roaring.Bitmap
}

func (e *nodeEditor) publish() nodeTable {
	t := e.table
	for id := range roaring.Values(&e.edited) {
		if node := t.byID[id]; node != nil {
			node.listFree()
		}
	}
	e.edited.Clear()
	t.edition++
	e.sharedByID = true
	// Clip makes an append copy the ids, which earlier states may see.
	t.freeIDs = slices.AppendSeq(slices.Clip(t.freeIDs), maps.Values(e.vacated))
	clear(e.vacated)
	published := *t
	published.ids, published.labels = t.ids.Copy(), labelIndex{t.labels.tree.Copy()}
	if t.byName == nil {
		t.byName = listOnce(published.ids)
		published.byName = t.byName
	}
	return published
}

func (e *nodeEditor) store(id uint32, node *Node) {
	if e.sharedByID {
		e.table.byID, e.sharedByID = slices.Clone(e.table.byID), false
	}
	if int(id) == len(e.table.byID) {
		e.table.byID = append(e.table.byID, nil)
	}
	e.table.byID[id] = node
	e.edited.Add(id)
}

// setNode stores a node's fact, or removes the node if f is nil.
func (e *nodeEditor) setNode(name string, f *pb.Fact, pods iter.Seq[*pb.Fact]) {
	old := e.table.get(name)
	if f == nil {
		if old != nil {
			e.table.labels.update(old.ID, old.Fact, nil, e.table.edition)
			e.table.ids.Delete(named{name: name})
			e.table.byName = nil
			e.store(old.ID, nil)
			e.vacated[name] = old.ID
		}
		return
	}

	node := &Node{Name: name, Fact: f, Free: map[string]int64{}, edition: e.table.edition}
	node.Cordoned, node.Taints = f.GetNode().GetUnschedulable(), f.GetNode().GetTaints()
	for _, c := range f.GetNode().GetConditions() {
		if c.Type == string(corev1.NodeReady) && c.Status != string(corev1.ConditionTrue) {
			node.NotReady = c.Status
		}
	}
	maps.Copy(node.Free, f.GetNode().GetAllocatable())
	for pod := range pods {
		node.charge(pod.GetPod(), +1)
	}
	if old != nil {
		node.ID = old.ID
		e.table.labels.update(node.ID, old.Fact, f, e.table.edition)
	} else {
		node.ID = e.newID(name)
		e.table.ids.Set(named{name, node.ID})
		e.table.byName = nil
		e.table.labels.update(node.ID, nil, f, e.table.edition)
	}
	e.store(node.ID, node)
}

func (e *nodeEditor) newID(name string) uint32 {
	if id, ok := e.vacated[name]; ok {
		delete(e.vacated, name)
		return id
	}
	last := len(e.table.freeIDs) - 1
	if last < 0 {
		return uint32(len(e.table.byID))
	}
	id := e.table.freeIDs[last]
	e.table.freeIDs = e.table.freeIDs[:last]
	return id
}

// charge counts a pod against its node (sign +1), or stops counting it (-1).
func (e *nodeEditor) charge(pod *pb.Pod, sign int64) {
	node := e.table.get(pod.GetNodeName())
	if node == nil {
		return
	}
	if node.edition != e.table.edition {
		own := *node
		own.Free, own.edition = maps.Clone(node.Free), e.table.edition
		node = &own
		e.store(node.ID, node)
	}
	node.charge(pod, sign)
}

func (n *Node) charge(pod *pb.Pod, sign int64) {
	if fact.Finished(pod) {
		return
	}
	n.Pods += int(sign)
	n.Free["pods"] -= sign
	for resource, request := range pod.GetSpec().GetRequests() {
		n.addFree(resource, amount.Times(request, -sign))
	}
}

func (n *Node) addFree(resource string, change int64) {
	free, exact := n.Free[resource], n.overdrawn[resource]
	if sum := amount.Add(free, change); exact == nil && sum > -amount.Max {
		n.Free[resource] = sum
		return
	}
	exact = new(big.Int).Add(cmp.Or(exact, big.NewInt(free)), big.NewInt(change))
	overdrawn := map[string]*big.Int{}
	maps.Copy(overdrawn, n.overdrawn)
	if exact.IsInt64() && exact.Int64() > -amount.Max {
		n.Free[resource] = exact.Int64()
		delete(overdrawn, resource)
	} else {
		n.Free[resource], overdrawn[resource] = -amount.Max, exact
	}
	n.overdrawn = overdrawn
}
