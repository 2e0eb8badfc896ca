package domains

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/multimap"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// label is a level's key with one value.
type label struct{ key, value string }

func (l label) String() string { return l.key + "=" + l.value }

// labelPath is labels from the widest to the narrowest.
type labelPath []label

// String identifies the path: no label key or value holds a comma.
func (p labelPath) String() string {
	parts := make([]string, len(p))
	for i, l := range p {
		parts[i] = l.String()
	}
	return strings.Join(parts, ",")
}

// contradicts reports whether two paths give one key different values.
func (p labelPath) contradicts(o labelPath) bool {
	return slices.ContainsFunc(p, func(a label) bool {
		return slices.ContainsFunc(o, func(b label) bool { return a.key == b.key && a.value != b.value })
	})
}

// position is what a node's labels say about one domain that it is directly in.
type position struct {
	// path ends at that domain, and starts below the first label that the node lacks.
	path labelPath
	// beyond is the node's labels for the levels above the one that it lacks.
	beyond labelPath
	// secondParent describes a level of path to which two hierarchies give different parents, if there is one.
	secondParent string
}

func (p position) String() string {
	return p.beyond.String() + ";" + p.path.String() + ";" + p.secondParent
}

// levelGraph is the level keys of all hierarchies, which may share some.
type levelGraph struct {
	hierarchies []*pb.Hierarchy
	// wider holds, for each key, the keys that are anywhere above it, sorted.
	wider map[string][]string
}

func newLevelGraph(levels *pb.Levels) levelGraph {
	keys, wider := keysOf(levels), multimap.Map[string, string]{}
	for range keys { // each round reaches at least one level further
		for _, h := range levels.Hierarchies {
			for i := 1; i < len(h.Levels); i++ {
				wider.Add(h.Levels[i], h.Levels[i-1])
				for above := range wider[h.Levels[i-1]] {
					wider.Add(h.Levels[i], above)
				}
			}
		}
	}
	g := levelGraph{levels.Hierarchies, map[string][]string{}}
	for key, above := range wider {
		g.wider[key] = sets.List(above)
	}
	return g
}

// positions reads a node's labels, following each hierarchy upward until a label is
// missing. Where hierarchies share keys, the node is directly in the lowest domain
// only, and a level with two parents takes the one whose key sorts first.
func (g levelGraph) positions(labels map[string]string) (positions []position) {
	read := func(key string) (label, bool) {
		value, ok := labels[key]
		return label{key, value}, ok && !IsPlaceholder(value)
	}
	var leaves []string
	parents, isParent := map[string][]string{}, map[string]bool{}
	for _, h := range g.hierarchies {
		var below string
		for _, key := range slices.Backward(h.Levels) {
			if _, ok := read(key); !ok {
				break
			}
			if below == "" && !slices.Contains(leaves, key) {
				leaves = append(leaves, key)
			} else if below != "" && !slices.Contains(parents[below], key) {
				parents[below], isParent[key] = append(parents[below], key), true
			}
			below = key
		}
	}
	for _, key := range leaves {
		if isParent[key] {
			continue
		}
		p := position{path: labelPath{{key, labels[key]}}}
		for len(parents[key]) > 0 {
			slices.Sort(parents[key])
			if len(parents[key]) > 1 {
				p.secondParent = key + " lies under both " + parents[key][0] + " and " + parents[key][1]
			}
			key = parents[key][0]
			p.path = append(p.path, label{key, labels[key]})
		}
		slices.Reverse(p.path)
		for _, above := range g.wider[key] {
			if l, ok := read(above); ok {
				p.beyond = append(p.beyond, l)
			}
		}
		positions = append(positions, p)
	}
	return positions
}

// partial reports whether a position stops short of the widest level.
func (g levelGraph) partial(p position) bool { return len(g.wider[p.path[0].key]) > 0 }

// pathIndex holds the paths that nodes give. For each run of labels in one of them, it
// counts the labels that come directly above that run.
type pathIndex map[string]map[label]int

func (x pathIndex) add(path labelPath, n int) {
	for top := 1; top < len(path); top++ {
		for end := top + 1; end <= len(path); end++ {
			run := path[top:end].String()
			if x[run] == nil {
				x[run] = map[label]int{}
			}
			addCount(x[run], path[top-1], n)
			if len(x[run]) == 0 {
				delete(x, run)
			}
		}
	}
}

// completions returns each way in which other nodes' labels continue a path upward,
// or the path itself if none does. Nodes of the same narrowest domain are asked first,
// then those of its parent, and so on.
func (x pathIndex) completions(path labelPath) (whole []labelPath) {
	for end := len(path); end > 0 && whole == nil; end-- {
		for parent := range x[path[:end].String()] {
			whole = append(whole, x.completions(append(labelPath{parent}, path...))...)
		}
	}
	if whole == nil {
		return []labelPath{path}
	}
	return whole
}

// domainID identifies a domain of the label source.
type domainID struct {
	path labelPath
	// scope tells apart equal paths that lie in different wider domains, when a
	// missing level keeps those from being their parents. It is usually empty.
	scope string
}

func (id domainID) String() string { return id.scope + ";" + id.path.String() }

// resolve returns the domain of each of the partial positions that start at one label.
// A position joins the only domain that it can mean, as in Volcano. If it can mean
// several, the path of its result is nil.
func (x pathIndex) resolve(positions []position) []domainID {
	candidates := make([][]labelPath, len(positions))
	var seenAbove labelPath
	repeats := false // the labels beyond the gap show that the name is used more than once
	for i, p := range positions {
		candidates[i] = x.completions(p.path)
		repeats = repeats || p.beyond.contradicts(seenAbove) || slices.ContainsFunc(candidates[i], p.beyond.contradicts)
		for _, l := range p.beyond {
			if !repeats && !slices.Contains(seenAbove, l) {
				seenAbove = append(seenAbove, l)
			}
		}
	}
	ids := make([]domainID, len(positions))
	for i, p := range positions {
		if repeats {
			candidates[i] = slices.DeleteFunc(candidates[i], func(c labelPath) bool {
				return c.contradicts(p.beyond) || !slices.ContainsFunc(c, func(l label) bool { return slices.Contains(p.beyond, l) })
			})
		}
		switch {
		case len(candidates[i]) == 1:
			ids[i].path = candidates[i][0]
		case len(candidates[i]) == 0 && len(p.beyond) > 0:
			ids[i] = domainID{p.path, p.beyond.String()}
		}
	}
	return ids
}
