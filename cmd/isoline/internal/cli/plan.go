package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/isoline-project/isoline/cmd/isoline/internal/listing"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const planStatus = "Nothing is changed. The exit status is 0 if there is such a plan, and 1 if there is none."

func planCommand() *cobra.Command {
	return parentCommand(&cobra.Command{
		Use:   "plan",
		Short: "Work out what to evict, move or add to make room, and carry that out",
		Example: examples(
			"isoline plan preempt -f urgent.yaml          # what must stop for this job to run?",
			"isoline plan drain -l example.com/rack=r7    # what happens if this rack goes down?",
			"isoline plan apply 5d1c0e7a9b3f2c44          # carry out the plan that was just printed"),
	}, preemptCommand(), defragCommand(), drainCommand(), growCommand(), applyCommand(), planStatusCommand(), stopCommand())
}

// planner asks for one kind of plan.
type planner func(ctx context.Context, service pb.PlanServiceClient, args []string) (*pb.Plan, error)

// showPlan returns the body of a command that prints a plan.
func (c *manifestClient) showPlan(cmd *cobra.Command, ask planner) call {
	if c.needs == nil {
		c.needs = func() []listing.Need { return evictionNeeds(c.manifest) }
	}
	return func(ctx context.Context, conn *grpc.ClientConn, args []string) error {
		plan, err := ask(ctx, pb.NewPlanServiceClient(conn), args)
		if err != nil {
			return err
		}
		clusters := 0
		if plan.Basis != nil {
			clusters = 1
		}
		return c.answer(cmd, plan, clusters, plan.GetFeasible(), func(p *page) { printPlan(p, plan) })
	}
}

func preemptCommand() *cobra.Command {
	var c manifestClient
	cmd := &cobra.Command{
		Use:     "preempt -f FILE",
		Short:   "Choose workloads of a lower priority to evict, so that this one fits",
		Example: examples("isoline plan preempt -f urgent.yaml"),
		Long:    "It disturbs the lowest priorities that it can, then the fewest GPUs, then the least run time.\n" + planStatus,
	}
	return c.question(cmd, c.showPlan(cmd, func(ctx context.Context, service pb.PlanServiceClient, _ []string) (*pb.Plan, error) {
		return service.PlanPreemption(ctx, &pb.PlanPreemptionRequest{Manifest: c.text(), Namespace: c.namespace, Cluster: c.cluster, ClusterSelector: c.selector, At: c.at.Timestamp})
	}))
}

func defragCommand() *cobra.Command {
	c := manifestClient{optional: true}
	cmd := &cobra.Command{
		Use:     "defrag [-f FILE]",
		Short:   "Choose workloads to move, so that this one fits or the most nodes are empty",
		Example: examples("isoline plan defrag -f job.yaml", "isoline plan defrag --cluster east"),
		Long: "A workload is moved only if it can run again elsewhere. With no manifest, the plan empties the most nodes,\n" +
			"and then the most racks.\n" + planStatus,
	}
	return c.question(cmd, c.showPlan(cmd, func(ctx context.Context, service pb.PlanServiceClient, _ []string) (*pb.Plan, error) {
		return service.PlanDefragmentation(ctx, c.defragRequest())
	}))
}

func (c *manifestClient) defragRequest() *pb.PlanDefragmentationRequest {
	return &pb.PlanDefragmentationRequest{Manifest: c.text(), Namespace: c.namespace, Cluster: c.cluster, ClusterSelector: c.selector, At: c.at.Timestamp}
}

func growCommand() *cobra.Command {
	var c manifestClient
	c.needs = func() []listing.Need { return placementNeeds(c.manifest, false) }
	cmd := &cobra.Command{
		Use:     "grow -f FILE",
		Short:   "Say how many nodes of which kind to add, and where, so that this workload fits",
		Example: examples("isoline plan grow -f job.yaml"),
		Long:    planStatus,
	}
	return c.question(cmd, c.showPlan(cmd, func(ctx context.Context, service pb.PlanServiceClient, _ []string) (*pb.Plan, error) {
		return service.PlanGrowth(ctx, &pb.PlanGrowthRequest{Manifest: c.text(), Namespace: c.namespace, Cluster: c.cluster, ClusterSelector: c.selector, At: c.at.Timestamp})
	}))
}

func drainCommand() *cobra.Command {
	var c manifestClient
	cmd := &cobra.Command{
		Use:     "drain [-l SELECTOR] [NODE...]",
		Short:   "Say which workloads a drain of some nodes would evict, and where each would go",
		Example: examples("isoline plan drain -l example.com/rack=r7", "isoline plan drain node-1 node-2"),
		Long:    "Nothing is changed. The exit status is 0 if all may be evicted and would run again, and 1 if not.",
		Args:    cobra.ArbitraryArgs,
	}
	selector := cmd.Flags().StringP("selector", "l", "", "drain the nodes that match this label `SELECTOR`, as in kubectl")
	cmd.PreRunE = func(_ *cobra.Command, nodes []string) error {
		if *selector == "" && len(nodes) == 0 {
			return errors.New("give the nodes with -l SELECTOR, or by name")
		}
		return nil
	}
	return c.timed(cmd, c.showPlan(cmd, func(ctx context.Context, service pb.PlanServiceClient, nodes []string) (*pb.Plan, error) {
		return service.PlanDrain(ctx, c.drainRequest(*selector, nodes))
	}))
}

func (c *client) drainRequest(selector string, nodes []string) *pb.PlanDrainRequest {
	return &pb.PlanDrainRequest{Selector: selector, Nodes: nodeNames(nodes), Cluster: c.cluster, At: c.at.Timestamp}
}

func printPlan(p *page, plan *pb.Plan) {
	p.heading(0, plan.Basis)
	switch {
	case plan.GetFeasible() && plan.Id == "":
		p.line("Nothing to do: %s.", plan.Summary)
	case plan.GetFeasible():
		p.line("Plan %s: %s.", plan.Id, plan.Summary)
	case len(plan.Blockers) > 1:
		p.line("Not feasible:")
		for _, b := range plan.Blockers {
			p.line("  %s", b.Message)
		}
	default:
		p.line("Not feasible: %s.", plan.Summary)
	}
	if cost := plan.Cost; cost.GetPods() > 0 {
		p.line("It disturbs priority %d at most and %s, and loses %s.", cost.GetPriority(), plural(cost.Gpus, "GPU"), gpuHours(cost.LostGpuSeconds))
	}
	switch {
	case plan.Id != "" && plan.Proven:
		p.line("No plan is better.")
	case plan.Id != "":
		p.line("It is the best that was found, and a better one may exist.")
	case !plan.GetFeasible() && !plan.Proven && len(plan.Blockers) > 0 && !plan.Basis.Stale:
		p.line("Not every choice was tried.")
	}
	printSteps(p, plan)
	printNewNodes(p, plan.NewNodes)
	if len(plan.FreedDomains) > 0 {
		p.row()
		p.line("Frees %s.", some(mapped(plan.FreedDomains, (*pb.DomainReference).GetPath)))
	}
	p.remarks(nil, plan.Warnings)
	for _, other := range plan.OtherClusters {
		verdict := "Not feasible"
		if other.Feasible {
			verdict = "Also feasible"
		}
		p.line("%s in cluster %s: %s.", verdict, other.Basis.Cluster, other.Summary)
	}
}

func gpuHours(seconds int64) string { return fmt.Sprintf("%.1f GPU-hours", float64(seconds)/3600) }

func printSteps(p *page, plan *pb.Plan) {
	if len(plan.Steps) == 0 {
		return
	}
	from, to := make([][]string, len(plan.Victims)), make([][]string, len(plan.Victims))
	for _, e := range plan.Evictions {
		from[e.GetVictim()], to[e.GetVictim()] = append(from[e.GetVictim()], e.Node), append(to[e.GetVictim()], e.ToNode)
	}
	p.row()
	p.row("STEP", "ACTION", "WORKLOAD", "PODS", "GPUS", "PRIORITY", "NODES")
	for i, step := range plan.Steps {
		if step.Victim == nil {
			p.row(count(i+1), "start", "the manifest", count(len(plan.Pods)), "-", "-", some(mapped(plan.Pods, (*pb.PlacedPod).GetNode)))
			continue
		}
		v, action, nodes := plan.Victims[*step.Victim], "start", some(to[*step.Victim])
		if step.Action == pb.PlanAction_PLAN_ACTION_EVICT {
			if action, nodes = "evict", some(from[*step.Victim]); !v.RunsAgain {
				nodes += "; it then waits"
			}
		}
		pods := count(v.Pods)
		if v.Pods < v.AllPods {
			pods += " of " + count(v.AllPods)
		}
		p.row(count(i+1), action, workloadName(v.Kind, v.Namespace, v.Name), pods, count(v.Cost.GetGpus()), count(v.Cost.GetPriority()), nodes)
	}
}

func printNewNodes(p *page, all []*pb.NewNodes) {
	if len(all) > 0 {
		p.row()
		p.row("ADD", "LIKE", "INSTANCE TYPE", "GPUS EACH", "IN")
	}
	for _, n := range all {
		p.row(count(len(n.Names)), n.Like, orDash(n.InstanceType), count(n.Gpus), orDash(n.Domain.GetPath()))
	}
}
