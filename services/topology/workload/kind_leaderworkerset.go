package workload

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/workloadapi"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// leaderWorkerGroup is the [Role.Group] of a leader and its workers.
const leaderWorkerGroup = "group"

// Each group of a LeaderWorkerSet is a gang, which [GangName] names.
var leaderWorkerSetAdapter = &adapter{
	kind: pb.Kind_KIND_LEADER_WORKER_SET, read: readLeaderWorkerSet, objectName: label(lws + "name"), superseded: hasLostLeader,
}

// hasLostLeader reports whether a pod is the worker of a leader that is gone. A new leader gets new workers.
func hasLostLeader(o *Objects, pod *pb.Fact) bool {
	if pod.Labels[lws+"name"] == "" || roleOf(pod) == "leader" {
		return false
	}
	for _, set := range o.ownersOf(pod).objects {
		if ref := fact.Controller(set); OwnerKind(ref) == pb.Kind_KIND_POD {
			leader := o.get(pb.Kind_KIND_POD, pod.Key.Namespace, ref.Name)
			return leader.GetUid() != ref.Uid || leader.DeleteTime != nil
		}
	}
	return false
}

// subgroups says how the pods of one group are divided.
type subgroups struct {
	groupSize, size int
	leaderExcluded  bool
}

// index returns a pod's subgroup, or -1. The leader is extra in the first if the workers divide evenly.
func (s subgroups) index(workerIndex int) int {
	switch {
	case s.size == 0 || workerIndex == 0 && s.leaderExcluded:
		return -1
	case (s.groupSize-1)%s.size == 0 && s.groupSize%s.size != 0:
		return max(workerIndex-1, 0) / s.size
	}
	return workerIndex / s.size
}

// groupMaker makes the pods of one group after another.
type groupMaker struct {
	*podMaker
	leader, worker *pb.Fact
	subgroups      subgroups
	// after says what the workers wait for, if anything.
	after string
}

func readLeaderWorkerSet(w *podMaker) error {
	const path = "spec.leaderWorkerTemplate"
	spec, err := decodeSpec[workloadapi.LeaderWorkerSetSpec](w.object)
	if err != nil {
		return err
	}
	m := &groupMaker{podMaker: w}
	groups, errGroups := replicaCount(spec.Replicas, "spec.replicas")
	size, errSize := replicaCount(spec.Group.Size, path+".size")
	m.worker, err = w.rawTemplate(spec.Group.Worker, path+".workerTemplate")
	if m.leader, w.oneTemplate = m.worker, len(spec.Group.Leader.RawMessage) == 0; err == nil && !w.oneTemplate {
		m.leader, err = w.rawTemplate(spec.Group.Leader, path+".leaderTemplate")
	}
	if err = cmp.Or(errGroups, errSize, err); err != nil {
		return err
	}
	if m.subgroups = (subgroups{groupSize: size, leaderExcluded: spec.Group.Subgroups.Type == "LeaderExcluded"}); spec.Group.Subgroups.Size != nil {
		if m.subgroups.size, err = replicaCount(spec.Group.Subgroups.Size, path+".subGroupPolicy.subGroupSize"); err != nil {
			return err
		}
	}
	switch {
	case spec.StartupPolicy == "LeaderReady":
		m.after = "the leader is Ready"
	case w.object.Annotations[lws+"exclusive-topology"] != "":
		m.after = "the leader is bound"
	}

	indexes := m.groupsToMake(groups)
	for _, template := range []*pb.Fact{m.leader, m.worker} {
		for _, claim := range spec.Group.Claims {
			addClaims(template, &claim.PersistentVolumeClaim)
		}
		template.Annotations[lws+"size"] = strconv.Itoa(m.subgroups.groupSize)
		if m.subgroups.size > 0 {
			template.Annotations[lws+"subgroup-size"] = strconv.Itoa(m.subgroups.size)
			template.Annotations[lws+"subgroup-policy-type"] = spec.Group.Subgroups.Type
		}
	}
	for _, index := range indexes {
		if err := m.makeGroup(index); err != nil {
			return err
		}
	}
	return nil
}

// groupsToMake returns the indexes of all groups, or of the one that is being read. During a rolling
// update, that one may be beyond the replicas or have another size.
func (m *groupMaker) groupsToMake(replicas int) (indexes []string) {
	if m.live != nil && m.gang.Name == m.name()+"-"+m.live[0].Labels[lws+"group-index"] {
		size, _ := wholeNumber(m.live[0].Annotations[lws+"size"])
		m.subgroups.groupSize = cmp.Or(size, m.subgroups.groupSize)
		return []string{m.live[0].Labels[lws+"group-index"]}
	}
	for i := range replicas {
		indexes = append(indexes, strconv.Itoa(i))
	}
	return indexes
}

func (m *groupMaker) makeGroup(index string) error {
	group := m.name() + "-" + index
	groupKey := m.exclusivityKey(group)
	if i := slices.IndexFunc(m.live, func(pod *pb.Fact) bool { return pod.Labels[lws+"group-index"] == index }); i >= 0 {
		groupKey = cmp.Or(m.live[i].Labels[lws+"group-key"], groupKey)
	}
	maker, workers := m.child(pb.Kind_KIND_STATEFUL_SET, group, nil), map[int]*pb.Fact{}
	for i := range m.subgroups.groupSize {
		labels := []string{lws + "name", m.name(), lws + "group-key", groupKey, lws + "group-index", index, lws + "worker-index", strconv.Itoa(i)}
		subgroup, subgroupKey := m.subgroups.index(i), ""
		if subgroup >= 0 {
			subgroupKey = hashPair(group, strconv.Itoa(subgroup))
			labels = append(labels, lws+"subgroup-index", strconv.Itoa(subgroup), lws+"subgroup-key", subgroupKey)
		}
		if i == 0 {
			leader := m.exclusive(m.exclusive(m.leader, "", groupKey), "sub", subgroupKey)
			if _, err := maker.add(leader, group, labels...); err != nil {
				return err
			}
			continue
		}
		if workers[subgroup] == nil {
			workers[subgroup] = m.exclusive(m.worker, "sub", subgroupKey)
		}
		pod, err := maker.add(workers[subgroup], fmt.Sprintf("%s-%d", group, i), labels...)
		if err != nil {
			return err
		}
		pod.after = m.after
	}
	return nil
}

// exclusive adds the affinities that keep a domain for one group, or with the prefix "sub" for one
// subgroup, if the LeaderWorkerSet asks for that. Its webhook leaves a pod that has both kinds for that level alone.
func (m *groupMaker) exclusive(template *pb.Fact, prefix, value string) *pb.Fact {
	level := m.object.Annotations[lws+"exclusive-topology"]
	if prefix != "" {
		level = m.object.Annotations[lws+"subgroup-exclusive-topology"]
	}
	atLevel, spec := func(term *pb.PodAffinityTerm) bool { return term.TopologyKey == level }, template.GetPod().Spec
	if level == "" || value == "" || slices.ContainsFunc(spec.PodAffinity, atLevel) && slices.ContainsFunc(spec.PodAntiAffinity, atLevel) {
		return template
	}
	m.exclusiveGangs = true
	addNote(&m.exclusiveKeys, level)
	return variant(template, func(spec *pb.PodSpec) {
		with, without := exclusiveTerms(level, lws+prefix+"group-key", value)
		spec.PodAffinity, spec.PodAntiAffinity = append(spec.PodAffinity, with), append(spec.PodAntiAffinity, without)
	})
}

func ofLeaderWorkerSet(pod *pb.Fact) bool { return mark(pod, lws+"worker-index") != "" }

// arrangeLeaderWorkers applies the levels that span a leader and its workers, and cuts slices inside each
// group. In a named gang, it leaves the roles of other workloads as they are.
func (l *layout) arrangeLeaderWorkers(g *Gang, pods []*pb.Fact) error {
	pods = slices.DeleteFunc(slices.Clone(pods), func(pod *pb.Fact) bool { return !ofLeaderWorkerSet(pod) })
	names := sets.New[string]()
	for _, pod := range pods {
		names.Insert(roleOf(pod))
	}
	var roles []*Role
	for i := range g.Roles {
		if names.Has(g.Roles[i].Name) {
			roles = append(roles, &g.Roles[i])
		}
	}
	r := reader{objects: l.objects, pods: pods, owners: l.ownersOf(pods)}
	policy := subgroups{r.number(lws + "size"), r.number(lws + "subgroup-size"), r.text(lws+"subgroup-policy-type") == "LeaderExcluded"}
	exclusive, exclusiveSubgroup := r.level(lws+"exclusive-topology"), r.level(lws+"subgroup-exclusive-topology")

	// KAI reads the segments of the whole group from its workers.
	var segment Slice
	for _, role := range roles {
		if l.segmented.Has(role.Name) {
			segment, role.Slices = role.Slices[0], nil
		}
		if l.oneTemplate && role.Levels != (Levels{}) { // Kueue sees one pod set
			role.Group = cmp.Or(role.Group, leaderWorkerGroup)
		}
	}
	segments := subgroups{policy.groupSize, segment.Size, policy.leaderExcluded}
	for role, m := range g.members {
		if !names.Has(role.Name) {
			continue
		}
		index, _ := wholeNumber(m.Labels[lws+"worker-index"])
		confine := func(what string, n int, levels Levels) {
			if n >= 0 && levels != (Levels{}) {
				m.Subgroups = append(m.Subgroups, Subgroup{Name: fmt.Sprintf("%s %d of group %d", what, n, m.Replica), Role: leaderWorkerGroup, Levels: levels})
			}
		}
		confine("subgroup", policy.index(index), Levels{Required: exclusiveSubgroup})
		if exclusiveSubgroup.IsSet() && policy.index(index) >= 0 && exclusiveSubgroup != exclusive {
			m.Subgroups[len(m.Subgroups)-1].Exclusive = "subgroups in " + m.Namespace
		}
		confine("segment", segments.index(index), segment.Levels)
		for _, slice := range role.Slices {
			if l.oneTemplate {
				confine("slice", index/slice.Size, slice.Levels)
			} else {
				confine(role.Name+" slice", max(index-1, 0)/slice.Size, slice.Levels)
			}
		}
	}
	for _, role := range roles {
		role.Slices = nil
	}
	// The workers get a node selector for the leader's domain, whatever other level their role states.
	if exclusive.IsSet() && slices.ContainsFunc(roles, func(role *Role) bool { return role.Required != exclusive }) {
		g.encloseEach(func(role *Role, m *Member) []Subgroup {
			if !names.Has(role.Name) {
				return nil
			}
			return []Subgroup{{Name: strconv.Itoa(m.Replica), Role: leaderWorkerGroup, Levels: Levels{Required: exclusive}}}
		})
	}
	return r.err
}
