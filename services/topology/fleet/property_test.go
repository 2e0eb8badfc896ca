package fleet_test

import (
	"fmt"
	"testing"

	"google.golang.org/protobuf/types/known/timestamppb"
	"pgregory.net/rapid"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/test/fleettest"
	"github.com/isoline-project/isoline/internal/test/proptest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func TestMain(m *testing.M) {
	proptest.Seed(200)
	m.Run()
}

// Changes arrive at any point between a decision and its writes' landing.
// Whenever the result has settled, one that starts from scratch wants nothing more,
// and no cluster has been given more than it holds.
func TestSettlesWhereAFreshStartWould(t *testing.T) {
	const gpus = 8
	placements := []string{
		dynamic, aggregated, inProd + dynamic,
		"spreadConstraints: [{spreadByField: cluster, maxGroups: 1}], " + dynamic,
		"clusterAffinities: [{affinityName: x, clusterNames: [a]}, {affinityName: z, clusterNames: [b, c]}], " + aggregated,
	}
	names, clusters := rapid.SampledFrom([]string{"p", "q", "r", "s"}), rapid.SampledFrom([]string{"a", "b", "c"})
	rapid.Check(t, func(rt *rapid.T) {
		w := newWorld(t, cluster{Name: "a", Labels: prod}, cluster{Name: "b"}, cluster{Name: "c", GPUs: gpus})
		w.t = rt
		w.watch("a", gpus/2, gpus/2)
		w.watch("b", gpus)
		existing := func(rt *rapid.T) string {
			name := names.Draw(rt, "binding")
			if w.update(); w.state.Get(keyOf(name)) == nil {
				rt.Skip()
			}
			return name
		}
		created := 0
		rt.Repeat(map[string]func(*rapid.T){
			"create": func(rt *rapid.T) {
				name := names.Draw(rt, "binding")
				b := fleettest.Binding{Name: name, Replicas: rapid.IntRange(0, 12).Draw(rt, "replicas"), Placement: rapid.SampledFrom(placements).Draw(rt, "placement")}
				f := fleettest.Facts(t, b.YAML())[0]
				created++
				f.Uid, f.Generation = fmt.Sprint(created), 1
				w.hub.Apply(fact.Put(f))
			},
			"delete": func(rt *rapid.T) { w.hub.Apply(fact.Remove(keyOf(existing(rt)))) },
			"scale": func(rt *rapid.T) {
				w.editSpec(existing(rt), func(b *pb.Binding) { b.Replicas = rapid.Int32Range(0, 12).Draw(rt, "replicas") })
			},
			"reschedule": func(rt *rapid.T) {
				w.editSpec(existing(rt), func(b *pb.Binding) { b.RescheduleTime = &timestamppb.Timestamp{Seconds: w.now.Unix() + 1} })
			},
			"cluster": func(rt *rapid.T) {
				w.put(cluster{
					Name: clusters.Draw(rt, "cluster"), GPUs: gpus,
					Labels: rapid.SampledFrom([]string{"", prod}).Draw(rt, "labels"),
					Spec:   rapid.SampledFrom([]string{"", fleettest.NotReady}).Draw(rt, "spec"),
				}.YAML())
			},
			"watcher": func(rt *rapid.T) {
				w.members[rapid.IntRange(0, 1).Draw(rt, "member")].Watched = rapid.Bool().Draw(rt, "watched")
			},
			"step": func(*rapid.T) { w.step() },
			"send": func(*rapid.T) { w.send() },
			"land": func(*rapid.T) { w.land() },
			"settle": func(rt *rapid.T) {
				w.settle()
				page := w.fromScratch()
				for step := range page.Steps() {
					rt.Fatalf("a fresh start would %s on %s", step.Intent.Summary, step.Target())
				}
				for d := range page.Decisions() {
					rt.Fatalf("a fresh start would record %v", d.Delta)
				}
			},
			"": func(rt *rapid.T) {
				given := map[string]int32{}
				for f := range w.state.All(pb.Kind_KIND_RESOURCE_BINDING) {
					for _, share := range f.GetBinding().Clusters {
						if given[share.Cluster] += share.Replicas; given[share.Cluster] > gpus {
							rt.Fatalf("%s has been given %d of its %d GPUs", share.Cluster, given[share.Cluster], gpus)
						}
					}
				}
			},
		})
	})
}
