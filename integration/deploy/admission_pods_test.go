package deploy

import (
	"cmp"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/isoline-project/isoline/integration/harness"
)

// What admission may make of a pod: its gates, and then the value of isoline.dev/gated-by.
const (
	notGated = "[] "
	gated    = "[isoline.dev/placement] admission"
)

// newPod is a row of the table that both the policy and the webhook must satisfy.
type newPod struct {
	// metadata and spec are YAML fields. The namespace defaults to "team", which has opted in.
	metadata, spec string
	// later is a JSON patch, in YAML, which another webhook applies after Isoline's turn.
	later string
	want  string
}

func controlledBy(apiVersion, kind string) string {
	return fmt.Sprintf("ownerReferences: [{apiVersion: %s, kind: %s, name: owner, uid: a, controller: true}]", apiVersion, kind)
}

var (
	ofWorkflow  = controlledBy("argoproj.io/v1alpha1", "Workflow")
	ofDaemonSet = controlledBy("apps/v1", "DaemonSet")
)

var newPods = map[string]newPod{
	"no controller":                  {want: gated},
	"an owner that is no controller": {metadata: "ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: owner, uid: a}]", want: gated},
	"a Job's":                        {metadata: controlledBy("batch/v1", "Job"), want: gated},
	"a ReplicaSet's":                 {metadata: controlledBy("apps/v1", "ReplicaSet"), want: gated},
	"a StatefulSet's":                {metadata: controlledBy("apps/v1", "StatefulSet"), want: gated},
	"a PyTorchJob's":                 {metadata: controlledBy("kubeflow.org/v1", "PyTorchJob"), want: gated},
	"an MPIJob's":                    {metadata: controlledBy("kubeflow.org/v2beta1", "MPIJob"), want: gated},
	"a RayCluster's":                 {metadata: controlledBy("ray.io/v1", "RayCluster"), want: gated},
	"a PodClique's":                  {metadata: controlledBy("grove.io/v1alpha1", "PodClique"), want: gated},
	"a Workflow's":                   {metadata: ofWorkflow, want: notGated},
	"a Volcano Job's":                {metadata: controlledBy("batch.volcano.sh/v1alpha1", "Job"), want: gated},
	"another group's Job's":          {metadata: controlledBy("example.com/v1", "Job"), want: notGated},
	"a ReplicationController's":      {metadata: controlledBy("v1", "ReplicationController"), want: notGated},
	"a Workflow's, also owned by a Job": {
		metadata: strings.Replace(ofWorkflow, "[", "[{apiVersion: batch/v1, kind: Job, name: other, uid: b, controller: false}, ", 1), want: notGated,
	},
	"a Workflow's, with a size":        {metadata: ofWorkflow + `, annotations: {isoline.dev/gang-size: "4"}`, want: gated},
	"a Workflow's, with Kueue's size":  {metadata: ofWorkflow + `, annotations: {kueue.x-k8s.io/pod-group-total-count: "4"}`, want: gated},
	"a Workflow's, in a PodGroup":      {metadata: ofWorkflow + ", labels: {scheduling.x-k8s.io/pod-group: train}", want: gated},
	"a Workflow's, with only a level":  {metadata: ofWorkflow + ", annotations: {isoline.dev/required-level: rack}", want: notGated},
	"a DaemonSet's":                    {metadata: ofDaemonSet, want: notGated},
	"a DaemonSet's, with a size":       {metadata: ofDaemonSet + `, annotations: {isoline.dev/gang-size: "4"}`, want: notGated},
	"opted out":                        {metadata: `labels: {isoline.dev/gate: "false"}`, want: notGated},
	"with a node":                      {spec: "nodeName: a", want: notGated},
	"a mirror pod":                     {metadata: "annotations: {kubernetes.io/config.mirror: a}", spec: "nodeName: a", want: notGated},
	"another scheduler's":              {spec: "schedulerName: volcano", want: notGated},
	"a listed scheduler's":             {spec: "schedulerName: packing", want: gated},
	"in a namespace with no label":     {metadata: "namespace: default", want: notGated},
	"opted in without its namespace":   {metadata: `namespace: default, labels: {isoline.dev/gate: "true"}`, want: notGated},
	"in kube-system, though labelled":  {metadata: "namespace: kube-system", want: notGated},
	"beside Isoline, though labelled":  {metadata: "namespace: isoline", want: notGated},
	"with a key twice in a list":       {spec: "hostAliases: [{ip: 192.0.2.1, hostnames: [a]}, {ip: 192.0.2.1, hostnames: [b]}]", want: gated},
	"with other gates":                 {spec: "schedulingGates: [{name: z.example/a}, {name: a.example/z}]", want: "[z.example/a a.example/z isoline.dev/placement] admission"},
	"gated by hand":                    {spec: "schedulingGates: [{name: isoline.dev/placement}]", want: "[isoline.dev/placement] "},
	"gated by hand, and opted out":     {metadata: `labels: {isoline.dev/gate: "false"}`, spec: "schedulingGates: [{name: isoline.dev/placement}]", want: "[isoline.dev/placement] "},
	"a copy of a released pod":         {metadata: "annotations: {isoline.dev/gated-by: admission}", want: gated},
	"a copy of a bound pod":            {metadata: "annotations: {isoline.dev/gated-by: admission}", spec: "nodeName: a", want: notGated},
	"later given another gate":         {later: "[{op: add, path: /spec/schedulingGates/-, value: {name: a.example/z}}]", want: "[isoline.dev/placement a.example/z] admission"},
	"later robbed of its gates":        {later: "[{op: add, path: /spec/schedulingGates, value: [{name: a.example/z}]}]", want: "[a.example/z isoline.dev/placement] admission"},
	"later given a node":               {later: "[{op: add, path: /spec/nodeName, value: a}]", want: notGated},
	"later given another scheduler":    {spec: "schedulingGates: [{name: a.example/z}]", later: "[{op: add, path: /spec/schedulerName, value: volcano}]", want: "[a.example/z] "},
	"gated by hand, and changed later": {spec: "schedulingGates: [{name: isoline.dev/placement}]", later: "[{op: add, path: /spec/hostname, value: a}]", want: "[isoline.dev/placement] "},
}

// create returns what admission made of a pod. The pod meets the restricted Pod Security Standard.
func (r *release) create(name string, row newPod, options metav1.CreateOptions) (string, error) {
	r.t.Helper()
	pod := &corev1.Pod{}
	harness.Must(r.t, yaml.UnmarshalStrict(fmt.Appendf(nil, `
metadata: {%s}
spec: {securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}},
  containers: [{name: main, image: none, securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}}], %s}`,
		row.metadata, row.spec), pod))
	pod.Name = name
	if row.later != "" {
		metav1.SetMetaDataLabel(&pod.ObjectMeta, laterKey, "")
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, laterKey, row.later)
	}
	created, err := r.Client.CoreV1().Pods(cmp.Or(pod.Namespace, "team")).Create(r.t.Context(), pod, options)
	if err != nil {
		return "", err
	}
	for key, value := range pod.Annotations {
		if key != "isoline.dev/gated-by" && created.Annotations[key] != value {
			return "", fmt.Errorf("the annotation %s was lost", key)
		}
	}
	return gating(created), nil
}

func gating(pod *corev1.Pod) string {
	var gates []string
	for _, g := range pod.Spec.SchedulingGates {
		gates = append(gates, g.Name)
	}
	return fmt.Sprintf("%v %s", gates, pod.Annotations["isoline.dev/gated-by"])
}

// try is like create, but stores nothing.
func (r *release) try(row newPod) (string, error) {
	r.t.Helper()
	return r.create("candidate", row, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
}

// awaitGating waits until the API server does as wanted to a plain pod.
func (r *release) awaitGating(want string) {
	r.t.Helper()
	harness.EventuallyEqual(r.t, want, func() (string, error) { return r.try(newPod{}) })
}

func (r *release) checkNewPods() {
	r.t.Helper()
	r.awaitGating(gated)
	for name, row := range newPods {
		if got, err := r.try(row); got != row.want || err != nil {
			r.t.Errorf("a pod, %s: got %q, %v; want %q", name, got, err, row.want)
		}
	}
}

const laterKey = "example.com/later"

// startLaterWebhook registers a webhook whose name sorts after Isoline's. It applies the patch in a pod's annotation.
func (r *release) startLaterWebhook() {
	r.t.Helper()
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		var review admissionv1.AdmissionReview
		var pod corev1.Pod
		err := json.NewDecoder(request.Body).Decode(&review)
		if err == nil {
			err = json.Unmarshal(review.Request.Object.Raw, &pod)
		}
		patch, patchErr := yaml.YAMLToJSON([]byte(pod.Annotations[laterKey]))
		if err := cmp.Or(err, patchErr); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true, Patch: patch, PatchType: new(admissionv1.PatchTypeJSONPatch)}
		_ = json.NewEncoder(w).Encode(review)
	}))
	r.t.Cleanup(server.Close)
	harness.Must(r.t, r.ApplyObjects(r.t.Context(), &registrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "later"},
		Webhooks: []registrationv1.MutatingWebhook{{
			Name: "later.example.com", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(registrationv1.SideEffectClassNone),
			ClientConfig: registrationv1.WebhookClientConfig{
				URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
			},
			ObjectSelector: &metav1.LabelSelector{MatchLabels: map[string]string{laterKey: ""}},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Create},
				Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
			}},
		}},
	}))
}
