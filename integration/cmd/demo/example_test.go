package main

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

// An example is one command in a console block, with the output that the page shows for it.
type example struct {
	command, output string
	start, end      int // of the output, as byte offsets in the page
}

func findExamples(page string) []example {
	var examples []example
	inBlock, offset := false, 0
	for line := range strings.Lines(page) {
		offset += len(line)
		switch {
		case strings.HasPrefix(line, "```"):
			inBlock = line == "```console\n"
		case inBlock && strings.HasPrefix(line, "$ "):
			examples = append(examples, example{command: strings.TrimSpace(line[2:]), start: offset, end: offset})
		case inBlock:
			last := &examples[len(examples)-1]
			last.output, last.end = last.output+line, offset
		}
	}
	return examples
}

// varying matches what differs from one run of the demo to another.
var varying = regexp.MustCompile(strings.Join([]string{
	`\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)`, // a time
	`\b(\d+[smh])+\b`,                          // an age
	`revision \d+`,
	`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`, // a UID
	`deleted( from \w+ namespace)?`,             // kubectl says the rest since 1.34
	`[\d.]+ GPU-hours`,
	`\b[0-9a-f]{16,32}\b`,                 // the id of a plan or a trace
	`-[bcdfghjklmnpqrstvwxz2456789]{5}\b`, // the end of a generated name
}, "|"))

// nodeList matches the nodes of a Job's pods, whose order follows the pods' generated names.
var nodeList = regexp.MustCompile(`b\d-r\d-n\d+(, b\d-r\d-n\d+)+`)

// normalize hides what varies, and the width of columns, which depends on it.
func normalize(line string) string {
	line = nodeList.ReplaceAllStringFunc(line, func(list string) string {
		return strings.Join(slices.Sorted(strings.SplitSeq(list, ", ")), ", ")
	})
	return strings.Join(strings.Fields(varying.ReplaceAllString(line, "*")), " ")
}

// matches reports whether the page shows this output. A line of "..." stands for any lines.
func (e example) matches(output string) bool {
	var pattern, got strings.Builder
	for line := range strings.Lines(e.output) {
		if line = normalize(line); line == "..." {
			pattern.WriteString(`(.*\n)*`)
		} else {
			pattern.WriteString(regexp.QuoteMeta(line) + `\n`)
		}
	}
	for line := range strings.Lines(output) {
		got.WriteString(normalize(line) + "\n")
	}
	return regexp.MustCompile("^" + pattern.String() + "$").MatchString(got.String())
}

func TestExamplesAllowOnlyWhatVaries(t *testing.T) {
	examples := findExamples("```sh\n$ not run\n```\n```console\n$ isoline gangs\nAt revision 7\ntrain-0-x7k2p  rack-1  8/8  5s\n...\nEnd\n```\n")
	if len(examples) != 1 || examples[0].command != "isoline gangs" {
		t.Fatalf("found %+v", examples)
	}
	for output, want := range map[string]bool{
		"At revision 12\ntrain-0-bb2zq rack-1 8/8 1m5s\nmore\nlines\nEnd\n": true,
		"At revision 7\ntrain-0-x7k2p rack-1 8/8 5s\nEnd\n":                 true,
		"At revision 7\ntrain-0-x7k2p rack-2 8/8 5s\nEnd\n":                 false,
		"At revision 7\ntrain-0-x7k2p rack-1 7/8 5s\nEnd\n":                 false,
		"At revision 7\ntrain-0-x7k2p rack-1 8/8 5s\nEnd\nWarning\n":        false,
		"Warning\nAt revision 7\ntrain-0-x7k2p rack-1 8/8 5s\nEnd\n":        false,
		"": false,
	} {
		if got := examples[0].matches(output); got != want {
			t.Errorf("matches(%q) = %t", output, got)
		}
	}
}
