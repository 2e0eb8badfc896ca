package hypernodes

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/util/sets"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/plan"
)

// check reports what is wrong with a foreign HyperNode although the API server admits it.
func (p *Publisher) check(name string) (out plan.Output) {
	if !p.domains.Foreign(name) {
		return out
	}
	object := p.object(name)
	spec := specOf(object)

	var invalid, unknown, misplaced, shared []string
	for i, m := range spec.GetMembers() {
		if fault := memberFault(m); fault != "" {
			invalid = append(invalid, fmt.Sprintf("members[%d] %s", i, fault))
		}
	}
	for m := range domains.ExactMembers(spec) {
		if !m.IsChild() {
			if p.state.Node(m.Name) == nil {
				unknown = append(unknown, "node "+m.Name)
			}
			continue
		}
		if below := p.object(m.Name); below == nil {
			unknown = append(unknown, "HyperNode "+m.Name)
		} else if specOf(below).GetTier() >= spec.Tier {
			misplaced = append(misplaced, fmt.Sprintf("%s (tier %d)", m.Name, specOf(below).GetTier()))
		}
		for _, other := range sets.List(p.domains.ObservedParents(m)) {
			if other != name && p.domains.Foreign(other) {
				shared = append(shared, fmt.Sprintf("%s (also in %s)", m.Name, other))
			}
		}
	}

	if len(invalid) > 0 {
		out.Warn("InvalidMember", object, "%s", plan.List(invalid))
	}
	if len(unknown) > 0 { // no Event: machines come and go
		out.Report("UnknownMember", object.Key, "has members that do not exist: %s", plan.List(unknown))
	}
	if len(misplaced) > 0 {
		out.Warn("TierOrder", object, "is at tier %d, so its children must be lower: %s", spec.Tier, plan.List(misplaced))
	}
	if len(shared) > 0 {
		out.Warn("TwoParents", object, "has children with a second parent, which stalls Volcano's topology-aware jobs: %s", plan.List(shared))
	}
	if p.ownAncestor(name) {
		out.Warn("Cycle", object, "is its own ancestor, which stalls Volcano's topology-aware jobs")
	}
	return out
}

func memberFault(m *pb.Member) string {
	const onlyByName = "but the scheduler follows HyperNode members only by exactMatch"
	isChild := m.Type == pb.MemberType_MEMBER_TYPE_HYPER_NODE
	switch s := m.Selector.(type) {
	case nil:
		return "has no selector"
	case *pb.Member_Pattern:
		if isChild {
			return fmt.Sprintf("has regexMatch %q, %s", s.Pattern, onlyByName)
		}
		if _, err := regexp.Compile(s.Pattern); err != nil {
			return fmt.Sprintf("has an invalid regexMatch: %v", err)
		}
	case *pb.Member_Labels:
		if isChild {
			return "has a labelMatch, " + onlyByName
		}
		if selector, err := model.Selector(s.Labels); err != nil {
			return fmt.Sprintf("has an invalid labelMatch: %v", err)
		} else if selector.Empty() {
			return "has an empty labelMatch, which selects nothing"
		}
	}
	return ""
}

func (p *Publisher) ownAncestor(name string) bool {
	seen := sets.New[string]()
	for next := []string{name}; len(next) > 0; next = next[1:] {
		for parent := range p.domains.ObservedParents(domains.ChildMember(next[0])) {
			if !seen.Has(parent) {
				seen.Insert(parent)
				next = append(next, parent)
			}
		}
	}
	return seen.Has(name)
}

type namedTier struct {
	name string
	tier int64
}

type tierCounts map[namedTier]int

func (t tierCounts) add(spec *pb.HyperNodeSpec, n int) {
	if spec.GetTierName() == "" {
		return
	}
	key := namedTier{spec.TierName, spec.Tier}
	t[key] += n
	if t[key] == 0 {
		delete(t, key)
	}
}

func (t tierCounts) check() (out plan.Output) {
	tiers := map[string][]int64{}
	for named := range t {
		tiers[named.name] = append(tiers[named.name], named.tier)
	}
	for _, name := range slices.Sorted(maps.Keys(tiers)) {
		var numbers []string
		for _, tier := range slices.Sorted(slices.Values(tiers[name])) {
			numbers = append(numbers, strconv.FormatInt(tier, 10))
		}
		if len(numbers) > 1 {
			out.Report("TierNameConflict", nil, "tierName %s is used on tiers %s, so Volcano cannot resolve it in highestTierName", name, plan.List(numbers))
		}
	}
	return out
}
