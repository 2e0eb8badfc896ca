package fact

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// firstRecord is the lowest kind that the topology service keeps itself.
const firstRecord = pb.Kind_KIND_FRESHNESS

// Watched reports whether facts of kind k come from a watcher.
func Watched(k pb.Kind) bool {
	return k > pb.Kind_KIND_UNSPECIFIED && k < firstRecord && kindNames[k] != ""
}

// Kinds returns every kind, in order.
func Kinds() []pb.Kind { return values[pb.Kind](pb.Kind_name) }

// Features returns every feature, in order.
func Features() []pb.Feature { return values[pb.Feature](pb.Feature_name) }

// FeaturesInAll returns those that `--write all` stands for. Evictions must be asked for by name.
func FeaturesInAll() []pb.Feature {
	return slices.DeleteFunc(Features(), func(f pb.Feature) bool { return f == pb.Feature_FEATURE_EVICTIONS })
}

// KindName gives a kind's name as kubectl would: "node", "replicaset".
func KindName(k pb.Kind) string {
	if name, ok := kindNames[k]; ok {
		return name
	}
	return k.String()
}

var kindNames = func() map[pb.Kind]string {
	names := map[pb.Kind]string{}
	for number, name := range pb.Kind_name {
		names[pb.Kind(number)] = word(name, "KIND_")
	}
	return names
}()

// FeatureName gives a feature's name as --write takes it.
func FeatureName(f pb.Feature) string { return word(f.String(), "FEATURE_") }

// ResultName gives an outcome's result in one word, such as "applied".
func ResultName(r pb.OutcomeResult) string { return word(r.String(), "OUTCOME_RESULT_") }

// StateName gives a state of freshness in one word, such as "listing".
func StateName(s pb.FreshnessState) string { return word(s.String(), "FRESHNESS_STATE_") }

// ParseKind is the inverse of [KindName]. It also takes any case and a plural s.
func ParseKind(name string) (pb.Kind, error) { return parse("kind", name, Kinds(), KindName) }

// ParseFeature is the inverse of [FeatureName].
func ParseFeature(name string) (pb.Feature, error) {
	return parse("feature", name, Features(), FeatureName)
}

func word(enum, prefix string) string {
	return strings.ToLower(strings.ReplaceAll(strings.TrimPrefix(enum, prefix), "_", ""))
}

func values[E ~int32](names map[int32]string) []E {
	var all []E
	for _, n := range slices.Sorted(maps.Keys(names))[1:] {
		all = append(all, E(n))
	}
	return all
}

func parse[E ~int32](what, text string, all []E, name func(E) string) (E, error) {
	var known []string
	for _, e := range all {
		if strings.EqualFold(text, name(e)) || strings.EqualFold(text, name(e)+"s") {
			return e, nil
		}
		known = append(known, name(e))
	}
	return 0, fmt.Errorf("unknown %s %q: choose from %s", what, text, strings.Join(known, ", "))
}
