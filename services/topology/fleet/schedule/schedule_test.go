package schedule_test

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/test/fleettest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/fleet/schedule"
)

const (
	dynamic    = fleettest.Dynamic
	aggregated = fleettest.Aggregated
	even       = fleettest.Even
	notReady   = fleettest.NotReady
	inProd     = "clusterAffinity: {labelSelector: {matchLabels: {stage: prod}}}"
	aThenB     = "clusterAffinities: [{affinityName: first, clusterNames: [a]}, {affinityName: second, clusterNames: [b]}]"
	overflow   = "clusterAffinities: [{affinityName: own, clusterNames: [a], overflowAffinities: [{affinityName: x, clusterNames: [c]}, {affinityName: z, clusterNames: [b]}]}]"
	threeToOne = "replicaScheduling: {weightPreference: {staticWeightList: [{targetCluster: {clusterNames: [a]}, weight: 3}, {targetCluster: {clusterNames: [a, b]}, weight: 1}]}}"
)

func entries(e ...string) string { return strings.Join(e, ", ") }

func spread(constraints ...string) string {
	return "spreadConstraints: [" + entries(constraints...) + "]"
}

func by(field string, least, most int) string {
	return fmt.Sprintf("{spreadByField: %s, minGroups: %d, maxGroups: %d}", field, least, most)
}

type of = map[string]string

type scenario struct {
	name string
	// free lists the clusters with their capacity; labels and specs add to them.
	free          string
	labels, specs of
	placement     string
	replicas      int
	// placed was scheduled by the same placement.
	placed string
	edit   func(*schedule.Request)
	// want is the clusters followed by any ordered affinity, or a reason followed by the start of its message.
	want string
}

func (s scenario) request(t *testing.T) schedule.Request {
	capacity := map[string]int64{}
	var clusters []string
	for _, c := range fleettest.Shares(s.free) {
		capacity[c.Cluster] = int64(c.Replicas)
		clusters = append(clusters, fleettest.Cluster{Name: c.Cluster, Labels: s.labels[c.Cluster], Spec: s.specs[c.Cluster]}.YAML())
	}
	b := fleettest.Facts(t, fleettest.Binding{Name: "web", Replicas: s.replicas, Placement: s.placement}.YAML())[0].GetBinding()
	if b.Clusters = fleettest.Shares(s.placed); s.placed != "" {
		b.AppliedPlacement = b.Placement
	}
	r := schedule.Request{Binding: b, Clusters: fleettest.Facts(t, clusters...), Room: func(name string) int64 { return capacity[name] }}
	if s.edit != nil {
		s.edit(&r)
	}
	return r
}

func run(t *testing.T, scenarios []scenario) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			v := schedule.Decide(s.request(t))
			if v.Reason != schedule.Success {
				if got := fmt.Sprintf("%s: %s", v.Reason, v.Message); s.want == "" || !strings.HasPrefix(got, s.want) {
					t.Errorf("got %q, want %q", got, s.want)
				}
				return
			}
			got := fleettest.Text(v.Clusters)
			if v.Term != "" {
				got += " by " + v.Term
			}
			if got != s.want {
				t.Errorf("got %q, want %q", got, s.want)
			}
		})
	}
}

func uid(uid string) func(*schedule.Request) {
	return func(r *schedule.Request) { r.Binding.Resource.Uid = uid }
}

func term(name string) func(*schedule.Request) { return func(r *schedule.Request) { r.Term = name } }
func fresh(r *schedule.Request)                { r.Fresh = true }

func TestDividesAsKarmadaDoes(t *testing.T) {
	two := spread(by("cluster", 2, 2))
	run(t, []scenario{
		{name: "a tie goes to the first name for an even UID", free: "a:0 b:0 c:0", placement: even, replicas: 4, edit: uid("a"), want: "a:2 b:1 c:1"},
		{name: "a tie goes to the last name for an odd UID", free: "a:0 b:0 c:0", placement: even, replicas: 4, edit: uid("b"), want: "a:1 b:1 c:2"},
		{name: "a tie goes to the fewest given", free: "a:0 b:0 c:0", placement: threeToOne, replicas: 2, want: "a:1 b:1"},
		{name: "static weights", free: "a:0 b:0 c:0", placement: threeToOne, replicas: 6, want: "a:4 b:2"},
		{name: "dynamic weights", free: "a:10 b:6 c:2", placement: dynamic, replicas: 7, want: "a:4 b:2 c:1"},
		{name: "too little capacity", free: "a:10 b:6 c:2", placement: dynamic, replicas: 19, want: "Unschedulable"},
		{name: "growth goes by free capacity", free: "a:1 b:9 c:0", placed: "a:4 b:2 c:1", placement: dynamic, replicas: 10, want: "a:4 b:5 c:1"},
		{name: "shrinking goes by what is placed", free: "a:0 b:0 c:9", placed: "a:4 b:5 c:1", placement: dynamic, replicas: 4, want: "a:2 b:2"},
		{name: "aggregated splits over the shortest prefix", free: "a:8 b:6 c:5", placement: aggregated, replicas: 10, want: "a:6 b:4"},
		{name: "aggregated growth", free: "a:20 c:2", placed: "c:3", placement: aggregated, replicas: 7, want: "a:4 c:3"},
		{name: "aggregated afresh", free: "a:20 c:2", placed: "c:3", placement: aggregated, replicas: 7, edit: fresh, want: "a:7"},
		{name: "spread swaps a cluster for capacity", free: "a:3 b:1 c:9", placed: "a:2 b:2", placement: entries(dynamic, two), replicas: 12, want: "a:5 c:7"},
		{name: "spread without capacity", free: "a:3 b:1 c:9", placed: "a:2 b:2", placement: entries(dynamic, two), replicas: 15, want: "SchedulerError: no spread over 2 clusters has capacity"},

		{name: "aggregated shrinks in the binding's order", free: "a:0 b:0", placed: "b:3 a:3", placement: aggregated, replicas: 3, want: "b:3"},
		{name: "duplicated ignores capacity", free: "a:0 b:-1", replicas: 3, want: "a:3 b:3"},
		{name: "weights that match nothing are even", free: "c:0 d:0", placement: threeToOne, replicas: 4, want: "c:2 d:2"},
		{name: "static weights ignore spread", free: "a:0 b:0 c:0", placement: entries(even, two), replicas: 3, want: "a:1 b:1 c:1"},
		{name: "a new cluster takes no divided replicas", free: "a:0 b:9", placed: "a:4", placement: even, replicas: 4, want: "a:4"},
		{name: "two billion replicas", free: "a:0 b:0", placement: threeToOne, replicas: 2e9, want: "a:1500000000 b:500000000"},
		{name: "no replicas", free: "a:0 b:0", placed: "a:1", placement: dynamic, want: ""},
		{name: "no replicas, propagated", free: "a:0 b:0", placement: dynamic, want: "a:0 b:0",
			edit: func(r *schedule.Request) { r.Settings = &pb.FleetSettings{PropagateEmpty: true} }},
		{name: "not a workload", free: "a:0 b:0", placement: dynamic, want: "a:0 b:0", edit: func(r *schedule.Request) { r.Binding.Replica = nil }},
		{name: "several components", free: "a:0 b:0", placement: dynamic, replicas: 5, want: "a:0 b:0", edit: func(r *schedule.Request) { r.Binding.Components = 2 }},
	})
}

func TestFilters(t *testing.T) {
	field := func(key, op, values string) string {
		return fmt.Sprintf("clusterAffinity: {fieldSelector: {matchExpressions: [{key: %s, operator: %s, values: [%s]}]}}", key, op, values)
	}
	places := of{"a": "region: eu, zones: [z1, z2]", "b": "region: us, zones: [z3]"}
	prod := of{"a": "stage: prod", "c": "stage: prod"}
	const abc = "a:9 b:9 c:9"
	run(t, []scenario{
		{name: "labels", free: abc, labels: prod, placement: inProd, replicas: 1, want: "a:1 c:1"},
		{name: "exclude outweighs names", free: abc, placement: "clusterAffinity: {clusterNames: [a, b], exclude: [a]}", replicas: 1, want: "b:1"},
		{name: "any zone is in", free: abc, specs: places, placement: field("zone", "In", "z2"), replicas: 1, want: "a:1"},
		{name: "an unset field is not in", free: abc, specs: places, placement: field("region", "NotIn", "eu"), replicas: 1, want: "b:1 c:1"},
		{name: "taints", free: abc, specs: of{"a": notReady, "b": "taints: [{key: k, value: v, effect: NoExecute}]", "c": "taints: [{key: k, value: w, effect: NoSchedule}]"},
			placement: "clusterTolerations: [{key: k, value: v}]", replicas: 1, want: "b:1"},
		{name: "tolerating all", free: "a:0", specs: of{"a": notReady}, placement: "clusterTolerations: [{operator: Exists}]", replicas: 1, want: "a:1"},
		{name: "only a new cluster must serve the API", free: abc, placed: "b:1", replicas: 1, want: "b:1",
			edit: func(r *schedule.Request) { r.Binding.Resource.Kind = "Rollout" }},
		{name: "every cause is counted", free: "a:9 b:9 c:9 d:9 e:9", labels: prod, specs: of{"a": notReady}, placement: inProd, replicas: 1,
			edit: func(r *schedule.Request) {
				r.Binding.EvictedClusters, r.Clusters[4].DeleteTime = []string{"c"}, timestamppb.Now()
			},
			want: "NoClusterFit: 0/5 clusters are available: 1 being deleted, 1 evicting the workload, 2 not matching the cluster affinity, 1 with an untolerated taint."},
	})
}

func TestClustersThatStopFitting(t *testing.T) {
	prod := of{"a": "stage: prod", "c": "stage: prod", "d": "stage: prod"}
	keep := func(r *schedule.Request) { r.Settings = &pb.FleetSettings{KeepUnmatched: true} }
	run(t, []scenario{
		{name: "replicas move to the cluster that still matches", free: "a:9 b:9", labels: prod, placed: "a:2 b:3", placement: entries(inProd, dynamic), replicas: 5, want: "a:5"},
		{name: "only those replicas move", free: "a:0 b:0 c:0 d:0", labels: prod, placed: "a:4 b:2", placement: entries(inProd, even), replicas: 6, want: "a:4 c:1 d:1"},
		{name: "they stay if there is no capacity", free: "a:2 b:9", labels: prod, placed: "a:2 b:3", placement: entries(inProd, dynamic), replicas: 5, want: "Unschedulable"},
		{name: "they are withdrawn if nothing matches", free: "b:9", placed: "b:3", placement: entries(inProd, dynamic), replicas: 3, want: "NoClusterFit"},
		{name: "a setting keeps them", free: "b:9", placed: "b:3", placement: entries(inProd, dynamic), replicas: 3, edit: keep, want: "b:3"},
		{name: "but not in a cluster that is gone", free: "a:9", placed: "b:3", placement: dynamic, replicas: 3, edit: keep, want: "a:3"},
		{name: "an unreadable cluster keeps what it has", free: "a:9 b:9", labels: prod, placed: "b:3", placement: entries(inProd, dynamic), replicas: 4, want: "a:1 b:3",
			edit: func(r *schedule.Request) { r.Clusters[1].Body, r.Clusters[1].Malformed = nil, "bad" }},
	})
}

func TestTaintedAndStaleClustersKeepTheirReplicas(t *testing.T) {
	tainted := of{"a": notReady}
	const aThenBoth = "clusterAffinities: [{affinityName: first, clusterNames: [a]}, {affinityName: second, clusterNames: [a, b]}]"
	run(t, []scenario{
		{name: "dynamic", free: "a:9 b:9", specs: tainted, placed: "a:2 b:2", placement: dynamic, replicas: 8, want: "a:2 b:6"},
		{name: "aggregated", free: "a:9 b:9", specs: tainted, placed: "a:2", placement: aggregated, replicas: 8, want: "a:2 b:6"},
		{name: "static", free: "a:9 b:9", specs: tainted, placed: "a:3 b:1", placement: threeToOne, replicas: 8, want: "a:3 b:5"},
		{name: "static, shrinking", free: "a:9 b:9", specs: tainted, placed: "a:1 b:7", placement: threeToOne, replicas: 4, want: "a:1 b:3"},
		{name: "static, alone", free: "a:9", specs: tainted, placed: "a:3", placement: even, replicas: 4, want: "Unschedulable"},
		{name: "duplicated", free: "a:9 b:9", specs: tainted, placed: "a:2 b:2", replicas: 8, want: "a:2 b:8"},
		{name: "afresh", free: "a:9 b:90", specs: tainted, placed: "a:4", placement: aggregated, replicas: 6, edit: fresh, want: "a:4 b:2"},
		{name: "spread swaps the other cluster", free: "a:9 b:3 c:20", specs: tainted, placed: "a:2 b:2", placement: entries(dynamic, spread(by("cluster", 2, 2))), replicas: 12, want: "a:2 c:10"},
		{name: "spread fails rather than swap it", free: "a:9 b:20", specs: tainted, placed: "a:2", placement: entries(dynamic, spread(by("cluster", 1, 1))), replicas: 3, want: "SchedulerError"},
		{name: "stale", free: "a:-1 b:90", placed: "a:4", placement: dynamic, replicas: 6, edit: fresh, want: "a:4 b:2"},
		{name: "tainted, with a later affinity", free: "a:9 b:9", specs: tainted, placed: "a:2", placement: entries(aThenB, dynamic), replicas: 3, edit: term("first"), want: "Unschedulable"},
		{name: "stale, with a later affinity", free: "a:-1 b:9", placed: "a:2", placement: entries(aThenB, dynamic), replicas: 3, edit: term("first"), want: "Unschedulable"},
		{name: "a later affinity that has it too", free: "a:-1 b:9", placed: "a:2", placement: entries(aThenBoth, dynamic), replicas: 3, edit: term("first"), want: "a:2 b:1 by second"},
		{name: "a cluster that is only full is left", free: "a:0 b:9", placed: "a:2", placement: entries(aThenB, dynamic), replicas: 3, edit: term("first"), want: "b:3 by second"},
		{name: "stale gains no components", free: "a:-1", placement: dynamic, want: "Unschedulable: the clusters that fit cannot take the workload",
			edit: func(r *schedule.Request) { r.Binding.Components, r.Stale = 2, sets.New("a") }},
		{name: "a cluster with no weight does not stand in for stale ones", free: "a:-1 b:-1 c:9", placement: threeToOne, replicas: 4, want: "Unschedulable",
			edit: func(r *schedule.Request) { r.Stale = sets.New("a", "b") }},
		{name: "a cluster with a weight does", free: "a:-1 b:9 c:9", placement: threeToOne, replicas: 4, want: "b:4",
			edit: func(r *schedule.Request) { r.Stale = sets.New("a") }},
	})
}

func TestOrderedAndOverflowAffinities(t *testing.T) {
	ordered := entries(aThenB, dynamic)
	run(t, []scenario{
		{name: "the first that works", free: "a:1 b:9", placement: ordered, replicas: 2, want: "b:2 by second"},
		{name: "growth does not go back", free: "a:9 b:9", placed: "b:2", placement: ordered, replicas: 3, edit: term("second"), want: "b:3 by second"},
		{name: "nor does a lack of capacity", free: "a:9 b:0", placed: "b:2", placement: ordered, replicas: 3, edit: term("second"), want: "Unschedulable"},
		{name: "a fresh pass does", free: "a:9 b:9", placed: "b:2", placement: ordered, replicas: 2, want: "a:2 by first",
			edit: func(r *schedule.Request) { r.Term, r.Fresh = "second", true }},
		{name: "and so does a workload that would be nowhere", free: "a:9", placed: "b:2", placement: ordered, replicas: 2, edit: term("second"), want: "a:2 by first"},
		{name: "a term that vanished", free: "a:9 b:9", placed: "b:2", placement: ordered, replicas: 2, edit: term("third"), want: "a:2 by first"},
		{name: "a later term that is only full withdraws nothing", free: "b:1", placed: "a:2", placement: ordered, replicas: 2, edit: term("first"), want: "Unschedulable"},
		{name: "nor does an earlier one", free: "a:1", placed: "b:2", placement: ordered, replicas: 2, edit: term("second"), want: "Unschedulable"},
		{name: "no term that fits does", free: "c:9", placed: "b:2", placement: ordered, replicas: 2, edit: term("second"), want: "NoClusterFit"},
		{name: "the first failure decides", free: "a:1", placement: ordered, replicas: 2, want: "Unschedulable"},
		{name: "overflow fills tiers in order", free: "a:2 b:9 c:3", placement: entries(overflow, dynamic), replicas: 7, want: "a:2 b:2 c:3 by own"},
		{name: "overflow shrinks from the last tier", free: "a:0 b:7 c:0", placed: "a:2 b:2 c:3", placement: entries(overflow, aggregated), replicas: 4, edit: term("own"), want: "a:2 c:2 by own"},
		{name: "overflow runs out", free: "a:2 b:1 c:3", placement: entries(overflow, dynamic), replicas: 7, want: "Unschedulable"},
		{name: "duplicated does not overflow", free: "a:0 b:9 c:9", placement: overflow, replicas: 7, want: "a:7 by own"},
	})
}

func TestSpread(t *testing.T) {
	places := of{
		"a": "provider: p, region: eu, zones: [eu1]", "b": "provider: p, region: eu, zones: [eu2]",
		"c": "provider: p, region: us, zones: [us1]", "d": "provider: q, region: ap, zones: [ap1, ap2]",
	}
	const free = "a:9 b:8 c:7 d:1 e:99"
	run(t, []scenario{
		{name: "no maxGroups is no bound", free: "a:9 b:9", placement: spread("{spreadByField: cluster}"), replicas: 2, want: "a:2 b:2"},
		{name: "too few clusters", free: "a:9 b:9", placement: spread(by("cluster", 3, 0)), replicas: 2, want: "SchedulerError: the 2 clusters that fit cannot be spread over 3 or more clusters"},
		{name: "label", free: "a:9 b:9 c:6 d:9", labels: of{"a": "stage: dev", "b": "stage: dev", "c": "stage: prod"},
			placement: entries(dynamic, spread("{spreadByLabel: stage, minGroups: 2, maxGroups: 2}")), replicas: 8, want: "a:3 b:3 c:2"},
		{name: "the best of each region", free: free, specs: places, placement: spread(by("region", 2, 2), by("cluster", 2, 2)), replicas: 2, want: "a:2 c:2"},
		{name: "then the rest by rank", free: free, specs: places, placement: spread(by("region", 2, 2), by("cluster", 1, 9)), replicas: 2, want: "a:2 b:2 c:2"},
		{name: "no more regions than needed", free: free, specs: places, placement: spread(by("region", 1, 3)), replicas: 2, want: "a:2 b:2"},
		{name: "another region for more clusters", free: free, specs: places, placement: spread(by("region", 1, 3), by("cluster", 3, 3)), replicas: 2, want: "a:2 b:2 c:2"},
		{name: "another region for more capacity", free: free, specs: places, placement: entries(dynamic, spread(by("region", 1, 2))), replicas: 24, want: "a:9 b:8 c:7"},
		{name: "no minGroups is one", free: free, specs: places, placement: entries(dynamic, spread(by("region", 1, 1))), replicas: 17, want: "a:9 b:8",
			edit: func(r *schedule.Request) { r.Binding.Placement.Spreads[0].MinGroups = 0 }},
		{name: "regions without capacity", free: free, specs: places, placement: entries(dynamic, spread(by("region", 1, 2))), replicas: 25, want: "Unschedulable"},
		{name: "never more clusters than maxGroups", free: free, specs: places, placement: spread(by("region", 3, 3), by("cluster", 1, 2)), replicas: 2, want: "SchedulerError"},
		{name: "the region in use stays", free: free, specs: places, placed: "d:2", placement: spread(by("region", 1, 1)), replicas: 2, want: "d:2"},
		{name: "provider", free: free, specs: places, placement: spread(by("provider", 2, 2), by("cluster", 2, 2)), replicas: 2, want: "a:2 d:2"},
		{name: "a cluster spans all its zones", free: free, specs: places, placement: spread(by("zone", 2, 2), by("cluster", 1, 1)), replicas: 1, want: "d:1"},
		{name: "zones within one region", free: "a:1 b:1 c:9", specs: places, placement: spread(by("region", 1, 1), by("zone", 2, 0)), replicas: 2, want: "a:2 b:2"},
	})
}

func TestSpreadSearchIsBounded(t *testing.T) {
	s := scenario{specs: of{}, labels: of{}, replicas: 1, placement: spread(by("region", 20, 20), "{spreadByLabel: stage, minGroups: 2}"),
		want: "SchedulerError: no spread over 20 regions and 2 or more values of the label \"stage\" was found within the limit"}
	for i := range 40 {
		name := fmt.Sprintf("c%d", i)
		s.free, s.specs[name], s.labels[name] = s.free+" "+name+":9", "region: "+name, "stage: prod"
	}
	run(t, []scenario{s})
}

func TestMalformedBindingsNameTheirFault(t *testing.T) {
	var scenarios []scenario
	for placement, fault := range map[string]string{
		"clusterAffinity: {labelSelector: {matchExpressions: [{key: k, operator: Near}]}}":    `clusterAffinity: labelSelector: operator "Near"`,
		"clusterAffinity: {fieldSelector: {matchExpressions: [{key: rack, operator: In}]}}":   `clusterAffinity: fieldSelector: key "rack"`,
		"clusterAffinity: {fieldSelector: {matchExpressions: [{key: zone, operator: Like}]}}": `clusterAffinity: fieldSelector: operator "Like"`,
		"clusterAffinity: {}, " + aThenB:                                  "it has both clusterAffinity and clusterAffinities",
		"clusterAffinities: [{affinityName: x}, {affinityName: x}]":       `clusterAffinities[1]: the name "x" is used twice`,
		"clusterAffinity: [a]":                                            "spec.placement: ",
		"replicaScheduling: {replicaSchedulingType: Spread}":              `spec.placement: replicaSchedulingType "Spread"`,
		"replicaScheduling: {weightPreference: {staticWeightList: [{}]}}": "staticWeightList[0]: weight 0",
		spread(by("cluster", 3, 2)):                                       "spreadConstraints[0]: no number of groups",
		spread(by("rack", 1, 2)):                                          `spreadConstraints[0]: spreadByField "rack"`,
		spread("{spreadByField: zone, spreadByLabel: stage}"):             "spreadConstraints[0]: it has both",
		spread(strings.Repeat("{}, ", 1001)):                              "its 1001 affinities, weights and spread constraints",
	} {
		scenarios = append(scenarios, scenario{name: fault, free: "a:9", placement: placement, replicas: 1, want: "SchedulerError: the binding is malformed: " + fault})
	}
	run(t, scenarios)
}
