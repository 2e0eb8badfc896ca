package model

import (
	"iter"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// Index finds facts of one kind by something other than their key.
type Index uint8

const (
	// PodsByNode lists bound pods, finished ones included, by node name.
	PodsByNode Index = iota
	// PodsByController lists pods by the UID of the owner that controls them.
	PodsByController
)

// indexes says under which values each index lists a fact. An empty value lists nothing.
var indexes = [...]struct {
	kind   pb.Kind
	values func(*pb.Fact) []string
}{
	PodsByNode: {pb.Kind_KIND_POD, func(f *pb.Fact) []string {
		return []string{f.GetPod().GetNodeName()}
	}},
	PodsByController: {pb.Kind_KIND_POD, func(f *pb.Fact) []string {
		return []string{fact.Controller(f).GetUid()}
	}},
}

type indexed struct {
	index Index
	value string
	fact  *pb.Fact // nil sorts first, to seek with
}

func lessIndexed(a, b indexed) bool {
	if a.index != b.index {
		return a.index < b.index
	}
	if a.value != b.value {
		return a.value < b.value
	}
	return fact.KeyOf(a.fact).Compare(fact.KeyOf(b.fact)) < 0
}

// Lookup yields the facts that an index lists under value, in key order.
func (s *State) Lookup(index Index, value string) iter.Seq[*pb.Fact] {
	return func(yield func(*pb.Fact) bool) {
		s.indexed.Ascend(indexed{index: index, value: value}, func(item indexed) bool {
			return item.index == index && item.value == value && yield(item.fact)
		})
	}
}

func (s *State) reindex(kind pb.Kind, old, next *pb.Fact) {
	for i, index := range indexes {
		if index.kind != kind {
			continue
		}
		if old != nil {
			for _, value := range index.values(old) {
				s.indexed.Delete(indexed{Index(i), value, old})
			}
		}
		if next != nil {
			for _, value := range index.values(next) {
				if value != "" {
					s.indexed.Set(indexed{Index(i), value, next})
				}
			}
		}
	}
}
