package gangs_test

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/gangs"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/workload"
)

func limited(limit string) option { return says("isoline.dev/time-limit", limit) }

func podDeadline(seconds int64) option {
	return func(f *pb.Fact) { f.GetPod().Spec.ActiveDeadlineSeconds = seconds }
}

// estimate returns how long from a time a gang is expected to start, or "none".
func (w *world) estimate(t *testing.T, pod string, since time.Time) string {
	w.settle()
	start, known := w.main.Gangs.EstimatedStarts(t.Context(), w.main.State, w.main.Tree, w.now)[holdKeyOf(w, pod)]
	if !known {
		return "none"
	}
	return start.Sub(since).String()
}

// starving returns a world in which the gang "large" has both nodes reserved, and waits for a pod that began at start.
func starving(t *testing.T, running ...option) (w *world, start time.Time) {
	w = newWorld(t, "a1", "a2")
	start = w.now
	w.addPod("running", append(running, on("a1"))...)
	w.addJob("large", 2)
	w.now = w.now.Add(gangs.DefaultPatience)
	w.settle()
	return w, start
}

func TestOnlyAJobThatIsGoneInTimeIsBackfilled(t *testing.T) {
	jobSays := func(edit func(*pb.Workload)) func(*world) {
		return func(w *world) { w.edit(jobKey("small"), func(f *pb.Fact) { edit(f.GetWorkload()) }) }
	}
	for name, c := range map[string]struct {
		running, small []option
		edit           func(*world)
		want           string
	}{
		"by the annotation":             {running: []option{limited("1h")}, small: []option{limited("50m")}, want: "a2"},
		"by the annotation, in seconds": {running: []option{limited("3600")}, small: []option{limited("3000")}, want: "a2"},
		"by the pods' deadlines":        {running: []option{podDeadline(3600)}, small: []option{podDeadline(3000)}, want: "a2"},
		"by the shorter of two limits":  {running: []option{limited("1h")}, small: []option{limited("9h"), podDeadline(3000)}, want: "a2"},
		"by the Job's deadline":         {running: []option{limited("1h")}, edit: jobSays(func(j *pb.Workload) { j.ActiveDeadlineSeconds = 3000 }), want: "a2"},
		"not if it would end too late":  {running: []option{limited("1h")}, small: []option{limited("56m")}, want: "-"},
		"not without a limit":           {running: []option{limited("1h")}, want: "-"},
		"not without an estimate":       {small: []option{limited("1s")}, want: "-"},
		"not with an endless deadline":  {running: []option{limited("1h")}, small: []option{podDeadline(1 << 62)}, want: "-"},
		"not if more pods will follow": {
			running: []option{limited("1h")}, small: []option{podDeadline(60)}, edit: jobSays(func(j *pb.Workload) { j.OutlastsPodDeadline = true }), want: "-",
		},
	} {
		t.Run(name, func(t *testing.T) {
			w, _ := starving(t, c.running...)
			if w.addJob("small", 1, c.small...); c.edit != nil {
				c.edit(w)
			}
			w.expect("small", c.want)
			w.finish("running")
			if c.want != "-" {
				w.finish("small")
			}
			w.expect("large", "a1 a2")
		})
	}
}

func TestAGangIsBackfilledOnlyIfEveryPodHasALimit(t *testing.T) {
	w, _ := starving(t, limited("1h"))
	w.addPod("g-0", inGang("g", 2), gpus(4), podDeadline(60))
	w.addPod("g-1", inGang("g", 2), gpus(4))
	w.expect("g-", "- -")
	w.edit(podKey("g-1"), podDeadline(60))
	w.expect("g-", "a2 a2")
}

func TestABadTimeLimitIsNamed(t *testing.T) {
	w := newWorld(t, "a1")
	w.addJob("j", 1, limited("2 days"))
	w.expect("j", "-")
	w.expectGang("j", pb.GangState_GANG_STATE_INVALID, `isoline.dev/time-limit: "2 days" is not a duration`)
}

func TestAnEstimateFollowsTheLimitsOfThePodsInTheWay(t *testing.T) {
	w, start := starving(t, ofJob("running"))
	w.addOwner("running", 1)
	w.addJob("small", 1, limited("2h"))
	equal(t, "with no limit", w.estimate(t, "large-0", start), "none")

	setDeadline := func(seconds int64) {
		w.edit(jobKey("running"), func(f *pb.Fact) {
			f.GetWorkload().ActiveDeadlineSeconds, f.GetWorkload().StartTime = seconds, timestamppb.New(start.Add(-time.Hour))
		})
	}
	setDeadline(2 * 3600)
	equal(t, "with a deadline that counts from the Job's start", w.estimate(t, "large-0", start), "1h0m0s")
	w.expect("small", "-")
	setDeadline(4 * 3600)
	equal(t, "with a later one", w.estimate(t, "large-0", start), "3h0m0s")
	w.expect("small", "a2")
}

func TestAPodThatOutstaysItsLimitEndsTheEstimate(t *testing.T) {
	w := newWorld(t, "a1", "a2", "a3")
	start := w.now
	w.addPod("running", on("a1"), limited("1h"))
	w.addPod("other", on("a2"))
	w.addJob("large", 2)
	w.now = w.now.Add(gangs.DefaultPatience)
	equal(t, "estimate", w.estimate(t, "large-0", start), "1h0m0s")
	equal(t, "reserved", fmt.Sprint(w.main.Gangs.Reserved[0].Nodes), "[a1 a3]")

	for range 10 { // until all explanations are renewed
		w.settle()
	}
	equal(t, "the queue wakes", w.main.Wake.Sub(start), time.Hour+time.Minute)
	w.now = w.main.Wake
	equal(t, "estimate once it is overdue", w.estimate(t, "large-0", start), "none")
	equal(t, "reserved then", fmt.Sprint(w.main.Gangs.Reserved[0].Nodes), "[a1 a2 a3]")
}

func TestOnlyTheNodesThatComeFreeFirstAreReserved(t *testing.T) {
	w := newWorld(t, "a1", "a2", "a3", "b1", "b2", "b3")
	start := w.now
	w.addPod("a1-late", on("a1"), limited("9h"))
	w.addPod("a2-late", on("a2"), limited("9h"))
	w.addPod("b1-soon", on("b1"), limited("1h"))
	w.addPod("b2-soon", on("b2"), limited("2h"))
	w.addPod("b3-late", on("b3"), limited("5h"), gpus(1))
	w.addJob("large", 2, inOneRack)
	equal(t, "before its patience ends", w.estimate(t, "large-0", start), "2h0m0s")
	w.now = w.now.Add(gangs.DefaultPatience)
	w.addJob("small", 1, gpus(1))
	w.expect("small", "b3")
	equal(t, "reserved", fmt.Sprint(w.main.Gangs.Reserved[0].Nodes), "[b1 b2]")

	// A node that comes free early goes to the gang, and not to the one behind it.
	w.addJob("whole", 1)
	w.expect("whole", "a3")
	w.addJob("behind", 1)
	w.expect("behind", "-")
	w.finish("b3-late")
	w.finish("small")
	equal(t, "with a node free early", w.estimate(t, "large-0", start), "1h0m0s")
	w.expect("behind", "-")
	w.finish("b1-soon")
	w.expect("large", "b1 b3")
}

func TestAnEstimateObeysRulesBesidesResources(t *testing.T) {
	w := newWorld(t, "a1", "a2")
	start := w.now
	w.addPod("small-rival", on("a1"), gpus(1), limited("3h"), labelled("x"))
	w.addPod("large-rival", on("a2"), limited("1h"))
	w.addJob("j", 2, gpus(4), oneToAHost("x"))
	w.now = w.now.Add(gangs.DefaultPatience)
	equal(t, "estimate", w.estimate(t, "j-0", start), "3h0m0s")
}

func TestWithShortGangsFirstAnAnswerAgreesWithTheGate(t *testing.T) {
	w := newWorld(t, "a1", "a2")
	settings := &pb.Settings{Levels: []string{"rack"}, Gangs: &pb.GangSettings{ShortFirst: true}}
	w.append(false, fact.Put(&pb.Fact{Key: fact.SettingsKey.Proto(), Body: &pb.Fact_Settings{Settings: settings}}))
	w.addPod("running", on("a1"))
	w.addJob("large", 2, limited("3h")) // so its turn is in 6 hours
	w.now = w.now.Add(time.Hour)
	for _, c := range []struct {
		limit time.Duration
		want  string
	}{{3 * time.Hour, "-"}, {2 * time.Hour, "a2"}} {
		w.settle()
		pod := workload.Pod{Namespace: "ns", Name: "asked", Spec: &pb.PodSpec{Requests: map[string]int64{gpu: nodeGPUs}}}
		snapshot := placement.NewSnapshot(w.main.State, placement.SnapshotOptions{Tree: w.main.Tree, Now: w.now, Reserved: w.main.Gangs.Reserved})
		answer, err := snapshot.Place(t.Context(), &workload.Gang{TimeLimit: c.limit, Roles: []workload.Role{{Members: []workload.Member{{Pod: pod}}}}}, placement.PlaceOptions{})
		equal(t, "the answer", err == nil && answer.Fits(), c.want != "-")
		name := fmt.Sprint("j", c.limit.Hours())
		w.addJob(name, 1, limited(c.limit.String()))
		w.expect(name, c.want)
	}
}
