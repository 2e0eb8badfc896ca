package workload

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/types"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// Step is one gang of a manifest, or one stage of it.
type Step struct {
	// Name says which, for a message.
	Name string
	// Gang may have members that an earlier step has placed, and that still run.
	Gang *Gang
	// Ended is the pods of earlier steps that have completed by now.
	Ended []Pod
}

// expander makes a manifest's pods for one cluster, or for none, and sorts them into steps.
type expander struct {
	*Manifest
	objects *Objects
	// gangs is in the order of the file.
	gangs      []*plannedGang
	byIdentity map[Identity]*plannedGang
}

// plannedGang is the pods of a manifest that are one gang.
type plannedGang struct {
	Identity
	pods []*plannedPod
	// source is the workload of its first pod, and plan what was read there. Mixed is true if other workloads have pods in it too.
	source *workloadObject
	plan   *plan
	mixed  bool
}

// plannedStep is a step with what decides its turn.
type plannedStep struct {
	Step
	gang     *plannedGang
	gated    bool
	priority int32
	// completed counts the roles that must complete first.
	completed int
	// needed is as many of its pods as start it.
	needed []*pb.Fact
}

func (f *manifestFile) expand(state *model.State) (*Manifest, error) {
	e := &expander{
		Manifest:   &Manifest{file: f, Claims: slices.Clip(f.claims)},
		objects:    &Objects{state: state, declared: map[fact.Key]*pb.Fact{}, plans: map[string]*plan{}},
		byIdentity: map[Identity]*plannedGang{},
	}
	if err := e.makePods(); err != nil {
		return nil, err
	}
	var steps, largest []*plannedStep
	for _, g := range e.gangs {
		stages, err := e.stagesOf(g)
		if err != nil && g.mixed {
			return nil, fmt.Errorf("%s: %w", f.name, err)
		} else if err != nil {
			return nil, g.source.Errorf("%w", err)
		}
		steps = append(steps, stages...)
		largest = append(largest, slices.MaxFunc(stages, func(a, b *plannedStep) int { return a.Gang.Size() - b.Gang.Size() }))
	}
	if len(f.skipped) > 0 {
		addNote(&e.NotEvaluated, "the manifest's "+f.skippedKinds())
	}
	largest = concurrent(largest)
	e.checkQuotas(largest, steps)
	e.Gang, e.First = merge(largest), e.gangs[0].Identity
	if err := e.Gang.Check(); err != nil {
		return nil, fmt.Errorf("%s: %w", f.name, err)
	}
	e.order(steps)
	e.inputs = e.objects.inputs()
	return e.Manifest, nil
}

func (e *expander) makePods() error {
	for _, other := range e.file.others {
		other = proto.CloneOf(other)
		e.objects.declare(other, other.Key.Kind.String())
	}
	made, namesakes := newLimits(), map[types.NamespacedName]int{}
	for _, w := range e.file.workloads {
		namesakes[w.namespacedName()]++
	}
	for i := range e.file.workloads {
		source := &e.file.workloads[i]
		object := proto.CloneOf(source.fact)
		e.objects.declare(object, source.adapter.gvk.String())
		p, err := (&podMaker{limits: made, objects: e.objects, sharesName: namesakes[source.namespacedName()] > 1}).run(source.adapter, object)
		if err == nil && len(p.pods) == 0 {
			err = errors.New("it asks for no pods")
		}
		if err != nil {
			return source.Errorf("%w", err)
		}
		e.objects.plans[object.Uid], e.Claims = p, append(e.Claims, p.claims...)
		p.noteQueue(object.Labels)
		addNote(&e.UnknownPriorityClasses, p.unknownClasses...)
		if source.adapter == podAdapter { // a pod that exists is asked about as it is
			p.pods[0].Uid = source.fact.Uid
		}
		addNote(&e.NotEvaluated, p.manifestNotEvaluated...)
		var g *plannedGang
		for _, pod := range p.pods {
			if !pod.likePrevious {
				g = e.gangOf(pod, source, p)
			}
			g.pods, g.mixed = append(g.pods, pod), g.mixed || source != g.source
		}
	}
	return nil
}

// gangOf returns the gang that a pod belongs in, which it adds if the pod is the first.
func (e *expander) gangOf(pod *plannedPod, source *workloadObject, p *plan) *plannedGang {
	id := e.objects.Identify(pod.Fact)
	if id.Kind == KindPod && !gate.Closed(pod.Fact) { // no gate sorts these into gangs
		id = Identity{Kind: KindNamed, Name: "pods", Namespace: e.file.namespace}
	}
	g := e.byIdentity[id]
	if g == nil {
		g = &plannedGang{Identity: id, source: source, plan: p}
		e.byIdentity[id], e.gangs = g, append(e.gangs, g)
	}
	return g
}

// stagesOf returns a step for each stage of a gang.
func (e *expander) stagesOf(g *plannedGang) (steps []*plannedStep, err error) {
	var firsts []*plannedPod
	for _, pod := range g.pods {
		if !slices.ContainsFunc(firsts, func(first *plannedPod) bool { return slices.Equal(first.completed, pod.completed) }) {
			firsts = append(firsts, pod)
		}
	}
	slices.SortStableFunc(firsts, func(a, b *plannedPod) int { return len(a.completed) - len(b.completed) })
	for _, first := range firsts {
		hasEnded := func(pod *plannedPod) bool {
			return len(first.completed) > 0 && slices.Contains(first.completed, pod.Labels[replicatedJobKey])
		}
		isEarlier := func(pod *plannedPod) bool {
			return !slices.ContainsFunc(pod.completed, func(role string) bool { return !slices.Contains(first.completed, role) })
		}
		pods := make([]*pb.Fact, 0, len(g.pods))
		for _, pod := range g.pods {
			if isEarlier(pod) && !hasEnded(pod) {
				pods = append(pods, pod.Fact)
			}
		}
		step := &plannedStep{gang: g, gated: slices.ContainsFunc(pods, gate.Closed), completed: len(first.completed)}
		if err := e.read(step, pods); err != nil {
			return nil, err
		}
		if len(firsts) > 1 {
			step.Name = fmt.Sprintf("the stage %s of %s", roleOf(first.Fact), step.Name)
		}
		for i := 0; len(first.completed) > 0 && i < len(g.plan.pods); i++ {
			if hasEnded(g.plan.pods[i]) {
				step.Ended = append(step.Ended, PodOf(g.plan.pods[i].Fact))
			}
		}
		steps = append(steps, step)
	}
	return steps, nil
}

// read fills in a step, just as the gang queue reads a gang.
func (e *expander) read(step *plannedStep, pods []*pb.Fact) error {
	g, bare := step.gang, step.gang.source.adapter == podAdapter
	group := e.objects.Group(g.Identity, pods)
	gang, segmented, err := group.layOut()
	if err = cmp.Or(err, group.Err); err != nil {
		return err
	}
	step.Name, step.Gang, step.priority = g.Name, gang, pods[0].GetPod().Spec.Priority
	for i := range gang.Roles {
		role := &gang.Roles[i]
		// The gate lets the last slice be short, as KAI does. Kueue and Volcano refuse that.
		uneven := len(role.Slices) > 0 && len(role.Members)%role.Slices[0].Size != 0 && !segmented.Has(role.Name) && !bare
		if role.Name == DefaultRole && !g.mixed && !bare {
			role.Name = g.source.fact.Key.Name
		}
		if uneven {
			problem := fmt.Sprintf("role %q: slice size %d does not divide its %d pods", role.Name, role.Slices[0].Size, len(role.Members))
			if !step.gated {
				return errors.New(problem)
			}
			addNote(&e.Warnings, problem)
		}
		step.priority = max(step.priority, role.Members[0].Spec.Priority)
	}

	addNote(&e.NotEvaluated, group.NotEvaluated...)
	addNote(&e.Warnings, group.Warnings...)
	if group.UnseenOwner != "" {
		addNote(&e.NotEvaluated, group.UnseenOwner+", which is neither in the manifest nor in the cluster")
	}
	step.needed = pods[:min(group.Minimum, len(pods))]
	for _, p := range group.plans {
		addNote(&e.NotEvaluated, p.manifestNotEvaluated...)
	}
	e.warnOfMissingPods(g, group)
	return nil
}

// warnOfMissingPods says if a gang needs more pods to start than the manifest has.
func (e *expander) warnOfMissingPods(g *plannedGang, group *Group) {
	warn := func(needs, has int, format string, args ...any) {
		if needs > has {
			addNote(&e.Warnings, fmt.Sprintf(format, args...)+fmt.Sprintf(", but the answer is for the %d in the manifest", has))
		}
	}
	for _, p := range group.plans {
		warn(p.minimum, len(g.pods), "%s %s needs %d pods to start", g.Kind, g.Name, p.minimum)
	}
	stated, key := group.statedSize()
	warn(stated, len(g.pods), "%s is \"%d\"", key, stated)
	if g.Kind != "PodGroup" || len(group.roleMinimums) == 0 { // other kinds make the pods that their roles need
		return
	}
	sizes := map[string]int{}
	for _, pod := range g.pods {
		sizes[roleOf(pod.Fact)]++
	}
	for _, role := range slices.Sorted(maps.Keys(group.roleMinimums)) {
		needs := group.roleMinimums[role]
		warn(needs, sizes[role], "PodGroup %s needs %d pods of %.63q to start", g.Name, needs, role)
	}
}

// checkQuotas names, for each namespace, a ResourceQuota with too little left for the steps that run
// at once, or else for one of the others.
func (e *expander) checkQuotas(atOnce, all []*plannedStep) {
	needed, exceeded := map[string][]*pb.Fact{}, map[string]string{}
	for _, s := range atOnce {
		needed[s.gang.Namespace] = append(needed[s.gang.Namespace], s.needed...)
	}
	for namespace, pods := range needed {
		exceeded[namespace] = e.objects.exceededQuota(namespace, pods)
	}
	for _, s := range all {
		namespace := s.gang.Namespace
		if exceeded[namespace] == "" && len(all) > len(atOnce) {
			exceeded[namespace] = e.objects.exceededQuota(namespace, s.needed)
		}
		if quota := exceeded[namespace]; quota != "" {
			addNote(&e.NotEvaluated, "whether the pods can be created: "+quota)
		}
	}
}

// concurrent leaves out the gangs that have ended before another begins.
func concurrent(steps []*plannedStep) []*plannedStep {
	ended := map[string]bool{}
	for _, s := range steps {
		for _, pod := range s.Ended {
			ended[pod.Namespace+"/"+pod.Name] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(steps), func(s *plannedStep) bool {
		first := s.Gang.Roles[0].Members[0]
		return ended[first.Namespace+"/"+first.Name]
	})
}

// order sets the manifest's steps. The gate takes gangs one at a time, by priority and then by age. Nothing
// says in which order pods without the gate get nodes, so all that can start at once are placed together.
// Groups that each keep a domain to themselves are the exception, as one search could not take many of them.
func (e *expander) order(steps []*plannedStep) {
	slices.SortStableFunc(steps, func(a, b *plannedStep) int {
		return cmp.Or(a.completed-b.completed, cmp.Compare(b.priority, a.priority))
	})
	var together []*plannedStep
	for _, s := range steps {
		if !s.gated && s.completed == 0 && !s.gang.plan.exclusiveGangs {
			together = append(together, s)
		} else {
			e.Steps = append(e.Steps, s.Step)
		}
	}
	switch len(together) {
	case 0:
	case len(steps):
		e.Steps = []Step{{Name: together[0].Name, Gang: e.Gang}}
	default:
		e.Steps = slices.Insert(e.Steps, 0, Step{Name: together[0].Name, Gang: merge(together)})
	}
}
