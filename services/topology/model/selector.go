package model

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/RoaringBitmap/roaring/v2"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

var labelOperators = map[string]selection.Operator{
	"In":           selection.In,
	"NotIn":        selection.NotIn,
	"Exists":       selection.Exists,
	"DoesNotExist": selection.DoesNotExist,
}

// Selector checks a label selector as Kubernetes does and makes it usable. A nil
// selector matches nothing, and an empty one everything.
func Selector(s *pb.LabelSelector) (labels.Selector, error) {
	if s == nil {
		return labels.Nothing(), nil
	}
	var all []labels.Requirement
	for _, key := range slices.Sorted(maps.Keys(s.MatchLabels)) {
		r, err := labels.NewRequirement(key, selection.Equals, []string{s.MatchLabels[key]})
		if err != nil {
			return nil, err
		}
		all = append(all, *r)
	}
	for _, e := range s.MatchExpressions {
		op, ok := labelOperators[e.Operator]
		if !ok {
			return nil, fmt.Errorf("operator %q on key %q is not In, NotIn, Exists or DoesNotExist", e.Operator, e.Key)
		}
		r, err := labels.NewRequirement(e.Key, op, slices.Clone(e.Values))
		if err != nil {
			return nil, err
		}
		all = append(all, *r)
	}
	return labels.NewSelector().Add(all...), nil
}

// Select returns the nodes that a selector matches, using only the label index.
// The caller owns the result.
func (s *State) Select(selector labels.Selector) *roaring.Bitmap {
	requirements, selectable := selector.Requirements()
	if !selectable {
		return roaring.New()
	}
	nodes := s.AllNodes().Clone()
	for _, r := range requirements {
		switch r.Operator() {
		case selection.In, selection.Equals, selection.DoubleEquals:
			nodes.And(s.withAny(r))
		case selection.NotIn, selection.NotEquals:
			nodes.AndNot(s.withAny(r))
		case selection.Exists:
			nodes.And(s.WithKey(r.Key()))
		case selection.DoesNotExist:
			nodes.AndNot(s.WithKey(r.Key()))
		case selection.GreaterThan, selection.LessThan:
			nodes.And(s.withNumber(r))
		}
	}
	return nodes
}

func (s *State) withAny(r labels.Requirement) *roaring.Bitmap {
	nodes := roaring.New()
	for _, value := range r.ValuesUnsorted() {
		nodes.Or(s.WithLabel(r.Key(), value))
	}
	return nodes
}

func (s *State) withNumber(r labels.Requirement) *roaring.Bitmap {
	nodes := roaring.New()
	for value, with := range s.Values(r.Key()) {
		if _, err := strconv.ParseInt(value, 10, 64); err == nil && r.Matches(labels.Set{r.Key(): value}) {
			nodes.Or(with)
		}
	}
	return nodes
}
