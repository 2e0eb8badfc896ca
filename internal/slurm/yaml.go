package slurm

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// yamlStart matches a file that begins, after its comments, as a YAML list does. No topology.conf can.
var yamlStart = regexp.MustCompile(`\A(\s|#.*\n)*[-\[]`)

// yamlTopology is one entry of a topology.yaml.
type yamlTopology struct {
	Name    string `yaml:"topology"`
	Default bool   `yaml:"cluster_default"`
	Tree    struct {
		Switches []yaml.Node `yaml:"switches"`
	} `yaml:"tree"`
	Block struct {
		Sizes  []string    `yaml:"block_sizes"`
		Blocks []yaml.Node `yaml:"blocks"`
	} `yaml:"block"`
}

// confKeys has the key of topology.conf for each key of a switch or block in topology.yaml.
var confKeys = map[string]string{"switch": "SwitchName", "block": "BlockName", "children": "Switches", "nodes": "Nodes"}

// readYAML reads the default topology of a topology.yaml, or its only one.
func (f *file) readYAML(text []byte) (err error) {
	var all []yamlTopology
	if err := yaml.Unmarshal(text, &all); err != nil {
		if mistyped, ok := errors.AsType[*yaml.TypeError](err); ok {
			line, _, _ := strings.Cut(mistyped.Errors[0], ":")
			return fmt.Errorf("%s: not as in Slurm's topology.yaml, which is a list of topologies", line)
		}
		return err
	}
	chosen := slices.IndexFunc(all, func(t yamlTopology) bool { return t.Default || len(all) == 1 })
	if chosen < 0 {
		return fmt.Errorf("none of the %d topologies in this topology.yaml has cluster_default: true", len(all))
	}
	t := all[chosen]
	if (len(t.Tree.Switches) == 0) == (len(t.Block.Blocks) == 0) {
		return fmt.Errorf("topology %s of this topology.yaml must have either tree.switches or block.blocks; other types are not read", quote(t.Name))
	}
	head, entries := "switch", t.Tree.Switches
	if len(t.Block.Blocks) > 0 {
		head, entries = "block", t.Block.Blocks
	}
	if head == "block" && len(t.Block.Sizes) > 0 {
		if f.sizes, err = parseSizes(strings.Join(t.Block.Sizes, ",")); err != nil {
			return err
		}
	}
	for _, entry := range entries {
		if err := f.addYAMLRecord(&entry, head); err != nil {
			return fmt.Errorf("line %d: %w", entry.Line, err)
		}
	}
	return nil
}

// addYAMLRecord adds a switch or a block, whose name is under the key head.
func (f *file) addYAMLRecord(entry *yaml.Node, head string) error {
	var fields map[string]string
	if entry.Decode(&fields) != nil {
		return fmt.Errorf("a %s has each key once, with a name or a host list such as gpu[01-08] as its value", head)
	}
	var pairs []pair
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if confKeys[key] == "" {
			return fmt.Errorf("a %s has no key %s", head, quote(key))
		} else if key != head {
			pairs = append(pairs, pair{confKeys[key], fields[key]})
		}
	}
	return f.addRecord(entry.Line, pair{confKeys[head], fields[head]}, pairs)
}
