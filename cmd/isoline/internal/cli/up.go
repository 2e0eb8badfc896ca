package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/isoline-project/isoline/internal/localpg"
	"github.com/isoline-project/isoline/internal/rpc"
	"github.com/isoline-project/isoline/internal/session"
	"github.com/isoline-project/isoline/services/topology"
)

// up runs every part of Isoline in one process.
type up struct {
	process
	topology topologyFlags
	watcher  watcherFlags
	writer   writerFlags

	kubeconfig, dataDir string
	contexts, clusters  []string
}

func upCommand() *cobra.Command {
	var u up
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Run all of Isoline on this machine, with a Postgres of its own",
		Example: examples(
			"isoline up",
			"isoline up --context east --context west --cluster-labels east:region=us,west:region=eu --write hypernodes"),
		Long: `It runs the topology service, and a watcher and a writer for each kubeconfig context, in one process.
Nothing is written to a cluster unless --write says so.`,
	}
	flags := cmd.Flags()
	inSection(cmd, connectionSection, func(flags *pflag.FlagSet) { flags.StringVar(&u.kubeconfig, "kubeconfig", "", kubeconfigUsage) })
	flags.StringSliceVar(&u.contexts, "context", nil, "the `NAME` of a kubeconfig context to watch; repeatable (default: the current one)")
	flags.StringSliceVar(&u.clusters, "cluster", nil, "the `NAME` in Isoline of each context's cluster, in order (default: from the context's name)")
	flags.StringVar(&u.dataDir, "data-dir", defaultDataDir(), "the `FOLDER` where Postgres keeps its data, unless --database-url is given")
	u.topology.bind(flags)
	u.watcher.bind(cmd)
	u.writer.bind(cmd)
	return u.command(cmd, asServer, defaultTopologyHTTP, u.run)
}

func defaultDataDir() string {
	home, _ := os.UserHomeDir()
	return filepath.Join(cmp.Or(os.Getenv("XDG_DATA_HOME"), filepath.Join(home, ".local", "share")), "isoline")
}

func (u *up) run(ctx context.Context) (err error) {
	listener, err := u.topology.listener(&u.process)
	if err != nil {
		return err
	}
	defer listener.Close()
	// The agents have no certificates, so they reach the service by a way that nobody else can.
	inner, transport := rpc.InProcess()
	defer inner.Close()
	agents, err := u.agents(ctx, session.Config{Servers: []string{listener.Addr().String()}, Transport: transport})
	if err != nil {
		return err
	}

	if u.topology.config.DatabaseURL == "" {
		postgres, startErr := localpg.Start(ctx, localpg.Options{Dir: filepath.Join(u.dataDir, "postgres"), Log: u.Log})
		if startErr != nil {
			return startErr
		}
		defer func() { err = errors.Join(err, postgres.Stop()) }() // which says why it died, if it did
		u.topology.config.DatabaseURL = postgres.URL()
		var stop context.CancelFunc
		ctx, stop = context.WithCancel(ctx)
		defer stop()
		go func() {
			<-postgres.Done()
			stop()
		}()
	}
	service, err := u.topology.service(ctx, &u.process)
	if err != nil {
		return err
	}
	ready := func() error {
		return cmp.Or(service.Ready(), errors.Join(mapped(agents, runner.Ready)...))
	}
	return u.serve(ctx, ready, service.Site(), func(ctx context.Context) error { return u.runAll(ctx, service, listener, inner, agents, ready) })
}

// runAll starts the service first and stops it last, so that the agents can release their leases.
func (u *up) runAll(ctx context.Context, service *topology.Service, listener, inner net.Listener, agents []runner, ready func() error) error {
	serving, stopService := context.WithCancel(context.WithoutCancel(ctx))
	all, ctx := errgroup.WithContext(ctx)
	all.Go(func() error { return service.Run(serving, listener, inner) })
	all.Go(func() error {
		defer stopService()
		await(ctx, service.Ready)
		group, ctx := errgroup.WithContext(ctx)
		for _, agent := range agents {
			group.Go(func() error { return agent.Run(ctx) })
		}
		if await(ctx, ready) {
			u.Log.Info("ready; try `isoline status` and `isoline tree`", "server", listener.Addr(), "http", u.http, "write", cmp.Or(strings.Join(u.writer.write, ","), "nothing"))
		}
		return group.Wait()
	})
	return all.Wait()
}

// await reports whether ready returned nil before ctx ended.
func await(ctx context.Context, ready func() error) bool {
	return wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, func(context.Context) (bool, error) { return ready() == nil, nil }) == nil
}

func (u *up) agents(ctx context.Context, config session.Config) (agents []runner, err error) {
	contexts := u.contexts
	if len(contexts) == 0 {
		contexts = []string{""}
	}
	if len(u.clusters) > 0 && len(u.clusters) != len(contexts) {
		return nil, fmt.Errorf("--cluster gives %s for %s; give one for each --context, in the same order", plural(len(u.clusters), "name"), plural(len(contexts), "context"))
	}
	watching := u.Service(ctx, "watcher")
	writing := u.Service(ctx, "writer")

	var taken []string
	for i, kubeContext := range contexts {
		api, kubeContext, err := loadKubeconfig(u.kubeconfig, kubeContext)
		if err != nil {
			return nil, err
		}
		config.Cluster = clusterNameOf(kubeContext)
		if len(u.clusters) > 0 {
			config.Cluster = u.clusters[i]
		}
		if err := checkClusterName(config.Cluster); err != nil {
			return nil, fmt.Errorf("--cluster: %w", err)
		}
		if slices.Contains(taken, config.Cluster) {
			return nil, fmt.Errorf("two contexts would both be the cluster %s; name each with --cluster", config.Cluster)
		}
		taken = append(taken, config.Cluster)

		watcher, err := u.watcher.build(config, api, watching)
		if err != nil {
			return nil, err
		}
		writer, err := u.writer.build(config, api, writing)
		if err != nil {
			return nil, err
		}
		agents = append(agents, watcher, writer)
	}
	return agents, u.watcher.settings.labels.check(taken)
}
