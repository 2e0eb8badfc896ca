package placement

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/domains"
)

// Placement is the answer for one gang in one cluster.
type Placement struct {
	// Report has the verdict, and no basis. Pods should not be released on an
	// answer that lists something as not evaluated.
	Report *pb.ClusterPlacement
	// Pins has a node for each member that is not a survivor, by role and rank. It
	// is empty unless the gang fits.
	Pins []Pin

	// tier and room are those of the chosen domain.
	tier, room int
}

// Pin is a member with the node chosen for it.
type Pin struct {
	Role   string
	Member *Member
	Node   string
}

// Fits reports whether every member has a node.
func (p *Placement) Fits() bool { return p.Report.Verdict == pb.Verdict_VERDICT_FITS }

// Better reports whether p, which fits, is to be chosen over q from another
// cluster: it meets the gang's preferences, lies in a lower tier, or is tighter.
func (p *Placement) Better(q *Placement) bool {
	return cmp.Or(first(!p.Report.PreferenceMissed, !q.Report.PreferenceMissed), cmp.Compare(p.tier, q.tier), p.room-q.room) < 0
}

// Place chooses a node for every member of a gang that has none, or for none of
// them. It takes the domain with the least room among those of the lowest tier
// that hold the gang. The levels that roles and slices prefer are first tried as
// if required. It returns an error only for a gang that is malformed or too large.
func Place(c Cluster, g *Gang) (*Placement, error) {
	g = withTiers(g, c.Tree)
	q, err := newQuestion(c, g)
	if err != nil {
		return nil, err
	}
	defer q.release()
	result := &Placement{Report: &pb.ClusterPlacement{NotEvaluated: q.notEvaluated, Warnings: q.warnings}}
	report := result.Report
	if q.unknown != "" {
		report.Verdict, report.Summary = pb.Verdict_VERDICT_UNKNOWN_LEVEL, q.unknown
		return result, nil
	}
	if len(q.members) == 0 {
		report.Verdict, report.Summary = pb.Verdict_VERDICT_FITS, "no pod needs a node"
		return result, nil
	}

	var root *group
	var top *spot
	var certain bool
	if q.prefers {
		root = q.groups(true)
		top, _ = q.place(root)
		report.PreferenceMissed = top == nil
	}
	if top == nil {
		root = q.groups(false)
		top, certain = q.place(root)
	}
	if top == nil {
		report.PreferenceMissed = false
		q.refuse(report, root, certain)
		return result, nil
	}

	q.arrange(root)
	result.Pins = make([]Pin, len(q.members))
	for i, m := range q.members {
		result.Pins[i] = Pin{g.Roles[m.role].Name, m.Member, q.at[i].slot.Name}
	}
	result.tier, result.room = top.tier(), top.roomFor(q.shapes)
	report.Verdict, report.Domain = pb.Verdict_VERDICT_FITS, top.reference()
	report.PreferenceMissed = report.PreferenceMissed || q.known(g.Preferred) && !top.within(g.Preferred)
	report.Summary = fmt.Sprintf("%s in %s", plural(len(q.members), "pod"), top)
	if top.slot != nil {
		report.Summary = fmt.Sprintf("%s on %s", plural(len(q.members), "pod"), top)
	}
	if report.PreferenceMissed {
		report.Summary += ", wider than preferred"
	}
	return result, nil
}

// question is a gang laid out against a cluster.
type question struct {
	*search
	gang *Gang
	tree *domains.Tree
	// members is those that need a node, in the order of board.demands.
	members []member
	// entries is, by role, all members by replica and rank.
	entries [][]entry
	// prefers is true if a role or slice has a preferred level.
	prefers bool
	// unknown says which required level the cluster lacks, if any.
	unknown string
}

type member struct {
	*Member
	role int
}

func newQuestion(c Cluster, g *Gang) (*question, error) {
	if err := g.Check(); err != nil {
		return nil, err
	}
	size := 0
	for _, role := range g.Roles {
		size += len(role.Members)
	}
	q := &question{gang: g, tree: c.Tree, entries: make([][]entry, len(g.Roles)), members: make([]member, 0, size)}
	pods := make([]*Pod, 0, size)
	var survivors []*Member
	for i := range g.Roles {
		entries := make([]entry, len(g.Roles[i].Members))
		for j := range entries {
			entries[j] = entry{&g.Roles[i].Members[j], -1}
		}
		slices.SortFunc(entries, func(a, b entry) int { return cmp.Or(a.Replica-b.Replica, a.Rank-b.Rank) })
		for j, e := range entries {
			if e.Node != "" {
				survivors = append(survivors, e.Member)
				continue
			}
			entries[j].pod = len(pods)
			pods, q.members = append(pods, &e.Pod), append(q.members, member{e.Member, i})
		}
		q.entries[i] = entries
	}

	c.Assumed = slices.Clip(c.Assumed)
	for _, m := range survivors {
		c.Assumed = append(c.Assumed, Assumed{m.Pod, m.Node})
	}
	b, err := newBoard(c, pods, true)
	if err != nil {
		return nil, err
	}
	for _, m := range survivors {
		if node := c.State.Node(m.Node); node != nil {
			b.storage.anchor(&m.Pod, node.ID)
		}
	}
	b.moves = make([]move, 0, len(pods))
	q.search = &search{layout: newLayout(b, c.Tree), at: make([]*spot, len(pods))}

	q.review(g.Levels)
	for _, role := range g.Roles {
		q.prefers = q.review(role.Levels) || q.prefers
		for _, slice := range role.Slices {
			q.prefers = q.review(slice.Levels) || q.prefers
		}
	}
	return q, nil
}

// review notes levels that the cluster lacks, and reports whether there is a preference to try.
func (q *question) review(l Levels) bool {
	if l.Required.IsSet() && !q.known(l.Required) && q.unknown == "" {
		q.unknown = fmt.Sprintf("the required level %s is not one of the cluster's; %s", l.Required, q.knownLevels())
	}
	if l.Preferred.IsSet() && !q.known(l.Preferred) {
		note(&q.warnings, fmt.Sprintf("the preferred level %s is not one of the cluster's; %s", l.Preferred, q.knownLevels()))
	}
	return q.known(l.Preferred) && l.Preferred != l.Required
}

func (q *question) known(l Level) bool {
	if !l.IsSet() || l == nodeLevel {
		return l.IsSet()
	}
	for d := range q.tree.All() {
		if covers(l, d) {
			return true
		}
	}
	return false
}

func (q *question) knownLevels() string {
	var levels []string
	for d := range q.tree.All() {
		if l := cmp.Or(d.Level, fmt.Sprint(tierPrefix, d.Tier)); !slices.Contains(levels, l) {
			levels = append(levels, l)
		}
	}
	if len(levels) == 0 {
		return "it has none, so set --levels"
	}
	return "it has " + strings.Join(levels, ", ")
}

// groups nests the gang by its required levels, and by its preferred ones too if asked.
func (q *question) groups(preferred bool) *group {
	cache := map[Levels][]Level{}
	return grouper{q.search, func(l Levels) []Level {
		levels, ok := cache[l]
		if !ok {
			if l.Required.IsSet() {
				levels = append(levels, l.Required)
			}
			if preferred && l.Preferred != l.Required && q.known(l.Preferred) {
				levels = append(levels, l.Preferred)
			}
			cache[l] = levels
		}
		return levels
	}}.gang(q.gang, q.entries)
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
