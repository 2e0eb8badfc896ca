package placement_test

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/runtime"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/view"
	"github.com/isoline-project/isoline/services/topology/workload"
)

const hostname = "kubernetes.io/hostname"

var now = time.Unix(1000, 0)

// derive makes a view as the service does.
func derive(facts []*pb.Fact) *view.View {
	return view.Of("test", append(slices.Clip(facts), levelsConfig(facts)), now)
}

// levelsConfig takes the domains from the labels block and rack, and from mesh, which is a
// second hierarchy.
func levelsConfig(facts []*pb.Fact) *pb.Fact {
	config := &pb.VolcanoConfig{ListsSources: true, Hierarchies: []*pb.Hierarchy{{Name: "network", Levels: []string{"block", "rack"}}}}
	if slices.ContainsFunc(facts, func(f *pb.Fact) bool { return f.Labels["mesh"] != "" }) {
		config.Hierarchies = append(config.Hierarchies, &pb.Hierarchy{Name: "mesh", Levels: []string{"mesh"}})
	}
	return &pb.Fact{Key: &pb.Key{Kind: pb.Kind_KIND_VOLCANO_CONFIG, Name: "config"}, Body: &pb.Fact_VolcanoConfig{VolcanoConfig: config}}
}

// line is one line of a scenario: a verb, a name, and options as key=value.
type line struct {
	verb, name string
	options    map[string]string
}

func parseLine(text string) line {
	words := append(strings.Fields(text), "")
	l := line{verb: words[0], name: words[1], options: map[string]string{}}
	for _, word := range words[1 : len(words)-1] {
		key, value, _ := strings.Cut(word, "=")
		l.options[key] = cmp.Or(value, "true")
	}
	return l
}

func (l line) number(key string, otherwise int) int {
	n, err := strconv.Atoi(cmp.Or(l.options[key], strconv.Itoa(otherwise)))
	if err != nil {
		panic(err)
	}
	return n
}

func (l line) labels(keys ...string) map[string]string {
	labels := map[string]string{}
	for _, key := range keys {
		if value, ok := l.options[key]; ok {
			labels[key] = value
		}
	}
	return labels
}

// names expands "a1..3" to a1, a2 and a3.
func (l line) names() []string {
	head, last, ok := strings.Cut(l.name, "..")
	if !ok {
		return []string{l.name}
	}
	stem := strings.TrimRight(head, "0123456789")
	from, _ := strconv.Atoi(head[len(stem):])
	to, _ := strconv.Atoi(last)
	var names []string
	for i := from; i <= to; i++ {
		names = append(names, stem+strconv.Itoa(i))
	}
	return names
}

// world is a cluster and a gang, as the lines of a scenario describe them.
type world struct {
	facts    []*pb.Fact
	gang     workload.Gang
	reserved []*placement.ReservedNodes
	// objects is those of resource.k8s.io, from which some of the facts were made.
	objects []runtime.Object
	classes map[string]bool
}

func newWorld(text string) *world {
	w := &world{}
	for text := range strings.Lines(text) {
		if text = strings.TrimSpace(text); text != "" && text[0] != '#' {
			w.add(parseLine(text))
		}
	}
	return w
}

// snapshots returns a function that makes a new snapshot of the world, as each query does.
func (w *world) snapshots() func() *placement.Snapshot {
	v := derive(w.facts)
	return func() *placement.Snapshot {
		return placement.NewSnapshot(v.State, placement.SnapshotOptions{Tree: v.Tree, Now: now, Reserved: w.reserved})
	}
}

func (w *world) snapshot() *placement.Snapshot { return w.snapshots()() }

func (w *world) place(t testing.TB) *placement.Placement {
	t.Helper()
	answer, err := w.snapshot().Place(t.Context(), &w.gang, placement.PlaceOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return answer
}

func (w *world) put(kind pb.Kind, namespace, name string) *pb.Fact {
	f := &pb.Fact{Key: &pb.Key{Kind: kind, Namespace: namespace, Name: name}, Uid: "uid-" + name}
	w.facts = append(w.facts, f)
	return f
}

func (w *world) add(l line) {
	for _, name := range l.names() {
		switch l.verb {
		case "node":
			w.addNode(l, name)
		case "pod":
			f := w.put(pb.Kind_KIND_POD, "default", name)
			f.Labels = l.labels("app")
			f.Body = &pb.Fact_Pod{Pod: &pb.Pod{NodeName: l.options["node"], NominatedNodeName: l.options["nominated"], Spec: l.spec(name)}}
		case "volume":
			w.addVolume(l, name)
		case "class":
			w.addClass(l, name)
		case "hold":
			w.addHold(l, name)
		case "rule":
			w.put(pb.Kind_KIND_NODE_READINESS_RULE, "", name).Body = &pb.Fact_NodeReadinessRule{
				NodeReadinessRule: &pb.NodeReadinessRule{Spec: &pb.ReadinessRuleSpec{Taint: l.taint()}},
			}
		case "reserved":
			w.reserved = append(w.reserved, &placement.ReservedNodes{
				Namespace: "default", Name: name, Priority: int32(l.number("priority", 0)), WaitsBecause: "it is large", Nodes: strings.Split(l.options["nodes"], ","),
			})
		case "gang":
			w.gang.Levels = l.levels("require", "prefer")
		case "role":
			w.addRole(l)
		default:
			w.addDeviceObject(l, name)
		}
	}
}

func (l line) taint() *pb.Taint { return &pb.Taint{Key: l.options["taint"], Effect: "NoSchedule"} }

func (w *world) addNode(l line, name string) {
	f := w.put(pb.Kind_KIND_NODE, "", name)
	f.Labels = l.labels("block", "rack", "mesh", "zone", "pool", "clique")
	f.Labels[hostname] = cmp.Or(l.options["host"], name)
	node := &pb.Node{Allocatable: map[string]int64{
		"pods": int64(l.number("pods", 110)), "gpu": int64(l.number("gpu", 8)), "cpu": int64(l.number("cpu", 64)), "memory": int64(l.number("memory", 1<<40)),
	}}
	l.addDeviceOptions(f, node)
	if l.options["taint"] != "" {
		node.Taints = []*pb.Taint{l.taint()}
	}
	if status := l.options["ready"]; status != "" {
		node.Conditions = []*pb.NodeCondition{{Type: "Ready", Status: status}}
	}
	f.Body = &pb.Fact_Node{Node: node}
	if l.options["attach"] != "" {
		w.put(pb.Kind_KIND_CSI_NODE, "", name).Body = &pb.Fact_CsiNode{CsiNode: &pb.CSINode{AttachLimits: map[string]int32{"csi": int32(l.number("attach", 0))}}}
	}
}

func in(key, values string) []*pb.Requirement {
	return []*pb.Requirement{{Key: key, Operator: "In", Values: strings.Split(values, ",")}}
}

// addVolume adds a free volume of a class, or else one bound to a claim of its name.
func (w *world) addVolume(l line, name string) {
	modes := []string{cmp.Or(l.options["mode"], "ReadWriteOnce")}
	pv := &pb.PersistentVolume{StorageClass: l.options["class"], CapacityBytes: int64(l.number("size", 10)), AccessModes: modes, Phase: "Available"}
	term := &pb.NodeSelectorTerm{}
	switch {
	case l.options["host"] != "":
		term.MatchExpressions = in(hostname, l.options["host"])
	case l.options["zone"] != "":
		term.MatchExpressions = in("zone", l.options["zone"])
	case l.options["field"] != "":
		term.MatchFields = in("metadata.name", l.options["field"])
	}
	if len(term.MatchExpressions)+len(term.MatchFields) > 0 {
		pv.NodeAffinity = &pb.NodeSelector{Terms: []*pb.NodeSelectorTerm{term}}
	}
	w.put(pb.Kind_KIND_PERSISTENT_VOLUME, "", "pv-"+name).Body = &pb.Fact_PersistentVolume{PersistentVolume: pv}
	if claim := l.options["for"]; claim != "" {
		pv.Claim = &pb.ClaimReference{Namespace: "default", Name: claim}
	}
	if pv.StorageClass == "" {
		pv.Phase, pv.Claim = "Bound", &pb.ClaimReference{Namespace: "default", Name: name}
		w.put(pb.Kind_KIND_PERSISTENT_VOLUME_CLAIM, "default", name).Body = &pb.Fact_PersistentVolumeClaim{
			PersistentVolumeClaim: &pb.PersistentVolumeClaim{Bound: true, VolumeName: "pv-" + name, AccessModes: modes},
		}
	}
}

func (w *world) addClass(l line, name string) {
	class := &pb.StorageClass{WaitForFirstConsumer: true, Provisioner: l.options["driver"]}
	w.put(pb.Kind_KIND_STORAGE_CLASS, "", name).Body = &pb.Fact_StorageClass{StorageClass: class}
	if l.options["capacity"] == "" {
		return
	}
	w.put(pb.Kind_KIND_CSI_DRIVER, "", class.Provisioner).Body = &pb.Fact_CsiDriver{CsiDriver: &pb.CSIDriver{StorageCapacity: true}}
	for host := range strings.SplitSeq(l.options["hosts"], ",") {
		w.put(pb.Kind_KIND_CSI_STORAGE_CAPACITY, "default", host).Body = &pb.Fact_CsiStorageCapacity{CsiStorageCapacity: &pb.CSIStorageCapacity{
			StorageClass: name, CapacityBytes: new(int64(l.number("capacity", 0))), NodeTopology: &pb.LabelSelector{MatchLabels: map[string]string{hostname: host}},
		}}
	}
}

// addHold pins the pod that it names, or else reserves capacity for one.
func (w *world) addHold(l line, name string) {
	pin := &pb.Pin{Node: l.options["node"], Namespace: "default", Name: name}
	hold := &pb.Hold{Pins: []*pb.Pin{pin}, ExpireTime: timestamppb.New(now.Add(time.Duration(l.number("expires", 60)) * time.Second))}
	if pod := l.options["pod"]; pod != "" {
		pin.Name, pin.Uid = pod, "uid-"+pod
	} else {
		hold.Templates = []*pb.HeldPod{{Labels: l.labels("app"), Spec: l.spec(name)}}
	}
	w.put(pb.Kind_KIND_HOLD, "", name).Body = &pb.Fact_Hold{Hold: hold}
}

func (l line) levels(required, preferred string) workload.Levels {
	level := func(key string) workload.Level {
		if tier, err := strconv.Atoi(l.options[key]); err == nil {
			return workload.Level{Tier: tier}
		}
		return workload.Level{Name: topologyKey(l.options[key])}
	}
	return workload.Levels{Required: level(required), Preferred: level(preferred)}
}

func topologyKey(name string) string {
	if name == "host" {
		return hostname
	}
	return name
}

// addRole takes survivors as at=node,-,node by rank. With claims=data, rank 0 has the claim data-0.
func (w *world) addRole(l line) {
	role := workload.Role{Name: l.name, Levels: l.levels("require", "prefer"), Group: l.options["group"]}
	for _, prefix := range []string{"slice", "subslice"} {
		if size := l.number(prefix, 0); size > 0 {
			role.Slices = append(role.Slices, workload.Slice{Size: size, Levels: l.levels(prefix+"-require", prefix+"-prefer")})
		}
	}
	spec, labels, at := l.spec(l.name), map[string]string{"app": cmp.Or(l.options["app"], l.name)}, strings.Split(l.options["at"], ",")
	for rank := range l.number("pods", 1) {
		m := workload.Member{Rank: rank, Pod: workload.Pod{Namespace: "default", Name: fmt.Sprintf("%s-%d", l.name, rank), Labels: labels, Spec: spec}}
		if l.options["claims"] != "" {
			m.Spec = l.spec(strconv.Itoa(rank))
		} else if l.options["exists"] != "" {
			m.Spec = l.spec(l.name)
		}
		if rank < len(at) && at[rank] != "-" {
			m.Node = at[rank]
		}
		if m.Node != "" || l.options["exists"] != "" {
			m.UID = "uid-" + m.Name
		}
		role.Members = append(role.Members, m)
	}
	w.gang.Roles = append(w.gang.Roles, role)
}

// spec reads terms as APP/KEY, as in anti=db/rack.
func (l line) spec(suffix string) *pb.PodSpec {
	spec := &pb.PodSpec{
		Requests:     map[string]int64{"gpu": int64(l.number("gpu", 0)), "cpu": int64(l.number("cpu", 0)), "memory": int64(l.number("memory", 0))},
		NodeSelector: l.labels("pool"), Priority: int32(l.number("priority", 0)),
	}
	picks := func(option string) (*pb.LabelSelector, string) {
		app, key, _ := strings.Cut(l.options[option], "/")
		return &pb.LabelSelector{MatchLabels: map[string]string{"app": app}}, topologyKey(key)
	}
	if selector, key := picks("anti"); key != "" {
		spec.PodAntiAffinity = []*pb.PodAffinityTerm{{Selector: selector, TopologyKey: key}}
	}
	if selector, key := picks("near"); key != "" {
		spec.PodAffinity = []*pb.PodAffinityTerm{{Selector: selector, TopologyKey: key}}
	}
	for _, option := range []string{"spread", "spread2"} {
		if selector, key := picks(option); key != "" {
			spec.Spread = append(spec.Spread, &pb.SpreadConstraint{
				Selector: selector, TopologyKey: key, MaxSkew: int32(l.number("skew", 1)),
				MinDomains: int32(l.number("min-domains", 0)), IgnoreNodeAffinity: l.options["ignore-affinity"] != "",
			})
		}
	}
	if port := l.number("port", 0); port > 0 {
		spec.HostPorts = []*pb.HostPort{{Protocol: "TCP", Port: int32(port)}}
	}
	if claim := cmp.Or(l.options["claim"], l.options["claims"]+"-"+suffix); claim[0] != '-' {
		spec.Volumes = append(spec.Volumes, &pb.PodVolume{Name: "v", Source: &pb.PodVolume_Claim{Claim: claim}})
	}
	if class := l.options["class"]; class != "" {
		spec.Volumes = append(spec.Volumes, &pb.PodVolume{Name: "own", Source: &pb.PodVolume_ClaimTemplate{ClaimTemplate: &pb.PersistentVolumeClaim{
			StorageClass: &class, RequestBytes: int64(l.number("size", 10)), AccessModes: []string{"ReadWriteOnce"},
		}}})
	}
	if device := l.options["device"]; device != "" {
		spec.ResourceClaims = []string{device}
	}
	l.addDeviceClaims(spec)
	return spec
}
