package kinds

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func factOf(t *testing.T, kind pb.Kind, text string) *pb.Fact {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	f, err := ByID(kind).Decode(data)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func TestFactsHoldNothingPrivate(t *testing.T) {
	const (
		metadata = `metadata: {name: x, annotations: {kubectl.kubernetes.io/last-applied-configuration: PRIVATE}}`
		spec     = `{containers: [{name: c, image: PRIVATE, command: [PRIVATE], args: [PRIVATE], env: [{name: K, value: PRIVATE}]}]}`
		template = metadata + "\nspec: {template: {spec: " + spec + "}}"
	)
	for _, kind := range All {
		text := map[pb.Kind]string{
			pb.Kind_KIND_POD: metadata + "\nspec: " + spec, pb.Kind_KIND_VOLCANO_CONFIG: metadata + "\ndata: {other: PRIVATE}",
		}[kind.ID]
		if text == "" {
			text = template
		}
		if wire, _, err := fact.Encode(factOf(t, kind.ID, text)); err != nil || bytes.Contains(wire, []byte("PRIVATE")) {
			t.Errorf("%s: %q, %v", kind.ID, wire, err)
		}
	}
}

func TestRoutineStatusChangesNoFact(t *testing.T) {
	for kind, text := range map[pb.Kind]string{
		pb.Kind_KIND_NODE:        `status: {conditions: [{type: Ready, status: "True", lastHeartbeatTime: "2030-01-0%[1]dT00:00:00Z", message: m%[1]d}], images: [{sizeBytes: %[1]d}]}`,
		pb.Kind_KIND_POD:         `status: {phase: Running, podIP: 127.0.0.%[1]d, containerStatuses: [{name: c, restartCount: %[1]d}]}`,
		pb.Kind_KIND_REPLICA_SET: `status: {readyReplicas: %[1]d}`,
	} {
		if !fact.Same(factOf(t, kind, fmt.Sprintf(text, 1)), factOf(t, kind, fmt.Sprintf(text, 2))) {
			t.Errorf("%s: the fact changed", kind)
		}
	}
}

func TestAnUnreadableObjectIsKeptAndMarked(t *testing.T) {
	var object Raw
	if err := object.UnmarshalJSON([]byte(`{"kind":"HyperNode","metadata":{"name":"h"},"spec":{"tier":"one"}}`)); err != nil {
		t.Fatal(err)
	}
	if f := ByID(pb.Kind_KIND_HYPER_NODE).Normalize(&object); f.Key.Name != "h" || f.Body != nil || !strings.Contains(f.Malformed, "spec.tier") {
		t.Errorf("got %v", f)
	}
}

func TestVolcanosConfigMap(t *testing.T) {
	label := func(types string) string {
		return "networkTopologyDiscovery:\n- source: label\n  enabled: true\n  config:\n    networkTopologyTypes: {" + types + "}\n"
	}
	const (
		host = "{nodeLabel: kubernetes.io/hostname}"
		good = "t: [{nodeLabel: row}, {nodeLabel: rack}, " + host + "]"
	)
	for name, c := range map[string]struct{ text, levels, fault, warning string }{
		"the chart's default":      {},
		"other settings":           {text: "other: {a: 1}"},
		"a type":                   {text: label(good), levels: "t[row rack]"},
		"saved on Windows":         {text: "\uFEFF" + strings.ReplaceAll(label(good), "\n", "\r\n"), levels: "t[row rack]"},
		"the first enabled source": {text: "networkTopologyDiscovery:\n- {source: label}\n" + strings.SplitN(label(good), "\n", 2)[1], levels: "t[row rack]"},
		"no hostname":              {text: label("t: [{nodeLabel: row}, {nodeLabel: rack}]"), levels: "t[row]", warning: `"rack", is not used`},
		"an unknown second source": {text: label(good) + "- {source: roce, enabled: true}", levels: "t[row rack]", warning: `"roce"`},
		"a fault in UFM's part":    {text: label(good) + "- {source: ufm, enabled: true, interval: [], config: 1}", levels: "t[row rack]"},
		"bad YAML":                 {text: "a: [", fault: "yaml: line"},
		"a misspelt list":          {text: strings.Replace(label(good), "Discovery", "Discovry", 1), fault: `under "networkTopologyDiscovry"`},
		"a misspelt source":        {text: strings.Replace(label(good), "label", "lable", 1), fault: `"lable" is not label or ufm`},
		"misspelt types":           {text: strings.Replace(label(good), "Types", "Type", 1), fault: "no config.networkTopologyTypes"},
		"a misspelt nodeLabel":     {text: label("t: [{nodelabel: rack}, " + host + "]"), fault: `type "t": level 1, "", is not a label key`},
		"a repeated key":           {text: label("t: [{nodeLabel: a}, {nodeLabel: a}, " + host + "]"), fault: "listed twice"},
		"a long name":              {text: label(good + ", " + strings.Repeat("x", 21) + ": [" + host + "]"), fault: "longer than 20 bytes"},
	} {
		t.Run(name, func(t *testing.T) {
			config := ByID(pb.Kind_KIND_VOLCANO_CONFIG).Normalize(&corev1.ConfigMap{Data: map[string]string{VolcanoConfigKey: c.text}}).GetVolcanoConfig()
			var levels string
			for _, h := range config.Hierarchies {
				levels += fmt.Sprint(h.Name, h.Levels)
			}
			has := func(got, want string) bool { return strings.Contains(got, want) && (got == "") == (want == "") }
			if levels != c.levels || !has(config.Fault, c.fault) || !has(strings.Join(config.Warnings, " "), c.warning) {
				t.Errorf("got %v", config)
			}
		})
	}
}

func TestEitherAnnotationMakesAStorageClassTheDefault(t *testing.T) {
	const text = `metadata: {annotations: {storageclass.kubernetes.io/is-default-class: "%t", storageclass.beta.kubernetes.io/is-default-class: "%t"}}`
	for _, set := range []struct{ current, beta bool }{{true, false}, {false, true}, {false, false}} {
		class := factOf(t, pb.Kind_KIND_STORAGE_CLASS, fmt.Sprintf(text, set.current, set.beta)).GetStorageClass()
		if class.IsDefault != (set.current || set.beta) {
			t.Errorf("%+v: IsDefault is %t", set, class.IsDefault)
		}
	}
}
