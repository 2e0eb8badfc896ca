package dump

import (
	"bytes"
	"fmt"
	"regexp"
	"sort"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/sets"
)

// templateAction matches an action of a Helm chart or another template, such as {{ .Values.n }}.
var templateAction = regexp.MustCompile(`\{\{.*?\}\}`)

// pasteMistakes are what copying from a chat, a web page or an editor leaves in a document.
var pasteMistakes = []struct {
	pattern *regexp.Regexp
	name    string
}{
	{regexp.MustCompile("(?m)^ *```"), "a Markdown fence"},
	{regexp.MustCompile(`(?m)^ *\t`), "a tab in its indentation"},
	{regexp.MustCompile(`(?m)(^ *|:)\x{A0}`), "a no-break space"},
	{regexp.MustCompile(`(?m)^ *//`), "a // comment"},
}

// explainYAML returns a plainer error than err for a document that could not be converted to JSON, if
// the cause is an unrendered template, a key that JSON cannot have, or a mistake in pasting.
func explainYAML(document []byte, err error) error {
	lineAt := func(offset int) int { return 1 + bytes.Count(document[:offset], []byte("\n")) }
	unrendered := func(line int, action []byte) error {
		return fmt.Errorf("line %d: %.80q is part of a template; render it first, as with helm template", line, action)
	}

	// YAML reads a value of {{ x }} as an object whose key is an object.
	if key, syntaxErr := firstComplexKey(document); key != nil {
		if action := templateAction.Find(lineOf(document, key.Line)); action != nil {
			return unrendered(key.Line, action)
		}
		return fmt.Errorf("line %d: a key must be text, not a list or an object", key.Line)
	} else if syntaxErr == nil {
		return err
	}

	// An action is harmless in a string or a comment. So it is blamed only if the document can be
	// read up to its line, and no further.
	readable := func(end int) bool {
		key, err := firstComplexKey(document[:end])
		return key == nil && err == nil
	}
	actions := templateAction.FindAllIndex(document, -1)
	first := sort.Search(len(actions), func(i int) bool {
		rest, _, _ := bytes.Cut(document[actions[i][1]:], []byte("\n"))
		return !readable(actions[i][1] + len(rest))
	})
	if first < len(actions) {
		if start, end := actions[first][0], actions[first][1]; readable(bytes.LastIndexByte(document[:start], '\n') + 1) {
			return unrendered(lineAt(start), document[start:end])
		}
	}
	for _, mistake := range pasteMistakes {
		if at := mistake.pattern.FindIndex(document); at != nil {
			return fmt.Errorf("%w; line %d has %s", err, lineAt(at[0]), mistake.name)
		}
	}
	return err
}

// lineOf counts lines from 1, and returns nil for one that the text does not have.
func lineOf(text []byte, n int) []byte {
	for line := range bytes.Lines(text) {
		if n--; n == 0 {
			return line
		}
	}
	return nil
}

// firstComplexKey returns the first key that is a list or an object, or nil.
func firstComplexKey(document []byte) (*yaml.Node, error) {
	return findKey(document, func(key *yaml.Node, _ sets.Set[string]) bool {
		return key.Kind == yaml.MappingNode || key.Kind == yaml.SequenceNode
	})
}
