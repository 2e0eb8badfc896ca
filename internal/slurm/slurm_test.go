package slurm

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/isoline-project/isoline/internal/test/proptest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func TestMain(m *testing.M) {
	proptest.Seed(300)
	m.Run()
}

const treeForm = `SwitchName=top Switches=tor[1-2] # children come later
SwitchName=tor1 Nodes=gpu[001-002,009] LinkSpeed=400
SwitchName=tor2 Nodes=gpu005,login1
`

const yamlForm = `# the same
---
- topology: other
  flat: true
- topology: main
  cluster_default: true
  tree:
    switches:
      - switch: top
        children: tor[1-2]
      - switch: tor1
        nodes: gpu[001-002,009]
      - switch: tor2
        nodes: gpu005,login1
`

var treeDomains = []string{"tor1 [gpu001 gpu002 gpu009]", "tor2 [gpu005 login1]", "top [tor1 tor2]"}

func describe(f *pb.Fabric) (lines []string) {
	for _, d := range f.Domains {
		lines = append(lines, strings.TrimSpace(fmt.Sprint(d.Name, " ", slices.Concat(d.Children, d.Hosts), " ", d.Level)))
	}
	return append(lines, f.Warnings...)
}

var goodFiles = []struct {
	name, text string
	want       []string
}{
	{"a tree", treeForm, treeDomains},
	{"CRLF and a byte order mark", "\uFEFF" + strings.ReplaceAll(treeForm, "\n", "\r\n"), treeDomains},
	{"CR alone", strings.ReplaceAll(treeForm, "\n", "\r"), treeDomains},
	{"any case, spacing, quotes and order", "\n\tswitchname = tor2\u00a0NODES= \"GPU005,login1,\"\nSwitchName=tor1 \\ # more\n Nodes=gpu[001-002],\\\n  gpu009,gpu001\nSwitchName=top Switches=tor2,tor1", treeDomains},
	{"the lower bound sets the padding", "SwitchName=s Nodes=a[8-10],b[08-10],c[098-100]", []string{"s [a10 a8 a9 b08 b09 b10 c098 c099 c100]"}},
	{"several brackets and a suffix", "SwitchName=s Nodes=r[1-2]n[1,3].dc", []string{"s [r1n1.dc r1n3.dc r2n1.dc r2n3.dc]"}},
	{"two lines for two kinds of child", "SwitchName=a Switches=b\nSwitchName=a Nodes=x\nSwitchName=b Nodes=y", []string{"b [y]", "a [b x]"}},
	{"no-topology is not a domain", "SwitchName=top Switches=a,no-topology\nSwitchName=a Nodes=x\nSwitchName=no-topology Nodes=y", []string{"a [x]", "top [a]"}},
	{"a node may be on two leaves", "SwitchName=a Nodes=x\nSwitchName=b Nodes=x,y", []string{"a [x]", "b [x y]"}},
	{"redundant spines count as one", "SwitchName=core Switches=s[1-2]\nSwitchName=s2 Switches=l[1-2]\nSwitchName=s1 Switches=l[1-2]\nSwitchName=l1 Nodes=x\nSwitchName=l2 Nodes=y",
		[]string{"l1 [x]", "l2 [y]", "s1 [l1 l2]", "core [s1]"}},
	{"other second parents are named", "SwitchName=s2 Switches=l[1-2]\nSwitchName=s1 Switches=l1\nSwitchName=l1 Nodes=x\nSwitchName=l2 Nodes=y",
		[]string{"l1 [x]", "l2 [y]", "s1 [l1]", "s2 [l2]", "switch l1 is under both s1 and s2; it stays under s1"}},
	{"blocks without sizes double the first one's", "BlockName=b Nodes=x[1-2]\nBlockName=a Nodes=y\nBlockName=c Nodes=z",
		[]string{"b [x1 x2] block", "a [y] block", "c [z] block", "block-4-1 [b a] block-4", "block-4-2 [c] block-4", "block-8-1 [block-4-1 block-4-2] block-8"}},
	{"one block without sizes stands alone", "BlockName=b Nodes=x", []string{"b [x] block"}},
	{"a tree in topology.yaml", yamlForm, treeDomains},
	{"blocks in topology.yaml", "- topology: only\n  block:\n    block_sizes: [1, 2]\n    blocks: [{block: 1, nodes: x}, {block: pad}]", []string{"1 [x] block", "block-2-1 [1] block-2"}},
	{"blocks group in the file's order, padding included", "BlockName=z Nodes=n[1-2]\nBlockName=pad\nBlockName=b Nodes=n[3-4]\nBlockName=a Nodes=n5\nBlockName=c Nodes=n6\nBlockSizes=2,4,16",
		[]string{"z [n1 n2] block", "b [n3 n4] block", "a [n5] block", "c [n6] block",
			"block-4-1 [z] block-4", "block-4-2 [b a] block-4", "block-4-3 [c] block-4", "block-16-1 [block-4-1 block-4-2 block-4-3] block-16"}},
	{"a group avoids a block's name", "BlockName=block-2-1 Nodes=x\nBlockSizes=1,2", []string{"block-2-1 [x] block", "block-2-1_ [block-2-1] block-2"}},
}

func TestParse(t *testing.T) {
	for _, c := range goodFiles {
		t.Run(c.name, func(t *testing.T) {
			f, err := Parse(strings.NewReader(c.text))
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(c.want, describe(f)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestDefaultSizesSpanSixteenBlocksAtMost(t *testing.T) {
	var text strings.Builder
	for i := range 40 {
		fmt.Fprintf(&text, "BlockName=b%d Nodes=n%[1]d-[1-18]\n", i)
	}
	f, err := Parse(strings.NewReader(text.String()))
	if err != nil {
		t.Fatal(err)
	}
	if last := f.Domains[len(f.Domains)-1].Name; last != "block-288-3" {
		t.Errorf("the last of the widest domains is %s", last)
	}
}

func TestParseUTF16(t *testing.T) {
	text, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(treeForm)
	if f, err := Parse(strings.NewReader(text)); err != nil || !slices.Equal(describe(f), treeDomains) {
		t.Errorf("got %v, %v", f, err)
	}
}

var badFiles = map[string]string{
	"":                             "puts no node",
	"# nothing\nBlockName=a":       "puts no node",
	"a\x00b":                       "not text",
	"Include /etc/slurm/more.conf": "line 1: the Include directive",
	"- topology: default":          `topology "default" of this topology.yaml must have either tree.switches or block.blocks`,
	"- topology: a\n- topology: b": "none of the 2 topologies in this topology.yaml has cluster_default",
	"---\ntopology: a":             "line 2: not as in Slurm's topology.yaml",
	"- tree:\n    switches:\n    - {switch: a, node: x}": `line 3: a switch has no key "node"`,
	"- tree: {switches: [{switch: a, nodes: [x]}]}":      "a host list such as gpu[01-08]",
	"RingName=a Nodes=x":                                 "a ring is not read",
	"\nNodeName=a":                                       `line 2: a record begins with SwitchName, BlockName or BlockSizes, not "NodeName"`,
	"SwitchName=a Nodes=x, y":                            `"y" is not of the form Key=Value; a list may hold no spaces`,
	"SwitchName=a Node=x":                                `but no "Node"`,
	"BlockName=a Switches=x":                             `a block has Nodes, but no "Switches"`,
	"SwitchName=a":                                       "neither Nodes nor Switches",
	"SwitchName= Nodes=x":                                "the name is missing",
	"SwitchName=a Nodes=x SwitchName=b":                  `"SwitchName" is given twice`,
	"SwitchName=a Nodes=x;y":                             "cannot hold ';'",
	"SwitchName=a\x1b Nodes=x":                           `cannot hold '\x1b'`,
	"SwitchName=a Nodes=x[1-2":                           "not closed",
	"SwitchName=a Nodes=x1-2]":                           "cannot hold ']'",
	"SwitchName=a Nodes=x[]":                             "is not a number",
	"SwitchName=a Nodes=x[1–4]":                          "is not a number",
	"SwitchName=a Nodes=x[1-[2]]":                        "is not a number",
	"SwitchName=a Nodes=x[4-1]":                          "4-1 runs backward",
	"SwitchName=a Switches=b":                            "line 1: switch a has the child b, which no line defines",
	"SwitchName=a Switches=a":                            "switch a is under itself",
	"SwitchName=a Nodes=x\nBlockSizes=2":                 "line 2: switches and blocks",
	"BlockName=a Nodes=x\nBlockName=a":                   "line 2: a is already defined on line 1",
	"BlockSizes=2\nBlockSizes=4":                         "must be given once",
	"BlockSizes=0":                                       "not a positive whole number",
	"BlockSizes=18,54":                                   "54 is not 18 times 2, 4, 8",
	"SwitchName=a Nodes=x[0-10000]":                      "10001 members, more than the limit of 10000",
	"SwitchName=a Nodes=x[0-99999999999]":                "limit of 500000 names",
	"SwitchName=a Nodes=[0-999][0-999][0-9]":             "limit of 500000 names",

	"SwitchName=a Nodes=x\nSwitchName=a Nodes=y":       "line 2: a is already defined on line 1",
	"SwitchName=a Switches=b\nSwitchName=b Switches=a": "under itself",
	"BlockName=a Nodes=x\nBlockName=b Nodes=X":         "line 2: node x is already in block a",
}

func TestMistakesAreNamed(t *testing.T) {
	refused := func(r io.Reader, want string) {
		t.Helper()
		if _, err := Parse(r); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	for text, want := range badFiles {
		refused(strings.NewReader(text), want)
	}
	lines := func(n int, format string) io.Reader {
		var text strings.Builder
		for i := range n {
			fmt.Fprintf(&text, format+"\n", i+1, i)
		}
		return strings.NewReader(text.String())
	}
	refused(strings.NewReader(strings.Repeat("#", MaxBytes+1)), "limit of 4 MiB")
	refused(strings.NewReader("SwitchName=a Nodes="+strings.Repeat("x", 254)), "limit of 253 bytes")
	refused(strings.NewReader("SwitchName=a Nodes="+strings.Repeat("x", 200)+"[1-99999]"), "16 MiB")
	refused(lines(20_001, "BlockName=b%d Nodes=n%d"), "limit of 20000 switches or blocks")
	refused(io.MultiReader(strings.NewReader("SwitchName=s0 Nodes=x\n"), lines(16, "SwitchName=s%d Switches=s%d")), "limit of 16 tiers")
}

func TestCompressedListsExpandToTheSameNames(t *testing.T) {
	if got := compress([]string{"n10", "n9", "gpu002", "gpu001", "gpu004", "login", "r1.dc", "r2.dc"}); got != "gpu[001-002,004],login,n[9-10],r[1-2].dc" {
		t.Errorf("got %s", got)
	}
	rapid.Check(t, func(t *rapid.T) {
		names := rapid.SliceOf(rapid.StringMatching(`(n|r1-)(0{0,2}[19]?[0189]|9{17,20})?(\.x)?`)).Draw(t, "names")
		got, err := newBudget().expand(compress(names))
		if slices.Sort(got); err != nil || !slices.Equal(got, set(names)) {
			t.Fatalf("%s gives %v, %v", compress(names), got, err)
		}
	})
}

// asTree gives the answer to a query on a cluster whose nodes are a fabric's hosts.
func asTree(f *pb.Fabric) *pb.Tree {
	tree, parents := &pb.Tree{SlurmBlocks: f.Blocks}, map[string]string{}
	for i, d := range slices.Backward(f.Domains) {
		name := fmt.Sprint("hypernode-", i)
		for _, child := range d.Children {
			parents[child] = name
		}
		tree.Domains = append(tree.Domains, &pb.Domain{
			Name: name, Value: d.Name, Source: "slurm", Parent: parents[d.Name], Nodes: d.Hosts, Usage: &pb.Usage{Nodes: 1},
		})
	}
	return tree
}

// shape describes a fabric without the names of its domains, and fails if it is not a forest.
func shape(t interface{ Fatalf(string, ...any) }, f *pb.Fabric) (roots []string) {
	orphans, seen := map[string]string{}, map[string]bool{}
	for _, d := range f.Domains {
		parts := slices.Clone(d.Hosts)
		for _, child := range d.Children {
			if orphans[child] == "" {
				t.Fatalf("%s has the child %s, which is missing or has another parent", d.Name, child)
			}
			parts = append(parts, orphans[child])
			delete(orphans, child)
		}
		if seen[d.Name] || len(parts) == 0 {
			t.Fatalf("%s is repeated or empty", d.Name)
		}
		slices.Sort(parts)
		seen[d.Name], orphans[d.Name] = true, fmt.Sprint(d.Level, parts)
	}
	for _, root := range orphans {
		roots = append(roots, root)
	}
	slices.Sort(roots)
	return roots
}

// FuzzParse checks that whatever is accepted is a forest, and is written so that it reads back equal.
func FuzzParse(f *testing.F) {
	for _, c := range goodFiles {
		f.Add(c.text)
	}
	for text := range badFiles {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		first, err := Parse(strings.NewReader(text))
		if err != nil {
			return
		}
		written, err := Format(asTree(first))
		if err != nil {
			t.Fatal(err)
		}
		second, err := Parse(strings.NewReader(written))
		if err != nil {
			t.Fatalf("%v in:\n%s", err, written)
		}
		if !slices.Equal(shape(t, first), shape(t, second)) || first.Blocks != nil && !proto.Equal(first, second) {
			t.Fatalf("%v reads back as %v from:\n%s", first, second, written)
		}
	})
}

func TestAnyTreeReadsBackEqual(t *testing.T) {
	values := rapid.SampledFrom([]string{"r1", "r2", "R1", "", "a b", "x[1]", noTopology, "r1" + ownNodes, "hypernode-0", "é", strings.Repeat("x", 60), strings.Repeat("y", 65)})
	rapid.Check(t, func(t *rapid.T) {
		want := &pb.Fabric{}
		var orphans []string
		for i := range rapid.IntRange(1, 8).Draw(t, "domains") {
			n := rapid.IntRange(0, len(orphans)).Draw(t, "children")
			d := &pb.FabricDomain{Name: fmt.Sprint(i), Children: orphans[:n]}
			d.Hosts = set(rapid.SliceOfN(rapid.StringMatching(`n0?[0-3]`), 1-min(n, 1), 3).Draw(t, "hosts"))
			orphans, want.Domains = append(slices.Clone(orphans[n:]), d.Name), append(want.Domains, d)
		}
		tree := asTree(want)
		tree.UnplacedNodes = []string{"spare"}
		for _, d := range tree.Domains {
			d.Value = values.Draw(t, "value")
			d.Path = values.Draw(t, "parent") + "/" + d.Value
		}
		tree.Domains = append(tree.Domains, &pb.Domain{Name: "without-nodes", Value: "r9", Parent: tree.Domains[0].Name})

		written, err := Format(tree)
		if err != nil {
			t.Fatal(err)
		}
		got, err := Parse(strings.NewReader(written))
		if err != nil || !slices.Equal(shape(t, want), shape(t, got)) {
			t.Fatalf("%v reads back as %v, %v from:\n%s", want, got, err, written)
		}
		// Slurm itself wants one line for each switch, and names of at most 64 characters.
		var names []string
		for line := range strings.Lines(written) {
			name := strings.TrimPrefix(strings.Fields(line)[0], "SwitchName=")
			if names = append(names, name); len(name) > 64 {
				t.Fatalf("Slurm would refuse a name in:\n%s", written)
			}
		}
		if n := len(names); len(set(names)) != n {
			t.Fatalf("a switch is defined twice in:\n%s", written)
		}
	})
}
