package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/kinds"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// defaultCluster names a cluster that has no other name.
const defaultCluster = "default"

// setting checks the flags that it belongs to, and enters them in a cluster's settings.
type setting func(*pb.Settings) error

// settingsFlags is the flags that become a cluster's settings.
type settingsFlags struct {
	parts  []setting
	labels clusterLabels
	names  []string
}

func (s *settingsFlags) bind(flags *pflag.FlagSet) {
	for _, bind := range []func(*pflag.FlagSet) setting{
		levelsSettings, deviceSettings, brakeSettings, fabricSettings, readinessSettings, podGroupSettings, gangSettings, fleetSettings,
	} {
		s.parts = append(s.parts, bind(flags))
	}
	flags.Var(&s.labels, "cluster-labels", "labels of the cluster, for --cluster-selector; with several clusters, east:region=us labels only east")
}

func (s *settingsFlags) settings(cluster string) (*pb.Settings, error) {
	settings := &pb.Settings{ClusterLabels: s.labels.of(cluster)}
	for _, part := range s.parts {
		if err := part(settings); err != nil {
			return nil, err
		}
	}
	return settings, nil
}

func levelsSettings(flags *pflag.FlagSet) setting {
	levels := flags.StringSlice("levels", nil, "the node label `KEYS` that describe the network, widest first, such as a block's and then a rack's (default: those in Volcano's ConfigMap, else well-known ones)")
	return func(s *pb.Settings) error {
		s.Levels = mapped(*levels, strings.TrimSpace)
		if slices.Contains(s.Levels, corev1.LabelHostname) {
			return fmt.Errorf("--levels: leave out %s; nodes are always the lowest level", corev1.LabelHostname)
		}
		if err := kinds.CheckLevels(s.Levels); err != nil {
			return fmt.Errorf("--levels: %w", err)
		}
		return nil
	}
}

func brakeSettings(flags *pflag.FlagSet) setting {
	brake := fact.DefaultBrake()
	flags.Uint32Var(&brake.Objects, "brake-objects", brake.Objects, "to delete or drain more objects than this, and more than --brake-percent of them, Isoline waits for \"isoline cluster approve\"")
	flags.Uint32Var(&brake.Percent, "brake-percent", brake.Percent, "see --brake-objects; 100 turns the brake off")
	return func(s *pb.Settings) error {
		if s.Brake = brake; brake.Percent > 100 {
			return errors.New("--brake-percent: choose from 0 to 100")
		}
		return nil
	}
}

func checkClusterName(name string) error {
	if len(name) > 63 || len(validation.IsDNS1123Subdomain(name)) > 0 {
		return fmt.Errorf("%q is not a cluster name: use up to 63 lower-case letters, digits, dots and hyphens", name)
	}
	return nil
}
