package sandbox

import (
	"context"
	"debug/buildinfo"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// WorkloadControllers is a value for [Options.Controllers] that runs the built-in kinds of
// workload, deletes what has lost its owner, and enforces ResourceQuotas.
var WorkloadControllers = []string{
	"job-controller", "cronjob-controller", "deployment-controller", "replicaset-controller", "statefulset-controller",
	"garbage-collector-controller", "resourcequota-controller",
}

// Operator is another project's controller manager, with its CRDs and webhooks. hack/tools
// builds the program. The manifests come from the Go module that it was built from.
type Operator struct {
	// name is the program's, and starts the names of its objects, as in the project's own install.
	name string
	// crds and webhooks are folders of the module.
	crds, webhooks string
	// patches is the folder with JSON patches for the webhook configurations, if there are any.
	patches string
	// converted lists the CRDs that have a conversion webhook.
	converted []string
	// ownCertificate is set if the program makes its certificate itself.
	ownCertificate bool
	// config is the part of its configuration file that the operators do not have in common.
	config string
}

// The operators for [Options.Operators].
var (
	JobSet = Operator{
		name: "jobset", crds: "config/components/crd/bases",
		webhooks: "config/components/webhook", patches: "config/components/webhook/patches",
		config: "apiVersion: config.jobset.x-k8s.io/v1alpha1",
	}
	LeaderWorkerSet = Operator{
		name: "lws", crds: "config/crd/bases", webhooks: "config/webhook", patches: "config/webhook",
		config: "apiVersion: config.lws.x-k8s.io/v1alpha1",
	}
	// Kueue manages Jobs and JobSets, so list it after JobSet.
	Kueue = Operator{
		name: "kueue", crds: "config/components/crd/bases", webhooks: "config/components/webhook",
		converted: []string{"clusterqueues", "cohorts", "localqueues", "multikueueclusters", "workloads"},
		// Given a certificate, it insists on another in /etc/kueue.
		ownCertificate: true,
		// The visibility server would listen on every interface.
		config: `apiVersion: config.kueue.x-k8s.io/v1beta2
namespace: kueue-system
featureGates: {VisibilityOnDemand: false}
integrations: {frameworks: [batch/job, jobset.x-k8s.io/jobset]}`,
	}
)

func (o Operator) namespace() string { return o.name + "-system" }

// source returns the folder of the module from which the program was built.
func (o Operator) source(ctx context.Context) (string, error) {
	program, err := exec.LookPath(o.name)
	if err != nil {
		return "", fmt.Errorf("%s is not on PATH or in .cache/bin: run `hack/tools %[1]s`", o.name)
	}
	info, err := buildinfo.ReadFile(program)
	if err != nil {
		return "", err
	}
	download := exec.CommandContext(ctx, "go", "mod", "download", "-json", info.Main.Path+"@"+info.Main.Version)
	download.Dir = os.TempDir() // Outside the checkout, so that its go.work.sum stays as it is.
	out, err := download.Output()
	var module struct{ Dir string }
	if err = errors.Join(err, json.Unmarshal(out, &module)); err != nil {
		return "", fmt.Errorf("%s: %w: %s", download, err, out)
	}
	return module.Dir, nil
}

func (s *Sandbox) startOperator(ctx context.Context, o Operator) error {
	source, err := o.source(ctx)
	if err != nil {
		return err
	}
	server, err := s.newWebhookServer(ctx, o)
	if err != nil {
		return err
	}
	if err := s.installOperatorCRDs(ctx, o, source, server); err != nil {
		return err
	}
	if err := server.register(ctx, source); err != nil {
		return err
	}
	user, err := s.identity(controlPlaneUser, s.Address(), superusers)
	if err != nil {
		return err
	}
	// The address "0" turns a listener off.
	config := fmt.Sprintf(`%s
kind: Configuration
webhook: {host: 127.0.0.1, port: %d, certDir: %q}
metrics: {bindAddress: "0"}
health: {healthProbeBindAddress: "0"}
leaderElection: {leaderElect: false}
internalCertManagement: {enable: %t}
clientConnection: {qps: 500, burst: 1000}
`, o.config, server.port, server.certDir, o.ownCertificate)
	file := s.path(o.name + ".yaml")
	if err := os.WriteFile(file, []byte(config), 0o600); err != nil {
		return err
	}
	p, err := s.run(ctx, o.name, []string{"--config=" + file, "--kubeconfig=" + user.Kubeconfig, "--zap-log-level=info"}, server.ready)
	if err != nil {
		return err
	}
	s.components = append(s.components, p)
	return nil
}

func (s *Sandbox) installOperatorCRDs(ctx context.Context, o Operator, source string, server *webhookServer) error {
	files, err := os.ReadDir(filepath.Join(source, o.crds))
	if err != nil {
		return err
	}
	return inParallel(files, func(file os.DirEntry) error {
		text, err := os.ReadFile(filepath.Join(source, o.crds, file.Name()))
		if err != nil {
			return err
		}
		c, err := parseCRD(file.Name(), text)
		if err != nil {
			return err
		}
		if slices.Contains(o.converted, c.Spec.Names.Plural) {
			conversion := map[string]any{"strategy": "Webhook", "webhook": map[string]any{
				"conversionReviewVersions": []any{"v1"},
				"clientConfig":             server.clientConfig("/convert"),
			}}
			if err := unstructured.SetNestedMap(c.object.Object, conversion, "spec", "conversion"); err != nil {
				return err
			}
		}
		return s.installCRD(ctx, c)
	})
}

// LoopbackService makes a Service lead the API server to 127.0.0.1, in place of any Service
// of that name. A webhook that names it is called at the port that the webhook states, and
// must have a certificate for NAME.NAMESPACE.svc, as in a cluster.
func (s *Sandbox) LoopbackService(ctx context.Context, namespace, name string) error {
	services := s.Client.CoreV1().Services(namespace)
	if err := services.Delete(ctx, name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	_, err := services.Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "127.0.0.1"},
	}, metav1.CreateOptions{})
	return err
}
