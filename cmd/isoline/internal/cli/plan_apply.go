package cli

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

var planID = regexp.MustCompile(`^[0-9a-f]{16}$`)

// withPlanID adds to a check of the arguments that the first, if any, is the id of a plan.
func withPlanID(count cobra.PositionalArgs) cobra.PositionalArgs {
	return cobra.MatchAll(count, func(_ *cobra.Command, args []string) error {
		if len(args) > 0 && !planID.MatchString(planArgument(args)) {
			return fmt.Errorf("%.64q is not the id of a plan, which has 16 hexadecimal digits", args[0])
		}
		return nil
	})
}

// planArgument returns the id that a command was given, or "".
func planArgument(args []string) string {
	if len(args) == 0 {
		return ""
	}
	return withoutKind("plan", args[0])
}

func applyCommand() *cobra.Command {
	c := manifestClient{optional: true}
	cmd := &cobra.Command{
		Use:     "apply ID [-l SELECTOR] [NODE...] [--defrag] [-f FILE]",
		Short:   "Carry out a drain or a defragmentation, which evicts running pods",
		Example: examples("isoline plan apply 5d1c0e7a9b3f2c44 --cordon", "isoline plan apply 5d1c0e7a9b3f2c44 -l example.com/rack=r7"),
		Long: `Give the id that "isoline plan drain" or "isoline plan defrag" printed. The writer must run with --write evictions.

The plan is worked out again, and refused if the cluster has changed so that it would differ. The id alone is enough
if the same replica of the service has just printed it. Otherwise also give the nodes of the drain, or --defrag, or -f.`,
		Args: withPlanID(arguments(1, anyNumber)),
	}
	selector := cmd.Flags().StringP("selector", "l", "", "the plan drains the nodes that match this label `SELECTOR`")
	defragFlag := cmd.Flags().Bool("defrag", false, "the plan is a defragmentation")
	cordon := cmd.Flags().Bool("cordon", false, "first cordon the nodes that the plan empties; they stay cordoned")
	c.bindManifest(cmd, "the manifest for which the plan defragments")
	return c.scoped(cmd, func(ctx context.Context, conn *grpc.ClientConn, args []string) error {
		req, nodes := &pb.ApplyPlanRequest{Id: planArgument(args), Cluster: c.cluster, Cordon: *cordon}, args[1:]
		switch drain, defrag := *selector != "" || len(nodes) > 0, *defragFlag || c.manifest != nil; {
		case drain && defrag:
			return errors.New("give the nodes of a drain, or --defrag or -f, not both")
		case drain:
			req.Question = &pb.ApplyPlanRequest_Drain{Drain: c.drainRequest(*selector, nodes)}
		case defrag:
			req.Question = &pb.ApplyPlanRequest_Defragmentation{Defragmentation: c.defragRequest()}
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

func stopCommand() *cobra.Command {
	var c client
	cmd := &cobra.Command{
		Use:     "stop ID",
		Short:   "Stop a plan that is being carried out",
		Example: examples("isoline plan stop 5d1c0e7a9b3f2c44"),
		Long: "No further pod is evicted, and the capacity that the plan holds is freed. Nodes stay cordoned.\n" +
			"It also stops a preemption that the gang queue started.",
		Args: withPlanID(arguments(1, 1)),
	}
	return c.scoped(cmd, func(ctx context.Context, conn *grpc.ClientConn, args []string) error {
		reply, err := pb.NewEvictionServiceClient(conn).StopPlan(ctx, &pb.StopPlanRequest{Id: planArgument(args), Cluster: c.cluster})
		if err != nil {
			return err
		}
		return c.print(cmd, reply, func(p *page) { printAppliedPlan(p, reply.Plan) })
	})
}

func planStatusCommand() *cobra.Command {
	var c client
	cmd := &cobra.Command{
		Use:     "status [ID]",
		Short:   "Show the plans that are being carried out, or ended recently",
		Example: examples("isoline plan status", "isoline plan status 5d1c0e7a9b3f2c44 -w    # follow each workload that it moves"),
		Long: "The preemptions and restarts that the gang queue started are listed too.\n" +
			"With an id, the exit status is 0 if that plan is done, and 1 if it is under way or has ended unfinished.",
		Args: withPlanID(arguments(0, 1)),
	}
	c.bindAt(cmd)
	return c.scoped(cmd, c.list(cmd, func(ctx context.Context, conn *grpc.ClientConn, args []string) (answer, error) {
		req := &pb.ListAppliedPlansRequest{Cluster: c.cluster, Id: planArgument(args), At: c.at.Timestamp}
		reply, err := pb.NewEvictionServiceClient(conn).ListAppliedPlans(ctx, req)
		a := answer{reply: reply, render: func(p *page) { printAppliedPlans(p, reply.Plans) }}
		switch {
		case err != nil || req.Id == "":
		case len(reply.Plans) == 0:
			a.notFound = fmt.Errorf("no plan %s has been applied recently", req.Id)
		default:
			a.render, a.no = func(p *page) { printAppliedPlan(p, reply.Plans[0]) }, reply.Plans[0].State != pb.PlanState_PLAN_STATE_DONE
		}
		return a, err
	}))
}

func planState(s *pb.PlanStatus) string { return enumWord(s.State, "PLAN_STATE_") }

func printAppliedPlans(p *page, all []*pb.PlanStatus) {
	if len(all) == 0 {
		p.line("No plan has been carried out recently.")
		return
	}
	p.row("CLUSTER", "PLAN", "CAUSE", "STATE", "EVICTED", "AGE", "WHY")
	for _, s := range all {
		cause := enumWord(s.Cause, "EVICTION_CAUSE_")
		p.item("plan/"+s.Id, s.Cluster, s.Id, cause, planState(s), fmt.Sprintf("%d/%d", s.Evicted, s.Pods), p.age(s.CreateTime), s.Purpose+": "+s.Message)
	}
}

func printAppliedPlan(p *page, s *pb.PlanStatus) {
	p.item("plan/"+s.Id, fmt.Sprintf("Plan %s in cluster %s, %s: %s, %s.", s.Id, s.Cluster, s.Purpose, planState(s), s.Message))
	if len(s.Moves) == 0 {
		return
	}
	p.row()
	p.row("STAGE", "WORKLOAD", "EVICTED", "DONE", "TO")
	for _, m := range s.Moves {
		evicted, to := "-", some(m.ToNodes)
		if m.Pods > 0 {
			evicted = fmt.Sprintf("%d/%d", m.Evicted, m.Pods)
		}
		if to == "" {
			to = "the queue"
		} else if !m.Gated {
			to += " (not promised)"
		}
		name := workloadName(m.Kind, m.Namespace, m.Name)
		p.detail(name, count(m.Stage), name, evicted, yesOrNo(m.Done), to)
	}
}
