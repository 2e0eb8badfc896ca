package domains

import "strings"

// PathName names d without ambiguity by the values from its root down, such as "b1/r1".
// A HyperNode's name stands in for a value that is empty, holds a slash, or is also a sibling's.
func (d *Domain) PathName() string {
	switch {
	case d.pathName != "":
		return d.pathName
	case d.Parent != nil:
		return d.Parent.PathName() + "/" + d.Value
	}
	return d.Value
}

// namePaths sets the path names of siblings, whose parent must have its own already.
func namePaths(siblings []*Domain) {
	uses := make(map[string]int, len(siblings))
	for _, d := range siblings {
		uses[d.Value]++
	}
	for _, d := range siblings {
		d.pathName = d.Value
		if uses[d.Value] > 1 || d.Value == "" || strings.Contains(d.Value, "/") {
			d.pathName = d.Name
		}
		if d.Parent != nil {
			d.pathName = d.Parent.pathName + "/" + d.pathName
		}
	}
}

// Find returns the domains that a user's text means, in tree order:
//
//   - "b1/r1" is the domain with that path, or else each one whose path ends so.
//   - "/b1" is only the domain with the path "b1".
//   - "r1" is each domain with that value or HyperNode name.
//
// If the tree has none, it looks in the overlay.
func (t *Tree) Find(text string) (found []*Domain) {
	isPath := strings.Contains(text, "/")
	for d := range t.All() {
		if isPath && d.pathName == strings.TrimPrefix(text, "/") {
			return []*Domain{d}
		}
		if d.Name == text || d.Value == text || isPath && strings.HasSuffix(d.pathName, "/"+text) {
			found = append(found, d)
		}
	}
	if found == nil && t.overlay != nil {
		return t.overlay.Find(text)
	}
	return found
}
