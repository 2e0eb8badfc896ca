package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/isoline-project/isoline/cmd/isoline/internal/listing"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// placement makes cmd ask about a manifest, in clusters that may differ from the real ones.
func (c *manifestClient) placement(cmd *cobra.Command, run call) *cobra.Command {
	c.whatIf.bind(cmd.Flags())
	c.needs = func() []listing.Need {
		needs := placementNeeds(c.manifest, false)
		if len(c.whatIf.withoutWorkloads) > 0 {
			needs = append(needs, must(workload.SizedOwnerKinds()...))
		}
		return needs
	}
	return c.question(cmd, run)
}

func fitCommand() *cobra.Command {
	var c manifestClient
	c.named = true
	cmd := &cobra.Command{
		Use:     "fit -f FILE",
		Short:   "List the nodes on which a pod can run, and why not on the others",
		Example: examples("isoline fit -f pod.yaml", "isoline fit -f pod.yaml --explain", "kubectl get pod train-0 -o yaml | isoline fit -f -"),
		Long:    "The exit status is 0 if there is such a node, and 1 if there is none.",
	}
	explain := cmd.Flags().Bool("explain", false, "list each node on which the pod cannot run, with every cause")
	return c.placement(cmd, func(ctx context.Context, conn *grpc.ClientConn, _ []string) error {
		if _, err := c.manifest.Pod(); err != nil && !errors.Is(err, workload.ErrNeedsCluster) {
			return fmt.Errorf("%s: %w", some(c.files), err)
		}
		reply, err := pb.NewPlacementServiceClient(conn).Fit(ctx, &pb.FitRequest{
			Manifest: c.text(), Namespace: c.namespace, Cluster: c.cluster, ClusterSelector: c.selector, Explain: *explain, At: c.at.Timestamp, WhatIf: c.whatIf.request(),
		})
		if err != nil {
			return err
		}
		return c.answer(cmd, reply, len(reply.Clusters), len(reply.Nodes) > 0, func(p *page) { printFit(p, reply, c.forPeople()) })
	})
}

// printFit puts several nodes on a line if it is compact.
func printFit(p *page, reply *pb.FitResponse, compact bool) {
	nodes := reply.Nodes
	for i, c := range reply.Clusters {
		p.heading(i, c.Basis)
		p.line("The pod fits on %d of %s.", c.FitCount, plural(c.NodeCount, "node"))
		if fitting := mapped(nodes[:c.FitCount], (*pb.FittingNode).GetName); compact {
			for names := range slices.Chunk(fitting, 4) {
				p.row(append([]string{""}, names...)...)
			}
		} else {
			for _, name := range fitting {
				p.item("node/"+name, name)
			}
		}
		nodes = nodes[c.FitCount:]
		if len(c.Causes) > 0 {
			p.row()
			p.row("NODES", "CAUSE")
		}
		for _, cause := range c.Causes {
			p.row(count(cause.Nodes), cause.Cause.GetMessage())
		}
		if len(c.Excluded) > 0 {
			p.row()
			p.row("NODE", "CAUSES")
		}
		for _, node := range c.Excluded {
			p.row(node.Name, strings.Join(mapped(node.Causes, (*pb.Cause).GetMessage), "; "))
		}
		p.remarks(c.NotEvaluated, c.Warnings)
	}
}

func (p *page) remarks(notEvaluated, warnings []string) {
	for _, rule := range notEvaluated {
		if !p.namedUnevaluated {
			p.line("Not evaluated: %s", rule)
		}
	}
	for _, warning := range warnings {
		p.notice("Warning: %s", warning)
	}
}

func placeCommand() *cobra.Command {
	var c manifestClient
	cmd := &cobra.Command{
		Use:   "place -f FILE",
		Short: "Say where a whole workload would go, or what it lacks",
		Example: examples(
			"isoline place -f job.yaml",
			"isoline place -f trainer.yaml -f evaluator.yaml           # do both fit at once?",
			"isoline place -f job.yaml --cluster-selector region=eu    # the best of some clusters",
			"isoline place -f job.yaml --without-workload job/ml/old   # once that job has ended"),
		Long: "Nothing is created or reserved. The exit status is 0 if it fits, and 1 if it does not.",
	}
	return c.placement(cmd, func(ctx context.Context, conn *grpc.ClientConn, _ []string) error {
		reply, err := pb.NewPlacementServiceClient(conn).Place(ctx, &pb.PlaceRequest{
			Manifest: c.text(), Namespace: c.namespace, Cluster: c.cluster, ClusterSelector: c.selector, At: c.at.Timestamp, WhatIf: c.whatIf.request(),
		})
		if err != nil {
			return err
		}
		return c.answer(cmd, reply, len(reply.Clusters), reply.GetPlaced(), func(p *page) { printPlace(p, reply) })
	})
}

func printPlace(p *page, reply *pb.PlaceResponse) {
	for i, c := range reply.Clusters {
		p.heading(i, c.Basis)
		switch {
		case c.Basis.Cluster == reply.Cluster:
			p.line("Placed: %s.", c.Summary)
			p.row()
			p.row("ROLE", "RANK", "POD", "NODE")
			for _, pod := range reply.Pods {
				p.row(pod.Role, count(pod.GetRank()), pod.Name, pod.Node)
			}
		case c.Verdict == pb.Verdict_VERDICT_FITS:
			p.line("Would also fit: %s.", c.Summary)
		default:
			printNotPlaced(p, c)
		}
		for _, ahead := range c.GangsAhead {
			p.line("The gang %s/%s is ahead in the queue, and waits because %s.", ahead.Namespace, ahead.Name, ahead.WaitsBecause)
			if ahead.EstimatedStartTime != nil {
				p.line("It should start %s. A job with a time limit that ends before then may use its nodes.", p.estimate(ahead.EstimatedStartTime))
			}
		}
		p.remarks(c.NotEvaluated, c.Warnings)
	}
}

func printNotPlaced(p *page, c *pb.ClusterPlacement) {
	switch {
	case c.TooSmall && len(c.Shortfalls) > 0:
		p.line("Cannot fit, and waiting will not help. The nearest:")
	case c.Verdict == pb.Verdict_VERDICT_CANNOT_FIT && len(c.Shortfalls) > 0:
		p.line("Cannot fit. The nearest:")
	default:
		p.line("Not placed: %s.", c.Summary)
	}
	for _, s := range c.Shortfalls {
		p.line("  %s", s.Message)
	}
}
