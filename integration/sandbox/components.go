package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/isoline-project/isoline/internal/child"
)

// StartAPIServer starts a stopped API server at its old address, and waits until it is ready.
func (s *Sandbox) StartAPIServer(ctx context.Context) (err error) {
	if s.apiServer != nil {
		return errors.New("the API server is already running")
	}
	flags := append(s.servingFlags(s.apiPort),
		"--etcd-servers=http://"+child.Loopback(s.etcdPort),
		"--advertise-address=127.0.0.1",
		"--endpoint-reconciler-type=none",
		"--service-cluster-ip-range=10.96.0.0/16",
		"--client-ca-file="+s.path(caFile),
		"--authorization-mode=RBAC",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file="+s.path(keyFile),
		"--service-account-signing-key-file="+s.path(keyFile),
		"--allow-privileged",
		// Each of these leaves objects waiting for a controller that may not be running.
		"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection",
		"--audit-policy-file="+s.path(auditPolicyFile),
		"--audit-log-path="+s.path(auditLogFile),
		"--audit-log-maxsize=100000",
	)
	s.apiServer, err = s.run(ctx, "kube-apiserver", append(flags, s.opts.APIServerFlags...), func(ctx context.Context) error {
		if err := s.get(ctx, s.apiPort, "/readyz"); err != nil {
			return err
		}
		for _, name := range []string{metav1.NamespaceSystem, metav1.NamespaceDefault, corev1.NamespaceNodeLease} {
			if _, err := s.Client.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{}); err != nil {
				return err
			}
		}
		return nil
	})
	return err
}

// StopAPIServer kills the API server. Its data stays in etcd.
func (s *Sandbox) StopAPIServer() {
	if s.apiServer != nil {
		s.apiServer.Kill()
		s.apiServer = nil
	}
}

// RestartAPIServer breaks every watch and empties the watch cache.
func (s *Sandbox) RestartAPIServer(ctx context.Context) error {
	s.StopAPIServer()
	return s.StartAPIServer(ctx)
}

func (s *Sandbox) startComponents(ctx context.Context) error {
	if len(s.opts.Controllers) == 0 && !s.opts.Scheduler && s.opts.SchedulerConfig == "" {
		return nil
	}
	user, err := s.identity(controlPlaneUser, s.Address(), superusers)
	if err != nil {
		return err
	}
	if len(s.opts.Controllers) > 0 {
		err := s.startComponent(ctx, "kube-controller-manager", "/healthz",
			"--kubeconfig="+user.Kubeconfig,
			"--controllers="+strings.Join(s.opts.Controllers, ","),
			"--service-account-private-key-file="+s.path(keyFile),
			"--root-ca-file="+s.path(caFile),
			"--flex-volume-plugin-dir="+s.path("flex"),
			"--kube-api-qps=500", "--kube-api-burst=1000")
		if err != nil {
			return err
		}
	}
	if !s.opts.Scheduler && s.opts.SchedulerConfig == "" {
		return nil
	}
	config := fmt.Sprintf(`apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {kubeconfig: %q, qps: 500, burst: 1000}
%s`, user.Kubeconfig, s.opts.SchedulerConfig)
	if err := os.WriteFile(s.path("scheduler.yaml"), []byte(config), 0o600); err != nil {
		return err
	}
	return s.startComponent(ctx, "kube-scheduler", "/readyz", "--config="+s.path("scheduler.yaml"),
		"--authorization-always-allow-paths=/readyz,/metrics")
}

// SchedulerMetrics returns kube-scheduler's metrics, in Prometheus's text format.
func (s *Sandbox) SchedulerMetrics(ctx context.Context) ([]byte, error) {
	return s.read(ctx, s.ports["kube-scheduler"], "/metrics")
}

func (s *Sandbox) startComponent(ctx context.Context, name, probe string, flags ...string) error {
	port, err := child.FreePort()
	if err != nil {
		return err
	}
	flags = append(append(flags, "--leader-elect=false"), s.servingFlags(port)...)
	p, err := s.run(ctx, name, flags, func(ctx context.Context) error { return s.get(ctx, port, probe) })
	if err != nil {
		return err
	}
	s.components, s.ports[name] = append(s.components, p), port
	return nil
}

func (s *Sandbox) stopComponents() {
	for _, p := range s.components {
		p.Kill()
	}
	s.components = nil
}

func (s *Sandbox) servingFlags(port int) []string {
	flags := []string{
		"--bind-address=127.0.0.1", "--secure-port=" + strconv.Itoa(port),
		"--tls-cert-file=" + s.path(certFile), "--tls-private-key-file=" + s.path(keyFile),
	}
	for _, gate := range s.opts.FeatureGates {
		flags = append(flags, "--feature-gates="+gate+"=true")
	}
	return flags
}

// get succeeds if the component on a port answers path with 200.
func (s *Sandbox) get(ctx context.Context, port int, path string) error {
	_, err := s.read(ctx, port, path)
	return err
}

func (s *Sandbox) read(ctx context.Context, port int, path string) ([]byte, error) {
	config := rest.CopyConfig(s.Config)
	config.Host = "https://" + child.Loopback(port)
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return client.RESTClient().Get().AbsPath(path).MaxRetries(0).DoRaw(ctx)
}

// run starts a program and waits until ready succeeds.
func (s *Sandbox) run(ctx context.Context, name string, flags []string, ready func(context.Context) error) (*child.Process, error) {
	log, err := os.OpenFile(s.path(name+".log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	cmd := exec.Command(name, flags...)
	cmd.Stdout, cmd.Stderr = log, log
	// A bare environment keeps a component from finding a real cluster. Rarer garbage
	// collection shortens its start, but with 150,000 pods it would take over 20 GiB.
	cmd.Env = []string{"GOGC=300", "GOMEMLIMIT=12GiB"}
	p, err := child.Start(cmd, syscall.SIGKILL)
	if errors.Is(err, exec.ErrNotFound) {
		return nil, fmt.Errorf("%s is not on PATH or in .cache/bin: run `make tools`", name)
	} else if err != nil {
		return nil, err
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		select {
		case <-p.Done():
			cancel(errors.Join(errors.New("it exited"), p.Wait()))
		case <-ctx.Done():
		}
	}()
	if err := poll(ctx, name, ready); err != nil {
		p.Kill()
		return nil, fmt.Errorf("%w\n%s", err, s.Log(name, 15))
	}
	return p, nil
}
