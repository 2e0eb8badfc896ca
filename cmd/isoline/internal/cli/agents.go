package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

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
	return agentCommand("watcher", "Stream one cluster's facts to the topology service", "127.0.0.1:7602", &watcherFlags{})
}

func writerCommand() *cobra.Command {
	return agentCommand("writer", "Apply the topology service's intents to one cluster", "127.0.0.1:7603", &writerFlags{})
}

func agentCommand(name, short, defaultHTTP string, r role) *cobra.Command {
	var (
		p      process
		config session.Config
	)
	cmd := &cobra.Command{Use: name, Short: short}
	flags := cmd.Flags()
	flags.StringSliceVar(&config.Servers, "server", []string{defaultServer}, "`ADDRESSES` of the topology service, tried in turn")
	flags.StringVar(&config.Cluster, "cluster", "", "the cluster's `NAME` in Isoline (required)")
	kubeconfig := flags.String("kubeconfig", "", kubeconfigUsage)
	kubeContext := flags.String("context", "", "the kubeconfig's context (default: the current one)")
	r.bind(cmd)
	return p.command(cmd, asAgent, defaultHTTP, func(ctx context.Context) error {
		if config.Cluster == "" || len(config.Servers) == 0 {
			return errors.New("--cluster and --server are required")
		}
		if err := checkClusterName(config.Cluster); err != nil {
			return fmt.Errorf("--cluster: %w", err)
		}
		api, _, err := loadKubeconfig(*kubeconfig, *kubeContext)
		if err != nil {
			return err
		}
		tel := p.Service(ctx, name)
		config.Transport = p.transport
		agent, err := r.build(config, api, tel)
		if err != nil {
			return err
		}
		return p.serve(ctx, agent.Ready, nil, agent.Run)
	})
}

const kubeconfigUsage = "kubeconfig `FILE` (default: as kubectl, else the pod's ServiceAccount)"

// loadKubeconfig also returns the name of the context that it used, which is empty in a pod.
func loadKubeconfig(path, kubeContext string) (*rest.Config, string, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = path
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: kubeContext})
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, "", errors.New("no cluster is configured: give --kubeconfig, or set KUBECONFIG")
	} else if err != nil {
		return nil, "", fmt.Errorf("kubeconfig: %w", err)
	}
	if raw, err := loader.RawConfig(); err == nil && kubeContext == "" {
		kubeContext = raw.CurrentContext
	}
	return config, kubeContext, nil
}

type watcherFlags struct {
	settings  settingsFlags
	configMap string
	relist    time.Duration
}

func (w *watcherFlags) bind(cmd *cobra.Command) {
	w.settings.bind(cmd.Flags())
	cmd.Flags().StringVar(&w.configMap, "volcano-configmap", "volcano-system/volcano-controller-configmap", "`NAMESPACE/NAME` of Volcano's controller ConfigMap")
	cmd.Flags().DurationVar(&w.relist, "relist-interval", watchers.DefaultRelistInterval, "time between the lists that run beside each watch")
}

func (w *watcherFlags) build(s session.Config, api *rest.Config, tel telemetry.Telemetry) (runner, error) {
	settings, err := w.settings.settings(s.Cluster)
	if err != nil {
		return nil, err
	}
	configMap, err := namespacedName("volcano-configmap", w.configMap)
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
	cmd.Flags().StringSliceVar(&w.write, "write", nil, "the `FEATURES` that may be written: "+strings.Join(choices, ", ")+", which leaves out evictions (default: none, read-only)")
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
