package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func capacityCommand() *cobra.Command {
	c := manifestClient{optional: true}
	cmd := &cobra.Command{
		Use:   "capacity [-f FILE]",
		Short: "Count the copies of a workload that fit, or show how fragmented the free GPUs are",
		Example: examples(
			"isoline capacity",
			"isoline capacity -f job.yaml",
			"isoline capacity --without-nodes example.com/rack=r7    # while that rack is down"),
		Long: `With a manifest, it counts the copies that fit at once, by cluster and domain. The exit status is 1 if none does.
With none, it shows how many gangs of each size fit, and which free GPUs no pod can use.`,
	}
	return c.placement(cmd, func(ctx context.Context, conn *grpc.ClientConn, _ []string) error {
		if c.manifest == nil {
			return c.fragmentation(ctx, cmd, conn)
		}
		reply, err := pb.NewPlacementServiceClient(conn).Capacity(ctx, &pb.CapacityRequest{
			Manifest: c.text(), Namespace: c.namespace, Cluster: c.cluster, ClusterSelector: c.selector, At: c.at.Timestamp, WhatIf: c.whatIf.request(),
		})
		if err != nil {
			return err
		}
		return c.answer(cmd, reply, len(reply.Clusters), reply.GetGangs() > 0, func(p *page) { printCapacity(p, reply) })
	})
}

func printCapacity(p *page, reply *pb.CapacityResponse) {
	for i, c := range reply.Clusters {
		p.heading(i, c.Basis)
		switch {
		case c.Gangs == 0:
			p.line("Capacity for no gang: %s.", c.Summary)
		case c.AtLeast:
			p.line("Capacity for at least %s.", plural(c.Gangs, "gang"))
		default:
			p.line("Capacity for %s.", plural(c.Gangs, "gang"))
		}
		if c.Gangs > 0 && len(c.Domains) > 0 {
			p.row()
			p.row("DOMAIN", "LEVEL", "GANGS")
			depths := map[string]int{"": -1}
			for _, d := range c.Domains {
				depths[d.Domain.Name] = depths[d.Parent] + 1
				p.row(strings.Repeat("  ", depths[d.Domain.Name])+d.Domain.Value, orDash(d.Domain.Level), count(d.Gangs))
			}
		}
		p.remarks(c.NotEvaluated, c.Warnings)
	}
	if len(reply.Clusters) > 1 {
		p.row()
		p.line("%s in all.", plural(reply.GetGangs(), "gang"))
	}
}

// fragmentation is the command capacity with no file.
func (c *manifestClient) fragmentation(ctx context.Context, cmd *cobra.Command, conn *grpc.ClientConn) error {
	whatIf := c.whatIf.request()
	for i, name := range whatIf.GetWithoutWorkloads() { // this request has no namespace of its own
		qualified, err := c.withNamespace(ctx, conn, name)
		if err != nil {
			return err
		}
		whatIf.WithoutWorkloads[i] = qualified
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

// withNamespace adds the namespace of -n to a workload's NAME or KIND/NAME.
func (c *manifestClient) withNamespace(ctx context.Context, conn *grpc.ClientConn, text string) (string, error) {
	switch parts := strings.Split(text, "/"); len(parts) {
	case 1:
		return c.namespace + "/" + text, nil
	case 2: // only the running workloads tell KIND/NAME from NAMESPACE/NAME
		reply, err := pb.NewAuditServiceClient(conn).ListWorkloads(ctx, &pb.ListWorkloadsRequest{Cluster: c.cluster, At: c.at.Timestamp})
		if slices.ContainsFunc(reply.GetWorkloads(), func(w *pb.RunningWorkload) bool { return strings.EqualFold(w.Kind, parts[0]) && w.Name == parts[1] }) {
			text = workloadName(parts[0], c.namespace, parts[1])
		}
		return text, err
	}
	return text, nil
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
