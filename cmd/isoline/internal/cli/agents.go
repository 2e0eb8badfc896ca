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
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/session"
	"github.com/isoline-project/isoline/internal/telemetry"
	"github.com/isoline-project/isoline/services/writer"
	"github.com/isoline-project/isoline/watchers"
)

// runner is a watcher or a writer.
type runner interface {
	Run(context.Context) error
	Ready() error
}

// role is the flags of a watcher or a writer.
type role interface {
	bind(*cobra.Command)
	build(session.Config, *rest.Config, telemetry.Telemetry) (runner, error)
}

func watcherCommand() *cobra.Command {
	return agentCommand(&cobra.Command{
		Use:     "watcher",
		Short:   "Watch one cluster, and send its changes to the topology service",
		Example: examples("isoline watcher --cluster east --levels example.com/block,example.com/rack"),
		Long:    "It only reads. Its flags are also where the cluster's settings are given.",
	}, "127.0.0.1:7602", &watcherFlags{})
}

func writerCommand() *cobra.Command {
	return agentCommand(&cobra.Command{
		Use:     "writer",
		Short:   "Make the writes that the topology service asks for, in one cluster",
		Example: examples("isoline writer --cluster east --write hypernodes,gangs"),
		Long:    `It writes nothing unless --write names a feature. "isoline diff" shows what it would write.`,
	}, "127.0.0.1:7603", &writerFlags{})
}

func agentCommand(cmd *cobra.Command, defaultHTTP string, r role) *cobra.Command {
	var (
		p          process
		config     session.Config
		kubeconfig kubeconfigFlags
	)
	cmd.Flags().StringVar(&config.Cluster, "cluster", "", "the cluster's `NAME` in Isoline (required)")
	inSection(cmd, connectionSection, func(flags *pflag.FlagSet) {
		flags.StringSliceVar(&config.Servers, "server", []string{defaultServer}, "`ADDRESSES` of the topology service, tried in turn")
	})
	kubeconfig.bind(cmd)
	r.bind(cmd)
	return p.command(cmd, asAgent, defaultHTTP, func(ctx context.Context) error {
		if config.Cluster == "" {
			return errors.New("--cluster is required: it is the name under which Isoline knows this cluster")
		}
		if len(config.Servers) == 0 {
			return errors.New("--server is empty: give the topology service's address")
		}
		if err := checkClusterName(config.Cluster); err != nil {
			return fmt.Errorf("--cluster: %w", err)
		}
		api, err := kubeconfig.load()
		if err != nil {
			return err
		}
		tel := p.Service(ctx, cmd.Name())
		config.Transport = p.transport
		agent, err := r.build(config, api, tel)
		if err != nil {
			return err
		}
		return p.serve(ctx, agent.Ready, nil, agent.Run)
	})
}

const volcanoConfigFlag = "volcano-configmap"

func bindVolcanoConfig(flags *pflag.FlagSet, name *string) {
	flags.StringVar(name, volcanoConfigFlag, "volcano-system/volcano-controller-configmap", "`NAMESPACE/NAME` of Volcano's controller ConfigMap, which may name the levels")
}

type watcherFlags struct {
	settings  settingsFlags
	configMap string
	relist    time.Duration
}

func (w *watcherFlags) bind(cmd *cobra.Command) {
	inSection(cmd, settingsSection, func(flags *pflag.FlagSet) {
		w.settings.bind(flags)
		bindVolcanoConfig(flags, &w.configMap)
		flags.DurationVar(&w.relist, "relist-interval", watchers.DefaultRelistInterval, "how often to list each kind again, in case its watch has missed something")
	})
}

func (w *watcherFlags) build(s session.Config, api *rest.Config, tel telemetry.Telemetry) (runner, error) {
	settings, err := w.settings.settings(s.Cluster)
	if err != nil {
		return nil, err
	}
	configMap, err := namespacedName(volcanoConfigFlag, w.configMap)
	if err != nil {
		return nil, err
	}
	if w.relist < time.Second {
		return nil, errors.New("--relist-interval must be at least 1s")
	}
	return watchers.New(watchers.Config{Config: s, REST: api, Settings: settings, VolcanoConfig: configMap, RelistInterval: w.relist}, tel)
}

func namespacedName(flag, value string) (types.NamespacedName, error) {
	namespace, name, _ := strings.Cut(value, "/")
	if namespace == "" || name == "" || strings.Contains(name, "/") {
		return types.NamespacedName{}, fmt.Errorf("--%s: %q is not of the form NAMESPACE/NAME", flag, value)
	}
	return types.NamespacedName{Namespace: namespace, Name: name}, nil
}

type writerFlags struct {
	write       []string
	concurrency uint32
}

func (w *writerFlags) bind(cmd *cobra.Command) {
	choices := append(mapped(fact.Features(), fact.FeatureName), "all")
	cmd.Flags().StringSliceVar(&w.write, "write", nil, "the `FEATURES` that may write to the cluster: "+strings.Join(choices, ", ")+`. "all" does not include evictions (default: none)`)
	cmd.Flags().Uint32Var(&w.concurrency, "write-concurrency", 32, "how many writes may be under way at once")
	complete(cmd, "write", choices...)
}

func (w *writerFlags) build(s session.Config, api *rest.Config, tel telemetry.Telemetry) (runner, error) {
	if w.concurrency < 1 || w.concurrency > 1024 {
		return nil, errors.New("--write-concurrency: choose from 1 to 1024")
	}
	features, err := parseAll("write", slices.DeleteFunc(slices.Clone(w.write), func(word string) bool { return word == "all" }), fact.ParseFeature)
	if err != nil {
		return nil, fmt.Errorf("%w, all", err)
	}
	if slices.Contains(w.write, "all") {
		features = slices.Compact(slices.Sorted(slices.Values(append(features, fact.FeaturesInAll()...))))
	}
	return writer.New(writer.Config{Config: s, REST: api, Features: features, Concurrency: w.concurrency}, tel)
}
