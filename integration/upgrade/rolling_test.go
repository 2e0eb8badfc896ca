package upgrade

import (
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
)

// The steps are those of a real upgrade, so each rests on the ones before.
func TestARollingUpgrade(t *testing.T) {
	s := newScene(t)
	t.Log("today's replica beside the released one, which serves the agents")
	harness.Start(t, harness.Command{Args: []string{"topology", "--database-url", s.DatabaseURL}}).WaitReady()
	s.exercise()
	t.Log("today's service, with the released watcher and writer")
	s.upgrade(s.Topology)
	t.Log("the released command line, and a released replica beside today's")
	old := s.startReleasedReplica()
	s.recordQueueTime(old)
	s.useReleasedCommands(old)
	t.Log("today's watcher, with the released rights and writer")
	s.upgrade(s.Watcher)
	t.Log("today's writer, with the released rights")
	s.upgrade(s.Writer)

	shows(t, func() harness.Result { return s.releasedQuery(old, "diff") }, "Nothing to write")
}

func (s *scene) startReleasedReplica() *harness.Process {
	p := harness.Start(s.t, harness.Command{Binary: s.released, Args: []string{"topology", "--database-url", s.DatabaseURL}})
	s.t.Cleanup(func() {
		if strings.Contains(p.Log(), "cannot follow") {
			s.t.Errorf("%s failed", p)
		}
	})
	p.WaitReady()
	return p
}

// upgrade replaces a process with today's, which must write nothing by itself and keep every feature working.
func (s *scene) upgrade(p *harness.Process) {
	s.t.Helper()
	// The audit log lags a little, and would show the last write as a new one.
	seen := -1
	harness.EventuallyEqual(s.t, true, func() (bool, error) {
		before := seen
		seen = len(s.Writes())
		return seen == before, nil
	})
	p.Binary = ""
	p.Restart()
	s.settle()
	if writes := s.writes(seen); len(writes) > 0 {
		s.t.Errorf("upgrading %s wrote %v", p, writes)
	}
	s.exercise()
}

// recordQueueTime has today's service add, change and remove a record of a kind that the release does not know.
func (s *scene) recordQueueTime(old *harness.Process) {
	var watches []*harness.Process
	for _, service := range []*harness.Process{s.Topology, old} {
		watch := harness.Start(s.t, harness.Command{Binary: s.released, Args: []string{"watch", "--server", service.Address}})
		watch.WaitLog("Watching")
		watches = append(watches, watch)
	}
	awaitRecord := func(change string) {
		line := regexp.MustCompile(`(107|unspecified)/default/queued-00001\S*  ` + change)
		for _, watch := range watches {
			harness.EventuallyEqual(s.t, true, func() (bool, error) { return line.MatchString(watch.Log()), nil })
		}
	}

	before, pod := len(s.Writes()), sandbox.Gang("queued", 1, 1, 1)[0]
	pod.Spec.SchedulingGates = append(pod.Spec.SchedulingGates, corev1.PodSchedulingGate{Name: "example.com/quota"})
	harness.Must(s.t, s.Sandbox.CreatePods(s.t.Context(), pod))
	awaitRecord("added")
	late := s.startReleasedReplica() // It loads the record, while the other one read it from the log.
	_, err := s.Sandbox.Client.CoreV1().Pods(pod.Namespace).Patch(s.t.Context(), pod.Name, types.JSONPatchType,
		[]byte(`[{"op": "remove", "path": "/spec/schedulingGates/1"}]`), metav1.PatchOptions{})
	harness.Must(s.t, err)
	harness.Eventually(s.t, func() error { return s.wrote(before, "patch pods/default/"+pod.Name) })
	awaitRecord("removed")

	for _, service := range []*harness.Process{s.Topology, old, late} {
		shows(s.t, func() harness.Result { return s.releasedQuery(service, "history", "gang/default/queued-00001") }, pod.Name)
	}
}

func (s *scene) useReleasedCommands(old *harness.Process) {
	s.settle()
	for _, service := range []*harness.Process{s.Topology, old} {
		for _, c := range []struct{ command, want string }{
			{"status", "No problems."},
			{"status -o json", `"KIND_NODE"`},
			{"tree", "rack-round-2"},
			{"tree --at " + time.Now().Format(time.RFC3339Nano), "rack-round-2"},
			{"nodes", "b1-r1-n1"},
			{"gangs", "train-00002"},
			{"readiness", "gpu-health"},
			{"history node/round-1", "readiness.k8s.io/gpu-health"},
			{"history gang/default/queued-00001 -o json", "queued-00001"},
			{"cluster approve test", "the brake holds nothing"},
			{"cluster pause test", "paused"},
			{"cluster resume test", "resumed"},
			{"diff", "Nothing to write"},
		} {
			shows(s.t, func() harness.Result { return s.releasedQuery(service, strings.Fields(c.command)...) }, c.want)
		}
		place := harness.Command{Binary: s.released, Args: []string{"place", "-f", "-", "--server", service.Address}, Stdin: reservedPod}
		harness.Must(s.t, place.Run(s.t).Err())
	}
}
