package gangs

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// The pause after a review grows with its work, so that a long queue in a busy cluster
// leaves time for the other results.
const (
	minPause     = 50 * time.Millisecond
	maxPause     = 10 * time.Second
	pausePerWork = 5 * time.Microsecond
)

// maxRepairs bounds the parts of one gang that are tried by themselves in one review.
const maxRepairs = 64

// turn is what a review made of one gang.
type turn struct {
	// position counts from 1.
	position int
	// pins is the room that the gang is offered. It is not yet held.
	pins []*pb.Pin
	// takesOver is true if the pins stand in for the gang's reservation.
	takesOver bool
	// refused is true if some member is offered no room.
	refused        bool
	message, fault string
	shortfalls     []*pb.Shortfall
}

// review is one walk down the queue. Each gang sees the offers to those before it as held.
type review struct {
	*pass
	// promised is the pods that have room outside the recorded holds.
	promised []placement.Assumed
	// refusals has the answers that hold for all later gangs of one likeness, since room
	// only shrinks during a review.
	refusals map[likeness]*placement.Placement
	drains   drains
}

// review rechecks the pins that are about to be written, and gives each queued gang its turn.
func (p *pass) review() {
	unchecked := sets.New[fact.Key]()
	for _, keys := range p.byHeldNode {
		maps.Copy(unchecked, keys)
	}
	for key := range unchecked.Difference(p.dirty) {
		p.refresh(key)
	}

	r := &review{pass: p, refusals: map[likeness]*placement.Placement{}, drains: drains{hopeless: sets.New[likeness]()}}
	p.closed = nil
	for _, g := range p.inTurn(p.unbound) {
		for _, m := range g.members {
			if m.unrecorded() {
				r.promised = append(r.promised, placement.Assumed{Pod: workload.PodOf(m.Fact), Node: m.node})
			}
		}
	}
	for i, g := range p.inTurn(p.queue) {
		t := r.take(g)
		t.position = i + 1
		p.file(g, t)
	}
	p.outdated, p.nextReview = false, p.Now.Add(min(minPause+time.Duration(p.work)*pausePerWork, maxPause))
}

// inTurn orders gangs by priority, and then by age. Among those of one priority, a
// gang that needs repair goes first, since its other pods already use room.
func (p *pass) inTurn(keys sets.Set[fact.Key]) []*gang {
	gangs := make([]*gang, 0, len(keys))
	for key := range keys {
		gangs = append(gangs, p.entry(key).gang)
	}
	fresh := func(g *gang) int {
		if g.started {
			return 0
		}
		return 1
	}
	slices.SortFunc(gangs, func(a, b *gang) int {
		return cmp.Or(cmp.Compare(b.priority, a.priority), fresh(a)-fresh(b),
			cmp.Compare(a.members[0].CreateTime.GetSeconds(), b.members[0].CreateTime.GetSeconds()), a.key.Compare(b.key))
	})
	return gangs
}

// room returns the cluster as the next gang sees it. Promises come first: a pod counts
// where it is first listed, and a hold may still list it under a withdrawn pin.
func (r *review) room(g *gang, held []placement.Assumed) placement.Cluster {
	c := r.cluster(slices.Concat(r.promised, held))
	// A repair passes closed nodes, or the gang that closed them might wait for ever on a broken one.
	if !g.started {
		c.Avoid = r.closed
	}
	return c
}

func (r *review) take(g *gang) *turn {
	question, t := g.question(), &turn{}
	like := unique
	if !slices.ContainsFunc(r.held(), repels) && !slices.ContainsFunc(r.promised, repels) {
		like = likenessOf(r.State, question)
	}
	answer, err := r.ask(g, question, like, t)
	switch {
	case err != nil:
		t.fault = err.Error()
	case len(answer.Report.NotEvaluated) > 0 && !g.allowUnevaluated:
		t.fault = fmt.Sprintf("Isoline cannot check %s; to release its pods all the same, set the annotation %s to \"true\"",
			strings.Join(answer.Report.NotEvaluated, "; "), unevaluatedKey)
	case answer.Fits():
		r.offer(g, answer, t)
		t.message = "has room, which is not held yet: " + answer.Report.Summary
	default:
		if g.started {
			answer = cmp.Or(r.repair(g, question, t), answer)
		}
		t.refused, t.message, t.shortfalls = true, answer.Report.Summary, answer.Report.Shortfalls
		if len(r.closed) > 0 && !g.started {
			t.message += "; some nodes are kept for a gang ahead of it"
		}
		if r.starving(g) && len(t.pins) == 0 {
			t.message += r.drain(g, question, like, answer.Report)
		}
	}
	return t
}

// ask looks for room for all of a gang's unplaced members, first on its reservation's nodes.
func (r *review) ask(g *gang, question *workload.Gang, like likeness, t *turn) (*placement.Placement, error) {
	if others, nodes := r.reservedFor(g); len(nodes) > 0 {
		t.takesOver = true
		c := r.room(g, others)
		c.Avoid = r.nodesOutside(nodes.Has)
		if answer, err := r.search(c, question); err != nil || answer.Fits() {
			return answer, err
		}
		return r.search(r.room(g, others), question)
	}
	if answer := r.refusals[like]; answer != nil && !g.started {
		return answer, nil
	}
	answer, err := r.search(r.room(g, r.held()), question)
	if err == nil && !answer.Fits() && like != unique {
		r.refusals[like] = answer
	}
	return answer, err
}

func (r *review) offer(g *gang, answer *placement.Placement, t *turn) {
	byName := g.byName()
	for _, pin := range answer.Pins {
		t.pins = append(t.pins, byName[pin.Member.Name].newPin(pin.Node, pin.Role, pin.Member.Rank))
		r.promised = append(r.promised, placement.Assumed{Pod: pin.Member.Pod, Node: pin.Node})
	}
}

// repair offers room to each part of a started gang that fits by itself. It returns
// the answer for the first that does not, or nil.
func (r *review) repair(g *gang, question *workload.Gang, t *turn) (refusal *placement.Placement) {
	broken := parts(question)
	if len(broken) < 2 {
		return nil
	}
	t.takesOver = false
	offered := map[string]string{}
	for _, p := range broken[:min(len(broken), maxRepairs)] {
		answer, err := r.search(r.room(g, r.held()), excerpt(question, func(role *workload.Role, m *workload.Member) bool {
			m.Node = cmp.Or(m.Node, offered[m.Name])
			return m.Node != "" || partOf(role, m) == p
		}))
		if err != nil || !answer.Fits() {
			refusal = cmp.Or(refusal, answer)
			continue
		}
		r.offer(g, answer, t)
		for _, pin := range answer.Pins {
			offered[pin.Member.Name] = pin.Node
		}
	}
	return refusal
}

// nodesOutside returns the names of the nodes that fail a test.
func (p *pass) nodesOutside(inside func(name string) bool) (names []string) {
	for node := range p.State.Nodes(p.State.AllNodes()) {
		if !inside(node.Name) {
			names = append(names, node.Name)
		}
	}
	return names
}
