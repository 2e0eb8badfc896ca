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

	"github.com/isoline-project/isoline/cmd/isoline/internal/listing"
	"github.com/isoline-project/isoline/internal/rpc"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const defaultServer = "127.0.0.1:7600"

// client is the flags of a command that calls the topology service, or the same handlers in its own process.
type client struct {
	output
	server    string
	transport rpc.Transport
	timeout   time.Duration
	// cluster is empty for all clusters.
	cluster string
	watch   bool

	// These stand in for the service and its watchers.
	from      []string
	recursive bool
	direct    directFlags
	settings  settingsFlags
	// needs says what to list when reading straight from a cluster. If it is nil, that is every kind.
	needs func() []listing.Need

	// source is set before the command's body runs.
	source source
}

// call is the body of such a command.
type call func(ctx context.Context, conn *grpc.ClientConn, args []string) error

// command makes cmd call a running service.
func (c *client) command(cmd *cobra.Command, run call) *cobra.Command {
	c.bind(cmd)
	inSection(cmd, connectionSection, func(flags *pflag.FlagSet) {
		flags.StringVar(&c.server, "server", defaultServer, "the topology service's `HOST:PORT`")
		bindTransport(flags, &c.transport, asClient)
		if !c.stream {
			flags.DurationVar(&c.timeout, "timeout", time.Minute, "how long to wait for an answer")
		}
	})
	if cmd.Args == nil {
		cmd.Args = arguments(0, 0)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		conn, hangUp, err := c.connect(cmd)
		if err != nil {
			return err
		}
		defer hangUp()
		if c.watch { // each of its questions has the timeout
			return run(cmd.Context(), conn, args)
		}
		return c.withTimeout(cmd.Context(), func(ctx context.Context) error { return run(ctx, conn, args) })
	}
	return cmd
}

// scoped is command with --cluster.
func (c *client) scoped(cmd *cobra.Command, run call) *cobra.Command {
	c.command(cmd, run).Flags().Var((*clusterFlag)(&c.cluster), "cluster", "only this cluster")
	_ = cmd.RegisterFlagCompletionFunc("cluster", c.completeClusters)
	return cmd
}

// query is scoped for a question that needs no service: a dump or an API server can answer it too.
func (c *client) query(cmd *cobra.Command, run call) *cobra.Command {
	c.scoped(cmd, run)
	c.bindRecursive(cmd, offlineSection)
	inSection(cmd, offlineSection, func(flags *pflag.FlagSet) {
		// There is no watcher then, so the question takes the watcher's settings.
		c.settings.bind(flags)
		flags.VisitAll(func(f *pflag.Flag) {
			if f.Hidden = f.Name != "levels" && f.Name != "accelerators" && f.Name != slurmFileFlag; cmd.Flags().Lookup(f.Name) == nil {
				c.settings.names = append(c.settings.names, f.Name)
			}
		})
		flags.StringArrayVar(&c.from, "from", nil, "read the output of kubectl get -o yaml or -o json from `[CLUSTER=]FILE`, a folder, or - for standard input; repeatable")
		c.direct.bind(flags)
	})
	return cmd
}

// timed is query for a question that can be asked about the past too.
func (c *client) timed(cmd *cobra.Command, run call) *cobra.Command {
	c.bindAt(cmd)
	return c.query(cmd, run)
}

func (c *client) bindAt(cmd *cobra.Command) {
	cmd.Flags().Var(&c.at, "at", "answer as of this `TIME`: "+momentForms)
}

func (c *client) connect(cmd *cobra.Command) (conn *grpc.ClientConn, hangUp func(), err error) {
	if c.source, err = c.chooseSource(cmd); err != nil {
		return nil, nil, err
	}
	read, other := c.readDumps, "a dump"
	if c.source == fromCluster {
		read, other = c.readClusters, "an API server"
	}
	switch {
	case c.watch && c.at.Timestamp != nil:
		return nil, nil, errors.New("give --watch or --at, not both")
	case c.source == fromService:
		return c.dial(cmd)
	case c.at.Timestamp != nil:
		return nil, nil, fmt.Errorf("--at needs a topology service, since %s has no past; `isoline up` starts one, and --server names it", other)
	case c.watch:
		return nil, nil, fmt.Errorf("--watch needs a topology service, since %s is read only once; `isoline up` starts one, and --server names it", other)
	}
	views, err := read(cmd)
	if err != nil {
		return nil, nil, err
	}
	return serveViews(views)
}

func (c *client) dial(cmd *cobra.Command) (conn *grpc.ClientConn, hangUp func(), err error) {
	for _, name := range c.settings.names {
		if cmd.Flags().Changed(name) {
			return nil, nil, fmt.Errorf("--%s applies only with --from or --direct; a running Isoline takes it from its watcher's flags", name)
		}
	}
	if conn, err = c.transport.Dial(c.server); err != nil {
		return nil, nil, fmt.Errorf("--server: %w", err)
	}
	return conn, func() { _ = conn.Close() }, nil
}

// withTimeout runs some calls within --timeout, and puts a failure to connect in plain words.
func (c *client) withTimeout(ctx context.Context, calls func(context.Context) error) error {
	if c.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.timeout)
		defer cancel()
	}
	err := calls(ctx)
	deadline, limited := ctx.Deadline()
	switch message := status.Convert(err).Message(); {
	case status.Code(err) == codes.Unavailable && c.source == fromService:
		advice := "start one with `isoline up`, or name another with --server"
		if c.needs != nil {
			advice += ", or read your current cluster without one: add --direct"
		}
		return fmt.Errorf("the topology service at %s is not available: %s\n%s", c.server, message, advice)
	case status.Code(err) == codes.DeadlineExceeded && limited && time.Until(deadline) < time.Second: // else the service's own limit
		return fmt.Errorf("no answer within --timeout %s", c.timeout)
	}
	return err
}

// clusterFlag takes a cluster's name with or without "cluster/".
type clusterFlag string

func (f *clusterFlag) Type() string   { return "NAME" }
func (f *clusterFlag) String() string { return string(*f) }

func (f *clusterFlag) Set(text string) error {
	*f = clusterFlag(withoutKind("cluster", text))
	return nil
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
