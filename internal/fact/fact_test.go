package fact

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func TestSameIgnoresOnlyTheVersion(t *testing.T) {
	a := &pb.Fact{Uid: "u", ResourceVersion: "1", Labels: map[string]string{"a": "1", "b": "2"}}
	if !Same(a, &pb.Fact{Uid: "u", ResourceVersion: "22", Labels: map[string]string{"b": "2", "a": "1"}}) {
		t.Error("a version makes a difference")
	}
	if Same(a, &pb.Fact{Uid: "v", ResourceVersion: "1", Labels: a.Labels}) || Same(a, nil) || !Same(nil, nil) {
		t.Error("another object is the same")
	}
}

func TestTextThatIsNotUTF8IsMended(t *testing.T) {
	f := &pb.Fact{Annotations: map[string]string{"k\xff": "v\xff"}, Owners: []*pb.Owner{{Name: "o\xff"}}, Finalizers: []string{"f\xff"}}
	if _, _, err := Encode(f); err != nil {
		t.Fatal(err)
	}
	if got := f.Annotations["k\uFFFD"] + f.Owners[0].Name + f.Finalizers[0]; got != "v\uFFFDo\uFFFDf\uFFFD" {
		t.Errorf("got %q", got)
	}
}

func TestNamesParseBack(t *testing.T) {
	for _, kind := range Kinds() {
		if got, err := ParseKind(KindName(kind)); got != kind {
			t.Errorf("%s parses as %s, %v", kind, got, err)
		}
	}
}

func TestDescribeListsTheFieldsThatDiffer(t *testing.T) {
	node := func(version string, labels map[string]string, body *pb.Node) *pb.Fact {
		return &pb.Fact{ResourceVersion: version, Labels: labels, Body: &pb.Fact_Node{Node: body}}
	}
	kept := &pb.Taint{Key: "kept", Effect: "NoSchedule"}
	change := Describe(Key{},
		node("1", map[string]string{"rack": "a", "old": "", "same": "x"}, &pb.Node{Taints: []*pb.Taint{kept}, Allocatable: map[string]int64{"gpu": 8}}),
		node("2", map[string]string{"rack": "b", "same": "x"}, &pb.Node{
			Unschedulable: true, Taints: []*pb.Taint{{Key: "k", Value: "v", Effect: "NoExecute"}, kept}, Allocatable: map[string]int64{"gpu": 7},
		}))
	var got []string
	for _, f := range change.Fields {
		text := func(s *string) string {
			if s == nil {
				return "unset"
			}
			return *s
		}
		got = append(got, f.Path+" "+text(f.Before)+">"+text(f.After))
	}
	want := []string{"labels[old] >unset", "labels[rack] a>b", "unschedulable false>true", "taints unset>k=v:NoExecute", "allocatable[gpu] 8>7"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestClipKeepsWithinItsLimitAndWholeCharacters(t *testing.T) {
	for text, want := range map[string]string{
		"12345678":  "12345678",
		"123456789": "12345...",
		"1234ééé":   "1234...",
		"1\xff":     "1\uFFFD",
	} {
		if got := Clip(text, 8); got != want {
			t.Errorf("Clip(%q) = %q, want %q", text, got, want)
		}
	}
}
