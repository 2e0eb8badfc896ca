package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/nrr"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func readinessSettings(flags *pflag.FlagSet) setting {
	limits := flags.StringSlice("heartbeat-limit", nil,
		"readiness rules take a node condition as Unknown once its heartbeat is this old, as `TYPE=AGE,...` (default: never)")
	return func(s *pb.Settings) error {
		if len(*limits) > 0 {
			s.Readiness = &pb.ReadinessSettings{HeartbeatLimits: map[string]*durationpb.Duration{}}
		}
		for _, limit := range *limits {
			conditionType, text, _ := strings.Cut(strings.TrimSpace(limit), "=")
			limitAge, err := time.ParseDuration(text)
			if conditionType == "" || err != nil || limitAge < time.Second {
				return fmt.Errorf("--heartbeat-limit: %q is not a condition type and an age of at least 1s, such as DriverReady=15m", limit)
			}
			s.Readiness.HeartbeatLimits[conditionType] = durationpb.New(limitAge)
		}
		return nil
	}
}

func readinessCommand() *cobra.Command {
	var c client
	req := &pb.GetReadinessRequest{PageSize: nodesPerPage}
	cmd := &cobra.Command{
		Use:     "readiness [NODE]",
		Short:   "Show which nodes the readiness rules hold back, and why",
		Example: "  isoline readiness\n  isoline readiness gpu-017",
		Args:    cobra.MaximumNArgs(1),
	}
	cmd.Flags().BoolVar(&req.AllNodes, "all", false, "list every node, not only those that are held, waiting or due a write")
	return c.timed(cmd, func(ctx context.Context, conn *grpc.ClientConn, args []string) error {
		req.Cluster, req.At = c.cluster, c.at.Timestamp
		if len(args) > 0 {
			req.Node = args[0]
		}
		var all *pb.GetReadinessResponse
		for more := true; more; more = req.PageToken != "" {
			reply, err := pb.NewReadinessServiceClient(conn).GetReadiness(ctx, req)
			if err != nil {
				return err
			}
			if req.PageToken, reply.NextPageToken = reply.NextPageToken, ""; all == nil {
				all = reply
			} else {
				all.Nodes = append(all.Nodes, reply.Nodes...)
			}
		}
		return c.print(cmd, all, func(p *page) { printReadiness(p, all, req.Node != "") })
	})
}

func printReadiness(p *page, reply *pb.GetReadinessResponse, oneNode bool) {
	if len(reply.Bases) == 0 {
		p.line(noClusters)
	}
	for i, basis := range reply.Bases {
		p.heading(i, basis)
		p.row()
		nodes := slices.DeleteFunc(slices.Clone(reply.Nodes), func(n *pb.NodeReadiness) bool { return n.Cluster != basis.Cluster })
		if oneNode {
			for _, node := range nodes {
				printNodeReadiness(p, node)
			}
			continue
		}
		printRules(p, slices.DeleteFunc(slices.Clone(reply.Rules), func(r *pb.ReadinessRuleSummary) bool { return r.Cluster != basis.Cluster }))
		p.row()
		printVerdicts(p, nodes)
	}
}

func printRules(p *page, rules []*pb.ReadinessRuleSummary) {
	if len(rules) == 0 {
		p.line("No readiness rules.")
		return
	}
	p.row("RULE", "MODE", "TAINT", "NODES", "WAITING", "HELD", "FAILING")
	for _, r := range rules {
		if r.Spec == nil {
			p.row(r.Name, "unreadable", "-", "-", "-", "-", "-")
			continue
		}
		mode := nrr.Continuous
		if r.Spec.BootstrapOnly {
			mode = nrr.BootstrapOnly
		}
		if r.Deleting {
			mode += " (deleting)"
		} else if r.Spec.DryRun {
			mode += " (dry run)"
		}
		p.row(r.Name, mode, fact.Taint(r.Spec.Taint), count(r.MatchingNodes), count(r.WaitingNodes),
			held(&pb.Usage{HeldNodes: r.HeldNodes, HeldGpus: r.HeldGpus}), count(r.FailingNodes))
	}
	for _, r := range rules {
		for _, problem := range r.Problems {
			p.line("Rule %s: %s: %s", r.Name, problem.Reason, problem.Message)
		}
	}
}

func printVerdicts(p *page, nodes []*pb.NodeReadiness) {
	if len(nodes) == 0 {
		p.line("No node is held or waiting.")
		return
	}
	p.row("NODE", "RULE", "STATE", "FOR", "TAINTED", "DETAIL")
	for _, node := range nodes {
		for _, v := range node.Rules {
			p.row(node.Name, v.Rule, verdictState(v), p.age(v.Since), yesOrNo(v.Tainted), verdictDetail(v))
		}
		strays := strayTaints(node)
		for _, taint := range strays {
			p.row(node.Name, "-", "-", "-", "yes", "no rule manages "+taint)
		}
		if len(node.Rules)+len(strays) == 0 {
			p.row(node.Name, "-", "-", "-", "no")
		}
	}
}

func printNodeReadiness(p *page, node *pb.NodeReadiness) {
	if len(node.Taints) == 0 {
		p.line("Node %s carries no readiness taint.", node.Name)
	} else {
		p.line("Node %s is held by %s.", node.Name, strings.Join(mapped(node.Taints, fact.Taint), ", "))
	}
	for _, taint := range strayTaints(node) {
		p.line("No rule manages %s.", taint)
	}
	if len(node.Rules) == 0 {
		p.line("No rule matches it.")
	}
	for _, v := range node.Rules {
		p.row()
		if v.Since == nil {
			p.line("Rule %s: %s", v.Rule, verdictState(v))
		} else {
			p.line("Rule %s: %s for %s", v.Rule, verdictState(v), p.age(v.Since))
		}
		if len(v.Conditions) > 0 {
			p.row("  CONDITION", "NEEDS", "IS", "FOR", "MET")
		}
		for _, c := range v.Conditions {
			p.row("  "+c.Condition.Type, c.Condition.RequiredStatus, conditionStatus(c), p.age(c.Current.GetTransitionTime()), yesOrNo(c.Met))
		}
		if v.Failure != nil {
			p.line("  Failing for %s: %s", p.age(v.Failure.Time), v.Failure.Message)
		} else if v.PendingWrite != "" {
			p.line("  Pending: %s", v.PendingWrite)
		}
	}
}

// strayTaints returns the node's readiness taints that none of its rules names.
func strayTaints(node *pb.NodeReadiness) (strays []string) {
	for _, t := range node.Taints {
		if !slices.ContainsFunc(node.Rules, func(v *pb.ReadinessVerdict) bool { return v.Taint.Key == t.Key && v.Taint.Effect == t.Effect }) {
			strays = append(strays, fact.Taint(t))
		}
	}
	return strays
}

func verdictState(v *pb.ReadinessVerdict) string {
	state := strings.ToLower(strings.TrimPrefix(v.State.String(), "READINESS_STATE_"))
	if v.DryRun {
		state += " (dry run)"
	}
	return state
}

func verdictDetail(v *pb.ReadinessVerdict) string {
	var parts []string
	for _, c := range v.Conditions {
		if !c.Met && v.State == pb.ReadinessState_READINESS_STATE_WAITING {
			parts = append(parts, fmt.Sprintf("%s is %s, needs %s", c.Condition.Type, conditionStatus(c), c.Condition.RequiredStatus))
		}
	}
	if v.Failure != nil {
		parts = append(parts, "failing: "+v.PendingWrite)
	} else if v.PendingWrite != "" {
		parts = append(parts, "pending: "+v.PendingWrite)
	}
	return strings.Join(parts, "; ")
}

func conditionStatus(c *pb.ReadinessConditionResult) string {
	switch {
	case c.Current.GetSilent():
		return "silent (last " + c.Current.Status + ")"
	case c.Current != nil:
		return c.Current.Status
	case c.Condition.DefaultStatus != nrr.Unknown:
		return "missing (taken as " + c.Condition.DefaultStatus + ")"
	default:
		return "missing"
	}
}

func yesOrNo(b bool) string {
	if b {
		return "yes"
	}
	return "no"
}
