package workload

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/kinds"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// maxOwners ends a chain of owners that goes in a circle.
const maxOwners = 4

// Objects finds the objects that describe pods, such as their owners, and remembers which it
// looked for. It is for one goroutine.
type Objects struct {
	// state is nil if there is no cluster to ask.
	state *model.State
	// declared is the objects of a manifest, which hide the cluster's. It is nil if there is no manifest.
	declared map[fact.Key]*pb.Fact
	// planned is the owners that do not exist yet, by UID.
	planned map[string]*pb.Fact
	// plans is by the UID of the object that was read.
	plans  map[string]*plan
	owners map[ownersKey]*owners
	sought sets.Set[fact.Key]
	// readAll is set once an answer depends on all of a cluster's objects of some kind, which sought does not list.
	readAll bool
}

// ObjectsOf returns the objects of a cluster.
func ObjectsOf(state *model.State) *Objects { return &Objects{state: state} }

// Sought returns the keys of the objects, found or not, on which the answers so far depend. A key
// without a name stands for all of its kind and namespace.
func (o *Objects) Sought() sets.Set[fact.Key] { return o.sought }

func (o *Objects) seek(key fact.Key) {
	if o.sought == nil {
		o.sought = sets.New[fact.Key]()
	}
	o.sought.Insert(key)
}

// get returns an object, or nil.
func (o *Objects) get(kind pb.Kind, namespace, name string) *pb.Fact {
	if name == "" {
		return nil
	}
	key := fact.Key{Kind: kind, Namespace: namespace, Name: name}
	if f := o.declared[key]; f != nil || o.state == nil {
		return f
	}
	o.seek(key)
	return o.state.Get(key)
}

// list returns the objects of a kind in a namespace, by name.
func (o *Objects) list(kind pb.Kind, namespace string) (all []*pb.Fact) {
	for key, f := range o.declared {
		if key.Kind == kind && key.Namespace == namespace {
			all = append(all, f)
		}
	}
	if o.state != nil {
		o.seek(fact.Key{Kind: kind, Namespace: namespace})
		for f := range o.state.InNamespace(kind, namespace) {
			if o.declared[fact.KeyOf(f)] == nil {
				all = append(all, f)
			}
		}
	}
	slices.SortFunc(all, func(a, b *pb.Fact) int { return cmp.Compare(a.Key.Name, b.Key.Name) })
	return all
}

// kaiLevel returns the node label for which a level of one of KAI's Topologies stands.
func (o *Objects) kaiLevel(topology, level string) string {
	for _, l := range o.get(pb.Kind_KIND_KAI_TOPOLOGY, "", topology).GetTopologyLevels().GetLevels() {
		if l.Alias == level && level != "" {
			return l.NodeLabel
		}
	}
	return level
}

// owners is the objects that own a pod, or that it names as its group.
type owners struct {
	// objects goes nearest first.
	objects []*pb.Fact
	// unseen names one that must exist and has not been seen yet, and forbidden one that cannot be.
	unseen, forbidden string
}

// ownersKey is equal for pods that have the same owners: the UID of their controller, and the names
// of their PodGroups. A webhook may put each pod of one controller in another group.
type ownersKey struct{ controller, groups string }

func (o *Objects) ownersOf(pod *pb.Fact) *owners {
	key := ownersKey{controller: fact.Controller(pod).GetUid()}
	if o.declared == nil { // no webhook has seen a manifest's pods
		for _, a := range adapters {
			if a.passive && a.objectName != nil {
				key.groups += a.objectName(pod)
			}
		}
	}
	if found := o.owners[key]; found != nil {
		return found
	}
	found := &owners{}
	o.addControllers(found, pod)
	for _, a := range adapters {
		if a.objectName == nil || a.objectName(pod) == "" {
			continue
		}
		switch object := o.get(a.kind, pod.Key.Namespace, a.objectName(pod)); {
		case object == nil && a.passive:
			o.addMissing(found, a.kind, a.gvk.Kind, a.objectName(pod))
		case object != nil && !slices.Contains(found.objects, object) && !o.restatesJob(object):
			found.objects = append(found.objects, object)
			o.addControllers(found, object)
		}
	}
	if key.controller != "" {
		if o.owners == nil {
			o.owners = map[ownersKey]*owners{}
		}
		o.owners[key] = found
	}
	return found
}

// addControllers adds an object's controller, that one's controller, and so on.
func (o *Objects) addControllers(found *owners, f *pb.Fact) {
	for range maxOwners {
		ref := fact.Controller(f)
		owner := o.planned[ref.GetUid()]
		if owner == nil {
			kind := workloadKind(ref)
			if kind == pb.Kind_KIND_UNSPECIFIED {
				return
			}
			if owner = o.get(kind, f.Key.Namespace, ref.Name); owner.GetUid() != ref.Uid {
				o.addMissing(found, kind, ref.Kind, ref.Name)
				return
			}
		}
		if !slices.Contains(found.objects, owner) {
			found.objects = append(found.objects, owner)
		}
		f = owner
	}
}

// addMissing notes an owner that was not found. Pods wait for it unless the watcher cannot read its
// kind: such pods were placed without it before that right, or that CRD, was there.
func (o *Objects) addMissing(found *owners, kind pb.Kind, kindName, name string) {
	what := fmt.Sprintf("%s %.253s", kindName, name)
	switch {
	case o.declared != nil, slices.Contains(SizedOwnerKinds(), kind):
		found.unseen = cmp.Or(found.unseen, what)
	case o.state == nil:
	case o.state.Forbidden(kind):
		found.forbidden = cmp.Or(found.forbidden, what)
	case o.state.Freshness(kind) != nil && !o.state.Absent(kind):
		found.unseen = cmp.Or(found.unseen, what)
	}
	o.seek(fact.FreshnessKey(kind))
}

// workloadKind returns the kind of an owner that may say something about its pods' gang, or KIND_UNSPECIFIED.
func workloadKind(ref *pb.Owner) pb.Kind {
	if kind := OwnerKind(ref); ref == nil || slices.Contains(SizedOwnerKinds(), kind) {
		return kind
	}
	if kind := kinds.ByGroupKind(schema.FromAPIVersionAndKind(ref.ApiVersion, ref.Kind).GroupKind()); slices.Contains(kinds.Owners, kind) {
		return kind.ID
	}
	return pb.Kind_KIND_UNSPECIFIED
}
