package deploy

import (
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/gate"
)

// servePolicies makes Kubernetes 1.34 serve MutatingAdmissionPolicy.
var servePolicies = []string{"--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true"}

func admitBy(method string) string {
	return "--set=write={gangs},admission.schedulerNames={default-scheduler,packing},admission.method=" + method
}

const (
	webhookObject = "mutatingwebhookconfiguration/isoline-gate.isoline"
	bindingObject = "mutatingadmissionpolicybinding/isoline-gate.isoline"
)

func TestAdmission(t *testing.T) {
	t.Parallel()
	sb := harness.NewSandbox(t, sandbox.Options{APIServerFlags: servePolicies, Controllers: []string{"job-controller"}, Scheduler: true})
	harness.Must(t, sb.CreateNodes(t.Context(), sandbox.Fleet{Blocks: 1, RacksPerBlock: 2, NodesPerRack: 3}.Nodes()...))
	harness.Must(t, sb.StartKubelet())
	r := newRelease(t, sb, "isoline")
	r.startLaterWebhook()

	step(t, "the webhook can have your own certificate, and helm uninstall removes it", func() {
		certs := t.TempDir()
		harness.Must(t, harness.Run(t, "certs", "ca", "--certs-dir", certs).Err())
		authority, err := os.ReadFile(filepath.Join(certs, "ca", "tls.crt"))
		harness.Must(t, err)
		r.putSecret("isoline-webhook-tls", map[string][]byte{"ca.crt": authority})
		r.helm("install", admitBy("webhook"), "--set=tls.source=secrets")
		if got := r.webhook().ClientConfig.CABundle; !slices.Equal(got, authority) {
			t.Errorf("the API server is given the authority %q", got)
		}
		harness.Must(t, r.Client.CoreV1().Secrets(r.namespace).Delete(t.Context(), "isoline-webhook-tls", metav1.DeleteOptions{}))
		r.uninstall()
		r.expectAdmissionObjects()
	})

	step(t, "the webhook gates the right pods", func() {
		r.helm("install", admitBy("webhook"))
		r.startWebhook()
		r.startPostgres()
		r.start("topology", "watcher", "writer")
		for _, namespace := range []string{"team", "kube-system", "isoline"} {
			r.optIn(namespace)
		}
		r.checkNewPods()
		if got := r.pods["webhook"].Metrics().Sum("isoline_webhook_reviews_total", "result=unchanged"); got != 0 {
			t.Errorf("it was asked about %v pods that needed no change", got)
		}
		if *r.pods["webhook"].Spec.AutomountServiceAccountToken {
			t.Error("the webhook's pods have a token")
		}
	})

	step(t, "while it is down, only the pods that it would gate are refused", func() {
		r.pods["webhook"].Stop()
		if got, err := r.try(newPod{}); err == nil || !strings.Contains(err.Error(), "gate.isoline.dev") {
			t.Errorf("a pod was admitted as %q, with the error %v", got, err)
		}
		for name, row := range newPods {
			if row.want == notGated && row.later == "" && !strings.Contains(row.metadata, "gated-by") {
				if _, err := r.try(row); err != nil {
					t.Errorf("a pod, %s: %v", name, err)
				}
			}
		}
		r.pods["webhook"].Restart()
		r.pods["webhook"].WaitReady()
	})

	step(t, "it decides the same when asked about every pod", func() {
		r.patchWebhook(`[{"op": "remove", "path": "/webhooks/0/matchConditions"}]`)
		harness.Eventually(t, func() error {
			_, err := r.try(newPods["opted out"])
			if r.pods["webhook"].Metrics().Sum("isoline_webhook_reviews_total", "result=unchanged") == 0 {
				return fmt.Errorf("it is not asked yet (%w)", err)
			}
			return err
		})
		r.checkNewPods()
	})

	step(t, "release removes the webhook's configuration", func() { r.checkRelease(webhookObject) })

	step(t, "the policy gates the same pods", func() {
		r.helm("upgrade", admitBy("policy"))
		r.pods["webhook"].Stop()
		r.expectAdmissionObjects("mutatingadmissionpolicy/isoline-gate.isoline", bindingObject)
		r.checkNewPods()
	})

	step(t, "an unedited Job is placed at its namespace's level", r.checkDefaultLevel)

	step(t, "release without the rights to admission does the rest, and says so", func() {
		r.pods["writer"].Stop()
		rules := sandbox.Rule([]string{"list", "get", "patch"}, "pods", "nodereadinessrules")
		user, err := sb.Grant(t.Context(), "blind", rules)
		harness.Must(t, err)
		r.createWaiting("first")
		got := harness.Run(t, "release", "--kubeconfig", user.Kubeconfig)
		r.expectOutput(got, 0, "pod/team/first", "may not list them: mutatingadmissionpolicybindings, mutatingwebhookconfigurations")
		r.expectUngated("first")

		user, err = sb.Grant(t.Context(), "reader", rules, sandbox.Rule(sandbox.Read, "*"))
		harness.Must(t, err)
		r.createWaiting("second")
		r.expectOutput(harness.Run(t, "release", "--kubeconfig", user.Kubeconfig), 2, bindingObject, "FAILED", "forbidden")
		r.expectUngated("second")
	})

	step(t, "release removes the policy's binding", func() { r.checkRelease(bindingObject) })

	step(t, "an upgrade brings it back, and helm uninstall leaves nothing that gates", func() {
		r.helm("upgrade", admitBy("policy"))
		r.awaitGating(gated)
		r.uninstall()
		r.expectAdmissionObjects()
		r.awaitGating(notGated)
	})
}

func (r *release) uninstall() {
	r.t.Helper()
	_, err := helm(r.t, r.Kubeconfig, "uninstall", "isoline", "--namespace", r.namespace)
	harness.Must(r.t, err)
}

// optIn labels a namespace, which it creates if need be.
func (r *release) optIn(namespace string) {
	r.t.Helper()
	_, err := r.Client.CoreV1().Namespaces().Patch(r.t.Context(), namespace, types.ApplyPatchType,
		fmt.Appendf(nil, `{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {isoline.dev/gate: "true"}}}`, namespace),
		metav1.PatchOptions{FieldManager: "admin"})
	harness.Must(r.t, err)
}

// startWebhook runs the webhook's pod, and leads the API server to where the chart's Service would.
// Call it before a namespace opts in: until then the Service has an address that is not on loopback.
func (r *release) startWebhook() {
	r.t.Helper()
	r.start("webhook")
	service := r.webhook().ClientConfig.Service
	_, port, err := net.SplitHostPort(r.resolve(fmt.Sprintf("%s.%s.svc:%d", service.Name, service.Namespace, *service.Port)))
	harness.Must(r.t, err)
	r.patchWebhook(`[{"op": "replace", "path": "/webhooks/0/clientConfig/service/port", "value": ` + port + `}]`)
	harness.Must(r.t, r.LoopbackService(r.t.Context(), service.Namespace, service.Name))
}

func (r *release) webhook() registrationv1.MutatingWebhook {
	r.t.Helper()
	configuration, err := r.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().Get(r.t.Context(), "isoline-gate.isoline", metav1.GetOptions{})
	harness.Must(r.t, err)
	return configuration.Webhooks[0]
}

func (r *release) patchWebhook(patch string) {
	r.t.Helper()
	_, err := r.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().Patch(r.t.Context(), "isoline-gate.isoline", types.JSONPatchType, []byte(patch), metav1.PatchOptions{})
	harness.Must(r.t, err)
}

// admissionObjects lists every mutating admission object but the test's own webhook, which must be there.
func (r *release) admissionObjects() (names []string) {
	r.t.Helper()
	ctx, all := r.t.Context(), metav1.ListOptions{}
	policies, err := r.Client.AdmissionregistrationV1beta1().MutatingAdmissionPolicies().List(ctx, all)
	harness.Must(r.t, err)
	for _, o := range policies.Items {
		names = append(names, "mutatingadmissionpolicy/"+o.Name)
	}
	bindings, err := r.Client.AdmissionregistrationV1beta1().MutatingAdmissionPolicyBindings().List(ctx, all)
	harness.Must(r.t, err)
	for _, o := range bindings.Items {
		names = append(names, "mutatingadmissionpolicybinding/"+o.Name)
	}
	webhooks, err := r.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().List(ctx, all)
	harness.Must(r.t, err)
	for _, o := range webhooks.Items {
		names = append(names, "mutatingwebhookconfiguration/"+o.Name)
	}
	const other = "mutatingwebhookconfiguration/later"
	harness.Must(r.t, lacking(names, other))
	return slices.DeleteFunc(names, func(name string) bool { return name == other })
}

func (r *release) expectAdmissionObjects(want ...string) {
	r.t.Helper()
	if got := r.admissionObjects(); !slices.Equal(got, want) {
		r.t.Errorf("the cluster has %v, want %v", got, want)
	}
}

// createWaiting creates a pod that admission gates, and whose gang is never complete.
func (r *release) createWaiting(name string) {
	r.t.Helper()
	row := newPod{metadata: `annotations: {isoline.dev/gang-size: "2", isoline.dev/gang: ` + name + `}`}
	if got, err := r.create(name, row, metav1.CreateOptions{}); got != gated || err != nil {
		r.t.Fatalf("the pod %s was admitted as %q, with the error %v", name, got, err)
	}
}

func (r *release) expectUngated(name string) {
	r.t.Helper()
	pod, err := r.Client.CoreV1().Pods("team").Get(r.t.Context(), name, metav1.GetOptions{})
	harness.Must(r.t, err)
	if len(pod.Spec.SchedulingGates) > 0 {
		r.t.Errorf("the pod %s has the gates %v", name, pod.Spec.SchedulingGates)
	}
}

func (r *release) expectOutput(got harness.Result, exitCode int, texts ...string) {
	r.t.Helper()
	output := got.Stdout + got.Stderr
	if got.ExitCode != exitCode || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(output, text) }) {
		r.t.Errorf("want the exit status %d and %q, got %d and:\n%s", exitCode, texts, got.ExitCode, output)
	}
}

// checkRelease runs `isoline release` with the rights that the manual lists for it.
func (r *release) checkRelease(object string) {
	r.t.Helper()
	user, err := r.Grant(r.t.Context(), "uninstaller", sandbox.Rule([]string{"list", "get", "patch"}, "pods", "nodereadinessrules"),
		sandbox.Rule([]string{"list", "delete"}, "mutatingadmissionpolicybindings", "mutatingwebhookconfigurations"))
	harness.Must(r.t, err)
	run := func(args ...string) harness.Result {
		return harness.Run(r.t, append([]string{"release", "--kubeconfig", user.Kubeconfig}, args...)...)
	}
	before := r.admissionObjects()
	r.expectOutput(run("--dry-run"), 1, object, "would remove")
	r.expectAdmissionObjects(before...)

	name, _, _ := strings.Cut(object, "/")
	r.createWaiting(name)
	r.expectOutput(run(), 0, object, "pod/team/"+name)
	if got, err := r.try(newPod{}); got != notGated || err != nil {
		r.t.Errorf("right after the release, a pod is admitted as %q, with the error %v", got, err)
	}
	r.expectUngated(name)
	writes, err := r.Writes(user.Name)
	harness.Must(r.t, err)
	if last := writes[len(writes)-2:]; last[0].Verb != "delete" || last[1].Verb != "patch" {
		r.t.Errorf("it wrote %v, want the deletion first", last)
	}
	r.expectOutput(run("--dry-run"), 0, "Nothing")
}

// job is a Job whose pods take a node each, and that knows nothing of Isoline.
func job(name string, pods int, labels string) string {
	return fmt.Sprintf(`
apiVersion: batch/v1
kind: Job
metadata: {name: %s, namespace: team, labels: {%s}}
spec:
  parallelism: %d
  completions: %[3]d
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: none, resources: {limits: {nvidia.com/gpu: 8}}}]`, name, labels, pods)
}

// expectPlaces waits until the pods of a selector are where wanted: counted by rack, if they
// run on the node that Isoline chose, and otherwise by their gates.
func (r *release) expectPlaces(selector string, want map[string]int) {
	r.t.Helper()
	harness.EventuallyEqual(r.t, want, func() (map[string]int, error) {
		pods, err := r.Pods(r.t.Context(), "team", selector)
		places := map[string]int{}
		for _, pod := range pods {
			place := gating(&pod)
			if node := pod.Spec.NodeName; pod.Status.Phase == corev1.PodRunning && node == pod.Annotations["isoline.dev/pinned-node"] {
				place = node[:strings.LastIndex(node, "-")]
			}
			places[place]++
		}
		return places, err
	})
}

func (r *release) complete(selector string) {
	r.t.Helper()
	pods, err := r.Pods(r.t.Context(), "team", selector)
	harness.Must(r.t, err)
	harness.Must(r.t, r.CompletePods(r.t.Context(), pods...))
}

// checkDefaultLevel needs two racks of three free nodes.
func (r *release) checkDefaultLevel() {
	r.t.Helper()
	defaultTo := func(level string) {
		r.apply(`{apiVersion: v1, kind: Namespace, metadata: {name: team, annotations: {isoline.dev/default-required-level: ` + level + `}}}`)
	}
	wide := job("wide", 4, "")
	dir := r.t.TempDir()
	writeFiles(r.t, dir, map[string][]byte{"wide.yaml": []byte(wide)})
	defaultTo(sandbox.RackLabel)
	// Namespaces and pods are watched apart, so the Job must not overtake its level.
	r.shows("place -f "+filepath.Join(dir, "wide.yaml"), "Cannot fit")

	r.apply(wide)
	r.shows("gangs", "wide", "waiting")
	r.apply(job("narrow", 3, ""))
	r.expectPlaces("job-name=narrow", map[string]int{"b1-r1": 3})
	r.expectPlaces("job-name=wide", map[string]int{gated: 4})

	r.complete("job-name=narrow")
	defaultTo(sandbox.BlockLabel)
	r.expectPlaces("job-name=wide", map[string]int{"b1-r1": 3, "b1-r2": 1})
}

func TestTheChartGatesTheOwnersThatIsolineCanSize(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile(chart + "/files/sized-owners.yaml")
	harness.Must(t, err)
	var got, want []string
	harness.Must(t, yaml.Unmarshal(text, &got))
	for _, kind := range gate.SizedOwners {
		want = append(want, kind.Group+"/"+kind.Kind)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-internal/gate +chart):\n%s", diff)
	}
}

func TestThePolicyTakesTheNewestVersionThatIsServed(t *testing.T) {
	t.Parallel()
	const group = "admissionregistration.k8s.io/"
	manifests := render(t, admitBy("policy"), "--api-versions="+group+"v1/MutatingAdmissionPolicy,"+group+"v1beta1/MutatingAdmissionPolicy")
	// No control plane with v1 is to be had, so this reads the objects as its types.
	policy := objectsOf[registrationv1.MutatingAdmissionPolicy](t, "MutatingAdmissionPolicy", manifests)[0]
	binding := objectsOf[registrationv1.MutatingAdmissionPolicyBinding](t, "MutatingAdmissionPolicyBinding", manifests)[0]
	if policy.APIVersion != group+"v1" || binding.APIVersion != group+"v1" || binding.Spec.PolicyName != policy.Name || policy.Spec.Mutations[0].JSONPatch == nil {
		t.Errorf("got %v and %v", policy, binding)
	}
}

func TestTheAPIServerIsToldTheWebhooksAuthority(t *testing.T) {
	t.Parallel()
	configuration := func(manifests string) registrationv1.MutatingWebhookConfiguration {
		return objectsOf[registrationv1.MutatingWebhookConfiguration](t, "MutatingWebhookConfiguration", manifests)[0]
	}

	type certificate struct {
		Metadata metav1.ObjectMeta
		Spec     struct {
			SecretName string
			DNSNames   []string
		}
	}
	manifests := render(t, admitBy("webhook"), "--set=tls.source=cert-manager")
	certificates := map[string]string{}
	for _, c := range objectsOf[certificate](t, "Certificate", manifests) {
		certificates[c.Metadata.Namespace+"/"+c.Metadata.Name] = fmt.Sprint(c.Spec)
	}
	source := configuration(manifests).Annotations["cert-manager.io/inject-ca-from"]
	if got := certificates[source]; got != "{isoline-webhook-tls [isoline-webhook.isoline.svc]}" {
		t.Errorf("cert-manager is to inject from %q, which is %q among %v", source, got, slices.Sorted(maps.Keys(certificates)))
	}

	const authority = "-----BEGIN CERTIFICATE-----"
	manifests = render(t, admitBy("webhook"), "--values="+examples+"member.yaml", "--set=webhook.caBundle="+authority)
	if got := configuration(manifests).Webhooks[0].ClientConfig.CABundle; string(got) != authority {
		t.Errorf("a member's webhook has the authority %q", got)
	}
}
