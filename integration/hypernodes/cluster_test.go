// Package hypernodes_test shows HyperNodes kept true on a real control plane, by
// real watcher, topology and writer processes.
package hypernodes_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	topologyv1alpha1 "volcano.sh/apis/pkg/apis/topology/v1alpha1"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func TestMain(m *testing.M) { harness.Main(m) }

const sourceLabel = "volcano.sh/network-topology-source"

// cluster is a sandbox with conveniences that end the test on an error.
type cluster struct {
	*sandbox.Sandbox
	t *testing.T
}

// newCluster makes nodes from specs of the form "name block rack".
func newCluster(t *testing.T, crds []string, nodes ...string) cluster {
	t.Helper()
	c := cluster{harness.NewSandbox(t, sandbox.Options{CRDs: crds}), t}
	c.add(nodes...)
	return c
}

var withCRD = []string{"hypernodes"}

func (c cluster) add(specs ...string) {
	c.t.Helper()
	for _, spec := range specs {
		f := strings.Fields(spec)
		harness.Must(c.t, c.CreateNodes(c.t.Context(), sandbox.Node(f[0], f[1], f[2])))
	}
}

func (c cluster) remove(node string) {
	c.t.Helper()
	harness.Must(c.t, c.Client.CoreV1().Nodes().Delete(c.t.Context(), node, metav1.DeleteOptions{}))
}

// label sets a node's label, or removes it if value is empty.
func (c cluster) label(node, key, value string) {
	c.t.Helper()
	patch := fmt.Sprintf(`{"metadata":{"labels":{%q:%q}}}`, key, value)
	if value == "" {
		patch = fmt.Sprintf(`{"metadata":{"labels":{%q:null}}}`, key)
	}
	_, err := c.Client.CoreV1().Nodes().Patch(c.t.Context(), node, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	harness.Must(c.t, err)
}

func (c cluster) apply(manifests string) {
	c.t.Helper()
	harness.Must(c.t, c.Apply(c.t.Context(), manifests))
}

func (c cluster) hyperNodes() ([]topologyv1alpha1.HyperNode, error) {
	list, err := c.Dynamic.Resource(sandbox.HyperNodes).List(c.t.Context(), metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	var typed topologyv1alpha1.HyperNodeList
	err = runtime.DefaultUnstructuredConverter.FromUnstructured(list.UnstructuredContent(), &typed)
	return typed.Items, err
}

// title is a discovered HyperNode's label value, and any other's name.
func title(h topologyv1alpha1.HyperNode) string {
	if h.Labels[sourceLabel] == "label" {
		return h.Labels[h.Spec.TierName]
	}
	return h.Name
}

// name returns the name of the HyperNode with a title.
func (c cluster) name(want string) string {
	c.t.Helper()
	all, err := c.hyperNodes()
	harness.Must(c.t, err)
	i := slices.IndexFunc(all, func(h topologyv1alpha1.HyperNode) bool { return title(h) == want })
	if i < 0 {
		c.t.Fatalf("there is no HyperNode for %s", want)
	}
	return all[i].Name
}

// published gives each HyperNode as "title tTIER [exact members] nodeCount", sorted.
func (c cluster) published() ([]string, error) {
	all, err := c.hyperNodes()
	titles := map[string]string{}
	for _, h := range all {
		titles[h.Name] = title(h)
	}
	var lines []string
	for _, h := range all {
		var members []string
		for _, m := range h.Spec.Members {
			if exact := m.Selector.ExactMatch; exact != nil && titles[exact.Name] != "" {
				members = append(members, titles[exact.Name])
			} else if exact != nil {
				members = append(members, exact.Name)
			}
		}
		slices.Sort(members)
		lines = append(lines, fmt.Sprintf("%s t%d %v %d", title(h), h.Spec.Tier, members, h.Status.NodeCount))
	}
	slices.Sort(lines)
	return lines, err
}

func (c cluster) expect(lines ...string) {
	c.t.Helper()
	harness.EventuallyEqual(c.t, slices.Sorted(slices.Values(lines)), c.published)
}

type querier interface {
	Query(args ...string) harness.Result
}

func ask[M proto.Message](q querier, reply M, args ...string) (M, error) {
	result := q.Query(append(args, "-o", "json")...)
	if result.ExitCode > 1 {
		return reply, result.Err()
	}
	return reply, protojson.Unmarshal([]byte(result.Stdout), reply)
}

func status(q querier) (*pb.ClusterStatus, error) {
	reply, err := ask(q, &pb.GetStatusResponse{}, "status")
	if err != nil || len(reply.Clusters) != 1 {
		return nil, fmt.Errorf("status gave %d clusters: %w", len(reply.Clusters), err)
	}
	return reply.Clusters[0], nil
}

// shows waits until a query's text holds every one of the fragments.
func shows(t *testing.T, q querier, command string, fragments ...string) {
	t.Helper()
	harness.Eventually(t, func() error {
		out := q.Query(strings.Fields(command)...)
		for _, fragment := range fragments {
			if !strings.Contains(out.Stdout, fragment) {
				return fmt.Errorf("%s lacks %q:\n%s%s", command, fragment, out.Stdout, out.Stderr)
			}
		}
		return nil
	})
}

// settled waits until the cluster is fresh, has a writer, and needs no write.
func settled(t *testing.T, q querier) {
	t.Helper()
	harness.Eventually(t, func() error {
		s, err := status(q)
		if err == nil && (s.Basis.Stale || s.Writer == nil || s.PendingWrites > 0) {
			err = fmt.Errorf("not settled: %v", s)
		}
		return err
	})
}

// start is before every write.
var start time.Time

// writes returns the writer's requests since a time, sorted.
func writes(s *harness.Stack, since time.Time) (lines []string) {
	for _, r := range s.WritesSince(since) {
		lines = append(lines, r.String())
	}
	slices.Sort(lines)
	return lines
}

// expectWrites waits for exactly these requests since a time, and checks for a while that no more come.
func expectWrites(t *testing.T, s *harness.Stack, since time.Time, want ...string) {
	t.Helper()
	slices.Sort(want)
	harness.EventuallyEqual(t, true, func() (bool, error) { return len(writes(s, since)) >= len(want), nil })
	harness.Consistently(t, 500*time.Millisecond, func() error {
		if got := writes(s, since); !slices.Equal(got, want) {
			return fmt.Errorf("got the writes %q, want %q", got, want)
		}
		return nil
	})
}

// quiet checks for a while that the writer has made no request since a time.
func quiet(t *testing.T, s *harness.Stack, since time.Time) {
	t.Helper()
	expectWrites(t, s, since)
}

// mark waits for the writes to end, and returns the time.
func mark(t *testing.T, s *harness.Stack) time.Time {
	t.Helper()
	settled(t, s)
	return time.Now()
}
