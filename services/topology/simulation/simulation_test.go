package simulation_test

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/protobuf/testing/protocmp"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/simulation"
	"github.com/isoline-project/isoline/services/topology/simulation/trace"
)

func TestPolicies(t *testing.T) {
	const header = "name,submit,duration,pods,gpus,time_limit,priority,required_level,preferred_level,cpus,do_not_disrupt\n"
	const blocked = "first,0,100,1,8,100\nlarge,1,50,2,8\nendless,20,500,1,8\nshort,30,40,1,8,60"
	const urgent = "low,0,100,2,8\nhigh,50,20,1,8,,10"
	for _, c := range []struct{ name, policy, nodes, jobs, want string }{
		{"backfills, and keeps the large job's turn", "isoline", "xa1 xa2", blocked, `
first 0-100 [xa1]
large 100-150 [xa1 xa2]
endless 150-650 [xa1]
short 30-70 [xa2]`},
		{"leaves the node idle", "isoline-no-limits", "xa1 xa2", blocked, `
first 0-100 [xa1]
large 100-150 [xa1 xa2]
endless 150-650 [xa1]
short 150-190 [xa2]`},
		{"takes the shortest limit first, but not from a job that has waited for days", "isoline-short-first", "xa1",
			"first,0,400000,1,8\nlong,1,10,1,8,999999\nday,399000,10,1,8,86400\nnone,399001,10,1,8\nbrief,399002,10,1,8,60", `
first 0-400000 [xa1]
long 400000-400010 [xa1]
day 400030-400040 [xa1]
none 400020-400030 [xa1]
brief 400010-400020 [xa1]`},
		{"lets nothing pass", "kueue-strict", "xa1 xa2", blocked, `
first 0-100 [xa1]
large 100-150 [xa1 xa2]
endless 150-650 [xa1]
short 150-190 [xa2]`},
		{"lets anything pass", "kueue-best-effort", "xa1 xa2", blocked, `
first 0-100 [xa1]
large 520-570 [xa1 xa2]
endless 20-520 [xa2]
short 100-140 [xa1]`},
		{"does not preempt", "isoline", "xa1 xa2", urgent, `
low 0-100 [xa1 xa2]
high 100-120 [xa1]`},
		{"preempts, and the victim resumes from its checkpoint", "isoline-preempt", "xa1 xa2", urgent, `
low 0-50 [xa1 xa2] 70-140 [xa1 xa2]
high 50-70 [xa1]`},
		{"spares a job that is not to be disrupted", "isoline-preempt", "xa1 xa2", "low,0,100,2,8,,,,,,true\nhigh,50,20,1,8,,10", `
low 0-100 [xa1 xa2]
high 100-120 [xa1]`},
		{"moves a job to empty a node", "isoline-defrag", "xa1 xa2", "stays,0,900,1,2,,,,,,true\nfills,0,10,1,6\nmoves,1,900,1,2", `
stays 0-900 [xa1]
fills 0-10 [xa1]
moves 1-600 [xa2] 600-930 [xa1]`},
		{"stops a job at its limit", "isoline", "xa1", "over,0,100,1,8,60\nnext,0,0,1,8", `
over 0-60 [xa1]
next 60-60 [xa1]`},
		{"keeps the order of the file within a second", "isoline", "xa1", "z,0,10,1,8\na,0,10,1,8", `
z 0-10 [xa1]
a 10-20 [xa1]`},
		{"keeps an empty node empty", "isoline", "xa1 xa2", "brief,0,5,1,8\nthree,0,99,1,3\nfive,10,9,1,5", `
brief 0-5 [xa1]
three 0-99 [xa2]
five 10-19 [xa2]`},
		{"puts a pod that needs many CPUs where it strands no GPU", "isoline", "xa1 xa2", "full,0,99,1,8,,,,,8\nhalf,0,99,1,4,,,,,60\ncpu,10,9,1,0,,,,,60", `
full 0-99 [xa1]
half 0-99 [xa2]
cpu 10-19 [xa1]`},
		{"takes the tightest rack, and then the largest racks and the tightest", "kueue-strict", "xa1 xa2 xa3 xb1 xb2 xc1 xc2 xc3 xc4 xd1",
			"pair,0,9,2,8,,,rack\nfive,0,9,5,8,,,,rack", `
pair 0-9 [xb1 xb2]
five 0-9 [xc1 xc2 xc3 xc4 xd1]`},
	} {
		t.Run(c.policy+" "+c.name, func(t *testing.T) {
			options := simulation.Options{Jobs: jobsOf(t, header+c.jobs), Checkpoint: 30 * time.Second, DefragInterval: 10 * time.Minute}
			if got := runsOf(simulate(t, newCluster(t, strings.Fields(c.nodes)...), c.policy, options)); got != c.want {
				t.Errorf("got%s\nwant%s", got, c.want)
			}
		})
	}
}

func TestBlindPackingIgnoresLevels(t *testing.T) {
	options := simulation.Options{Jobs: jobsOf(t, "name,submit,duration,pods,gpus,required_level\na,0,9,2,8,rack\nb,0,9,2,8,rack")}
	c := newCluster(t, "xa1", "xa2", "xa3", "xb1")
	for policy, want := range map[string]float64{"blind": 0, "kueue-best-effort": 9} {
		if got := simulate(t, c, policy, options).Jobs[1].GetStartSeconds(); got != want {
			t.Errorf("%s starts the second job at %v, want %v", policy, got, want)
		}
	}
}

// The figures are worked out by hand from these runs, on three nodes of 8 GPUs, over 200 s:
//
//	wide   0-40 on xa1 and xa2, until xa2 fails for 100 s; 10 s are lost. Then 60-130 on xa1 and xb1.
//	small  0-60 on xb1, with 2 GPUs and all of its CPUs.
func TestMeasures(t *testing.T) {
	result := simulate(t, newCluster(t, "xa1", "xa2", "xb1"), "isoline", simulation.Options{
		Jobs:   jobsOf(t, "name,submit,duration,pods,gpus,cpus\nwide,0,100,2,8,8\nsmall,0,60,1,2,128\nhuge,0,1,4,8,8"),
		Faults: []trace.Fault{{Node: "xa2", StartSeconds: 40, DurationSeconds: 100}}, Checkpoint: 30 * time.Second, Measure: 200 * time.Second,
	})
	want := &pb.PolicyResult{
		Name: "isoline", MeasuredSeconds: 200, AllocatedPercent: 100 * float64(16*110+2*60) / (24*200 - 8*100),
		Waits:         []*pb.WaitsOfSize{{MinNodes: 1, MaxNodes: 1, Jobs: 1}, {MinNodes: 2, MaxNodes: 7, Jobs: 1}},
		Spans:         []*pb.MeanSpan{{Level: "block", Domains: 1}, {Level: "rack", Domains: 1}},
		Interruptions: 1, LostGpuHours: 16 * 10 / 3600.0, UnfinishedJobs: 1,
		PartlyUsedNodes: 60 / 200.0, FragmentedGpus: 6 * 60 / 200.0, StrandedGpus: 6 * 60 / 200.0,
	}
	got := result.Policies[0]
	if diff := cmp.Diff(want, got, protocmp.Transform(), protocmp.IgnoreFields(want, "description", "samples"), cmpopts.EquateApprox(1e-9, 0)); diff != "" {
		t.Errorf("(-want +got):\n%s%s", diff, runsOf(result))
	}
	waited := 0.0
	for _, sample := range got.Samples {
		waited += sample.WaitingGpus * 200 / float64(len(got.Samples))
	}
	if waited < 16*20-0.01 || waited > 16*20+0.01 {
		t.Errorf("%v GPU-seconds of waiting, want those of the wide job from 40 to 60", waited)
	}
	if huge := result.Jobs[2]; huge.StartSeconds != nil || !strings.Contains(huge.Message, "capacity for 3 of 4 pods") {
		t.Errorf("the job that is too large: %v", huge)
	}
}
