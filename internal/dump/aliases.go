package dump

import (
	"bytes"
	"fmt"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Aliases may make a file at most maxGrowth times as large, plus growthAllowance bytes.
const (
	maxGrowth       = 20
	growthAllowance = 16 << 20
)

// aliasBudget bounds the size of one YAML file once its aliases are expanded.
type aliasBudget struct{ size, limit int64 }

func newAliasBudget(size, limit int64) *aliasBudget {
	return &aliasBudget{size, min(limit, size*maxGrowth+growthAllowance)}
}

// spend counts what one document's aliases add, without expanding them.
func (b *aliasBudget) spend(document []byte) error {
	// Parsing twice is slow, and most documents have no alias.
	if anchors := namesAfter(document, '&'); len(anchors) == 0 || len(anchors.Intersection(namesAfter(document, '*'))) == 0 {
		return nil
	}
	var root yaml.Node
	if err := yaml.Unmarshal(document, &root); err != nil {
		return err
	}
	_, err := b.measure(&root, map[*yaml.Node]int64{})
	return err
}

// measure returns about how many bytes a node takes when it is written out. Anchored has
// that for each anchor that has ended.
func (b *aliasBudget) measure(node *yaml.Node, anchored map[*yaml.Node]int64) (int64, error) {
	if node.Kind == yaml.AliasNode {
		size, ended := anchored[node.Alias]
		if !ended {
			return 0, fmt.Errorf("line %d: the alias *%.40s is inside its own anchor", node.Line, node.Value)
		}
		if b.size += size; b.size > b.limit {
			return 0, fmt.Errorf("line %d: with its aliases expanded, the file is larger than the limit of %d MiB", node.Line, b.limit>>20)
		}
		return size, nil
	}
	size := int64(len(node.Value) + len(", "))
	for _, child := range node.Content {
		n, err := b.measure(child, anchored)
		if err != nil {
			return 0, err
		}
		size += n
	}
	if node.Anchor != "" {
		anchored[node] = size
	}
	return size, nil
}

// namesAfter returns every word that follows a mark and could name an anchor.
func namesAfter(text []byte, mark byte) sets.Set[string] {
	const letters = "-_0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	names := sets.New[string]()
	for {
		_, rest, found := bytes.Cut(text, []byte{mark})
		if !found {
			return names
		}
		text = bytes.TrimLeft(rest, letters)
		if name := rest[:len(rest)-len(text)]; len(name) > 0 {
			names.Insert(string(name))
		}
	}
}
