package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"

	"go.yaml.in/yaml/v3"
	kjson "k8s.io/apimachinery/pkg/util/json"
)

// writeJSON writes a JSON value in the chosen format. No format lets a control character
// or a bidirectional override reach the terminal.
func (o *output) writeJSON(w io.Writer, data []byte) (err error) {
	var text bytes.Buffer
	escape, kept := jsonEscape, "\n"
	switch {
	case o.format == formatYAML:
		if escape = goEscape; o.stream {
			text.WriteString("---\n")
		}
		err = writeYAML(&text, data)
	case o.format == formatJSONPath:
		escape, kept = goEscape, "\n\t"
		err = o.applyTemplate(&text, data)
	case o.stream: // protojson's spacing varies on purpose
		err = json.Compact(&text, data)
		text.WriteByte('\n')
	default:
		err = json.Indent(&text, data, "", "  ")
		text.WriteByte('\n')
	}
	if err == nil {
		_, err = io.WriteString(w, escaped(text.String(), kept, escape))
	}
	return err
}

func (o *output) applyTemplate(w io.Writer, data []byte) error {
	var value any
	if err := kjson.Unmarshal(data, &value); err != nil {
		return err
	}
	if err := o.template.Execute(w, value); err != nil {
		return fmt.Errorf("-o jsonpath: %w", err)
	}
	return nil
}

// writeYAML puts each string that has a character to escape in double quotes, where YAML takes Go's escapes.
func writeYAML(w io.Writer, data []byte) error {
	var (
		value any
		root  yaml.Node
	)
	if err := kjson.Unmarshal(data, &value); err != nil {
		return err
	}
	if err := root.Encode(value); err != nil {
		return err
	}
	quoteUnprintable(&root)
	encoder := yaml.NewEncoder(w)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if err := encoder.Encode(&root); err != nil {
		return err
	}
	return encoder.Close()
}

func quoteUnprintable(node *yaml.Node) {
	if strings.ContainsFunc(node.Value, func(r rune) bool { return !unicode.IsGraphic(r) }) {
		node.Style = yaml.DoubleQuotedStyle
	}
	for _, child := range node.Content {
		quoteUnprintable(child)
	}
}

// printable spells out the characters that are not plain text.
func printable(s string) string { return escaped(s, "", goEscape) }

// escaped replaces the characters that are neither graphic nor kept.
func escaped(s, kept string, escape func(rune) string) string {
	var out strings.Builder
	for _, r := range s {
		if unicode.IsGraphic(r) || strings.ContainsRune(kept, r) {
			out.WriteRune(r)
		} else {
			out.WriteString(escape(r))
		}
	}
	return out.String()
}

func goEscape(r rune) string { return strings.Trim(strconv.QuoteRune(r), "'") }

func jsonEscape(r rune) (text string) {
	for _, unit := range utf16.AppendRune(nil, r) {
		text += fmt.Sprintf(`\u%04x`, unit)
	}
	return text
}
