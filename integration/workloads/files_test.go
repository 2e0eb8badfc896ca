package workloads_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/integration/harness"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// placeArgs returns the command for a folder of testdata, in either of its two layouts.
func placeArgs(folder, manifest string) []string {
	dump := filepath.Join("testdata", folder, "dump.json")
	if _, err := os.Stat(dump); err != nil {
		return []string{"place", "--from", filepath.Join("testdata", folder, "cluster.yaml"), "-f", filepath.Join("testdata", folder, manifest)}
	}
	return []string{"place", "--levels=example.com/block,example.com/rack", "--from", dump, "-f", filepath.Join("testdata", folder, manifest)}
}

func TestPlaceOnDumps(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		folder, manifest string
		// racks is a pattern for the racks of the pods, by role and rank. A node's name is its rack's and a digit.
		racks string
	}{
		{"jobs-in-sequence", "work.json", "xa xa xa"},
		{"min-available", "work.json", "xa xa xa xa xa"},
		{"lws-one-template", "work.json", ""},
		{"kai-level-alias", "work.json", "xb xb"},
		{"kai-leader-in-segment", "work.json", "xa xa xb xb|xb xb xa xa"},
		{"kai-subgroup-size", "work.json", "xa xa xa xb xb"},
		{"slice-remainder-two-groups", "work.json", "x. y. (xa xa xb|xb xb xa) (ya ya yb|yb yb ya)"},
		{"jobset-leader-split", "jobset.yaml", "c03-a c03-b c03-b"},
		{"jobset-leader-split", "jobs.yaml", "c03-a c03-b c03-b"},
		{"jobset-required-level-ignored", "jobset.yaml", ""},
		{"jobset-volumeclaimpolicies", "job.yaml", ""},
	} {
		result, reply := harness.Run(t, append(placeArgs(c.folder, c.manifest), "-o", "json")...), &pb.PlaceResponse{}
		if err := protojson.Unmarshal([]byte(result.Stdout), reply); err != nil {
			t.Errorf("%s: %s", c.folder, result.Stderr)
			continue
		}
		var racks []string
		for _, pod := range reply.Pods {
			racks = append(racks, pod.Node[:len(pod.Node)-1])
		}
		got := strings.Join(racks, " ")
		if !regexp.MustCompile("^("+c.racks+")$").MatchString(got) || (result.ExitCode == 0) != (c.racks != "") || len(reply.NotEvaluated) > 0 {
			t.Errorf("%s: exit status %d and the racks %q, want %q:\n%s", c.folder, result.ExitCode, got, c.racks, result.Stdout)
		}
	}
}

func TestNothingInSilence(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		folder, format string
		status         int
		pattern        string
	}{
		{"kai-gpu-fraction", "", 0, `^Not evaluated: the part of a GPU that the annotation gpu-fraction`},
		{"kai-gpu-fraction", "json", 0, `^\{\s+"notEvaluated":\s+\[\s+"the part of a GPU`},
		{"misspelt-annotation", "", 0, `Warning: .*"isoline.dev/require-level"; did you mean isoline.dev/required-level\?`},
		{"no-gate-no-warning", "", 0, `Warning: isoline.dev/required-level has no effect on pods without the scheduling gate`},
		{"unknown-workload-exits-0", "", 2, `document 1 \(RayCluster "r"\)`},
	} {
		args := placeArgs(c.folder, "job.yaml")
		if c.format != "" {
			args = append(args, "-o", c.format)
		}
		if result := harness.Run(t, args...); result.ExitCode != c.status || !regexp.MustCompile(c.pattern).MatchString(result.Stdout+result.Stderr) {
			t.Errorf("%s: exit status %d, want %d and %q:\n%s%s", c.folder, result.ExitCode, c.status, c.pattern, result.Stdout, result.Stderr)
		}
	}
}

func TestAnMPILauncherHasItsOwnRole(t *testing.T) {
	t.Parallel()
	result, reply := harness.Run(t, "gangs", "m", "--from", "testdata/mpi-launcher/dump.json", "-o", "json"), &pb.ListGangsResponse{}
	harness.Must(t, protojson.Unmarshal([]byte(result.Stdout), reply))
	var roles []string
	for _, pod := range reply.Gangs[0].Pods {
		roles = append(roles, pod.Role)
	}
	if got := strings.Join(roles, " "); got != "launcher worker worker" || !strings.HasPrefix(reply.Gangs[0].Message, "fits") {
		t.Errorf("the roles are %q:\n%s", got, result.Stdout)
	}
}

func TestTooFewExclusiveDomainsIsASureNo(t *testing.T) {
	t.Parallel()
	p, dir := &pool{name: "p"}, t.TempDir()
	list := corev1.NodeList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "NodeList"}}
	for i := range 40 * 4 {
		list.Items = append(list.Items, *p.node(fmt.Sprint("r", i/4, "-"), i%4))
	}
	nodes, err := json.Marshal(list)
	harness.Must(t, err)
	harness.Must(t, os.WriteFile(filepath.Join(dir, "nodes.json"), nodes, 0o600))

	const exclusiveJobs, exclusiveSubgroups = "alpha.jobset.sigs.k8s.io/exclusive-topology: RACK", "leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology: RACK"
	for manifest, want := range map[string]string{
		jobSet("s", exclusiveJobs, "", replicatedJob("w", 40, 2, "", "")):                                    "Placed: 80 pods",
		jobSet("s", exclusiveJobs, "", replicatedJob("w", 41, 2, "", "")):                                    "waiting will not help.*\n.*40 of 41 sets of pods",
		jobSet("s", exclusiveJobs, "", replicatedJob("a", 20, 1, "", ""), replicatedJob("b", 21, 3, "", "")): "Cannot fit.*\n.*40 of 41 sets of pods",
		leaderWorkerSet("l", exclusiveSubgroups, 1, 80, "", "subGroupPolicy: {subGroupSize: 2},"):            "Placed: 80 pods",
		leaderWorkerSet("l", exclusiveSubgroups, 1, 82, "", "subGroupPolicy: {subGroupSize: 2},"):            "Cannot fit.*\n.*40 of 41 sets of pods",
		leaderWorkerSet("l", "leaderworkerset.sigs.k8s.io/exclusive-topology: RACK", 41, 2, "", ""):          "Cannot fit.*\n.*for l-40,(?s).*40 of the manifest's 41 gangs would start",
	} {
		harness.Must(t, os.WriteFile(filepath.Join(dir, "work.yaml"), []byte("---\n"+p.expand(manifest)), 0o600))
		result := harness.Run(t, "place", "--from", filepath.Join(dir, "nodes.json"), "-f", filepath.Join(dir, "work.yaml"))
		if !regexp.MustCompile(want).MatchString(result.Stdout) {
			t.Errorf("%s\nwant %q, got:\n%.600s%s", manifest, want, result.Stdout, result.Stderr)
		}
	}
}
