package query

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/running"
	"github.com/isoline-project/isoline/services/topology/view"
	"github.com/isoline-project/isoline/services/topology/whatif"
)

// withChanges yields each view as a WhatIf, which may be nil, would have it. After the last it yields an
// error if a part named nothing in any of them, since the answer would be to another question.
func withChanges(views iter.Seq2[*view.View, error], whatIf *pb.WhatIf, namespace string) iter.Seq2[*view.View, error] {
	if whatIf == nil {
		return views
	}
	return func(yield func(*view.View, error) bool) {
		s := &supposition{WhatIf: whatIf, namespace: cmp.Or(namespace, metav1.NamespaceDefault), found: map[string]bool{}}
		if err := s.check(); err != nil {
			yield(nil, invalid("", err))
			return
		}
		for v, err := range views {
			if err == nil {
				v = s.apply(v)
			}
			if !yield(v, err) || err != nil {
				return
			}
		}
		if i := slices.IndexFunc(s.parts, func(part string) bool { return !s.found[part] }); i >= 0 {
			yield(nil, invalid("", errors.New(s.parts[i])))
		}
	}
}

// supposition applies a WhatIf to one view after another.
type supposition struct {
	*pb.WhatIf
	namespace string
	// parts has for each part what to say if it names nothing, and found those that have.
	parts []string
	found map[string]bool
}

func (s *supposition) check() error {
	count := 0
	for _, more := range s.WithNodes {
		count += int(more.Count)
	}
	if count > whatif.MaxNewNodes {
		return fmt.Errorf("%d new nodes are more than the limit of %d", count, whatif.MaxNewNodes)
	}
	return nil
}

func (s *supposition) note(found bool, format string, args ...any) {
	part := fmt.Sprintf(format, args...)
	if _, seen := s.found[part]; !seen {
		s.parts = append(s.parts, part)
	}
	s.found[part] = s.found[part] || found
}

func (s *supposition) apply(v *view.View) *view.View {
	changes := whatif.Changes{WithoutNodes: roaring.New()}
	for _, text := range s.WithoutNodes {
		nodes := nodesMeant(v.State, text)
		changes.WithoutNodes.Or(nodes)
		s.note(!nodes.IsEmpty(), "no node has the name %q, or matches it as a label selector", text)
	}
	if len(s.WithoutWorkloads) > 0 {
		all := running.Read(v.State).Workloads
		for _, text := range s.WithoutWorkloads {
			named := whatif.FindWorkloads(all, text, s.namespace)
			changes.WithoutWorkloads = append(changes.WithoutWorkloads, named...)
			s.note(len(named) > 0, "no workload %q is running; `isoline workloads` lists those that are", text)
		}
	}
	for _, more := range s.WithNodes {
		like := v.Node(more.Like)
		if s.note(like != nil, "there is no node %q to copy", more.Like); like != nil {
			changes.WithNodes = append(changes.WithNodes, whatif.Copies{Like: like, Count: int(more.Count)})
		}
	}
	fork, _ := whatif.Cluster{State: v.State, Tree: v.Tree}.Apply(changes)
	changed := *v
	changed.State, changed.Tree = fork.State, fork.Tree
	return &changed
}

// nodesMeant takes text as a node's name, or else as a label selector.
func nodesMeant(state *model.State, text string) *roaring.Bitmap {
	if node := state.Node(text); node != nil {
		return roaring.BitmapOf(node.ID)
	}
	selector, err := labels.Parse(text)
	if err != nil || selector.Empty() {
		return roaring.New()
	}
	return state.Select(selector)
}
