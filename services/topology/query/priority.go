package query

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	"github.com/isoline-project/isoline/internal/dump"
	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/view"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// systemClasses are in every cluster.
var systemClasses = map[string]*pb.PriorityClass{"system-cluster-critical": {Value: 2_000_000_000}, "system-node-critical": {Value: 2_000_001_000}}

// priorities gives a manifest's pods the priority that each cluster's admission would.
type priorities struct {
	// stated is what the manifest itself says, for each of its specs.
	stated map[*pb.PodSpec]*pb.PriorityClass
	// own is the PriorityClasses in the manifest.
	own map[string]*pb.PriorityClass
	// unknown is the classes that the last cluster did not settle, by name.
	unknown []string
}

func newPriorities(m *workload.Manifest) *priorities {
	p := &priorities{stated: map[*pb.PodSpec]*pb.PriorityClass{}, own: map[string]*pb.PriorityClass{}}
	for spec := range specsOf(m) {
		if spec != nil && p.stated[spec] == nil {
			p.stated[spec] = &pb.PriorityClass{Value: spec.Priority, NeverPreempts: spec.NeverPreempts}
		}
	}
	if text := m.Text(); strings.Contains(text, `"PriorityClass"`) {
		for object, err := range dump.Objects("manifest", strings.NewReader(text), 2*workload.MaxManifestBytes) {
			if err == nil && object.GVK.Kind == "PriorityClass" {
				if f, _ := dump.Fact(object); f.GetPriorityClass() != nil { // one that cannot be read stays unknown
					p.own[f.Key.Name] = f.GetPriorityClass()
				}
			}
		}
	}
	return p
}

func specsOf(m *workload.Manifest) iter.Seq[*pb.PodSpec] {
	return func(yield func(*pb.PodSpec) bool) {
		for _, role := range m.Gang.Roles {
			for i := range role.Members {
				if !yield(role.Members[i].Spec) {
					return
				}
			}
		}
	}
}

// in sets the priorities for each view before it yields that.
func (p *priorities) in(views iter.Seq2[*view.View, error]) iter.Seq2[*view.View, error] {
	return func(yield func(*view.View, error) bool) {
		for v, err := range views {
			if err == nil {
				p.resolve(v.State)
			}
			if !yield(v, err) {
				return
			}
		}
	}
}

func (p *priorities) resolve(state *model.State) {
	classes := map[string]*pb.PriorityClass{}
	p.unknown = nil
	for spec, stated := range p.stated {
		name := spec.PriorityClassName
		if _, done := classes[name]; !done {
			classes[name] = p.class(state, name)
		}
		class := cmp.Or(classes[name], stated)
		if name == "" && stated.Value != 0 {
			class = stated
		}
		if classes[name] == nil && name != "" && stated.Value == 0 {
			p.unknown = append(p.unknown, name)
		}
		spec.Priority, spec.NeverPreempts = class.Value, class.NeverPreempts || stated.NeverPreempts
	}
	slices.Sort(p.unknown)
}

// class returns nil if a class is not known. With no name it returns the default one, which is the lowest if there are several.
func (p *priorities) class(state *model.State, name string) (class *pb.PriorityClass) {
	if name == "" {
		for f := range state.All(pb.Kind_KIND_PRIORITY_CLASS) {
			if c := f.GetPriorityClass(); c.GetGlobalDefault() && (class == nil || c.Value < class.Value) {
				class = c
			}
		}
		return class
	}
	class = cmp.Or(state.Get(fact.Key{Kind: pb.Kind_KIND_PRIORITY_CLASS, Name: name}).GetPriorityClass(), p.own[name], systemClasses[name])
	if class != nil || state.Count(pb.Kind_KIND_PRIORITY_CLASS) > 0 {
		return class
	}
	// The classes are not watched or not in the dump, but admission has told each pod its value.
	for f := range state.All(pb.Kind_KIND_POD) {
		if spec := f.GetPod().GetSpec(); spec.GetPriorityClassName() == name {
			return &pb.PriorityClass{Value: spec.Priority, NeverPreempts: spec.NeverPreempts}
		}
	}
	return nil
}
