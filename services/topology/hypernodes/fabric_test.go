package hypernodes_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/slurm"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// ufmGroups takes each group of leaves as "host host...".
func ufmGroups(groups ...string) *pb.Fact {
	tree, spine := &pb.Fabric{}, &pb.FabricDomain{Name: "spine"}
	for i, hosts := range groups {
		d := &pb.FabricDomain{Name: fmt.Sprint(i), Hosts: strings.Fields(hosts)}
		tree.Domains, spine.Children = append(tree.Domains, d), append(spine.Children, d.Name)
	}
	tree.Domains = append(tree.Domains, spine)
	return fact.UFM.Tree(tree)
}

func slurmFile(lines ...string) *pb.Fact {
	tree, err := slurm.Parse(strings.NewReader(strings.Join(lines, "\n")))
	if err != nil {
		panic(err)
	}
	return fact.Slurm.Tree(tree)
}

func worldOfNodes(names ...string) *world {
	w := newWorld()
	for _, name := range names {
		w.put(node(name))
	}
	return w
}

// reaches makes the pending writes, and checks the HyperNodes that result.
func (w *world) reaches(t *testing.T, want ...string) (writes []string) {
	t.Helper()
	writes = w.settle(t)
	if diff := cmp.Diff(want, w.published(), cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("after %v:\n%s", writes, diff)
	}
	return writes
}

// complains checks that there is one problem for each fragment, in order, and no other.
func (w *world) complains(t *testing.T, fragments ...string) {
	t.Helper()
	if got := problems(w.view()); !slices.EqualFunc(got, fragments, strings.Contains) {
		t.Errorf("the problems are %q, want %q", got, fragments)
	}
}

func TestUFMGroupsKeepTheirNames(t *testing.T) {
	w := worldOfNodes("a", "b", "c", "d", "e")
	w.put(ufmGroups("a b", "c d storage"))
	w.reaches(t, "leaf-hn-0 t1 [a b]", "leaf-hn-1 t1 [c d storage]", "spine-hn t2 [leaf-hn-0 leaf-hn-1]")

	w.put(ufmGroups("e", "a b", "c d storage")) // Volcano would renumber all three
	writes := w.reaches(t, "leaf-hn-0 t1 [a b]", "leaf-hn-1 t1 [c d storage]", "leaf-hn-2 t1 [e]", "spine-hn t2 [leaf-hn-0 leaf-hn-1 leaf-hn-2]")
	if want := []string{"leaf-hn-2: create", "spine-hn: add"}; !slices.Equal(writes, want) {
		t.Errorf("wrote %v", writes)
	}

	w.put(ufmGroups("c", "d storage", "e"))
	w.reaches(t, "leaf-hn-0 t1 [c]", "leaf-hn-1 t1 [d storage]", "leaf-hn-2 t1 [e]", "spine-hn t2 [leaf-hn-0 leaf-hn-1 leaf-hn-2]")
	w.put(ufmGroups("c d storage", "e"))
	w.reaches(t, "leaf-hn-1 t1 [c d storage]", "leaf-hn-2 t1 [e]", "spine-hn t2 [leaf-hn-1 leaf-hn-2]")
	w.complains(t)

	w.apply(fact.Remove(fact.UFM.Key()))
	w.reaches(t, "leaf-hn-1 t1 [c d storage]", "leaf-hn-2 t1 [e]", "spine-hn t2 [leaf-hn-1 leaf-hn-2]")
}

func TestHostsMatchNodes(t *testing.T) {
	w := worldOfNodes("a.dc", "b", "c.east", "c.west", "d.east", "e", "e.dc")
	w.put(ufmGroups("a b.ib c d.west e no_name"))
	w.reaches(t, "leaf-hn-0 t1 [a.dc b c d.west e]", "spine-hn t2 [leaf-hn-0]")
	w.complains(t, "they are not valid node names: no_name", "only full names are matched: c")

	w.apply(fact.Remove(fact.KeyOf(node("c.west"))))
	w.reaches(t, "leaf-hn-0 t1 [a.dc b c.east d.west e]", "spine-hn t2 [leaf-hn-0]")
}

func TestFabricsLeaveHandWrittenObjectsAlone(t *testing.T) {
	w := worldOfNodes("a", "b", "c")
	w.put(ufmGroups("a", "b"), hyperNode("leaf-hn-0", nil, 1, "", nodeNamed("c")), hyperNode("mine", nil, 2, "", childNamed("leaf-hn-2")))
	w.reaches(t, "leaf-hn-0 t1 [c]", "leaf-hn-1 t1 [a]", "leaf-hn-2 t1 [b]", "mine t2 [leaf-hn-2]", "spine-hn t2 [leaf-hn-1]")
	w.complains(t, "not added to spine-hn, because the HyperNode mine already has it as a member")
}

func TestAFaultKeepsTheLastGoodTree(t *testing.T) {
	w := worldOfNodes("a")
	w.put(fact.Slurm.Fault("no such file"))
	w.complains(t, "FabricUnreadable: no such file; existing HyperNodes are left as they are")

	w.put(slurmFile("SwitchName=s Nodes=a,b"), node("b"))
	w.reaches(t, "slurm-tier1-s t1 [a b]")
	w.complains(t, "no such file; the last good tree is still in use")
}

func TestSlurmFollowsNodes(t *testing.T) {
	w := worldOfNodes("a", "b")
	w.put(slurmFile("SwitchName=top Switches=s[1-2]", "SwitchName=s1 Nodes=a,login", "SwitchName=s2 Nodes=b"))
	w.reaches(t, "slurm-tier1-s1 t1 [a]", "slurm-tier1-s2 t1 [b]", "slurm-tier2-top t2 [slurm-tier1-s1 slurm-tier1-s2]")
	w.apply(fact.Remove(fact.KeyOf(node("b"))))
	w.reaches(t, "slurm-tier1-s1 t1 [a]", "slurm-tier2-top t2 [slurm-tier1-s1]")

	w.put(slurmFile("SwitchName=other Nodes=x[1-2]"))
	w.reaches(t, "slurm-tier1-s1 t1 [a]", "slurm-tier2-top t2 [slurm-tier1-s1]")
	w.complains(t, "none of its hosts matches a node in the cluster: x1, x2; existing HyperNodes are left as they are")
}

func TestAnySwitchNameGivesAHyperNodeOfItsOwn(t *testing.T) {
	var lines []string
	for _, name := range []string{"a-b", "a_b", "A-b", "a.b", "_", "MF0:sw/U1", strings.Repeat("x", 253), strings.Repeat("x", 252)} {
		lines = append(lines, "SwitchName="+name+" Nodes=a")
	}
	w := worldOfNodes("a")
	w.put(slurmFile(lines...))
	if w.settle(t); len(w.objects()) != len(lines) {
		t.Errorf("got %v", w.published())
	}
	for _, object := range w.objects() {
		if name := object.Key.Name; len(name) > 63 || len(validation.IsDNS1123Subdomain(name)) > 0 {
			t.Errorf("%s is not a fit name", name)
		}
	}
}
