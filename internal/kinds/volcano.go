package kinds

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// VolcanoConfigKey is the data key of Volcano's ConfigMap that holds its settings.
const VolcanoConfigKey = "volcano-controller.conf"

const (
	discoveryKey   = "networkTopologyDiscovery"
	maxTypeNameLen = 20 // Volcano's limit
	// MaxLevels is how deep one hierarchy may be.
	MaxLevels = 16
)

// VolcanoSource is one entry of networkTopologyDiscovery. What only one source
// reads is left undecoded, so that its faults do not stop the others.
type VolcanoSource struct {
	Source      string    `yaml:"source"`
	Enabled     bool      `yaml:"enabled"`
	Interval    yaml.Node `yaml:"interval"`
	Credentials yaml.Node `yaml:"credentials"`
	Config      yaml.Node `yaml:"config"`
}

// VolcanoSources reads the sources that Volcano's ConfigMap lists.
func VolcanoSources(cm *corev1.ConfigMap) ([]VolcanoSource, error) {
	data, ok := cm.Data[VolcanoConfigKey]
	if !ok {
		return nil, fmt.Errorf("it has no data key %s", VolcanoConfigKey)
	}
	var file map[string]yaml.Node
	if err := yaml.Unmarshal([]byte(data), &file); err != nil {
		return nil, err
	}
	list, ok := file[discoveryKey]
	if !ok {
		// Other keys are allowed, but one that holds sources is this one misspelt.
		for _, key := range slices.Sorted(maps.Keys(file)) {
			var sources []VolcanoSource
			if value := file[key]; value.Decode(&sources) == nil && len(sources) > 0 && sources[0].Source != "" {
				return nil, fmt.Errorf("sources are listed under %q instead of %s", key, discoveryKey)
			}
		}
		return nil, nil
	}
	var sources []VolcanoSource
	if err := list.Decode(&sources); err != nil {
		return nil, fmt.Errorf("%s: %w", discoveryKey, err)
	}
	return sources, nil
}

func volcanoConfig(cm *corev1.ConfigMap, f *pb.Fact) {
	config := &pb.VolcanoConfig{}
	if err := readLabelSource(cm, config); err != nil {
		config.Hierarchies, config.Fault = nil, fact.Text(strings.Join(strings.Fields(err.Error()), " "))
	}
	f.Body = &pb.Fact_VolcanoConfig{VolcanoConfig: config}
}

func readLabelSource(cm *corev1.ConfigMap, config *pb.VolcanoConfig) error {
	sources, err := VolcanoSources(cm)
	if err != nil {
		return err
	}
	config.ListsSources = len(sources) > 0

	var unknown []string
	for _, s := range sources {
		if s.Enabled && s.Source != "label" && s.Source != "ufm" {
			unknown = append(unknown, fmt.Sprintf("source %q is not label or ufm", s.Source))
		}
	}
	i := slices.IndexFunc(sources, func(s VolcanoSource) bool { return s.Enabled && s.Source == "label" })
	if i < 0 {
		if len(unknown) > 0 { // perhaps "label" misspelt
			return errors.New(unknown[0])
		}
		return nil
	}
	config.Warnings = unknown

	var label struct {
		Types map[string][]struct {
			NodeLabel string `yaml:"nodeLabel"`
		} `yaml:"networkTopologyTypes"`
	}
	if err := sources[i].Config.Decode(&label); err != nil {
		return fmt.Errorf("the label source's config: %w", err)
	}
	if len(label.Types) == 0 {
		return errors.New("the label source has no config.networkTopologyTypes")
	}
	for _, name := range slices.Sorted(maps.Keys(label.Types)) {
		var keys []string
		for _, entry := range label.Types[name] {
			keys = append(keys, entry.NodeLabel)
		}
		if err := checkType(name, keys); err != nil {
			return fmt.Errorf("type %q: %w", name, err)
		}
		last := len(keys) - 1
		if keys[last] != corev1.LabelHostname {
			config.Warnings = append(config.Warnings, fmt.Sprintf(
				"type %q: the last entry, %q, is not used as a level; end the list with %s", name, keys[last], corev1.LabelHostname))
		}
		config.Hierarchies = append(config.Hierarchies, &pb.Hierarchy{Name: fact.Text(name), Levels: keys[:last]})
	}
	return nil
}

func checkType(name string, keys []string) error {
	switch last := len(keys) - 1; {
	case len(name) > maxTypeNameLen:
		return fmt.Errorf("its name is longer than %d bytes", maxTypeNameLen)
	case last < 1:
		return fmt.Errorf("it needs at least one nodeLabel followed by %s", corev1.LabelHostname)
	case slices.Contains(keys[:last], keys[last]):
		return fmt.Errorf("%q is listed twice", keys[last])
	default:
		return CheckLevels(keys[:last])
	}
}

// CheckLevels says why a list of label keys cannot be a hierarchy, or returns nil.
func CheckLevels(keys []string) error {
	if len(keys) > MaxLevels {
		return fmt.Errorf("%d levels are more than the limit of %d", len(keys), MaxLevels)
	}
	for i, key := range keys {
		if faults := validation.IsQualifiedName(key); len(faults) > 0 {
			return fmt.Errorf("level %d, %q, is not a label key: %s", i+1, key, faults[0])
		}
		if slices.Contains(keys[:i], key) {
			return fmt.Errorf("%q is listed twice", key)
		}
	}
	return nil
}
