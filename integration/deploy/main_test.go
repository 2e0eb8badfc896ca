// Package deploy tests the Helm chart. Real helm installs it on a real API server, and the
// tests stand in for the kubelet: they run each Deployment's process as its pod describes.
package deploy

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/test/checkout"
)

func TestMain(m *testing.M) {
	checkout.UseTools()
	harness.Main(m)
}

const (
	chart    = "../../deploy/chart"
	examples = "../../deploy/values/"
)

// helm runs helm with none of the developer's settings.
func helm(t *testing.T, kubeconfig string, args ...string) (string, error) {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), "helm", args...)
	cmd.Env = []string{"HOME=" + t.TempDir(), "KUBECONFIG=" + kubeconfig}
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	switch err := cmd.Run(); {
	case errors.Is(err, exec.ErrNotFound):
		t.Fatal("helm is not on PATH or in .cache/bin: run `make tools`")
	case err != nil || strings.Contains(stderr.String(), "PodSecurity"):
		return "", errors.Join(fmt.Errorf("helm %s: %s", strings.Join(args, " "), &stderr), err)
	}
	return stdout.String(), nil
}

// render returns the manifests of a release named isoline, with no cluster.
func render(t *testing.T, args ...string) string {
	t.Helper()
	// go test does not see what helm reads. This keeps it from caching the result.
	harness.Binary(t)
	manifests, err := helm(t, os.DevNull, append([]string{"template", "isoline", chart, "--namespace=isoline"}, args...)...)
	harness.Must(t, err)
	return manifests
}

// objectsOf decodes the manifests of one kind.
func objectsOf[T any](t *testing.T, kind, manifests string) (objects []T) {
	t.Helper()
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifests)); ; {
		var document runtime.RawExtension
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return objects
		}
		harness.Must(t, err)
		var head metav1.TypeMeta
		harness.Must(t, yaml.Unmarshal(document.Raw, &head))
		if head.Kind == kind {
			var object T
			harness.Must(t, yaml.Unmarshal(document.Raw, &object))
			objects = append(objects, object)
		}
	}
}

// release is a release named isoline, in a namespace that enforces the restricted Pod Security level.
type release struct {
	*sandbox.Sandbox
	t         *testing.T
	namespace string
	// hosts says where each HOST:PORT outside the release's Services is served.
	hosts map[string]string
	pods  map[string]*pod // by component
	// needed collects the rights that the features have been seen to need.
	needed []string
}

func newRelease(t *testing.T, sb *sandbox.Sandbox, namespace string) *release {
	t.Helper()
	harness.Must(t, sb.ApplyObjects(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name:   namespace,
		Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted", "pod-security.kubernetes.io/warn": "restricted"},
	}}))
	return &release{Sandbox: sb, t: t, namespace: namespace, hosts: map[string]string{}, pods: map[string]*pod{}}
}

// helm runs "install" or "upgrade".
func (r *release) helm(verb string, args ...string) {
	r.t.Helper()
	_, err := helm(r.t, r.Kubeconfig, append([]string{verb, "isoline", chart, "--namespace", r.namespace}, args...)...)
	harness.Must(r.t, err)
}

func (r *release) secret(name string) map[string][]byte {
	r.t.Helper()
	secret, err := r.Client.CoreV1().Secrets(r.namespace).Get(r.t.Context(), name, metav1.GetOptions{})
	harness.Must(r.t, err)
	return secret.Data
}

func (r *release) putSecret(name string, data map[string][]byte) {
	r.t.Helper()
	harness.Must(r.t, r.ApplyObjects(r.t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: r.namespace}, Data: data}))
}

// save writes a Secret's keys as files in dir.
func (r *release) save(name, dir string) string {
	r.t.Helper()
	writeFiles(r.t, dir, r.secret(name))
	return dir
}

func writeFiles(t *testing.T, dir string, files map[string][]byte) {
	t.Helper()
	harness.Must(t, os.MkdirAll(dir, 0o700))
	for name, data := range files {
		harness.Must(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
}

// ask runs a query with the chart's operator certificate, as through kubectl port-forward.
func (r *release) ask(args ...string) harness.Result {
	r.t.Helper()
	return r.pods["topology"].Query(append(slices.Clone(args), "--tls-dir", r.save("isoline-operator-tls", r.t.TempDir()))...)
}

// shows waits until a query prints each of the texts.
func (r *release) shows(query string, texts ...string) {
	r.t.Helper()
	harness.Eventually(r.t, func() error {
		result := r.ask(strings.Fields(query)...)
		for _, text := range texts {
			if !strings.Contains(result.Stdout, text) {
				return fmt.Errorf("isoline %s lacks %q:\n%s%s", query, text, result.Stdout, result.Stderr)
			}
		}
		return nil
	})
}

// fresh waits until every kind of the clusters has been listed, and both agents are connected.
func (r *release) fresh(clusters ...string) {
	r.t.Helper()
	for _, cluster := range clusters {
		harness.EventuallyEqual(r.t, "2 agents, stale 0", func() (string, error) {
			m := r.pods["topology"].Metrics()
			return fmt.Sprintf("%v agents, stale %v", m.Sum("isoline_cluster_agent_connected", "cluster="+cluster), m.Sum("isoline_cluster_stale", "cluster="+cluster)), nil
		})
	}
}

// step runs one part of a story. Unlike subtests, steps cannot be run apart, and a fatal error ends them all.
func step(t *testing.T, name string, run func()) {
	t.Helper()
	t.Log(name)
	run()
}
