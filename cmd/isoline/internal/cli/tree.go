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
	c := client{output: output{extra: []string{formatSlurm}}}
	cmd := &cobra.Command{
		Use:   "tree",
		Short: "Show the network's domains, with the nodes, GPUs and CPUs of each",
		Example: `  isoline tree
  isoline tree -o slurm > topology.conf
  kubectl get nodes,pods -A -o json | isoline tree --from - --levels example.com/block,example.com/rack`,
	}
	withNodes := cmd.Flags().Bool("nodes", false, "list each domain's nodes by name")
	return c.timed(cmd, func(ctx context.Context, conn *grpc.ClientConn, _ []string) error {
		reply, err := pb.NewTopologyServiceClient(conn).GetTree(ctx, &pb.GetTreeRequest{Cluster: c.cluster, At: c.at.Timestamp})
		if err != nil {
			return err
		}
		if c.format == formatSlurm {
			return printSlurm(cmd, reply)
		}
		return c.print(cmd, reply, func(p *page) {
			if len(reply.Clusters) == 0 {
				p.line(noClusters)
			}
			for i, tree := range reply.Clusters {
				p.heading(i, tree.Basis)
				printTree(p, tree, *withNodes)
			}
		})
	})
}

func printTree(p *page, tree *pb.Tree, withNodes bool) {
	if len(tree.Levels.GetHierarchies()) > 0 || len(tree.Domains) == 0 {
		p.line("Levels: %s", describeLevels(tree.Levels))
	}
	p.row()
	add := func(cells []string, members string) {
		if withNodes {
			cells = append(cells, members)
		}
		p.row(cells...)
	}
	domain := func(title, tier string, u *pb.Usage, name string, nodes []string) {
		add([]string{title, tier, count(u.GetNodes()), gpus(u), cpus(u), held(u), name}, orDash(strings.Join(nodes, ",")))
	}
	add([]string{"DOMAIN", "TIER", "NODES", "FREE GPUS", "FREE CPUS", "HELD BACK", "HYPERNODE"}, "MEMBERS")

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
		domain(branch+cmp.Or(d.Value, `""`), count(d.Tier), d.Usage, hyperNodeOf(d), d.Nodes)
	}
	if tree.Unplaced.GetNodes() > 0 {
		domain("(no domain)", "-", tree.Unplaced, "-", tree.UnplacedNodes)
	}
	domain("(total)", "-", tree.Total, "-", nil)

	paths := map[string]string{}
	for _, d := range tree.Domains {
		paths[d.Name] = d.Path
	}
	for i, d := range tree.Overlays {
		if i == 0 || d.Level != tree.Overlays[i-1].Level {
			p.line("")
			add([]string{levelTitle(d.Level), "NODES", "FREE GPUS", "FREE CPUS", "HELD BACK", "WITHIN"}, "MEMBERS")
		}
		add([]string{cmp.Or(d.Value, `""`), count(d.Usage.GetNodes()), gpus(d.Usage), cpus(d.Usage), held(d.Usage), orDash(paths[d.Within])}, orDash(strings.Join(d.Nodes, ",")))
	}
}

func hyperNodeOf(d *pb.Domain) string {
	if d.Unpublished {
		return "-"
	}
	return d.Name
}
