package simulation_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/isoline-project/isoline/internal/dump"
	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/test/proptest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/simulation"
	"github.com/isoline-project/isoline/services/topology/simulation/trace"
	"github.com/isoline-project/isoline/services/topology/view"
)

func TestMain(m *testing.M) {
	proptest.Seed(40)
	os.Exit(m.Run())
}

const nodeGPUs, nodeCPUs = 8, 128

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// newCluster reads a dump of nodes. The first letter of a name is the node's block, and the second its rack.
func newCluster(t failer, nodes ...string) *simulation.Cluster {
	var text strings.Builder
	for _, name := range nodes {
		fmt.Fprintf(&text, `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": %q, "labels": {"block": %q, "rack": %q}},
			"status": {"allocatable": {"nvidia.com/gpu": "%d", "cpu": "%d", "pods": "110"}}}`, name, name[:1], name[1:2], nodeGPUs, nodeCPUs)
	}
	var d dump.Cluster
	must(t, d.Read("nodes", strings.NewReader(text.String())))
	settings := &pb.Settings{Levels: []string{"block", "rack"}, Gangs: &pb.GangSettings{Patience: durationpb.New(10 * time.Second)}}
	facts := append(d.Facts(), &pb.Fact{Key: fact.SettingsKey.Proto(), Body: &pb.Fact_Settings{Settings: settings}})
	c, err := simulation.NewCluster(view.Of("test", facts, time.Now()), simulation.ClusterOptions{})
	must(t, err)
	return c
}

func jobsOf(t failer, csv string) []*pb.TraceJob {
	jobs, _, err := trace.ReadJobs("jobs", strings.NewReader(csv))
	must(t, err)
	return jobs
}

func simulate(t *testing.T, c *simulation.Cluster, policy string, options simulation.Options) *pb.Simulation {
	t.Helper()
	named, err := simulation.PolicyNamed(policy)
	must(t, err)
	options.Policies = []simulation.Policy{named}
	result, err := c.Run(t.Context(), options)
	must(t, err)
	return result
}

// runsOf gives a line for each job, with the times and nodes of its runs.
func runsOf(result *pb.Simulation) (text string) {
	for _, job := range result.Jobs {
		text += "\n" + job.Name
		for _, run := range job.Runs {
			text += fmt.Sprintf(" %.0f-%.0f %v", run.StartSeconds, run.EndSeconds, run.Nodes)
		}
	}
	return text
}
