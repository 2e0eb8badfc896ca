package placement

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// storage is the claims and volumes of one question.
type storage struct {
	*board
	// gang is true if a pod's own claims are summed against a class's capacity.
	gang bool
	// users counts, by namespace/name, the pods being placed and the guests that name a claim.
	users map[string]int
	// claims holds the claims that must be told apart from others like them.
	claims  map[string]*claim
	planned map[string]*pb.PersistentVolumeClaim
	// templates gives, for a template that names no class, a copy with the default one.
	templates map[*pb.PersistentVolumeClaim]*pb.PersistentVolumeClaim
	reaches   map[string]*roaring.Bitmap
	supply    supply
}

// claim is a PersistentVolumeClaim, or the promise of one.
type claim struct {
	name string
	// offer is nil for a bound claim.
	offer *offer
	// private claims are one pod's, wait for their first consumer, and differ only
	// by offer. They have no state, so pods that have them are interchangeable.
	private bool
	// onePod and oneNode say how far it can be shared.
	onePod, oneNode bool

	// users counts the pods placed or assumed that use it; the first went to node,
	// and got volume if one was free.
	users  int
	node   uint32
	volume *freeVolume
}

// volumes is what a pod's volumes ask of a node.
type volumes struct {
	// own is the limits that are not those of the pod's shape.
	own         []limit
	uses        []*claim // all but the private ones
	pending     []*claim // the unbound ones, smallest first
	disks       []*pb.InlineDisk
	attachments []attachment
}

// private returns the part of v that all pods of the same shape have.
func (v volumes) private() volumes {
	return volumes{
		pending:     slices.DeleteFunc(slices.Clone(v.pending), func(c *claim) bool { return !c.private }),
		attachments: slices.DeleteFunc(slices.Clone(v.attachments), func(a attachment) bool { return a.handle != "" }),
	}
}

func newStorage(b *board, pods []*Pod, planned []*pb.Fact, gang bool) storage {
	st := storage{
		board: b, gang: gang, users: map[string]int{}, claims: map[string]*claim{},
		planned:   map[string]*pb.PersistentVolumeClaim{},
		templates: map[*pb.PersistentVolumeClaim]*pb.PersistentVolumeClaim{}, reaches: map[string]*roaring.Bitmap{},
	}
	for _, f := range planned {
		st.planned[f.Key.Namespace+"/"+f.Key.Name] = f.GetPersistentVolumeClaim()
	}
	count := func(pod *Pod) {
		for _, volume := range pod.Spec.GetVolumes() {
			if name := claimName(pod, volume); name != "" {
				st.users[pod.Namespace+"/"+name]++
			}
		}
	}
	for _, pod := range pods {
		count(pod)
	}
	if len(st.users) > 0 {
		for _, guest := range b.guests {
			count(&guest.Pod)
		}
	}
	return st
}

func claimName(pod *Pod, volume *pb.PodVolume) string {
	switch {
	case volume.GetEphemeral() != nil:
		return pod.Name + "-" + volume.Name
	case volume.GetClaimTemplate() != nil:
		return volume.Name + "-" + pod.Name
	default:
		return volume.GetClaim()
	}
}

// source is the claim behind one of a pod's volumes.
type source struct {
	// key is namespace/name.
	key string
	// fact is nil unless the claim exists. Body comes from a template if neither the
	// claim nor the pod exists yet, and is nil if there is no claim to be had.
	fact *pb.Fact
	body *pb.PersistentVolumeClaim
	// volume is the PersistentVolume that it names, if that exists.
	volume *pb.Fact
}

func (st *storage) sourceOf(pod *Pod, volume *pb.PodVolume) source {
	if volume.GetDisk() != nil {
		return source{}
	}
	name := claimName(pod, volume)
	src := source{key: pod.Namespace + "/" + name}
	src.fact = st.state.Get(fact.Key{Kind: pb.Kind_KIND_PERSISTENT_VOLUME_CLAIM, Namespace: pod.Namespace, Name: name})
	if src.body = src.fact.GetPersistentVolumeClaim(); src.fact == nil && pod.UID == "" {
		src.body = st.withClass(cmp.Or(volume.GetEphemeral(), volume.GetClaimTemplate(), st.planned[src.key]))
	}
	if name := src.body.GetVolumeName(); name != "" {
		src.volume = st.volume(name)
	}
	return src
}

// withClass gives a template that names no class the default one.
func (st *storage) withClass(template *pb.PersistentVolumeClaim) *pb.PersistentVolumeClaim {
	if template == nil || template.StorageClass != nil {
		return template
	}
	if st.templates[template] == nil {
		st.templates[template] = proto.CloneOf(template)
		st.templates[template].StorageClass = new(st.defaultClass())
	}
	return st.templates[template]
}

// defaultClass returns the newest of the classes that are marked as the default.
func (st *storage) defaultClass() string {
	var newest *pb.Fact
	for f := range st.state.All(pb.Kind_KIND_STORAGE_CLASS) {
		if f.GetStorageClass().GetIsDefault() && (newest == nil || f.CreateTime.GetSeconds() > newest.CreateTime.GetSeconds()) {
			newest = f
		}
	}
	return newest.GetKey().GetName()
}

func (st *storage) volume(name string) *pb.Fact {
	return st.state.Get(fact.Key{Kind: pb.Kind_KIND_PERSISTENT_VOLUME, Name: name})
}

func (st *storage) class(name string) *pb.StorageClass {
	return st.state.Get(fact.Key{Kind: pb.Kind_KIND_STORAGE_CLASS, Name: name}).GetStorageClass()
}

// resolve works out what a pod's volumes ask. Pods with equal keys ask the same:
// the first key covers private claims, and the second all else.
func (st *storage) resolve(pod *Pod) (v volumes, privateKey, otherKey string) {
	var seen []string
	for _, volume := range pod.Spec.GetVolumes() {
		src := st.sourceOf(pod, volume)
		at := st.attachmentOf(volume, src)
		if disk := volume.GetDisk(); disk != nil {
			v.disks = append(v.disks, disk)
			otherKey = joinKey(otherKey, contentKey(disk))
		} else if name := claimName(pod, volume); slices.Contains(seen, name) {
			continue
		} else if c := st.resolveClaim(pod, volume, src, &v); c != nil && c.private {
			seen, at.handle = append(seen, name), ""
			privateKey = joinKey(privateKey, strconv.Itoa(c.offer.id))
		} else {
			seen = append(seen, name)
			otherKey = joinKey(otherKey, pod.Namespace, name)
		}
		if at.driver != "" && (at.handle == "" || !slices.Contains(v.attachments, at)) {
			v.attachments = append(v.attachments, at)
		}
	}
	slices.SortStableFunc(v.pending, func(a, b *claim) int { return cmp.Compare(a.offer.bytes, b.offer.bytes) })
	return v, privateKey, otherKey
}

// resolveClaim adds one claim to v. It returns nil if the claim allows no node.
func (st *storage) resolveClaim(pod *Pod, volume *pb.PodVolume, src source, v *volumes) *claim {
	key, f, body, pv := src.key, src.fact, src.body, src.volume
	restrict := func(kind pb.CauseType, subject string, nodes *roaring.Bitmap) {
		v.own = append(v.own, limit{cause{kind, subject}, nodes})
	}
	foreign := f != nil && volume.GetEphemeral() != nil && (pod.UID == "" || fact.Controller(f).GetUid() != pod.UID)
	if body == nil || body.Lost || f.GetDeleteTime() != nil || foreign || body.Bound && pv == nil {
		restrict(pb.CauseType_CAUSE_TYPE_CLAIM_UNUSABLE, key, roaring.New())
		return nil
	}
	if !body.Bound && (body.VolumeName != "" || !st.class(body.GetStorageClass()).GetWaitForFirstConsumer()) {
		restrict(pb.CauseType_CAUSE_TYPE_CLAIM_UNBOUND, key, roaring.New())
		return nil
	}

	c := st.claim(key, f, body)
	if c.onePod {
		for user := range st.residents(st.state.Lookup(model.PodsByClaim, key), nil) {
			if user.UID == "" || user.UID != pod.UID {
				restrict(pb.CauseType_CAUSE_TYPE_CLAIM_IN_USE, key, roaring.New())
				break
			}
		}
	}
	if !c.private {
		v.uses = append(v.uses, c)
	}
	if !body.Bound {
		v.pending = append(v.pending, c)
		if body.SelectedNode != "" {
			restrict(pb.CauseType_CAUSE_TYPE_CLAIM_IN_USE, key, named(st.state, body.SelectedNode))
		}
		return c
	}
	if affinity := pv.GetPersistentVolume().GetNodeAffinity(); affinity != nil {
		restrict(pb.CauseType_CAUSE_TYPE_VOLUME_AFFINITY, body.VolumeName, st.reach(affinity, honorFields))
	}
	if nodes := zoneNodes(st.state, pv.Labels); nodes != nil && volume.GetEphemeral() == nil {
		restrict(pb.CauseType_CAUSE_TYPE_VOLUME_ZONE, body.VolumeName, nodes)
	}
	return c
}

func (st *storage) claim(key string, f *pb.Fact, body *pb.PersistentVolumeClaim) *claim {
	if c := st.claims[key]; c != nil {
		return c
	}
	has := func(mode corev1.PersistentVolumeAccessMode) bool {
		return slices.Contains(body.AccessModes, string(mode))
	}
	c := &claim{name: key, onePod: has(corev1.ReadWriteOncePod), oneNode: !has(corev1.ReadWriteMany) && !has(corev1.ReadOnlyMany)}
	if !body.Bound {
		var special bool
		c.offer, special = st.offer(key, f.GetUid(), body)
		c.private = !special && st.users[key] <= 1
	}
	if !c.private {
		st.claims[key] = c
	}
	return c
}

// reach returns the nodes of a volume's affinity, with one bitmap for equal affinities.
func (st *storage) reach(affinity *pb.NodeSelector, fields bool) *roaring.Bitmap {
	if affinity == nil {
		return st.state.AllNodes()
	}
	if terms := affinity.Terms; len(terms) == 1 && len(terms[0].MatchExpressions) == 1 && len(terms[0].MatchFields) == 0 {
		if e := terms[0].MatchExpressions[0]; namesOneValue(e) {
			return st.state.WithLabel(e.Key, e.Values[0])
		}
	}
	key := strconv.FormatBool(fields) + contentKey(affinity)
	if st.reaches[key] == nil {
		st.reaches[key] = selectNodes(st.state, affinity, fields)
	}
	return st.reaches[key]
}

// zoneLabels pairs each label that confines a volume with the one that a node may have instead.
var zoneLabels = [...][2]string{
	{corev1.LabelTopologyZone, ""},
	{corev1.LabelTopologyRegion, ""},
	{corev1.LabelFailureDomainBetaZone, corev1.LabelTopologyZone},
	{corev1.LabelFailureDomainBetaRegion, corev1.LabelTopologyRegion},
}

// zoneNodes returns the nodes that a volume's zone and region labels allow, or
// nil if it has none. A node with no such label at all is allowed.
func zoneNodes(state *model.State, labels map[string]string) *roaring.Bitmap {
	if len(labels) == 0 {
		return nil
	}
	var allowed *roaring.Bitmap
	for _, keys := range zoneLabels {
		values := strings.Split(labels[keys[0]], "__")
		if slices.Contains(values, "") {
			continue
		}
		nodes := roaring.New()
		for _, value := range values {
			nodes.Or(state.WithLabel(keys[0], value))
			nodes.Or(roaring.AndNot(state.WithLabel(keys[1], value), state.WithKey(keys[0])))
		}
		if allowed != nil {
			nodes.And(allowed)
		}
		allowed = nodes
	}
	if allowed == nil {
		return nil
	}
	unlabelled := state.AllNodes().Clone()
	for _, keys := range zoneLabels {
		unlabelled.AndNot(state.WithKey(keys[0]))
	}
	allowed.Or(unlabelled)
	return allowed
}

// serveGuests lets assumed pods have their volumes first.
func (st *storage) serveGuests() {
	if len(st.users) == 0 {
		return
	}
	warnings := st.warnings
	for _, guest := range st.guests {
		v, _, _ := st.resolve(&guest.Pod)
		st.take(&v, guest.node.ID)
	}
	st.warnings = warnings
}

// anchor keeps the claims of a pod that already runs on that pod's node.
func (st *storage) anchor(pod *Pod, node uint32) {
	for _, volume := range pod.Spec.GetVolumes() {
		if c := st.claims[pod.Namespace+"/"+claimName(pod, volume)]; c != nil && c.users == 0 {
			c.users, c.node = 1, node
		}
	}
}
