package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func workloadsCommand() *cobra.Command {
	c := client{needs: workloadNeeds}
	cmd := &cobra.Command{
		Use:        "workloads [NAME]",
		Aliases:    []string{"workload"},
		SuggestFor: []string{"get", "jobs", "pods"},
		Short:      "List the running workloads of any scheduler, the most spread out first",
		Example:    examples("isoline workloads", "isoline workloads -n research -l team=vision", "isoline workloads job/train -o wide"),
		Long: `There is a column for each level of the network, such as RACK. "3 (best 1)" there means that the workload is
in three racks, and that one would hold it if the cluster were empty.`,
		Args: arguments(0, 1),
	}
	var namespaces namespaceFlags
	namespaces.bind(cmd)
	selector := bindSelector(cmd, "the workloads with a pod that matches")
	return c.timed(cmd, c.list(cmd, func(ctx context.Context, conn *grpc.ClientConn, args []string) (a answer, err error) {
		reply, err := pb.NewAuditServiceClient(conn).ListWorkloads(ctx, &pb.ListWorkloadsRequest{
			Cluster: c.cluster, Namespace: namespaces.chosen(), Selector: *selector, At: c.at.Timestamp, WithNodeNames: c.wide,
		})
		if err != nil {
			return a, err
		}
		if ref := workloadArgument(args); len(args) > 0 {
			reply.Workloads = slices.DeleteFunc(reply.Workloads, func(w *pb.RunningWorkload) bool { return !ref.matches(w.Kind, w.Namespace, w.Name) })
			if reply.Namespaces, reply.WorkloadCount = nil, uint32(len(reply.Workloads)); len(reply.Workloads) == 0 {
				a.notFound = fmt.Errorf("no workload %q is running; `isoline workloads` lists them", args[0])
			}
		}
		a.reply, a.render = reply, func(p *page) { printWorkloads(p, reply) }
		return a, nil
	}))
}

// levelTitle shortens "example.com/rack" to "RACK".
func levelTitle(level string) string {
	return strings.ToUpper(level[strings.LastIndex(level, "/")+1:])
}

func printWorkloads(p *page, reply *pb.ListWorkloadsResponse) {
	p.eachCluster(reply.Clusters, func(cluster string) {
		workloads, namespaces := inCluster(reply.Workloads, cluster), inCluster(reply.Namespaces, cluster)
		if len(workloads)+len(namespaces) == 0 {
			p.line("No workload is running.")
			return
		}
		if printSpans(p, workloads); len(namespaces) > 0 {
			p.row()
			p.row("NAMESPACE", "WORKLOADS", "PODS", "GPUS")
		}
		for _, n := range namespaces {
			p.row(n.Namespace, count(n.Workloads), count(n.Pods), count(n.Gpus))
		}
	})
	if left := int(reply.WorkloadCount) - len(reply.Workloads); left > 0 {
		p.notice("%s are not listed; ask for one cluster or namespace.", plural(left, "more workload"))
	}
}

func printSpans(p *page, workloads []*pb.RunningWorkload) {
	var levels []string
	for _, w := range workloads {
		for _, span := range w.Spans {
			if !slices.Contains(levels, span.Level) {
				levels = append(levels, span.Level)
			}
		}
	}
	p.row(slices.Concat([]string{"WORKLOAD", "PODS", "GPUS", "NODES"}, mapped(levels, levelTitle), []string{"PRIORITY", "AGE"}, p.ifWide("SCHEDULER", "ON"))...)
	for _, w := range workloads {
		spans := slices.Repeat([]string{"-"}, len(levels))
		for _, span := range w.Spans {
			cell := count(span.Domains)
			if span.Fewest < span.Domains && !w.Independent {
				cell += fmt.Sprintf(" (best %d)", span.Fewest)
			}
			spans[slices.Index(levels, span.Level)] = cell
		}
		name := workloadName(w.Kind, w.Namespace, w.Name)
		p.item(name, slices.Concat([]string{name, count(w.Pods), count(w.Gpus), count(w.Nodes)}, spans,
			[]string{count(w.Priority), p.age(w.StartTime)}, p.ifWide(orDash(w.SchedulerName), some(w.NodeNames)))...)
	}
}
