package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func watchCommand() *cobra.Command {
	c := client{output: output{stream: true}}
	cmd := &cobra.Command{
		Use:     "watch",
		Short:   "Print each change in the clusters, and each write by Isoline, as it happens",
		Example: examples("isoline watch", "isoline watch --kind node,hypernode --cluster east"),
	}
	kinds := cmd.Flags().StringSlice("kind", nil, "only objects of these `KINDS`")
	complete(cmd, "kind", mapped(fact.Kinds(), fact.KindName)...)
	after := cmd.Flags().Int64("after-revision", -1, "start after this `REVISION` of the --cluster, instead of now")
	return c.scoped(cmd, func(ctx context.Context, conn *grpc.ClientConn, _ []string) (err error) {
		req := &pb.WatchRequest{Cluster: c.cluster}
		if req.Kinds, err = parseAll("kind", *kinds, fact.ParseKind); err != nil {
			return err
		}
		if *after >= 0 {
			req.AfterRevision = new(uint64(*after))
		}
		stream, err := pb.NewTopologyServiceClient(conn).Watch(ctx, req)
		if err != nil {
			return err
		}
		if header, _ := stream.Header(); header != nil { // else Recv has the error
			cmd.PrintErrln("Watching; press Ctrl-C to stop.")
		}
		for {
			entry, err := stream.Recv()
			if ctx.Err() != nil {
				return nil //nolint:nilerr // being interrupted is how a watch ends
			} else if err != nil {
				return err
			}
			if err := c.print(cmd, entry, func(p *page) { printEntry(p, entry) }); err != nil {
				return err
			}
		}
	})
}

func printEntry(p *page, entry *pb.WatchResponse) {
	prefix := fmt.Sprintf("%s %s@%d", entry.Time.AsTime().Local().Format(time.TimeOnly), entry.Cluster, entry.Revision)
	for _, change := range entry.Changes {
		p.line("%s  %s  %s", prefix, fact.FromProto(change.Key), describeChange(change))
	}
	for _, write := range entry.Writes {
		p.line("%s  %s  %s", prefix, fact.FromProto(write.Target), describeWrite(write))
	}
}

func describeChange(change *pb.Change) string {
	switch change.Type {
	case pb.ChangeType_CHANGE_TYPE_ADDED:
		return "added"
	case pb.ChangeType_CHANGE_TYPE_REMOVED:
		return "removed"
	}
	return orDash(strings.Join(mapped(change.Fields, describeField), "; "))
}

func describeField(f *pb.FieldChange) string {
	switch {
	case f.Before == nil:
		return f.Path + ": + " + f.GetAfter()
	case f.After == nil:
		return f.Path + ": - " + f.GetBefore()
	}
	return f.Path + ": " + f.GetBefore() + " -> " + f.GetAfter()
}

func describeWrite(write *pb.Write) string {
	text := fmt.Sprintf("write %s: %s", fact.ResultName(write.Outcome.GetResult()), write.Summary)
	if cause := write.Outcome.GetError(); cause != "" {
		text += ": " + cause
	}
	return text
}
