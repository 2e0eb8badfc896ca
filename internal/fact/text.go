package fact

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// Text returns s as valid UTF-8, which a protobuf string must be.
func Text(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

// Clip returns s as valid UTF-8 of at most limit bytes, ending in "..." if it was cut.
func Clip(s string, limit int) string {
	const more = "..."
	if s = Text(s); len(s) <= limit {
		return s
	}
	return strings.ToValidUTF8(s[:limit-len(more)], "") + more
}

// fixText passes every string in a message through [Text].
func fixText(m protoreflect.Message) {
	m.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.IsMap():
			fixed := m.NewField(field)
			for key, item := range value.Map().Range {
				fixed.Map().Set(fixValue(field.MapKey(), key.Value()).MapKey(), fixValue(field.MapValue(), item))
			}
			m.Set(field, fixed)
		case field.IsList():
			for i, list := 0, value.List(); i < list.Len(); i++ {
				list.Set(i, fixValue(field, list.Get(i)))
			}
		default:
			m.Set(field, fixValue(field, value))
		}
		return true
	})
}

func fixValue(field protoreflect.FieldDescriptor, value protoreflect.Value) protoreflect.Value {
	if field.Kind() == protoreflect.StringKind {
		return protoreflect.ValueOfString(Text(value.String()))
	}
	if field.Message() != nil {
		fixText(value.Message())
	}
	return value
}

// List joins names for a message, giving at most five and a count of the rest.
func List(names []string) string {
	const shown = 5
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}
