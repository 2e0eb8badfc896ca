package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/isoline-project/isoline/internal/rpc"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const defaultServer = "127.0.0.1:7600"

// client is the flags of a command that calls the topology service.
type client struct {
	output
	server    string
	transport rpc.Transport
	timeout   time.Duration
	// cluster is empty for all clusters.
	cluster string
	// from and settings stand in for the server if from is not empty.
	from     []string
	settings settingsFlags
}

// call is the body of such a command.
type call func(ctx context.Context, conn *grpc.ClientConn, args []string) error

// command makes cmd call a running service.
func (c *client) command(cmd *cobra.Command, run call) *cobra.Command {
	c.bind(cmd)
	flags := cmd.Flags()
	flags.StringVar(&c.server, "server", defaultServer, "address of the topology service")
	bindTransport(flags, &c.transport, asClient)
	if !c.stream {
		flags.DurationVar(&c.timeout, "timeout", time.Minute, "how long to wait for the answer")
	}
	if cmd.Args == nil {
		cmd.Args = cobra.NoArgs
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		conn, hangUp, err := c.connect(cmd)
		if err != nil {
			return err
		}
		defer hangUp()
		ctx := cmd.Context()
		if c.timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, c.timeout)
			defer cancel()
		}
		return c.explain(ctx, run(ctx, conn, args))
	}
	return cmd
}

// scoped is command with --cluster.
func (c *client) scoped(cmd *cobra.Command, run call) *cobra.Command {
	c.command(cmd, run).Flags().StringVar(&c.cluster, "cluster", "", "only this cluster")
	_ = cmd.RegisterFlagCompletionFunc("cluster", c.completeClusters)
	return cmd
}

// query is scoped for a question that a dump can answer too.
func (c *client) query(cmd *cobra.Command, run call) *cobra.Command {
	flags := c.scoped(cmd, run).Flags()
	flags.StringArrayVar(&c.from, "from", nil, "answer from a `[CLUSTER=]FILE` of kubectl get -o yaml or -o json, with no server; - is standard input; repeatable")
	// A dump has no watcher, so it takes the watcher's settings here.
	settings := pflag.NewFlagSet("", pflag.ContinueOnError)
	c.settings.bind(settings)
	settings.VisitAll(func(f *pflag.Flag) {
		f.Hidden, f.Usage = f.Name != "levels" && f.Name != "accelerators" && f.Name != slurmFileFlag, "with --from: "+f.Usage
		if flags.Lookup(f.Name) == nil {
			flags.AddFlag(f)
			c.settings.names = append(c.settings.names, f.Name)
		}
	})
	return cmd
}

// timed is query for a question that can be asked about the past too.
func (c *client) timed(cmd *cobra.Command, run call) *cobra.Command {
	c.query(cmd, run).Flags().Var(&c.at, "at", "answer as of this `TIME`: "+momentForms)
	return cmd
}

func (c *client) connect(cmd *cobra.Command) (conn *grpc.ClientConn, hangUp func(), err error) {
	if len(c.from) > 0 {
		if cmd.Flags().Changed("server") {
			return nil, nil, errors.New("give --server or --from, not both")
		}
		if c.at.Timestamp != nil {
			return nil, nil, errors.New("give --at or --from, not both: a dump has no past")
		}
		return c.serveDumps(cmd)
	}
	for _, name := range c.settings.names {
		if cmd.Flags().Changed(name) {
			return nil, nil, fmt.Errorf("--%s applies only with --from; a live cluster takes it from its watcher", name)
		}
	}
	if conn, err = c.transport.Dial(c.server); err != nil {
		return nil, nil, fmt.Errorf("--server: %w", err)
	}
	return conn, func() { _ = conn.Close() }, nil
}

func (c *client) explain(ctx context.Context, err error) error {
	deadline, limited := ctx.Deadline()
	switch message := status.Convert(err).Message(); {
	case status.Code(err) == codes.Unavailable && len(c.from) == 0:
		return fmt.Errorf("the topology service at %s is not available: %s\nstart one with `isoline up`, or name another with --server", c.server, message)
	case status.Code(err) == codes.DeadlineExceeded && limited && time.Until(deadline) < time.Second: // else the service's own limit
		return fmt.Errorf("no answer within --timeout %s", c.timeout)
	}
	return err
}

func (c *client) completeClusters(cmd *cobra.Command, _ []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
	_ = readEnvironment(cmd.Flags()) // a completion has nowhere to report errors
	conn, err := c.transport.Dial(c.server)
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(cmd.Context(), time.Second)
	defer cancel()
	reply, _ := pb.NewTopologyServiceClient(conn).GetStatus(ctx, &pb.GetStatusRequest{})
	return mapped(reply.GetClusters(), func(s *pb.ClusterStatus) string { return s.Basis.Cluster }), cobra.ShellCompDirectiveNoFileComp
}
