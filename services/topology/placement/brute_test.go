package placement_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/workload"
)

func TestPlaceAgreesWithBruteForce(t *testing.T) {
	fits := 0
	const rounds = 4000
	for seed := range uint64(rounds) {
		rng := rand.New(rand.NewPCG(seed, 0))
		text := randomScenario(rng)
		w := newWorld(text)
		got := w.place(t)
		fail := func(format string, args ...any) {
			t.Helper()
			t.Fatalf("seed %d: %s\n%s\n%s", seed, fmt.Sprintf(format, args...), text, render(got))
		}

		o := newOracle(w)
		best := o.lowestTier(0)
		switch {
		case got.Report.Verdict == pb.Verdict_VERDICT_GAVE_UP:
			fail("gave up")
		case got.Fits() != (best < math.MaxInt):
			fail("brute force says that the lowest tier is %d", best)
		case got.Fits():
			fits++
			o.assign(got.Pins)
			if !o.valid() {
				fail("the placement breaks a rule")
			}
			if o.tier() != best && len(got.Pins) > 0 {
				fail("placed in tier %d, but tier %d holds it", o.tier(), best)
			}
		}

		rng.Shuffle(len(w.facts), func(i, j int) { w.facts[i], w.facts[j] = w.facts[j], w.facts[i] })
		again := w.place(t)
		if !slices.Equal(again.Pins, got.Pins) || !proto.Equal(again.Report, got.Report) {
			fail("with the facts in another order:\n%s", render(again))
		}
		if capacity, _ := w.snapshot().Capacity(t.Context(), &w.gang); (capacity.Gangs > 0) != got.Fits() && len(o.open) > 0 {
			fail("capacity is %d", capacity.Gangs)
		}
	}
	if fits < rounds/4 || fits > rounds*3/4 {
		t.Errorf("%d of %d gangs fit, so the scenarios test one answer too little", fits, rounds)
	}
}

// randomScenario has at most 6 nodes and 5 pods to place.
func randomScenario(rng *rand.Rand) string {
	var b strings.Builder
	pick := func(options ...string) string { return options[rng.IntN(len(options))] }
	sometimes := func(oneIn int, option string) string {
		if rng.IntN(oneIn) > 0 {
			return ""
		}
		return " " + option
	}
	nodes := 3 + rng.IntN(4)
	node := func() string { return fmt.Sprint("n", rng.IntN(nodes)) }
	term := func() string { return pick("a", "b") + "/" + pick("host", "rack", "zone") }
	level := func() string { return pick("block", "rack", "rack", "host", "zone") }

	b.WriteString("class local\n")
	for i := range nodes {
		place := fmt.Sprintf("block=%s rack=%s", pick("x", "x", "y"), pick("r", "s"))
		if i > 0 && rng.IntN(12) == 0 {
			place = ""
		}
		fmt.Fprintf(&b, "node n%d %s zone=%s pool=%s gpu=%s cpu=%s%s\n", i, place, pick("1", "2"), pick("p", "p", "q"),
			pick("4", "8", "8"), pick("4", "8"), sometimes(10, "taint=t"))
	}
	for i := range rng.IntN(3) {
		fmt.Fprintf(&b, "pod old%d node=%s app=%s gpu=%s%s%s\n", i, node(), pick("a", "b", "c"), pick("0", "2", "4"), sometimes(4, "port=1"), sometimes(6, "anti="+term()))
	}
	for i := range 5 {
		fmt.Fprintf(&b, "volume free%d class=local host=%s\n", i, node())
	}
	fmt.Fprintf(&b, "volume shared\ngang%s\n", sometimes(3, "require="+pick("block", "block", "rack", "zone")))
	for role, left := 0, 1+rng.IntN(5); left > 0; role++ {
		pods := 1 + rng.IntN(left)
		left -= pods
		volumes := sometimes(3, pick(fmt.Sprint("claims=data", role), fmt.Sprint("claims=data", role), "class=local", "claim=shared"))
		for rank := range pods {
			fmt.Fprintf(&b, "volume data%d-%d %s\n", role, rank, pick("host="+node(), "host="+node()+","+node(), "zone="+pick("1", "2"), ""))
		}
		survivor := ""
		if volumes == "" {
			survivor = sometimes(6, "at="+node())
		}
		fmt.Fprintf(&b, "role r%d pods=%d app=%s gpu=%s cpu=%s%s%s%s%s%s%s%s%s%s\n", role, pods, pick("a", "b"), pick("0", "2", "3", "4", "5"), pick("0", "1", "3"),
			sometimes(5, "pool=p"), sometimes(6, "port=1"), sometimes(6, "anti="+term()), sometimes(8, "near="+term()), sometimes(6, "spread="+term()),
			sometimes(4, "require="+level()), sometimes(4, "slice=2 slice-require="+level()), volumes, survivor)
	}
	return b.String()
}

// oracle judges an assignment by a plain reading of the rules.
type oracle struct {
	*world
	nodes []*pb.Fact
	// pods is those that exist, followed by the members; open is the members that need a node.
	pods, members, open []*oraclePod
}

type oraclePod struct {
	workload.Pod
	node   *pb.Fact
	member *workload.Member
	role   *workload.Role
}

func newOracle(w *world) *oracle {
	o := &oracle{world: w}
	for _, f := range w.facts {
		if f.GetNode() != nil {
			o.nodes = append(o.nodes, f)
		} else if f.GetPod() != nil {
			o.pods = append(o.pods, &oraclePod{Pod: workload.PodOf(f), node: o.find(f.GetPod().NodeName)})
		}
	}
	for i := range w.gang.Roles {
		role := &w.gang.Roles[i]
		for j := range role.Members {
			s := &oraclePod{role.Members[j].Pod, o.find(role.Members[j].Node), &role.Members[j], role}
			o.pods, o.members = append(o.pods, s), append(o.members, s)
			if s.node == nil {
				o.open = append(o.open, s)
			}
		}
	}
	return o
}

func (o *oracle) find(name string) *pb.Fact {
	if i := slices.IndexFunc(o.facts, func(f *pb.Fact) bool { return f.Key.Name == name }); i >= 0 {
		return o.facts[i]
	}
	return nil
}

func (o *oracle) assign(pins []placement.Pin) {
	for _, pin := range pins {
		o.open[slices.IndexFunc(o.open, func(s *oraclePod) bool { return s.member == pin.Member })].node = o.find(pin.Node)
	}
}

// lowestTier tries every node for each open member from the i-th on.
func (o *oracle) lowestTier(i int) int {
	best := math.MaxInt
	if i == len(o.open) {
		if o.valid() {
			return o.tier()
		}
		return best
	}
	for _, node := range o.nodes {
		if o.open[i].node = node; o.fitsNode(o.open[i]) {
			best = min(best, o.lowestTier(i+1))
		}
	}
	o.open[i].node = nil
	return best
}

func (o *oracle) tier() int {
	for tier, level := range []string{hostname, "rack", "block"} {
		if together(o.members, level) {
			return tier
		}
	}
	return 3
}

func together(pods []*oraclePod, level string) bool {
	path := func(s *oraclePod) string {
		if level == "rack" {
			return s.node.Labels["block"] + s.node.Labels["rack"]
		}
		return s.node.Labels[level]
	}
	return level == "" || !slices.ContainsFunc(pods, func(s *oraclePod) bool { return path(s) == "" || path(s) != path(pods[0]) })
}

func where(pods []*oraclePod, keep func(*oraclePod) bool) []*oraclePod {
	return slices.DeleteFunc(slices.Clone(pods), func(s *oraclePod) bool { return s.node == nil || !keep(s) })
}

func selects(spec *pb.PodSpec, node *pb.Fact) bool {
	return spec.NodeSelector["pool"] == "" || spec.NodeSelector["pool"] == node.Labels["pool"]
}

func reaches(pv *pb.Fact, node *pb.Fact) bool {
	for _, term := range pv.GetPersistentVolume().NodeAffinity.GetTerms() {
		return slices.Contains(term.MatchExpressions[0].Values, node.Labels[term.MatchExpressions[0].Key])
	}
	return true
}

func picked(selector *pb.LabelSelector, s *oraclePod) bool {
	return selector.MatchLabels["app"] == s.Labels["app"]
}

func sameDomain(a, b *oraclePod, key string) bool {
	return a.node.Labels[key] != "" && a.node.Labels[key] == b.node.Labels[key]
}

// fitsNode applies the rules that more pods can only break.
func (o *oracle) fitsNode(s *oraclePod) bool {
	here := where(o.pods, func(other *oraclePod) bool { return other.node == s.node })
	for resource, amount := range s.Spec.Requests {
		var sum int64
		for _, other := range here {
			sum += other.Spec.Requests[resource]
		}
		if amount > 0 && sum > s.node.GetNode().Allocatable[resource] {
			return false
		}
	}
	if len(s.node.GetNode().Taints) > 0 || !selects(s.Spec, s.node) ||
		len(s.Spec.HostPorts) > 0 && len(where(here, func(other *oraclePod) bool { return len(other.Spec.HostPorts) > 0 })) > 1 {
		return false
	}
	repels := func(a, b *oraclePod) bool {
		return slices.ContainsFunc(a.Spec.PodAntiAffinity, func(t *pb.PodAffinityTerm) bool { return picked(t.Selector, b) && sameDomain(a, b, t.TopologyKey) })
	}
	return o.hasVolume(s, here) && len(where(o.pods, func(other *oraclePod) bool { return other != s && (repels(s, other) || repels(other, s)) })) == 0
}

func (o *oracle) hasVolume(s *oraclePod, here []*oraclePod) bool {
	if len(s.Spec.Volumes) == 0 {
		return true
	}
	claim := s.Spec.Volumes[0].GetClaim()
	same := func(other *oraclePod) bool {
		return len(other.Spec.Volumes) > 0 && other.Spec.Volumes[0].GetClaim() == claim
	}
	if claim != "" {
		return reaches(o.find("pv-"+claim), s.node) && together(where(o.pods, same), hostname)
	}
	free := 0
	for _, f := range o.facts {
		if f.GetPersistentVolume().GetPhase() == "Available" && reaches(f, s.node) {
			free++
		}
	}
	return len(where(here, same)) <= free
}

func (o *oracle) valid() bool {
	for _, s := range o.open {
		role := where(o.members, func(other *oraclePod) bool { return other.role == s.role })
		if !o.fitsNode(s) || !o.spreadHolds(s) || !together(o.members, o.gang.Required.Name) || !together(role, s.role.Required.Name) {
			return false
		}
		for _, slice := range s.role.Slices {
			if !together(where(role, func(other *oraclePod) bool { return other.member.Rank/slice.Size == s.member.Rank/slice.Size }), slice.Required.Name) {
				return false
			}
		}
	}
	return o.binds(where(o.pods, func(s *oraclePod) bool { return !slices.Contains(o.open, s) }), o.open)
}

func (o *oracle) spreadHolds(s *oraclePod) bool {
	for _, c := range s.Spec.Spread {
		counts, lowest := map[string]int{}, math.MaxInt
		for _, node := range o.nodes {
			if value, ok := node.Labels[c.TopologyKey]; ok && selects(s.Spec, node) {
				counts[value] += len(where(o.pods, func(other *oraclePod) bool { return other.node == node && picked(c.Selector, other) }))
			}
		}
		for _, n := range counts {
			lowest = min(lowest, n)
		}
		if value, ok := s.node.Labels[c.TopologyKey]; !ok || counts[value]-lowest > int(c.MaxSkew) {
			return false
		}
	}
	return true
}

// binds reports whether the waiting pods get past their affinities. A pod goes as
// the first of its kind only when no other pod can go.
func (o *oracle) binds(bound, waiting []*oraclePod) bool {
	for _, asFirst := range []bool{false, true} {
		for i, s := range waiting {
			if slices.ContainsFunc(s.Spec.PodAffinity, func(t *pb.PodAffinityTerm) bool {
				kin := where(bound, func(other *oraclePod) bool {
					return picked(t.Selector, other) && other.node.Labels[t.TopologyKey] != ""
				})
				first := asFirst && len(kin) == 0 && picked(t.Selector, s) && s.node.Labels[t.TopologyKey] != ""
				return !first && !slices.ContainsFunc(kin, func(other *oraclePod) bool { return sameDomain(s, other, t.TopologyKey) })
			}) {
				continue
			}
			return o.binds(append(slices.Clone(bound), s), slices.Delete(slices.Clone(waiting), i, i+1))
		}
	}
	return len(waiting) == 0
}
