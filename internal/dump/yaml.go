package dump

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/sets"
	kyaml "k8s.io/apimachinery/pkg/util/yaml"
	sigsyaml "sigs.k8s.io/yaml"
)

// yamlDocuments returns a function that gives each document of a file as JSON, then io.EOF.
// The line numbers in its errors count from the start of the file.
func yamlDocuments(data []byte, limit int64) func() ([]byte, error) {
	reader := kyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(data)))
	aliases, linesAbove := newAliasBudget(int64(len(data)), limit), 0
	return func() ([]byte, error) {
		text, err := reader.Read()
		if err != nil {
			return nil, err
		}
		aliasesBefore := *aliases
		document, err := yamlToJSON(text, aliases)
		if err != nil && linesAbove > 0 { // fail again, with blank lines in place of the earlier documents
			return yamlToJSON(append(bytes.Repeat([]byte("\n"), linesAbove), text...), &aliasesBefore)
		}
		linesAbove += bytes.Count(text, []byte("\n")) + 1 // the reader drops the --- that ends a document
		return document, err
	}
}

// yamlToJSON converts one document as kubectl does, but refuses one of which kubectl would drop a part.
func yamlToJSON(text []byte, aliases *aliasBudget) ([]byte, error) {
	if err := aliases.spend(text); err != nil {
		return nil, err
	}
	document, err := sigsyaml.YAMLToJSONStrict(text)
	if err != nil && strings.Contains(err.Error(), "already set in map") {
		// The strict conversion also refuses a key that overrides one merged in with <<, which is valid.
		if err := checkKeysAreUnique(text); err != nil {
			return nil, err
		}
		document, err = sigsyaml.YAMLToJSON(text)
	}
	if err != nil {
		return nil, explainYAML(text, err)
	}
	return document, checkNothingFollows(text)
}

func checkKeysAreUnique(text []byte) error {
	key, err := findKey(text, func(key *yaml.Node, earlier sets.Set[string]) bool {
		return key.Kind == yaml.ScalarNode && key.Value != "<<" && earlier.Has(key.Value)
	})
	if key != nil {
		return fmt.Errorf("line %d: key %.64q is repeated; if this joins several files, put a line with --- between them", key.Line, key.Value)
	}
	return err
}

// findKey returns the first key in a document that matches, or nil. Earlier has the keys before it in the same object.
// It expands no alias.
func findKey(text []byte, matches func(key *yaml.Node, earlier sets.Set[string]) bool) (*yaml.Node, error) {
	var root yaml.Node
	if err := yaml.Unmarshal(text, &root); err != nil {
		return nil, err
	}
	var find func(*yaml.Node) *yaml.Node
	find = func(node *yaml.Node) *yaml.Node {
		earlier := sets.New[string]()
		for i, child := range node.Content {
			if isKey := node.Kind == yaml.MappingNode && i%2 == 0; isKey {
				if matches(child, earlier) {
					return child
				}
				earlier.Insert(child.Value)
			}
			if key := find(child); key != nil {
				return key
			}
		}
		return nil
	}
	return find(&root), nil
}

// unindentedBlock matches a document that begins, after its comments, with a key or a list item in the first column.
var unindentedBlock = regexp.MustCompile(`\A(---.*\n| *(#.*)?\n)*(\w|- )`)

// checkNothingFollows refuses text after a document's value, which the conversion to JSON ignores. The value
// ends at its closing bracket, at a line that is indented less than its first, or at a line that begins with ... or %.
func checkNothingFollows(text []byte) error {
	// Parsing twice is slow, and what kubectl prints has no such end.
	if json.Valid(text) || unindentedBlock.Match(text) && !bytes.Contains(text, []byte("\n...")) && !bytes.Contains(text, []byte("\n%")) {
		return nil
	}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	var value yaml.Node
	if err := decoder.Decode(&value); errors.Is(err, io.EOF) { // only comments
		return nil
	} else if err != nil {
		return err
	}
	if err := decoder.Decode(new(yaml.Node)); errors.Is(err, io.EOF) {
		return nil
	}
	return fmt.Errorf("more text follows the object that begins on line %d; put a line with --- between objects, and check the indentation", value.Content[0].Line)
}
