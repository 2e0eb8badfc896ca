package disruption

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/running"
)

// budget limits how many of some pods one plan evicts. It is a PodDisruptionBudget, or the
// pods that an elastic workload can spare.
type budget struct {
	// fact is nil for an elastic workload's.
	fact     *pb.Fact
	selector labels.Selector
	// left is what the plan has not yet spent.
	left int
	// ready counts the selected pods that are ready. It is negative until it is needed.
	ready int
	// candidates is those that it charges.
	candidates []*candidate
}

// charge is what some evictions take from one budget.
type charge struct {
	budget *budget
	pods   int
}

// budgets applies PodDisruptionBudgets as the Eviction API does.
type budgets struct {
	state       *model.State
	byNamespace map[string]*namespaceBudgets
}

// namespaceBudgets finds the budgets that may select a pod without trying each.
type namespaceBudgets struct {
	byLabel map[[2]string][]*budget
	others  []*budget
}

func newBudgets(state *model.State) *budgets {
	b := &budgets{state, map[string]*namespaceBudgets{}}
	for f := range state.All(pb.Kind_KIND_POD_DISRUPTION_BUDGET) {
		body := f.GetPodDisruptionBudget()
		selector, err := model.Selector(body.GetSelector())
		if err != nil { // the Eviction API skips it too
			continue
		}
		in := b.byNamespace[f.Key.Namespace]
		if in == nil {
			in = &namespaceBudgets{byLabel: map[[2]string][]*budget{}}
			b.byNamespace[f.Key.Namespace] = in
		}
		in.add(&budget{fact: f, selector: selector, left: int(body.GetDisruptionsAllowed()), ready: -1})
	}
	return b
}

func (n *namespaceBudgets) add(b *budget) {
	for key, value := range b.fact.GetPodDisruptionBudget().GetSelector().GetMatchLabels() { // any one will do
		n.byLabel[[2]string{key, value}] = append(n.byLabel[[2]string{key, value}], b)
		return
	}
	n.others = append(n.others, b)
}

func (b *budgets) selecting(pod *pb.Fact) []*budget {
	in := b.byNamespace[pod.Key.Namespace]
	if in == nil {
		return nil
	}
	found := slices.Clone(in.others)
	for key, value := range pod.Labels {
		found = append(found, in.byLabel[[2]string{key, value}]...)
	}
	return slices.DeleteFunc(found, func(one *budget) bool { return !one.selector.Matches(labels.Set(pod.Labels)) })
}

// charges returns what evicting some pods takes from each budget, or why the API would refuse one whatever is left.
func (b *budgets) charges(pods []running.Pod) (charges []charge, refusal *pb.Blocker) {
	for _, pod := range pods {
		if body := pod.Fact.GetPod(); body.Phase == pb.PodPhase_POD_PHASE_PENDING || body.NodeName == "" {
			continue
		}
		switch selecting := b.selecting(pod.Fact); {
		case len(selecting) > 1:
			key := fact.KeyOf(pod.Fact)
			refusal = newBlocker(pb.BlockerType_BLOCKER_TYPE_BUDGET, key.String(), "is under %d PodDisruptionBudgets, so the Eviction API refuses it", len(selecting))
		case len(selecting) == 1 && !b.exempt(pod.Fact, selecting[0]):
			charges = addCharge(charges, charge{selecting[0], 1})
		}
	}
	return charges, refusal
}

func addCharge(charges []charge, c charge) []charge {
	if i := slices.IndexFunc(charges, func(old charge) bool { return old.budget == c.budget }); i >= 0 {
		charges[i].pods += c.pods
		return charges
	}
	return append(charges, c)
}

// exempt reports whether a pod is not ready, and may go for that reason. If the budget counts more
// healthy pods than are known to be ready, it may be counting this one, which is then not exempt.
func (b *budgets) exempt(pod *pb.Fact, one *budget) bool {
	if pod.GetPod().Ready {
		return false
	}
	if one.ready < 0 {
		one.ready = 0
		for f := range b.state.InNamespace(pb.Kind_KIND_POD, pod.Key.Namespace) {
			if f.GetPod().GetReady() && f.DeleteTime == nil && one.selector.Matches(labels.Set(f.Labels)) {
				one.ready++
			}
		}
	}
	body := one.fact.GetPodDisruptionBudget()
	healthy := body.DesiredHealthy > 0 && body.CurrentHealthy >= body.DesiredHealthy
	return (healthy || body.AlwaysAllowUnhealthy) && one.ready >= int(body.CurrentHealthy)
}

func affordable(charges []charge) bool {
	return !slices.ContainsFunc(charges, func(c charge) bool { return c.pods > c.budget.left })
}

// spend takes charges from their budgets (sign +1), or gives them back (-1).
func spend(charges []charge, sign int) {
	for _, c := range charges {
		c.budget.left -= sign * c.pods
	}
}

// overdrawn names the PodDisruptionBudgets that do not allow all of some evictions.
func overdrawn(candidates []*candidate) (blockers []*pb.Blocker) {
	var total []charge
	for _, c := range candidates {
		for _, one := range c.charges {
			total = addCharge(total, one)
		}
	}
	for _, c := range total {
		if allowed := int(c.budget.fact.GetPodDisruptionBudget().GetDisruptionsAllowed()); c.budget.fact != nil && c.pods > allowed {
			blockers = append(blockers, newBlocker(pb.BlockerType_BLOCKER_TYPE_BUDGET, fact.KeyOf(c.budget.fact).String(),
				"allows %s, and it would take %d", plural(allowed, "eviction"), c.pods))
		}
	}
	return blockers
}

func newBlocker(kind pb.BlockerType, subject, format string, args ...any) *pb.Blocker {
	return &pb.Blocker{Type: kind, Subject: subject, Message: subject + " " + fmt.Sprintf(format, args...)}
}
