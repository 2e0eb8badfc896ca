package domains

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/multimap"
)

// hostTable matches a fabric's hosts to nodes. A host is the node of the same name.
// Failing that, gpu-07 and gpu-07.dc.example match, whichever is the host, if neither
// has another candidate. No two hosts match one node.
type hostTable struct {
	// hosts and nodes are by short name: only names that share one can match.
	hosts, nodes multimap.Map[string, string]
	nodeOf       map[string]string
	// ambiguous is the short names with too many candidates.
	ambiguous sets.Set[string]
}

func newHostTable() *hostTable {
	return &hostTable{hosts: multimap.Map[string, string]{}, nodes: multimap.Map[string, string]{}, nodeOf: map[string]string{}, ambiguous: sets.New[string]()}
}

func shortName(name string) string {
	short, _, _ := strings.Cut(name, ".")
	return short
}

// match finds the nodes for the hosts of one short name, and returns those whose node changed.
func (t *hostTable) match(short string) (changed []string) {
	hosts, nodes := t.hosts[short], t.nodes[short]
	otherHosts, otherNodes := hosts.Difference(nodes).UnsortedList(), nodes.Difference(hosts).UnsortedList()
	var alias string
	t.ambiguous.Delete(short)
	switch {
	case len(otherHosts) == 0 || len(otherNodes) == 0:
	case !slices.Contains(otherHosts, short) && !slices.Contains(otherNodes, short):
	case len(otherHosts)+len(otherNodes) == 2:
		alias = otherNodes[0]
	default:
		t.ambiguous.Insert(short)
	}
	for host := range hosts {
		node := alias
		if nodes.Has(host) {
			node = host
		}
		if t.nodeOf[host] == node {
			continue
		}
		delete(t.nodeOf, host)
		if node != "" {
			t.nodeOf[host] = node
		}
		changed = append(changed, host)
	}
	return changed
}
