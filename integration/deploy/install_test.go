package deploy

import (
	"crypto/tls"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
)

func TestOneCluster(t *testing.T) {
	t.Parallel()
	sb := harness.NewSandbox(t, sandbox.Options{
		CRDs: []string{"hypernodes", "nodereadinessrules", "podgroups", "clusters", "resourcebindings", "clusterresourcebindings"},
	})
	harness.Must(t, sb.CreateNodes(t.Context(), sandbox.Fleet{Blocks: 1, RacksPerBlock: 2, NodesPerRack: 2}.Nodes()...))
	r := newRelease(t, sb, "isoline")

	step(t, "a plain install works, and writes nothing", func() {
		r.helm("install")
		r.startPostgres()
		r.start("topology", "watcher", "writer")
		r.fresh("default")
		r.shows("tree", "rack-1-2")
		r.shows("diff", "create for rack-1-1", "a writer with --write hypernodes")
		if writes := r.requests("writer", 0, isWrite); len(writes) > 0 {
			t.Errorf("the writer tried %v", writes)
		}
	})

	step(t, "the namespace would refuse a laxer pod", func() {
		lax := r.pods["topology"].DeepCopy()
		lax.Spec.Containers[0].SecurityContext = nil
		if err := r.admit(*lax); err == nil || !strings.Contains(err.Error(), "restricted") {
			t.Errorf("got %v", err)
		}
	})

	step(t, "callers need a credential", func() {
		ca := filepath.Join(r.save("isoline-operator-tls", t.TempDir()), "ca.crt")
		token := filepath.Join(r.save("isoline-readers", t.TempDir()), "tokens")
		service := r.pods["topology"]
		harness.Must(t, service.Query("nodes", "--tls-ca", ca, "--token-file", token).Err())
		for want, args := range map[string][]string{
			"":                           {"nodes"},
			"needs a client certificate": {"nodes", "--tls-ca", ca},
			"needs the role reader":      {"nodes", "--tls-dir", r.save("isoline-watcher-tls", t.TempDir())},
			"needs the role operator":    {"cluster", "pause", "default", "--tls-ca", ca, "--token-file", token},
		} {
			if got := service.Query(args...); got.ExitCode != 2 || !strings.Contains(got.Stderr, want) {
				t.Errorf("%v: got %+v, want a refusal with %q", args, got, want)
			}
		}
	})

	step(t, "the watcher may only read, and the service may do nothing", r.checkReadOnlyRights)

	installed := r.secrets()
	for _, feature := range features() {
		step(t, "write="+feature+" grants what it needs and no more", func() { r.checkFeature(feature) })
	}
	step(t, "write=all grants the sum", r.checkAllFeatures)
	step(t, "the alerts and the dashboard name real metrics", r.checkMetrics)

	step(t, "those upgrades kept every key, token and password", func() { r.expectChanged(installed) })

	step(t, "an upgrade renews only what is wrong or ageing", func() {
		// As helm, so that its next change is no conflict.
		secrets := r.Client.CoreV1().Secrets(r.namespace)
		secret, err := secrets.Get(t.Context(), "isoline-writer-tls", metav1.GetOptions{})
		harness.Must(t, err)
		aged, err := corev1ac.ExtractSecret(secret, "helm")
		harness.Must(t, err)
		aged.WithAnnotations(map[string]string{"isoline.dev/renew-after": "2020-01-01T00:00:00Z"})
		_, err = secrets.Apply(t.Context(), aged, metav1.ApplyOptions{FieldManager: "helm"})
		harness.Must(t, err)

		r.helm("upgrade", "--set=tls.hosts={isoline.example.com,192.0.2.7}")
		r.expectChanged(installed, "isoline-topology-tls", "isoline-writer-tls")
		files := r.secret("isoline-topology-tls")
		pair, err := tls.X509KeyPair(files["tls.crt"], files["tls.key"])
		harness.Must(t, err)
		harness.Must(t, pair.Leaf.VerifyHostname("192.0.2.7"))

		r.mount(r.pods["topology"])
		r.shows("nodes --tls-server-name isoline.example.com", "b1-r1-n1")
		r.start("writer")
		r.fresh("default")
	})

	step(t, "an upgrade takes rights away", func() { r.expectRights("writer", identify) })

	step(t, "a new install finds the authority and the database's password", func() {
		for _, component := range []string{"writer", "watcher", "topology"} {
			r.pods[component].Stop()
		}
		r.uninstall()
		r.helm("install")
		r.expectChanged(installed, "isoline-operator-tls", "isoline-readers", "isoline-topology-tls", "isoline-watcher-tls", "isoline-writer-tls")
		r.start("topology")
		r.shows("nodes", "b1-r1-n1")
	})
}

type secretSet map[string]map[string][]byte

func (r *release) secrets() secretSet {
	r.t.Helper()
	list, err := r.Client.CoreV1().Secrets(r.namespace).List(r.t.Context(), metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=isoline"})
	harness.Must(r.t, err)
	all := secretSet{}
	for _, secret := range list.Items {
		all[secret.Name] = secret.Data
	}
	return all
}

func (r *release) expectChanged(before secretSet, want ...string) {
	r.t.Helper()
	now := r.secrets()
	changed := slices.DeleteFunc(slices.Sorted(maps.Keys(before)), func(name string) bool { return cmp.Equal(before[name], now[name]) })
	if len(before) != 7 || !slices.Equal(changed, want) {
		r.t.Errorf("of %d Secrets, %v changed; want %v", len(before), changed, want)
	}
}
