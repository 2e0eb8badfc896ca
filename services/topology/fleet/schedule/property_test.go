package schedule

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/isoline-project/isoline/internal/test/fleettest"
	"github.com/isoline-project/isoline/internal/test/proptest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func TestMain(m *testing.M) {
	proptest.Seed(2000)
	m.Run()
}

func TestWebsterEqualsGivingSeatsOneByOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.Int64Range(0, 500).Draw(t, "seats")
		weights := []float64{float64(rapid.IntRange(1, 30).Draw(t, "first"))}
		for _, w := range rapid.SliceOfN(rapid.IntRange(0, 30), 0, 8).Draw(t, "weights") {
			weights = append(weights, float64(w))
		}
		want := make([]int64, len(weights))
		for range n {
			best := 0
			for i := range weights {
				a, b := weights[i]/float64(2*want[i]+1), weights[best]/float64(2*want[best]+1)
				if a > b || a == b && want[i] < want[best] {
					best = i
				}
			}
			want[best]++
		}
		if got := webster(n, weights); !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

// world is a fleet with one binding, which holds its last verdict.
type world struct {
	Request
	capacity map[string]int64
}

func drawWorld(t *rapid.T, strategies ...pb.ReplicaStrategy) *world {
	w := &world{capacity: map[string]int64{}}
	placement := &pb.BindingPlacement{Strategy: rapid.SampledFrom(strategies).Draw(t, "strategy")}
	for i := range rapid.IntRange(1, 7).Draw(t, "clusters") {
		name := fmt.Sprint("c", i)
		zones := rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"1", "2", "3", "4"}), 1, 2, rapid.ID).Draw(t, "zones")
		w.Clusters = append(w.Clusters, &pb.Fact{Key: &pb.Key{Name: name}, Body: &pb.Fact_MemberCluster{MemberCluster: &pb.MemberCluster{
			Apis: []string{"/"}, Zones: zones, Region: rapid.SampledFrom([]string{"eu", "us", "ap"}).Draw(t, "region"),
		}}})
		if placement.Strategy == static {
			placement.Weights = append(placement.Weights, &pb.ClusterWeight{
				Affinity: &pb.ClusterAffinity{Names: []string{name}}, Weight: rapid.Int64Range(1, 5).Draw(t, "weight"),
			})
		}
	}
	w.Binding = &pb.Binding{Placement: placement, Resource: &pb.BoundResource{Uid: rapid.SampledFrom([]string{"a", "b"}).Draw(t, "uid")}}
	w.Room = func(name string) int64 { return w.capacity[name] }
	return w
}

func (w *world) drawRoom(t *rapid.T) {
	for _, c := range w.Clusters {
		w.capacity[c.Key.Name] = rapid.Int64Range(Stale, 20).Draw(t, "capacity")
	}
}

func (w *world) drawSpreads(t *rapid.T) {
	for _, field := range rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"cluster", "region", "zone"}), 0, 3, rapid.ID).Draw(t, "fields") {
		least := rapid.Int64Range(1, 3).Draw(t, "least")
		w.Binding.Placement.Spreads = append(w.Binding.Placement.Spreads, &pb.ClusterSpread{
			Field: field, MinGroups: least, MaxGroups: least + rapid.Int64Range(0, 2).Draw(t, "more"),
		})
	}
}

// disturb changes the capacity, taints some clusters and scales the binding.
func (w *world) disturb(t *rapid.T) {
	w.drawRoom(t)
	for _, c := range w.Clusters {
		if c.GetMemberCluster().Taints = nil; rapid.IntRange(0, 5).Draw(t, "taint") == 5 {
			c.GetMemberCluster().Taints = []*pb.Taint{{Key: "down", Effect: "NoSchedule"}}
		}
	}
	w.Binding.Replicas = rapid.Int32Range(1, 40).Draw(t, "replicas")
}

func (w *world) accept(v Verdict) {
	w.Binding.Clusters, w.Binding.AppliedPlacement = v.Clusters, w.Binding.Placement
}

func counts(shares []*pb.ClusterShare) (byName map[string]int64, total int64) {
	byName = map[string]int64{}
	for _, s := range shares {
		byName[s.Cluster] = int64(s.Replicas)
		total += int64(s.Replicas)
	}
	return byName, total
}

func TestScalingKeepsTotalsAndMovesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t, aggregated, dynamic, static)
		byCapacity := w.Binding.Placement.Strategy != static
		for range 6 {
			if w.disturb(t); !byCapacity { // Static weights catch up once a taint is lifted.
				for _, c := range w.Clusters {
					c.GetMemberCluster().Taints = nil
				}
			}
			before, had := counts(w.Binding.Clusters)
			free := map[string]int64{}
			possible := had
			for _, c := range w.Clusters {
				if len(c.GetMemberCluster().Taints) == 0 {
					free[c.Key.Name] = max(w.capacity[c.Key.Name], 0)
					possible += free[c.Key.Name]
				}
			}

			v, want := Decide(w.Request), int64(w.Binding.Replicas)
			if fits := !byCapacity || want <= possible; fits != (v.Reason == Success) {
				t.Fatalf("%d replicas with capacity for %d: %s", want, possible, v.Reason)
			} else if !fits {
				continue
			}
			after, total := counts(v.Clusters)
			if total != want {
				t.Fatalf("placed %d of %d", total, want)
			}
			for _, c := range w.Clusters {
				name := c.Key.Name
				if gain := after[name] - before[name]; want >= had && gain < 0 || want <= had && gain > 0 || byCapacity && gain > free[name] {
					t.Fatalf("%s, with capacity for %d, went from %v to %v", name, free[name], before, after)
				}
			}
			w.accept(v)
		}
	})
}

func TestVerdictsRestAndSpareTaintedClusters(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t, duplicated, aggregated, dynamic, static)
		w.drawSpreads(t)
		for range 6 {
			w.disturb(t)
			before, had := counts(w.Binding.Clusters)
			w.Fresh = rapid.Bool().Draw(t, "fresh")
			v := Decide(w.Request)
			if v.Reason != Success {
				continue
			}
			after, _ := counts(v.Clusters)
			growing := int64(w.Binding.Replicas) >= had && len(w.Binding.Placement.Spreads) < 2
			for _, c := range w.Clusters {
				if name := c.Key.Name; len(c.GetMemberCluster().Taints) > 0 && (after[name] > before[name] || growing && after[name] < before[name]) {
					t.Fatalf("%s is tainted, and went from %v to %v", name, before, after)
				}
			}

			w.accept(v)
			w.drawRoom(t)
			w.Fresh = false
			if again := Decide(w.Request); again.Reason != Success || fleettest.Text(again.Clusters) != fleettest.Text(v.Clusters) {
				t.Fatalf("%s became %s %s", fleettest.Text(v.Clusters), again.Reason, fleettest.Text(again.Clusters))
			}
		}
	})
}

func TestSpreadIsMetWheneverItCanBe(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t, duplicated)
		w.drawSpreads(t)
		w.drawRoom(t)
		w.Binding.Replicas = 3
		meets := func(chosen func(i int) bool) bool {
			for _, s := range append(slices.Clip(w.Binding.Placement.Spreads), &pb.ClusterSpread{Field: "cluster", MinGroups: 1, MaxGroups: 99}) {
				groups := map[string]bool{}
				for i, c := range w.Clusters {
					member := c.GetMemberCluster()
					for _, name := range map[string][]string{"cluster": {c.Key.Name}, "region": {member.Region}, "zone": member.Zones}[s.Field] {
						if chosen(i) {
							groups[name] = true
						}
					}
				}
				if n := int64(len(groups)); n < s.MinGroups || n > s.MaxGroups {
					return false
				}
			}
			return true
		}

		v := Decide(w.Request)
		if got, _ := counts(v.Clusters); v.Reason == Success {
			if !meets(func(i int) bool { return got[w.Clusters[i].Key.Name] > 0 }) {
				t.Fatalf("%v breaks %v", got, w.Binding.Placement.Spreads)
			}
			return
		}
		for set := range 1 << len(w.Clusters) {
			if meets(func(i int) bool { return set&(1<<i) != 0 }) {
				t.Fatalf("%s, though clusters %b would do", v.Message, set)
			}
		}
	})
}
