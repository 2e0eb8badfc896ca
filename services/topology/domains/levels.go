package domains

import (
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// flagHierarchy names the hierarchy that --levels gives, and so its HyperNodes.
const flagHierarchy = "network"

// publishedLevels counts the label source's observed objects by the hierarchy, level and tier that they were made for.
type publishedLevels map[publishedLevel]int

type publishedLevel struct {
	stem, key string
	tier      int64
}

func (c publishedLevels) add(object *pb.Fact, n int) {
	if object.GetLabels()[SourceLabel] == sourceLabels {
		name, _ := parseName(object.Key.Name)
		addCount(c, publishedLevel{name.stem, specOf(object).GetTierName(), specOf(object).GetTier()}, n)
	}
}

// chooseLevels returns the levels in force; their origin is unset if the label
// source is off. Levels without a fault are recorded, and the record stands in for
// later ones with a fault.
func chooseLevels(state *model.State, published publishedLevels) (*pb.Levels, Findings) {
	var out Findings
	lastGood := state.Get(fact.LevelsKey).GetLevels()

	chosen, config, fault := configured(state, &out)
	if fault == "" {
		fault = levelsFault(chosen, lastGood, state, published)
	}
	switch {
	case fault != "" && lastGood != nil:
		chosen = lastGood
		reportConfig(&out, "BadLevels", config, fault+"; the last good levels are still in use")
	case fault != "":
		chosen = &pb.Levels{}
		reportConfig(&out, "BadLevels", config, fault+"; existing HyperNodes are left as they are")
	case !proto.Equal(chosen, lastGood):
		out.LevelsToRecord = chosen
	}

	if chosen.Origin == pb.LevelsOrigin_LEVELS_ORIGIN_WELL_KNOWN {
		return wellKnown(state, published, &out), out
	}
	for _, key := range sets.List(keysOf(chosen)) {
		if Labelled(state, key).IsEmpty() && !state.AllNodes().IsEmpty() {
			out.report("UnusedLevel", nil, "no node has the label %s", key)
		}
	}
	return chosen, out
}

// configured returns what the settings ask for, and the ConfigMap if that is where they come from.
func configured(state *model.State, out *Findings) (levels *pb.Levels, configMap *pb.Fact, fault string) {
	if keys := state.Settings().GetLevels(); len(keys) > 0 {
		return &pb.Levels{
			Origin:      pb.LevelsOrigin_LEVELS_ORIGIN_FLAG,
			Hierarchies: []*pb.Hierarchy{{Name: flagHierarchy, Levels: keys}},
		}, nil, ""
	}
	for configMap := range state.All(pb.Kind_KIND_VOLCANO_CONFIG) {
		config := configMap.GetVolcanoConfig()
		for _, warning := range config.GetWarnings() {
			reportConfig(out, "DoubtfulLevels", configMap, warning)
		}
		switch {
		case config.GetFault() != "":
			return nil, configMap, config.Fault
		case len(config.GetHierarchies()) > 0:
			return &pb.Levels{Origin: pb.LevelsOrigin_LEVELS_ORIGIN_VOLCANO, Hierarchies: config.Hierarchies}, configMap, ""
		case config.GetListsSources():
			return &pb.Levels{}, configMap, ""
		}
	}
	if state.Settings().GetFabric().GetSlurm() != nil { // no guess where a source is named
		return &pb.Levels{}, nil, ""
	}
	return &pb.Levels{Origin: pb.LevelsOrigin_LEVELS_ORIGIN_WELL_KNOWN}, nil, ""
}

func reportConfig(out *Findings, reason string, configMap *pb.Fact, message string) {
	if configMap == nil {
		out.report(reason, nil, "--levels: %s", message)
	} else {
		out.Problems = append(out.Problems, Problem{Reason: reason, Message: message, Object: configMap.Key, EventOn: configMap})
	}
}

// levelsFault says why well-formed levels are still taken for a mistake, or "".
// A misspelt label key is well-formed and would delete the tree. So a new key that no
// node has is refused if it would remove the domains of a key that is in use.
func levelsFault(levels, lastGood *pb.Levels, state *model.State, published publishedLevels) string {
	if _, ok := rankLevels(levels); !ok {
		return "the topology types list the same label keys in opposite orders"
	}
	inUse := keysOf(lastGood)
	for level := range published {
		inUse.Insert(level.key)
	}
	var unknown string
	for _, h := range levels.Hierarchies {
		for _, key := range slices.Backward(h.Levels) {
			if state.WithKey(key).IsEmpty() && !keysOf(lastGood).Has(key) {
				unknown = key
				break
			}
			inUse.Delete(key)
		}
	}
	for _, key := range sets.List(inUse) {
		if unknown != "" && !state.WithKey(key).IsEmpty() {
			return fmt.Sprintf("no node has the label %s, and using it would remove every domain of %s", unknown, key)
		}
	}
	return ""
}

func keysOf(levels *pb.Levels) sets.Set[string] {
	keys := sets.New[string]()
	for _, h := range levels.GetHierarchies() {
		keys.Insert(h.Levels...)
	}
	return keys
}

// rankLevels gives each key the length of the longest chain of levels below it.
// It fails if the hierarchies contradict each other.
func rankLevels(levels *pb.Levels) (rank map[string]int, ok bool) {
	rank = map[string]int{}
	for key := range keysOf(levels) {
		rank[key] = 0
	}
	for range len(rank) + 1 {
		before := maps.Clone(rank)
		for _, h := range levels.Hierarchies {
			for i := len(h.Levels) - 1; i > 0; i-- {
				rank[h.Levels[i-1]] = max(rank[h.Levels[i-1]], rank[h.Levels[i]]+1)
			}
		}
		if maps.Equal(before, rank) {
			return rank, true
		}
	}
	return nil, false
}
