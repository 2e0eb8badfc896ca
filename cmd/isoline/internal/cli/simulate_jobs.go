package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/grpc"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/simulation/trace"
)

// generatorFlags is the flags that make synthetic jobs.
type generatorFlags struct {
	span      span
	seed      uint64
	load      float64
	closeness string
	saveTo    string
}

func (g *generatorFlags) bind(flags *pflag.FlagSet) {
	flags.Var(&g.span, "generate", "instead of --jobs, submit synthetic jobs over this much time")
	flags.Uint64Var(&g.seed, "seed", 1, "with --generate: the seed of the random numbers")
	flags.Float64Var(&g.load, "load", 0.9, "with --generate: the share of the free GPUs that the jobs would use if none had to wait")
	flags.StringVar(&g.closeness, "job-levels", string(trace.Required), "with --generate: whether the narrowest level that could hold a gang is `required`, preferred or none")
	flags.StringVar(&g.saveTo, "save-jobs", "", "with --generate: also write the jobs to a CSV `FILE`")
}

func (g *generatorFlags) check() error {
	switch {
	case g.span < 0 || time.Duration(g.span) > trace.MaxSeconds*time.Second:
		return errors.New("--generate: choose a time of up to 10 years, such as 7d")
	case !(g.load > 0 && g.load <= 10):
		return errors.New("--load: choose a share above 0 and up to 10, such as 0.9 for 90%")
	case !slices.Contains([]trace.Closeness{trace.Required, trace.Preferred, trace.Anywhere}, trace.Closeness(g.closeness)):
		return errors.New("--job-levels: choose required, preferred or none")
	case g.saveTo != "" && g.span == 0:
		return errors.New("--save-jobs applies only with --generate")
	}
	return nil
}

func (g *generatorFlags) generate(hardware trace.Hardware) ([]*pb.TraceJob, error) {
	jobs, err := trace.Generator{Seed: g.seed, Span: time.Duration(g.span), Load: g.load, Closeness: trace.Closeness(g.closeness)}.Jobs(hardware)
	if err != nil {
		return nil, fmt.Errorf("--generate: %w", err)
	}
	if g.saveTo != "" {
		err = writeFile(g.saveTo, func(w io.Writer) error { return trace.WriteJobs(w, jobs) })
	}
	return jobs, err
}

func exportJobsCommand() *cobra.Command {
	c := client{output: output{extra: []string{"csv"}}}
	var since timeFlag
	cmd := &cobra.Command{
		Use:   "export",
		Short: "Print the jobs that ran in a cluster, as CSV for `isoline simulate --jobs`",
		Long: `It reads the history of a running Isoline, and lists each workload that had pods with GPUs,
whichever scheduler placed it. A job that ran past either end of the time is cut there.`,
		Example: examples("isoline simulate export --since 7d > week.csv"),
	}
	cmd.Flags().Var(&since, "since", "leave out what ran before this `TIME`: "+momentForms)
	cmd.Flags().Var(&c.at, "at", "leave out what ran after this `TIME`")
	return c.scoped(cmd, func(ctx context.Context, conn *grpc.ClientConn, _ []string) error {
		reply, err := pb.NewSimulationServiceClient(conn).ExportJobs(ctx, &pb.ExportJobsRequest{Cluster: c.cluster, Since: since.Timestamp, At: c.at.Timestamp})
		if err != nil {
			return err
		}
		if c.format != formatTable && c.format != "csv" {
			return c.print(cmd, reply, nil)
		}
		warn(cmd, fmt.Sprintf("%s of cluster %s, with times counted from %s.", plural(len(reply.Jobs), "job"), reply.Cluster, localTime(reply.StartTime)))
		for _, job := range reply.Jobs {
			job.Name, job.RequiredLevel, job.PreferredLevel = printable(job.Name), printable(job.RequiredLevel), printable(job.PreferredLevel)
		}
		return trace.WriteJobs(cmd.OutOrStdout(), reply.Jobs)
	})
}
