package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"k8s.io/client-go/util/jsonpath"
)

type format string

const (
	formatTable    format = "table"
	formatName     format = "name"
	formatJSON     format = "json"
	formatYAML     format = "yaml"
	formatJSONPath format = "jsonpath"
)

const wideTable = "wide"

// output is the flags that say how an answer is printed.
type output struct {
	format format
	// wide and noHeaders vary formatTable, and template is for formatJSONPath.
	wide, noHeaders bool
	template        *jsonpath.JSONPath
	// named is true for a command whose page has items, and so takes -o name.
	named bool
	// extra is the formats that the command prints by itself.
	extra []string
	// stream puts each JSON message on one line, and --- before each in YAML.
	stream bool
	// at is the time that the answer is about.
	at timeFlag
	// notEvaluated names what could not be read from a cluster. Every answer says so first.
	notEvaluated []string
}

func (o *output) String() string { return string(o.format) }
func (o *output) Type() string   { return "FORMAT" }

func (o *output) Set(value string) error {
	o.format, o.wide = format(value), value == wideTable
	switch name, template, _ := strings.Cut(value, "="); {
	case format(name) == formatJSONPath && template == "":
		return errors.New("give a template, as in -o jsonpath='{.nodes[*].name}'")
	case format(name) == formatJSONPath:
		o.format, o.template = formatJSONPath, jsonpath.New("template").AllowMissingKeys(true)
		return o.template.Parse(template)
	case o.wide:
		o.format = formatTable
	case !slices.Contains(o.formats(), value):
		return fmt.Errorf("choose %s", o.choices())
	}
	return nil
}

func (o *output) formats() []string {
	all := []string{string(formatTable), wideTable}
	if o.named {
		all = append(all, string(formatName))
	}
	return slices.Concat(all, o.extra, []string{string(formatJSON), string(formatYAML), string(formatJSONPath) + "="})
}

func (o *output) choices() string {
	all := o.formats()
	return strings.Join(all[:len(all)-1], ", ") + " or " + all[len(all)-1] + "TEMPLATE"
}

func (o *output) bind(cmd *cobra.Command) {
	o.format = formatTable
	cmd.Flags().VarP(o, "output", "o", o.choices())
	complete(cmd, "output", o.formats()...)
	if o.named {
		cmd.Flags().BoolVar(&o.noHeaders, "no-headers", false, "print only the rows of the table")
	}
}

// forPeople reports whether the whole page is printed. Otherwise its notices go to standard error.
func (o *output) forPeople() bool { return o.format == formatTable && !o.noHeaders }

// print writes a reply as protobuf JSON, in a format made from that, or through render.
func (o *output) print(cmd *cobra.Command, reply proto.Message, render func(*page)) error {
	p := o.newPage(time.Now())
	if len(o.notEvaluated) > 0 {
		notice := notEvaluatedLine(o.notEvaluated)
		if p.notices = append(p.notices, notice); !addNotEvaluated(reply, o.notEvaluated) {
			p.row(notice)
		}
	}
	if o.format == formatTable || o.format == formatName {
		render(p)
	}
	if !o.forPeople() {
		warn(cmd, p.notices...)
	}
	if o.format == formatTable || o.format == formatName {
		return writeLines(cmd.OutOrStdout(), o.lay(p))
	}
	return o.writeMessage(cmd.OutOrStdout(), reply)
}

func (o *output) newPage(now time.Time) *page { return &page{at: o.at, now: now, wide: o.wide} }

// lay returns the lines of a page that the format shows, each with its text.
func (o *output) lay(p *page) []line {
	switch {
	case o.format == formatName:
		return p.names()
	case o.noHeaders:
		return aligned(p.items())
	}
	return aligned(p.lines)
}

func writeLines(w io.Writer, lines []line) error {
	var text strings.Builder
	for _, l := range lines {
		text.WriteString(l.text + "\n")
	}
	_, err := io.WriteString(w, text.String())
	return err
}

func (o *output) writeMessage(w io.Writer, reply proto.Message) error {
	data, err := protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(reply)
	if err != nil {
		return err
	}
	return o.writeJSON(w, data)
}

func notEvaluatedLine(phrases []string) string {
	return "Not evaluated: " + strings.Join(phrases, "; ") + "."
}

// addNotEvaluated adds to the list of that name in a reply, and reports whether the reply has one.
func addNotEvaluated(reply proto.Message, phrases []string) bool {
	m := reply.ProtoReflect()
	field := m.Descriptor().Fields().ByName("not_evaluated")
	if field == nil {
		return false
	}
	for _, phrase := range phrases {
		m.Mutable(field).List().Append(protoreflect.ValueOfString(phrase))
	}
	return true
}

// warn prints lines on standard error.
func warn(cmd *cobra.Command, lines ...string) {
	for _, line := range lines {
		cmd.PrintErrln(printable(line))
	}
}
