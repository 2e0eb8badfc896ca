package deploy

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/test/pgtest"
)

// TestFleet follows docs/install.md with the example values. The hub and its member share an
// API server, and a second one is Karmada's.
func TestFleet(t *testing.T) {
	t.Parallel()
	host := harness.NewSandbox(t, sandbox.Options{CRDs: []string{"hypernodes"}})
	harness.Must(t, host.CreateNodes(t.Context(), sandbox.Node("gpu-1", "block-1", "rack-1")))
	hub, member := newRelease(t, host, "isoline"), newRelease(t, host, "member")

	step(t, "a hub runs alone, on the user's database", func() {
		hub.putSecret("isoline-db-app", map[string][]byte{"uri": []byte(pgtest.URL(t))})
		hub.helm("install", "--values="+examples+"hub.yaml")
		hub.expectWorkloads("topology")
		hub.start("topology")
	})

	step(t, "a member joins with certificates from the hub's authority", func() {
		certs := t.TempDir()
		hub.save("isoline-ca", filepath.Join(certs, "ca"))
		for _, role := range []string{"watcher", "writer"} {
			harness.Must(t, harness.Run(t, "certs", role, "east", "--certs-dir", certs).Err())
			member.putSecret("isoline-"+role+"-tls", readFiles(t, filepath.Join(certs, role+"-east")))
		}
		member.helm("install", "--values="+examples+"member.yaml", member.addFabrics(),
			"--set=cluster.levels={"+sandbox.RackLabel+"},cluster.labels.stage=prod,cluster.labels.site=a")
		member.expectWorkloads("watcher", "writer")
		member.hosts["isoline.example.com:7600"] = hub.resolve("isoline-external.isoline.svc:7600")
		member.start("watcher", "writer")
		hub.fresh("east")
		hub.shows("tree", "--levels", "rack-1")
		hub.shows("status -o json", `"prod"`)
	})

	step(t, "its watcher reads UFM's login and Slurm's topology, and no other Secret", func() {
		hub.shows("tree", "leaf-hn-", "tor7")
		member.checkFabricRights()
	})

	step(t, "the hub gains agents for Karmada, with no rights where they run", func() {
		karmada := newRelease(t, harness.NewSandbox(t, sandbox.Options{
			CRDs: []string{"clusters", "resourcebindings", "clusterresourcebindings"},
		}), "isoline")
		karmada.apply(render(t, "--show-only=templates/rbac.yaml", "--set=write={bindings}"))
		for _, role := range []string{"watcher", "writer"} {
			hub.putSecret("isoline-"+role+"-kubeconfig", map[string][]byte{"kubeconfig": karmada.kubeconfig("isoline-" + role)})
		}
		hub.helm("upgrade", "--values="+examples+"hub.yaml", "--values="+examples+"karmada.yaml")
		hub.start("watcher", "writer")
		hub.fresh("karmada", "east")
		karmada.apply(bindings)
		harness.Eventually(t, func() error {
			return lacking(karmada.requests("writer", 0, succeeded), "patch resourcebindings/status")
		})
		for _, role := range []string{"watcher", "writer"} {
			hub.expectRights(role)
			if *hub.pods[role].Spec.AutomountServiceAccountToken {
				t.Errorf("the %s is given a token", role)
			}
		}
	})

	step(t, "karmada-scheduler finds an estimator for each member", func() {
		certs := t.TempDir()
		for _, args := range [][]string{{"ca"}, {"reader", "scheduler"}} {
			harness.Must(t, harness.Run(t, append([]string{"certs", "--certs-dir", certs}, args...)...).Err())
		}
		hub.putSecret("karmada-ca", readFiles(t, filepath.Join(certs, "ca")))
		hub.helm("upgrade", "--reuse-values", "--set=estimator.clusters={east},estimator.caSecret=karmada-ca")
		hub.start("topology")
		if _, err := os.Stat(filepath.Join(hub.pods["topology"].root, "etc/isoline/karmada/tls.key")); err == nil {
			t.Error("the key of Karmada's authority is mounted")
		}
		// The service knows this caller as Karmada only after both sides have verified each other.
		got := harness.Run(t, "nodes", "--server", hub.resolve("isoline-estimator-east.isoline.svc:10352"),
			"--tls-server-name=isoline-estimator-east.isoline.svc.cluster.local", "--tls-dir", filepath.Join(certs, "reader-scheduler"),
			"--tls-ca", filepath.Join(hub.save("isoline-operator-tls", t.TempDir()), "ca.crt"))
		if !strings.Contains(got.Stderr, "isoline:karmada:") {
			t.Errorf("got %+v", got)
		}
	})

	step(t, "a third release fits beside them, with the longest name and unusual values", func() {
		third := newRelease(t, host, "2024")
		_, err := helm(t, host.Kubeconfig, "install", strings.Repeat("x", 53), chart, "--namespace", third.namespace, "--values=testdata/unusual.yaml")
		harness.Must(t, err)
		third.expectWorkloads("topology", "watcher", "writer", "postgres")
	})
}

func (r *release) expectWorkloads(want ...string) {
	r.t.Helper()
	deployments, err := r.Client.AppsV1().Deployments(r.namespace).List(r.t.Context(), metav1.ListOptions{})
	harness.Must(r.t, err)
	sets, err := r.Client.AppsV1().StatefulSets(r.namespace).List(r.t.Context(), metav1.ListOptions{})
	harness.Must(r.t, err)
	var got []string
	for _, d := range deployments.Items {
		got = append(got, componentOf(d.Spec.Template))
	}
	for _, s := range sets.Items {
		got = append(got, componentOf(s.Spec.Template))
	}
	if !slices.Equal(got, want) {
		r.t.Errorf("got the workloads %v, want %v", got, want)
	}
}

func componentOf(pod corev1.PodTemplateSpec) string { return pod.Labels["app.kubernetes.io/component"] }

func readFiles(t *testing.T, dir string) map[string][]byte {
	t.Helper()
	entries, err := os.ReadDir(dir)
	harness.Must(t, err)
	files := map[string][]byte{}
	for _, entry := range entries {
		files[entry.Name()], err = os.ReadFile(filepath.Join(dir, entry.Name()))
		harness.Must(t, err)
	}
	return files
}
