package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const nodesPerPage = 2000

func nodesCommand() *cobra.Command {
	c := client{needs: treeNeeds}
	cmd := &cobra.Command{
		Use:        "nodes [NAME...]",
		Aliases:    []string{"node"},
		SuggestFor: []string{"get"},
		Short:      "List nodes with their place in the network, and what is free on each",
		Example:    examples("isoline nodes -l pool=gpu", "isoline nodes --domain block-1/rack-7 -o name", "isoline nodes gpu-017 --devices"),
		Args:       cobra.ArbitraryArgs,
	}
	ignoreNamespace(cmd)
	selector := bindSelector(cmd, "the nodes that match")
	domain := cmd.Flags().String("domain", "", "only the nodes in this `DOMAIN`: a path such as block-1/rack-7, a label's value, or a HyperNode's name")
	withDevices := cmd.Flags().Bool("devices", false, "list the nodes' DRA devices instead, and the pods that use each")
	return c.timed(cmd, c.list(cmd, func(ctx context.Context, conn *grpc.ClientConn, args []string) (a answer, err error) {
		reply, err := allPages(func(token string) (*pb.ListNodesResponse, error) {
			return pb.NewTopologyServiceClient(conn).ListNodes(ctx, &pb.ListNodesRequest{
				Cluster: c.cluster, Selector: *selector, Domain: strings.TrimPrefix(*domain, "domain/"), WithDevices: *withDevices,
				At: c.at.Timestamp, PageSize: nodesPerPage, PageToken: token,
			})
		}, nil)
		if err != nil {
			return a, err
		}
		if reply.Bases = distinctBases(reply.Bases); len(args) > 0 {
			wanted := sets.New(nodeNames(args)...)
			reply.Nodes = slices.DeleteFunc(reply.Nodes, func(n *pb.NodeSummary) bool { return !wanted.Has(n.Name) })
			if missing := wanted.Delete(mapped(reply.Nodes, (*pb.NodeSummary).GetName)...); len(missing) > 0 {
				a.notFound = fmt.Errorf("found no node %q; `isoline nodes` lists them", sets.List(missing)[0])
			}
		}
		table := printNodes
		if *withDevices {
			table = printDevices
		}
		a.reply, a.render = reply, func(p *page) {
			p.eachCluster(reply.Bases, func(cluster string) { table(p, inCluster(reply.Nodes, cluster)) })
		}
		return a, nil
	}))
}

func printNodes(p *page, nodes []*pb.NodeSummary) {
	p.row()
	p.row(append([]string{"NODE", "STATUS", "DOMAINS", "FREE GPUS", "FREE CPUS", "PODS", "TAINTS"}, p.ifWide("FREE MEMORY", "INSTANCE TYPE", "ZONE", "CLIQUE")...)...)
	total := &pb.Usage{}
	for _, n := range nodes {
		cells := []string{
			n.Name, nodeStatus(n), domainValues(n.Domains, "/"), gpus(n.Usage), cpus(n.Usage), count(n.Pods), orDash(strings.Join(mapped(n.Taints, fact.Taint), ",")),
		}
		wide := p.ifWide(memory(n.Usage), orDash(n.Labels[corev1.LabelInstanceTypeStable]), orDash(n.Labels[corev1.LabelTopologyZone]), domainValues(n.Overlays, ","))
		p.item("node/"+n.Name, append(cells, wide...)...)
		total.HeldNodes += n.Usage.GetHeldNodes()
		total.HeldGpus += n.Usage.GetHeldGpus()
	}
	if total.HeldNodes > 0 {
		p.line("%s; held back by readiness rules: %s", plural(len(nodes), "node"), held(total))
	} else {
		p.line("%s", plural(len(nodes), "node"))
	}
}

func domainValues(domains []*pb.DomainReference, separator string) string {
	return orDash(strings.Join(mapped(domains, (*pb.DomainReference).GetValue), separator))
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
