package agents

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"buf.build/go/protovalidate"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/isoline-project/isoline/internal/dump"
	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/telemetry"
	"github.com/isoline-project/isoline/internal/test/pgtest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/dispatch"
	"github.com/isoline-project/isoline/services/topology/store"
	"github.com/isoline-project/isoline/services/topology/view"
)

// Each seed has TEXT where the API server checks little or nothing.
var objectSeeds = []string{
	`{apiVersion: v1, kind: Pod, metadata: {name: p, ownerReferences: [{apiVersion: a/v1, kind: TEXT, name: TEXT, uid: TEXT, controller: true}]},
	  spec: {schedulerName: volcano, containers: [{name: c}]}}`,
	`{apiVersion: v1, kind: Pod, metadata: {name: p, annotations: {isoline.dev/highest-tier-name: TEXT, scheduling.volcano.sh/queue-name: TEXT},
	  ownerReferences: [{apiVersion: a/v1, kind: TEXT, name: TEXT, uid: u, controller: true}]}, spec: {schedulerName: volcano, containers: [{name: c}]}}`,
	`[{apiVersion: v1, kind: Node, metadata: {name: a}, status: {allocatable: {pods: 9, ? TEXT : 100E}, conditions: [{type: TEXT, status: TEXT}]}},
	  {apiVersion: v1, kind: Pod, metadata: {name: p, annotations: {isoline.dev/gang: TEXT, isoline.dev/gang-size: "1"}},
	   spec: {schedulingGates: [{name: isoline.dev/placement}], containers: [{name: c}]}},
	  {apiVersion: v1, kind: Pod, metadata: {name: q, annotations: {isoline.dev/gang-size: "1", isoline.dev/reservation: TEXT},
	   ownerReferences: [{apiVersion: a/v1, kind: TEXT, name: TEXT, uid: TEXT, controller: true}]},
	   spec: {schedulingGates: [{name: isoline.dev/placement}, {name: example.com/other}], containers: [{name: c}]}}]`,
	`[{apiVersion: v1, kind: Node, metadata: {name: a, labels: {fabric.topograph.run/tier-0: TEXT}}},
	  {apiVersion: topology.volcano.sh/v1alpha1, kind: HyperNode, metadata: {name: h},
	   spec: {tier: 1, tierName: TEXT, members: [{type: Node, selector: {exactMatch: {name: TEXT}}}]}}]`,
	`[{apiVersion: v1, kind: Node, metadata: {name: a, annotations: {readiness.k8s.io/bootstrap-completed-r: TEXT}}},
	  {apiVersion: readiness.node.x-k8s.io/v1alpha1, kind: NodeReadinessRule, metadata: {name: r}, status: {appliedNodes: [TEXT]},
	   spec: {enforcementMode: continuous, nodeSelector: {}, conditions: [{type: TEXT, requiredStatus: "True"}], taint: {key: readiness.k8s.io/r, effect: NoExecute}}}]`,
	`[{apiVersion: cluster.karmada.io/v1alpha1, kind: Cluster, metadata: {name: m}, spec: {region: TEXT}},
	  {apiVersion: work.karmada.io/v1alpha2, kind: ResourceBinding, metadata: {name: b},
	   spec: {schedulerName: isoline, resource: {kind: TEXT, name: TEXT, namespace: TEXT}, clusters: [{name: TEXT}], placement: {clusterAffinity: {clusterNames: [TEXT]}}}}]`,
	`{apiVersion: v1, kind: PersistentVolume, metadata: {name: v}, spec: {capacity: {storage: 100E}, claimRef: {namespace: TEXT, name: TEXT}}, status: {phase: TEXT}}`,
}

// FuzzObjectToRow takes objects through all that stores something about them in Postgres: their
// facts, the decisions that they call for, and the failure of each write. None may be refused.
func FuzzObjectToRow(f *testing.F) {
	for _, objects := range objectSeeds {
		f.Add(objects, "plain", uint8(0))
		f.Add(objects, "a\x00\\u0000\u202e", uint8(0))
		f.Add(objects, "é", uint8(100))
	}
	db, err := store.Open(f.Context(), pgtest.URL(f), telemetry.Discard().Tracing)
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(db.Close)
	if err := db.Migrate(f.Context()); err != nil {
		f.Fatal(err)
	}
	if _, err := db.Acquire(f.Context(), store.Watcher, &pb.Hello{Cluster: "test", ClusterUid: "uid"}); err != nil {
		f.Fatal(err)
	}

	f.Fuzz(func(t *testing.T, objects, text string, padding uint8) {
		for i := range padding { // with digests, since Postgres would compress a repeated letter
			text += fmt.Sprintf("%x", sha256.Sum256([]byte{i}))
		}
		quoted, _ := json.Marshal(text)
		var cluster dump.Cluster
		if err := cluster.Read("objects", strings.NewReader(strings.ReplaceAll(strings.ReplaceAll(objects, "\t", " "), "TEXT", string(quoted)))); err != nil {
			t.Skip(err)
		}
		commit := store.Commit{Cluster: "test"}
		for _, each := range cluster.Facts() {
			if len(validation.IsDNS1123Subdomain(each.Key.Name)) > 0 || each.Key.Namespace != "" && len(validation.IsDNS1123Label(each.Key.Namespace)) > 0 {
				t.Skip("the API server refuses such a name")
			}
			if err := protovalidate.Validate(each); err != nil {
				t.Fatal(err)
			}
			commit.Deltas = append(commit.Deltas, fact.Put(each))
		}
		addOutputs(t, &commit, view.Of("test", cluster.Facts(), time.Now()))
		if _, err := db.Commit(t.Context(), commit); err != nil {
			t.Fatal(err)
		}

		var keys []fact.Key
		for _, d := range commit.Deltas {
			if d.GetPut() != nil {
				keys = append(keys, fact.Target(d))
			}
		}
		if err := db.Browse(t.Context(), "test", func(log *store.Log) error {
			for _, key := range keys {
				if known, err := log.Knows(t.Context(), []fact.Key{key}); !known {
					t.Errorf("%s has no row: %v", key, err)
				}
			}
			return nil
		}); err != nil {
			t.Fatal(err)
		}
	})
}

// addOutputs adds a view's decisions, and the records of all its ready writes failing.
func addOutputs(t *testing.T, commit *store.Commit, v *view.View) {
	var features []pb.Feature
	for _, p := range v.Plans {
		features = append(features, p.Feature)
		for decision := range p.Decisions() {
			commit.Deltas = append(commit.Deltas, decision.Delta)
		}
	}
	dispatcher, failed := dispatch.New(features, 1024), &pb.Outcome{Result: pb.OutcomeResult_OUTCOME_RESULT_FAILED}
	for _, order := range dispatcher.Next(v, time.Now()).Orders {
		if refusal := checkSendable(order); refusal != nil {
			t.Error(refusal.Error)
		}
		receipt, _ := dispatcher.Report(v, order.ID, failed, time.Now())
		r := recordOf(receipt, failed, "")
		commit.Deltas, commit.Writes = append(commit.Deltas, r.deltas...), append(commit.Writes, r.write)
	}
}
