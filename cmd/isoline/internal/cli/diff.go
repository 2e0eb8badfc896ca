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

func diffCommand() *cobra.Command {
	c := client{needs: writeNeeds}
	cmd := &cobra.Command{
		Use:     "diff",
		Short:   "List the writes that Isoline wants to make, and what each waits for",
		Example: examples("isoline diff", "isoline diff --feature hypernodes --direct    # before you install Isoline"),
		Long:    "Nothing is written. The exit status is 0 if there are none, and 1 if there are some.",
	}
	names := mapped(fact.Features(), fact.FeatureName)
	features := cmd.Flags().StringSlice("feature", nil, "only the writes of these `FEATURES`: "+strings.Join(names, ", "))
	complete(cmd, "feature", names...)
	return c.query(cmd, c.list(cmd, func(ctx context.Context, conn *grpc.ClientConn, _ []string) (a answer, err error) {
		req := &pb.GetDiffRequest{Cluster: c.cluster}
		if req.Features, err = parseAll("feature", *features, fact.ParseFeature); err != nil {
			return a, err
		}
		reply, err := pb.NewTopologyServiceClient(conn).GetDiff(ctx, req)
		return answer{
			reply:  reply,
			render: func(p *page) { printDiff(p, reply, c.source == fromService) },
			no:     slices.ContainsFunc(reply.GetClusters(), func(d *pb.Diff) bool { return d.WriteCount > 0 }),
		}, err
	}))
}

func printDiff(p *page, reply *pb.GetDiffResponse, live bool) {
	if len(reply.Clusters) == 0 {
		p.notice(noClusters)
	}
	for i, diff := range reply.Clusters {
		if p.heading(i, diff.Basis); diff.WriteCount == 0 {
			p.line("Nothing to write.")
			continue
		}
		p.row()
		p.row("OBJECT", "WRITE", "WAITS FOR")
		for _, w := range diff.Writes {
			target := fact.FromProto(w.Target).String()
			p.item(target, target, w.Summary, orDash(w.WaitsFor))
		}
		p.more(int(diff.WriteCount) - len(diff.Writes))
		if live && diff.ApprovalId != "" {
			p.row()
			p.line("To approve these writes and no later ones: isoline cluster approve %s --diff %s", diff.Basis.Cluster, diff.ApprovalId)
		}
	}
}
