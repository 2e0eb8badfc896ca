package cli

import (
	"context"
	"errors"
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
		"readiness rules treat a node condition as Unknown once its heartbeat is too old; give `TYPE=AGE,...` such as DriverReady=15m")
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
	c := client{needs: readinessNeeds}
	cmd := &cobra.Command{
		Use:     "readiness [NODE]",
		Short:   "Show which nodes the NodeReadinessRules keep tainted, and why",
		Example: examples("isoline readiness", "isoline readiness -l pool=gpu -w", "isoline readiness gpu-017    # each rule and condition of one node"),
		Args:    arguments(0, 1),
	}
	all := cmd.Flags().Bool("all", false, "list every node, not only those that are tainted, unready or about to change")
	ignoreNamespace(cmd)
	selector := bindSelector(cmd, "the nodes that match")
	return c.timed(cmd, c.list(cmd, func(ctx context.Context, conn *grpc.ClientConn, args []string) (answer, error) {
		node := strings.Join(nodeNames(args), "")
		if node != "" && *selector != "" {
			return answer{}, errors.New("give a node or -l, not both")
		}
		reply, err := allPages(func(token string) (*pb.GetReadinessResponse, error) {
			return pb.NewReadinessServiceClient(conn).GetReadiness(ctx, &pb.GetReadinessRequest{
				Cluster: c.cluster, Node: node, Selector: *selector, AllNodes: *all, At: c.at.Timestamp, PageSize: nodesPerPage, PageToken: token,
			})
		}, nil)
		if err != nil {
			return answer{}, err
		}
		reply.Bases = distinctBases(reply.Bases)
		return answer{reply: reply, render: func(p *page) { printReadiness(p, reply, node != "") }}, nil
	}))
}

func printReadiness(p *page, reply *pb.GetReadinessResponse, oneNode bool) {
	p.eachCluster(reply.Bases, func(cluster string) {
		p.row()
		nodes := inCluster(reply.Nodes, cluster)
		if oneNode {
			for _, node := range nodes {
				printNodeReadiness(p, node)
			}
			return
		}
		printRules(p, inCluster(reply.Rules, cluster))
		p.row()
		printVerdicts(p, nodes)
	})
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
			p.item("node/"+node.Name, node.Name, v.Rule, verdictState(v), p.age(v.Since), yesOrNo(v.Tainted), verdictDetail(v))
		}
		strays := strayTaints(node)
		for _, taint := range strays {
			p.item("node/"+node.Name, node.Name, "-", "-", "-", "yes", "no rule manages "+taint)
		}
		if len(node.Rules)+len(strays) == 0 {
			p.item("node/"+node.Name, node.Name, "-", "-", "-", "no")
		}
	}
}

func printNodeReadiness(p *page, node *pb.NodeReadiness) {
	if len(node.Taints) == 0 {
		p.item("node/"+node.Name, fmt.Sprintf("Node %s carries no readiness taint.", node.Name))
	} else {
		p.item("node/"+node.Name, fmt.Sprintf("Node %s is held by %s.", node.Name, strings.Join(mapped(node.Taints, fact.Taint), ", ")))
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
			p.detail("rule/"+v.Rule, "  "+c.Condition.Type, c.Condition.RequiredStatus, conditionStatus(c), p.age(c.Current.GetTransitionTime()), yesOrNo(c.Met))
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
	state := enumWord(v.State, "READINESS_STATE_")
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
