package workload

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/isoline-project/isoline/internal/workloadapi"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const (
	grove            = "grove.io/"
	groveGangKey     = grove + "podgang"
	groveCliqueKey   = grove + "podclique"
	grovePodIndexKey = grove + "podclique-pod-index"
)

// Grove sorts the pods of a PodCliqueSet into PodGangs, which have the minimums and the levels. Those
// of a manifest are made as Grove would, and then read like a cluster's.
var (
	podCliqueSetAdapter = &adapter{kind: pb.Kind_KIND_POD_CLIQUE_SET, read: readPodCliqueSet}
	podGangAdapter      = &adapter{kind: pb.Kind_KIND_POD_GANG, passive: true, read: readPodGang, objectName: label(groveGangKey)}

	groveTopologyKind = schema.GroupKind{Group: "grove.io", Kind: "ClusterTopologyBinding"}
)

func readPodGang(w *podMaker) error {
	spec, err := decodeSpec[workloadapi.PodGangSpec](w.object)
	if err != nil {
		return err
	}
	levels := func(c workloadapi.PodGangConstraint) Levels {
		return Levels{Level{Name: c.Pack.Required}, Level{Name: c.Pack.Preferred}}
	}
	paths := map[string][]Subgroup{}
	confine := func(clique, name string, c workloadapi.PodGangConstraint) {
		if levels(c) != (Levels{}) {
			paths[clique] = append(paths[clique], Subgroup{Name: name, Role: name, Levels: levels(c)})
		}
	}
	for _, set := range spec.GroupSets {
		for _, clique := range set.Groups {
			if len(paths[clique]) > 0 {
				return fmt.Errorf("field spec.topologyConstraintGroupConfigs: the podgroup %.253q is in more than one", clique)
			}
			confine(clique, set.Name, set.Constraint)
		}
	}
	roles, sized := map[string]string{}, w.decidesSize()
	for _, pod := range w.live {
		roles[pod.Labels[groveCliqueKey]] = roleOf(pod)
	}
	for _, group := range spec.Groups {
		confine(group.Name, group.Name, group.Constraint)
		if n := max(int(group.MinReplicas), 0); sized {
			w.roleMinimums[cmp.Or(roles[group.Name], group.Name)] += n
			w.minimum += n
		}
	}
	if sized {
		w.minimum = max(w.minimum, 1)
	}
	w.adjust = func(g *Gang) error {
		g.addSubgroups(groveCliqueKey, paths)
		g.require(levels(spec.Constraint))
		return nil
	}
	return nil
}

// addGroveTopology reads a ClusterTopologyBinding as the Topology that Grove keeps for KAI, with its domains as aliases.
func (f *manifestFile) addGroveTopology(data []byte) error {
	var binding struct {
		Metadata metav1.ObjectMeta                      `json:"metadata"`
		Spec     workloadapi.ClusterTopologyBindingSpec `json:"spec"`
	}
	if _, err := decode(data, "", &binding); err != nil {
		return err
	}
	levels := &pb.TopologyLevels{}
	for _, level := range binding.Spec.Levels {
		levels.Levels = append(levels.Levels, &pb.TopologyLevel{NodeLabel: level.Key, Alias: level.Domain})
	}
	key := &pb.Key{Kind: pb.Kind_KIND_KAI_TOPOLOGY, Name: binding.Metadata.Name}
	f.others = append(f.others, &pb.Fact{Key: key, Body: &pb.Fact_TopologyLevels{TopologyLevels: levels}})
	return nil
}

// cliqueSetMaker makes the PodGangs of one PodCliqueSet, and their pods.
type cliqueSetMaker struct {
	*podMaker
	spec *workloadapi.PodCliqueSetSpec
	// topology names the ClusterTopologyBinding. Any one constraint may state it for all.
	topology   string
	cliques    map[string]*clique
	standalone []*clique
	groups     []*scalingGroup
}

type clique struct {
	name          string
	template      *pb.Fact
	size, minimum int
	constraint    workloadapi.PodGangConstraint
}

// scalingGroup has its first minimum replicas in the base gang. Each later one is a gang of its own.
type scalingGroup struct {
	name              string
	cliques           []*clique
	replicas, minimum int
	// constraint is for a replica in the base gang, and ownConstraint for one that is a gang.
	constraint, ownConstraint workloadapi.PodGangConstraint
}

// podGang is a PodGang that is being made.
type podGang struct {
	workloadapi.PodGangSpec
	name string
	// replica is the index of its replica of the PodCliqueSet.
	replica int
}

func readPodCliqueSet(w *podMaker) error {
	spec, err := decodeSpec[workloadapi.PodCliqueSetSpec](w.object)
	if err != nil {
		return err
	}
	m := &cliqueSetMaker{podMaker: w, spec: spec, cliques: map[string]*clique{}}
	m.readScopes()
	replicas, err := replicaCount(&spec.Replicas, "spec.replicas")
	if err = cmp.Or(err, m.readCliques()); err != nil {
		return err
	}
	if err := m.readScalingGroups(); err != nil {
		return err
	}
	// Grove keeps the other gangs back until their base gang is scheduled.
	for _, makeGangs := range []func(int) error{m.makeBaseGang, m.makeScaledGangs} {
		for replica := range replicas {
			if err := makeGangs(replica); err != nil {
				return err
			}
		}
	}
	return nil
}

// readScopes finds the topology's name, and notes what is not evaluated.
func (m *cliqueSetMaker) readScopes() {
	template := &m.spec.Template
	scopes := []workloadapi.GroveScope{template.GroveScope, {Annotations: m.object.Annotations}}
	for _, group := range template.ScalingGroups {
		scopes = append(scopes, group.GroveScope)
	}
	for _, c := range template.Cliques {
		scopes = append(scopes, c.GroveScope)
	}
	for _, scope := range scopes {
		if scope.Constraint != nil {
			m.topology = cmp.Or(m.topology, scope.Constraint.Topology)
		}
		if len(scope.ResourceSharing) > 0 {
			addNote(&m.manifestNotEvaluated, "the resource claims that Grove adds for resourceSharing")
		}
		if group := scope.Annotations[grove+"mnnvl-group"]; group != "" && group != "none" {
			addNote(&m.manifestNotEvaluated, "the ComputeDomain that Grove adds for "+grove+"mnnvl-group")
		}
	}
	if template.PriorityClassName != "" {
		addNote(&m.manifestNotEvaluated, "spec.template.priorityClassName, which Grove gives to its PodGangs and not to their pods")
	}
}

// constraint turns the names of domains into label keys.
func (m *cliqueSetMaker) constraint(scope workloadapi.GroveScope) (c workloadapi.PodGangConstraint) {
	if stated := scope.Constraint; stated != nil {
		c.Pack = workloadapi.Pack{Required: m.labelKey(cmp.Or(stated.Pack.Required, stated.PackDomain)), Preferred: m.labelKey(stated.Pack.Preferred)}
	}
	return c
}

func (m *cliqueSetMaker) labelKey(domain string) string {
	if domain == "" {
		return ""
	}
	for _, level := range m.objects.get(pb.Kind_KIND_KAI_TOPOLOGY, "", m.topology).GetTopologyLevels().GetLevels() {
		if level.Alias == domain {
			return level.NodeLabel
		}
	}
	addNote(&m.manifestNotEvaluated, fmt.Sprintf("Grove's domain %.63q, as the manifest has no ClusterTopologyBinding %.253q that gives its label", domain, m.topology))
	return ""
}

func (m *cliqueSetMaker) readCliques() error {
	for i, stated := range m.spec.Template.Cliques {
		path := fmt.Sprintf("spec.template.cliques[%d]", i)
		if stated.Name == "" || m.cliques[stated.Name] != nil {
			return fmt.Errorf("field %s.name is missing or repeated", path)
		}
		pod := corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: stated.Labels, Annotations: stated.Annotations}}
		replicas := cmp.Or(stated.Spec.Replicas, 1)
		size, errSize := replicaCount(&replicas, path+".spec.replicas")
		minimum, errMinimum := replicaCount(cmp.Or(stated.Spec.MinAvailable, &replicas), path+".spec.minAvailable")
		if err := cmp.Or(errSize, errMinimum, decodeStrict(stated.Spec.Pod, path+".spec.podSpec", &pod.Spec)); err != nil {
			return err
		}
		if minimum > size {
			return fmt.Errorf("field %s.spec.minAvailable is more than its replicas", path)
		}
		if len(pod.Spec.SchedulingGates) > 0 {
			addNote(&m.manifestNotEvaluated, "the scheduling gates of a clique, which Grove drops; gate the namespace at admission")
			pod.Spec.SchedulingGates = nil
		}
		template, err := m.template(&pod, path+".spec.podSpec")
		if err != nil {
			return err
		}
		c := &clique{stated.Name, template, size, minimum, m.constraint(stated.GroveScope)}
		m.cliques[c.name], m.standalone = c, append(m.standalone, c)
	}
	return nil
}

func (m *cliqueSetMaker) readScalingGroups() error {
	grouped := map[*clique]bool{}
	for i, stated := range m.spec.Template.ScalingGroups {
		path := fmt.Sprintf("spec.template.podCliqueScalingGroups[%d]", i)
		replicas, errReplicas := replicaCount(stated.Replicas, path+".replicas")
		minimum, errMinimum := replicaCount(stated.MinAvailable, path+".minAvailable")
		switch err := cmp.Or(errReplicas, errMinimum); {
		case err != nil:
			return err
		case minimum < 1 || minimum > replicas:
			return fmt.Errorf("field %s.minAvailable must be from 1 to its replicas", path)
		case len(stated.Cliques) == 0:
			return fmt.Errorf("field %s.cliqueNames is missing", path)
		}
		group := &scalingGroup{name: stated.Name, replicas: replicas, minimum: minimum, constraint: m.constraint(stated.GroveScope)}
		if group.ownConstraint = group.constraint; stated.Constraint == nil {
			group.ownConstraint = m.constraint(m.spec.Template.GroveScope)
		}
		for _, name := range stated.Cliques {
			c := m.cliques[name]
			if c == nil || grouped[c] {
				return fmt.Errorf("field %s.cliqueNames: %.63q is not a clique, or is in a scaling group already", path, name)
			}
			grouped[c], group.cliques = true, append(group.cliques, c)
		}
		m.groups = append(m.groups, group)
	}
	m.standalone = slices.DeleteFunc(m.standalone, func(c *clique) bool { return grouped[c] })
	return nil
}

func (m *cliqueSetMaker) replicaName(replica int) string {
	return fmt.Sprintf("%s-%d", m.name(), replica)
}

func (m *cliqueSetMaker) makeBaseGang(replica int) error {
	gang := &podGang{name: m.replicaName(replica), replica: replica}
	gang.Constraint = m.constraint(m.spec.Template.GroveScope)
	if _, err := m.makeCliques(gang, gang.name, m.standalone); err != nil {
		return err
	}
	for _, group := range m.groups {
		for index := range group.minimum {
			set, err := m.makeGroupReplica(gang, group, index)
			if err != nil {
				return err
			}
			gang.GroupSets = append(gang.GroupSets, set)
		}
	}
	return m.declareGang(gang)
}

func (m *cliqueSetMaker) makeScaledGangs(replica int) error {
	for _, group := range m.groups {
		for index := group.minimum; index < group.replicas; index++ {
			gang := &podGang{name: fmt.Sprintf("%s-%s-%d", m.replicaName(replica), group.name, index-group.minimum), replica: replica}
			gang.Constraint = group.ownConstraint
			_, err := m.makeGroupReplica(gang, group, index, grove+"base-podgang", m.replicaName(replica))
			if err = cmp.Or(err, m.declareGang(gang)); err != nil {
				return err
			}
		}
	}
	return nil
}

// makeGroupReplica adds one replica of a scaling group to a gang.
func (m *cliqueSetMaker) makeGroupReplica(gang *podGang, group *scalingGroup, index int, labels ...string) (workloadapi.PodGangGroupSet, error) {
	groupName := m.replicaName(gang.replica) + "-" + group.name
	name := fmt.Sprintf("%s-%d", groupName, index)
	labels = append(labels, grove+"podcliquescalinggroup", groupName, grove+"podcliquescalinggroup-replica-index", strconv.Itoa(index))
	names, err := m.makeCliques(gang, name, group.cliques, labels...)
	return workloadapi.PodGangGroupSet{Name: name, Groups: names, Constraint: group.constraint}, err
}

// makeCliques adds a PodClique of each clique to a gang, and returns their names.
func (m *cliqueSetMaker) makeCliques(gang *podGang, prefix string, cliques []*clique, labels ...string) (names []string, err error) {
	for _, c := range cliques {
		name := prefix + "-" + c.name
		names = append(names, name)
		gang.Groups = append(gang.Groups, workloadapi.PodGangGroup{Name: name, MinReplicas: int32(c.minimum), Constraint: c.constraint})
		maker := *m.podMaker
		uid := fmt.Sprintf("%s/PodClique/%s/%s", plannedID, m.object.Key.Namespace, name)
		maker.ref = []*pb.Owner{{ApiVersion: "grove.io/v1alpha1", Kind: "PodClique", Name: name, Uid: uid, Controller: new(true)}}
		for i := range c.size {
			if _, err := maker.add(c.template, fmt.Sprintf("%s-%d", name, i), append([]string{
				"app.kubernetes.io/managed-by", "grove-operator", "app.kubernetes.io/part-of", m.name(), "app.kubernetes.io/name", name,
				grove + "podcliqueset-replica-index", strconv.Itoa(gang.replica),
				groveGangKey, gang.name, groveCliqueKey, name, grovePodIndexKey, strconv.Itoa(i),
			}, labels...)...); err != nil {
				return nil, err
			}
		}
	}
	return names, nil
}

func (m *cliqueSetMaker) declareGang(gang *podGang) error {
	spec, err := json.Marshal(gang.PodGangSpec)
	m.child(pb.Kind_KIND_POD_GANG, gang.name, m.object.Annotations).object.GetWorkload().Spec = string(spec)
	return err
}
