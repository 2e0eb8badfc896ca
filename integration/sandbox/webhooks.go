package sandbox

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/isoline-project/isoline/internal/child"
)

// webhookServer is where one operator serves its webhooks.
type webhookServer struct {
	sandbox  *Sandbox
	operator Operator
	port     int
	certDir  string
	// ca signed the server's certificate. It is empty until the certificate is in certDir.
	ca    []byte
	paths []string
}

func (w *webhookServer) service() string { return w.operator.name + "-webhook-service" }
func (w *webhookServer) secret() string  { return w.operator.name + "-webhook-server-cert" }
func (w *webhookServer) host() string    { return w.service() + "." + w.operator.namespace() + ".svc" }

func (s *Sandbox) newWebhookServer(ctx context.Context, o Operator) (w *webhookServer, err error) {
	w = &webhookServer{sandbox: s, operator: o, certDir: s.path(o.name + "-certs")}
	if w.port, err = child.FreePort(); err != nil {
		return nil, err
	}
	if err := s.ApplyObjects(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: o.namespace()}}); err != nil {
		return nil, err
	}
	if err := errors.Join(s.LoopbackService(ctx, o.namespace(), w.service()), os.Mkdir(w.certDir, 0o700)); err != nil {
		return nil, err
	}
	if o.ownCertificate {
		return w, s.ApplyObjects(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: w.secret(), Namespace: o.namespace()}})
	}
	certPEM, keyPEM, err := s.ca.issue(w.host())
	if err != nil {
		return nil, err
	}
	return w, w.mount(s.ca.pem, certPEM, keyPEM)
}

// mount writes the certificate last, since the operator waits for that file.
func (w *webhookServer) mount(ca, certPEM, keyPEM []byte) error {
	w.ca = ca
	return errors.Join(
		os.WriteFile(filepath.Join(w.certDir, corev1.TLSPrivateKeyKey), keyPEM, 0o600),
		os.WriteFile(filepath.Join(w.certDir, corev1.TLSCertKey), certPEM, 0o600),
	)
}

func (w *webhookServer) clientConfig(path string) map[string]any {
	config := map[string]any{"service": map[string]any{
		"namespace": w.operator.namespace(), "name": w.service(), "port": int64(w.port), "path": path,
	}}
	if w.ca != nil {
		config["caBundle"] = base64.StdEncoding.EncodeToString(w.ca)
	}
	return config
}

// register installs the operator's webhook configurations, changed only to lead here.
func (w *webhookServer) register(ctx context.Context, source string) error {
	text, err := os.ReadFile(filepath.Join(source, w.operator.webhooks, "manifests.yaml"))
	if err != nil {
		return err
	}
	configurations, err := decode(string(text))
	if err != nil {
		return err
	}
	for _, c := range configurations {
		if w.operator.patches != "" {
			file := strings.TrimSuffix(c.GetName(), "webhook-configuration") + "patch.yaml"
			if err := applyJSONPatch(c, filepath.Join(source, w.operator.patches, file)); err != nil {
				return err
			}
		}
		c.SetName(w.operator.name + "-" + c.GetName())
		for _, each := range c.Object["webhooks"].([]any) {
			webhook := each.(map[string]any)
			path, _, _ := unstructured.NestedString(webhook, "clientConfig", "service", "path")
			webhook["clientConfig"] = w.clientConfig(path)
			w.paths = append(w.paths, path)
		}
		if err := w.sandbox.apply(ctx, c, false); err != nil {
			return err
		}
	}
	return nil
}

func applyJSONPatch(object *unstructured.Unstructured, file string) error {
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	var patch jsonpatch.Patch
	if err := yaml.Unmarshal(text, &patch); err != nil {
		return fmt.Errorf("read %s: %w", file, err)
	}
	document, err := object.MarshalJSON()
	if err != nil {
		return err
	}
	if document, err = patch.Apply(document); err != nil {
		return fmt.Errorf("apply %s: %w", file, err)
	}
	return object.UnmarshalJSON(document)
}

// ready succeeds once every webhook is served. Meanwhile it does the kubelet's part for an
// operator that makes its own certificate, by mounting its Secret.
func (w *webhookServer) ready(ctx context.Context) error {
	if w.ca == nil {
		secret, err := w.sandbox.Client.CoreV1().Secrets(w.operator.namespace()).Get(ctx, w.secret(), metav1.GetOptions{})
		if err != nil {
			return err
		}
		if len(secret.Data[corev1.TLSCertKey]) == 0 {
			return errors.New("it has made no certificate")
		}
		if err := w.mount(secret.Data["ca.crt"], secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey]); err != nil {
			return err
		}
	}
	client, err := rest.HTTPClientFor(&rest.Config{TLSClientConfig: rest.TLSClientConfig{CAData: w.ca, ServerName: w.host()}})
	if err != nil {
		return err
	}
	for _, path := range w.paths {
		request, err := http.NewRequestWithContext(ctx, http.MethodHead, "https://"+child.Loopback(w.port)+path, nil)
		if err != nil {
			return err
		}
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		_ = response.Body.Close()
		if response.StatusCode == http.StatusNotFound {
			return fmt.Errorf("%s is not served", path)
		}
	}
	return nil
}
