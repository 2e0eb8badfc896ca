package gangs_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// allowPatches lets the writer patch only these pods, or all if none is named.
func (p *pool) allowPatches(pods ...string) {
	p.Helper()
	_, err := p.Sandbox.Grant(p.Context(), harness.WriterUser, writerRules(pods...)...)
	p.must(err)
}

func testPinIsWithdrawnWhenItsNodeGoes(p *pool) {
	p.addNodes("a1", "a2", "b1", "b2")
	p.allowPatches("none")
	p.createJob(p.job("train", 2))
	p.expectGang("train", "releasing", "a write is failing", "withdraw-a")

	p.patchNode("a2", `{"spec":{"unschedulable":true}}`)
	p.expectGang("train", "being withdrawn")
	p.allowPatches()
	p.expectPods("train", "b1", "b2")
}

func testWriterKilledMidReleaseWithTwoReplicas(p *pool) {
	second := harness.Start(p.T, harness.Command{Args: []string{"topology", "--database-url", p.DatabaseURL}})
	p.addNodes("a1", "a2", "a3", "a4")

	// The release gets halfway, since the writer may patch only two of the pods.
	p.allowPatches("none")
	p.createJob(p.job("train", 4))
	p.expectPods("train", "gated", "gated", "gated", "gated")
	pods := p.pods("train")
	p.allowPatches(pods[0].Name, pods[1].Name)
	p.expectPods("train", "a1", "a2", "gated", "gated")
	p.Writer.Kill()
	p.allowPatches()

	// A rival that would win any contest for the two nodes that look free.
	_, err := p.Sandbox.Client.SchedulingV1().PriorityClasses().Create(p.Context(),
		&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: "urgent"}, Value: 1000}, metav1.CreateOptions{})
	p.must(err)
	rival := p.job("rival", 2)
	rival.Spec.Template.Spec.PriorityClassName = "urgent"
	p.createJob(rival)

	// Its successor works through the other replica, which has only the database to go by.
	args := slices.Clone(p.Writer.Args[:slices.Index(p.Writer.Args, "--kubeconfig")+2])
	args[slices.Index(args, "--server")+1] = second.Address
	successor := harness.Start(p.T, harness.Command{Args: append(args, "--write", "gangs")})
	defer successor.Stop()
	p.expectPods("train", "a1", "a2", "a3", "a4")
	p.expectGang("rival", "waiting", "has capacity for 0 of 2")
	p.expectPods("rival", "gated", "gated")
	p.finish("train")
	p.expectPods("rival", "a1", "a2")

	// Gangs and callers of both replicas race for the same eight nodes.
	p.addNodes("b1", "b2", "b3", "b4", "b5", "b6")
	var (
		callers sync.WaitGroup
		clients = []pb.GangServiceClient{p.client(p.Topology), p.client(second)}
		replies = make([]*pb.ReserveResponse, 6)
	)
	for i := range replies {
		p.createJob(p.job(fmt.Sprint("racer-", i), 1))
		req := p.reservation(fmt.Sprint("caller-", i), 1, time.Hour)
		callers.Go(func() {
			var err error
			if replies[i], err = clients[i%2].Reserve(p.Context(), req); err != nil {
				p.Error(err)
			}
		})
	}
	callers.Wait()
	want := []string{"a3", "a4", "b1", "b2", "b3", "b4", "b5", "b6"}
	harness.EventuallyEqual(p.T, want, func() (promised []string, _ error) {
		for i, reply := range replies {
			for _, pod := range reply.GetReservation().GetPods() {
				promised = append(promised, strings.TrimPrefix(pod.Node, p.name+"-"))
			}
			for _, pod := range p.pods(fmt.Sprint("racer-", i)) {
				if node := pod.Annotations[gate.NodeKey]; node != "" {
					promised = append(promised, strings.TrimPrefix(node, p.name+"-"))
				}
			}
		}
		slices.Sort(promised)
		return promised, nil
	})
	// The next test counts on there being no new gated pod.
	for i := range replies {
		harness.EventuallyEqual(p.T, 1, func() (int, error) { return len(p.pods(fmt.Sprint("racer-", i))), nil })
	}
}

func testReleaseNeedsNoService(p *pool) {
	p.addNodes("a1")
	p.Watcher.Stop()
	p.Topology.Stop()
	p.createPod("plain", p.template("plain"))
	queued := p.template("queued")
	queued.Spec.SchedulingGates = append(queued.Spec.SchedulingGates, corev1.PodSchedulingGate{Name: "example.com/quota"})
	p.createPod("queued", queued)
	p.must(p.Sandbox.Apply(p.Context(), `
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessRule
metadata:
  name: driver
  finalizers: [example.com/audit, readiness.node.x-k8s.io/cleanup-taints]
spec:
  enforcementMode: continuous
  nodeSelector: {matchLabels: {pool: none}}
  conditions: [{type: DriverReady, requiredStatus: "True"}]
  taint: {key: readiness.k8s.io/driver, effect: NoSchedule}
`))
	release := func(args ...string) harness.Result {
		return harness.Run(p.T, append([]string{"release", "--kubeconfig", p.Sandbox.Kubeconfig}, args...)...)
	}

	dry := release("--dry-run")
	p.must(contains(dry.Stdout, "pod/uninstall/plain", "pod/uninstall/queued", "nodereadinessrule/driver"))
	if dry.ExitCode != 1 {
		p.Errorf("a dry run with work left exits with %d, want 1", dry.ExitCode)
	}
	p.expectPods("plain", "gated")

	p.must(release().Err())
	p.expectPods("plain", "a1")
	if gates := p.pods("queued")[0].Spec.SchedulingGates; len(gates) != 1 || gates[0].Name != "example.com/quota" {
		p.Errorf("gates are %v, want only the other controller's", gates)
	}
	rule, err := p.Sandbox.Dynamic.Resource(sandbox.ReadinessRules).Get(p.Context(), "driver", metav1.GetOptions{})
	if p.must(err); !slices.Equal(rule.GetFinalizers(), []string{"example.com/audit"}) {
		p.Errorf("finalizers are %v, want only the other controller's", rule.GetFinalizers())
	}
	p.must(release("--dry-run").Err())
}
