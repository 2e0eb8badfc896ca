package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/simulation"
	"github.com/isoline-project/isoline/services/topology/simulation/report"
	"github.com/isoline-project/isoline/services/topology/simulation/trace"
)

// simulateFlags is the flags of `isoline simulate`.
type simulateFlags struct {
	client
	changes   simulation.ClusterOptions
	generator generatorFlags

	jobsFile, faultsFile, htmlFile      string
	policies                            []string
	checkpoint, defragInterval, measure span
}

func simulateCommand() *cobra.Command {
	s := &simulateFlags{checkpoint: span(30 * time.Minute), defragInterval: span(6 * time.Hour)}
	cmd := &cobra.Command{
		Use:   "simulate --from DUMP (--jobs FILE | --generate DURATION)",
		Short: "Replay jobs on a cluster in virtual time, and compare scheduling policies",
		Long: `It runs Isoline's own queue, placement and plans, and needs no service. The same input
gives the same output. The exit status is 1 if some job never finishes.

The jobs file is CSV with the columns name, submit, duration, pods and gpus (of each pod),
and optionally cpus, priority, required_level, preferred_level, time_limit and do_not_disrupt.
The faults file has node, start and duration. Times are in seconds.

Policies:` + describePolicies(),
		Example: examples(
			"isoline simulate --from dump.json --jobs jobs.csv",
			"isoline simulate --from dump.json --empty --generate 7d --policy isoline,kueue-best-effort --html report.html",
			"isoline simulate export --since 7d > week.csv",
			"isoline simulate --from dump.json --empty --jobs week.csv --measure 7d --add-racks 2",
		),
		Args: arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error { return s.run(cmd) },
	}
	s.bind(cmd)
	flags := cmd.Flags()
	flags.StringArrayVar(&s.from, "from", nil, "read the cluster from the output of kubectl get -o yaml or -o json in `FILE`, a folder, or - for standard input; repeatable")
	flags.StringVar(&s.jobsFile, "jobs", "", "the jobs, as a CSV `FILE`")
	flags.StringVar(&s.faultsFile, "faults", "", "the times at which nodes fail, as a CSV `FILE`")
	flags.StringSliceVar(&s.policies, "policy", []string{"isoline"}, "the `NAMES` of the policies to compare; -o json lists the jobs of the first")
	complete(cmd, "policy", simulation.PolicyNames()...)
	flags.StringVar(&s.htmlFile, "html", "", "also write a page with charts to `FILE`")
	flags.Var(&s.measure, "measure", "take averages over this much time from the start (default: that of --generate, or until the last job ends)")
	flags.Var(&s.checkpoint, "checkpoint", "how often a job saves its work; with 0, an interrupted job starts from the beginning")
	flags.Var(&s.defragInterval, "defrag-interval", "the time between two plans of the policy isoline-defrag")
	flags.BoolVar(&s.changes.Empty, "empty", false, "leave out the dump's running pods, but for those of DaemonSets; otherwise they stay for the whole time")
	flags.IntVar(&s.changes.AddRacks, "add-racks", 0, "add `N` copies of the rack that has the most GPUs")
	flags.StringSliceVar(&s.changes.Tolerate, "tolerate", nil, "the `KEYS` of the taints that jobs tolerate, besides the one named after the GPU resource")
	s.generator.bind(flags)

	settings := pflag.NewFlagSet("", pflag.ContinueOnError)
	s.settings.bind(settings)
	settings.VisitAll(func(f *pflag.Flag) {
		f.Hidden = !slices.Contains([]string{"levels", "accelerators", slurmFileFlag, "gang-patience", "gang-short-first"}, f.Name)
	})
	flags.AddFlagSet(settings)
	cmd.AddCommand(exportJobsCommand())
	return cmd
}

func describePolicies() (text string) {
	for _, p := range simulation.Policies {
		text += fmt.Sprintf("\n  %-20s %s", p.Name, p.Description)
	}
	return text
}

func (s *simulateFlags) options() (o simulation.Options, err error) {
	o = simulation.Options{
		Checkpoint: time.Duration(s.checkpoint), DefragInterval: time.Duration(s.defragInterval), Measure: time.Duration(cmp.Or(s.measure, s.generator.span)),
	}
	switch {
	case len(s.from) == 0:
		return o, errors.New("give the cluster with --from, as in: kubectl get nodes,pods -A -o json | isoline simulate --from - --generate 1d")
	case (s.jobsFile == "") == (s.generator.span == 0):
		return o, errors.New("give either --jobs FILE or --generate DURATION")
	case s.checkpoint < 0 || s.measure < 0 || s.changes.AddRacks < 0:
		return o, errors.New("--checkpoint, --measure and --add-racks cannot be negative")
	case o.DefragInterval < time.Minute:
		return o, errors.New("--defrag-interval: choose at least 1m")
	case len(s.policies) == 0 || len(s.policies) > len(simulation.Policies):
		return o, fmt.Errorf("--policy: name from 1 to %d policies", len(simulation.Policies))
	}
	o.Policies, err = parseAll("policy", s.policies, simulation.PolicyNamed)
	return o, cmp.Or(err, s.generator.check())
}

func (s *simulateFlags) run(cmd *cobra.Command) error {
	options, err := s.options()
	if err != nil {
		return err
	}
	views, err := s.readDumps(cmd)
	if err != nil {
		return err
	} else if len(views) != 1 {
		return fmt.Errorf("--from: a simulation is of one cluster, and there are %d", len(views))
	}
	cluster, err := simulation.NewCluster(views[0], s.changes)
	if err != nil {
		return err
	}
	notes, err := s.readTrace(cmd, cluster, &options)
	if err != nil {
		return err
	}

	var done atomic.Int64
	options.Progress = func() { done.Add(1) }
	stop := progressOf(cmd.ErrOrStderr(), func() string {
		return fmt.Sprintf("Simulating: %d%% of the jobs have ended", 100*done.Load()/int64(len(options.Jobs)*len(options.Policies)))
	})
	result, err := cluster.Run(cmd.Context(), options)
	stop()
	if err != nil {
		return err
	}
	result.Notes = append(notes, result.Notes...)

	err = s.print(cmd, result, func(p *page) { printSimulation(p, result) })
	if s.htmlFile != "" {
		err = errors.Join(err, writeFile(s.htmlFile, func(w io.Writer) error { return report.WritePage(w, result) }))
	}
	if err == nil && slices.ContainsFunc(result.Policies, func(p *pb.PolicyResult) bool { return p.UnfinishedJobs > 0 }) {
		return errNo
	}
	return err
}

// readTrace fills in the jobs and the faults, and returns what the report should say about them.
func (s *simulateFlags) readTrace(cmd *cobra.Command, cluster *simulation.Cluster, o *simulation.Options) (notes []string, err error) {
	if s.jobsFile == "" {
		notes = append(notes, "The jobs are synthetic.")
		o.Jobs, err = s.generator.generate(cluster.Hardware())
	} else {
		err = readFile(cmd, s.jobsFile, func(name string, r io.Reader) (err error) {
			var ignored []string
			if o.Jobs, ignored, err = trace.ReadJobs(name, r); len(ignored) > 0 {
				notes = append(notes, fmt.Sprintf("These columns of the jobs are not known, and are ignored: %.200s.", strings.Join(ignored, ", ")))
			}
			return err
		})
	}
	if err == nil && s.faultsFile != "" {
		err = readFile(cmd, s.faultsFile, func(name string, r io.Reader) (err error) {
			o.Faults, err = trace.ReadFaults(name, r)
			return err
		})
	}
	return notes, err
}

func writeFile(path string, write func(io.Writer) error) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(write(file), file.Close())
}

// maxUnfinishedShown is how many jobs that never finished the table names.
const maxUnfinishedShown = 5

func printSimulation(p *page, result *pb.Simulation) {
	p.line("%s", report.Summary(result))
	for _, note := range result.Notes {
		p.line("%s", note)
	}
	p.row()
	p.row(append([]string{"POLICY"}, mapped(result.Policies, (*pb.PolicyResult).GetName)...)...)
	for _, row := range report.Table(result) {
		p.row(append([]string{row.Measure}, row.Values...)...)
	}
	if len(result.Policies) > 1 || result.Policies[0].Name != "isoline" {
		p.row()
		for _, policy := range result.Policies {
			p.line("%s: %s.", policy.Name, policy.Description)
		}
	}
	unfinished := slices.DeleteFunc(slices.Clone(result.Jobs), func(j *pb.SimulatedJob) bool { return j.EndSeconds != nil })
	if len(unfinished) > 0 {
		p.row()
	}
	for _, job := range unfinished[:min(len(unfinished), maxUnfinishedShown)] {
		p.line("Job %s never finished: %s.", job.Name, job.Message)
	}
	if p.wide {
		p.row()
		printSimulatedJobs(p, result.Jobs)
	}
}

func printSimulatedJobs(p *page, jobs []*pb.SimulatedJob) {
	seconds := func(n *float64) string {
		if n == nil {
			return "-"
		}
		return fmt.Sprintf("%.12g", *n)
	}
	p.row("JOB", "SUBMIT", "START", "END", "RUNS", "NODES")
	for _, job := range jobs {
		var nodes []string
		if len(job.Runs) > 0 {
			nodes = slices.Compact(slices.Clone(job.Runs[len(job.Runs)-1].Nodes))
		}
		p.row(job.Name, seconds(&job.SubmitSeconds), seconds(job.StartSeconds), seconds(job.EndSeconds), count(len(job.Runs)), orDash(some(nodes)))
	}
}
