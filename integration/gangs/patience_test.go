package gangs_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
)

const kueueGate = "kueue.x-k8s.io/admission"

// In each pool, a notebook uses one of two nodes, and the gang "whole" needs both.
func TestPatience(t *testing.T) {
	sb := harness.NewSandbox(t, sandbox.Options{Scheduler: true, Controllers: []string{"job-controller"}})
	harness.Must(t, sb.StartKubelet())
	stack := harness.NewStack(t, sb, harness.StackOptions{Write: "gangs", WriterRules: writerRules(), WatcherArgs: []string{"--gang-patience", "10m"}})
	run := func(name, namespace string, test func(*pool)) {
		t.Run(name, func(t *testing.T) { test(&pool{T: t, Stack: stack, name: namespace}) })
	}
	for _, name := range []string{"admitted", "later", "c07"} {
		p := newPool(t, stack, name)
		p.addNodes("a0", "a1")
		notebook := sandbox.Pod("notebook", p.node("a0"), 1)
		notebook.Namespace, notebook.Labels = name, map[string]string{"gang": "notebook"}
		p.must(sb.CreatePods(t.Context(), notebook))
		harness.EventuallyEqual(t, 1, func() (int, error) { return p.place(p.unconfinedJob("whole", 2)).ExitCode, nil })
	}

	run("a gang that Kueue held for an hour lets others pass", "admitted", func(p *pool) {
		p.admitAfterAnHour()
		p.expectSmallPodPasses("first")
		p.Topology.Restart()
		p.WaitReady()
		p.expectSmallPodPasses("second")
	})

	stack.Watcher.Args[slices.Index(stack.Watcher.Args, "--gang-patience")+1] = "2s"
	stack.Watcher.Restart()
	stack.WaitReady()
	run("it reserves nodes once it has waited that long itself", "admitted", (*pool).expectSmallJobWaits)
	run("its patience runs out though nothing changes", "later", func(p *pool) {
		p.admitAfterAnHour()
		p.expectSmallJobWaits()
	})
	run("place agrees with the gate", "c07", func(p *pool) {
		p.createJob(p.unconfinedJob("whole", 2))
		p.expectSmallJobWaits()
	})
}

// unconfinedJob requires no level.
func (p *pool) unconfinedJob(name string, size int32) *batchv1.Job {
	job := p.job(name, size)
	job.Spec.Template.Annotations = nil
	return job
}

func (p *pool) place(job *batchv1.Job) harness.Result {
	p.Helper()
	manifest, err := json.Marshal(job)
	p.must(err)
	return harness.Command{Args: []string{"place", "-n", p.name, "-f", "-", "--server", p.Topology.Address}, Stdin: string(manifest)}.Run(p.T)
}

// admitAfterAnHour stores the gang "whole" as pods that were made an hour ago and still have
// Kueue's gate. Once Isoline has recorded that, it removes that gate, and the gang joins the queue.
func (p *pool) admitAfterAnHour() {
	p.Helper()
	pods := make([]*corev1.Pod, 2)
	for i := range pods {
		template := p.template("whole")
		pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec, Status: corev1.PodStatus{Phase: corev1.PodPending}}
		pod.Namespace, pod.Name, pod.UID = p.name, fmt.Sprint("whole-", i), uuid.NewUUID()
		pod.CreationTimestamp = metav1.NewTime(time.Now().Add(-time.Hour))
		pod.Annotations = map[string]string{"isoline.dev/gang": "whole", "isoline.dev/gang-size": "2"}
		pod.Spec.SchedulingGates = append(pod.Spec.SchedulingGates, corev1.PodSchedulingGate{Name: kueueGate})
		pods[i] = pod
	}
	watch := harness.Start(p.T, harness.Command{Args: []string{"watch", "--server", p.Topology.Address}})
	defer watch.Stop()
	watch.WaitLog("Watching")
	p.must(p.Sandbox.SeedWatchedPods(p.Context(), pods...))
	watch.WaitLog("/" + p.name + "/whole,Gang,")
	p.expectGang("whole", "incomplete", "whole-0", "whole-1")

	patch := fmt.Appendf(nil, `{"spec":{"schedulingGates":[{"name":%q,"$patch":"delete"}]}}`, kueueGate)
	for _, pod := range pods {
		_, err := p.Sandbox.Client.CoreV1().Pods(p.name).Patch(p.Context(), pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
		p.must(err)
	}
	p.expectGang("whole", "waiting", "1 of 2 pods")
}

// expectSmallPodPasses checks that a new gang gets the free node, and then ends that gang.
func (p *pool) expectSmallPodPasses(name string) {
	p.Helper()
	p.createPod(name, p.template(name))
	p.expectPods(name, "a1")
	p.finish(name)
}

// expectSmallJobWaits waits until the free node is reserved for the gang "whole". Both
// `place` and the gate then refuse a small Job, and say which gang is ahead and what that
// lacks. The gang ahead gets its nodes once the notebook ends.
func (p *pool) expectSmallJobWaits() {
	small, ahead := p.unconfinedJob("small", 1), []string{p.name + "/whole", "1 of 2 pods"}
	harness.Eventually(p.T, func() error {
		answer := p.place(small)
		if answer.ExitCode != 1 {
			return fmt.Errorf("place exits with %d:\n%s%s", answer.ExitCode, answer.Stdout, answer.Stderr)
		}
		return contains(answer.Stdout, ahead...)
	})
	p.createJob(small)
	p.expectGang("small", append(ahead, "waiting")...)
	p.expectPods("small", "gated")

	p.finish("notebook")
	p.expectPods("whole", "a0", "a1")
	p.expectPods("small", "gated")
}
