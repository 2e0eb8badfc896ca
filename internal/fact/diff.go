package fact

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// Describe says how the fact at key changed. Either fact may be nil.
func Describe(key Key, before, after *pb.Fact) *pb.Change {
	change := &pb.Change{Key: key.Proto(), Type: pb.ChangeType_CHANGE_TYPE_UPDATED}
	switch {
	case before == nil:
		change.Type = pb.ChangeType_CHANGE_TYPE_ADDED
	case after == nil:
		change.Type = pb.ChangeType_CHANGE_TYPE_REMOVED
	default:
		change.Fields = diffMessages("", before.ProtoReflect(), after.ProtoReflect())
	}
	return change
}

func diffMessages(prefix string, a, b protoreflect.Message) (changes []*pb.FieldChange) {
	_, top := a.Interface().(*pb.Fact)
	for i, fields := 0, a.Descriptor().Fields(); i < fields.Len(); i++ {
		field := fields.Get(i)
		x, y := a.Get(field), b.Get(field)
		if a.Has(field) == b.Has(field) && x.Equal(y) || top && (field.Number() == versionField || field.Name() == "generation") {
			continue
		}
		path := prefix + field.JSONName()
		switch {
		case field.IsMap():
			changes = append(changes, diffMaps(path, texts(field, x.Map()), texts(field, y.Map()))...)
		case field.IsList() && field.Message() == deviceDescriptor():
			changes = append(changes, diffDevices(path, x.List(), y.List())...)
		case field.IsList():
			changes = append(changes, diffLists(path, items(field, x.List()), items(field, y.List())))
		case top && field.ContainingOneof() != nil: // the kind already names the body
			changes = append(changes, diffMessages("", x.Message(), y.Message())...)
		case field.Message() != nil && a.Has(field) && b.Has(field) && field.Message().Name() != "Timestamp":
			changes = append(changes, diffMessages(path+".", x.Message(), y.Message())...)
		default:
			changes = append(changes, &pb.FieldChange{Path: path, Before: optional(a, field), After: optional(b, field)})
		}
	}
	return changes
}

func diffMaps(path string, a, b map[string]*string) (changes []*pb.FieldChange) {
	keys := maps.Clone(a)
	maps.Copy(keys, b)
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if x, y := a[key], b[key]; x == nil || y == nil || *x != *y {
			changes = append(changes, &pb.FieldChange{Path: path + "[" + key + "]", Before: x, After: y})
		}
	}
	return changes
}

func diffLists(path string, a, b []string) *pb.FieldChange {
	only := func(in, other []string) *string {
		other = slices.Sorted(slices.Values(other))
		rest := slices.DeleteFunc(slices.Clone(in), func(item string) bool {
			_, found := slices.BinarySearch(other, item)
			return found
		})
		if len(rest) == 0 {
			return nil
		}
		return new(strings.Join(rest, ", "))
	}
	change := &pb.FieldChange{Path: path, Before: only(a, b), After: only(b, a)}
	if change.Before == nil && change.After == nil { // only the order changed
		change.Before, change.After = new(strings.Join(a, ", ")), new(strings.Join(b, ", "))
	}
	return change
}

func optional(m protoreflect.Message, field protoreflect.FieldDescriptor) *string {
	if !m.Has(field) && (field.HasPresence() || field.Kind() == protoreflect.StringKind) {
		return nil
	}
	return new(render(field, m.Get(field)))
}

func texts(field protoreflect.FieldDescriptor, m protoreflect.Map) map[string]*string {
	out := make(map[string]*string, m.Len())
	for key, value := range m.Range {
		out[key.String()] = new(render(field.MapValue(), value))
	}
	return out
}

func items(field protoreflect.FieldDescriptor, list protoreflect.List) []string {
	out := make([]string, list.Len())
	for i := range out {
		out[i] = render(field, list.Get(i))
	}
	return out
}

// render gives one value as text that is the same in every run, unlike prototext.
func render(field protoreflect.FieldDescriptor, value protoreflect.Value) string {
	if enum := field.Enum(); enum != nil {
		if known := enum.Values().ByNumber(value.Enum()); known != nil {
			prefix := strings.TrimSuffix(string(enum.Values().Get(0).Name()), "UNSPECIFIED")
			return strings.ToLower(strings.TrimPrefix(string(known.Name()), prefix))
		}
	}
	if field.Message() == nil {
		return value.String()
	}
	switch m := value.Message().Interface().(type) {
	case *timestamppb.Timestamp:
		return m.AsTime().Format(time.RFC3339)
	case *pb.Taint:
		return Taint(m)
	case *pb.NodeCondition:
		if m.Silent {
			return m.Type + "=" + m.Status + " (silent)"
		}
		return m.Type + "=" + m.Status
	case *pb.DeviceAllocation:
		var devices []string
		for _, d := range m.Devices {
			devices = append(devices, d.Driver+"/"+d.Pool+"/"+d.Device)
		}
		return strings.Join(devices, ", ")
	case *pb.ClaimConsumer:
		return Consumer(m)
	case *pb.Member:
		if m.GetName() != "" {
			return m.GetName()
		}
	}
	var parts []string
	for _, c := range diffMessages("", value.Message().Type().Zero(), value.Message()) {
		parts = append(parts, c.Path+"="+c.GetAfter())
	}
	return "{" + strings.Join(parts, " ") + "}"
}

// Taint gives a taint as kubectl does.
func Taint(t *pb.Taint) string {
	if t.Value == "" {
		return t.Key + ":" + t.Effect
	}
	return fmt.Sprintf("%s=%s:%s", t.Key, t.Value, t.Effect)
}
