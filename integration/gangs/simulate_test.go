package gangs_test

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/protojson"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// tracedJob is a row of the trace. Its level is a rack, if it has several pods.
type tracedJob struct {
	name                               string
	submit, duration, pods, gpus, cpus int64
	limitHours                         int64
}

// The names are in the order of submission, which is how the queue orders the Jobs of one second. The limits
// lie hours apart and the events seconds, so a replay that does not wait between events decides the same.
var shortTrace = []tracedJob{
	{"a-train", 0, 61, 3, 8, 96, 90},
	{"b-train", 1, 40, 2, 8, 96, 20},
	{"c-notebook", 2, 98, 1, 1, 12, 50},
	{"d-large", 3, 50, 4, 8, 96, 30},    // waits for the notebook's rack
	{"e-unlimited", 4, 20, 1, 8, 96, 0}, // may not use the free node there
	{"f-short", 5, 10, 1, 8, 96, 1},     // is backfilled onto it
	{"g-long", 6, 30, 1, 8, 96, 70},     // would still run when d-large is due
	{"h-small", 7, 50, 1, 2, 24, 5},     // shares the notebook's node
	{"i-pair", 120, 10, 2, 4, 48, 0},
}

func (j tracedJob) level() string {
	if j.pods > 1 {
		return sandbox.RackLabel
	}
	return ""
}

func TestTheSimulatorPlacesATraceAsTheRealStackDoes(t *testing.T) {
	sb := harness.NewSandbox(t, sandbox.Options{Scheduler: true, Controllers: []string{"job-controller"}})
	harness.Must(t, sb.StartKubelet())
	stack := harness.NewStack(t, sb, harness.StackOptions{Write: "gangs", WriterRules: writerRules(), WatcherArgs: []string{"--gang-patience", "0s"}})
	p := newPool(t, stack, "trace")
	p.addNodes("a0", "a1", "a2", "a3", "b0", "b1", "b2")

	jobs := "name,submit,duration,pods,gpus,cpus,required_level,time_limit\n"
	for _, j := range shortTrace {
		jobs += fmt.Sprintf("%s,%d,%d,%d,%d,%d,%s,%d\n", j.name, j.submit, j.duration, j.pods, j.gpus, j.cpus, j.level(), j.limitHours*3600)
	}
	simulated := p.simulate(jobs)
	starts, times := map[string]float64{}, map[float64]bool{}
	for _, job := range simulated {
		starts[job.Name], times[job.SubmitSeconds], times[job.GetEndSeconds()] = job.GetStartSeconds(), true, true
	}
	if starts["f-short"] != 5 || starts["e-unlimited"] != 61 || starts["d-large"] != 100 {
		t.Fatalf("the trace no longer shows backfill and waiting: %v", starts)
	}

	for _, now := range slices.Sorted(maps.Keys(times)) {
		for i, job := range simulated {
			if job.GetEndSeconds() == now {
				p.finishAtOnce(job.Name)
			} else if job.SubmitSeconds == now {
				p.submit(shortTrace[i])
			}
		}
		for _, job := range simulated {
			switch {
			case job.GetStartSeconds() == now:
				var nodes []string
				for _, node := range job.Runs[0].Nodes {
					nodes = append(nodes, strings.TrimPrefix(node, p.name+"-"))
				}
				p.expectPods(job.Name, nodes...)
			case job.SubmitSeconds <= now && now < job.GetStartSeconds():
				p.expectGang(job.Name, "waiting", "has capacity for")
			}
		}
		if now == 3 {
			p.expectGang("d-large", "should start by", "(in 2d1h)")
		}
	}

	t.Run("history gives the same jobs back", func(t *testing.T) {
		exported := p.Query("simulate", "export", "--since", "1h").Stdout
		rows, err := csv.NewReader(strings.NewReader(exported)).ReadAll()
		harness.Must(t, err)
		var got, want []string
		for _, row := range rows[1:] {
			got = append(got, strings.Join([]string{row[0], row[3], row[4], row[5], row[7], row[9]}, " "))
		}
		for _, j := range shortTrace {
			limit := strings.TrimPrefix(fmt.Sprint(j.limitHours*3600), "0")
			want = append(want, fmt.Sprintf("trace/%s %d %d %d %s %s", j.name, j.pods, j.gpus, j.cpus, j.level(), limit))
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("names, pods, GPUs, CPUs, levels and limits (-want +got):\n%s", diff)
		}
		if again := p.simulate(exported); len(again) != len(shortTrace) {
			t.Errorf("%d jobs were simulated from the export", len(again))
		}
	})
}

// simulate runs the command on the API server's own list of nodes.
func (p *pool) simulate(jobs string) []*pb.SimulatedJob {
	p.Helper()
	nodes, err := p.Sandbox.Client.CoreV1().Nodes().List(p.Context(), metav1.ListOptions{})
	p.must(err)
	nodes.APIVersion, nodes.Kind = "v1", "NodeList"
	dump, err := json.Marshal(nodes)
	p.must(err)
	path := filepath.Join(p.TempDir(), "nodes.json")
	p.must(os.WriteFile(path, dump, 0o600))

	result := harness.Command{Args: []string{"simulate", "--from", path, "--jobs", "-", "--gang-patience", "0s", "-o", "json"}, Stdin: jobs}.Run(p.T)
	p.must(result.Err())
	simulation := &pb.Simulation{}
	p.must(protojson.Unmarshal([]byte(result.Stdout), simulation))
	return simulation.Jobs
}

// submit states the limit of a large job in the pods' deadline, that of a whole node in the Job's, and others in the annotation.
func (p *pool) submit(j tracedJob) {
	p.Helper()
	job := p.job(j.name, int32(j.pods))
	template := &job.Spec.Template
	if j.level() == "" {
		clear(template.Annotations)
	}
	gpus := corev1.ResourceList{sandbox.GPU: *resource.NewQuantity(j.gpus, resource.DecimalSI)}
	template.Spec.Containers[0].Resources = corev1.ResourceRequirements{
		Limits: gpus, Requests: corev1.ResourceList{corev1.ResourceCPU: *resource.NewQuantity(j.cpus, resource.DecimalSI)},
	}
	switch limit := j.limitHours * 3600; {
	case limit == 0:
	case j.pods > 1:
		template.Spec.ActiveDeadlineSeconds = &limit
	case j.gpus == 8:
		job.Spec.ActiveDeadlineSeconds = &limit
	default:
		job.Annotations = map[string]string{"isoline.dev/time-limit": fmt.Sprint(j.limitHours, "h")}
	}
	p.createJob(job)
}

// finishAtOnce ends a gang's pods while Isoline is paused, as the simulator ends them all at one time.
func (p *pool) finishAtOnce(gang string) {
	p.Helper()
	p.must(p.Query("cluster", "pause", p.Cluster).Err())
	p.finish(gang)
	harness.Eventually(p.T, func() error { return contains(p.Query("gangs", gang, "-n", p.name).Stderr, "there is no gang") })
	p.must(p.Query("cluster", "resume", p.Cluster).Err())
}
