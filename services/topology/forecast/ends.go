package forecast

import (
	"slices"
	"time"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/running"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// overdueAfter is how long after its end a pod that is still there is no longer expected to end.
const overdueAfter = time.Minute

// podEnd is a pod with the time, in Unix seconds, by which it will be gone.
type podEnd struct {
	pod  *pb.Fact
	time int64
}

// Ends remembers when the bound pods on each node will end. The zero value is ready for any state.
type Ends struct {
	// byNode is by node id. It has only the pods whose end is known, the earliest first.
	byNode []nodeEnds
	// editions counts the nodes that have been read.
	editions int64
}

type nodeEnds struct {
	// edition is different each time that the node is read, and 0 until it is.
	edition int64
	pods    []podEnd
}

// unsettled is the edition of a node that has pods which are not bound yet. It is never taken as unchanged.
const unsettled = -1

// Update moves on to a later state, given the changes that lead there. Those must include
// every change to a pod or a node, and each change to an owner's time limit.
func (e *Ends) Update(state *model.State, changes []model.Change) {
	forget := func(name string) {
		if node := state.Node(name); node != nil && int(node.ID) < len(e.byNode) {
			e.byNode[node.ID] = nodeEnds{}
		}
	}
	for _, c := range changes {
		switch {
		case len(e.byNode) == 0:
			return
		case c.Key.Kind == pb.Kind_KIND_POD:
			forget(c.Old.GetPod().GetNodeName())
			forget(c.New.GetPod().GetNodeName())
		case c.Key.Kind == pb.Kind_KIND_NODE:
			forget(c.Key.Name) // a new node may have the id of a deleted one
		case workload.SameTimeLimit(c.Old, c.New):
		case c.Key.Kind == pb.Kind_KIND_JOB:
			for _, uid := range []string{c.Old.GetUid(), c.New.GetUid()} {
				for pod := range state.Lookup(model.PodsByController, uid) {
					forget(pod.GetPod().GetNodeName())
				}
			}
		default:
			e.byNode = nil
		}
	}
}

// timetable is when the pods that a snapshot counts will end, as seen at one time.
type timetable struct {
	ends    *Ends
	state   *model.State
	objects *workload.Objects
	// overdue is the latest end that is no longer believed.
	overdue int64
	// expected has an entry for each node with pods that are about to be bound. They are taken to start now.
	expected map[uint32][]podEnd
}

func (e *Ends) timetable(snapshot *placement.Snapshot) *timetable {
	state := snapshot.State()
	t := &timetable{ends: e, state: state, objects: workload.ObjectsOf(state), overdue: snapshot.Now.Add(-overdueAfter).Unix(), expected: map[uint32][]podEnd{}}
	for pod, name := range snapshot.Expected() {
		node := state.Node(name)
		if node == nil {
			continue
		}
		pods := t.expected[node.ID]
		if f := running.FactOf(state, pod); f != nil {
			if end := t.objects.EndOf(f, snapshot.Now); !end.IsZero() {
				pods = append(pods, podEnd{f, roundUp(end)})
			}
		}
		t.expected[node.ID] = pods
	}
	return t
}

func (t *timetable) bound(id uint32) *nodeEnds {
	if missing := int(id) + 1 - len(t.ends.byNode); missing > 0 {
		t.ends.byNode = append(t.ends.byNode, make([]nodeEnds, missing)...)
	}
	cached := &t.ends.byNode[id]
	if cached.edition == 0 {
		t.ends.editions++
		*cached = nodeEnds{t.ends.editions, t.readBound(t.state.NodeByID(id))}
	}
	return cached
}

// edition stays the same for as long as a node's pods do.
func (t *timetable) edition(id uint32) int64 {
	if _, has := t.expected[id]; has {
		return unsettled
	}
	return t.bound(id).edition
}

// on returns the pods on a node that are expected to end, the earliest first. The result must not be modified.
func (t *timetable) on(id uint32) []podEnd {
	pods := t.bound(id).pods
	if expected := t.expected[id]; expected != nil {
		pods = slices.Concat(pods, expected)
		slices.SortFunc(pods, earlierFirst)
	}
	for len(pods) > 0 && pods[0].time <= t.overdue {
		pods = pods[1:]
	}
	return pods
}

func (t *timetable) readBound(node *model.Node) (pods []podEnd) {
	for pod := range t.state.Lookup(model.PodsByNode, node.Name) {
		if fact.Finished(pod.GetPod()) || running.BelongsToNode(pod) {
			continue
		}
		if pod.DeleteTime != nil { // that is when its grace period ends
			pods = append(pods, podEnd{pod, roundUp(pod.DeleteTime.AsTime())})
		} else if end := t.objects.EndOf(pod, startOf(pod)); !end.IsZero() {
			pods = append(pods, podEnd{pod, roundUp(end)})
		}
	}
	slices.SortFunc(pods, earlierFirst)
	return pods
}

// startOf returns when a bound pod started. For one that is not running yet, it is when the pod was pinned or created.
func startOf(pod *pb.Fact) time.Time {
	if start := pod.GetPod().GetStartTime(); start != nil {
		return start.AsTime()
	}
	if pinned, err := time.Parse(time.RFC3339, pod.Annotations[gate.TimeKey]); err == nil {
		return pinned
	}
	return pod.CreateTime.AsTime()
}

func earlierFirst(a, b podEnd) int { return int(a.time - b.time) }

func roundUp(t time.Time) int64 { return t.Add(time.Second - 1).Unix() }
