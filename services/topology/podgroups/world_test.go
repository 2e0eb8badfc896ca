package podgroups

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/plan"
)

const gpu = "nvidia.com/gpu"

type option func(*pb.Fact)

// object builds a fact whose UID is its name, unless an option says otherwise.
func object(kind pb.Kind, name string, f *pb.Fact, options []option) *pb.Fact {
	f.Key, f.Uid = &pb.Key{Kind: kind, Namespace: "ns", Name: name}, name
	f.Labels, f.Annotations = map[string]string{}, map[string]string{}
	for _, o := range options {
		o(f)
	}
	return f
}

func pod(name string, options ...option) *pb.Fact {
	body := &pb.Pod{Phase: pb.PodPhase_POD_PHASE_PENDING, Spec: &pb.PodSpec{SchedulerName: "volcano", Requests: map[string]int64{}}}
	return object(pb.Kind_KIND_POD, name, &pb.Fact{Body: &pb.Fact_Pod{Pod: body}}, options)
}

func owner(kind pb.Kind, name string, replicas int32, options ...option) *pb.Fact {
	return object(kind, name, &pb.Fact{Body: &pb.Fact_Workload{Workload: &pb.Workload{Replicas: &replicas}}}, options)
}

func replicaSet(name string, replicas int32, options ...option) *pb.Fact {
	return owner(pb.Kind_KIND_REPLICA_SET, name, replicas, options...)
}

func statefulSet(name string, replicas int32, options ...option) *pb.Fact {
	return owner(pb.Kind_KIND_STATEFUL_SET, name, replicas, options...)
}

// podGroup builds the group of one pod that asks for nothing.
func podGroup(uid string, options ...option) *pb.Fact {
	body := &pb.PodGroup{Derived: &pb.PodGroupFields{}, Spec: &pb.PodGroupSpec{
		MinMember: 1, MinResources: map[string]int64{"count/pods": 1, "pods": 1}, Queue: "default",
	}}
	return object(pb.Kind_KIND_POD_GROUP, "podgroup-"+uid, &pb.Fact{Body: &pb.Fact_PodGroup{PodGroup: body}}, options)
}

func settings(s *pb.PodGroupSettings) *pb.Fact {
	return &pb.Fact{Key: fact.SettingsKey.Proto(), Body: &pb.Fact_Settings{Settings: &pb.Settings{PodGroups: s}}}
}

func hyperNode(tierName string) *pb.Fact {
	return &pb.Fact{
		Key:  &pb.Key{Kind: pb.Kind_KIND_HYPER_NODE, Name: "h"},
		Body: &pb.Fact_HyperNode{HyperNode: &pb.HyperNode{Spec: &pb.HyperNodeSpec{TierName: tierName}}},
	}
}

func hyperNodesAre(state pb.FreshnessState) *pb.Fact {
	return fact.Freshness(pb.Kind_KIND_HYPER_NODE, state, "")
}

func refusal(uid, part string) *pb.Fact {
	target := groupID{"ns", uid}.key()
	return &pb.Fact{
		Key:  fact.FailureKey(target, part).Proto(),
		Body: &pb.Fact_Failure{Failure: &pb.Failure{Target: target.Proto(), Part: part, Error: "queue is closed"}},
	}
}

func reference(apiVersion, kind, name, uid string, controller bool) option {
	return func(f *pb.Fact) {
		f.Owners = append(f.Owners, &pb.Owner{ApiVersion: apiVersion, Kind: kind, Name: name, Uid: uid, Controller: &controller})
	}
}

func ofReplicaSet(name string) option  { return reference("apps/v1", "ReplicaSet", name, name, true) }
func ofStatefulSet(name string) option { return reference("apps/v1", "StatefulSet", name, name, true) }
func ofCustom(name string) option      { return reference("example.com/v1", "Job", name, name, true) }

func annotated(key, value string) option { return func(f *pb.Fact) { f.Annotations[key] = value } }
func labelled(key, value string) option  { return func(f *pb.Fact) { f.Labels[key] = value } }
func withUID(uid string) option          { return func(f *pb.Fact) { f.Uid = uid } }
func in(uid string) option               { return annotated(groupNameKey, "podgroup-"+uid) }
func revision(r string) option           { return labelled("controller-revision-hash", r) }
func updatingTo(r string) option         { return func(f *pb.Fact) { f.GetWorkload().UpdateRevision = r } }
func scheduler(name string) option       { return func(f *pb.Fact) { f.GetPod().Spec.SchedulerName = name } }

func asking(name string, amount int64) option {
	return func(f *pb.Fact) { f.GetPod().Spec.Requests[name] = amount }
}

func holding(name string, amount int64) option {
	return func(f *pb.Fact) {
		maps.Copy(f.GetPodGroup().Spec.MinResources, map[string]int64{name: amount, "requests." + name: amount})
	}
}

func edited(edit func(*pb.PodGroup)) option { return func(f *pb.Fact) { edit(f.GetPodGroup()) } }

func deleting(f *pb.Fact)  { f.DeleteTime = &timestamppb.Timestamp{Seconds: 1} }
func succeeded(f *pb.Fact) { f.GetPod().Phase = pb.PodPhase_POD_PHASE_SUCCEEDED }
func bound(f *pb.Fact)     { f.GetPod().NodeName = "node" }
func ordered(f *pb.Fact)   { f.GetWorkload().OrderedReady = true }

// world runs the result on a model.
type world struct {
	builder *model.Builder
	state   *model.State
	result  plan.Result
	outputs *plan.Outputs

	now, wake time.Time
}

func newWorld(facts ...*pb.Fact) *world {
	w := &world{builder: model.NewBuilder("test"), result: New(), outputs: plan.NewOutputs(pb.Feature_FEATURE_PODGROUPS)}
	w.put(facts...)
	return w
}

func (w *world) put(facts ...*pb.Fact) {
	var deltas []*pb.Delta
	for _, f := range facts {
		deltas = append(deltas, fact.Put(f))
	}
	w.apply(deltas...)
}

func (w *world) apply(deltas ...*pb.Delta) {
	w.builder.Apply(deltas...)
	state, changes := w.builder.Publish(model.Position{})
	w.state = state
	w.wake = w.result.Update(&plan.Input{State: state, Changes: changes, Now: w.now}, w.outputs)
}

// sleep lets time pass for as long as the result asks.
func (w *world) sleep() {
	for !w.wake.IsZero() {
		w.now = w.wake
		w.apply()
	}
}

// writes describes each step that writes an object.
func (w *world) writes() (lines []string) {
	for step := range w.outputs.Snapshot().Steps() {
		if !step.Announces() {
			line := step.Intent.Target.Name + ": " + step.Intent.Summary
			if step.WaitsFor != "" {
				line += ", after " + step.WaitsFor
			}
			lines = append(lines, line)
		}
	}
	return lines
}

// warnings describes each Warning Event.
func (w *world) warnings() (lines []string) {
	for step := range w.outputs.Snapshot().Steps() {
		for _, event := range step.Intent.Events {
			if event.Warning {
				lines = append(lines, fmt.Sprintf("%s %s: %s", step.Intent.Target.Name, event.Reason, event.Note))
			}
		}
	}
	return lines
}

// written returns what the first group to be written gets, or nil.
func (w *world) written() *pb.PutPodGroup {
	for step := range w.outputs.Snapshot().Steps() {
		if put := step.Intent.GetPodGroup().GetPut(); put != nil {
			return put
		}
	}
	return nil
}

// ready returns the writes that may be sent now.
func (w *world) ready() (intents []*pb.Intent) {
	for step := range w.outputs.Snapshot().Steps() {
		if !step.Announces() && step.WaitsFor == "" {
			intents = append(intents, step.Intent)
		}
	}
	return intents
}

// settle lets every write succeed, until none is left. It reports whether that happened.
func (w *world) settle() bool {
	for range 5 {
		w.sleep()
		intents := w.ready()
		if len(intents) == 0 {
			return true
		}
		for _, intent := range intents {
			w.apply(effect(intent))
		}
	}
	return false
}

// effect returns what a watch reports after an intent has been applied.
func effect(intent *pb.Intent) *pb.Delta {
	if intent.GetDelete() != nil {
		return fact.Remove(fact.FromProto(intent.Target))
	}
	old := intent.Observed
	put := intent.GetPodGroup().GetPut()
	if put == nil {
		joined := proto.CloneOf(old)
		joined.Annotations = map[string]string{}
		maps.Copy(joined.Annotations, old.Annotations)
		joined.Annotations[groupNameKey] = intent.GetPodGroup().GetJoin()
		return fact.Put(joined)
	}
	group := podGroup(strings.TrimPrefix(intent.Target.Name, "podgroup-"))
	group.Labels, group.Annotations, group.Owners = put.Labels, put.Annotations, old.GetOwners()
	for _, o := range put.Owners {
		reference(o.ApiVersion, o.Kind, o.Name, o.Uid, o.GetController())(group)
	}
	group.GetPodGroup().Spec = proto.CloneOf(put.Spec)
	if put.Spec.Queue == "" {
		group.GetPodGroup().Spec.Queue = "default"
	}
	group.GetPodGroup().Derived = &pb.PodGroupFields{
		Labels: slices.Sorted(maps.Keys(put.Labels)), Annotations: slices.Sorted(maps.Keys(put.Annotations)),
		PriorityClassName: true, TopologyMode: true, HighestTierAllowed: true, HighestTierName: true,
	}
	return fact.Put(group)
}
