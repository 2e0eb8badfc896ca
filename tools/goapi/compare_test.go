package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"strings"
	"testing"
)

// module is packages that may import the ones before them.
type module []*types.Package

func (m module) Import(path string) (*types.Package, error) {
	for _, p := range m {
		if p.Path() == path {
			return p, nil
		}
	}
	return nil, types.Error{Fset: token.NewFileSet(), Msg: "no package " + path}
}

func compile(t *testing.T, sources ...string) (m module) {
	t.Helper()
	for _, source := range sources {
		files := token.NewFileSet()
		file, err := parser.ParseFile(files, "", source, 0)
		if err != nil {
			t.Fatal(err)
		}
		p, err := (&types.Config{Importer: m}).Check("example.com/"+file.Name.Name, files, []*ast.File{file}, nil)
		if err != nil {
			t.Fatal(err)
		}
		m = append(m, p)
	}
	return m
}

func TestOnlyChangesThatBreakAnImporterAreReported(t *testing.T) {
	const (
		original  = `package a; type T struct{ N int }; func (*T) M() {}; func F(T) {}`
		user      = `package b; import "example.com/a"; func G(*a.T) {}`
		forwarder = `package a; import "example.com/c"; type T = c.T; func F(c.T) {}`
		movedUser = `package b; import "example.com/c"; func G(*c.T) {}`
	)
	for name, c := range map[string]struct {
		sources []string
		want    string
	}{
		"a move with an alias":    {[]string{`package c; type T struct{ N int }; func (*T) M() {}`, forwarder, movedUser}, ""},
		"a rename with an alias":  {[]string{`package a; type U struct{ N int }; type T = U; func (*U) M() {}; func F(U) {}`, `package b; import "example.com/a"; func G(*a.U) {}`}, ""},
		"a move loses a field":    {[]string{`package c; type T struct{}; func (*T) M() {}`, forwarder, movedUser}, "example.com/a: T.N: removed"},
		"a move loses a method":   {[]string{`package c; type T struct{ N int }`, forwarder, movedUser}, "example.com/a: (*T).M: removed"},
		"a parameter has changed": {[]string{original, `package b; func G(int) {}`}, "example.com/b: G: changed from func(*example.com/a.T) to func(int)"},
		"a package is gone":       {[]string{original}, "example.com/b: removed"},
	} {
		if got := strings.Join(breakingChanges(compile(t, original, user), compile(t, c.sources...)), "\n"); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
