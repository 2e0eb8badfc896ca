package gangs

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/isoline-project/isoline/services/topology/workload"
)

// signatureOf is equal for gangs that a count of resources treats alike. It is "" for
// all but the usual case: a new gang of one role, whose pods have one spec.
func signatureOf(g *gang) string {
	if g.Started || g.reservation != "" || len(g.expected)+len(g.Predecessors) > 0 || len(g.layout.Roles) != 1 || g.count((*member).unplaced) < len(g.members) {
		return ""
	}
	role := g.layout.Roles[0]
	spec := role.Members[0].Spec
	differs := func(m workload.Member) bool {
		return m.Optional || m.Replica != 0 || m.OnlyNode != "" || len(m.Subgroups) > 0 || m.Spec != spec && !proto.Equal(m.Spec, spec)
	}
	if len(role.Slices) > 0 || len(spec.GetResourceClaims()) > 0 || slices.ContainsFunc(role.Members, differs) {
		return ""
	}
	wire, err := proto.MarshalOptions{Deterministic: true}.Marshal(spec)
	if err != nil {
		return ""
	}
	return fmt.Sprintf("%d %#v %#v %d %t %s", len(role.Members), g.layout.Levels, role.Levels, g.layout.TimeLimit, g.allowUnevaluated, wire)
}
