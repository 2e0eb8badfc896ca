package simulation_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"flag"
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"

	"github.com/isoline-project/isoline/internal/dump"
	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/simulation"
	"github.com/isoline-project/isoline/services/topology/view"
)

var kueueCases = flag.String("kueue-cases", "", "a gzipped `file` of placement cases with Kueue's answers; see make test-kueue")

type kueueCase struct {
	Name     string
	Levels   []string
	Cluster  []json.RawMessage
	Workload []batchv1.Job
	// Assignment has, for each pod set, pairs of a node's label values and its number of pods.
	Assignment map[string][][2]json.RawMessage `json:"kueue_assignment"`
}

func (c *kueueCase) podsByNode(t *testing.T) map[string]int {
	byNode := map[string]int{}
	for _, pairs := range c.Assignment {
		for _, pair := range pairs {
			var path []string
			var pods int
			must(t, json.Unmarshal(pair[0], &path))
			must(t, json.Unmarshal(pair[1], &pods))
			byNode[path[len(path)-1]] = pods
		}
	}
	return byNode
}

func (c *kueueCase) simulated(t *testing.T) map[string]int {
	var d dump.Cluster
	for _, object := range c.Cluster {
		must(t, d.Read(c.Name, bytes.NewReader(object)))
	}
	settings := &pb.Fact{Key: fact.SettingsKey.Proto(), Body: &pb.Fact_Settings{Settings: &pb.Settings{Levels: c.Levels[:len(c.Levels)-1]}}}
	cluster, err := simulation.NewCluster(view.Of("test", append(d.Facts(), settings), time.Now()), simulation.ClusterOptions{})
	must(t, err)

	spec := c.Workload[0].Spec
	requests, asks := spec.Template.Spec.Containers[0].Resources.Requests, spec.Template.Annotations
	job := &pb.TraceJob{
		Pods: uint32(*spec.Parallelism), Gpus: uint32(requests.Name("nvidia.com/gpu", "").Value()), Cpus: requests.Cpu().AsApproximateFloat64(),
		RequiredLevel: asks["kueue.x-k8s.io/podset-required-topology"], PreferredLevel: asks["kueue.x-k8s.io/podset-preferred-topology"],
	}
	byNode := map[string]int{}
	for _, run := range simulate(t, cluster, "kueue-strict", simulation.Options{Jobs: []*pb.TraceJob{job}}).Jobs[0].Runs {
		for _, node := range run.Nodes {
			byNode[node]++
		}
	}
	return byNode
}

// It takes the cases that a trace can express: one pod set, with a required or a preferred level.
func TestTheModelOfKueueChoosesTheNodesThatKueueDoes(t *testing.T) {
	if *kueueCases == "" {
		t.Skip("it needs -kueue-cases")
	}
	file, err := os.Open(*kueueCases)
	must(t, err)
	defer file.Close()
	unpacked, err := gzip.NewReader(file)
	must(t, err)
	placed := 0
	for decoder := json.NewDecoder(unpacked); decoder.More(); {
		var c kueueCase
		must(t, decoder.Decode(&c))
		if !strings.HasPrefix(c.Name, "required-") && !strings.HasPrefix(c.Name, "preferred-") {
			continue
		}
		if got, want := c.simulated(t), c.podsByNode(t); !maps.Equal(got, want) {
			t.Errorf("%s: got %v, and Kueue %v", c.Name, got, want)
		} else if len(want) > 0 {
			placed++
		}
	}
	if t.Logf("%d placed alike", placed); placed == 0 {
		t.Error("no case was placed")
	}
}
