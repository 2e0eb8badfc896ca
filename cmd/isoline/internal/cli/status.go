package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func statusCommand() *cobra.Command {
	c := client{needs: writeNeeds}
	cmd := &cobra.Command{
		Use:     "status",
		Short:   "Show whether Isoline is up to date with each cluster, and what is wrong there",
		Example: examples("isoline status", "isoline status --cluster east -o json"),
		Long:    "For each cluster it shows the watcher and the writer, the state of each watched kind, problems, and writes that fail.",
	}
	return c.query(cmd, func(ctx context.Context, conn *grpc.ClientConn, _ []string) error {
		reply, err := pb.NewTopologyServiceClient(conn).GetStatus(ctx, &pb.GetStatusRequest{Cluster: c.cluster})
		if err != nil {
			return err
		}
		return c.print(cmd, reply, func(p *page) {
			if len(reply.Clusters) == 0 {
				p.line(noClusters)
			}
			for i, s := range reply.Clusters {
				p.heading(i, s.Basis)
				printStatus(p, s, c.source == fromService)
			}
		})
	})
}

func printStatus(p *page, s *pb.ClusterStatus, live bool) {
	if len(s.Labels) > 0 {
		p.row("  Labels:", labels.Set(s.Labels).String())
	}
	if live {
		p.row("  Watcher:", agent(s.Watcher))
		p.row("  Writer:", agent(s.Writer))
		p.row("  Writes:", writeMode(s))
	}
	p.row("  Levels:", describeLevels(s.Levels))
	p.row("  Pending:", plural(s.PendingWrites, "write"))

	p.row()
	p.row("KIND", "STATE", "OBJECTS", "ERROR")
	var empty, absent []string
	for _, k := range s.Kinds {
		switch name := fact.KindName(k.Kind); {
		case k.State == pb.FreshnessState_FRESHNESS_STATE_ABSENT:
			absent = append(absent, name)
		case k.State == pb.FreshnessState_FRESHNESS_STATE_FRESH && k.Objects == 0:
			empty = append(empty, name)
		case k.Kind != pb.Kind_KIND_SETTINGS:
			p.row(name, fact.StateName(k.State), count(k.Objects), orDash(k.Error))
		}
	}
	if len(empty) > 0 && live {
		p.line("Fresh and empty: %s", strings.Join(empty, ", "))
	}
	if len(absent) > 0 {
		p.line("Not installed: %s", strings.Join(absent, ", "))
	}

	if p.row(); s.ProblemCount+s.FailingWriteCount == 0 {
		p.line("No problems.")
	}
	if s.ProblemCount > 0 {
		p.row("PROBLEM", "OBJECT", "DETAIL")
		for _, problem := range s.Problems {
			object := "-"
			if problem.Object != nil {
				object = fact.FromProto(problem.Object).String()
			}
			p.row(problem.Reason, object, problem.Message)
		}
		p.more(int(s.ProblemCount) - len(s.Problems))
	}
	if s.FailingWriteCount > 0 {
		if s.ProblemCount > 0 {
			p.row()
		}
		p.row("FAILING WRITE", "FOR", "WRITE", "ERROR")
		for _, w := range s.FailingWrites {
			p.row(fact.FromProto(w.Failure.GetTarget()).String(), p.age(w.Since), w.Failure.GetSummary(), w.Failure.GetError())
		}
		p.more(int(s.FailingWriteCount) - len(s.FailingWrites))
	}
}

func agent(a *pb.Agent) string {
	if a == nil {
		return "none"
	}
	return fmt.Sprintf("%s (%s)", a.Instance, a.Version)
}

func writeMode(s *pb.ClusterStatus) string {
	switch features := s.Writer.GetFeatures(); {
	case s.Paused:
		return "paused"
	case len(features) == 0:
		return "read-only"
	default:
		return strings.Join(mapped(features, fact.FeatureName), ", ")
	}
}

var levelsOrigins = map[pb.LevelsOrigin]string{
	pb.LevelsOrigin_LEVELS_ORIGIN_FLAG:       "--levels",
	pb.LevelsOrigin_LEVELS_ORIGIN_VOLCANO:    "Volcano's ConfigMap",
	pb.LevelsOrigin_LEVELS_ORIGIN_WELL_KNOWN: "well-known labels",
}

func describeLevels(levels *pb.Levels) string {
	if len(levels.GetHierarchies()) == 0 {
		return "none from node labels; name their keys with --levels"
	}
	chains := mapped(levels.Hierarchies, func(h *pb.Hierarchy) string { return strings.Join(h.Levels, " > ") })
	return fmt.Sprintf("%s (from %s)", strings.Join(chains, "; "), levelsOrigins[levels.Origin])
}
