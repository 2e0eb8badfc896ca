// Package fabric_test shows UFM and Slurm as sources of topology, with real
// processes on a real control plane.
package fabric_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	topologyv1alpha1 "volcano.sh/apis/pkg/apis/topology/v1alpha1"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func TestMain(m *testing.M) { harness.Main(m) }

// newSandbox has the nodes n1 to n5. Their well-known labels put them all in one rack.
func newSandbox(t *testing.T) *sandbox.Sandbox {
	sb := harness.NewSandbox(t, sandbox.Options{CRDs: []string{"hypernodes"}})
	for i := range 5 {
		harness.Must(t, sb.CreateNodes(t.Context(), sandbox.Node(fmt.Sprint("n", i+1), "block", "rack")))
	}
	return sb
}

// cluster is a stack with checks that end the test when they fail.
type cluster struct {
	*harness.Stack
	t *testing.T
}

func (c cluster) step(name string) {
	c.t.Helper()
	c.t.Log(name)
}

func (c cluster) apply(manifests string) {
	c.t.Helper()
	harness.Must(c.t, c.Sandbox.Apply(c.t.Context(), manifests))
}

// expect waits for these HyperNodes, each as "name tTIER [members] nodeCount".
func (c cluster) expect(want ...string) {
	c.t.Helper()
	harness.EventuallyEqual(c.t, want, func() (lines []string, err error) {
		list, err := c.Sandbox.Dynamic.Resource(sandbox.HyperNodes).List(c.t.Context(), metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		var typed topologyv1alpha1.HyperNodeList
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(list.UnstructuredContent(), &typed)
		for _, h := range typed.Items {
			var members []string
			for _, m := range h.Spec.Members {
				members = append(members, m.Selector.ExactMatch.Name)
			}
			lines = append(lines, fmt.Sprintf("%s t%d %v %d", h.Name, h.Spec.Tier, members, h.Status.NodeCount))
		}
		return lines, err
	})
}

// settled waits until the cluster is fresh and needs no write, and has one problem for each fragment.
func (c cluster) settled(problems ...string) {
	c.t.Helper()
	harness.Eventually(c.t, func() error {
		out, reply := c.Query("status", "-o", "json"), &pb.GetStatusResponse{}
		if err := protojson.Unmarshal([]byte(out.Stdout), reply); err != nil || len(reply.Clusters) != 1 {
			return fmt.Errorf("status: %s%s", out.Stdout, out.Stderr)
		}
		s := reply.Clusters[0]
		if s.Basis.Stale || s.Writer == nil || s.PendingWrites > 0 ||
			!slices.EqualFunc(s.Problems, problems, func(p *pb.Problem, fragment string) bool { return strings.Contains(p.Message, fragment) }) {
			return fmt.Errorf("want the problems %q and nothing pending, got %v, %d writes, %v", problems, s.Basis, s.PendingWrites, s.Problems)
		}
		return nil
	})
}

// noWritesSince allows only Events after a time.
func (c cluster) noWritesSince(since time.Time) {
	c.t.Helper()
	if extra := slices.DeleteFunc(c.WritesSince(since), func(r sandbox.Request) bool { return r.Resource == "events" }); len(extra) > 0 {
		c.t.Fatalf("unexpected writes: %v", extra)
	}
}

func (c cluster) restart() {
	for _, p := range []*harness.Process{c.Watcher, c.Writer} {
		p.Stop()
	}
	for _, p := range []*harness.Process{c.Topology, c.Watcher, c.Writer} {
		p.Restart()
		p.WaitReady()
	}
}

// places checks where `isoline place` puts whole-node pods that must share a level.
func (c cluster) places(pods int, level string, want ...string) {
	c.t.Helper()
	path := filepath.Join(c.t.TempDir(), "job.yaml")
	harness.Must(c.t, os.WriteFile(path, fmt.Appendf(nil, `
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  parallelism: %d
  template:
    metadata: {annotations: {isoline.dev/required-level: %s}}
    spec: {containers: [{name: c, image: i, resources: {limits: {nvidia.com/gpu: 8}}}]}`, pods, level), 0o600))
	out := c.Query("place", "-f", path, "-o", "json")
	var reply struct{ Pods []struct{ Node string } }
	harness.Must(c.t, json.Unmarshal([]byte(out.Stdout), &reply))
	var got []string
	for _, pod := range reply.Pods {
		got = append(got, pod.Node)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		c.t.Errorf("%d pods within %s go to %v, want %v:\n%s", pods, level, got, want, out.Stdout)
	}
}
