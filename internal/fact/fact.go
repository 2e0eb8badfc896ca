package fact

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

var versionField = (*pb.Fact)(nil).ProtoReflect().Descriptor().Fields().ByName("resource_version").Number()

// Encode returns f's wire form and a digest of everything but its resource
// version. Equal digests mean equal facts. Digests may differ between releases,
// which costs one rewrite and nothing else.
//
// Kubernetes admits text that is not UTF-8 in some fields, and protobuf does not.
// Encode fixes such text in f itself.
func Encode(f *pb.Fact) (wire []byte, digest uint64, err error) {
	options := proto.MarshalOptions{Deterministic: true}
	if wire, err = options.Marshal(f); err != nil {
		fixText(f.ProtoReflect())
		wire, err = options.Marshal(f)
	}
	if err != nil {
		return nil, 0, fmt.Errorf("encode %s: %w", KeyOf(f), err)
	}
	var hash xxhash.Digest
	hash.Reset()
	for rest := wire; len(rest) > 0; {
		field, _, n := protowire.ConsumeField(rest)
		if field != versionField {
			_, _ = hash.Write(rest[:n]) // never fails
		}
		rest = rest[n:]
	}
	return wire, hash.Sum64(), nil
}

// Same reports whether a and b, either of which may be nil, differ in nothing
// but their resource version.
func Same(a, b *pb.Fact) bool {
	if a == b || a == nil || b == nil {
		return a == b
	}
	_, x, errA := Encode(a)
	_, y, errB := Encode(b)
	return errA == nil && errB == nil && x == y
}

// Put returns the delta that stores f.
func Put(f *pb.Fact) *pb.Delta { return &pb.Delta{Op: &pb.Delta_Put{Put: f}} }

// Remove returns the delta that removes the fact at k.
func Remove(k Key) *pb.Delta { return &pb.Delta{Op: &pb.Delta_Remove{Remove: k.Proto()}} }

// Target returns the key that d is about.
func Target(d *pb.Delta) Key {
	if f := d.GetPut(); f != nil {
		return KeyOf(f)
	}
	return FromProto(d.GetRemove())
}

// Controller returns the owner that controls f, or nil.
func Controller(f *pb.Fact) *pb.Owner {
	for _, owner := range f.GetOwners() {
		if owner.GetController() {
			return owner
		}
	}
	return nil
}

// Finished reports whether a pod has stopped for good, and so uses no capacity.
func Finished(pod *pb.Pod) bool {
	return pod.GetPhase() == pb.PodPhase_POD_PHASE_SUCCEEDED || pod.GetPhase() == pb.PodPhase_POD_PHASE_FAILED
}

// Ready reports whether a node's Ready condition is True.
func Ready(node *pb.Node) bool {
	return slices.ContainsFunc(node.GetConditions(), func(c *pb.NodeCondition) bool {
		return c.Type == "Ready" && c.Status == "True"
	})
}

// Members returns the nodes and HyperNodes that a HyperNode's spec selects by name.
// A name that no object can have is left out.
func Members(spec *pb.HyperNodeSpec) (keys []Key) {
	for _, member := range spec.GetMembers() {
		key := Key{Kind: pb.Kind_KIND_NODE, Name: member.GetName()}
		if member.Type == pb.MemberType_MEMBER_TYPE_HYPER_NODE {
			key.Kind = pb.Kind_KIND_HYPER_NODE
		}
		if key.Name != "" && len(key.Name) <= 253 && !strings.ContainsRune(key.Name, 0) {
			keys = append(keys, key)
		}
	}
	return keys
}
