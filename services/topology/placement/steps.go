package placement

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// maxStepsInSummary is how many steps a summary describes.
const maxStepsInSummary = 3

// PlaceSteps places the gangs of a manifest in turn, as the gang queue would. The answer
// fits only if each does, and otherwise explains the first that does not.
func (s *Snapshot) PlaceSteps(ctx context.Context, steps []workload.Step) (*Placement, error) {
	if len(steps) == 1 {
		return s.Place(ctx, steps[0].Gang, PlaceOptions{})
	}
	defer s.Checkpoint()()
	all := &Placement{Report: &pb.ClusterPlacement{Verdict: pb.Verdict_VERDICT_FITS}}
	var refusal *Placement
	var summaries []string
	// running has the nodes of the pods that earlier steps placed.
	running := map[podName]string{}
	for _, step := range steps {
		for _, pod := range step.Ended {
			s.Forget(&pod)
		}
		gang := step.Gang.Excerpt(func(_ *workload.Role, m *workload.Member) bool {
			m.Node = cmp.Or(running[nameOf(m)], m.Node)
			return true
		})
		answer, err := s.Place(ctx, gang, PlaceOptions{Unexplained: refusal != nil})
		if err != nil {
			return nil, err
		}
		answer.Report.NotEvaluated = append(answer.Report.NotEvaluated, s.claimsBoundEarlier(step)...)
		all.add(answer)
		if !answer.Fits() {
			if refusal == nil {
				refusal = answer
				refusal.name(step.Name)
			}
			continue
		}
		summaries = append(summaries, step.Name+" has "+answer.Report.Summary)
		for _, pin := range answer.Pins {
			running[nameOf(pin.Member)] = pin.Node
			s.pods.AssumeCreated(pin.Member.Pod, pin.Node)
		}
	}
	if refusal != nil {
		report := refusal.Report
		report.NotEvaluated, report.Warnings = all.Report.NotEvaluated, all.Report.Warnings
		if len(summaries) > 0 {
			report.Warnings = append(report.Warnings, fmt.Sprintf("%d of the manifest's %d gangs would start all the same: %s", len(summaries), len(steps), summarize(summaries)))
		}
		return refusal, nil
	}
	all.sortPins()
	all.Report.Summary = fmt.Sprintf("%s in %d gangs: %s", plural(len(all.Pins), "pod"), len(steps), summarize(summaries))
	nodes := make([]string, len(all.Pins))
	for i, pin := range all.Pins {
		nodes[i] = pin.Node
	}
	all.Report.Domain = NarrowestDomain(s.State(), s.tree, nodes)
	return all, nil
}

// claimsBoundEarlier names, as not evaluated, the unbound claims that a step shares with pods that have ended by then.
func (s *Snapshot) claimsBoundEarlier(step workload.Step) (lines []string) {
	earlier, shared := sets.New[fact.Key](), sets.New[string]()
	claimKey := func(pod *workload.Pod, volume *pb.PodVolume) fact.Key {
		return fact.Key{Kind: pb.Kind_KIND_PERSISTENT_VOLUME_CLAIM, Namespace: pod.Namespace, Name: volume.GetClaim()}
	}
	for _, pod := range step.Ended {
		for _, volume := range pod.Spec.GetVolumes() {
			if key := claimKey(&pod, volume); key.Name != "" && !s.State().Get(key).GetPersistentVolumeClaim().GetBound() {
				earlier.Insert(key)
			}
		}
	}
	for _, role := range step.Gang.Roles {
		for _, m := range role.Members {
			for _, volume := range m.Spec.GetVolumes() {
				if key := claimKey(&m.Pod, volume); earlier.Has(key) {
					shared.Insert(key.Namespace + "/" + key.Name)
				}
			}
		}
	}
	for _, claim := range sets.List(shared) {
		lines = append(lines, "the volume that an earlier stage will bind to the claim "+claim+", which may tie later stages to its node or zone")
	}
	return lines
}

type podName struct{ namespace, name string }

func nameOf(m *workload.Member) podName { return podName{m.Namespace, m.Name} }

func summarize(summaries []string) string {
	if more := len(summaries) - maxStepsInSummary; more > 0 {
		summaries = append(summaries[:maxStepsInSummary:maxStepsInSummary], fmt.Sprintf("and %d more", more))
	}
	return strings.Join(summaries, "; ")
}

// add takes in the answer for one step.
func (p *Placement) add(step *Placement) {
	union := func(a, b []string) []string {
		return append(a, slices.DeleteFunc(slices.Clone(b), func(line string) bool { return slices.Contains(a, line) })...)
	}
	r := p.Report
	r.NotEvaluated, r.Warnings = union(r.NotEvaluated, step.Report.NotEvaluated), union(r.Warnings, step.Report.Warnings)
	r.PreferenceMissed, r.WaitingPods = r.PreferenceMissed || step.Report.PreferenceMissed, r.WaitingPods+step.Report.WaitingPods
	p.Pins, p.tier, p.spare = append(p.Pins, step.Pins...), max(p.tier, step.tier), p.spare+step.spare
}

// name says in a refusal which gang it is about.
func (p *Placement) name(gang string) {
	p.Report.Summary = "for " + gang + ", " + p.Report.Summary
	for _, shortfall := range p.Report.Shortfalls {
		shortfall.Message = "for " + gang + ", " + shortfall.Message
	}
}

// sortPins gathers the pins of each role, which several steps may have, and orders them by rank.
func (p *Placement) sortPins() {
	order := map[string]int{}
	for _, pin := range p.Pins {
		if _, seen := order[pin.Role]; !seen {
			order[pin.Role] = len(order)
		}
	}
	slices.SortStableFunc(p.Pins, func(a, b Pin) int { return cmp.Or(order[a.Role]-order[b.Role], a.Member.Rank-b.Member.Rank) })
}
