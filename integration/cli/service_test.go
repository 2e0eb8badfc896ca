package cli_test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/isoline-project/isoline/integration/harness"
)

// served is a world with a read-only Isoline.
type served struct {
	*world
	*harness.Stack
}

func (s *served) sameAnswers(t *testing.T) {
	revision := regexp.MustCompile(` at revision \d+`)
	for _, args := range [][]string{
		{"tree"}, {"nodes", "-o", "wide"}, {"workloads", "-o", "name"}, {"readiness", "--all"}, {"diff", "-o", "name"},
		{"gangs", "-o", "jsonpath={.gangs[*].message}"}, {"capacity"}, {"place", "-f", s.job}, {"fit", "-f", s.withVolume}, {"plan", "drain", "b1-r2-n1"},
	} {
		direct := harness.Run(t, slices.Concat(args, []string{"--kubeconfig", s.sb.Kubeconfig})...)
		if direct.Stdout == "" || direct.Stderr != "" {
			t.Errorf("%v gave %+v", args, direct)
		}
		harness.Eventually(t, func() error {
			live := s.Query(args...)
			live.Stdout = revision.ReplaceAllString(live.Stdout, "")
			if diff := cmp.Diff(live, direct); diff != "" {
				return fmt.Errorf("%v (-service +direct):\n%s", args, diff)
			}
			return nil
		})
	}
}

func (s *served) reservations(t *testing.T) {
	expect(t, s.Query("reserve", "demo", "-f", s.job, "-n", "ml", "--ttl", "3h", "--holder", "alice"), 0, `Reserved reservation/ml/demo for alice`, `b1-r2-n1`, `b1-r2-n2`)
	expect(t, s.Query("reservations"), 0, `^ml +demo +alice +2 +(3h|179m)$`)
	expect(t, s.Query("reservations", "-o", "name"), 0, `\Areservation/ml/demo\n\z`)
	expect(t, s.Query("reservations", "reservation/ml/demo"), 0, `^train +1 +b1-r2-n2$`)
	expect(t, s.Query("reservations", "-n", "default"), 0, `No reservations`)
	expect(t, s.Query("place", "-f", s.job), 1)
	expect(t, s.Query("reserve", "second", "-f", s.job), 1, `Cannot fit`)
	expect(t, s.Query("reserve", "ml/demo", "-f", s.job, "--holder", "alice", "--ttl", "10m"), 0)
	expect(t, s.Query("reservations"), 0, `^ml +demo +alice +2 +(10m|9m\d+s)$`)
	whileReserved := time.Now().Format(time.RFC3339Nano)

	expect(t, s.Query("unreserve", "demo", "-n", "ml", "--holder", "bob"), 2, `alice`)
	expect(t, s.Query("unreserve", "reservation/ml/demo", "--holder", "alice"), 0, `Ended`)
	expect(t, s.Query("unreserve", "reservation/ml/demo", "--holder", "alice"), 1, `no reservation`)
	expect(t, s.Query("place", "-f", s.job), 0)
	expect(t, s.Query("gangs", "--at", whileReserved), 0, `as of `, `^default +gang/large +waiting `, `^ml +demo +alice `)
}

func (s *served) watch(t *testing.T, args ...string) *harness.Process {
	return harness.Start(t, harness.Command{Args: append(args, "-w", "--server", s.Topology.Address)})
}

// watchGangs must come before any reservation or change to a node, which changes why the gang large waits some seconds later.
func (s *served) watchGangs(t *testing.T) {
	gangs := s.watch(t, "gangs", "--no-headers")
	gangs.WaitLog("gang/large")
	harness.Must(t, s.sb.CreatePods(t.Context(), gatedPods("later", 1, 9)...))
	gangs.WaitLog("gang/later") // in an answer that is at least a second later than the first
	if log := gangs.Log(); strings.Count(log, "gang/large ") != 1 {
		t.Errorf("a gang that only grew older was printed again:\n%s", log)
	}
}

func (s *served) watchNodes(t *testing.T) {
	nodes := s.watch(t, "nodes")
	nodes.WaitLog("4 nodes")

	api := s.sb.Client.CoreV1()
	_, err := api.Nodes().Patch(t.Context(), "b1-r1-n1", types.MergePatchType, []byte(`{"spec":{"unschedulable":true}}`), metav1.PatchOptions{})
	harness.Must(t, err)
	nodes.WaitLog("Cordoned")
	harness.Must(t, api.Nodes().Delete(t.Context(), "b1-r2-n2", metav1.DeleteOptions{}))
	nodes.WaitLog("node/b1-r2-n2 is no longer listed")

	_, changes, _ := strings.Cut(nodes.Log(), "4 nodes\n")
	if !regexp.MustCompile(`\Ab1-r1-n1 +Ready,Cordoned .*\nnode/b1-r2-n2 is no longer listed\n\z`).MatchString(changes) {
		t.Errorf("after the list came:\n%s", changes)
	}
}

func (s *served) partialRepair(t *testing.T) {
	const dump, repair = "../../cmd/isoline/testdata/cases/diff-shows-partial-repair/dump.json", "pod/default/b1: pin to node xb1 and ungate;"
	text, err := os.ReadFile(dump)
	harness.Must(t, err)
	var list unstructured.UnstructuredList
	harness.Must(t, list.UnmarshalJSON(text))
	for _, item := range list.Items {
		object, err := item.MarshalJSON()
		harness.Must(t, err)
		harness.Must(t, s.sb.Apply(t.Context(), string(object)))
	}
	for _, node := range []string{"xa0", "xb0", "xb1", "xc0"} { // admission taints a new node as not ready
		_, err := s.sb.Client.CoreV1().Nodes().Patch(t.Context(), node, types.MergePatchType, []byte(`{"spec":{"taints":null}}`), metav1.PatchOptions{})
		harness.Must(t, err)
	}

	diff := []string{"diff", "--feature", "gangs", "-o", "jsonpath={range .clusters[0].writes[*]}pod/{.target.namespace}/{.target.name}: {.summary};{end}"}
	expect(t, harness.Run(t, append(diff, "--from", dump)...), 1, `\A`+repair+`\z`)
	harness.EventuallyEqual(t, repair, func() (string, error) { return s.Query(diff...).Stdout, nil })
}
