package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const nodesPerPage = 2000

func nodesCommand() *cobra.Command {
	var c client
	req := &pb.ListNodesRequest{PageSize: nodesPerPage}
	cmd := &cobra.Command{
		Use:     "nodes",
		Short:   "List nodes with their domains and free capacity",
		Example: "  isoline nodes --domain rack-7 -l pool=gpu\n  isoline nodes --devices -l kubernetes.io/hostname=gpu-017",
	}
	cmd.Flags().StringVarP(&req.Selector, "selector", "l", "", "only nodes whose labels match, as in kubectl")
	cmd.Flags().StringVar(&req.Domain, "domain", "", "only nodes under the domains with this path (block-1/rack-7), label value or HyperNode name")
	cmd.Flags().BoolVar(&req.WithDevices, "devices", false, "list the nodes' DRA devices, and who uses each")
	return c.timed(cmd, func(ctx context.Context, conn *grpc.ClientConn, _ []string) error {
		req.Cluster, req.At = c.cluster, c.at.Timestamp
		all := &pb.ListNodesResponse{}
		for more := true; more; more = req.PageToken != "" {
			reply, err := pb.NewTopologyServiceClient(conn).ListNodes(ctx, req)
			if err != nil {
				return err
			}
			all.Bases, all.Nodes = append(all.Bases, reply.Bases...), append(all.Nodes, reply.Nodes...)
			req.PageToken = reply.NextPageToken
		}
		all.Bases = slices.CompactFunc(all.Bases, func(a, b *pb.Basis) bool { return a.Cluster == b.Cluster })
		if req.WithDevices {
			return c.print(cmd, all, func(p *page) { printDevices(p, all) })
		}
		return c.print(cmd, all, func(p *page) { printNodes(p, all) })
	})
}

func printNodes(p *page, reply *pb.ListNodesResponse) {
	if len(reply.Bases) == 0 {
		p.line(noClusters)
	}
	for i, basis := range reply.Bases {
		p.heading(i, basis)
		p.row()
		p.row("NODE", "STATUS", "DOMAINS", "FREE GPUS", "FREE CPUS", "PODS", "TAINTS")
		total := &pb.Usage{}
		for _, n := range reply.Nodes {
			if n.Cluster != basis.Cluster {
				continue
			}
			path := strings.Join(mapped(n.Domains, (*pb.DomainReference).GetValue), "/")
			p.row(n.Name, nodeStatus(n), orDash(path), gpus(n.Usage), cpus(n.Usage), count(n.Pods), orDash(strings.Join(mapped(n.Taints, fact.Taint), ",")))
			total.Nodes++
			total.HeldNodes += n.Usage.GetHeldNodes()
			total.HeldGpus += n.Usage.GetHeldGpus()
		}
		if total.HeldNodes > 0 {
			p.line("%s; held back by readiness rules: %s", plural(total.Nodes, "node"), held(total))
		} else {
			p.line("%s", plural(total.Nodes, "node"))
		}
	}
}

func nodeStatus(n *pb.NodeSummary) string {
	status := "NotReady"
	if n.Ready {
		status = "Ready"
	}
	if n.Unschedulable {
		status += ",Cordoned"
	}
	if n.Usage.GetHeldNodes() > 0 {
		status += ",Held"
	}
	return status
}
