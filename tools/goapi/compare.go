package main

import (
	"go/types"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/exp/apidiff"
)

var (
	typeChange = regexp.MustCompile(`: changed from (.*) to (.*)$`)
	typeName   = regexp.MustCompile(`(\w[\w./-]*\.)?\b[A-Z]\w*`)
)

// breakingChanges returns apidiff's incompatible changes, sorted.
//
// apidiff compares one package at a time and knows the types of other packages by name
// only. So it takes a type that has moved and left an alias behind for a different type.
// Those reports are dropped, and the type is compared with its new declaration instead.
func breakingChanges(released, current []*types.Package) (changes []string) {
	byPath := map[string]*types.Package{}
	for _, p := range current {
		byPath[p.Path()] = p
	}
	moved := aliases(current)
	for _, old := range released {
		now := byPath[old.Path()]
		if now == nil {
			changes = append(changes, old.Path()+": removed")
			continue
		}
		for _, message := range moved.compare(old, now) {
			changes = append(changes, old.Path()+": "+message)
		}
		for _, name := range old.Scope().Names() {
			target := moved[old.Path()+"."+name]
			if target == nil || target.Pkg() == now {
				continue
			}
			for _, message := range moved.compare(old, target.Pkg()) {
				if firstWord(strings.TrimPrefix(message, "(*")) == name {
					changes = append(changes, old.Path()+": "+message)
				}
			}
		}
	}
	slices.Sort(changes)
	return slices.Compact(changes)
}

func firstWord(message string) string { return message[:strings.IndexAny(message, ".):, ")] }

// aliasTargets maps the full name of each exported alias to the type that it stands for.
type aliasTargets map[string]*types.TypeName

func aliases(all []*types.Package) aliasTargets {
	targets := aliasTargets{}
	for _, p := range all {
		for _, name := range p.Scope().Names() {
			if alias, ok := p.Scope().Lookup(name).(*types.TypeName); ok && alias.Exported() && alias.IsAlias() {
				if named, ok := types.Unalias(alias.Type()).(*types.Named); ok && named.TypeArgs() == nil {
					targets[p.Path()+"."+name] = named.Obj()
				}
			}
		}
	}
	return targets
}

func (a aliasTargets) compare(old, now *types.Package) (messages []string) {
	for _, change := range apidiff.Changes(old, now).Changes {
		sides := typeChange.FindStringSubmatch(change.Message)
		if !change.Compatible && (sides == nil || a.resolve(sides[1], old) != a.resolve(sides[2], now)) {
			messages = append(messages, change.Message)
		}
	}
	return messages
}

// resolve rewrites a type, as apidiff prints it for package p, with full names and no aliases.
func (a aliasTargets) resolve(text string, p *types.Package) string {
	return typeName.ReplaceAllStringFunc(text, func(name string) string {
		full := name
		if !strings.Contains(name, ".") {
			full = p.Path() + "." + name
		}
		if target := a[full]; target != nil {
			return target.Pkg().Path() + "." + target.Name()
		}
		return full
	})
}
