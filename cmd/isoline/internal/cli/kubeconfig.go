package cli

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

const kubeconfigUsage = "the kubeconfig `FILE` (default: the one that kubectl uses, else the pod's ServiceAccount)"

// kubeconfigFlags names one API server.
type kubeconfigFlags struct{ path, context string }

func (k *kubeconfigFlags) bind(cmd *cobra.Command) {
	inSection(cmd, connectionSection, func(flags *pflag.FlagSet) {
		flags.StringVar(&k.path, "kubeconfig", "", kubeconfigUsage)
		flags.StringVar(&k.context, "context", "", "the `NAME` of the kubeconfig's context (default: the current one)")
	})
}

func (k *kubeconfigFlags) load() (*rest.Config, error) {
	config, _, err := loadKubeconfig(k.path, k.context)
	return config, err
}

func kubeconfigLoader(path, kubeContext string) clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = path
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: kubeContext})
}

// loadKubeconfig also returns the name of the context that it used, which is empty in a pod.
func loadKubeconfig(path, kubeContext string) (*rest.Config, string, error) {
	loader := kubeconfigLoader(path, kubeContext)
	config, err := loader.ClientConfig()
	if err != nil {
		return nil, "", kubeconfigError(err)
	}
	if raw, err := loader.RawConfig(); err == nil && kubeContext == "" {
		kubeContext = raw.CurrentContext
	}
	return config, kubeContext, nil
}

func kubeconfigError(err error) error {
	if clientcmd.IsEmptyConfig(err) {
		return errors.New("no cluster is configured: give --kubeconfig, or set KUBECONFIG")
	}
	return fmt.Errorf("kubeconfig: %w", err)
}

var notInClusterName = regexp.MustCompile(`[^a-z0-9]+`)

// clusterNameOf makes a cluster's name from a context's. Those of EKS are ARNs that end in /NAME.
func clusterNameOf(kubeContext string) string {
	name := kubeContext[strings.LastIndex(kubeContext, "/")+1:]
	if checkClusterName(name) == nil {
		return name
	}
	name = notInClusterName.ReplaceAllString(strings.ToLower(name), "-")
	return cmp.Or(strings.Trim(name[max(len(name)-63, 0):], "-"), defaultCluster)
}
