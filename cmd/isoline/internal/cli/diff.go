package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func diffCommand() *cobra.Command {
	var c client
	cmd := &cobra.Command{
		Use:   "diff",
		Short: "List the writes that Isoline wants to make",
		Long:  "List the writes that Isoline wants to make, and what each waits for.\nThe exit status is 0 if there are none, and 1 if there are some.",
	}
	features := cmd.Flags().StringSlice("feature", nil, "only the writes of these features")
	complete(cmd, "feature", mapped(fact.Features(), fact.FeatureName)...)
	return c.query(cmd, func(ctx context.Context, conn *grpc.ClientConn, _ []string) (err error) {
		req := &pb.GetDiffRequest{Cluster: c.cluster}
		if req.Features, err = parseAll("feature", *features, fact.ParseFeature); err != nil {
			return err
		}
		reply, err := pb.NewTopologyServiceClient(conn).GetDiff(ctx, req)
		if err != nil {
			return err
		}
		if err := c.print(cmd, reply, func(p *page) { printDiff(p, reply, len(c.from) == 0) }); err != nil {
			return err
		}
		if slices.ContainsFunc(reply.Clusters, func(d *pb.Diff) bool { return d.WriteCount > 0 }) {
			return errNo
		}
		return nil
	})
}

func printDiff(p *page, reply *pb.GetDiffResponse, live bool) {
	if len(reply.Clusters) == 0 {
		p.line(noClusters)
	}
	for i, diff := range reply.Clusters {
		if p.heading(i, diff.Basis); diff.WriteCount == 0 {
			p.line("Nothing to write.")
			continue
		}
		p.row()
		p.row("OBJECT", "WRITE", "WAITS FOR")
		for _, w := range diff.Writes {
			p.row(fact.FromProto(w.Target).String(), w.Summary, orDash(w.WaitsFor))
		}
		p.more(int(diff.WriteCount) - len(diff.Writes))
		if live && diff.ApprovalId != "" {
			p.row()
			p.line("To approve these writes and no later ones: isoline cluster approve %s --diff %s", diff.Basis.Cluster, diff.ApprovalId)
		}
	}
}
