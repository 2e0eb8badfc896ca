package workload_test

import (
	"strings"
	"testing"

	"github.com/isoline-project/isoline/internal/dump"
	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/workload"
)

func TestAManifestIsSharedOnlyByClustersThatReadItAlike(t *testing.T) {
	stateOf := func(objects string) *model.State {
		var cluster dump.Cluster
		if err := cluster.Read("cluster", strings.NewReader(objects)); err != nil {
			t.Fatal(err)
		}
		builder := model.NewBuilder("test")
		for _, f := range cluster.Facts() {
			builder.Apply(fact.Put(f))
		}
		state, _ := builder.Publish(model.Position{})
		return state
	}
	const (
		namespace = "---\n{apiVersion: v1, kind: Namespace, metadata: {name: default, uid: a}}\n"
		class     = "---\n{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high, uid: a}, value: 7}\n"
		quota     = "---\n{apiVersion: v1, kind: ResourceQuota, metadata: {name: q, namespace: default}, spec: {hard: {pods: 1}}, status: {hard: {pods: 1}}}\n"
		cluster   = namespace + class
	)
	running := pod("p", "namespace: other", "priorityClassName: high, priority: 7, "+containers)
	parsed, err := workload.ParseManifest("manifest", strings.NewReader(
		object("batch/v1", "Job", "name: j", "parallelism: 2, template: {spec: {priorityClassName: high, "+containers+"}}")), "")
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		first, second string
		same          bool
	}{
		"other UIDs":              {cluster, strings.ReplaceAll(cluster, "uid: a", "uid: b"), true},
		"another namespace too":   {cluster, cluster + strings.Replace(namespace, "default", "other", 1), true},
		"a gated namespace":       {cluster, strings.Replace(cluster, "uid: a", `labels: {isoline.dev/gate: "true"}`, 1), false},
		"no namespace":            {cluster, class, false},
		"another priority":        {cluster, strings.Replace(cluster, "7", "8", 1), false},
		"a quota":                 {cluster, cluster + quota, false},
		"a priority seen in pods": {namespace + running, namespace + strings.Replace(running, "7", "8", 1), false},
	} {
		m, err := parsed.In(stateOf(c.first))
		if err != nil {
			t.Fatal(err)
		}
		if got := m.SameIn(stateOf(c.second)); got != c.same {
			t.Errorf("%s: SameIn is %t", name, got)
		}
	}
	if parsed.SameIn(stateOf(cluster)) {
		t.Error("a manifest that was made for no cluster stands for one")
	}
}
