package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const (
	entriesPerPage = 500
	subjectForms   = "node/NAME, domain/NAME, rule/NAME, gang/NAMESPACE/NAME, binding/[NAMESPACE/]NAME, or any other KIND/[NAMESPACE/]NAME"
)

func historyCommand() *cobra.Command {
	var (
		c     client
		since timeFlag
	)
	cmd := &cobra.Command{
		Use:   "history SUBJECT",
		Short: "List what changed about a node, domain, rule, gang or binding, and what Isoline wrote",
		Long:  "List what changed about a subject, newest first, and what Isoline wrote because of it.\nA subject is " + subjectForms + ".",
		Example: `  isoline history node/gpu-017
  isoline history domain/rack-7 --since 2h
  isoline history domain/block-1/rack-7
  isoline history gang/default/train --since 03:00 --at 03:15`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("give one subject: " + subjectForms)
			}
			return nil
		},
	}
	cmd.Flags().Var(&since, "since", "leave out what came before this `TIME`: "+momentForms)
	cmd.Flags().Var(&c.at, "at", "leave out what came after this `TIME`")
	limit := cmd.Flags().Uint32("limit", 50, "the most revisions to list; 0 for all")
	return c.scoped(cmd, func(ctx context.Context, conn *grpc.ClientConn, args []string) error {
		req, err := historyRequest(args[0])
		if err != nil {
			return err
		}
		req.Cluster, req.Since, req.At = c.cluster, since.Timestamp, c.at.Timestamp
		all := &pb.GetHistoryResponse{}
		for more := true; more; more = req.PageToken != "" && (*limit == 0 || len(all.Entries) < int(*limit)) {
			if req.PageSize = entriesPerPage; *limit > 0 {
				req.PageSize = min(entriesPerPage, *limit-uint32(len(all.Entries)))
			}
			reply, err := pb.NewHistoryServiceClient(conn).GetHistory(ctx, req)
			if err != nil {
				return err
			}
			reply.Entries, reply.GangSummary = append(all.Entries, reply.Entries...), cmp.Or(all.GangSummary, reply.GangSummary)
			all, req.PageToken = reply, reply.NextPageToken
		}
		return c.print(cmd, all, func(p *page) { printHistory(p, args[0], all) })
	})
}

// historyRequest returns a request for the subject that text names.
func historyRequest(text string) (*pb.GetHistoryRequest, error) {
	word, rest, _ := strings.Cut(text, "/")
	key := &pb.Key{Name: rest}
	if namespace, name, ok := strings.Cut(rest, "/"); ok {
		key.Namespace, key.Name = namespace, name
	}
	if key.Name == "" {
		return nil, fmt.Errorf("%q is not a subject: give %s", text, subjectForms)
	}
	switch strings.TrimSuffix(strings.ToLower(word), "s") {
	case "domain":
		return &pb.GetHistoryRequest{Subject: &pb.GetHistoryRequest_Domain{Domain: rest}}, nil
	case "gang":
		if key.Namespace == "" {
			rest = "default/" + key.Name
		}
		return &pb.GetHistoryRequest{Subject: &pb.GetHistoryRequest_Gang{Gang: rest}}, nil
	case "rule":
		key.Kind = pb.Kind_KIND_NODE_READINESS_RULE
	case "binding":
		if key.Kind = pb.Kind_KIND_RESOURCE_BINDING; key.Namespace == "" {
			key.Kind = pb.Kind_KIND_CLUSTER_RESOURCE_BINDING
		}
	default:
		var err error
		if key.Kind, err = fact.ParseKind(word); err != nil {
			return nil, fmt.Errorf("%w, domain, rule, gang, binding", err)
		}
	}
	return &pb.GetHistoryRequest{Subject: &pb.GetHistoryRequest_Object{Object: key}}, nil
}

func printHistory(p *page, subject string, reply *pb.GetHistoryResponse) {
	p.line("History of %s in cluster %s, newest first. The log begins at %s.", subject, reply.Cluster, localTime(reply.EarliestTime))
	if reply.GangSummary != nil {
		printGangSummary(p, reply.GangSummary)
	}
	if len(reply.Entries) == 0 {
		p.row()
		p.line("Nothing changed.")
	}
	for _, entry := range reply.Entries {
		p.row()
		p.line("%s  revision %d%s", localTime(entry.Time), entry.Revision, traceNote(entry.TraceId))
		for _, change := range entry.Changes {
			printChange(p, "", change)
		}
		if entry.OmittedChanges > 0 {
			p.line("  ... and %s", plural(entry.OmittedChanges, "more change"))
		}
		for _, change := range entry.Causes {
			printChange(p, "elsewhere: ", change)
		}
		for _, recorded := range entry.Writes {
			w, trace := recorded.Write, ""
			if w.TraceId != entry.TraceId {
				trace = traceNote(w.TraceId)
			}
			p.line("  => %s  %s%s", fact.FromProto(w.Target), describeWrite(w), trace)
		}
		if entry.OmittedWrites > 0 {
			p.line("  ... and %s", plural(entry.OmittedWrites, "more write"))
		}
	}
	if reply.NextPageToken != "" {
		p.row()
		p.line("There is more: raise --limit, or go back with --at.")
	}
}

func printGangSummary(p *page, summary *pb.GangSummary) {
	p.row()
	for _, run := range summary.Runs {
		where := plural(run.NodeCount, "node") + ": " + someOf(run.Nodes, int(run.NodeCount))
		if run.EndTime == nil {
			p.line("Running since %s on %s.", localTime(run.StartTime), where)
		} else {
			p.line("Ran from %s to %s on %s.", localTime(run.StartTime), localTime(run.EndTime), where)
		}
	}
	if len(summary.NodeChanges) == 0 && !summary.MoreNodeChanges {
		p.line("Nothing changed under it.")
		return
	}
	p.line("What changed under it:")
	for _, c := range summary.NodeChanges {
		printChange(p, localTime(c.Time)+"  ", c.Change)
	}
	if summary.MoreNodeChanges {
		p.line("  ... and perhaps more, below")
	}
}

func printChange(p *page, prefix string, change *pb.Change) {
	if len(change.Fields) < 2 {
		p.line("  %s%s  %s", prefix, fact.FromProto(change.Key), describeChange(change))
		return
	}
	p.line("  %s%s", prefix, fact.FromProto(change.Key))
	for _, field := range change.Fields {
		p.line("      %s", describeField(field))
	}
}

func traceNote(id string) string {
	if id == "" {
		return ""
	}
	return "  trace " + id
}
