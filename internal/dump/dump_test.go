package dump

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/isoline-project/isoline/internal/fact"
)

const (
	yamlA = "apiVersion: v1\nkind: Node\nmetadata:\n  name: a\n  labels: {rack: r1}\n"
	yamlB = "apiVersion: v1\nkind: Node\nmetadata:\n  name: b\n  labels: {rack: r2}\n"
	jsonA = `{"apiVersion":"v1","kind":"Node","metadata":{"name":"a","labels":{"rack":"r1"}}}`
	jsonB = `{"apiVersion":"v1","kind":"Node","metadata":{"name":"b","labels":{"rack":"r2"}}}`
	clean = yamlA + "---\n" + yamlB
)

func TestEveryWayOfSavingReadsAlike(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(clean, "\n", "\r\n"))
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"documents":                             clean,
		"CRLF":                                  strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":                                    strings.ReplaceAll(clean, "\n", "\r"),
		"BOM":                                   "\uFEFF" + clean,
		"PowerShell's UTF-16":                   utf16,
		"blank documents":                       "---\n# comment\n---\n" + clean + "---\n",
		"YAML list":                             "apiVersion: v1\nkind: List\nitems:\n- " + jsonA + "\n- " + jsonB + "\n",
		"JSON list":                             `{"apiVersion":"v1","kind":"List","items":[` + jsonA + "," + jsonB + "]}",
		"JSON with BOM":                         "\uFEFF\n" + jsonA + jsonB,
		"JSON array":                            "[" + jsonA + ",\n" + jsonB + "]",
		"JSON documents":                        jsonA + "\n---\n" + jsonB,
		"flow style":                            "{apiVersion: v1, kind: Node, metadata: {name: a, labels: {rack: r1}}}\n---\n" + yamlB,
		"typed list":                            `{"apiVersion":"v1","kind":"NodeList","items":[{"metadata":{"name":"a","labels":{"rack":"r1"}}},` + jsonB + "]}",
		"aliases":                               "- {apiVersion: &v v1, kind: &k Node, metadata: {name: a, labels: &l {rack: r1}}}\n- {apiVersion: *v, kind: *k, metadata: {name: b, labels: {rack: r2}, annotations: *l}}",
		"labels that look like huge quantities": strings.ReplaceAll(clean, "{rack:", "{commit: '12e45678', id: '"+strings.Repeat("7", 200)+"', rack:"),
		"logs between lists":                    jsonA + "\n==== START logs for container c of pod a/b ====\n---\n{ no newline==== END logs for container c of pod a/b ====\n" + jsonB,
		"lists with no items":                   clean + "---\n{apiVersion: v1, kind: PodList, items: null}\n---\n{apiVersion: v1, kind: List, items: []}",
		"kinds with similar names":              clean + "---\n{apiVersion: kubeflow.org/v1, kind: MXJob, metadata: {name: j}}\n---\n{apiVersion: longhorn.io/v1beta2, kind: Node, metadata: {name: n1}}",
		"merged keys that are overridden":       "- &a " + jsonA + "\n- <<: *a\n  metadata: {name: b, labels: {rack: r2}}\n",
		"documents with end marks":              yamlA + "...\n---\n" + yamlB + "... # the end\n",
		"indented documents":                    "  " + strings.ReplaceAll(yamlA, "\n", "\n  ") + "\n---\n " + jsonB + " # b\n",
		"repeated object":                       clean + "---\n" + yamlA,
		"other kinds":                           clean + "---\n{apiVersion: v1, kind: Secret, metadata: {name: s}}\n---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: c}}",
	} {
		t.Run(name, func(t *testing.T) {
			var c Cluster
			if err := c.Read("f", strings.NewReader(text)); err != nil {
				t.Fatal(err)
			}
			var got []string
			for _, f := range c.Facts() {
				got = append(got, fact.KeyOf(f).String()+" "+f.Labels["rack"])
			}
			if diff := cmp.Diff([]string{"node/a r1", "node/b r2"}, got); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestBadFilesNameTheCause(t *testing.T) {
	for name, c := range map[string]struct{ text, want string }{
		"empty":                         {"# nothing\n", "f: the file is empty"},
		"binary":                        {"\x1f\x8b\x08\x00", "not text"},
		"a table":                       {"NAME STATUS\na Ready\n", "f: document 1: not a Kubernetes object"},
		"joined with no ---":            {yamlA + yamlB, "put a line with --- between them"},
		"a repeated key beside a merge": {yamlA + "a: &a {x: 1}\nb: {<<: *a, x: 2, x: 3}", `line 7: key "x" is repeated`},
		"flow style with no ---":        {"{apiVersion: v1, kind: Node, metadata: {name: a}}\n" + jsonB, "more text follows the object that begins on line 1"},
		"JSON lines after a comment":    {"# nodes\n" + jsonA + "\n" + jsonB, "more text follows the object that begins on line 2"},
		"JSON lines among documents":    {yamlA + "---\n" + jsonA + "\n" + jsonB, "f: document 2: more text follows the object that begins on line 7"},
		"an end mark for a ---":         {yamlA + "...\n" + yamlB, "more text follows"},
		"a first line that is indented": {"  apiVersion: v1\n  kind: Node\n  metadata: {name: a}\nspec: {unschedulable: true}\n", "more text follows"},
		"a fault in a later document":   {"---\n" + yamlA + "---\n---\n" + yamlB + "--- # c\na: b: c\n", "f: document 3: yaml: line 15: mapping values"},
		"a kind in the wrong group":     {"{apiVersion: apps/v1, kind: Pod, metadata: {name: a}}", "apps/v1 has no such kind; is v1 meant?"},
		"a CRD's kind with no group":    {"{apiVersion: v1, kind: HyperNode, metadata: {name: a}}", "is topology.volcano.sh/v1alpha1 meant?"},
		"an error from the API server":  {`{"kind":"Status","apiVersion":"v1","metadata":{},"status":"Failure","message":"pods is forbidden"}`, "an error from the API server: pods is forbidden"},
		"YAML list cut short":           {"apiVersion: v1\nitems:\n- " + jsonA + "\n", "field kind is missing"},
		"JSON cut short":                {jsonA + jsonB[:30], "f: document 2: the JSON is cut short"},
		"JSON typo":                     {jsonA + "\n{\"a\" 1}", "near line 2"},
		"number as a label":             {strings.Replace(clean, "r2", "2", 1), `f: document 2 (Node "b"): json: cannot unmarshal number into Go struct field ObjectMeta.metadata.labels`},
		"no name":                       {"{apiVersion: v1, kind: Node}", "metadata.name is missing"},
		"two versions":                  {clean + "---\n" + strings.Replace(yamlA, "r1", "r9", 1), "differs from the object of the same name at f: document 1"},
		"a long exponent":               {yamlA + "status: {allocatable: {cpu: '1e-999999999'}}", `(Node "a"): a quantity is out of range, probably "1e-999999999"`},
		"the same as a JSON number":     {`{"apiVersion":"v1","kind":"Node","metadata":{"name":"a"},"status":{"capacity":{"cpu":1E-999999999}}}`, "a quantity is out of range"},
		"the same after another fault":  {yamlA + "spec: {taints: 1}\nstatus: {capacity: {cpu: ' +.5e+999999999 '}}", "a quantity is out of range"},
		"a long quantity":               {yamlA + "status: {capacity: {cpu: '" + strings.Repeat("9", 1<<20) + "Ki'}}", "a quantity is out of range"},
		"aliases of a long scalar":      {yamlA + "a: &a " + strings.Repeat("x", 1<<20) + "\nb: [" + strings.Repeat("*a,", 200) + "]", "with its aliases expanded, the file is larger than the limit of 36 MiB"},
		"aliases in many documents":     {strings.Repeat(yamlA+"a: &a "+strings.Repeat("x", 1<<10)+"\nb: ["+strings.Repeat("*a,", 100)+"]\n---\n", 300), "with its aliases expanded"},
		"aliases of aliases":            {yamlA + "a: &a [" + strings.Repeat("x,", 999) + "]\nb: &b [" + strings.Repeat("*a,", 999) + "]\nc: [" + strings.Repeat("*b,", 999) + "]", "with its aliases expanded"},
		"an alias of itself":            {yamlA + "a: &a [*a]", "inside its own anchor"},
		"a list in lower case":          {"{apiVersion: v1, kind: list, items: [" + jsonA + "]}", `field kind: "list" has items`},
		"misspelt items":                {"{apiVersion: v1, kind: List, item: [" + jsonA + "]}", "field items of the List is missing"},
		"a misspelt typed list":         {"{apiVersion: v1, kind: NodesList, items: [{metadata: {name: a}}]}", "is Node meant?"},
		"a kind in lower case":          {"{apiVersion: v1, kind: pod, metadata: {name: a}}", "is Pod meant?"},
		"a kind in full-width letters":  {"{apiVersion: v1, kind: Ｎｏｄｅ, metadata: {name: a}}", "ASCII letters"},
		"a misspelt kind":               {"{apiVersion: v1, kind: Ndoe, metadata: {name: a}}", "is Node meant?"},
		"a Markdown fence":              {"```yaml\n" + yamlA + "```\n", "line 1 has a Markdown fence"},
		"tabs":                          {strings.Replace(yamlA, "  name", "\tname", 1), "line 4 has a tab in its indentation"},
		"a no-break space":              {strings.Replace(yamlA, ": ", ":\u00a0", 1), "line 1 has a no-break space"},
		"a comment in JSON":             {"// nodes\n{\n\"kind\": \"List\"}", "line 1 has a // comment"},
		"a time as Python writes it":    {yamlA + "  creationTimestamp: 2026-01-02 03:04:05+00:00", `the time "2026-01-02 03:04:05+00:00" is not in RFC 3339`},
		"deep lists":                    {strings.Repeat("[", 20) + jsonA + strings.Repeat("]", 20), "nested more than 8 deep"},
	} {
		t.Run(name, func(t *testing.T) {
			err := new(Cluster).Read("f", strings.NewReader(c.text))
			if err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}

func TestObjectsWithoutUIDsGetTheirOwn(t *testing.T) {
	const text = yamlA + `---
{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: a}}
---
{apiVersion: v1, kind: Pod, metadata: {name: a, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: a}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: a, namespace: ml, ownerReferences: [{apiVersion: v1, kind: Node, name: a}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: b, uid: given, ownerReferences: [{apiVersion: v1, kind: Pod, name: a, uid: gone}]}}
`
	var c Cluster
	for range 2 { // a repeated object is refused unless it gets the same UID
		if err := c.Read("f", strings.NewReader(text)); err != nil {
			t.Fatal(err)
		}
	}
	names := map[string]string{"gone": "nothing"} // by UID
	for _, f := range c.Facts() {
		if f.Uid == "" || names[f.Uid] != "" {
			t.Errorf("%s has the UID %q, which is not its own", fact.KeyOf(f), f.Uid)
		}
		names[f.Uid] = fact.KeyOf(f).String()
	}
	if names["given"] != "pod/default/b" {
		t.Error("a given UID was replaced")
	}
	owners := map[string]string{}
	for _, f := range c.Facts() {
		for _, owner := range f.Owners {
			owners[fact.KeyOf(f).String()] = names[owner.Uid]
		}
	}
	want := map[string]string{"pod/default/a": "replicaset/default/a", "pod/ml/a": "node/a", "pod/default/b": "nothing"}
	if diff := cmp.Diff(want, owners); diff != "" {
		t.Error(diff)
	}
}

func TestSizeLimit(t *testing.T) {
	var got error
	for _, err := range Objects("f", strings.NewReader(strings.Repeat("#", 1<<20+1)), 1<<20) {
		got = err
	}
	if got == nil || got.Error() != "f: larger than the limit of 1 MiB" {
		t.Errorf("got %v", got)
	}
}
