package domains

import (
	"cmp"
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// suffixLen is twice Volcano's five characters, which among 5,000 domains would
// collide in one cluster out of three.
const suffixLen = 10

// pathSuffixLen is how many more characters tell apart the domains that share a label.
const pathSuffixLen = 6

var (
	namePattern = regexp.MustCompile(`^hypernode-(.*)-tier(\d+)(?:-(.*))?$`)
	notInName   = regexp.MustCompile(`[^a-z0-9.-]`)
)

// objectName is the parts of a name of the label source: hypernode-<stem>-tier<tier>-<suffix>.
type objectName struct {
	stem   string
	tier   int64
	suffix string
}

func parseName(name string) (objectName, bool) {
	parts := namePattern.FindStringSubmatch(name)
	if parts == nil {
		return objectName{}, false
	}
	tier, err := strconv.ParseInt(parts[2], 10, 64)
	return objectName{parts[1], tier, parts[3]}, err == nil
}

// deriveName gives a domain the same name on every replica and in every release,
// so that it can never be created twice.
func deriveName(stem string, tier int64, l label) objectName {
	return objectName{stem, tier, digest(suffixLen, "%s\x00%d\x00%s\x00%s", stem, tier, l.key, l.value)}
}

func digest(length int, format string, args ...any) string {
	sum := sha256.Sum256(fmt.Appendf(nil, format, args...))
	return strings.ToLower(base32.StdEncoding.EncodeToString(sum[:])[:length])
}

func (n objectName) String() string {
	return fmt.Sprintf("hypernode-%s-tier%d-%s", n.stem, n.tier, n.suffix)
}

// adoptable reports whether a domain with this label may keep an existing name. It may
// not take one that was derived for another label, whose domain would want it back.
func (n objectName) adoptable(l label) bool {
	derived := len(n.suffix) == suffixLen || len(n.suffix) == suffixLen+pathSuffixLen
	return !derived || n.suffix[:suffixLen] == deriveName(n.stem, n.tier, l).suffix
}

// chooseNames names the domains that end in one label, which come sorted by id.
//
// An existing object stays with the domain that has most of its members. A domain
// that gets none derives a name from its label, and from its path too if the label
// repeats. The writes that follow do not change these names: a write only raises the
// overlap of a chosen pair, and lowers that of the others.
func (s *labelSource) chooseNames(l label, populated []*labelDomain) map[*labelDomain]string {
	names, taken := make(map[*labelDomain]string, len(populated)), sets.New[string]()
	for _, c := range s.adoptions(l, populated) {
		if d := populated[c.domain]; names[d] == "" && !taken.Has(c.name) {
			names[d] = c.name
			taken.Insert(c.name)
		}
	}
	for _, d := range populated {
		for attempt := 0; names[d] == ""; attempt++ {
			name := deriveName(s.stemFor(l.key, d.spec.Tier), d.spec.Tier, l)
			if len(populated) > 1 {
				name.suffix += digest(pathSuffixLen, "%s\x00%d", d.id, attempt)
			}
			if !taken.Has(name.String()) {
				names[d] = name.String()
				taken.Insert(name.String())
			}
		}
	}
	return names
}

// adoption is an existing object that a domain could keep.
type adoption struct {
	name    string
	domain  int
	overlap int
	// otherStem is 1 if the name was made for another hierarchy.
	otherStem int
}

// adoptions lists the objects that each domain could keep, best first. Where the label
// repeats, an object and a domain must have a member in common.
func (s *labelSource) adoptions(l label, populated []*labelDomain) (found []adoption) {
	usable := map[string]objectName{}
	for name := range s.objects[l] {
		if n, ok := parseName(name); ok && n.adoptable(l) {
			usable[name] = n
		}
	}
	for i, d := range populated {
		overlap := map[string]int{}
		if len(populated) == 1 {
			for name := range usable {
				overlap[name] = 0
			}
		}
		for m := range ExactMembers(d.spec) {
			for parent := range s.catalog.observedParents[m] {
				overlap[parent]++
			}
		}
		for name, count := range overlap {
			if n, ok := usable[name]; ok && n.tier == d.spec.Tier {
				a := adoption{name: name, domain: i, overlap: count}
				if n.stem != s.stemFor(l.key, n.tier) {
					a.otherStem = 1
				}
				found = append(found, a)
			}
		}
	}
	slices.SortFunc(found, func(a, b adoption) int {
		return cmp.Or(b.overlap-a.overlap, a.otherStem-b.otherStem, strings.Compare(a.name, b.name), a.domain-b.domain)
	})
	return found
}

// stemFor picks the first hierarchy that has a key at this tier, or else at any.
func (s *labelSource) stemFor(key string, tier int64) string {
	var first *pb.Hierarchy
	for _, h := range s.levels.Hierarchies {
		i := slices.Index(h.Levels, key)
		if i >= 0 && int64(len(h.Levels)-i) == tier {
			return stemOf(h.Name)
		}
		if i >= 0 && first == nil {
			first = h
		}
	}
	return stemOf(first.GetName())
}

// stemOf turns a hierarchy's name into a part of an object name.
func stemOf(hierarchy string) string {
	stem := notInName.ReplaceAllString(strings.ToLower(hierarchy), "-")
	if len(validation.IsDNS1123Subdomain("a-"+stem+"-a")) > 0 {
		return strings.ReplaceAll(stem, ".", "-")
	}
	return stem
}
