package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/simulation"
	"github.com/isoline-project/isoline/services/topology/simulation/report"
	"github.com/isoline-project/isoline/services/topology/simulation/trace"
)

const week = 7 * 24 * time.Hour

var experiments = []struct {
	name, title string
	run         func(*bench, context.Context) error
}{
	{"speed", "One simulated week, alone", (*bench).speed},
	{"required", "Levels required", (*bench).required},
	{"preferred", "Levels preferred", (*bench).preferred},
	{"defrag", "Defragmentation, with 40% of the jobs immovable", (*bench).defrag},
	{"stranding", "Small jobs beside jobs that use only CPUs", (*bench).stranding},
	{"no-limits", "Levels required, and no time limits", (*bench).noLimits},
}

type bench struct {
	network   *network
	cluster   *simulation.Cluster
	firstSeed uint64
	seeds     int
	loads     []float64
}

// results has one policy's result for each seed.
type results []*pb.PolicyResult

// measure is one column of a table.
type measure struct {
	name   string
	of     func(*pb.PolicyResult) float64
	format func(float64) string
}

func (r results) mean(m measure) (mean float64) {
	for _, result := range r {
		mean += m.of(result) / float64(len(r))
	}
	return mean
}

func decimals(format string) func(float64) string {
	return func(n float64) string { return fmt.Sprintf(format, n) }
}

func p95(minNodes uint32) func(*pb.PolicyResult) float64 {
	return func(p *pb.PolicyResult) float64 {
		if i := slices.IndexFunc(p.Waits, func(w *pb.WaitsOfSize) bool { return w.MinNodes == minNodes }); i >= 0 {
			return p.Waits[i].P95Seconds
		}
		return 0
	}
}

var (
	allocated  = measure{"GPUs allocated", (*pb.PolicyResult).GetAllocatedPercent, decimals("%.1f%%")}
	largeWait  = measure{"p95 wait, 32+ nodes", p95(32), report.Duration}
	longest    = measure{"Longest", func(p *pb.PolicyResult) float64 { return p.Waits[len(p.Waits)-1].MaxSeconds }, report.Duration}
	smallWait  = measure{"p95 wait, up to 1 node", p95(1), report.Duration}
	blocks     = measure{"Blocks per gang", func(p *pb.PolicyResult) float64 { return p.Spans[0].Domains }, decimals("%.3f")}
	racks      = measure{"Racks per gang", func(p *pb.PolicyResult) float64 { return p.Spans[1].Domains }, decimals("%.3f")}
	lost       = measure{"GPU-hours lost", (*pb.PolicyResult).GetLostGpuHours, decimals("%.0f")}
	partlyUsed = measure{"Partly used nodes", (*pb.PolicyResult).GetPartlyUsedNodes, decimals("%.1f")}
	stranded   = measure{"Free GPUs that lack CPU", (*pb.PolicyResult).GetStrandedGpus, decimals("%.1f")}
	before     = measure{"Partly used nodes before a plan", func(p *pb.PolicyResult) float64 { return float64(p.Defragmentations[0].PartlyUsedNodesBefore) }, decimals("%.1f")}
	after      = measure{"After it", func(p *pb.PolicyResult) float64 { return float64(p.Defragmentations[0].PartlyUsedNodesAfter) }, decimals("%.1f")}
	moved      = measure{"Jobs moved", func(p *pb.PolicyResult) float64 { return float64(p.Defragmentations[0].MovedJobs) }, decimals("%.1f")}
)

// simulate runs some policies on the jobs of each seed. Adjust may be nil.
func (b *bench) simulate(ctx context.Context, g trace.Generator, adjust func(seed uint64, o *simulation.Options), policies ...string) (map[string]results, error) {
	all, options := map[string]results{}, simulation.Options{Checkpoint: 30 * time.Minute, Measure: g.Span}
	for _, name := range policies {
		policy, err := simulation.PolicyNamed(name)
		if err != nil {
			return nil, err
		}
		options.Policies, all[name] = append(options.Policies, policy), make(results, b.seeds)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i := range b.seeds {
		g, options := g, options
		g.Seed = b.firstSeed + uint64(i)
		group.Go(func() (err error) {
			if options.Jobs, err = g.Jobs(b.cluster.Hardware()); err != nil {
				return err
			}
			if options.Faults = b.network.faultsOf(g.Seed, g.Span); adjust != nil {
				adjust(g.Seed, &options)
			}
			simulated, err := b.cluster.Run(ctx, options)
			for _, result := range simulated.GetPolicies() {
				if all[result.Name][i] = result; result.UnfinishedJobs > 0 {
					return fmt.Errorf("seed %d: %d jobs never finished under %s", g.Seed, result.UnfinishedJobs, result.Name)
				}
			}
			return err
		})
	}
	return all, group.Wait()
}

func printHeader(measures ...measure) {
	fmt.Print("| Load | Policy |")
	for _, m := range measures {
		fmt.Printf(" %s |", m.name)
	}
	fmt.Println("\n|" + strings.Repeat("---|", len(measures)+2))
}

func printRow(load float64, policy string, r results, measures ...measure) {
	fmt.Printf("| %.0f%% | `%s` |", 100*load, policy)
	for _, m := range measures {
		fmt.Printf(" %s |", m.format(r.mean(m)))
	}
	fmt.Println()
}

func target(met bool, format string, args ...any) string {
	return map[bool]string{true: "met:    ", false: "MISSED: "}[met] + fmt.Sprintf(format, args...)
}

// weeks prints a table of some policies at each load, and then what judge says of each load's results.
func (b *bench) weeks(ctx context.Context, closeness trace.Closeness, policies []string, judge func(map[string]results) []string) error {
	measures, verdicts := []measure{allocated, largeWait, longest, smallWait, blocks, racks, lost}, ""
	printHeader(measures...)
	for _, load := range b.loads {
		all, err := b.simulate(ctx, trace.Generator{Span: week, Load: load, Closeness: closeness}, nil, policies...)
		if err != nil {
			return err
		}
		for _, policy := range policies {
			printRow(load, policy, all[policy], measures...)
		}
		for _, verdict := range judge(all) {
			verdicts += fmt.Sprintf("\n    At %3.0f%%, %s", 100*load, verdict)
		}
	}
	fmt.Println(verdicts)
	return nil
}

func (b *bench) required(ctx context.Context) error {
	return b.weeks(ctx, trace.Required, []string{"isoline", "isoline-short-first", "kueue-best-effort", "kueue-strict", "blind"}, func(all map[string]results) (verdicts []string) {
		for _, policy := range []string{"isoline", "isoline-short-first"} {
			own, bestEffort, strict := all[policy], all["kueue-best-effort"], all["kueue-strict"]
			gain := own.mean(allocated) - all["blind"].mean(allocated)
			lead := own.mean(allocated) - max(bestEffort.mean(allocated), strict.mean(allocated))
			ratio := own.mean(largeWait) / bestEffort.mean(largeWait)
			verdicts = append(verdicts,
				target(gain >= -1, "%s allocates within 1 point of blind packing (%+.2f)", policy, gain),
				target(lead > 0, "%s allocates more than both models of Kueue (%+.2f)", policy, lead),
				target(ratio <= 0.5, "%s halves the p95 wait of large gangs under best-effort FIFO (%.2f of it)", policy, ratio),
				target(own.mean(smallWait) <= strict.mean(smallWait), "%s keeps the p95 wait of small jobs within that under strict FIFO", policy),
			)
		}
		return verdicts
	})
}

func (b *bench) preferred(ctx context.Context) error {
	return b.weeks(ctx, trace.Preferred, []string{"isoline", "kueue-best-effort", "kueue-strict"}, func(all map[string]results) []string {
		fewer := min(all["kueue-best-effort"].mean(racks), all["kueue-strict"].mean(racks)) - all["isoline"].mean(racks)
		return []string{target(fewer > 0, "fewer racks per gang than both models of Kueue (%.3f fewer)", fewer)}
	})
}

func (b *bench) noLimits(ctx context.Context) error {
	lightest := *b
	lightest.loads = b.loads[:1]
	return lightest.weeks(ctx, trace.Required, []string{"isoline-no-limits"}, func(map[string]results) []string { return nil })
}

// smallJobs fills the cluster with jobs of one node or less. In the full mix, a few nodes hold them all.
var smallJobs = trace.Generator{Span: time.Hour, Load: 0.5, MaxGPUs: 8}

func (b *bench) defrag(ctx context.Context) error {
	all, err := b.simulate(ctx, smallJobs, func(seed uint64, o *simulation.Options) {
		random := rand.New(rand.NewPCG(seed, 2))
		for _, job := range o.Jobs {
			job.DoNotDisrupt = random.Float64() < 0.4
			job.DurationSeconds = min(job.DurationSeconds, 1.5*smallJobs.Span.Seconds()-job.SubmitSeconds) // so that there is one plan
		}
		o.DefragInterval = smallJobs.Span
	}, "isoline-defrag")
	if err != nil {
		return err
	}
	own := all["isoline-defrag"]
	printHeader(before, after, moved)
	printRow(smallJobs.Load, "isoline-defrag", own, before, after, moved)
	fewer := 100 * (1 - own.mean(after)/own.mean(before))
	fmt.Println("\n   ", target(fewer >= 25, "25%% fewer partly used nodes (%.0f%% fewer)", fewer))
	return nil
}

func (b *bench) stranding(ctx context.Context) error {
	g, policies := smallJobs, []string{"isoline", "kueue-best-effort", "blind"}
	g.CPULoad = 0.1
	all, err := b.simulate(ctx, g, nil, policies...)
	if err != nil {
		return err
	}
	printHeader(partlyUsed, stranded)
	for _, policy := range policies {
		printRow(g.Load, policy, all[policy], partlyUsed, stranded)
	}
	return nil
}

func (b *bench) speed(ctx context.Context) error {
	one := *b
	one.seeds = 1
	for _, load := range b.loads {
		start := time.Now()
		if _, err := one.simulate(ctx, trace.Generator{Span: week, Load: load, Closeness: trace.Required}, nil, "isoline"); err != nil {
			return err
		}
		took := time.Since(start)
		fmt.Printf("    At %3.0f%%, %s\n", 100*load, target(took < time.Minute, "under 60 s (%.0f s)", took.Seconds()))
	}
	return nil
}
