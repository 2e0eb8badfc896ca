package placement

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unique"

	"github.com/RoaringBitmap/roaring/v2"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// classifier sorts pods into classes, and gives interchangeable pods the same requirements.
type classifier struct {
	question *question
	// common is the restrictions that every pod has.
	common []*framework.NodeRestriction

	bySignature  map[filterSignature]interned
	requests     [][]request
	classes      map[string]*podClass
	requirements map[string]*podRequirements
}

type filterSignature struct {
	filter int
	framework.Signature
}

// interned is the one constraint that stands for all with its signature.
type interned struct {
	constraint framework.Constraint
	id         int
	perPod     bool
}

// podConstraints is what the rules said of one pod.
type podConstraints struct {
	list []framework.Constraint
	// filters has the index of each constraint's filter.
	filters  []int
	interned []interned
	requests int
}

func newPodConstraints() *podConstraints {
	const usual = 8
	return &podConstraints{list: make([]framework.Constraint, 0, usual), filters: make([]int, 0, usual), interned: make([]interned, 0, usual)}
}

// classify runs the filters over the question's pods.
func (q *question) classify(all []framework.Filter, common []*framework.NodeRestriction) error {
	rules := make([]framework.Rule, 0, len(all))
	specOnly := true
	for _, filter := range all {
		if rule := filter.PreFilter(q.cycle); q.cycle.Err != nil {
			return q.cycle.Err
		} else if rule != nil {
			_, ok := filter.(framework.SpecOnly)
			rules, specOnly = append(rules, rule), specOnly && ok
		}
	}
	withVolumes := 0 // each such spec is likely to have signatures of its own
	for _, spec := range q.cycle.Specs {
		withVolumes += min(len(spec.GetVolumes()), 1)
	}
	c := &classifier{
		question: q, common: common, bySignature: make(map[filterSignature]interned, withVolumes),
		classes: map[string]*podClass{}, requirements: make(map[string]*podRequirements, withVolumes),
	}
	pods := q.cycle.Pods
	q.pods = make([]*podRequirements, len(pods))
	current, previous := newPodConstraints(), newPodConstraints()
	for i, pod := range pods {
		same := i > 0 && specOnly && pod.Spec == pods[i-1].Spec
		if !same {
			current.gather(rules, pod)
			sameRequests := i > 0 && (pod.Spec == pods[i-1].Spec || maps.Equal(pod.Spec.GetRequests(), pods[i-1].Spec.GetRequests()))
			same = sameRequests && slices.Equal(current.list, previous.list)
			current.requests = previous.requests
			if !sameRequests {
				current.requests = c.requestsID(pod.Spec)
			}
		}
		if same {
			q.pods[i] = q.pods[i-1]
		} else {
			c.intern(current, previous)
			q.pods[i] = c.requirementsOf(current)
			current, previous = previous, current
		}
		if len(q.classes) > maxClasses {
			return fmt.Errorf("the pods have more than the limit of %d different shapes", maxClasses)
		}
		q.pods[i].class.count++
		q.pods[i].class.Left++
	}
	return q.cycle.Err
}

func (p *podConstraints) gather(rules []framework.Rule, pod *workload.Pod) {
	p.list, p.filters = p.list[:0], p.filters[:0]
	for filter, rule := range rules {
		p.list = rule(p.list, pod)
		for len(p.filters) < len(p.list) {
			p.filters = append(p.filters, filter)
		}
	}
}

func (c *classifier) requestsID(spec *pb.PodSpec) int {
	requests := requestsOf(spec)
	if i := slices.IndexFunc(c.requests, func(known []request) bool { return slices.Equal(known, requests) }); i >= 0 {
		return i
	}
	c.requests = append(c.requests, requests)
	return len(c.requests) - 1
}

var podSlot = request{name: "pods", handle: unique.Make("pods"), amount: 1}

// requestsOf returns what a pod takes of each resource, by name after the pod itself.
func requestsOf(spec *pb.PodSpec) []request {
	requests := append(make([]request, 0, len(spec.GetRequests())+1), podSlot)
	for name, amount := range spec.GetRequests() {
		if amount > 0 && name != podSlot.name {
			requests = append(requests, request{name: name, handle: unique.Make(name), amount: amount})
		}
	}
	slices.SortFunc(requests[1:], func(a, b request) int { return strings.Compare(a.name, b.name) })
	return requests
}

func (c *classifier) intern(pod, previous *podConstraints) {
	pod.interned = pod.interned[:0]
	for i, constraint := range pod.list {
		if i < len(previous.list) && constraint == previous.list[i] {
			pod.interned = append(pod.interned, previous.interned[i])
			continue
		}
		entry := interned{constraint, len(c.question.constraints), true}
		if signer, ok := constraint.(framework.Signer); ok {
			key := filterSignature{pod.filters[i], signer.Signature()}
			if known, ok := c.bySignature[key]; ok {
				pod.interned = append(pod.interned, known)
				continue
			}
			entry.perPod = key.PerPod
			c.bySignature[key] = entry
		}
		pod.interned, c.question.constraints = append(pod.interned, entry), append(c.question.constraints, constraint)
	}
}

// key identifies a pod's class, or with perPod all of its requirements.
func (p *podConstraints) key(buffer []byte, perPod bool) []byte {
	buffer = binary.AppendUvarint(buffer[:0], uint64(p.requests))
	for _, entry := range p.interned {
		if perPod || !entry.perPod {
			buffer = binary.AppendUvarint(buffer, uint64(entry.id))
		}
	}
	return buffer
}

func (c *classifier) requirementsOf(constraints *podConstraints) *podRequirements {
	var buffer [64]byte
	if p := c.requirements[string(constraints.key(buffer[:], true))]; p != nil {
		return p
	}
	class := c.classes[string(constraints.key(buffer[:], false))]
	if class == nil {
		class = c.newClass(constraints)
		c.classes[string(constraints.key(buffer[:], false))] = class
	}

	p := &podRequirements{class: class, checks: slices.Clip(class.dynamic)}
	for _, entry := range constraints.interned {
		if r, ok := entry.constraint.(*framework.NodeRestriction); ok && entry.perPod {
			p.restrictions = append(p.restrictions, r)
		} else if entry.perPod {
			p.checks = append(p.checks, entry.constraint)
		}
	}
	if len(p.restrictions) > 0 {
		p.within = intersect(p.restrictions[0].Nodes, p.restrictions[1:])
	}
	p.reservers, p.bindOrder = implementing[framework.Reserver](p.checks), implementing[framework.BindOrder](p.checks)
	c.requirements[string(constraints.key(buffer[:], true))] = p
	return p
}

func (c *classifier) newClass(constraints *podConstraints) *podClass {
	q := c.question
	class := &podClass{PodClass: framework.PodClass{Index: len(q.classes)}, requests: slices.Clone(c.requests[constraints.requests]), restrictions: slices.Clip(c.common)}
	q.classes = append(q.classes, class)
	class.locateResources(q.snapshot.pods)
	all := make([]framework.Constraint, 0, len(constraints.interned))
	for _, entry := range constraints.interned {
		if entry.perPod {
			continue
		}
		all = append(all, entry.constraint)
		switch constraint := entry.constraint.(type) {
		case *framework.NodeRestriction:
			class.restrictions = append(class.restrictions, constraint)
		case framework.Reserver:
			class.dynamic = append(class.dynamic, entry.constraint)
		default:
			class.static = append(class.static, constraint)
		}
	}
	class.allowed = intersect(q.snapshot.State().AllNodes(), class.restrictions)
	class.bounders, class.balancers = implementing[framework.Bounder](all), implementing[framework.Balancer](all)
	class.liveBounders, class.consumers = implementing[framework.LiveBounder](all), implementing[framework.Consumer](all)
	for _, constraint := range implementing[framework.InterPodConstraint](all) {
		constraint.Join(&class.PodClass)
	}
	return class
}

// implementing returns the constraints that implement an optional interface.
func implementing[T any](constraints []framework.Constraint) (found []T) {
	for _, c := range constraints {
		if t, ok := c.(T); ok {
			found = append(found, t)
		}
	}
	return found
}

func intersect(nodes *roaring.Bitmap, restrictions []*framework.NodeRestriction) *roaring.Bitmap {
	for _, r := range restrictions {
		nodes = roaring.And(nodes, r.Nodes)
	}
	return nodes
}
