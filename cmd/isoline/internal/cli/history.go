package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/kinds"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const entriesPerPage = 500

var subjectForms = []string{"node/NAME", "domain/PATH", "rule/NAME", "gang/[KIND/][NAMESPACE/]NAME", "binding/[NAMESPACE/]NAME", "KIND/[NAMESPACE/]NAME"}

func historyCommand() *cobra.Command {
	var (
		c     client
		since timeFlag
	)
	cmd := &cobra.Command{
		Use:   "history SUBJECT",
		Short: "List what changed about a node, rack, gang or other object, and what Isoline wrote because of it",
		Example: examples(
			"isoline history node/gpu-017",
			"isoline history domain/block-1/rack-7 --since 2h",
			"isoline history gang/train -n ml --since 03:00 --at 03:15    # why was this job slow?"),
		Long: "The newest change comes first. A subject is one of these:\n  " + strings.Join(subjectForms, "\n  "),
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 || len(args) > 2 || len(args) == 2 && strings.Contains(args[0], "/") {
				return errors.New("give one subject: " + strings.Join(subjectForms, ", "))
			}
			return nil
		},
	}
	cmd.Flags().Var(&since, "since", "leave out what came before this `TIME`: "+momentForms)
	cmd.Flags().Var(&c.at, "at", "leave out what came after this `TIME`")
	limit := cmd.Flags().Uint32("limit", 50, "list at most this many entries; 0 for all")
	namespace := cmd.Flags().StringP("namespace", "n", "", "the `NAMESPACE` of a subject that names none (default: \"default\")")
	return c.scoped(cmd, func(ctx context.Context, conn *grpc.ClientConn, args []string) error {
		subject := strings.Join(args, "/") // as in kubectl, "node a" is node/a
		meanings, err := historyRequests(subject, *namespace)
		if err != nil {
			return err
		}
		var notFound error
		for _, req := range meanings {
			req.Cluster, req.Since, req.At = c.cluster, since.Timestamp, c.at.Timestamp
			switch reply, err := readHistory(ctx, conn, req, *limit); {
			case err == nil:
				return c.print(cmd, reply, func(p *page) { printHistory(p, subject, reply) })
			case status.Code(err) != codes.NotFound:
				return err
			case notFound == nil || "gang/"+req.GetGang() == subject: // the error then quotes what was typed
				notFound = err
			}
		}
		return notFound
	})
}

// readHistory returns up to limit entries, or all for 0.
func readHistory(ctx context.Context, conn *grpc.ClientConn, req *pb.GetHistoryRequest, limit uint32) (*pb.GetHistoryResponse, error) {
	left := cmp.Or(limit, math.MaxUint32)
	return allPages(func(token string) (*pb.GetHistoryResponse, error) {
		req.PageSize, req.PageToken = min(entriesPerPage, left), token
		reply, err := pb.NewHistoryServiceClient(conn).GetHistory(ctx, req)
		left -= uint32(len(reply.GetEntries()))
		return reply, err
	}, func(*pb.GetHistoryResponse) bool { return left == 0 })
}

// historyRequests returns a request for each subject that text may mean, in the order to try them.
// The namespace is that of -n, or "".
func historyRequests(text, namespace string) ([]*pb.GetHistoryRequest, error) {
	word, rest, _ := strings.Cut(text, "/")
	key := &pb.Key{Name: rest}
	if namespace, name, ok := strings.Cut(rest, "/"); ok {
		key.Namespace, key.Name = namespace, name
	}
	if key.Name == "" {
		return nil, fmt.Errorf("%q is not a subject: give %s", text, strings.Join(subjectForms, ", "))
	}
	switch strings.TrimSuffix(strings.ToLower(word), "s") {
	case "domain":
		return []*pb.GetHistoryRequest{{Subject: &pb.GetHistoryRequest_Domain{Domain: rest}}}, nil
	case "gang", "reservation":
		return mapped(gangSubjects(rest, namespace), func(gang string) *pb.GetHistoryRequest {
			return &pb.GetHistoryRequest{Subject: &pb.GetHistoryRequest_Gang{Gang: gang}}
		}), nil
	case "rule":
		key.Kind = pb.Kind_KIND_NODE_READINESS_RULE
	case "binding":
		if key.Kind = pb.Kind_KIND_RESOURCE_BINDING; cmp.Or(key.Namespace, namespace) == "" {
			key.Kind = pb.Kind_KIND_CLUSTER_RESOURCE_BINDING
		}
	default:
		var err error
		if key.Kind, err = fact.ParseKind(word); err != nil {
			return nil, fmt.Errorf("unknown kind %q: a rack or block is domain/NAME; other subjects are node, gang, rule, binding, and the kinds in `isoline status`", word)
		}
	}
	if kind := kinds.ByID(key.Kind); kind != nil && kind.Namespaced {
		key.Namespace = cmp.Or(key.Namespace, namespace, corev1.NamespaceDefault)
	}
	return []*pb.GetHistoryRequest{{Subject: &pb.GetHistoryRequest_Object{Object: key}}}, nil
}

// gangSubjects returns each [Kind/]NAMESPACE/NAME that text may mean. Its first word may be a kind, as
// `isoline gangs` prints it, or a namespace. A gang's own name may have a slash too.
func gangSubjects(text, namespace string) []string {
	inNamespace := func(name string) string { return cmp.Or(namespace, corev1.NamespaceDefault) + "/" + name }
	word, rest, qualified := strings.Cut(text, "/")
	if !qualified {
		return []string{inNamespace(text)}
	}
	if len(validation.IsDNS1035Label(word)) > 0 { // it is no kind in lower case
		return []string{text}
	}
	kind := strings.ToUpper(word[:1]) + word[1:] + "/"
	if word == "gang" { // which stands for any kind
		kind = ""
	}
	switch {
	case strings.Contains(rest, "/"):
		return []string{kind + rest, text}
	case namespace != "" && namespace != word:
		return []string{kind + inNamespace(rest), text}
	}
	return []string{text, kind + inNamespace(rest)}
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
