package dump

import (
	"strings"
	"testing"
)

func TestAnUnrenderedTemplateIsNamedWithItsLine(t *testing.T) {
	const (
		head   = "apiVersion: batch/v1\nkind: Job\nmetadata: {name: j}\n"
		quoted = "note: '{{ a }}' # {{ b }}\nscript: |\n  {{ c }}\n"
	)
	for name, c := range map[string]struct{ text, want string }{
		"a value":                  {head + "spec:\n  parallelism: {{ .Values.n }}\n", `line 5: "{{ .Values.n }}" is part of a template`},
		"part of a value":          {head + "spec:\n  name: {{ .Release.Name }}-x\n  n: {{ .Values.n }}", `line 5: "{{ .Release.Name }}"`},
		"a condition":              {"{{- if .Values.on }}\n" + head + "{{- end }}\n", `line 1: "{{- if .Values.on }}"`},
		"an included block":        {head + "labels:\n  a: b\n  {{- include \"labels\" . | nindent 2 }}\nspec: {}\n", `line 6: "{{- include`},
		"in flow style":            {head + "spec: {\n  parallelism: {{ n }},\n}\n", `line 5: "{{ n }}"`},
		"in a later document":      {head + "---\r\n" + head + "spec: {{ .Values.spec }}", `document 2: line 8: "{{ .Values.spec }}"`},
		"after harmless ones":      {head + quoted + "name: {{ d }}-x\n", `line 7: "{{ d }}"`},
		"harmless, before a fault": {head + quoted + "a: b: c\n", "mapping values are not allowed"},
		"harmless, after a fault":  {head + "a: b: c\n" + quoted, "mapping values are not allowed"},
		"a list as a key":          {head + "[a]: b\n", "line 4: a key must be text"},
		"harmless":                 {head + quoted, ""},
	} {
		t.Run(name, func(t *testing.T) {
			got := ""
			for _, err := range Objects("f", strings.NewReader(c.text), 1<<20) {
				if err != nil {
					got = err.Error()
				}
			}
			if !strings.Contains(got, c.want) || c.want == "" && got != "" {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
