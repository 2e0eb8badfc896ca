package faults

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
)

func TestTheBrakeBlocksOnlyDeletionsAndApprovesOnlyWhatWasRead(t *testing.T) {
	t.Parallel()
	sb := harness.NewSandbox(t, sandbox.Options{CRDs: []string{"hypernodes"}})
	harness.Must(t, sb.CreateNodes(t.Context(), sandbox.Fleet{Blocks: 1, RacksPerBlock: 4, NodesPerRack: 1}.Nodes()...))
	s := harness.NewStack(t, sb, harness.StackOptions{Write: "hypernodes", WatcherArgs: []string{"--brake-objects", "1", "--brake-percent", "1"}})
	// expect waits for the numbers of HyperNodes and of the block's members.
	expect := func(objects, members int) {
		t.Helper()
		harness.EventuallyEqual(t, [2]int{objects, members}, func() (got [2]int, _ error) {
			list, err := sb.Dynamic.Resource(sandbox.HyperNodes).List(t.Context(), metav1.ListOptions{})
			if err != nil {
				return got, err
			}
			for _, item := range list.Items {
				got[0]++
				got[1] += strings.Count(fmt.Sprint(item.Object["spec"]), "type:HyperNode")
			}
			return got, nil
		})
	}
	emptyRacks := func(racks ...int) {
		for _, rack := range racks {
			harness.Must(t, sb.Client.CoreV1().Nodes().Delete(t.Context(), fmt.Sprintf("b1-r%d-n1", rack), atOnce))
		}
	}
	// readDiff waits for a diff with so many deletions, and returns the command that it ends with.
	readDiff := func(deletions int) (command []string) {
		t.Helper()
		harness.Eventually(t, func() error {
			out := s.Query("diff").Stdout
			match := regexp.MustCompile(`isoline (cluster approve test --diff \S+)`).FindStringSubmatch(out)
			if match == nil || strings.Count(out, " delete ") != deletions {
				return fmt.Errorf("the diff is:\n%s", out)
			}
			command = strings.Fields(match[1])
			return nil
		})
		return command
	}
	expect(5, 4)

	harness.Must(t, s.Query("cluster", "pause", s.Cluster).Err()) // so that the brake sees both at once
	emptyRacks(1, 2)
	outdated := readDiff(2)
	harness.Must(t, s.Query("cluster", "resume", s.Cluster).Err())
	harness.Must(t, sb.CreateNodes(t.Context(), sandbox.Node("new", "block-1", "rack-new")))
	expect(6, 5)
	if out := s.Query("status").Stdout; !strings.Contains(out, "2 of 6 objects") {
		t.Errorf("the status is:\n%s", out)
	}

	emptyRacks(3)
	current := readDiff(3)
	if result := s.Query(outdated...); result.ExitCode != 2 || !strings.Contains(result.Stderr, "have changed since that diff") {
		t.Fatalf("approving an outdated diff gave %+v", result)
	}
	expect(6, 5)
	harness.Must(t, s.Query(current...).Err())
	expect(3, 2)
	if result := s.Query(current...); result.ExitCode != 2 {
		t.Errorf("approving it again gave %+v", result)
	}
}
