package rpc

import (
	"sync"

	"buf.build/gen/go/bufbuild/protovalidate/protocolbuffers/go/buf/validate"
	"buf.build/go/protovalidate"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// streamValidator gives the verdicts of [protovalidate.GlobalValidator]. That one walks through every message
// inside a fact, though almost none has a rule. This one leaves those out, which makes a batch much quicker to check.
type streamValidator struct{}

func (streamValidator) Validate(message proto.Message, options ...protovalidate.ValidationOption) error {
	skipped := factFieldsWithoutRules()
	return protovalidate.Validate(message, append(options, protovalidate.WithFilter(protovalidate.FilterFunc(
		func(_ protoreflect.Message, d protoreflect.Descriptor) bool {
			field, ok := d.(protoreflect.FieldDescriptor)
			return !ok || skipped[field.Number()] != field
		})))...)
}

// factFieldsWithoutRules is by field number.
var factFieldsWithoutRules = sync.OnceValue(func() map[protoreflect.FieldNumber]protoreflect.FieldDescriptor {
	found, fields := map[protoreflect.FieldNumber]protoreflect.FieldDescriptor{}, new(pb.Fact).ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		if field := fields.Get(i); !hasRules(field, map[protoreflect.FullName]bool{}) {
			found[field.Number()] = field
		}
	}
	return found
})

// hasRules reports whether a rule applies to a field, or to anything inside it. Seen has the messages that were looked into.
func hasRules(field protoreflect.FieldDescriptor, seen map[protoreflect.FullName]bool) bool {
	if oneof := field.ContainingOneof(); proto.HasExtension(field.Options(), validate.E_Field) || oneof != nil && proto.HasExtension(oneof.Options(), validate.E_Oneof) {
		return true
	}
	message := field.Message()
	if message == nil || seen[message.FullName()] {
		return false
	}
	seen[message.FullName()] = true
	for i := range message.Fields().Len() {
		if hasRules(message.Fields().Get(i), seen) {
			return true
		}
	}
	return proto.HasExtension(message.Options(), validate.E_Message)
}
