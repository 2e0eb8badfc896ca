package domains

import (
	"maps"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// Builder keeps one cluster's tree up to date. It is for one goroutine.
//
// A source, such as node labels or a fabric, defines domains and owns the HyperNodes that
// carry its [SourceLabel]. HyperNodes that belong to no running source are foreign, and
// are domains as they stand. All that a Builder says follows from the current state,
// whatever changes led to it.
type Builder struct {
	catalog   *catalog
	published publishedLevels
	levels    *pb.Levels
	labels    *labelSource
	// fabrics holds the sources that have a tree.
	fabrics map[fact.FabricSource]*fabricSource
	cliques cliqueSource
	tree    func() *Tree
}

// Diff is what one [Builder.Update] changed.
type Diff struct {
	// Redefined holds, for each name whose definition changed, the one that it had before or nil.
	Redefined map[string]*Definition
	// Reclassified is the HyperNodes whose source started or stopped.
	Reclassified []string
	// Findings replaces what was found before under each of these subjects.
	Findings map[string]Findings
}

// NewBuilder starts from an empty cluster.
func NewBuilder() *Builder {
	return &Builder{catalog: newCatalog(), published: publishedLevels{}, fabrics: map[fact.FabricSource]*fabricSource{}}
}

// Needs lists the kinds that must be fresh for the tree to be complete.
func Needs() []pb.Kind {
	return []pb.Kind{pb.Kind_KIND_SETTINGS, pb.Kind_KIND_NODE, pb.Kind_KIND_HYPER_NODE, pb.Kind_KIND_VOLCANO_CONFIG}
}

// Levels returns the levels in force after the last Update.
func (b *Builder) Levels() *pb.Levels { return b.levels }

// Tree returns the domains as of the last Update, whether or not their HyperNodes exist
// yet. The function builds them on first use, and may be called from any goroutine at any
// later time. The tree stays the same pointer until a domain changes, or a node comes,
// goes or is relabelled.
func (b *Builder) Tree() func() *Tree { return b.tree }

// Diff returns what the last Update changed.
func (b *Builder) Diff() Diff { return b.catalog.diff }

// Defined returns a running source's definition of a name, or nil.
func (b *Builder) Defined(name string) *Definition { return b.catalog.definition(name) }

// Foreign reports whether a HyperNode exists and belongs to no running source.
func (b *Builder) Foreign(name string) bool { return b.catalog.foreign.Has(name) }

// ObservedParents returns the existing HyperNodes that name a member. The caller must
// neither change the set nor keep it past the next Update.
func (b *Builder) ObservedParents(m Member) sets.Set[string] { return b.catalog.observedParents[m] }

// Update takes in the changes that lead from the state of the previous call to this one.
// On the first call every fact is a change.
func (b *Builder) Update(state *model.State, changes []model.Change) {
	c := b.catalog
	c.begin(state)

	var nodes, objects []model.Change
	reconfigured, unpublishedChanged := b.tree == nil, false
	for _, change := range changes {
		unpublishedChanged = unpublishedChanged || readByUnpublishedSource(change.Key.Kind)
		switch change.Key.Kind {
		case pb.Kind_KIND_NODE:
			if NodeMoved(change) {
				nodes = append(nodes, change)
			}
		case pb.Kind_KIND_HYPER_NODE:
			if HyperNodeEdited(change) {
				objects = append(objects, change)
				c.observe(change)
				b.published.add(change.Old, -1)
				b.published.add(change.New, +1)
			}
		case pb.Kind_KIND_SETTINGS, pb.Kind_KIND_VOLCANO_CONFIG, pb.Kind_KIND_LEVELS, pb.Kind_KIND_FABRIC:
			reconfigured = true
		}
	}

	if reconfigured || len(nodes)+len(objects) > 0 {
		// Which sources run decides which objects are foreign, so that comes before any definition.
		reclassified := append(b.runFabrics(nodes), c.run(sourceCliques, state.Settings().GetPublishCliques())...)
		b.updateLabelSource(nodes, append(objects, reclassified...))
		b.cliques.update(c, b.levels, nodes)
		b.rebuildFabrics()
	}
	if b.tree == nil || len(nodes) > 0 || c.foreignChanged || unpublishedChanged || len(c.diff.Redefined) > 0 {
		b.tree = c.lazyTree()
	}
}

// NodeMoved reports whether a change to a node can alter its domains: it came, went or was relabelled.
func NodeMoved(c model.Change) bool {
	return c.Old == nil || c.New == nil || !maps.Equal(c.Old.Labels, c.New.Labels)
}

// HyperNodeEdited reports whether a HyperNode came or went, or its spec or labels changed.
func HyperNodeEdited(c model.Change) bool {
	return c.Old == nil || c.New == nil || c.Old.Uid != c.New.Uid ||
		!maps.Equal(c.Old.Labels, c.New.Labels) || !proto.Equal(specOf(c.Old), specOf(c.New))
}

func (b *Builder) updateLabelSource(nodes, objects []model.Change) {
	c := b.catalog
	levels, findings := chooseLevels(c.state, b.published)
	c.report("levels", findings)

	if b.levels != nil && proto.Equal(levels, b.levels) {
		if b.labels != nil {
			b.labels.update(nodes, objects)
		}
		return
	}
	if b.labels != nil {
		b.labels.withdraw()
	}
	b.levels, b.labels = levels, nil
	running := levels.Origin != pb.LevelsOrigin_LEVELS_ORIGIN_UNSPECIFIED
	c.run(sourceLabels, running)
	if running {
		b.labels = newLabelSource(levels, c)
	}
}
