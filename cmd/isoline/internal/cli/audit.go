package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func workloadsCommand() *cobra.Command {
	var c client
	cmd := &cobra.Command{
		Use:   "workloads",
		Short: "List the running workloads of any scheduler, the most spread out first",
		Long: "List the running workloads, whichever scheduler placed them, and their GPUs by namespace.\n" +
			"For each level, a workload shows the domains that it is in and the fewest that could hold it. The worst come first.",
		Example: "  isoline workloads -n research",
	}
	namespace := cmd.Flags().StringP("namespace", "n", "", "only this namespace")
	return c.timed(cmd, func(ctx context.Context, conn *grpc.ClientConn, _ []string) error {
		reply, err := pb.NewAuditServiceClient(conn).ListWorkloads(ctx, &pb.ListWorkloadsRequest{Cluster: c.cluster, Namespace: *namespace, At: c.at.Timestamp})
		if err != nil {
			return err
		}
		return c.print(cmd, reply, func(p *page) { printWorkloads(p, reply) })
	})
}

// levelTitle shortens "example.com/rack" to "RACK".
func levelTitle(level string) string {
	return strings.ToUpper(level[strings.LastIndex(level, "/")+1:])
}

func printWorkloads(p *page, reply *pb.ListWorkloadsResponse) {
	if len(reply.Clusters) == 0 {
		p.line(noClusters)
	}
	for i, basis := range reply.Clusters {
		p.heading(i, basis)
		workloads := slices.DeleteFunc(slices.Clone(reply.Workloads), func(w *pb.RunningWorkload) bool { return w.Cluster != basis.Cluster })
		namespaces := slices.DeleteFunc(slices.Clone(reply.Namespaces), func(n *pb.NamespaceUsage) bool { return n.Cluster != basis.Cluster })
		if len(namespaces) == 0 {
			p.line("No workload is running.")
			continue
		}
		printSpans(p, workloads)
		p.row()
		p.row("NAMESPACE", "WORKLOADS", "PODS", "GPUS")
		for _, n := range namespaces {
			p.row(n.Namespace, count(n.Workloads), count(n.Pods), count(n.Gpus))
		}
	}
	if left := int(reply.WorkloadCount) - len(reply.Workloads); left > 0 {
		p.line("%s are not listed; ask for one cluster or namespace.", plural(left, "more workload"))
	}
}

func printSpans(p *page, workloads []*pb.RunningWorkload) {
	var levels []string
	for _, w := range workloads {
		for _, span := range w.Spans {
			if !slices.Contains(levels, span.Level) {
				levels = append(levels, span.Level)
			}
		}
	}
	p.row(slices.Concat([]string{"WORKLOAD", "PODS", "GPUS", "NODES"}, mapped(levels, levelTitle), []string{"PRIORITY", "AGE"})...)
	for _, w := range workloads {
		spans := slices.Repeat([]string{"-"}, len(levels))
		for _, span := range w.Spans {
			cell := count(span.Domains)
			if span.Fewest < span.Domains && !w.Independent {
				cell += fmt.Sprintf(" (best %d)", span.Fewest)
			}
			spans[slices.Index(levels, span.Level)] = cell
		}
		p.row(slices.Concat([]string{workloadName(w.Kind, w.Namespace, w.Name), count(w.Pods), count(w.Gpus), count(w.Nodes)}, spans, []string{count(w.Priority), p.age(w.StartTime)})...)
	}
}

// fragmentation is the command capacity with no file.
func (c *manifestClient) fragmentation(ctx context.Context, cmd *cobra.Command, conn *grpc.ClientConn) error {
	whatIf := c.whatIf.request()
	for i, name := range whatIf.GetWithoutWorkloads() {
		if !strings.Contains(name, "/") { // this request has no namespace of its own
			whatIf.WithoutWorkloads[i] = c.namespace + "/" + name
		}
	}
	reply, err := pb.NewAuditServiceClient(conn).GetFragmentation(ctx, &pb.GetFragmentationRequest{Cluster: c.cluster, ClusterSelector: c.selector, At: c.at.Timestamp, WhatIf: whatIf})
	if err != nil {
		return err
	}
	return c.answer(cmd, reply, len(reply.Clusters), true, func(p *page) {
		for i, f := range reply.Clusters {
			p.heading(i, f.Basis)
			printFragmentation(p, f)
		}
	})
}

func printFragmentation(p *page, f *pb.Fragmentation) {
	total := f.Total
	if total.Gpus == 0 {
		p.line("The cluster has no GPUs. Give a manifest with -f to count its copies.")
		return
	}
	p.line("%d of %s are free. %d are usable, %d of them on wholly free nodes.", total.Free, plural(total.Gpus, "GPU"), total.Usable, total.OnFreeNodes)
	if len(total.Unusable) > 0 {
		p.row()
		p.row("UNUSABLE GPUS", "NODES", "CAUSE")
	}
	for _, u := range total.Unusable {
		p.row(count(u.Gpus), count(u.Nodes), u.Message)
	}
	for i, size := range f.Sizes {
		if i == 0 {
			p.row()
			p.row(slices.Concat([]string{"PODS", "GPUS EACH", "GANGS THAT FIT"}, mapped(size.Levels, func(l *pb.LevelGangs) string { return "IN A " + levelTitle(l.Level) }), []string{"IF UNFRAGMENTED"})...)
		}
		p.row(slices.Concat([]string{count(size.Pods), count(size.GpusPerPod), count(size.Gangs)}, mapped(size.Levels, func(l *pb.LevelGangs) string { return count(l.Gangs) }), []string{count(size.Unfragmented)})...)
		if size.Unfragmented == 0 {
			break
		}
	}
	if len(f.Domains) > 0 {
		p.row()
		p.row("DOMAIN", "GPUS", "FREE", "USABLE", "ON FREE NODES")
	}
	depths := map[string]int{"": -1}
	for _, d := range f.Domains {
		if depths[d.Domain.Name] = depths[d.Parent] + 1; d.Gpus.Free > 0 || d.Parent == "" {
			p.row(strings.Repeat("  ", depths[d.Domain.Name])+d.Domain.Value, count(d.Gpus.Gpus), count(d.Gpus.Free), count(d.Gpus.Usable), count(d.Gpus.OnFreeNodes))
		}
	}
}
