package query

import (
	"fmt"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/view"
)

func TestCapacityMetricsAreBoundedHoweverManyDomains(t *testing.T) {
	const racks, block, rack = 400, "fabric.topograph.run/tier-1", "fabric.topograph.run/tier-0"
	var facts []*pb.Fact
	for i := range racks {
		facts = append(facts, &pb.Fact{
			Key: &pb.Key{Kind: pb.Kind_KIND_NODE, Name: fmt.Sprint("n", i)}, Labels: map[string]string{block: fmt.Sprint("b", i/100), rack: fmt.Sprint("r", i)},
			Body: &pb.Fact_Node{Node: &pb.Node{Unschedulable: i == 0, Allocatable: map[string]int64{"pods": 10, "nvidia.com/gpu": 8}}},
		})
	}
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(&capacityMetrics{all: NewDetached([]*view.View{view.Of("east", facts, time.Now())}).all})
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	values := map[string]float64{}
	for _, family := range families {
		for _, m := range family.Metric {
			name := family.GetName()
			for _, label := range m.Label {
				name += " " + label.GetValue()
			}
			values[name] = m.GetGauge().GetValue()
		}
	}
	for name, want := range map[string]float64{
		"isoline_cluster_free_gpus east":                         3200,
		"isoline_cluster_unusable_gpus Cordoned east":            8,
		"isoline_domain_unusable_gpus Cordoned east b0 " + block: 8,
		"isoline_cluster_gangs_that_fit east 8  128":             3,
		"isoline_cluster_gangs_that_fit east 8 " + block + " 4":  99,
	} {
		if values[name] != want {
			t.Errorf("%s is %v, want %v", name, values[name], want)
		}
	}
	if len(values) > 100 {
		t.Errorf("there are %d series", len(values))
	}
}
