package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// manifestClient is the flags of a question about a manifest.
type manifestClient struct {
	client
	file, namespace, selector string
	// optional lets the command run with no manifest.
	optional bool
	whatIf   whatIfFlags
}

// ask is withManifest for a question of placement.
func (c *manifestClient) ask(cmd *cobra.Command, run func(context.Context, pb.PlacementServiceClient, *workload.Manifest) error) *cobra.Command {
	c.whatIf.bind(cmd.Flags())
	return c.withManifest(cmd, func(ctx context.Context, conn *grpc.ClientConn, m *workload.Manifest) error {
		if m == nil {
			return c.fragmentation(ctx, cmd, conn)
		}
		return run(ctx, pb.NewPlacementServiceClient(conn), m)
	})
}

// withManifest makes cmd send its manifest through run. The manifest is read here first, so
// that errors name the file and the service gets UTF-8.
func (c *manifestClient) withManifest(cmd *cobra.Command, run func(context.Context, *grpc.ClientConn, *workload.Manifest) error) *cobra.Command {
	flags := cmd.Flags()
	flags.StringVarP(&c.file, "filename", "f", "", "the manifest, a `FILE` of YAML or JSON; - is standard input")
	flags.StringVarP(&c.namespace, "namespace", "n", "default", "the namespace of objects that name none")
	flags.StringVar(&c.selector, "cluster-selector", "", "only clusters whose labels match, as in kubectl")

	var m *workload.Manifest
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if c.optional && c.file == "" && !flags.Changed("filename") {
			return nil
		}
		if c.file == "" {
			return errors.New("give a manifest with -f FILE")
		}
		if c.file == "-" && slices.ContainsFunc(c.from, func(from string) bool { return from == "-" || strings.HasSuffix(from, "=-") }) {
			return errors.New("-f and --from cannot both read standard input")
		}
		return readFile(cmd, c.file, func(name string, r io.Reader) (err error) {
			m, err = workload.ReadManifest(name, r, c.namespace)
			return err
		})
	}
	return c.timed(cmd, func(ctx context.Context, conn *grpc.ClientConn, _ []string) error {
		return run(ctx, conn, m)
	})
}

// answer prints a reply about some clusters, and returns errNo unless it is a yes.
func (c *manifestClient) answer(cmd *cobra.Command, reply proto.Message, clusters int, yes bool, render func(*page)) error {
	err := c.print(cmd, reply, func(p *page) {
		switch {
		case clusters > 0:
			if partial, ok := reply.(interface{ GetNotEvaluated() []string }); ok && len(partial.GetNotEvaluated()) > 0 {
				p.line("Not evaluated: %s.", strings.Join(partial.GetNotEvaluated(), "; "))
				p.namedUnevaluated = clusters == 1
			}
			render(p)
		case c.selector != "":
			p.line("No cluster matches %s.", c.selector)
		default:
			p.line(noClusters)
		}
	})
	if err == nil && !yes {
		return errNo
	}
	return err
}

func fitCommand() *cobra.Command {
	var c manifestClient
	cmd := &cobra.Command{
		Use:     "fit -f FILE",
		Short:   "List the nodes on which a pod can run, and why not on the others",
		Long:    "List the nodes on which a pod can run, and why not on the others.\nThe exit status is 0 if there is such a node, and 1 if there is none.",
		Example: "  isoline fit -f pod.yaml --explain",
	}
	explain := cmd.Flags().Bool("explain", false, "list every cause for each node on which the pod cannot run")
	return c.ask(cmd, func(ctx context.Context, service pb.PlacementServiceClient, m *workload.Manifest) error {
		if _, err := m.Pod(); err != nil && !errors.Is(err, workload.ErrNeedsCluster) {
			return fmt.Errorf("%s: %w", c.file, err)
		}
		reply, err := service.Fit(ctx, &pb.FitRequest{
			Manifest: m.Text(), Namespace: c.namespace, Cluster: c.cluster, ClusterSelector: c.selector, Explain: *explain, At: c.at.Timestamp, WhatIf: c.whatIf.request(),
		})
		if err != nil {
			return err
		}
		return c.answer(cmd, reply, len(reply.Clusters), len(reply.Nodes) > 0, func(p *page) { printFit(p, reply) })
	})
}

func printFit(p *page, reply *pb.FitResponse) {
	nodes := reply.Nodes
	for i, c := range reply.Clusters {
		p.heading(i, c.Basis)
		p.line("The pod fits on %d of %s.", c.FitCount, plural(c.NodeCount, "node"))
		for names := range slices.Chunk(mapped(nodes[:c.FitCount], (*pb.FittingNode).GetName), 4) {
			p.row(append([]string{""}, names...)...)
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
		p.line("Warning: %s", warning)
	}
}

func placeCommand() *cobra.Command {
	var c manifestClient
	cmd := &cobra.Command{
		Use:     "place -f FILE",
		Short:   "Say where a whole workload would go, or what it lacks",
		Long:    "Say where a whole workload would go, or what it lacks. Nothing is created or reserved.\nThe exit status is 0 if it fits, and 1 if it does not.",
		Example: "  isoline place -f job.yaml --cluster-selector region=eu",
	}
	return c.ask(cmd, func(ctx context.Context, service pb.PlacementServiceClient, m *workload.Manifest) error {
		reply, err := service.Place(ctx, &pb.PlaceRequest{
			Manifest: m.Text(), Namespace: c.namespace, Cluster: c.cluster, ClusterSelector: c.selector, At: c.at.Timestamp, WhatIf: c.whatIf.request(),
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
		for _, ahead := range c.GangsAhead {
			p.line("The gang %s/%s is ahead in the queue, and waits because %s.", ahead.Namespace, ahead.Name, ahead.WaitsBecause)
		}
		p.remarks(c.NotEvaluated, c.Warnings)
	}
}

func capacityCommand() *cobra.Command {
	c := manifestClient{optional: true}
	cmd := &cobra.Command{
		Use:     "capacity [-f FILE]",
		Short:   "Count the copies of a workload that fit, or show how the free GPUs lie",
		Long:    "Count the copies of a workload that fit at once, by cluster and domain.\nThe exit status is 0 if at least one does, and 1 if none does.\n\nWith no file, show fragmentation: the gangs of each size that fit, and the free GPUs that nothing can use.",
		Example: "  isoline capacity -f job.yaml\n  isoline capacity --without-nodes example.com/rack=r7",
	}
	return c.ask(cmd, func(ctx context.Context, service pb.PlacementServiceClient, m *workload.Manifest) error {
		reply, err := service.Capacity(ctx, &pb.CapacityRequest{
			Manifest: m.Text(), Namespace: c.namespace, Cluster: c.cluster, ClusterSelector: c.selector, At: c.at.Timestamp, WhatIf: c.whatIf.request(),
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
