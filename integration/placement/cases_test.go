package placement_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const exampleLevels = "--levels=example.com/block,example.com/rack"

func testdata(folder, name string) string { return filepath.Join("testdata", folder, name) }

// edited saves a copy of a file in which each old text is replaced by the new one that follows it.
func edited(t *testing.T, path string, oldAndNew ...string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	harness.Must(t, err)
	text := strings.NewReplacer(oldAndNew...).Replace(string(data))
	if text == string(data) {
		t.Fatalf("%s has none of %q", path, oldAndNew)
	}
	return save(t, filepath.Base(path), []byte(text))
}

// ask runs a command that must exit with status, and reads its JSON into reply.
func ask(t *testing.T, status int, reply proto.Message, args ...string) {
	t.Helper()
	r := harness.Run(t, append(args, "-o", "json")...)
	if r.ExitCode != status {
		t.Fatalf("exit status %d, want %d:\n%s%s", r.ExitCode, status, r.Stdout, r.Stderr)
	}
	harness.Must(t, protojson.Unmarshal([]byte(r.Stdout), reply))
}

// placed returns the answer for a workload that must fit, and its pods' nodes by role and rank.
func placed(t *testing.T, dump, workload string, flags ...string) (*pb.ClusterPlacement, []string) {
	t.Helper()
	reply := &pb.PlaceResponse{}
	ask(t, 0, reply, append([]string{"place", "--from", dump, "-f", workload}, flags...)...)
	var nodes []string
	for _, pod := range reply.Pods {
		nodes = append(nodes, pod.Node)
	}
	return reply.Clusters[0], nodes
}

// refused returns the answer for a workload that cannot fit. It has at least one shortfall.
func refused(t *testing.T, dump, workload string, flags ...string) *pb.ClusterPlacement {
	t.Helper()
	reply := &pb.PlaceResponse{}
	ask(t, 1, reply, append([]string{"place", "--from", dump, "-f", workload}, flags...)...)
	answer := reply.Clusters[0]
	if answer.Verdict != pb.Verdict_VERDICT_CANNOT_FIT || len(answer.Shortfalls) == 0 {
		t.Fatalf("got %v, want CANNOT_FIT with a shortfall", answer)
	}
	return answer
}

// expectNodes checks that nodes, sorted and joined by spaces, match a pattern as a whole.
func expectNodes(t *testing.T, nodes []string, pattern string) {
	t.Helper()
	if got := strings.Join(slices.Sorted(slices.Values(nodes)), " "); !regexp.MustCompile("^(" + pattern + ")$").MatchString(got) {
		t.Errorf("the nodes are %q, want %q", got, pattern)
	}
}

func TestRacksOfOneNameInTwoBlocksAreTwoRacks(t *testing.T) {
	dump, job := testdata("rack-names-repeat", "dump.json"), testdata("rack-names-repeat", "work.json")
	answer := refused(t, dump, job, exampleLevels)
	names, messages := map[string]bool{}, map[string]bool{}
	for _, s := range answer.Shortfalls {
		if names[s.Domain.GetName()], messages[s.Message] = true, true; s.Fits != 2 || s.Need != 4 {
			t.Errorf("got %v, want 2 of 4 pods", s)
		}
	}
	if len(names) != 4 || len(messages) != 4 {
		t.Errorf("the shortfalls do not tell four racks apart: %v", answer.Shortfalls)
	}
	_, nodes := placed(t, dump, edited(t, job, ": 4,", ": 2,"), exampleLevels)
	expectNodes(t, nodes, "b1-r1-0 b1-r1-1|b1-r2-0 b1-r2-1|b2-r1-0 b2-r1-1|b2-r2-0 b2-r2-1")
}

func TestPlaceholderLabelIsNoDomain(t *testing.T) {
	dump, job := testdata("oci-placeholder", "dump.json"), testdata("oci-placeholder", "work.json")
	for _, s := range refused(t, dump, job).Shortfalls {
		if value := s.Domain.GetValue(); value != "lb0" && value != "lb1" {
			t.Errorf("a shortfall names the domain %q", value)
		}
	}
	// The nodes are still there for a job that requires no level.
	_, nodes := placed(t, dump, edited(t, job, ": 4,", ": 8,", "isoline.dev/required-level", "example.com/note"))
	expectNodes(t, nodes, "(known. ){4}(unknown. ?){4}")
}

func TestExclusiveTopologyByNodePool(t *testing.T) {
	_, nodes := placed(t, testdata("exclusive-by-node-pool", "dump.json"), testdata("exclusive-by-node-pool", "work.json"), exampleLevels)
	expectNodes(t, nodes, "pa0 pa1 pb0 pb1")
	expectNodes(t, nodes[:2], "pa0 pa1|pb0 pb1")
}

// levelJob is a Job of whole nodes, given its size and its required level.
const levelJob = `
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  parallelism: %d
  template:
    metadata: {annotations: {isoline.dev/required-level: %s}}
    spec:
      restartPolicy: Never
      containers: [{name: main, image: main, resources: {limits: {nvidia.com/gpu: 8}}}]
`

func TestAnyNodeLabelIsALevel(t *testing.T) {
	for _, level := range []string{corev1.LabelTopologyZone, "nvidia.com/gpu.clique"} {
		t.Run(filepath.Base(level), func(t *testing.T) {
			// The label's domains cut across the racks. The nodes without it are the most.
			nodes := sandbox.Fleet{Blocks: 1, RacksPerBlock: 3, NodesPerRack: 5}.Nodes()
			for value, members := range map[string][]int{"x": {0, 5, 6, 10}, "y": {1, 7, 11}} {
				for _, i := range members {
					nodes[i].Labels[level] = value
				}
			}
			dump := saveNodes(t, nodes)
			job := func(size int) string { return save(t, "job.yaml", fmt.Appendf(nil, levelJob, size, level)) }

			_, got := placed(t, dump, job(4))
			expectNodes(t, got, "b1-r1-n1 b1-r2-n1 b1-r2-n2 b1-r3-n1")
			// Inside the label's domains, the tree says what is close.
			_, got = placed(t, dump, job(2))
			expectNodes(t, got, "b1-r2-n1 b1-r2-n2")
			if s := refused(t, dump, job(5)).Shortfalls[0]; s.Domain.GetLevel() != level || s.Domain.GetValue() != "x" || s.Fits != 4 {
				t.Errorf("the nearest is %v, want x with 4 pods", s)
			}
		})
	}
}

// The label fabric.topograph.run/tier-1 is a block, and the level "tier-1" is a rack.
func TestAnswersNameLevelsAsAnnotationsDo(t *testing.T) {
	dump, job := testdata("tier-numbers-differ", "cluster.yaml"), testdata("tier-numbers-differ", "job.yaml")
	bareTier := regexp.MustCompile(`(^|[^/])tier-\d`)
	answer, _ := placed(t, dump, testdata("tier-numbers-differ", "free.yaml"))
	if answer.Domain.GetLevel() != sandbox.BlockLabel || !strings.Contains(answer.Summary, sandbox.BlockLabel) || bareTier.MatchString(answer.Summary) {
		t.Errorf("got %v, want the level named as %s", answer, sandbox.BlockLabel)
	}
	_, nodes := placed(t, dump, edited(t, job, "required-level: tier-1", "required-level: "+answer.Domain.GetLevel()))
	expectNodes(t, nodes, "p-a0 p-b0")

	for _, s := range refused(t, dump, job).Shortfalls {
		if !strings.Contains(s.Message, sandbox.RackLabel) || bareTier.MatchString(s.Message) {
			t.Errorf("got %q, want the level named as %s", s.Message, sandbox.RackLabel)
		}
	}
}

func TestLeaderSharesARackWithWorkers(t *testing.T) {
	_, nodes := placed(t, testdata("leader-alone", "dump.json"), testdata("leader-alone", "work.json"), "--levels=block,rack")
	expectNodes(t, nodes, "b0 b1 b2 c0 c1 c2")
}

// A pinned pod has one eligible zone, which is fewer than minDomains. The scheduler then
// allows no more than maxSkew matching pods on its node.
func TestPinnedPodsMeetMinDomains(t *testing.T) {
	reply := &pb.GetDiffResponse{}
	ask(t, 1, reply, "diff", "--feature", "gangs", "--from", testdata("min-domains", "dump.json"))
	var nodes []string
	for _, write := range reply.Clusters[0].Writes {
		nodes = append(nodes, regexp.MustCompile(`\b[abc][01]\b`).FindString(write.Summary))
	}
	expectNodes(t, nodes, "a0 a1 b0 b1 c0 c1")
}

func TestPodGoesToTheNodeThatUsesItsDisk(t *testing.T) {
	dump, job := testdata("disk-in-use-elsewhere", "dump.json"), testdata("disk-in-use-elsewhere", "work.json")
	_, nodes := placed(t, dump, job, exampleLevels)
	expectNodes(t, nodes, "b")
	// The pod would also strand fewer GPUs there. Without GPUs, the smaller node is the tighter fit, and only the disk decides.
	dump = edited(t, dump, "nvidia.com/gpu", "example.com/dongle")
	_, nodes = placed(t, dump, job, exampleLevels)
	expectNodes(t, nodes, "b")
	_, nodes = placed(t, edited(t, dump, "ReadWriteOnce", "ReadWriteMany"), job, exampleLevels)
	expectNodes(t, nodes, "a")
}

func TestNodeThatIsNotReadyIsSkippedThoughTolerated(t *testing.T) {
	_, nodes := placed(t, testdata("not-ready-node-tolerated", "dump.json"), testdata("not-ready-node-tolerated", "work.json"), exampleLevels)
	expectNodes(t, nodes, "xb. xb.")
}

func TestRefusalStartsWithTheJobsOwnRack(t *testing.T) {
	answer := refused(t, testdata("nearest-names-wrong-pool", "cluster.yaml"), testdata("nearest-names-wrong-pool", "job.yaml"))
	first := answer.Shortfalls[0]
	if first.Domain.GetValue() != "mine-a" || !strings.Contains(answer.Summary, "mine-a") {
		t.Errorf("got %v, want the rack mine-a first", answer)
	}
	if answer.TooSmall || first.TooSmall || strings.Contains(first.Message, "too small") {
		t.Errorf("the rack is only full, but the answer is %v", answer)
	}
}

func TestIdleRackIsTooSmall(t *testing.T) {
	answer := refused(t, testdata("empty-rack-too-little-gpu", "cluster.yaml"), testdata("empty-rack-too-little-gpu", "job.yaml"))
	if s := answer.Shortfalls[0]; !answer.TooSmall || !s.TooSmall || !strings.Contains(s.Message, "too small") || s.Fits != 2 || s.Need != 3 {
		t.Errorf("got %v, want a rack that is too small, with 2 of 3 pods", answer)
	}
}

// fitting returns the nodes on which a pod fits, given the fields of its spec, and the
// causes that keep it off the others.
func fitting(t *testing.T, dump, spec string) (nodes []string, causes []pb.CauseType) {
	t.Helper()
	pod := fmt.Appendf(nil, "apiVersion: v1\nkind: Pod\nmetadata: {name: p}\nspec: {containers: [{name: main, image: main}], %s}", spec)
	reply := &pb.FitResponse{}
	ask(t, 0, reply, "fit", "--from", dump, "-f", save(t, "pod.yaml", pod))
	for _, node := range reply.Nodes {
		nodes = append(nodes, node.Name)
	}
	for _, c := range reply.Clusters[0].Causes {
		causes = append(causes, c.Cause.Type)
	}
	return nodes, causes
}

func TestTolerationsCompareNumbers(t *testing.T) {
	var nodes []*corev1.Node
	for _, value := range []string{"99", "900", "1000", "high"} {
		node := sandbox.Node("sla-"+value, "block", "rack")
		node.Spec.Taints = []corev1.Taint{{Key: "example.com/sla", Value: value, Effect: corev1.TaintEffectNoSchedule}}
		nodes = append(nodes, node)
	}
	dump := saveNodes(t, nodes)
	for operator, want := range map[string]string{"Gt": "sla-1000", "Lt": "sla-99"} {
		t.Run(operator, func(t *testing.T) {
			got, _ := fitting(t, dump, `tolerations: [{key: example.com/sla, value: "900", operator: `+operator+`}]`)
			expectNodes(t, got, want)
		})
	}
}

func TestDriverThatMustBeOnTheNode(t *testing.T) {
	const volumes = "volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]"
	dump := testdata("driver-missing", "cluster.yaml")
	nodes, causes := fitting(t, dump, volumes)
	expectNodes(t, nodes, "installed")
	if !slices.Equal(causes, []pb.CauseType{pb.CauseType_CAUSE_TYPE_DRIVER_MISSING}) {
		t.Errorf("the causes are %v", causes)
	}

	const all = "installed no-csinode other-driver"
	nodes, _ = fitting(t, dump, "volumes: []")
	expectNodes(t, nodes, all)
	nodes, _ = fitting(t, edited(t, dump, "IfMissing: true", "IfMissing: false"), volumes)
	expectNodes(t, nodes, all)
}
