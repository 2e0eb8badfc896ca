package workload

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const maxSlices = 3

// mark returns a pod's annotation, or else its label.
func mark(pod *pb.Fact, key string) string { return cmp.Or(pod.Annotations[key], pod.Labels[key]) }

// reader reads what some pods of one role, and their owners, say in annotations. It keeps the first error.
type reader struct {
	objects      *Objects
	pods, owners []*pb.Fact
	err          error
}

func (r *reader) fail(key, format string, args ...any) {
	r.err = cmp.Or(r.err, fmt.Errorf("annotation %s: %w", key, fmt.Errorf(format, args...)))
}

// text returns the value that the role's pods give a key, or else its owners.
func (r *reader) text(key string) (value string) {
	for i, pod := range r.pods {
		if i > 0 && sameMap(pod.Annotations, r.pods[i-1].Annotations) { // as the pods of one template have
			continue
		}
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

// sameMap reports whether a and b are one map, and not merely equal.
func sameMap(a, b map[string]string) bool {
	return reflect.ValueOf(a).UnsafePointer() == reflect.ValueOf(b).UnsafePointer()
}

func (r *reader) level(key string) Level {
	name := r.text(key)
	if name != "" && strings.HasPrefix(key, kai) {
		name = r.objects.kaiLevel(r.text(kai+"topology"), name)
	}
	return r.checkLevel(key, name)
}

func (r *reader) checkLevel(key, name string) Level {
	if name != "" && len(validation.IsQualifiedName(name)) > 0 {
		r.fail(key, "%q is not a label key", name)
	}
	return Level{Name: name}
}

// number returns 0 if the key is not set.
func (r *reader) number(key string) int {
	text := r.text(key)
	n, ok := wholeNumber(text)
	if text != "" && (!ok || n == 0) {
		r.fail(key, "%q is not a positive whole number", text)
	}
	return n
}

// wholeNumber parses a number of zero or more, and reports whether the text is one.
func wholeNumber(text string) (int, bool) {
	if text == "" { // which is usual, and for which ParseUint would allocate an error
		return 0, false
	}
	n, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0, false
	}
	return int(n), true
}

// gangLevelKeys are the annotations that gangLevels reads.
var gangLevelKeys = []string{
	RequiredKey, PreferredKey, tierNameKey,
	kai + "topology-required-placement", kai + "topology-preferred-placement", volcano + "network-topology-highest-tier",
}

// statesLevel reports whether a pod or an owner gives a level for its whole gang.
func statesLevel(f *pb.Fact) bool {
	return slices.ContainsFunc(gangLevelKeys, func(key string) bool { return f.Annotations[key] != "" })
}

// gangLevels reads the annotations that speak of a whole job.
func (r *reader) gangLevels() Levels {
	tier := cmp.Or(Level{Tier: r.number(volcano + "network-topology-highest-tier")}, Level{Name: r.text(tierNameKey)})
	switch mode := r.text(volcano + "network-topology-mode"); strings.ToLower(mode) {
	case "", "hard":
	case "soft": // the lowest tier that fits, which is where every gang goes
		tier = Level{}
	default:
		r.fail(volcano+"network-topology-mode", "%q is not hard or soft", mode)
	}
	return Levels{
		Required:  cmp.Or(r.level(RequiredKey), r.level(kai+"topology-required-placement"), tier),
		Preferred: cmp.Or(r.level(PreferredKey), r.level(kai+"topology-preferred-placement")),
	}
}

// roleLevels reads the annotations that speak of one role, or of one group of a LeaderWorkerSet.
func (r *reader) roleLevels() (levels Levels, group string) {
	levels = Levels{r.level(kueue + "podset-required-topology"), r.level(kueue + "podset-preferred-topology")}
	if exclusive := r.level(lws + "exclusive-topology"); exclusive.IsSet() && !levels.Required.IsSet() {
		return Levels{exclusive, levels.Preferred}, leaderWorkerGroup
	}
	return levels, r.text(kueue + "podset-group-name")
}

// slices also reports whether they are KAI's segments, which have rules of their own. DefaultSize, if
// it is not 0, is the size of the parts that the role's controller makes.
func (r *reader) slices(defaultSize int) (cuts []Slice, segments bool) {
	const listKey = kueue + "podset-slice-required-topology-constraints"
	if text := r.text(listKey); text != "" {
		var list []struct {
			Topology string `json:"topology"`
			Size     int    `json:"size"`
		}
		if err := json.Unmarshal([]byte(text), &list); err != nil || len(list) == 0 || len(list) > maxSlices {
			r.fail(listKey, "expected a JSON list of 1 to %d objects with topology and size", maxSlices)
			return nil, false
		}
		for _, item := range list {
			if item.Topology == "" {
				r.fail(listKey, "an entry has no topology")
			}
			cuts = append(cuts, Slice{item.Size, Levels{Required: r.checkLevel(listKey, item.Topology)}})
		}
		return cuts, false
	}

	for _, keys := range [][3]string{
		{sliceSizeKey, sliceLevelKey},
		{kueue + "podset-slice-size", kueue + "podset-slice-required-topology"},
		{kai + "segment-size", kai + "segment-topology-required-placement", kai + "segment-topology-preferred-placement"},
	} {
		slice := Slice{r.number(keys[0]), Levels{r.level(keys[1]), r.level(keys[2])}}
		segments = keys[2] != ""
		if slice.Levels == (Levels{}) {
			if slice.Size > 0 && !segments {
				r.fail(keys[0], "it needs %s", keys[1])
			}
			continue
		}
		if segments {
			slice.Size = cmp.Or(r.number(lws+"subgroup-size"), slice.Size)
		}
		if slice.Size == 0 && mark(r.pods[0], jobSet+"job-index") != "" {
			slice.Size = r.podsPerJob()
		}
		if slice.Size = cmp.Or(slice.Size, defaultSize); slice.Size == 0 {
			r.fail(keys[1], "it needs %s", keys[0])
		}
		return []Slice{slice}, segments
	}
	if defaultSize > 1 {
		return []Slice{{Size: defaultSize}}, false
	}
	return nil, false
}

// podsPerJob returns the size of the largest Job among a JobSet's pods.
func (r *reader) podsPerJob() (size int) {
	counts := map[string]int{}
	for _, pod := range r.pods {
		job := mark(pod, jobSet+"job-index")
		counts[job]++
		index, _ := wholeNumber(mark(pod, completionIndex))
		size = max(size, counts[job], index+1)
	}
	return size
}
