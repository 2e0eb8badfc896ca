package domains

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// Volcano's names for UFM's domains.
const (
	leafPrefix = "leaf-hn-"
	spineName  = "spine-hn"
)

var (
	leafPattern = regexp.MustCompile(`^` + leafPrefix + `\d+$`)
	notInLabel  = regexp.MustCompile(`[^a-z0-9]+`)
)

// slurmName names a switch's HyperNode, in at most 63 bytes. As with labels, the tier
// is part of it, so a parent and child that trade places never form a cycle.
func slurmName(name string, tier int64) string {
	plain := fmt.Sprintf("slurm-tier%d-%s", tier, name)
	if len(validation.IsDNS1123Label(plain)) == 0 {
		return plain
	}
	// No plain name has a dot.
	stem := notInLabel.ReplaceAllString(strings.ToLower(plain), "-")
	stem = strings.TrimRight(stem[:min(len(stem), 50)], "-")
	return fmt.Sprintf("%s.%.6x", stem, sha256.Sum256([]byte(name)))
}

// nameGroups names UFM's domains. A group of leaves keeps the name of the HyperNode
// that holds most of its hosts, and the rest take the lowest free numbers in order,
// which on an empty cluster gives Volcano's names.
//
// The writes that follow do not change these names: a write only raises the overlap of a
// chosen pair, and the name of a HyperNode that is to be deleted counts as free already.
func (s *fabricSource) nameGroups() {
	var groups []*fabricDomain
	groupOf := map[string]int{}
	for _, d := range s.domains {
		d.name = ""
		if d.tier > 1 {
			d.name = spineName
		} else if len(d.nodes) > 0 {
			for _, name := range slices.Concat(d.Hosts, d.nodes) {
				groupOf[name] = len(groups)
			}
			groups = append(groups, d)
		}
	}

	type pairing struct {
		name  string
		group int
	}
	overlap := map[pairing]int{}
	for object := range s.catalog.state.All(pb.Kind_KIND_HYPER_NODE) {
		if object.Labels[SourceLabel] != string(s.source) || !leafPattern.MatchString(object.Key.Name) {
			continue
		}
		held := sets.New[string]() // a host and its node count once
		for m := range ExactMembers(specOf(object)) {
			group, ok := groupOf[m.Name]
			if name := cmp.Or(s.hosts.nodeOf[m.Name], m.Name); ok && !m.IsChild() && !held.Has(name) {
				held.Insert(name)
				overlap[pairing{object.Key.Name, group}]++
			}
		}
	}
	kept := sets.New[string]()
	for _, p := range slices.SortedFunc(maps.Keys(overlap), func(a, b pairing) int {
		return cmp.Or(overlap[b]-overlap[a], strings.Compare(a.name, b.name), a.group-b.group)
	}) {
		if g := groups[p.group]; g.name == "" && !kept.Has(p.name) {
			g.name = p.name
			kept.Insert(p.name)
		}
	}

	next := 0
	for _, g := range groups {
		for ; g.name == ""; next++ {
			if name := leafPrefix + strconv.Itoa(next); !kept.Has(name) && !s.taken(name) {
				g.name = name
			}
		}
	}
}
