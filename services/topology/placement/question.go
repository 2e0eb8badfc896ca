package placement

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/RoaringBitmap/roaring/v2"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
	"github.com/isoline-project/isoline/services/topology/workload"
)

var (
	reasonResource = &framework.Reason{Type: pb.CauseType_CAUSE_TYPE_RESOURCE, Text: "too little free %s"}
	reasonPodLimit = &framework.Reason{Type: pb.CauseType_CAUSE_TYPE_RESOURCE, Text: "at its limit of %s"}
)

// question is some pods with all that they ask of nodes, and the nodes that they have been
// given so far. It changes the snapshot until it is closed.
type question struct {
	snapshot *Snapshot
	cycle    *framework.CycleState
	classes  []*podClass
	// pods has an entry for each pod. Pods that could swap nodes share one.
	pods []*podRequirements
	// constraints has each distinct constraint once.
	constraints []framework.Constraint

	assignments []assignment
	undo        func()
	// causes is reused by each call of causesOn.
	causes framework.Causes
}

// assignment is a pod that has been given a node.
type assignment struct {
	pod  *podRequirements
	node *framework.NodeInfo
}

// questionOptions says how pods are to be judged.
type questionOptions struct {
	filters []framework.Filter
	// strict and repeated are as in [framework.CycleState].
	strict, repeated bool
	// within, if set, is the only nodes that the pods may use.
	within *roaring.Bitmap
	// whyNotOthers is as in [PlaceOptions].
	whyNotOthers string
	// survivors is the pods of the same gang that already have a node.
	survivors []*workload.Member
	// timeLimit is that of the pods' gang.
	timeLimit time.Duration
}

func newQuestion(ctx context.Context, s *Snapshot, pods []*workload.Pod, options questionOptions) (*question, error) {
	q := &question{
		snapshot: s, undo: s.Checkpoint(),
		cycle: &framework.CycleState{Context: ctx, Snapshot: s.pods, Pods: pods, Claims: s.claims, Strict: options.strict, Repeated: options.repeated},
	}
	s.pods.BeginQuestion()
	s.work += len(pods)

	lowest, highest := int32(math.MaxInt32), int32(math.MinInt32)
	for i, pod := range pods {
		if i == 0 || pod.Spec != pods[i-1].Spec {
			q.cycle.Specs = append(q.cycle.Specs, pod.Spec)
			lowest, highest = min(lowest, pod.Spec.GetPriority()), max(highest, pod.Spec.GetPriority())
		}
	}
	s.pods.AssumeNominated(lowest)
	for _, pod := range pods {
		s.Forget(pod)
	}
	for _, m := range options.survivors {
		s.Assume(m.Pod, m.Node)
	}

	common := s.restrictions(highest, options.timeLimit)
	if options.within != nil {
		common = append(common, &framework.NodeRestriction{Cause: ruledOut(options.whyNotOthers), Nodes: options.within})
	}
	if err := q.classify(options.filters, common); err != nil {
		q.close()
		return nil, err
	}
	return q, nil
}

// close leaves the snapshot as the question found it.
func (q *question) close() {
	if dropped := q.snapshot.pods.EndQuestion(); !dropped {
		for _, a := range q.assignments {
			a.pod.class.charge(a.node, -1)
		}
	}
	q.assignments = nil
	q.snapshot.work += q.cycle.Work
	q.undo()
}

// assign puts a pod on a node whose checks it has passed.
func (q *question) assign(pod *podRequirements, node *framework.NodeInfo) {
	q.assignments = append(q.assignments, assignment{pod, node})
	pod.class.Left--
	pod.class.charge(node, +1)
	for _, r := range pod.reservers {
		r.Reserve(node)
	}
}

// unassign takes back the last assign, and returns it.
func (q *question) unassign() assignment {
	last := q.assignments[len(q.assignments)-1]
	q.assignments = q.assignments[:len(q.assignments)-1]
	last.pod.class.Left++
	last.pod.class.charge(last.node, -1)
	for _, r := range slices.Backward(last.pod.reservers) {
		r.Unreserve(last.node)
	}
	return last
}

// causesOn returns everything that keeps a pod off a node now. The next call overwrites it.
func (q *question) causesOn(pod *podRequirements, node *framework.NodeInfo) framework.Causes {
	q.causes = q.causes[:0]
	class := pod.class
	for _, r := range class.restrictions {
		r.Check(node, &q.causes)
	}
	for _, r := range pod.restrictions {
		r.Check(node, &q.causes)
	}
	for _, c := range class.static {
		c.Check(node, &q.causes)
	}
	for _, r := range class.requests {
		switch {
		case r.amount <= node.Available[r.resource]:
		case r.resource == framework.PodsResource:
			q.causes.Add(reasonPodLimit.For(r.name))
		default:
			q.causes.Add(reasonResource.For(r.name))
		}
	}
	for _, c := range pod.checks {
		c.Check(node, &q.causes)
	}
	return q.causes
}

// bindable reports whether kube-scheduler, which tries a pod again whenever another binds,
// would get through these assignments. It also returns how many checks that took.
func bindable(assignments []assignment) (ok bool, work int) {
	setBound := func(a assignment, bound bool) {
		for _, c := range a.pod.bindOrder {
			c.SetBound(a.node, bound)
		}
	}
	bind := func(a assignment, first bool) bool {
		work++
		if slices.ContainsFunc(a.pod.bindOrder, func(c framework.BindOrder) bool { return !c.CanBind(a.node, first) }) {
			return false
		}
		setBound(a, true)
		return true
	}

	for _, a := range assignments {
		setBound(a, false)
	}
	waiting := shuffled(assignments)
	for len(waiting) > 0 {
		before := len(waiting)
		if waiting = slices.DeleteFunc(waiting, func(a assignment) bool { return bind(a, false) }); len(waiting) < before {
			continue
		}
		i := slices.IndexFunc(waiting, func(a assignment) bool { return bind(a, true) })
		if i < 0 {
			break
		}
		waiting = slices.Delete(waiting, i, i+1)
	}
	for _, a := range waiting {
		setBound(a, true)
	}
	return len(waiting) == 0, work
}

// newRandom returns the same sequence each time, so that answers repeat.
func newRandom() *rand.Rand { return rand.New(rand.NewPCG(1, 1)) }

// shuffled returns a copy in which neighbours are unlikely to share a domain.
func shuffled[T any](items []T) []T {
	items = slices.Clone(items)
	newRandom().Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	return items
}
