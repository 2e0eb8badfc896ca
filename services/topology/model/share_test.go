package model_test

import (
	"fmt"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"pgregory.net/rapid"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

func ownedPod(name, owner string, spec *pb.PodSpec) *pb.Fact {
	return &pb.Fact{
		Key:    &pb.Key{Kind: pb.Kind_KIND_POD, Name: name},
		Owners: []*pb.Owner{{Uid: owner, Controller: new(true)}},
		Body:   &pb.Fact_Pod{Pod: &pb.Pod{Spec: spec}},
	}
}

func TestSiblingsShareOneSpec(t *testing.T) {
	a := ownedPod("a", "job", &pb.PodSpec{Requests: map[string]int64{"gpu": 8}})
	b := ownedPod("b", "job", &pb.PodSpec{Requests: map[string]int64{"gpu": 8}})
	model.NewBuilder("test").Apply(fact.Put(a), fact.Put(b))
	if a.GetPod().Spec != b.GetPod().Spec || a.Owners[0] != b.Owners[0] {
		t.Error("each pod has its own copy")
	}
}

// This fails when PodSpec gains a field that the comparison lacks.
func TestSpecsThatDifferInAnyFieldAreNotShared(t *testing.T) {
	fields := (&pb.PodSpec{}).ProtoReflect().Descriptor().Fields()
	numbers := map[protowire.Number]protoreflect.Kind{999: protoreflect.BytesKind} // from a later release
	for i := range fields.Len() {
		numbers[fields.Get(i).Number()] = fields.Get(i).Kind()
	}
	for number, kind := range numbers {
		wire := protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.VarintType), 1)
		if kind == protoreflect.StringKind || kind == protoreflect.BytesKind || kind == protoreflect.MessageKind {
			wire = protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), "xx") // also a message
		}
		spec := &pb.PodSpec{}
		if err := proto.Unmarshal(wire, spec); err != nil {
			t.Fatal(err)
		}
		a, b := ownedPod("a", "job", &pb.PodSpec{}), ownedPod("b", "job", spec)
		if model.NewBuilder("test").Apply(fact.Put(a), fact.Put(b)); b.GetPod().Spec != spec {
			t.Errorf("field %d is lost", number)
		}
	}
}

func TestSharingChangesNoValue(t *testing.T) {
	word := rapid.SampledFrom([]string{"x", "y"})
	words, amounts := rapid.MapOfN(word, word, 0, 1), rapid.MapOfN(word, rapid.Int64Range(0, 1), 0, 1)
	rapid.Check(t, func(t *rapid.T) {
		builder, want := model.NewBuilder("test"), map[*pb.Fact]*pb.Fact{}
		for range 8 {
			f := ownedPod(fmt.Sprint(rapid.IntRange(0, 3).Draw(t, "name")), word.Draw(t, "owner"), &pb.PodSpec{
				Requests: amounts.Draw(t, "requests"), Limits: amounts.Draw(t, "limits"), NodeSelector: words.Draw(t, "selector"),
				Tolerations: []*pb.Toleration{{Key: word.Draw(t, "toleration")}},
			})
			f.Labels, f.Annotations, f.Owners[0].Name = words.Draw(t, "labels"), words.Draw(t, "annotations"), word.Draw(t, "ownerName")
			want[f] = proto.CloneOf(f)
			builder.Apply(fact.Put(f))
		}
		for got, want := range want {
			if !proto.Equal(got, want) {
				t.Fatalf("%v became %v", want, got)
			}
		}
	})
}
