package web

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// textForms describes the types that are written as text in JSON.
var textForms = map[protoreflect.FullName]string{
	"google.protobuf.Timestamp": `a time in RFC 3339, such as "2026-03-14T03:10:00Z"`,
	"google.protobuf.Duration":  `a duration in seconds, such as "300s"`,
}

// checkJSON finds what the transcoder would report as a fault of the server.
func checkJSON(body []byte, request proto.Message) error {
	err := protojson.Unmarshal(body, request)
	if err == nil {
		return nil
	}
	if err := checkTextForms(body, request.ProtoReflect()); err != nil {
		return err
	}
	reason := strings.TrimSpace(strings.TrimPrefix(err.Error(), "proto:"))
	return fmt.Errorf("the body is not a valid %s: %.500s", request.ProtoReflect().Descriptor().Name(), reason)
}

// checkTextForms names a request's first malformed time or duration, and its line if the body has several.
// It returns nil for any other fault.
func checkTextForms(body []byte, request protoreflect.Message) error {
	fields, decoder := request.Descriptor().Fields(), json.NewDecoder(bytes.NewReader(body))
	if open, _ := decoder.Token(); open != json.Delim('{') {
		return nil
	}
	for {
		token, _ := decoder.Token() // nil at a syntax error
		name, isName := token.(string)
		var value json.RawMessage
		if decoded := isName && decoder.Decode(&value) == nil; !decoded {
			return nil
		}
		field := cmp.Or(fields.ByJSONName(name), fields.ByTextName(name))
		if field == nil || field.Message() == nil || field.IsList() || string(value) == "null" {
			continue
		}
		form := textForms[field.Message().FullName()]
		if form == "" || protojson.Unmarshal(value, request.NewField(field).Message().Interface()) == nil {
			continue
		}
		if bytes.ContainsRune(bytes.TrimSpace(body), '\n') {
			name = fmt.Sprintf("line %d: %s", 1+bytes.Count(body[:decoder.InputOffset()], []byte("\n")), name)
		}
		return fmt.Errorf("%s: %.100s is not %s", name, value, form)
	}
}
