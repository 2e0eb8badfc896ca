package placement_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/gate"
)

// TestSchedulerBindsEveryPinnedPod has Isoline pin random gangs, which the scheduler then
// binds in an order of its own.
func TestSchedulerBindsEveryPinnedPod(t *testing.T) {
	ctx := t.Context()
	sb := harness.NewSandbox(t, sandbox.Options{
		SchedulerConfig: "podMaxBackoffSeconds: 1", Controllers: []string{"persistentvolume-binder-controller"},
	})
	g := newGangGenerator(t, &generator{Rand: rand.New(rand.NewPCG(*seed, 1))})
	gangs := make([]*randomGang, 120)
	for i := range gangs {
		gangs[i] = g.gang(fmt.Sprintf("g%03d", i))
	}
	harness.Must(t, sb.CreateNodes(ctx, g.nodes...))
	harness.Must(t, sb.Apply(ctx, g.storage()))
	harness.Must(t, sb.CreatePods(ctx, g.running...))
	for _, gang := range gangs { // One gang after another, so that a seed always gives the same queue.
		harness.Must(t, sb.CreatePods(ctx, gang.pods...))
	}
	awaitVolumes(t, sb)
	pods := mirror[*corev1.Pod](t, sb, "pods", fields.Everything())
	refusals := mirror[*corev1.Event](t, sb, "events", fields.OneTermEqualSelector("reason", "GangWaiting"))
	harness.NewStack(t, sb, harness.StackOptions{Write: "gangs", Direct: true})

	var placed map[*randomGang][]*corev1.Pod
	harness.Eventually(t, func() error {
		current, refused := map[string]*corev1.Pod{}, sets.New[string]()
		for _, pod := range pods() {
			current[pod.Name] = pod
		}
		for _, event := range refusals() {
			refused.Insert(event.InvolvedObject.Name)
		}
		placed = map[*randomGang][]*corev1.Pod{}
		var unfinished []error
		for _, gang := range gangs {
			var own []*corev1.Pod
			for _, pod := range gang.pods {
				own = append(own, current[pod.Name])
			}
			switch {
			case !slices.ContainsFunc(own, func(p *corev1.Pod) bool { return p.Spec.NodeName == "" }):
				placed[gang] = own
			case slices.ContainsFunc(own, func(p *corev1.Pod) bool { return len(p.Spec.SchedulingGates) == 0 }):
				unfinished = append(unfinished, unboundError(own))
			case !slices.ContainsFunc(own, func(p *corev1.Pod) bool { return refused.Has(p.Name) }):
				unfinished = append(unfinished, fmt.Errorf("gang %s is neither placed nor refused", gang.name))
			}
		}
		return errors.Join(unfinished...)
	})

	labels := map[string]map[string]string{}
	for _, node := range g.nodes {
		labels[node.Name] = node.Labels
	}
	for gang, own := range placed {
		for _, pod := range own {
			if pinned := pod.Annotations[gate.NodeKey]; pod.Spec.NodeName != pinned {
				t.Errorf("pod %s is pinned to %q, and bound to %s", pod.Name, pinned, pod.Spec.NodeName)
			}
			if labels[pod.Spec.NodeName][gang.level] != labels[own[0].Spec.NodeName][gang.level] {
				t.Errorf("pods %s and %s do not share a %s", pod.Name, own[0].Name, gang.level)
			}
		}
	}

	// Refusing every hard gang would pass the checks above. Some gangs contradict themselves.
	for _, f := range features {
		var made, fitted int
		for _, gang := range gangs {
			if gang.uses.Has(f) {
				made++
				fitted += min(len(placed[gang]), 1)
			}
		}
		t.Logf("%3d of %3d gangs with %s were placed", fitted, made, f)
		if fitted == 0 || fitted < made/4 {
			t.Errorf("too few gangs with %s were placed", f)
		}
	}
}

// awaitVolumes waits until the volume controller has bound each claim that names a volume,
// and made the other volumes available.
func awaitVolumes(t *testing.T, sb *sandbox.Sandbox) {
	t.Helper()
	claims := mirror[*corev1.PersistentVolumeClaim](t, sb, "persistentvolumeclaims", fields.Everything())
	volumes := mirror[*corev1.PersistentVolume](t, sb, "persistentvolumes", fields.Everything())
	harness.Eventually(t, func() error {
		for _, claim := range claims() {
			if claim.Spec.VolumeName != "" && claim.Status.Phase != corev1.ClaimBound {
				return fmt.Errorf("claim %s is %s", claim.Name, claim.Status.Phase)
			}
		}
		for _, volume := range volumes() {
			if volume.Status.Phase == corev1.VolumePending {
				return fmt.Errorf("volume %s is pending", volume.Name)
			}
		}
		return nil
	})
}

// mirror watches a resource of the core group, and returns a function that lists it from
// memory. Polling the API server for hundreds of pods would slow the scheduler.
func mirror[T metav1.Object](t *testing.T, sb *sandbox.Sandbox, resource string, selector fields.Selector) func() []T {
	t.Helper()
	source := cache.NewListWatchFromClient(sb.Client.CoreV1().RESTClient(), resource, metav1.NamespaceAll, selector)
	informer := cache.NewSharedInformer(source, nil, 0)
	go informer.RunWithContext(t.Context())
	harness.EventuallyEqual(t, true, func() (bool, error) { return informer.HasSynced(), nil })
	return func() (objects []T) {
		for _, item := range informer.GetStore().List() {
			if object, ok := item.(T); ok {
				objects = append(objects, object)
			}
		}
		return objects
	}
}

// unboundError is a gang that was released, and of which some pods are not bound.
type unboundError []*corev1.Pod

func (pods unboundError) Error() string {
	var b strings.Builder
	fmt.Fprintf(&b, "gang %s is released, but not bound:", pods[0].Labels["app"])
	for i, pod := range pods {
		if i == 0 || pod.Labels["role"] != pods[i-1].Labels["role"] {
			rules, _ := json.Marshal([]any{pod.Spec.TopologySpreadConstraints, pod.Spec.Affinity.PodAffinity, pod.Spec.Affinity.PodAntiAffinity})
			fmt.Fprintf(&b, "\n  role %s: %s", pod.Labels["role"], strings.ReplaceAll(string(rules), `"`, ""))
		}
		fmt.Fprintf(&b, "\n    %s is pinned to %q", pod.Name, pod.Annotations[gate.NodeKey])
		for _, condition := range pod.Status.Conditions {
			if condition.Status == corev1.ConditionFalse {
				reason, _, _ := strings.Cut(condition.Message, " preemption:")
				fmt.Fprintf(&b, " and NOT BOUND: %s", reason)
			}
		}
	}
	return b.String()
}
