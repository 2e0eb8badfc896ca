package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/workload"
)

var planID = regexp.MustCompile(`^[0-9a-f]{16}$`)

// withPlanID adds to a check of the arguments that the first, if any, is the id of a plan.
func withPlanID(count cobra.PositionalArgs) cobra.PositionalArgs {
	return cobra.MatchAll(count, func(_ *cobra.Command, args []string) error {
		if len(args) > 0 && !planID.MatchString(args[0]) {
			return fmt.Errorf("%.64q is not the id of a plan, which has 16 hexadecimal digits", args[0])
		}
		return nil
	})
}

// applyFlags repeats the question that gave a plan.
type applyFlags struct {
	selector, file, namespace string
	defrag, cordon            bool
}

func applyCommand() *cobra.Command {
	var (
		c client
		f applyFlags
	)
	cmd := &cobra.Command{
		Use:   "apply ID [-l SELECTOR] [NODE...] [--defrag] [-f FILE]",
		Short: "Carry out a drain or a defragmentation, which evicts running pods",
		Long: "Carry out a plan of `isoline plan drain` or `isoline plan defrag`. It needs a writer with --write evictions.\n" +
			"The plan is made afresh, and refused unless it still has this id. The id is enough for the replica that\n" +
			"has just made the plan. Otherwise repeat the question: the nodes of a drain, or --defrag or -f.",
		Example: "  isoline plan apply 5d1c0e7a9b3f2c44 --cordon\n  isoline plan apply 5d1c0e7a9b3f2c44 -l example.com/rack=r7",
		Args:    withPlanID(cobra.MinimumNArgs(1)),
	}
	flags := cmd.Flags()
	flags.StringVarP(&f.selector, "selector", "l", "", "the plan drains the nodes whose labels match")
	flags.BoolVar(&f.defrag, "defrag", false, "the plan is a defragmentation")
	flags.StringVarP(&f.file, "filename", "f", "", "the plan is a defragmentation for the manifest in this `FILE`")
	flags.StringVarP(&f.namespace, "namespace", "n", "default", "the namespace of objects that name none")
	flags.BoolVar(&f.cordon, "cordon", false, "first cordon the nodes that the plan frees; they stay cordoned")
	return c.scoped(cmd, func(ctx context.Context, conn *grpc.ClientConn, args []string) error {
		req, err := f.request(cmd, c.cluster, args[0], args[1:])
		if err != nil {
			return err
		}
		reply, err := pb.NewEvictionServiceClient(conn).ApplyPlan(ctx, req)
		if err != nil {
			return err
		}
		return c.print(cmd, reply, func(p *page) {
			printAppliedPlan(p, reply.Plan)
			p.remarks(nil, reply.Warnings)
			p.row()
			p.line("Follow it with `isoline plan status %s`, and end it with `isoline plan stop %[1]s`.", req.Id)
		})
	})
}

func (f *applyFlags) request(cmd *cobra.Command, cluster, id string, nodes []string) (*pb.ApplyPlanRequest, error) {
	req := &pb.ApplyPlanRequest{Id: id, Cordon: f.cordon}
	drain, defrag := f.selector != "" || len(nodes) > 0, f.defrag || f.file != ""
	switch {
	case drain && defrag:
		return nil, errors.New("give the nodes of a drain, or --defrag or -f, not both")
	case drain:
		req.Question = &pb.ApplyPlanRequest_Drain{Drain: &pb.PlanDrainRequest{Selector: f.selector, Nodes: nodes, Cluster: cluster}}
	case defrag:
		req.Question = &pb.ApplyPlanRequest_Defragmentation{Defragmentation: &pb.PlanDefragmentationRequest{Namespace: f.namespace, Cluster: cluster}}
	}
	if f.file == "" {
		return req, nil
	}
	return req, readFile(cmd, f.file, func(name string, r io.Reader) error {
		m, err := workload.ReadManifest(name, r, f.namespace)
		if err == nil {
			req.GetDefragmentation().Manifest = m.Text()
		}
		return err
	})
}

func stopCommand() *cobra.Command {
	var c client
	cmd := &cobra.Command{
		Use:   "stop ID",
		Short: "Stop a plan that is being carried out",
		Long: "Stop a plan that is being carried out, whether an operator or the gang queue started it.\n" +
			"No further pod is evicted, and the capacity that it holds is freed. Nodes stay cordoned.",
		Args: withPlanID(cobra.ExactArgs(1)),
	}
	return c.scoped(cmd, func(ctx context.Context, conn *grpc.ClientConn, args []string) error {
		reply, err := pb.NewEvictionServiceClient(conn).StopPlan(ctx, &pb.StopPlanRequest{Id: args[0], Cluster: c.cluster})
		if err != nil {
			return err
		}
		return c.print(cmd, reply, func(p *page) { printAppliedPlan(p, reply.Plan) })
	})
}

func planStatusCommand() *cobra.Command {
	var c client
	cmd := &cobra.Command{
		Use:   "status [ID]",
		Short: "Show the plans that are being carried out, or ended lately",
		Long: "Show the plans that are being carried out, or ended lately, preemptions and restarts included.\n" +
			"With an id, show each move. The exit status is then 0 once the plan is done, and 1 until then or if it has ended otherwise.",
		Args: withPlanID(cobra.MaximumNArgs(1)),
	}
	return c.timed(cmd, func(ctx context.Context, conn *grpc.ClientConn, args []string) error {
		req := &pb.ListAppliedPlansRequest{Cluster: c.cluster, Id: strings.Join(args, ""), At: c.at.Timestamp}
		reply, err := pb.NewEvictionServiceClient(conn).ListAppliedPlans(ctx, req)
		switch {
		case err != nil:
			return err
		case req.Id == "":
			return c.print(cmd, reply, func(p *page) { printAppliedPlans(p, reply.Plans) })
		case len(reply.Plans) == 0:
			return fmt.Errorf("no plan %s has been applied lately", req.Id)
		}
		if err = c.print(cmd, reply, func(p *page) { printAppliedPlan(p, reply.Plans[0]) }); err == nil && reply.Plans[0].State != pb.PlanState_PLAN_STATE_DONE {
			return errNo
		}
		return err
	})
}

func planState(s *pb.PlanStatus) string {
	return strings.ToLower(strings.TrimPrefix(s.State.String(), "PLAN_STATE_"))
}

func printAppliedPlans(p *page, all []*pb.PlanStatus) {
	if len(all) == 0 {
		p.line("No plan has been carried out lately.")
		return
	}
	p.row("CLUSTER", "PLAN", "CAUSE", "STATE", "EVICTED", "AGE", "WHY")
	for _, s := range all {
		cause := strings.ToLower(strings.TrimPrefix(s.Cause.String(), "EVICTION_CAUSE_"))
		p.row(s.Cluster, s.Id, cause, planState(s), fmt.Sprintf("%d/%d", s.Evicted, s.Pods), p.age(s.CreateTime), s.Purpose+": "+s.Message)
	}
}

func printAppliedPlan(p *page, s *pb.PlanStatus) {
	p.line("Plan %s in cluster %s, %s: %s, %s.", s.Id, s.Cluster, s.Purpose, planState(s), s.Message)
	if len(s.Moves) == 0 {
		return
	}
	p.row()
	p.row("STAGE", "WORKLOAD", "EVICTED", "DONE", "TO")
	for _, m := range s.Moves {
		evicted, done, to := "-", "no", some(m.ToNodes)
		if m.Pods > 0 {
			evicted = fmt.Sprintf("%d/%d", m.Evicted, m.Pods)
		}
		if m.Done {
			done = "yes"
		}
		if to == "" {
			to = "the queue"
		} else if !m.Gated {
			to += " (not promised)"
		}
		p.row(count(m.Stage), workloadName(m.Kind, m.Namespace, m.Name), evicted, done, to)
	}
}
