package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	corev1 "k8s.io/api/core/v1"

	"github.com/isoline-project/isoline/internal/dump"
	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/slurm"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const (
	formatSlurm   = "slurm"
	slurmFileFlag = "slurm-topology"
)

func fabricSettings(flags *pflag.FlagSet) setting {
	file := flags.String(slurmFileFlag, "", "take the network's domains from this `FILE`, a Slurm topology.conf or topology.yaml")
	configMap := flags.String("slurm-configmap", "", "take the network's domains from the key topology.conf or topology.yaml of the ConfigMap `NAMESPACE/NAME`")
	interval := flags.Duration("slurm-interval", 10*time.Second, "how often to read Slurm's topology again")
	timeout := flags.Duration("ufm-timeout", 30*time.Second, "how long to wait for each reply from NVIDIA UFM")
	return func(s *pb.Settings) (err error) {
		s.Fabric = &pb.FabricSettings{SlurmInterval: durationpb.New(*interval), UfmTimeout: durationpb.New(*timeout)}
		switch {
		case *interval < 100*time.Millisecond:
			return errors.New("--slurm-interval: choose 100ms or more")
		case *timeout <= 0:
			return errors.New("--ufm-timeout: choose more than 0s")
		case *file != "" && *configMap != "":
			return errors.New("give --slurm-topology or --slurm-configmap, not both")
		case *file != "":
			s.Fabric.Slurm = &pb.FabricSettings_SlurmFile{SlurmFile: *file}
		case *configMap != "":
			s.Fabric.Slurm = &pb.FabricSettings_SlurmConfigMap{SlurmConfigMap: *configMap}
			_, err = namespacedName("slurm-configmap", *configMap)
		}
		return err
	}
}

// slurmSource reads Slurm's topology for clusters that have no watcher to do it.
type slurmSource struct {
	settings  *pb.FabricSettings
	file      *pb.Fabric
	byCluster map[string]*pb.Fabric
}

func newSlurmSource(settings *pb.FabricSettings) *slurmSource {
	return &slurmSource{settings: settings, byCluster: map[string]*pb.Fabric{}}
}

// visitor looks for --slurm-configmap in a cluster's dumps.
func (d *slurmSource) visitor(cluster string) func(dump.Object) error {
	return func(o dump.Object) error {
		if o.GVK != corev1.SchemeGroupVersion.WithKind("ConfigMap") || cmp.Or(o.Namespace, corev1.NamespaceDefault)+"/"+o.Name != d.settings.GetSlurmConfigMap() {
			return nil
		}
		var configMap corev1.ConfigMap
		err := json.Unmarshal(o.JSON, &configMap)
		if err == nil {
			err = d.add(cluster, &configMap)
		}
		if err != nil {
			return o.Errorf("%w", err)
		}
		return nil
	}
}

// add takes a cluster's --slurm-configmap.
func (d *slurmSource) add(cluster string, configMap *corev1.ConfigMap) error {
	text, err := slurm.FromConfigMap(configMap)
	if err != nil {
		return err
	}
	tree, err := slurm.Parse(bytes.NewReader(text))
	if err != nil {
		return err
	}
	if first := d.byCluster[cluster]; first != nil && !proto.Equal(first, tree) {
		return errors.New("differs from an earlier object of the same name")
	}
	d.byCluster[cluster] = tree
	return nil
}

// facts returns a cluster's fabrics, once its objects have been read.
func (d *slurmSource) facts(cmd *cobra.Command, cluster string) ([]*pb.Fact, error) {
	if d.settings.GetSlurm() == nil {
		return nil, nil
	}
	if path := d.settings.GetSlurmFile(); path != "" && d.file == nil {
		err := readFile(cmd, path, func(name string, r io.Reader) (err error) {
			if d.file, err = slurm.Parse(r); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	tree := cmp.Or(d.file, d.byCluster[cluster])
	if tree == nil {
		return nil, fmt.Errorf("--slurm-configmap: the dump of cluster %s has no ConfigMap %s", cluster, d.settings.GetSlurmConfigMap())
	}
	return []*pb.Fact{fact.Slurm.Tree(tree)}, nil
}

func printSlurm(cmd *cobra.Command, reply *pb.GetTreeResponse) error {
	if n := len(reply.Clusters); n != 1 {
		return fmt.Errorf("-o slurm describes one cluster, and there are %d; name one with --cluster", n)
	}
	tree := reply.Clusters[0]
	if tree.Basis.GetStale() { // the output is for a program, which would not heed a warning
		return fmt.Errorf("-o slurm: cluster %s is stale: %s", tree.Basis.Cluster, tree.Basis.StaleReason)
	}
	text, err := slurm.Format(tree)
	if err != nil {
		return fmt.Errorf("-o slurm: %w", err)
	}
	_, err = io.WriteString(cmd.OutOrStdout(), text)
	return err
}
