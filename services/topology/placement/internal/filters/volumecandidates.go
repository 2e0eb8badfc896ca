package filters

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/RoaringBitmap/roaring/v2"
	"k8s.io/apimachinery/pkg/labels"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
)

// candidateFinder works out where unbound claims can get volumes.
type candidateFinder struct {
	resolver *claimResolver
	state    *model.State
	warn     func(format string, args ...any)

	byClaim   map[*pb.PersistentVolumeClaim]*volumeCandidates
	byContent map[string]*volumeCandidates
	volumes   map[*pb.Fact]*freeVolume
	pools     map[string]*byNode[*storagePool]
	reaches   map[string]*roaring.Bitmap
}

func newCandidateFinder(r *claimResolver, warn func(string, ...any)) *candidateFinder {
	return &candidateFinder{
		resolver: r, state: r.state, warn: warn,
		byClaim: map[*pb.PersistentVolumeClaim]*volumeCandidates{}, byContent: map[string]*volumeCandidates{},
		volumes: map[*pb.Fact]*freeVolume{}, pools: map[string]*byNode[*storagePool]{}, reaches: map[string]*roaring.Bitmap{},
	}
}

// volumeCandidates is where the claims that ask the same can get a volume.
type volumeCandidates struct {
	id      int
	class   string
	bytes   int64
	volumes byNode[*freeVolume]
	// provisionable is the nodes for which the class can make a volume.
	provisionable *roaring.Bitmap
	// pools is nil if the driver does not publish its capacity.
	pools *byNode[*storagePool]
}

// freeVolume is a PersistentVolume that a claim could be bound to.
type freeVolume struct {
	bytes int64
	nodes *roaring.Bitmap
	taken bool
}

// storagePool is a CSIStorageCapacity.
type storagePool struct {
	*pb.CSIStorageCapacity
	spent int64
}

// volumeSource is a free volume, or bytes of a pool. It is neither where a class can make
// volumes without limit.
type volumeSource struct {
	volume *freeVolume
	pool   *storagePool
	bytes  int64
}

func (s volumeSource) take() {
	if s.volume != nil {
		s.volume.taken = true
	} else if s.pool != nil {
		s.pool.spent += s.bytes
	}
}

func (s volumeSource) giveBack() {
	if s.volume != nil {
		s.volume.taken = false
	} else if s.pool != nil {
		s.pool.spent -= s.bytes
	}
}

// byNode lists items by the nodes that reach them. Those with few nodes are
// listed under each, so that a lookup does not pass every local disk.
type byNode[T any] struct {
	local map[uint32][]T
	wide  []reached[T]
}

type reached[T any] struct {
	item  T
	nodes *roaring.Bitmap
}

func (x *byNode[T]) add(item T, nodes *roaring.Bitmap) {
	const few = 8
	if nodes.GetCardinality() > few {
		x.wide = append(x.wide, reached[T]{item, nodes})
		return
	}
	if x.local == nil {
		x.local = map[uint32][]T{}
	}
	for id := range roaring.Values(nodes) {
		x.local[id] = append(x.local[id], item)
	}
}

// first returns the first local item of a node that is usable, and the first wide one.
func (x *byNode[T]) first(node uint32, usable func(T) bool) (local, wide T) {
	if i := slices.IndexFunc(x.local[node], usable); i >= 0 {
		local = x.local[node][i]
	}
	if i := slices.IndexFunc(x.wide, func(r reached[T]) bool { return usable(r.item) && r.nodes.Contains(node) }); i >= 0 {
		wide = x.wide[i].item
	}
	return local, wide
}

// find returns the candidates for an unbound claim, and whether they are for that claim alone.
func (f *candidateFinder) find(claim *podClaim) (c *volumeCandidates, own bool) {
	body := claim.body
	if body.SelectedNode != "" {
		return f.newCandidates(body, nil), true
	}
	// Of several volumes set aside for one claim, the scheduler looks at any one.
	var setAside []*roaring.Bitmap
	for volume := range f.state.Lookup(model.VolumesByClaim, claim.key) {
		if uid := volume.GetPersistentVolume().Claim.Uid; suits(volume, body) && (uid == "" || uid == claim.fact.GetUid()) {
			setAside = append(setAside, f.freeVolume(volume).nodes)
		}
	}
	if len(setAside) > 0 {
		volume := &freeVolume{nodes: roaring.FastAnd(setAside...)}
		c = f.newCandidates(body, nil)
		c.volumes.add(volume, volume.nodes)
		return c, true
	}
	if c := f.byClaim[body]; c != nil {
		return c, false
	}
	content := contentKey(body)
	if c = f.byContent[content]; c == nil {
		c = f.newCandidates(body, f.freeVolumes(body))
		c.id = len(f.byContent)
		f.byContent[content] = c
	}
	f.byClaim[body] = c
	return c, false
}

// suits applies the tests that even a volume set aside for the claim must pass.
func suits(volume *pb.Fact, claim *pb.PersistentVolumeClaim) bool {
	pv := volume.GetPersistentVolume()
	return volume.DeleteTime == nil && pv.StorageClass == claim.GetStorageClass() && pv.CapacityBytes >= claim.RequestBytes &&
		pv.Block == claim.Block && pv.AttributesClass == claim.AttributesClass
}

// freeVolumes returns the volumes that could serve a claim, smallest first.
func (f *candidateFinder) freeVolumes(claim *pb.PersistentVolumeClaim) []*pb.Fact {
	selector := labels.Everything()
	if claim.Selector != nil {
		selector = framework.LabelSelector(claim.Selector)
	}
	var found []*pb.Fact
	for volume := range f.state.Lookup(model.FreeVolumesByClass, claim.GetStorageClass()) {
		lacks := func(mode string) bool { return !slices.Contains(volume.GetPersistentVolume().AccessModes, mode) }
		if suits(volume, claim) && !slices.ContainsFunc(claim.AccessModes, lacks) && selector.Matches(labels.Set(volume.Labels)) {
			found = append(found, volume)
		}
	}
	slices.SortStableFunc(found, func(a, b *pb.Fact) int {
		return cmp.Compare(a.GetPersistentVolume().CapacityBytes, b.GetPersistentVolume().CapacityBytes)
	})
	return found
}

func (f *candidateFinder) newCandidates(claim *pb.PersistentVolumeClaim, volumes []*pb.Fact) *volumeCandidates {
	c := &volumeCandidates{class: claim.GetStorageClass(), bytes: claim.RequestBytes, provisionable: roaring.New()}
	for _, each := range volumes {
		volume := f.freeVolume(each)
		c.volumes.add(volume, volume.nodes)
	}
	class := f.resolver.class(c.class)
	if class.Provisioner == "" {
		return c
	}
	c.provisionable = f.reach(class.AllowedTopologies, skipFields)
	if !f.resolver.driver(class.Provisioner).GetStorageCapacity() || c.bytes == 0 {
		return c
	}
	if c.pools = f.pools[c.class]; c.pools == nil {
		c.pools = &byNode[*storagePool]{}
		for object := range f.state.Lookup(model.CapacitiesByClass, c.class) {
			body := object.GetCsiStorageCapacity()
			c.pools.add(&storagePool{CSIStorageCapacity: body}, f.state.Select(framework.LabelSelector(body.NodeTopology)))
		}
		f.pools[c.class] = c.pools
	}
	return c
}

// freeVolume skips matchFields, as the scheduler does when it chooses the volume.
func (f *candidateFinder) freeVolume(volume *pb.Fact) *freeVolume {
	if f.volumes[volume] == nil {
		pv := volume.GetPersistentVolume()
		if slices.ContainsFunc(pv.NodeAffinity.GetTerms(), func(t *pb.NodeSelectorTerm) bool { return len(t.MatchFields) > 0 }) {
			f.warn("the free volume %s names its node in matchFields, which the scheduler skips: it may be bound for a pod on another node", volume.Key.Name)
		}
		f.volumes[volume] = &freeVolume{bytes: pv.CapacityBytes, nodes: f.reach(pv.NodeAffinity, skipFields)}
	}
	return f.volumes[volume]
}

// reach returns the nodes of a volume's affinity, with one bitmap for equal affinities.
func (f *candidateFinder) reach(affinity *pb.NodeSelector, fields bool) *roaring.Bitmap {
	if affinity == nil {
		return f.state.AllNodes()
	}
	if terms := affinity.Terms; len(terms) == 1 && len(terms[0].MatchExpressions) == 1 && len(terms[0].MatchFields) == 0 {
		if e := terms[0].MatchExpressions[0]; namesOneValue(e) {
			return f.state.WithLabel(e.Key, e.Values[0])
		}
	}
	key := strconv.FormatBool(fields) + contentKey(affinity)
	if f.reaches[key] == nil {
		f.reaches[key] = selectNodes(f.state, affinity, fields)
	}
	return f.reaches[key]
}

// fits checks a pool's first volume as the scheduler does, and subtracts from then on.
func (p *storagePool) fits(bytes int64) bool {
	largest := cmp.Or(p.MaximumVolumeBytes, p.CapacityBytes)
	return largest != nil && *largest >= bytes && (p.spent == 0 || p.CapacityBytes == nil || *p.CapacityBytes-p.spent >= bytes)
}

// source returns the smallest free volume that a node reaches, or else a way to make one.
// Failing that it returns the reason.
func (c *volumeCandidates) source(node uint32) (volumeSource, *framework.Reason) {
	local, wide := c.volumes.first(node, func(v *freeVolume) bool { return !v.taken })
	switch {
	case local != nil && (wide == nil || local.bytes <= wide.bytes):
		return volumeSource{volume: local}, nil
	case wide != nil:
		return volumeSource{volume: wide}, nil
	case !c.provisionable.Contains(node):
		return volumeSource{}, reasonNoVolume
	case c.pools == nil:
		return volumeSource{}, nil
	}
	if pool := cmp.Or(c.pools.first(node, func(p *storagePool) bool { return p.fits(c.bytes) })); pool != nil {
		return volumeSource{pool: pool, bytes: c.bytes}, nil
	}
	return volumeSource{}, reasonStorageCapacity
}
