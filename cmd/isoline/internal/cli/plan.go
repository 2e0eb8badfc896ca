package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/workload"
)

const planStatus = "\nNothing is changed. The exit status is 0 if there is such a plan, and 1 if there is none."

func planCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan",
		Short: "Say how to make capacity: preempt, defragment, drain or grow; and carry that out",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(preemptCommand(), defragCommand(), drainCommand(), growCommand(), applyCommand(), planStatusCommand(), stopCommand())
	return cmd
}

// plan makes cmd send its manifest through ask, and print the plan.
func (c *manifestClient) plan(cmd *cobra.Command, ask func(context.Context, pb.PlanServiceClient, string) (*pb.Plan, error)) *cobra.Command {
	return c.withManifest(cmd, func(ctx context.Context, conn *grpc.ClientConn, m *workload.Manifest) error {
		var text string
		if m != nil {
			text = m.Text()
		}
		plan, err := ask(ctx, pb.NewPlanServiceClient(conn), text)
		if err != nil {
			return err
		}
		return c.showPlan(cmd, plan)
	})
}

func (c *manifestClient) showPlan(cmd *cobra.Command, plan *pb.Plan) error {
	clusters := 0
	if plan.Basis != nil {
		clusters = 1
	}
	return c.answer(cmd, plan, clusters, plan.GetFeasible(), func(p *page) { printPlan(p, plan) })
}

func preemptCommand() *cobra.Command {
	var c manifestClient
	return c.plan(&cobra.Command{
		Use:     "preempt -f FILE",
		Short:   "Choose workloads of a lower priority to evict, so that this one fits",
		Long:    "Choose the cheapest workloads of a lower priority to evict, so that this one fits." + planStatus,
		Example: "  isoline plan preempt -f urgent.yaml",
	}, func(ctx context.Context, service pb.PlanServiceClient, manifest string) (*pb.Plan, error) {
		return service.PlanPreemption(ctx, &pb.PlanPreemptionRequest{Manifest: manifest, Namespace: c.namespace, Cluster: c.cluster, ClusterSelector: c.selector, At: c.at.Timestamp})
	})
}

func defragCommand() *cobra.Command {
	c := manifestClient{optional: true}
	return c.plan(&cobra.Command{
		Use:   "defrag [-f FILE]",
		Short: "Choose workloads to move, so that this one fits or the most nodes are free",
		Long: "Choose the cheapest workloads to move, all of which run again, so that this one fits.\n" +
			"With no file, free the most nodes, and then the most racks." + planStatus,
		Example: "  isoline plan defrag -f job.yaml\n  isoline plan defrag --cluster east",
	}, func(ctx context.Context, service pb.PlanServiceClient, manifest string) (*pb.Plan, error) {
		return service.PlanDefragmentation(ctx, &pb.PlanDefragmentationRequest{Manifest: manifest, Namespace: c.namespace, Cluster: c.cluster, ClusterSelector: c.selector, At: c.at.Timestamp})
	})
}

func growCommand() *cobra.Command {
	var c manifestClient
	return c.plan(&cobra.Command{
		Use:     "grow -f FILE",
		Short:   "Say how many nodes of which kind to add, and where, so that this workload fits",
		Long:    "Say how many nodes of which kind to add, and where, so that this workload fits." + planStatus,
		Example: "  isoline plan grow -f job.yaml",
	}, func(ctx context.Context, service pb.PlanServiceClient, manifest string) (*pb.Plan, error) {
		return service.PlanGrowth(ctx, &pb.PlanGrowthRequest{Manifest: manifest, Namespace: c.namespace, Cluster: c.cluster, ClusterSelector: c.selector, At: c.at.Timestamp})
	})
}

func drainCommand() *cobra.Command {
	var c manifestClient
	cmd := &cobra.Command{
		Use:   "drain [-l SELECTOR] [NODE...]",
		Short: "Say which workloads lose pods with some nodes, and where each would go",
		Long: "Say which workloads lose pods with some nodes, and where each would go.\n" +
			"Nothing is changed. The exit status is 0 if all may be evicted and would run again, and 1 if not.",
		Example: "  isoline plan drain -l example.com/rack=r7\n  isoline plan drain node-1 node-2",
		Args:    cobra.ArbitraryArgs,
	}
	selector := cmd.Flags().StringP("selector", "l", "", "the nodes whose labels match, as in kubectl")
	cmd.PreRunE = func(_ *cobra.Command, nodes []string) error {
		if *selector == "" && len(nodes) == 0 {
			return errors.New("give the nodes with -l SELECTOR, or by name")
		}
		return nil
	}
	return c.timed(cmd, func(ctx context.Context, conn *grpc.ClientConn, nodes []string) error {
		plan, err := pb.NewPlanServiceClient(conn).PlanDrain(ctx, &pb.PlanDrainRequest{Selector: *selector, Nodes: nodes, Cluster: c.cluster, At: c.at.Timestamp})
		if err != nil {
			return err
		}
		return c.showPlan(cmd, plan)
	})
}

func printPlan(p *page, plan *pb.Plan) {
	p.heading(0, plan.Basis)
	caveat := ""
	if len(plan.NotEvaluated) > 0 {
		caveat = " (not evaluated: " + strings.Join(plan.NotEvaluated, "; ") + ")"
	}
	switch {
	case plan.GetFeasible() && plan.Id == "":
		p.line("Nothing to do%s: %s.", caveat, plan.Summary)
	case plan.GetFeasible():
		p.line("Plan %s%s: %s.", plan.Id, caveat, plan.Summary)
	case len(plan.Blockers) > 1:
		p.line("Not feasible%s:", caveat)
		for _, b := range plan.Blockers {
			p.line("  %s", b.Message)
		}
	default:
		p.line("Not feasible%s: %s.", caveat, plan.Summary)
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

func workloadName(kind, namespace, name string) string {
	return strings.ToLower(kind) + "/" + namespace + "/" + name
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

// some lists the first few distinct names; -o json has all.
func some(names []string) string {
	seen := map[string]bool{}
	names = slices.DeleteFunc(slices.Clone(names), func(name string) (repeated bool) {
		repeated, seen[name] = seen[name], true
		return repeated
	})
	return someOf(names, len(names))
}

// someOf is some for the first of a total number of distinct names.
func someOf(names []string, total int) string {
	const shown = 4
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown-1], ", "), total-shown+1)
}
