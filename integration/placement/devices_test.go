package placement_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// deviceCluster is a random cluster with devices, under the real scheduler and claim controller.
type deviceCluster struct {
	*harness.Stack
	generator *deviceGenerator
	extender  *extender
	placement pb.PlacementServiceClient
	gangs     pb.GangServiceClient
	pods      func() []*corev1.Pod
}

func TestDevices(t *testing.T) {
	c := &deviceCluster{
		generator: &deviceGenerator{generator: &generator{Rand: rand.New(rand.NewPCG(*seed, 2))}},
		extender:  &extender{passed: map[string][]string{}},
	}
	server := httptest.NewServer(c.extender)
	t.Cleanup(server.Close)
	options := sandbox.Options{
		Controllers:     []string{"job-controller", "garbage-collector-controller"},
		SchedulerConfig: fmt.Sprintf("podMaxBackoffSeconds: 1\nextenders: [{urlPrefix: %q, filterVerb: filter, nodeCacheCapable: true}]", server.URL),
	}.WithDRA()
	if *newKubernetes { // it serves all of DRA without an alpha API
		options.APIServerFlags = nil
	}
	sb := harness.NewSandbox(t, options)
	harness.Must(t, sb.Apply(t.Context(), c.generator.cluster()))
	c.Stack = harness.NewStack(t, sb, harness.StackOptions{Write: "gangs", Direct: true})
	c.placement, c.gangs = pb.NewPlacementServiceClient(connect(t, c.Topology.Address)), pb.NewGangServiceClient(connect(t, c.Topology.Address))
	c.pods = mirror[*corev1.Pod](t, sb, "pods", fields.Everything())

	t.Run("Fit agrees with the scheduler", c.fitAgrees)
	t.Run("the scheduler binds every pinned pod", c.everyPinnedPodBinds)
	t.Run("a gang gets a node for each pod", c.wholeNodeGang)
	t.Run("a gang with IMEX channels keeps to one clique", c.nvlinkGang)
	t.Run("claims are not evaluated without the right to read them", c.withoutRights)
}

func scheduled(pod *corev1.Pod) corev1.PodCondition {
	if i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodScheduled }); i >= 0 {
		return pod.Status.Conditions[i]
	}
	return corev1.PodCondition{}
}

func (c *deviceCluster) fitAgrees(t *testing.T) {
	probes := map[string]string{}
	for i := range 120 {
		name := fmt.Sprint("probe-", i)
		probes[name] = c.generator.probe(name)
		harness.Must(t, c.Sandbox.Apply(t.Context(), probes[name]))
	}
	verdicts := map[string]corev1.PodCondition{}
	harness.Eventually(t, func() error {
		for _, pod := range c.pods() {
			verdicts[pod.Name] = scheduled(pod)
		}
		for name, probe := range probes {
			// The scheduler does not try a pod that names a missing claim.
			if verdicts[name].Message == "" && !strings.Contains(probe, fmt.Sprintf("used-%d}", c.generator.claims+1)) && !strings.Contains(probe, fmt.Sprintf("used-%d}", c.generator.claims+2)) {
				return fmt.Errorf("the scheduler has not tried %s\n%s", probe, c.Sandbox.Log("kube-scheduler", 30))
			}
		}
		return nil
	})

	decisive, failures, fitting := sets.New[pb.CauseType](), 0, 0
	for name, probe := range probes {
		reply, err := c.placement.Fit(t.Context(), &pb.FitRequest{Manifest: probe, Explain: len(probe)%2 == 0})
		if failed := strings.Contains(verdicts[name].Message, "CEL runtime error"); failed || err != nil {
			if failures++; !failed || err == nil || !strings.Contains(err.Error(), ".index == 0") {
				t.Errorf("%s\nIsoline:   %v\nscheduler: %s", probe, err, verdicts[name].Message)
			}
			continue
		}
		var got []string
		for _, node := range reply.Nodes {
			got = append(got, node.Name)
		}
		if want := c.extender.nodes(name); !slices.Equal(got, want) || len(reply.Clusters[0].NotEvaluated) > 0 {
			t.Errorf("%s\nIsoline:   %v\n%v\nscheduler: %v\n%s", probe, got, reply.Clusters[0], want, verdicts[name].Message)
		}
		fitting += min(len(got), 1)
		for _, node := range reply.Clusters[0].Excluded {
			if len(node.Causes) == 1 {
				decisive.Insert(node.Causes[0].Type)
			}
		}
	}
	t.Logf("%d of %d pods fit somewhere, and %d fail", fitting, len(probes), failures)
	for _, rule := range strings.Fields("DEVICES_MISSING DEVICES_TAKEN DEVICES_TAINTED DEVICES_MISALIGNED CLAIM_IN_USE") {
		if *seed == 1 && !decisive.Has(pb.CauseType(pb.CauseType_value["CAUSE_TYPE_"+rule])) {
			t.Errorf("%s never decided a verdict by itself", rule)
		}
	}
	if fitting < len(probes)/2 || *seed == 1 && failures == 0 {
		t.Error("the pods are not varied enough")
	}
	c.deletePods(t)
}

func (c *deviceCluster) deletePods(t *testing.T) {
	t.Helper()
	harness.Must(t, c.Sandbox.Client.CoreV1().Pods("default").DeleteCollection(t.Context(), *metav1.NewDeleteOptions(0), metav1.ListOptions{}))
	harness.EventuallyEqual(t, 0, func() (int, error) { return len(c.pods()), nil })
}

// everyPinnedPodBinds queues more gangs than fit, and then ends those that run. Those that come next
// have waited for the devices to come free.
func (c *deviceCluster) everyPinnedPodBinds(t *testing.T) {
	sizes, uses, placed := map[string]int{}, map[string]sets.Set[string]{}, sets.New[string]()
	for i := range 60 {
		name := fmt.Sprintf("g%03d", i)
		var manifest string
		manifest, sizes[name], uses[name] = c.generator.gang(name)
		harness.Must(t, c.Sandbox.Apply(t.Context(), manifest))
	}
	for round := range 2 {
		before := len(placed)
		var bound []*corev1.Pod
		harness.Eventually(t, func() (err error) {
			if bound, err = c.settled(t, sizes); err == nil && len(bound) == 0 {
				err = errors.New("no pod is bound")
			}
			return err
		})
		for _, pod := range bound {
			if pinned := pod.Annotations[gate.NodeKey]; pod.Spec.NodeName != pinned {
				t.Errorf("pod %s is pinned to %q, and bound to %s", pod.Name, pinned, pod.Spec.NodeName)
			}
			if round == 0 && pod.Annotations[gate.WithdrawalsKey] != "" {
				t.Errorf("a pin of pod %s was withdrawn, though nothing took its devices", pod.Name)
			}
			placed.Insert(pod.Labels[sandbox.GangLabel])
		}
		t.Logf("round %d: %d gangs were placed", round, len(placed)-before)
		if round == 0 {
			c.endAtOnce(t, bound)
			maps.DeleteFunc(sizes, func(name string, _ int) bool { return placed.Has(name) })
		}
	}
	// Refusing every hard gang would pass the checks above.
	for _, feature := range append(deviceFeatures(), "shared claim", "extended resource") {
		var made, fitted int
		for name, used := range uses {
			if used.Has(feature) {
				if made++; placed.Has(name) {
					fitted++
				}
			}
		}
		t.Logf("%2d of %2d gangs with the feature %s were placed", fitted, made, feature)
		if fitted < made/4 || *seed == 1 && fitted == 0 {
			t.Errorf("too few gangs with the feature %s were placed", feature)
		}
	}
	c.deletePods(t)
}

// endAtOnce lets no gang in until all the pods' devices are free. A device that comes free between a
// pod's release and its binding can change what the scheduler picks, which is not an order of binding.
func (c *deviceCluster) endAtOnce(t *testing.T, pods []*corev1.Pod) {
	t.Helper()
	harness.Must(t, c.Query("cluster", "pause", c.Cluster).Err())
	defer func() { harness.Must(t, c.Query("cluster", "resume", c.Cluster).Err()) }()
	for _, pod := range pods {
		harness.Must(t, c.Sandbox.Client.CoreV1().Pods(pod.Namespace).Delete(t.Context(), pod.Name, *metav1.NewDeleteOptions(0)))
	}
	harness.Eventually(t, func() error {
		claims, err := c.Sandbox.Client.ResourceV1().ResourceClaims("").List(t.Context(), metav1.ListOptions{})
		for _, claim := range claims.Items {
			if claim.Status.Allocation != nil && !strings.HasPrefix(claim.Name, "used-") {
				return fmt.Errorf("claim %s is still allocated", claim.Name)
			}
		}
		return err
	})
}

// settled returns the bound pods of some gangs, once each is either wholly bound or refused for its devices.
func (c *deviceCluster) settled(t *testing.T, sizes map[string]int) (bound []*corev1.Pod, err error) {
	reply, err := c.gangs.ListGangs(t.Context(), &pb.ListGangsRequest{})
	if err != nil {
		return nil, err
	}
	refused, byGang := sets.New[string](), map[string][]*corev1.Pod{}
	for _, g := range reply.Gangs {
		if len(g.Shortfalls) > 0 && !strings.Contains(g.Message, "has not been made") {
			refused.Insert(g.Name)
		}
	}
	for _, pod := range c.pods() {
		byGang[pod.Labels[sandbox.GangLabel]] = append(byGang[pod.Labels[sandbox.GangLabel]], pod)
	}
	var unsettled []error
	for name, size := range sizes {
		pods := byGang[name]
		unbound := slices.IndexFunc(pods, func(p *corev1.Pod) bool { return p.Spec.NodeName == "" })
		switch {
		case len(pods) == size && unbound < 0:
			bound = append(bound, pods...)
		case unbound >= 0 && len(pods[unbound].Spec.SchedulingGates) == 0:
			pod := pods[unbound]
			unsettled = append(unsettled, fmt.Errorf("pod %s is pinned to %s and not bound: %s", pod.Name, pod.Annotations[gate.NodeKey], scheduled(pod).Message))
		case len(pods) < size || !refused.Has(name):
			unsettled = append(unsettled, fmt.Errorf("gang %s is neither placed nor refused", name))
		}
	}
	return bound, errors.Join(unsettled...)
}
