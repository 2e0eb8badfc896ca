package disruption

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/RoaringBitmap/roaring/v2"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// maxJointPods is the most pods for which a relocation searches every way to place them all.
const maxJointPods = 64

// relocation is where some victims, and perhaps a gang, go.
type relocation struct {
	victims   []*Victim
	placement *placement.Placement
	// stuck is the victims that found no nodes, and certain is true if there is no way for all.
	stuck   []*Victim
	certain bool
}

// relocate places a gang, which may be nil, within a scope, and then each victim within some nodes.
// Nil stands for all nodes. If that leaves a victim out, it tries to place them all at once.
func (p *planner) relocate(victims []*Victim, gang *workload.Gang, scope, within *roaring.Bitmap) relocation {
	defer p.snapshot.Checkpoint()()
	r := relocation{victims: victims}
	undoEvictions := p.snapshot.Checkpoint()
	for _, v := range victims {
		p.remove(v.Pods)
	}
	undoPlacements := p.snapshot.Checkpoint()
	if gang != nil {
		if r.placement, _ = p.place(gang, placement.PlaceOptions{Within: scope, Unexplained: true}); !r.placement.Fits() {
			return relocation{victims: victims, stuck: victims}
		}
		p.assume(r.placement.Pins)
	}
	if r.stuck = p.placeAllReplacements(victims, within); len(r.stuck) == 0 {
		return r
	}
	undoPlacements()

	if gang == nil && len(victims) == 1 {
		r.certain = victims[0].report.Verdict != pb.Verdict_VERDICT_GAVE_UP
		return r
	}
	joint, certain := p.placeTogether(victims, gang, within)
	if r.certain = certain; joint == nil {
		return r
	}
	undoEvictions()
	if _, ok := p.sequence(joint.victims, joint.placement, gang, true); !ok { // each was placed with the priority of the highest
		r.certain = false
		return r
	}
	return *joint
}

// placeAllReplacements places evicted victims in turn, and returns those that find no nodes.
func (p *planner) placeAllReplacements(victims []*Victim, within *roaring.Bitmap) (stuck []*Victim) {
	free := maps.Clone(p.freeGPUs())
	for _, v := range victims {
		free.add(v.Pods)
	}
	for _, v := range victims {
		if !p.placeReplacements(v, free.nodesFor(v, within)) {
			stuck = append(stuck, v)
		}
		for i, node := range v.To {
			free[p.state.Node(node).ID] -= requestedGPUs(v.Pods[i])
		}
	}
	return stuck
}

// placeTogether places evicted victims and a gang, which may be nil, as one gang. It returns nil if it
// finds no way, and then whether there is certainly none.
func (p *planner) placeTogether(victims []*Victim, gang *workload.Gang, within *roaring.Bitmap) (r *relocation, certain bool) {
	parts, pods := make([]*workload.Gang, 0, len(victims)+1), 0
	for _, v := range victims {
		if !p.prepare(v) {
			return nil, true
		}
		parts = append(parts, v.gang)
	}
	if gang != nil {
		parts = append(parts, gang)
	}
	joint, partOf := &workload.Gang{}, map[string]int{}
	for i, part := range parts {
		roles, ok := asRoles(part, strconv.Itoa(i))
		for _, role := range roles {
			partOf[role.Name], pods = i, pods+len(role.Members)
		}
		if !ok || pods > maxJointPods {
			return nil, false
		}
		joint.Roles = append(joint.Roles, roles...)
	}
	answer, _ := p.place(joint, placement.PlaceOptions{Within: within, Unexplained: true, AnyNodes: true})
	if !answer.Fits() {
		return nil, !gaveUp(answer)
	}

	pins := make([][]placement.Pin, len(parts))
	for _, pin := range answer.Pins {
		pins[partOf[pin.Role]] = append(pins[partOf[pin.Role]], pin)
	}
	r = &relocation{}
	for i, v := range victims {
		moved := *v
		moved.report = nil
		moved.setDestinations(pins[i])
		r.victims = append(r.victims, &moved)
	}
	if gang != nil {
		r.placement = &placement.Placement{Pins: pins[len(victims)]}
	}
	return r, false
}

// asRoles returns a gang's roles under new names, with its required level moved to a group of
// them all. It reports false if the roles require levels of their own as well.
func asRoles(gang *workload.Gang, prefix string) ([]workload.Role, bool) {
	if gang.Required.IsSet() && slices.ContainsFunc(gang.Roles, func(r workload.Role) bool { return r.Required.IsSet() }) {
		return nil, false
	}
	roles := editMembers(gang, func(m *workload.Member) {
		if gang.Required.IsSet() {
			m.Replica = 0
		}
		m.Subgroups = slices.Clone(m.Subgroups)
		for i := range m.Subgroups {
			m.Subgroups[i].Name = prefix + "/" + m.Subgroups[i].Name
		}
	}).Roles
	for i := range roles {
		role := &roles[i]
		role.Name = fmt.Sprintf("%s/%s", prefix, role.Name)
		if gang.Required.IsSet() {
			role.Levels, role.Group = workload.Levels{Required: gang.Required}, prefix
		} else if role.Group != "" {
			role.Group = prefix + "/" + role.Group
		}
	}
	return roles, true
}
