package podgroups

import (
	"math"
	"slices"
	"strings"
	"testing"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func TestContentOfANewGroup(t *testing.T) {
	w := newWorld(
		replicaSet("rs", 3, annotated(minMemberKey, "3"), annotated("volcano.sh/sla-waiting-time", "1h"), annotated(preemptableKey, "false")),
		owner(pb.Kind_KIND_JOB, "j", 1, annotated(minMemberKey, "9"), annotated("volcano.sh/sla-waiting-time", "2h"), annotated("volcano.sh/extra", "j")),
		pod("a-done", ofReplicaSet("rs"), succeeded),
		pod("p", ofReplicaSet("rs"), reference("batch/v1", "Job", "j", "j", false),
			annotated(queueKey, "q1"), annotated(preemptableKey, "true"), annotated("volcano.sh/task-spec", "w"),
			annotated(minAvailableKey, "1"), annotated(maxUnavailableKey, "2"), labelled(cooldownKey, "5m"), labelled("app", "a"),
			asking("cpu", 500), asking("memory", 1<<30), asking(gpu, 2), asking("hugepages-2Mi", 2<<20), asking("ephemeral-storage", 0),
			asking("deviceclass.resource.kubernetes.io/fpga", 1), asking("kubernetes.io/other", 1),
			func(f *pb.Fact) {
				f.GetPod().Spec.PriorityClassName = "high"
				f.GetPod().Spec.Limits = map[string]int64{"cpu": 1000, gpu: 2, "hugepages-2Mi": 2 << 20}
			}),
	)
	equal(t, "group", &pb.PutPodGroup{
		Labels:      map[string]string{cooldownKey: "5m"},
		Annotations: map[string]string{"volcano.sh/sla-waiting-time": "1h", "volcano.sh/extra": "j", preemptableKey: "true", minAvailableKey: "1"},
		Owners: []*pb.PodGroupOwner{
			{ApiVersion: "apps/v1", Kind: "ReplicaSet", Name: "rs", Uid: "rs", Controller: new(true)},
			{ApiVersion: "batch/v1", Kind: "Job", Name: "j", Uid: "j", Controller: new(false)},
		},
		Spec: &pb.PodGroupSpec{MinMember: 3, Queue: "q1", PriorityClassName: "high", MinResources: map[string]int64{
			"count/pods": 3, "pods": 3, "cpu": 1500, "requests.cpu": 1500, "limits.cpu": 3000,
			"memory": 3 << 30, "requests.memory": 3 << 30, gpu: 6, "requests." + gpu: 6,
			"hugepages-2Mi": 6 << 20, "requests.hugepages-2Mi": 6 << 20, "ephemeral-storage": 0, "requests.ephemeral-storage": 0,
			"requests.deviceclass.resource.kubernetes.io/fpga": 3,
		}},
	}, w.written())

	equal(t, "group of a finished pod without a controller", &pb.PutPodGroup{
		Annotations: map[string]string{maxUnavailableKey: "2"},
		Owners:      []*pb.PodGroupOwner{{ApiVersion: "v1", Kind: "Pod", Name: "p", Uid: "p", Controller: new(true), BlockOwnerDeletion: new(true)}},
		Spec:        &pb.PodGroupSpec{MinMember: 1, MinResources: map[string]int64{"count/pods": 1}},
	}, newWorld(pod("p", succeeded, asking(gpu, 1), annotated(maxUnavailableKey, "2"), reference("a/v1", "B", "b", "b", false))).written())
}

func TestHugeGangsSaturate(t *testing.T) {
	got := minResources(pod("p", asking("memory", 1<<40)).GetPod(), math.MaxInt32)
	equal(t, "memory and pods", [2]int64{math.MaxInt64, math.MaxInt32}, [2]int64{got["memory"], got["pods"]})
	equal(t, "an empty gang", nil, minResources(pod("p").GetPod(), 0))
}

func TestAnnotations(t *testing.T) {
	type keys = map[string]string
	spec := func(size int32, queue string) *pb.PodGroupSpec {
		return &pb.PodGroupSpec{MinMember: size, Queue: queue}
	}
	topology := func(mode string, tier *int64, name string) *pb.PodGroupSpec {
		return &pb.PodGroupSpec{MinMember: 1, NetworkTopology: &pb.NetworkTopology{Mode: mode, HighestTierAllowed: tier, HighestTierName: name}}
	}
	two := new(int64(2))
	optedIn := &pb.PodGroupSettings{OwnerQueue: true, OwnerTopology: true, PodMinMember: true}
	for name, c := range map[string]struct {
		settings   *pb.PodGroupSettings
		pod, owner keys
		want       *pb.PodGroupSpec // nil if no group is written
		reason     string
	}{
		"minMember 0":              {owner: keys{minMemberKey: "0"}, want: spec(0, "")},
		"minMember negative":       {owner: keys{minMemberKey: "-2"}, want: spec(1, ""), reason: reasonInvalid},
		"minMember not a number":   {owner: keys{minMemberKey: "2 "}, want: spec(1, ""), reason: reasonInvalid},
		"minMember too large":      {owner: keys{minMemberKey: "2147483648"}, want: spec(1, ""), reason: reasonInvalid},
		"minMember on the pod":     {pod: keys{minMemberKey: "2"}, want: spec(1, ""), reason: reasonIgnored},
		"minMember on both, alike": {pod: keys{minMemberKey: "2"}, owner: keys{minMemberKey: "2"}, want: spec(2, "")},
		"minMember opted in":       {settings: optedIn, pod: keys{minMemberKey: "2"}, owner: keys{minMemberKey: "3"}, want: spec(2, "")},
		"owners ignored": {
			settings: &pb.PodGroupSettings{IgnoreOwnerAnnotations: true}, owner: keys{minMemberKey: "3", queueKey: "q1"}, want: spec(1, ""),
		},

		"queue on the owner":   {owner: keys{queueKey: "q1"}, want: spec(1, ""), reason: reasonIgnored},
		"queue opted in":       {settings: optedIn, owner: keys{queueKey: "q1"}, want: spec(1, "q1")},
		"the pod's queue wins": {settings: optedIn, pod: keys{queueKey: "q2"}, owner: keys{queueKey: "q1"}, want: spec(1, "q2")},
		"queue misspelt":       {pod: keys{queueKey: "Team A"}, reason: reasonInvalid},

		"mode in any case":      {pod: keys{modeKey: "SoFt", tierKey: "2"}, want: topology("soft", two, "")},
		"tier alone":            {pod: keys{tierKey: "2"}, want: topology("hard", two, "")},
		"tier 0":                {pod: keys{modeKey: "", tierKey: "0"}, want: topology("hard", new(int64(0)), "")},
		"mode unknown":          {pod: keys{modeKey: "firm", tierKey: "2"}, want: topology("hard", two, ""), reason: reasonInvalid},
		"soft alone":            {pod: keys{modeKey: "soft"}, want: topology("soft", nil, "")},
		"hard alone":            {pod: keys{modeKey: "hard"}, want: topology("hard", nil, ""), reason: reasonUnlimited},
		"tier not a number":     {pod: keys{tierKey: "rack"}, want: topology("hard", nil, ""), reason: reasonInvalid},
		"tier negative":         {pod: keys{tierKey: "-1"}, reason: reasonInvalid},
		"tier by name":          {pod: keys{tierNameKey: "rack"}, want: topology("hard", nil, "rack")},
		"tier's name too long":  {pod: keys{tierNameKey: strings.Repeat("r", 254)}, reason: reasonInvalid},
		"tier given twice":      {pod: keys{tierKey: "2", tierNameKey: "rack"}, want: topology("hard", two, ""), reason: reasonIgnored},
		"topology on the owner": {owner: keys{tierKey: "2"}, want: spec(1, ""), reason: reasonIgnored},
		"topology opted in":     {settings: optedIn, owner: keys{modeKey: "soft", tierKey: "2"}, want: topology("soft", two, "")},
		"the pod's tier wins": {
			settings: optedIn, pod: keys{tierNameKey: "rack"}, owner: keys{modeKey: "soft", tierKey: "2"}, want: topology("soft", nil, "rack"),
		},
	} {
		t.Run(name, func(t *testing.T) {
			p, rs := pod("p", ofReplicaSet("rs")), replicaSet("rs", 5)
			p.Annotations, rs.Annotations = c.pod, c.owner
			w := newWorld(settings(c.settings), p, rs)
			got := w.written().GetSpec()
			if got != nil {
				got.MinResources = nil
			} else {
				equal(t, "writes", []string{"p: join podgroup-rs, after podgroup/ns/podgroup-rs"}, w.writes())
			}
			equal(t, "spec", c.want, got)
			var reasons []string
			for problem := range w.outputs.Snapshot().Problems() {
				reasons = append(reasons, problem.Reason)
			}
			equal(t, "problems", c.reason, strings.Join(reasons, ","))
			equal(t, "events", len(reasons), len(w.warnings()))
		})
	}
}

func TestWarnings(t *testing.T) {
	rs, pair := ofReplicaSet("rs"), annotated(minMemberKey, "2")
	rollout := annotated("deployment.kubernetes.io/desired-replicas", "2")
	for name, c := range map[string]struct {
		facts facts
		want  []string
	}{
		"a rollout that cannot reach minMember": {facts{replicaSet("rs", 1, pair, rollout), pod("p", rs)}, []string{
			"p GangCannotStart: minMember is 2, but the rollout gives replicaset/ns/rs fewer pods until some are ready: set maxSurge: 100% or strategy Recreate on the Deployment",
		}},
		"the ReplicaSet that a rollout shrinks": {facts{replicaSet("rs", 1, pair, rollout), pod("p", rs, bound)}, nil},
		"too few replicas": {facts{replicaSet("rs", 1, pair), pod("p", rs)}, []string{
			"p GangCannotStart: minMember is 2, but replicaset/ns/rs runs only 1 at once: raise that, or lower " + minMemberKey,
		}},
		"an ordered StatefulSet": {facts{statefulSet("sts", 2, pair, ordered), pod("p", ofStatefulSet("sts"))}, []string{
			"p GangCannotStart: minMember is 2, but statefulset/ns/sts starts each pod only once the one before is ready: set podManagementPolicy: Parallel",
		}},
		"a gang of one bare pod": {facts{settings(&pb.PodGroupSettings{PodMinMember: true}), pod("p", pair)}, []string{
			"p GangCannotStart: minMember is 2, but a pod without a controller has a group to itself",
		}},
		"a custom owner's gang": {facts{settings(&pb.PodGroupSettings{PodMinMember: true}), pod("p", ofCustom("x"), pair)}, nil},
		"one warning for a group, with the text quoted": {
			facts{replicaSet("rs", 2, annotated(minMemberKey, "\x1b[2J")), pod("p", rs), pod("q", rs)},
			[]string{`p InvalidAnnotation: ` + minMemberKey + `: "\x1b[2J" on replicaset/ns/rs is not a whole number from 0 to 2147483647, so minMember is 1`},
		},
		"a refused group": {facts{pod("p"), refusal("p", partCreate)}, []string{"p PodGroupRefused: cannot create podgroup-p: queue is closed"}},
	} {
		t.Run(name, func(t *testing.T) { equal(t, "warnings", c.want, newWorld(c.facts...).warnings()) })
	}
}

func TestAMalformedGroupIsReportedAndLeft(t *testing.T) {
	w := newWorld(pod("p"), podGroup("p", func(f *pb.Fact) { f.Body, f.Malformed = nil, "bad quantity" }))
	equal(t, "writes", []string{"p: join podgroup-p"}, w.writes())
	if problems := slices.Collect(w.outputs.Snapshot().Problems()); len(problems) != 1 || problems[0].Reason != "MalformedPodGroup" {
		t.Errorf("problems: %v", problems)
	}
}

func TestATierNameThatNoHyperNodeHasIsReported(t *testing.T) {
	w := newWorld(pod("p", annotated(tierNameKey, "rack")), hyperNode("block"), hyperNodesAre(pb.FreshnessState_FRESHNESS_STATE_LISTING))
	equal(t, "while HyperNodes are listed", nil, w.warnings())
	w.put(hyperNodesAre(pb.FreshnessState_FRESHNESS_STATE_FRESH))
	equal(t, "once they are known", []string{
		`p TopologyUnlimited: isoline.dev/highest-tier-name: "rack" is the tierName of no HyperNode, so it sets no limit`,
	}, w.warnings())
	equal(t, "the name that is written", "rack", w.written().GetSpec().GetNetworkTopology().GetHighestTierName())
	w.put(hyperNode("rack"))
	equal(t, "once a tier has the name", nil, w.warnings())
}
