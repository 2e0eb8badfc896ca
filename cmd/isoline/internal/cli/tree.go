package cli

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func treeCommand() *cobra.Command {
	c := client{output: output{named: true, extra: []string{formatSlurm}}, needs: treeNeeds}
	cmd := &cobra.Command{
		Use:   "tree",
		Short: "Show the network's blocks, racks and other domains, and what is free in each",
		Example: examples(
			"isoline tree",
			"isoline tree --direct --levels example.com/block,example.com/rack",
			"kubectl get nodes,pods -A -o json | isoline tree --from -",
			"isoline tree -o slurm > topology.conf"),
		Long: `A domain is a group of nodes that are close on the network. Tier 1 is the narrowest.
"16/24 (8 unavailable)" means that 16 of 24 GPUs are free, and that 8 of those are on nodes that take no new pods:
cordoned, not Ready, or tainted for a condition. HELD BACK counts the nodes that a readiness rule has tainted.`,
	}
	ignoreNamespace(cmd)
	withNodes := cmd.Flags().Bool("nodes", false, "list each domain's nodes by name, as -o wide does")
	return c.timed(cmd, func(ctx context.Context, conn *grpc.ClientConn, _ []string) error {
		reply, err := pb.NewTopologyServiceClient(conn).GetTree(ctx, &pb.GetTreeRequest{Cluster: c.cluster, At: c.at.Timestamp})
		if err != nil {
			return err
		}
		if c.format == formatSlurm {
			if len(c.notEvaluated) > 0 {
				warn(cmd, notEvaluatedLine(c.notEvaluated))
			}
			return printSlurm(cmd, reply)
		}
		return c.print(cmd, reply, func(p *page) {
			if len(reply.Clusters) == 0 {
				p.notice(noClusters)
			}
			for i, tree := range reply.Clusters {
				p.heading(i, tree.Basis)
				printTree(p, tree, *withNodes || c.wide)
			}
		})
	})
}

func printTree(p *page, tree *pb.Tree, withNodes bool) {
	if len(tree.Levels.GetHierarchies()) > 0 || len(tree.Domains) == 0 {
		p.line("Levels: %s", describeLevels(tree.Levels))
	}
	p.row()
	with := func(cells []string, members string) []string {
		if withNodes {
			return append(cells, members)
		}
		return cells
	}
	domain := func(title, tier string, u *pb.Usage, name string, nodes []string) []string {
		return with([]string{title, tier, count(u.GetNodes()), gpus(u), cpus(u), held(u), name}, orDash(strings.Join(nodes, ",")))
	}
	p.row(with([]string{"DOMAIN", "TIER", "NODES", "FREE GPUS", "FREE CPUS", "HELD BACK", "HYPERNODE"}, "MEMBERS")...)

	lastChild := map[string]string{}
	for _, d := range tree.Domains {
		lastChild[d.Parent] = d.Name
	}
	indents := map[string]string{} // what comes before the branches of a domain's children
	for _, d := range tree.Domains {
		branch := indents[d.Parent]
		switch {
		case d.Parent == "":
		case lastChild[d.Parent] == d.Name:
			branch, indents[d.Name] = branch+"└─ ", branch+"   "
		default:
			branch, indents[d.Name] = branch+"├─ ", branch+"│  "
		}
		p.item("domain/"+d.Path, domain(branch+cmp.Or(d.Value, `""`), count(d.Tier), d.Usage, hyperNodeOf(d), d.Nodes)...)
	}
	if tree.Unplaced.GetNodes() > 0 {
		p.row(domain("(no domain)", "-", tree.Unplaced, "-", tree.UnplacedNodes)...)
	}
	p.row(domain("(total)", "-", tree.Total, "-", nil)...)

	paths := map[string]string{}
	for _, d := range tree.Domains {
		paths[d.Name] = d.Path
	}
	for i, d := range tree.Overlays {
		if i == 0 || d.Level != tree.Overlays[i-1].Level {
			p.line("")
			p.row(with([]string{levelTitle(d.Level), "NODES", "FREE GPUS", "FREE CPUS", "HELD BACK", "WITHIN"}, "MEMBERS")...)
		}
		cells := []string{cmp.Or(d.Value, `""`), count(d.Usage.GetNodes()), gpus(d.Usage), cpus(d.Usage), held(d.Usage), orDash(paths[d.Within])}
		p.row(with(cells, orDash(strings.Join(d.Nodes, ",")))...)
	}
}

func hyperNodeOf(d *pb.Domain) string {
	if d.Unpublished {
		return "-"
	}
	return d.Name
}
