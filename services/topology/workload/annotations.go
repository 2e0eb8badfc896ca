package workload

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// DefaultRole is the role of pods that name none.
const DefaultRole = "main"

// Isoline's own annotations, on pods or their owners.
const (
	requiredKey   = "isoline.dev/required-level"
	preferredKey  = "isoline.dev/preferred-level"
	roleKey       = "isoline.dev/role"
	rankKey       = "isoline.dev/rank"
	sliceSizeKey  = "isoline.dev/slice-size"
	sliceLevelKey = "isoline.dev/slice-level"
	tierNameKey   = "isoline.dev/highest-tier-name"
)

const (
	kueue   = "kueue.x-k8s.io/"
	kai     = "kai.scheduler/"
	volcano = "volcano.sh/"
	jobSet  = "jobset.sigs.k8s.io/"
	lws     = "leaderworkerset.sigs.k8s.io/"

	completionIndex = "batch.kubernetes.io/job-completion-index"
	maxSlices       = 3
)

// roleKeys and rankKeys are the labels or annotations that give a pod's role and
// rank, in order of precedence.
var (
	roleKeys = []string{
		roleKey, jobSet + "replicatedjob-name", volcano + "task-spec", "training.kubeflow.org/replica-type",
		kai + "subgroup-name", kueue + "podset", kueue + "role-hash",
	}
	rankKeys = []string{
		kueue + "pod-group-pod-index", completionIndex, volcano + "task-index",
		"training.kubeflow.org/replica-index", "apps.kubernetes.io/pod-index",
	}
)

// FromPods makes a gang of pods, from what they and their owners say in the
// annotations and labels of Isoline, Kueue, KAI and Volcano. Owners go nearest
// first, and may be nil; a pod's word overrides theirs.
//
// Roles are sorted by name, and members by rank. A role whose pods do not each
// state a rank of their own is ranked by age and name. A pod that exists and is
// bound becomes a survivor; the caller marks those that are only pinned.
func FromPods(pods []*pb.Fact, owners ...*pb.Fact) (*Gang, error) {
	if len(pods) > MaxPods {
		return nil, fmt.Errorf("%d pods are more than the limit of %d", len(pods), MaxPods)
	}
	byRole := map[string][]*pb.Fact{}
	for _, pod := range pods {
		name := roleOf(pod)
		byRole[name] = append(byRole[name], pod)
	}
	g := &Gang{}
	var wide []Levels
	for _, name := range slices.Sorted(maps.Keys(byRole)) {
		r := reader{pods: byRole[name], owners: owners}
		slices.SortFunc(r.pods, func(a, b *pb.Fact) int {
			return cmp.Or(cmp.Compare(a.CreateTime.GetSeconds(), b.CreateTime.GetSeconds()),
				len(a.Key.Name)-len(b.Key.Name), strings.Compare(a.Key.Name, b.Key.Name), strings.Compare(a.Key.Namespace, b.Key.Namespace))
		})
		role := Role{Name: name, Members: r.members()}
		role.Levels, role.Group = r.roleLevels()
		role.Slices = r.slices()
		wide = append(wide, r.gangLevels())
		if r.err != nil {
			return nil, fmt.Errorf("role %q: %w", name, r.err)
		}
		g.Roles = append(g.Roles, role)
	}
	if err := g.settle(wide); err != nil {
		return nil, err
	}
	return g, g.Check()
}

// settle gives the gang the levels that all its roles state alike. Where they
// differ, each role keeps its own.
func (g *Gang) settle(wide []Levels) error {
	for _, of := range []func(*Levels) *Level{
		func(l *Levels) *Level { return &l.Required },
		func(l *Levels) *Level { return &l.Preferred },
	} {
		if len(wide) > 0 && !slices.ContainsFunc(wide, func(l Levels) bool { return *of(&l) != *of(&wide[0]) }) {
			*of(&g.Levels) = *of(&wide[0])
			continue
		}
		for i := range g.Roles {
			own, stated := of(&g.Roles[i].Levels), *of(&wide[i])
			if own.IsSet() && stated.IsSet() && *own != stated {
				return fmt.Errorf("role %q asks for both %s and %s", g.Roles[i].Name, *own, stated)
			}
			*own = cmp.Or(*own, stated)
		}
	}
	return nil
}

// mark returns a pod's annotation, or else its label.
func mark(pod *pb.Fact, key string) string { return cmp.Or(pod.Annotations[key], pod.Labels[key]) }

func roleOf(pod *pb.Fact) string {
	if index := mark(pod, lws+"worker-index"); index != "" && mark(pod, roleKey) == "" {
		if index == "0" {
			return "leader"
		}
		return "worker"
	}
	for _, key := range roleKeys {
		if name := mark(pod, key); name != "" {
			return name
		}
	}
	return DefaultRole
}

// reader reads one role. It keeps the first error.
type reader struct {
	pods, owners []*pb.Fact
	err          error
}

func (r *reader) fail(key, format string, args ...any) {
	r.err = cmp.Or(r.err, fmt.Errorf("annotation %s: %w", key, fmt.Errorf(format, args...)))
}

// text returns the value that the role's pods give a key, or else its owners.
func (r *reader) text(key string) (value string) {
	for _, pod := range r.pods {
		own := pod.Annotations[key]
		if own != "" && value != "" && own != value {
			r.fail(key, "pods say both %q and %q", value, own)
		}
		value = cmp.Or(value, own)
	}
	for _, owner := range r.owners {
		value = cmp.Or(value, owner.GetAnnotations()[key])
	}
	return value
}

func (r *reader) level(key string) Level { return r.checkLevel(key, r.text(key)) }

func (r *reader) checkLevel(key, name string) Level {
	if name != "" && len(validation.IsQualifiedName(name)) > 0 {
		r.fail(key, "%q is not a label key", name)
	}
	return Level{Name: name}
}

// number returns 0 if the key is not set.
func (r *reader) number(key string) int {
	text := r.text(key)
	n, ok := whole(text)
	if text != "" && (!ok || n == 0) {
		r.fail(key, "%q is not a positive whole number", text)
	}
	return n
}

func whole(text string) (int, bool) {
	n, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0, false
	}
	return int(n), true
}

// gangLevels reads the annotations that speak of a whole job.
func (r *reader) gangLevels() Levels {
	tier := cmp.Or(Level{Tier: r.number(volcano + "network-topology-highest-tier")}, Level{Name: r.text(tierNameKey)})
	switch mode := r.text(volcano + "network-topology-mode"); mode {
	case "", "hard":
	case "soft": // the lowest tier that fits, which is where every gang goes
		tier = Level{}
	default:
		r.fail(volcano+"network-topology-mode", "%q is not hard or soft", mode)
	}
	return Levels{
		Required:  cmp.Or(r.level(requiredKey), r.level(kai+"topology-required-placement"), tier),
		Preferred: cmp.Or(r.level(preferredKey), r.level(kai+"topology-preferred-placement")),
	}
}

// roleLevels reads the annotations that speak of one role, or of one group of a LeaderWorkerSet.
func (r *reader) roleLevels() (levels Levels, group string) {
	levels = Levels{r.level(kueue + "podset-required-topology"), r.level(kueue + "podset-preferred-topology")}
	if exclusive := r.level(lws + "exclusive-topology"); exclusive.IsSet() && !levels.Required.IsSet() {
		return Levels{exclusive, levels.Preferred}, "group"
	}
	return levels, r.text(kueue + "podset-group-name")
}

func (r *reader) slices() []Slice {
	const listKey = kueue + "podset-slice-required-topology-constraints"
	if text := r.text(listKey); text != "" {
		var list []struct {
			Topology string `json:"topology"`
			Size     int    `json:"size"`
		}
		if err := json.Unmarshal([]byte(text), &list); err != nil || len(list) == 0 || len(list) > maxSlices {
			r.fail(listKey, "expected a JSON list of 1 to %d objects with topology and size", maxSlices)
			return nil
		}
		var cuts []Slice
		for _, item := range list {
			if item.Topology == "" {
				r.fail(listKey, "an entry has no topology")
			}
			cuts = append(cuts, Slice{item.Size, Levels{Required: r.checkLevel(listKey, item.Topology)}})
		}
		return cuts
	}

	for _, keys := range [][3]string{
		{sliceSizeKey, sliceLevelKey},
		{kueue + "podset-slice-size", kueue + "podset-slice-required-topology"},
		{kai + "segment-size", kai + "segment-topology-required-placement", kai + "segment-topology-preferred-placement"},
	} {
		slice := Slice{r.number(keys[0]), Levels{r.level(keys[1]), r.level(keys[2])}}
		if slice.Levels == (Levels{}) {
			if slice.Size > 0 && keys[2] == "" {
				r.fail(keys[0], "it needs %s", keys[1])
			}
			continue
		}
		if slice.Size == 0 && mark(r.pods[0], jobSet+"job-index") != "" {
			slice.Size = r.podsPerJob()
		}
		if slice.Size == 0 {
			r.fail(keys[1], "it needs %s", keys[0])
		}
		return []Slice{slice}
	}
	return nil
}

// podsPerJob returns the size of the largest Job among a JobSet's pods.
func (r *reader) podsPerJob() (size int) {
	counts := map[string]int{}
	for _, pod := range r.pods {
		job := mark(pod, jobSet+"job-index")
		counts[job]++
		index, _ := whole(mark(pod, completionIndex))
		size = max(size, counts[job], index+1)
	}
	return size
}

func (r *reader) members() []Member {
	members := make([]Member, len(r.pods))
	seen, ranked, rank := map[int]bool{}, true, r.ranker()
	for i, pod := range r.pods {
		m := Member{Pod: PodOf(pod)}
		if m.UID != "" {
			m.Node = pod.GetPod().GetNodeName()
		}
		m.Replica, _ = whole(mark(pod, lws+"group-index"))
		var err error
		if m.Rank, err = rank(pod); err != nil && !errors.Is(err, errNoRank) {
			r.err = cmp.Or(r.err, fmt.Errorf("pod %s: %w", pod.Key.Name, err))
		}
		ranked = ranked && err == nil && !seen[m.Rank] && m.Rank >= 0 && m.Rank <= math.MaxInt32
		seen[m.Rank], members[i] = true, m
	}
	if !ranked {
		for i := range members {
			members[i].Rank = i
		}
	}
	slices.SortFunc(members, func(a, b Member) int { return a.Rank - b.Rank })
	return members
}

var errNoRank = errors.New("no rank")

// ranker returns the function that gives a pod's own rank.
func (r *reader) ranker() func(*pb.Fact) (int, error) {
	keys := rankKeys
	if label := r.text(kueue + "pod-group-pod-index-label"); label != "" {
		keys = []string{label}
	}
	offset, _ := whole(r.text(kueue + "pod-index-offset"))
	for _, owner := range r.owners {
		offset = cmp.Or(offset, int(owner.GetWorkload().GetFirstOrdinal()))
	}
	perJob, workers := r.podsPerJob(), 0
	for _, pod := range r.pods {
		index, _ := whole(mark(pod, lws+"worker-index"))
		size, _ := whole(mark(pod, lws+"size"))
		workers = max(workers, index, size-1)
	}

	return func(pod *pb.Fact) (int, error) {
		if text := mark(pod, rankKey); text != "" {
			if rank, ok := whole(text); ok {
				return rank, nil
			}
			return 0, fmt.Errorf("annotation %s: %q is not a whole number", rankKey, text)
		}
		if index, ok := whole(mark(pod, lws+"worker-index")); ok {
			group, _ := whole(mark(pod, lws+"group-index"))
			if index == 0 {
				return group, nil
			}
			return group*workers + index - 1, nil
		}
		job, _ := whole(mark(pod, jobSet+"job-index"))
		for _, key := range keys {
			if index, ok := whole(mark(pod, key)); ok {
				return job*perJob + index - offset, nil
			}
		}
		return 0, errNoRank
	}
}
