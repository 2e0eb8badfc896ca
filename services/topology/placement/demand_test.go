package placement

import (
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func TestSameBaseSeesEveryFieldOfTheKey(t *testing.T) {
	full := &pb.PodSpec{
		Requests: map[string]int64{"cpu": 1}, NodeSelector: map[string]string{"pool": "a"}, NodeAffinity: &pb.NodeSelector{},
		Tolerations: []*pb.Toleration{{}}, HostPorts: []*pb.HostPort{{Port: 80}}, RequiredFeatures: []string{"A"},
	}
	if !sameBase(full, proto.CloneOf(full)) {
		t.Error("a spec differs from its copy")
	}
	for field := range full.ProtoReflect().Range {
		other := proto.CloneOf(full)
		if other.ProtoReflect().Clear(field); sameBase(full, other) {
			t.Errorf("%s is not compared", field.Name())
		}
	}
	fields := full.Tolerations[0].ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		other := proto.CloneOf(full)
		if other.Tolerations[0].ProtoReflect().Set(fields.Get(i), protoreflect.ValueOf("x")); sameBase(full, other) {
			t.Errorf("a toleration's %s is not compared", fields.Get(i).Name())
		}
	}
}
