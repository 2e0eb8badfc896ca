// Package manual_test checks the links in the project's Markdown. The examples in it are run by
// the demo's test.
package manual_test

import (
	"io/fs"
	"net/url"
	"os"
	"path"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"

	"github.com/isoline-project/isoline/internal/test/checkout"
)

const index = "docs/README.md"

type page struct {
	links   []string
	anchors map[string]bool
}

func TestLinksResolve(t *testing.T) {
	root, err := checkout.Root()
	must(t, err)
	files := os.DirFS(root)
	pages := map[string]page{}
	for _, pattern := range []string{"*.md", "docs/*.md"} {
		names, err := fs.Glob(files, pattern)
		must(t, err)
		for _, name := range names {
			source, err := fs.ReadFile(files, name)
			must(t, err)
			pages[name] = parse(t, source)
		}
	}

	indexed := map[string]bool{index: true}
	for name, p := range pages {
		for _, link := range p.links {
			u, err := url.Parse(link)
			must(t, err)
			if u.IsAbs() {
				continue
			}
			target := name
			if u.Path != "" {
				target = path.Join(path.Dir(name), u.Path)
			}
			if _, err := fs.Stat(files, target); err != nil {
				t.Errorf("%s links to %s: %v", name, link, err)
			} else if u.Fragment != "" && !pages[target].anchors[u.Fragment] {
				t.Errorf("%s links to %s, but %s has no such heading", name, link, target)
			}
			if name == index {
				indexed[target] = true
			}
		}
	}
	if len(pages[index].links) == 0 {
		t.Errorf("%s has no links", index)
	}
	for name := range pages {
		if path.Dir(name) == "docs" && !indexed[name] {
			t.Errorf("%s does not list %s", index, name)
		}
	}
}

func parse(t *testing.T, source []byte) page {
	p := page{anchors: map[string]bool{}}
	document := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	must(t, ast.Walk(document, func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if !entering {
			return ast.WalkContinue, nil
		}
		switch node := node.(type) {
		case *ast.Link:
			p.links = append(p.links, string(node.Destination))
		case *ast.Image:
			p.links = append(p.links, string(node.Destination))
		case *ast.Heading:
			p.addAnchor(string(node.Lines().Value(source)))
		}
		return ast.WalkContinue, nil
	}))
	return p
}

var punctuation = regexp.MustCompile(`[^\pL\pN _-]`)

// addAnchor names a heading as GitHub does, which numbers those that repeat.
func (p page) addAnchor(heading string) {
	base := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
	anchor := base
	for n := 1; p.anchors[anchor]; n++ {
		anchor = base + "-" + strconv.Itoa(n)
	}
	p.anchors[anchor] = true
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
