package filters

import (
	"cmp"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"
	"k8s.io/apimachinery/pkg/types"

	"google.golang.org/protobuf/proto"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
	"github.com/isoline-project/isoline/services/topology/workload"

	corev1 "k8s.io/api/core/v1"
)

// claimResolver finds the claims and volumes behind pods' volumes. The four volume filters
// of a question share one.
type claimResolver struct {
	snapshot *framework.Snapshot
	state    *model.State
	pods     []*workload.Pod
	// unused is true if no pod of the snapshot has a claim.
	unused bool
	// users counts the pods that name each claim. It is nil until needed.
	users   map[types.NamespacedName]int32
	planned map[string]*pb.PersistentVolumeClaim
	// defaulted gives, for a template that names no class, a copy with the default one.
	defaulted map[*pb.PersistentVolumeClaim]*pb.PersistentVolumeClaim

	// lastClaims is those of lastPod, which each filter asks about in turn.
	lastPod    *workload.Pod
	lastClaims []podClaim
}

// podClaim is the claim behind one of a pod's volumes.
type podClaim struct {
	// key is namespace/name.
	key string
	// fact is nil unless the claim exists. The body comes from a template if neither the
	// claim nor the pod exists yet, and is nil if there is no claim to be had.
	fact *pb.Fact
	body *pb.PersistentVolumeClaim
	// volume is the PersistentVolume that it names, if that exists.
	volume    *pb.Fact
	ephemeral bool
	// usable is false if it is missing, lost, being deleted or another pod's.
	usable bool
}

func hasVolumes(spec *pb.PodSpec) bool { return len(spec.GetVolumes()) > 0 }

// resolverFor returns nil if no pod of the question has a volume.
func resolverFor(c *framework.CycleState) *claimResolver {
	if !c.AnySpec(hasVolumes) {
		return nil
	}
	return framework.Shared(c, func(c *framework.CycleState) *claimResolver {
		r := &claimResolver{
			snapshot: c.Snapshot, state: c.Snapshot.State, pods: c.Pods,
			unused:  !c.Snapshot.AnyAssumed() && c.Snapshot.State.Empty(model.PodsByClaim),
			planned: make(map[string]*pb.PersistentVolumeClaim, len(c.Claims)), defaulted: map[*pb.PersistentVolumeClaim]*pb.PersistentVolumeClaim{},
		}
		for _, f := range c.Claims {
			r.planned[f.Key.Namespace+"/"+f.Key.Name] = f.GetPersistentVolumeClaim()
		}
		return r
	})
}

// claimName returns "" for a volume that is not a claim.
func claimName(pod *workload.Pod, volume *pb.PodVolume) string {
	switch {
	case volume.GetEphemeral() != nil:
		return pod.Name + "-" + volume.Name
	case volume.GetClaimTemplate() != nil:
		return volume.Name + "-" + pod.Name
	default:
		return volume.GetClaim()
	}
}

// claimIndex lists pods by their claims, as namespace/name.
type claimIndex struct{}

func (claimIndex) Values(pod *workload.Pod) (keys []string) {
	for _, volume := range pod.Spec.GetVolumes() {
		if name := claimName(pod, volume); name != "" {
			keys = append(keys, pod.Namespace+"/"+name)
		}
	}
	return keys
}

// nodesOfUsers returns the nodes of the snapshot's pods that use a claim, or nil if there are none.
func (r *claimResolver) nodesOfUsers(key string) *roaring.Bitmap {
	if r.unused || !r.snapshot.AnyAssumed() && !r.state.Has(model.PodsByClaim, key) {
		return nil
	}
	nodes := roaring.New()
	for user := range r.snapshot.Lookup(claimIndex{}, []string{key}, r.state.Lookup(model.PodsByClaim, key)) {
		nodes.Add(r.snapshot.NodeOf(user).ID)
	}
	if nodes.IsEmpty() {
		return nil
	}
	return nodes
}

// claimsOf returns a pod's claims, each once. The next call for another pod overwrites them.
func (r *claimResolver) claimsOf(pod *workload.Pod) []podClaim {
	if pod == r.lastPod {
		return r.lastClaims
	}
	r.lastPod, r.lastClaims = pod, r.lastClaims[:0]
	for _, volume := range pod.Spec.GetVolumes() {
		if name := claimName(pod, volume); name != "" {
			claim := r.resolve(pod, volume, name)
			if !slices.ContainsFunc(r.lastClaims, func(other podClaim) bool { return other.key == claim.key }) {
				r.lastClaims = append(r.lastClaims, claim)
			}
		}
	}
	return r.lastClaims
}

func (r *claimResolver) resolve(pod *workload.Pod, volume *pb.PodVolume, name string) podClaim {
	c := podClaim{key: pod.Namespace + "/" + name, ephemeral: volume.GetEphemeral() != nil}
	c.fact = r.state.Get(fact.Key{Kind: pb.Kind_KIND_PERSISTENT_VOLUME_CLAIM, Namespace: pod.Namespace, Name: name})
	if c.body = c.fact.GetPersistentVolumeClaim(); c.fact == nil && pod.UID == "" {
		c.body = r.withDefaultClass(cmp.Or(volume.GetEphemeral(), volume.GetClaimTemplate(), r.planned[c.key]))
	}
	if name := c.body.GetVolumeName(); name != "" {
		c.volume = r.volume(name)
	}
	foreign := c.fact != nil && c.ephemeral && (pod.UID == "" || fact.Controller(c.fact).GetUid() != pod.UID)
	c.usable = c.body != nil && !c.body.Lost && c.fact.GetDeleteTime() == nil && !foreign && (!c.body.Bound || c.volume != nil)
	return c
}

// withDefaultClass gives a template that names no class the default one.
func (r *claimResolver) withDefaultClass(template *pb.PersistentVolumeClaim) *pb.PersistentVolumeClaim {
	if template == nil || template.StorageClass != nil {
		return template
	}
	if r.defaulted[template] == nil {
		r.defaulted[template] = proto.CloneOf(template)
		r.defaulted[template].StorageClass = new(r.defaultClass())
	}
	return r.defaulted[template]
}

// defaultClass returns the newest of the classes that are marked as the default.
func (r *claimResolver) defaultClass() string {
	var newest *pb.Fact
	for f := range r.state.All(pb.Kind_KIND_STORAGE_CLASS) {
		if f.GetStorageClass().GetIsDefault() && (newest == nil || f.CreateTime.GetSeconds() > newest.CreateTime.GetSeconds()) {
			newest = f
		}
	}
	return newest.GetKey().GetName()
}

func (r *claimResolver) volume(name string) *pb.Fact {
	return r.state.Get(fact.Key{Kind: pb.Kind_KIND_PERSISTENT_VOLUME, Name: name})
}

func (r *claimResolver) class(name string) *pb.StorageClass {
	return r.state.Get(fact.Key{Kind: pb.Kind_KIND_STORAGE_CLASS, Name: name}).GetStorageClass()
}

func (r *claimResolver) driver(name string) *pb.CSIDriver {
	return r.state.Get(fact.Key{Kind: pb.Kind_KIND_CSI_DRIVER, Name: name}).GetCsiDriver()
}

// waitsForConsumer reports whether a claim gets its volume once its first pod has a node.
func (r *claimResolver) waitsForConsumer(c *podClaim) bool {
	return c.usable && !c.body.Bound && c.body.VolumeName == "" && r.class(c.body.GetStorageClass()).GetWaitForFirstConsumer()
}

// private reports whether a claim is unbound and has one pod. Pods with such claims are
// interchangeable, and each copy of a gang gets new ones.
func (r *claimResolver) private(c *podClaim) bool {
	return !c.body.GetBound() && !r.sharedInGang(c) && r.nodesOfUsers(c.key) == nil
}

// sharedInGang reports whether several of the pods being placed name a claim.
func (r *claimResolver) sharedInGang(c *podClaim) bool {
	if len(r.pods) == 1 {
		return false
	}
	if r.users == nil {
		r.users = make(map[types.NamespacedName]int32, len(r.pods))
		for _, pod := range r.pods {
			for _, volume := range pod.Spec.GetVolumes() {
				r.users[types.NamespacedName{Namespace: pod.Namespace, Name: claimName(pod, volume)}]++
			}
		}
	}
	namespace, name, _ := strings.Cut(c.key, "/")
	return r.users[types.NamespacedName{Namespace: namespace, Name: name}] > 1
}

// claimWatch waits for the changes that could alter what a claim asks of a node.
type claimWatch struct{ key, volume string }

func (c *podClaim) watch() claimWatch { return claimWatch{c.key, c.body.GetVolumeName()} }

func (w claimWatch) WaitsFor() []framework.Event {
	events := []framework.Event{{Kind: pb.Kind_KIND_PERSISTENT_VOLUME_CLAIM, Subject: w.key}}
	if w.volume != "" {
		return append(events, framework.Event{Kind: pb.Kind_KIND_PERSISTENT_VOLUME, Subject: "/" + w.volume})
	}
	return append(events, framework.Event{Kind: pb.Kind_KIND_STORAGE_CLASS})
}

func hasMode(modes []string, mode corev1.PersistentVolumeAccessMode) bool {
	return slices.Contains(modes, string(mode))
}
