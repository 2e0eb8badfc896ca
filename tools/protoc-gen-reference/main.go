// Command protoc-gen-reference writes api-reference.md: the services that people and
// tools call, and the types that those reach, each with the comments of its .proto file.
package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"buf.build/gen/go/bufbuild/protovalidate/protocolbuffers/go/buf/validate"
	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/pluginpb"
)

const (
	apiPackage = "isoline.v1"
	// agentService is spoken only between Isoline's own processes.
	agentService = "AgentService"
)

const preface = `<!-- Generated from proto/ by hack/generate. Do not edit. -->

# API reference

The services of the package ` + "`isoline.v1`" + `, and their types. [API](api.md) says how to call them, and
[examples/client](../examples/client/main.go) does so from Go. In JSON, field names are in lowerCamelCase and 64-bit
numbers are strings. What watchers and writers speak is in [agent.proto](../proto/isoline/v1/agent.proto).
`

func main() {
	protogen.Options{}.Run(func(plugin *protogen.Plugin) error {
		plugin.SupportedFeatures = uint64(pluginpb.CodeGeneratorResponse_FEATURE_PROTO3_OPTIONAL)
		var services []*protogen.Service
		for _, file := range plugin.Files {
			for _, service := range file.Services {
				if file.Desc.Package() == apiPackage && service.Desc.Name() != agentService {
					services = append(services, service)
				}
			}
		}
		slices.SortFunc(services, func(a, b *protogen.Service) int { return cmp.Compare(a.GoName, b.GoName) })

		r := reference{plugin.NewGeneratedFile("api-reference.md", ""), map[string]*protogen.Message{}, map[string]*protogen.Enum{}}
		r.P(preface)
		r.P("| Service | Methods |\n|---|---|")
		for _, service := range services {
			var methods []string
			for _, method := range service.Methods {
				methods = append(methods, method.GoName)
			}
			r.row(link(service.Desc), strings.Join(methods, ", "))
		}
		for _, service := range services {
			r.service(service)
		}
		r.P("\n## Messages")
		for _, name := range slices.Sorted(maps.Keys(r.messages)) {
			r.message(r.messages[name])
		}
		r.P("\n## Enums")
		for _, name := range slices.Sorted(maps.Keys(r.enums)) {
			r.enum(r.enums[name])
		}
		return nil
	})
}

// reference is the page, with the types that it has to describe.
type reference struct {
	*protogen.GeneratedFile
	messages map[string]*protogen.Message
	enums    map[string]*protogen.Enum
}

func (r reference) reach(message *protogen.Message) {
	if !own(message.Desc) || r.messages[name(message.Desc)] != nil {
		return
	}
	if !message.Desc.IsMapEntry() {
		r.messages[name(message.Desc)] = message
	}
	for _, field := range message.Fields {
		if field.Message != nil {
			r.reach(field.Message)
		} else if field.Enum != nil && own(field.Enum.Desc) {
			r.enums[name(field.Enum.Desc)] = field.Enum
		}
	}
}

func (r reference) service(service *protogen.Service) {
	r.heading("##", service.Desc, service.Comments)
	r.P("\n| Method | Request | Response | |\n|---|---|---|---|")
	for _, method := range service.Methods {
		r.reach(method.Input)
		r.reach(method.Output)
		response := link(method.Output.Desc)
		if method.Desc.IsStreamingServer() {
			response = "stream of " + response
		}
		r.row("`"+method.GoName+"`", link(method.Input.Desc), response, sentence(method.Comments))
	}
}

func (r reference) message(message *protogen.Message) {
	r.heading("###", message.Desc, message.Comments)
	if len(message.Fields) > 0 {
		r.P("\n| Field | Type | |\n|---|---|---|")
	}
	for _, field := range message.Fields {
		r.row("`"+string(field.Desc.Name())+"`", typeOf(field.Desc), strings.TrimSpace(sentence(field.Comments)+limits(field.Desc)))
	}
}

func (r reference) enum(enum *protogen.Enum) {
	r.heading("###", enum.Desc, enum.Comments)
	r.P("\n| Value | |\n|---|---|")
	for _, value := range enum.Values {
		if text := sentence(value.Comments); text != "" || value.Desc.Number() != 0 {
			r.row("`"+string(value.Desc.Name())+"`", text)
		}
	}
}

func (r reference) heading(level string, d protoreflect.Descriptor, comments protogen.CommentSet) {
	r.P("\n", level, " ", name(d))
	// Nothing is learnt from "X is the input of Y".
	if text := prose(comments); text != "" && (strings.Contains(text, "\n") || !strings.Contains(text, " is the input of ") && !strings.Contains(text, " is the output of ")) {
		r.P("\n", text)
	}
}

func (r reference) row(cells ...string) { r.P("| ", strings.Join(cells, " | "), " |") }

func own(d protoreflect.Descriptor) bool { return d.ParentFile().Package() == apiPackage }

func name(d protoreflect.Descriptor) string {
	return strings.TrimPrefix(string(d.FullName()), apiPackage+".")
}

func link(d protoreflect.Descriptor) string {
	if !own(d) {
		return string(d.Name())
	}
	return fmt.Sprintf("[%s](#%s)", name(d), strings.ToLower(strings.ReplaceAll(name(d), ".", "")))
}

func typeOf(field protoreflect.FieldDescriptor) string {
	text := field.Kind().String()
	switch {
	case field.IsMap():
		return "map of " + typeOf(field.MapKey()) + " to " + typeOf(field.MapValue())
	case field.Message() != nil:
		text = link(field.Message())
	case field.Enum() != nil:
		text = link(field.Enum())
	}
	switch {
	case field.IsList():
		return "list of " + text
	case field.HasOptionalKeyword():
		return "optional " + text
	case field.ContainingOneof() != nil:
		return fmt.Sprintf("%s, one of `%s`", text, field.ContainingOneof().Name())
	}
	return text
}

// limits puts the common validation rules in words.
func limits(field protoreflect.FieldDescriptor) (text string) {
	rules, _ := proto.GetExtension(field.Options(), validate.E_Field).(*validate.FieldRules)
	if rules.GetRequired() || rules.GetString().GetMinBytes() > 0 && field.ContainingOneof() == nil {
		text = " Required."
	}
	if n := rules.GetString().GetMaxBytes(); n > 0 {
		text += fmt.Sprintf(" Up to %d bytes.", n)
	}
	if n := rules.GetRepeated().GetMaxItems(); n > 0 {
		text += fmt.Sprintf(" Up to %d items.", n)
	}
	if n := rules.GetUint32().GetLte(); n > 0 {
		text += fmt.Sprintf(" Up to %d.", n)
	}
	return text
}

var markdown = strings.NewReplacer("\n ", "\n", "|", `\|`, "<", `\<`)

func prose(comments protogen.CommentSet) string {
	return strings.TrimSpace(markdown.Replace(string(comments.Leading + comments.Trailing)))
}

// sentence is prose on one line, for a table.
func sentence(comments protogen.CommentSet) string {
	return strings.Join(strings.Fields(prose(comments)), " ")
}
