package podgroups

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"
	"google.golang.org/protobuf/types/known/timestamppb"
	"pgregory.net/rapid"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/test/proptest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/plan"
)

func TestMain(m *testing.M) {
	proptest.Seed(500)
	m.Run()
}

// twin is the result's plain twin: it keeps no index and reads every pod.
type twin struct{ missedSince map[groupID]time.Time }

func (w *twin) fromScratch(state *model.State, now time.Time) plan.Snapshot {
	earlier := w.missedSince
	w.missedSince = map[groupID]time.Time{}
	c := cluster{state, state.Settings().GetPodGroups(), tierNames(state)}
	outputs := plan.NewOutputs(pb.Feature_FEATURE_PODGROUPS)
	groups := map[groupID][]member{}
	for pod := range state.All(pb.Kind_KIND_POD) {
		if id, m := groupOf(c.settings, pod); m.pod != nil {
			groups[id] = append(groups[id], m)
		}
	}
	outputs.Set(crdSubject, c.checkCRD(len(groups) > 0))
	for stored := range state.All(pb.Kind_KIND_POD_GROUP) {
		if id, ok := parseID(stored.Key.Namespace, stored.Key.Name); ok && groups[id] == nil {
			groups[id] = []member{}
		}
	}
	for id, members := range groups {
		slices.SortFunc(members, member.compare)
		where := func(keep func(member) bool) (pods facts) {
			for _, m := range members {
				if keep(m) {
					pods = append(pods, m.pod)
				}
			}
			return pods
		}
		that := func(s podStatus) facts { return where(func(m member) bool { return m.podStatus == s }) }
		of := func(revision string) facts {
			return where(func(m member) bool { return m.podStatus == live && m.revision == revision })
		}
		r := podSummary{
			live: that(live) != nil, terminating: that(terminating) != nil, crossOwner: that(crossOwner) != nil,
			unbound: where(member.unbound) != nil, unannotated: where(member.unannotated) != nil,
		}
		if r.live {
			siblings := of(members[0].revision)
			if newest := c.newestRevision(siblings[0]); newest != "" {
				if r.outdated = of(newest) == nil; !r.outdated {
					siblings = of(newest)
				}
			}
			r.sample, r.siblings = siblings[0], slices.Values(siblings)
		} else if done := that(finished); done != nil {
			r.sample = done[0]
		}
		v := c.planGroup(id, r)
		if v.restores {
			since, ok := earlier[id]
			if !ok {
				since = now
			}
			w.missedSince[id] = since
			v.delay(now, since.Add(restoreDelay))
		}
		outputs.Set(id.key().String(), v.Output)
		for _, pod := range where(member.unannotated) {
			outputs.Set(fact.KeyOf(pod).String(), v.joinState.join(pod, id))
		}
	}
	return outputs.Snapshot()
}

func pick[T any](t *rapid.T, choices ...T) T { return rapid.SampledFrom(choices).Draw(t, "choice") }

func plain(*pb.Fact) {}

func drawPod(t *rapid.T) *pb.Fact {
	name := pick(t, "a", "b", "c", "d")
	p := pod(name,
		pick(t, ofReplicaSet("rs"), ofStatefulSet("sts"), ofCustom("x"), plain, reference("v1", "Pod", "a", "a", true)),
		pick(t, plain, plain, plain, reference("batch/v1", "Job", "j", "j", false)),
		pick(t, plain, plain, withUID(name+"2")),
		pick(t, plain, plain, plain, scheduler("other")),
		pick(t, plain, plain, bound, succeeded, deleting),
		pick(t, plain, asking(gpu, 1), asking(gpu, 2)),
		pick(t, revision("1"), revision("2")),
		pick(t, plain, plain, annotated(queueKey, "q"), annotated(tierKey, "1"), annotated(tierKey, "-1"), annotated(tierNameKey, "rack"), annotated(minMemberKey, "2"), labelled(preemptableKey, "true")),
	)
	p.CreateTime = &timestamppb.Timestamp{Seconds: pick[int64](t, 1, 2)}
	own, _ := groupOf(&pb.PodGroupSettings{SchedulerNames: []string{"volcano", "other"}}, p)
	pick(t, plain, in(own.uid), in(own.uid), in("rs"), annotated(groupNameKey, "foreign"))(p)
	return p
}

func drawFact(t *rapid.T) *pb.Fact {
	options := []option{
		pick(t, plain, plain, annotated(minMemberKey, "2"), annotated(queueKey, "r"), annotated("volcano.sh/x", "y")),
		pick(t, plain, plain, plain, plain, deleting, withUID("namesake")),
	}
	replicas := pick[int32](t, 2, 1, 0)
	switch pick(t, "pod", "pod", "pod", "owner", "owner", "group", "tiers", "other") {
	case "tiers":
		return pick(t, hyperNode("rack"), hyperNode("block"), hyperNodesAre(pb.FreshnessState_FRESHNESS_STATE_FRESH), hyperNodesAre(pb.FreshnessState_FRESHNESS_STATE_LISTING))
	case "pod":
		return drawPod(t)
	case "owner":
		return pick(t, replicaSet("rs", replicas, options...), statefulSet("sts", replicas, append(options, updatingTo(pick(t, "1", "2")))...),
			owner(pb.Kind_KIND_JOB, "j", replicas, options...))
	case "group":
		size := pick(t, plain, holding(gpu, 1), holding(gpu, 2))
		return pick(t, podGroup("rs", ofReplicaSet("rs"), size), podGroup("sts", ofStatefulSet("sts"), size), podGroup("x", size), podGroup("a", size))
	}
	return pick(t,
		settings(nil), settings(&pb.PodGroupSettings{SchedulerNames: []string{"other"}}),
		settings(&pb.PodGroupSettings{OwnerQueue: true, PodMinMember: true}), settings(&pb.PodGroupSettings{IgnoreOwnerAnnotations: true}),
		fact.Freshness(pb.Kind_KIND_POD_GROUP, pick(t, pb.FreshnessState_FRESHNESS_STATE_FRESH, pb.FreshnessState_FRESHNESS_STATE_ABSENT), ""),
	)
}

// drawDeltas gives one batch. A long one acts as a snapshot: the result sees only its net effect.
func drawDeltas(t *rapid.T, w *world) (deltas []*pb.Delta) {
	for range pick(t, 1, 1, 2, 12) {
		switch f, ready := drawFact(t), w.ready(); pick(t, "put", "put", "put", "remove", "write", "refuse", "repeat") {
		case "put":
			deltas = append(deltas, fact.Put(f))
		case "remove":
			deltas = append(deltas, fact.Remove(fact.KeyOf(f)))
		case "write":
			if len(ready) > 0 {
				deltas = append(deltas, effect(pick(t, ready...)))
			}
		case "refuse":
			if len(ready) > 0 {
				intent := pick(t, ready...)
				failure := refusal(strings.TrimPrefix(intent.Target.Name, "podgroup-"), intent.Part)
				deltas = append(deltas, pick(t, fact.Put(failure), fact.Remove(fact.KeyOf(failure))))
			}
		case "repeat":
			if same := w.state.Get(fact.KeyOf(f)); same != nil {
				deltas = append(deltas, fact.Put(proto.CloneOf(same)))
			}
		}
	}
	return rapid.Permutation(deltas).Draw(t, "order")
}

func TestIncrementalEqualsFromScratch(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w, plainly := newWorld(), &twin{}
		for range 30 {
			w.now = w.now.Add(pick(t, 0, time.Second, restoreDelay))
			w.apply(drawDeltas(t, w)...)
			want, got := plainly.fromScratch(w.state, w.now), w.outputs.Snapshot()
			wantSteps, gotSteps := slices.Collect(want.Steps()), slices.Collect(got.Steps())
			if !slices.EqualFunc(wantSteps, gotSteps, func(a, b plan.Step) bool { return a.WaitsFor == b.WaitsFor && proto.Equal(a.Intent, b.Intent) }) {
				t.Fatalf("steps (-scratch +incremental):\n%s", cmp.Diff(wantSteps, gotSteps, protocmp.Transform()))
			}
			if !slices.EqualFunc(slices.Collect(want.Problems()), slices.Collect(got.Problems()), func(a, b *pb.Problem) bool { return proto.Equal(a, b) }) {
				t.Fatalf("problems: %v, want %v", slices.Collect(got.Problems()), slices.Collect(want.Problems()))
			}
			for _, step := range gotSteps {
				checkSafe(t, w.state, step)
			}
		}
		if !w.settle() {
			t.Fatalf("writes do not end: %q", w.writes())
		}

		for pod := range w.state.All(pb.Kind_KIND_POD) {
			w.apply(fact.Remove(fact.KeyOf(pod)))
		}
		if r := w.result.(*result); len(r.groups)+len(r.dependents) > 0 {
			t.Fatalf("with no pods, the indexes hold %v and %v", r.groups, r.dependents)
		}
	})
}

// checkSafe holds a step to the rules that need none of the result's own code.
func checkSafe(t *rapid.T, state *model.State, step plan.Step) {
	intent := step.Intent
	if intent.Observed != state.Get(step.Target()) {
		t.Fatalf("%s rests on an old fact", intent.Summary)
	}
	if name := intent.GetPodGroup().GetJoin(); name != "" {
		group := state.Get(fact.Key{Kind: pb.Kind_KIND_POD_GROUP, Namespace: "ns", Name: name})
		if intent.Observed.Annotations[groupNameKey] != "" || step.WaitsFor == "" && group == nil {
			t.Fatalf("%v joins %v", intent.Observed, group)
		}
	}
	if intent.GetDelete() != nil {
		ours := append(slices.Clone(state.Settings().GetPodGroups().GetSchedulerNames()), "volcano")[0]
		for p := range state.All(pb.Kind_KIND_POD) {
			alive := p.DeleteTime == nil && !fact.Finished(p.GetPod())
			if alive && p.GetPod().Spec.SchedulerName == ours && p.Annotations[groupNameKey] == intent.Target.Name {
				t.Fatalf("%s is deleted under %v", intent.Target.Name, p)
			}
		}
	}
}
