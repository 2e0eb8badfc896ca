// Package dump reads Kubernetes objects from files as people save them: YAML or
// JSON, one document or many, lists or single objects, UTF-8 or UTF-16, with
// any line ending.
package dump

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/isoline-project/isoline/internal/textfile"
)

// maxListDepth is how deep lists may lie inside lists.
const maxListDepth = 8

// Object is one Kubernetes object from a file.
type Object struct {
	GVK       schema.GroupVersionKind
	Namespace string
	Name      string
	JSON      []byte
	// Where locates it for a message, such as "nodes.yaml: document 1: item 3".
	Where string

	// page is the list that it is an item of, or nil.
	page *page
}

// page is a list as the API server returns it. The pages of one list have the same kind and version.
type page struct {
	listID
	where string
	// more is true unless it is the last.
	more bool
}

type listID struct {
	kind    schema.GroupKind
	version string
}

// Errorf returns an error that says which object it is about.
func (o Object) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s (%s %q): %w", o.Where, o.GVK.Kind, o.Name, fmt.Errorf(format, args...))
}

// NameWarning returns "" unless the API server would refuse the object's name.
func (o Object) NameWarning() string {
	if o.Name == "" || o.GVK.Group == rbacv1.GroupName || len(validation.IsDNS1123Subdomain(o.Name)) == 0 {
		return ""
	}
	return o.Errorf("Kubernetes would refuse this name, which may have only lower-case letters, digits, hyphens and dots").Error()
}

// Objects yields the objects in r, whose name is file. It refuses more than limit
// bytes, counted with YAML aliases expanded, and a file with no document. It stops at the first error.
func Objects(file string, r io.Reader, limit int64) iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) {
		data, err := textfile.Read(r, limit)
		if err != nil {
			yield(Object{}, fmt.Errorf("%s: %w", file, err))
			return
		}
		err = eachIn(file, data, limit, func(o Object) error {
			if !yield(o, nil) {
				return errStop
			}
			return nil
		})
		if err != nil && !errors.Is(err, errStop) {
			yield(Object{}, err)
		}
	}
}

var errStop = errors.New("stop")

func eachIn(file string, data []byte, limit int64, visit func(Object) error) error {
	next, found := yamlDocuments(data, limit), false
	if looksLikeJSON(data) {
		next = jsonDocuments(data)
	}
	for n := 1; ; n++ {
		where := fmt.Sprintf("%s: document %d", file, n)
		document, err := next()
		switch {
		case errors.Is(err, io.EOF) && found:
			return nil
		case errors.Is(err, io.EOF):
			return fmt.Errorf("%s: the file is empty", file)
		case err != nil:
			return fmt.Errorf("%s: %w", where, err)
		case string(document) == "null": // blank, or only comments
			continue
		}
		found = true
		if err := unwrap(document, where, schema.GroupVersionKind{}, nil, 0, visit); err != nil {
			return err
		}
	}
}

// jsonDocuments returns a function that gives each value of a JSON stream, then io.EOF.
func jsonDocuments(data []byte) func() ([]byte, error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	return func() ([]byte, error) {
		var document json.RawMessage
		err := decoder.Decode(&document)
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			line := 1 + bytes.Count(data[:min(int(syntax.Offset), len(data))], []byte("\n"))
			err = fmt.Errorf("JSON near line %d: %w", line, err)
		} else if errors.Is(err, io.ErrUnexpectedEOF) {
			err = errors.New("the JSON is cut short")
		}
		return document, err
	}
}

// looksLikeJSON tells JSON from YAML, whose flow style also begins with a bracket.
func looksLikeJSON(data []byte) bool {
	rest := bytes.TrimLeft(data, "[ \t\n")
	rest, object := bytes.CutPrefix(rest, []byte("{"))
	return object && bytes.HasPrefix(bytes.TrimLeft(rest, " \t\n"), []byte(`"`)) && !bytes.Contains(data, []byte("\n---"))
}

// unwrap visits a value, or the items of a list. Those of a typed list, such as a
// NodeList straight from the API server, may leave out their kind.
func unwrap(value []byte, where string, implied schema.GroupVersionKind, in *page, depth int, visit func(Object) error) error {
	var head struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
		Metadata   struct {
			Namespace string          `json:"namespace"`
			Name      string          `json:"name"`
			Version   json.RawMessage `json:"resourceVersion"` // which people also write as a number
			Continue  string          `json:"continue"`
		} `json:"metadata"`
		Items []json.RawMessage `json:"items"`
	}
	var err error
	switch value[0] {
	case '[':
		head.APIVersion, head.Kind = "v1", "List"
		err = json.Unmarshal(value, &head.Items)
	case '{':
		err = kjson.Unmarshal(value, &head)
	default:
		err = errors.New("not a Kubernetes object: expected the output of kubectl get -o yaml or -o json")
	}
	if err != nil {
		return fmt.Errorf("%s: %w", where, err)
	}

	gvk := schema.FromAPIVersionAndKind(head.APIVersion, head.Kind)
	if gvk.Empty() {
		gvk = implied
	}
	switch {
	case gvk.Kind == "":
		return fmt.Errorf("%s: field kind is missing; is the file cut short?", where)
	case gvk.Version == "":
		return fmt.Errorf("%s: field apiVersion is missing or malformed", where)
	}
	itemKind, list := strings.CutSuffix(gvk.Kind, "List")
	switch {
	case !list && head.Items != nil && head.Metadata.Name == "":
		return fmt.Errorf("%s: field kind: %.64q has items, so it should be List or end in List", where, gvk.Kind)
	case !list || head.Metadata.Name != "":
		return visit(Object{GVK: gvk, Namespace: head.Metadata.Namespace, Name: head.Metadata.Name, JSON: value, Where: where, page: in})
	case head.Items == nil && !hasItemsField(value):
		return fmt.Errorf("%s: field items of the %s is missing", where, gvk.Kind)
	case depth == maxListDepth:
		return fmt.Errorf("%s: lists are nested more than %d deep", where, maxListDepth)
	}
	in = &page{listID{gvk.GroupKind(), string(head.Metadata.Version)}, where, head.Metadata.Continue != ""}
	for i, item := range head.Items {
		if err := unwrap(item, fmt.Sprintf("%s: item %d", where, i+1), gvk.GroupVersion().WithKind(itemKind), in, depth+1, visit); err != nil {
			return err
		}
	}
	return nil
}

// hasItemsField tells a list whose items are null from one in which the field is misspelt.
func hasItemsField(list []byte) bool {
	var fields map[string]json.RawMessage
	return json.Unmarshal(list, &fields) == nil && fields["items"] != nil
}
