package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/labels"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func clusterCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "cluster",
		Aliases: []string{"clusters"},
		Short:   "List clusters, pause or approve the writes to one, or forget one",
		Example: examples("isoline cluster list", "isoline cluster pause east"),
	}
	return parentCommand(cmd, clusterListCommand(),
		clusterAction("pause", "Stop writing to a cluster, but go on answering questions about it",
			func(ctx context.Context, conn *grpc.ClientConn, name string) (proto.Message, string, error) {
				reply, err := pb.NewClusterServiceClient(conn).PauseCluster(ctx, &pb.PauseClusterRequest{Cluster: name})
				return reply, "writes are paused", err
			}),
		clusterAction("resume", "Write to a paused cluster again",
			func(ctx context.Context, conn *grpc.ClientConn, name string) (proto.Message, string, error) {
				reply, err := pb.NewClusterServiceClient(conn).ResumeCluster(ctx, &pb.ResumeClusterRequest{Cluster: name})
				return reply, "writes are resumed", err
			}),
		approveCommand(),
		clusterAction("forget", "Delete what is stored about a cluster, and free its name",
			func(ctx context.Context, conn *grpc.ClientConn, name string) (proto.Message, string, error) {
				reply, err := pb.NewClusterServiceClient(conn).ForgetCluster(ctx, &pb.ForgetClusterRequest{Cluster: name})
				return reply, "forgotten", err
			}))
}

func approveCommand() *cobra.Command {
	var id string
	cmd := clusterAction("approve", "Allow the deletions and drains that wait for an operator",
		func(ctx context.Context, conn *grpc.ClientConn, name string) (proto.Message, string, error) {
			if id != "" {
				// A service that knows no ids would ignore this one, and approve everything.
				diff, err := pb.NewTopologyServiceClient(conn).GetDiff(ctx, &pb.GetDiffRequest{Cluster: name})
				if err != nil {
					return nil, "", err
				}
				if diff.Clusters[0].ApprovalId == "" {
					return nil, "", errors.New("nothing was approved: the brake holds nothing now, or the service is too old for --diff")
				}
			}
			reply, err := pb.NewClusterServiceClient(conn).ApproveCluster(ctx, &pb.ApproveClusterRequest{Cluster: name, ApprovalId: id})
			if len(reply.GetApproved()) == 0 {
				return reply, "the brake holds nothing", err
			}
			return reply, "approved for " + plural(len(reply.Approved), "object"), err
		})
	cmd.Example = examples("isoline diff --cluster east    # its last line is the command to run", "isoline cluster approve east --diff 9c2f41d07be3a655")
	cmd.Long = `When Isoline would delete or drain unusually many objects at once, its brake holds those writes until you approve.
Without --diff, all that the brake holds now is approved, even what was added since you last looked.`
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if id == "" && cmd.Flags().Changed("diff") {
			return errors.New("nothing was approved: --diff is empty; give the id that `isoline diff` printed")
		}
		return nil
	}
	cmd.Flags().StringVar(&id, "diff", "", "approve only the diff that printed this `ID`, and fail if the brake now holds other writes")
	return cmd
}

// clusterAction makes a command that acts on one cluster, named by its argument or by --cluster.
func clusterAction(verb, short string, act func(context.Context, *grpc.ClientConn, string) (reply proto.Message, done string, err error)) *cobra.Command {
	var c client
	cmd := &cobra.Command{Use: verb + " NAME", Short: short, Example: examples("isoline cluster " + verb + " east"), Args: arguments(0, 1), ValidArgsFunction: c.completeClusters}
	return c.scoped(cmd, func(ctx context.Context, conn *grpc.ClientConn, args []string) error {
		if len(args) == 1 {
			named := withoutKind("cluster", args[0])
			if cmd.Flags().Changed("cluster") && c.cluster != named {
				return fmt.Errorf("the argument names the cluster %q, but --cluster names %q", named, c.cluster)
			}
			c.cluster = named
		}
		if c.cluster == "" {
			return fmt.Errorf("name the cluster to %s; `isoline cluster list` shows them", verb)
		}
		reply, done, err := act(ctx, conn, c.cluster)
		if err != nil {
			return err
		}
		return c.print(cmd, reply, func(p *page) { p.line("Cluster %s: %s.", c.cluster, done) })
	})
}

func clusterListCommand() *cobra.Command {
	var c client
	cmd := &cobra.Command{Use: "list", Short: "List clusters, one line each", Example: examples("isoline cluster list", "isoline cluster list -l region=eu -o name")}
	selectorFlag := bindSelector(cmd, "the clusters that match")
	return c.query(cmd, c.list(cmd, func(ctx context.Context, conn *grpc.ClientConn, _ []string) (answer, error) {
		selector, err := labels.Parse(*selectorFlag)
		if err != nil {
			return answer{}, fmt.Errorf("selector: %w", err)
		}
		reply, err := pb.NewTopologyServiceClient(conn).GetStatus(ctx, &pb.GetStatusRequest{Cluster: c.cluster})
		if err != nil {
			return answer{}, err
		}
		reply.Clusters = slices.DeleteFunc(reply.Clusters, func(s *pb.ClusterStatus) bool { return !selector.Matches(labels.Set(s.Labels)) })
		return answer{reply: reply, render: func(p *page) { printClusters(p, reply.Clusters) }}, nil
	}))
}

func printClusters(p *page, all []*pb.ClusterStatus) {
	p.row("CLUSTER", "STATE", "REVISION", "WRITES", "PENDING", "PROBLEMS", "LABELS")
	for _, s := range all {
		state := "fresh"
		if s.Basis.Stale {
			state = "stale"
		}
		p.item("cluster/"+s.Basis.Cluster, s.Basis.Cluster, state, count(s.Basis.Revision), writeMode(s), count(s.PendingWrites),
			count(s.ProblemCount+s.FailingWriteCount), orDash(labels.Set(s.Labels).String()))
	}
}
