package deploy

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/isoline-project/isoline/integration/harness"
)

func TestValuesThatCannotWorkAreRefused(t *testing.T) {
	t.Parallel()
	harness.Binary(t) // see render
	for set, want := range map[string]string{
		"write={hypernode}":                         "hypernodes",
		"write={evictions}":                         "evictions needs gangs",
		"writes={all}":                              "writes",
		"cluster.name=East":                         "/cluster/name",
		"tls.hosts={isoline.example.com:7600}":      "/tls/hosts",
		"pods.user=0":                               "/pods/user",
		"mode=member":                               "needs hub.addresses",
		"mode=member,hub.addresses={hub.example:1}": "the hub's authority",
		"hub.addresses={hub.example:1}":             "is for mode=member",
		"mode=hub,write={all}":                      "a hub has no writer",
		"watcher.kubeconfigSecret=karmada":          "together",
		"tls.issuerRef.name=ours":                   "needs tls.source=cert-manager",
		"estimator.clusters={east}":                 "needs estimator.caSecret",
		"monitoring.alerts.enabled=true":            "needs monitoring.serviceMonitor",

		"admission.method=webhook":                                                                  "needs gangs in write",
		"admission.method=policy,write={gangs}":                                                     "set admission.method=webhook",
		"admission.method=webhook,write={all},tls.source=secrets":                                   "isoline-webhook-tls with a ca.crt",
		"admission.method=webhook,write={all},watcher.kubeconfigSecret=a,writer.kubeconfigSecret=b": "the writer serves another",
	} {
		_, err := helm(t, os.DevNull, "template", chart, "--set", set)
		if err == nil || !strings.Contains(strings.Replace(err.Error(), set, "", 1), want) {
			t.Errorf("%s: got %v, want an error with %q", set, err, want)
		}
	}
}

// helm upgrade --reuse-values leaves out the values that an older chart lacked.
func TestValuesFromBeforeAdmissionStillRender(t *testing.T) {
	t.Parallel()
	if got := objectsOf[appsv1.Deployment](t, "Deployment", render(t, "--set=admission=null,webhook=null")); len(got) != 3 {
		t.Errorf("got %d Deployments", len(got))
	}
}

func TestCertManagerSuppliesEveryMountedSecret(t *testing.T) {
	t.Parallel()
	type reference struct{ Name string }
	type certificate struct {
		Spec struct {
			SecretName             string
			URIs, DNSNames, Usages []string
			IssuerRef              reference
		}
	}
	type issuer struct {
		Metadata reference
		Spec     struct{ CA struct{ SecretName string } }
	}
	manifests := render(t, "--values="+examples+"production.yaml")
	if secrets := objectsOf[corev1.Secret](t, "Secret", manifests); len(secrets) > 0 {
		t.Errorf("the chart makes %d Secrets, which would change with every `helm template`", len(secrets))
	}
	signers := map[string]string{}
	for _, i := range objectsOf[issuer](t, "Issuer", manifests) {
		signers[i.Metadata.Name] = i.Spec.CA.SecretName
	}
	issued := map[string][]string{}
	for _, c := range objectsOf[certificate](t, "Certificate", manifests) {
		issued[c.Spec.SecretName] = slices.Concat(c.Spec.URIs, c.Spec.DNSNames, c.Spec.Usages, []string{"by " + signers[c.Spec.IssuerRef.Name]})
	}
	harness.Must(t, lacking(issued["isoline-ca"], "by "))
	want := map[string][]string{
		"topology": {"by isoline-ca", "server auth", "isoline.isoline.svc", "localhost"},
		"watcher":  {"by isoline-ca", "client auth", "isoline:watcher:east"},
		"writer":   {"by isoline-ca", "client auth", "isoline:writer:east"},
	}
	for _, d := range objectsOf[appsv1.Deployment](t, "Deployment", manifests) {
		for _, volume := range d.Spec.Template.Spec.Volumes {
			harness.Must(t, lacking(issued[volume.Secret.SecretName], want[componentOf(d.Spec.Template)]...))
			delete(want, componentOf(d.Spec.Template))
		}
	}
	if len(want) > 0 {
		t.Errorf("never mounted: %v", want)
	}
}

func selects(selector *metav1.LabelSelector, pod corev1.PodTemplateSpec) bool {
	return selector != nil && labels.SelectorFromSet(selector.MatchLabels).Matches(labels.Set(pod.Labels))
}

func TestEachDeploymentHasABudgetAndResources(t *testing.T) {
	t.Parallel()
	manifests := render(t)
	deployments := objectsOf[appsv1.Deployment](t, "Deployment", manifests)
	for _, d := range deployments {
		budgets := slices.DeleteFunc(objectsOf[policyv1.PodDisruptionBudget](t, "PodDisruptionBudget", manifests),
			func(b policyv1.PodDisruptionBudget) bool { return !selects(b.Spec.Selector, d.Spec.Template) })
		resources := d.Spec.Template.Spec.Containers[0].Resources
		if len(budgets) != 1 || budgets[0].Spec.MaxUnavailable.IntVal >= *d.Spec.Replicas || resources.Requests.Cpu().IsZero() || resources.Limits.Memory().IsZero() {
			t.Errorf("%s has the budgets %v and the resources %v", d.Name, budgets, resources)
		}
	}
	if len(deployments) != 3 {
		t.Errorf("got %d Deployments", len(deployments))
	}
}

func containerOf(t *testing.T, component string, args ...string) corev1.Container {
	t.Helper()
	deployments := objectsOf[appsv1.Deployment](t, "Deployment", render(t, args...))
	i := slices.IndexFunc(deployments, func(d appsv1.Deployment) bool { return componentOf(d.Spec.Template) == component })
	return deployments[i].Spec.Template.Spec.Containers[0]
}

func TestGoLeavesATenthOfTheMemoryLimit(t *testing.T) {
	t.Parallel()
	for limit, want := range map[string]string{`"10Gi"`: "9663676416", `"1.5G"`: "1350000000", `2000000000`: "1800000000", `"1e9"`: "900000000", `null`: ""} {
		got := ""
		for _, variable := range containerOf(t, "writer", "--set-json=writer.resources.limits.memory="+limit).Env {
			if variable.Name == "GOMEMLIMIT" {
				got = variable.Value
			}
		}
		if got != want {
			t.Errorf("a limit of %s gives GOMEMLIMIT %q, want %q", limit, got, want)
		}
	}
}

// Without Postgres, /readyz fails and /healthz does not.
func TestALoadedReplicaStaysInTheServiceWithoutPostgres(t *testing.T) {
	t.Parallel()
	if c := containerOf(t, "topology"); c.StartupProbe.HTTPGet.Path != "/readyz" || c.ReadinessProbe.HTTPGet.Path != "/healthz" {
		t.Errorf("it starts on %v and is ready on %v", c.StartupProbe, c.ReadinessProbe)
	}
}

func TestLimitedEgressReachesOpenShiftsDNS(t *testing.T) {
	t.Parallel()
	manifests := render(t, `--set-json=networkPolicy.egress=[{"to": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]}]`)
	var ports []string
	for _, policy := range objectsOf[networkingv1.NetworkPolicy](t, "NetworkPolicy", manifests) {
		for _, rule := range policy.Spec.Egress {
			for _, port := range rule.Ports {
				ports = append(ports, port.Port.String()+"/"+string(*port.Protocol))
			}
		}
	}
	if diff := cmp.Diff(slices.Repeat([]string{"53/UDP", "53/TCP", "5353/UDP", "5353/TCP"}, 3), ports); diff != "" {
		t.Error(diff)
	}
}

// No network plugin runs here, so this reads the policies: who may open each declared port?
func TestNetworkPolicies(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		args []string
		want map[string]string
	}{
		"by default": {want: map[string]string{
			"topology grpc": "anyone", "topology http": "namespaces", "watcher http": "namespaces", "writer http": "namespaces",
			"postgres postgres": "topology",
		}},
		"with the webhook": {args: []string{admitBy("webhook")}, want: map[string]string{
			"topology grpc": "anyone", "topology http": "namespaces", "watcher http": "namespaces", "writer http": "namespaces",
			"webhook admission": "anyone", "webhook http": "namespaces", "postgres postgres": "topology",
		}},
		"with listed clients and no scrapers": {
			args: []string{`--set-json=networkPolicy={"scrapers": [], "clients": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]}`},
			want: map[string]string{
				"topology grpc": "192.0.2.0/24 postgres topology watcher writer", "topology http": "192.0.2.0/24", "watcher http": "", "writer http": "",
				"postgres postgres": "topology",
			},
		},
	} {
		manifests := render(t, tc.args...)
		pods := []corev1.PodTemplateSpec{objectsOf[appsv1.StatefulSet](t, "StatefulSet", manifests)[0].Spec.Template}
		for _, d := range objectsOf[appsv1.Deployment](t, "Deployment", manifests) {
			pods = append(pods, d.Spec.Template)
		}
		got := map[string]string{}
		for _, policy := range objectsOf[networkingv1.NetworkPolicy](t, "NetworkPolicy", manifests) {
			for _, pod := range pods {
				for _, port := range pod.Spec.Containers[0].Ports {
					if selects(&policy.Spec.PodSelector, pod) {
						got[componentOf(pod)+" "+port.Name] += strings.Join(admitted(policy, port.ContainerPort, pods), " ")
					}
				}
			}
		}
		if diff := cmp.Diff(tc.want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func admitted(policy networkingv1.NetworkPolicy, port int32, pods []corev1.PodTemplateSpec) (peers []string) {
	for _, rule := range policy.Spec.Ingress {
		if len(rule.Ports) > 0 && !slices.ContainsFunc(rule.Ports, func(p networkingv1.NetworkPolicyPort) bool { return p.Port.IntVal == port }) {
			continue
		}
		if len(rule.From) == 0 {
			return []string{"anyone"}
		}
		for _, peer := range rule.From {
			if peer.IPBlock != nil {
				peers = append(peers, peer.IPBlock.CIDR)
			} else if peer.NamespaceSelector != nil {
				peers = append(peers, "namespaces")
			}
			for _, pod := range pods {
				if selects(peer.PodSelector, pod) {
					peers = append(peers, componentOf(pod))
				}
			}
		}
	}
	return sorted(peers)
}
