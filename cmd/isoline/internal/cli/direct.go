package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/isoline-project/isoline/cmd/isoline/internal/listing"
	"github.com/isoline-project/isoline/internal/kube"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/view"
)

// directFlags makes a query read straight from API servers.
type directFlags struct {
	on            bool
	kubeconfig    string
	contexts      []string
	volcanoConfig string
}

func (d *directFlags) bind(flags *pflag.FlagSet) {
	flags.BoolVar(&d.on, "direct", false, "read the kubeconfig's current cluster, as kubectl isoline does by default")
	flags.StringSliceVar(&d.contexts, "context", nil, "read the cluster of the kubeconfig context with this `NAME`; repeatable")
	flags.StringVar(&d.kubeconfig, "kubeconfig", "", "read a cluster of this kubeconfig `FILE`")
	bindVolcanoConfig(flags, &d.volcanoConfig)
	_ = flags.MarkHidden(volcanoConfigFlag) // fails only for an unknown flag
}

// kubeContexts gives "" for the current context.
func (d *directFlags) kubeContexts() []string {
	if len(d.contexts) == 0 {
		return []string{""}
	}
	return d.contexts
}

// source is where an answer comes from.
type source int

const (
	fromService source = iota
	fromDumps
	fromCluster
)

// chooseSource lets a flag on the command line outweigh the environment. ISOLINE_KUBECONFIG and
// ISOLINE_CONTEXT choose nothing, since they may be meant for `isoline up`.
func (c *client) chooseSource(cmd *cobra.Command) (source, error) {
	flags := cmd.Flags()
	server := flags.Changed("server")
	direct := flags.Changed("direct") && c.direct.on || flags.Changed("context") || flags.Changed("kubeconfig")
	switch {
	case flags.Lookup("direct") == nil:
		return fromService, nil
	case server && flags.Changed("from"):
		return 0, errors.New("give --server or --from, not both")
	case direct && (server || flags.Changed("from")):
		return 0, errors.New("--direct, --context and --kubeconfig read straight from a cluster, so leave out --server and --from")
	case direct:
		return fromCluster, nil
	case len(c.from) > 0 && !server:
		return fromDumps, nil
	case server || flags.Changed("direct"):
		return fromService, nil
	case c.direct.on || isPlugin(cmd) && os.Getenv(variableOf("server")) == "":
		return fromCluster, nil
	}
	return fromService, nil
}

// defaultNamespace returns the namespace in which kubectl would create an object that names none.
func (c *client) defaultNamespace(cmd *cobra.Command) (string, error) {
	if source, err := c.chooseSource(cmd); source != fromCluster {
		return corev1.NamespaceDefault, err
	}
	var chosen string
	for _, kubeContext := range c.direct.kubeContexts() {
		namespace, _, err := kubeconfigLoader(c.direct.kubeconfig, kubeContext).Namespace()
		if err != nil {
			return "", kubeconfigError(err)
		}
		if chosen = cmp.Or(chosen, namespace); namespace != chosen {
			return "", fmt.Errorf("the contexts have different namespaces, %s and %s; choose one with -n", chosen, namespace)
		}
	}
	return chosen, nil
}

// readClusters lists what the command needs from each context's cluster.
func (c *client) readClusters(cmd *cobra.Command) ([]*view.View, error) {
	settings, err := c.settings.settings("")
	if err != nil {
		return nil, err
	}
	contexts := c.direct.kubeContexts()
	clusters, fabrics := map[string][]*pb.Fact{}, newSlurmSource(settings.Fabric)
	for _, kubeContext := range contexts {
		api, kubeContext, err := loadKubeconfig(c.direct.kubeconfig, kubeContext)
		if err != nil {
			return nil, err
		}
		name := clusterNameOf(kubeContext)
		if len(contexts) == 1 {
			name = cmp.Or(c.cluster, name)
		}
		if err := checkClusterName(name); err != nil {
			return nil, fmt.Errorf("--cluster: %w", err)
		}
		if _, taken := clusters[name]; taken {
			return nil, fmt.Errorf("two contexts would both be called %s; ask about one at a time", name)
		}
		listed, err := c.listCluster(cmd, name, api, fabrics)
		if err != nil {
			return nil, fmt.Errorf("cluster %s at %s: %w", name, api.Host, err)
		}
		clusters[name] = listed.Facts(time.Now())
		for _, phrase := range listed.NotEvaluated() {
			if len(contexts) > 1 {
				phrase += " in cluster " + name
			}
			c.notEvaluated = append(c.notEvaluated, phrase)
		}
	}
	views, err := c.derive(cmd, clusters, settings, fabrics)
	for _, v := range views {
		v.FromAPIServer = true
	}
	return views, err
}

func (c *client) listCluster(cmd *cobra.Command, name string, api *rest.Config, fabrics *slurmSource) (_ *listing.Cluster, err error) {
	api.WarningHandler = rest.NoWarnings{} // about API versions that the user did not choose
	lister := &listing.Lister{Timeout: c.timeout}
	if lister.VolcanoConfig, err = namespacedName(volcanoConfigFlag, c.direct.volcanoConfig); err != nil {
		return nil, err
	}
	if lister.Client, err = kube.NewClient(api, "cli"); err != nil {
		return nil, err
	}
	defer progressOf(cmd.ErrOrStderr(), func() string {
		return fmt.Sprintf("Listing cluster %s, %s so far", name, plural(int(lister.Objects()), "object"))
	})()
	if flag := fabrics.settings.GetSlurmConfigMap(); flag != "" {
		namespace, configMapName, _ := strings.Cut(flag, "/")
		configMap, err := lister.ConfigMap(cmd.Context(), namespace, configMapName)
		if err == nil {
			err = fabrics.add(name, configMap)
		}
		if err != nil {
			return nil, fmt.Errorf("--slurm-configmap %s: %w", flag, err)
		}
	}
	needs := writeNeeds
	if c.needs != nil {
		needs = c.needs
	}
	return lister.Read(cmd.Context(), needs())
}
