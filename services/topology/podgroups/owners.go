package podgroups

import (
	"cmp"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// cluster is one state with its settings.
type cluster struct {
	*model.State
	settings *pb.PodGroupSettings
	// tierNames is the result of [tierNames].
	tierNames sets.Set[string]
}

// tierNames returns the names that HyperNodes give their tiers, or nil while not all HyperNodes
// are known. No write waits for them: they only decide a warning.
func tierNames(state *model.State) sets.Set[string] {
	if !state.Complete(pb.Kind_KIND_HYPER_NODE) {
		return nil
	}
	names := sets.New[string]()
	for hyperNode := range state.All(pb.Kind_KIND_HYPER_NODE) {
		names.Insert(tierName(hyperNode))
	}
	return names
}

func tierName(hyperNode *pb.Fact) string { return hyperNode.GetHyperNode().GetSpec().GetTierName() }

func ownerKey(of *pb.Fact, ref *pb.Owner) fact.Key {
	return fact.Key{Kind: workload.OwnerKind(ref), Namespace: of.Key.Namespace, Name: ref.GetName()}
}

// owner returns the object that a reference names, or nil. Its UID must match too.
func (c cluster) owner(of *pb.Fact, ref *pb.Owner) *pb.Fact {
	if owner := c.Get(ownerKey(of, ref)); owner != nil && owner.Uid == ref.GetUid() && owner.Malformed == "" {
		return owner
	}
	return nil
}

func (c cluster) controller(of *pb.Fact) *pb.Fact { return c.owner(of, fact.Controller(of)) }

// annotationSources returns the owners whose annotations a pod's group inherits, in
// order of precedence. If an owner that matters has not been seen, it names that instead.
func (c cluster) annotationSources(pod *pb.Fact) (owners []*pb.Fact, missing string) {
	for _, ref := range pod.Owners {
		kind := workload.OwnerKind(ref)
		inherits := kind != pb.Kind_KIND_POD && !c.settings.GetIgnoreOwnerAnnotations()
		if kind == pb.Kind_KIND_UNSPECIFIED || !inherits && !ref.GetController() {
			continue
		}
		owner := c.owner(pod, ref)
		if owner == nil {
			return nil, ownerKey(pod, ref).String()
		}
		if inherits {
			owners = append(owners, owner)
		}
	}
	return owners, ""
}

// newestRevision returns the revision that a pod's controller now makes, if it tells them apart.
func (c cluster) newestRevision(pod *pb.Fact) string {
	workload := c.controller(pod).GetWorkload()
	return cmp.Or(workload.GetUpdateRevision(), workload.GetTemplateGeneration())
}

// atZero reports whether owner, which may be nil, is a ReplicaSet or StatefulSet that wants no pods.
func atZero(owner *pb.Fact) bool {
	kind, workload := owner.GetKey().GetKind(), owner.GetWorkload()
	return (kind == pb.Kind_KIND_REPLICA_SET || kind == pb.Kind_KIND_STATEFUL_SET) && workload != nil && workload.GetReplicas() == 0
}

// groupOwners returns the owner references of a group made for pod.
func groupOwners(pod *pb.Fact) []*pb.PodGroupOwner {
	if fact.Controller(pod) == nil {
		return []*pb.PodGroupOwner{{
			ApiVersion: "v1", Kind: "Pod", Name: pod.Key.Name, Uid: pod.Uid,
			Controller: new(true), BlockOwnerDeletion: new(true),
		}}
	}
	owners := make([]*pb.PodGroupOwner, len(pod.Owners))
	for i, o := range pod.Owners {
		owners[i] = &pb.PodGroupOwner{
			ApiVersion: o.ApiVersion, Kind: o.Kind, Name: o.Name, Uid: o.Uid,
			Controller: o.Controller, BlockOwnerDeletion: o.BlockOwnerDeletion,
		}
	}
	return owners
}
