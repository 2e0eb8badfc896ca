// Package sandbox runs a real Kubernetes control plane on loopback: etcd in this process,
// and kube-apiserver, kube-controller-manager and kube-scheduler as its children.
//
// Sandboxes share nothing, so several can run at once. There are no real nodes: see
// [Fleet] and [Sandbox.StartKubelet]. Methods that stop or start a component must not be
// called concurrently; the rest may be.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/isoline-project/isoline/internal/child"
	"github.com/isoline-project/isoline/internal/test/checkout"
)

// Options configures [Start]. The zero value runs etcd and the API server alone.
type Options struct {
	// CRDs are installed before Start returns; see [Sandbox.InstallCRDs].
	CRDs []string
	// Controllers, if any, run in kube-controller-manager. They are spelled as for its
	// --controllers flag: "*", or names such as "replicaset-controller".
	Controllers []string
	// Operators, such as [JobSet], start in this order. They need [WorkloadControllers] to make pods.
	Operators []Operator
	// Scheduler runs kube-scheduler.
	Scheduler bool
	// SchedulerConfig is YAML with further top-level fields of a KubeSchedulerConfiguration,
	// such as "profiles". It implies Scheduler.
	SchedulerConfig string
	// APIServerFlags follow the sandbox's own flags.
	APIServerFlags []string
	// FeatureGates are turned on in every component.
	FeatureGates []string
	// Durable makes etcd sync each write to disk, as it does in production.
	Durable bool
}

// Sandbox is a running control plane.
type Sandbox struct {
	// User is the administrator, named [Admin].
	User
	// Client and Dynamic act as the administrator, with no rate limit.
	Client  kubernetes.Interface
	Dynamic dynamic.Interface

	opts                        Options
	dir                         string
	ca                          *authority
	apiPort, etcdPort, peerPort int
	etcd                        *embed.Etcd
	apiServer                   *child.Process
	components                  []*child.Process
	ports                       map[string]int // of the components
	unready                     atomic.Pointer[func(*corev1.Pod) bool]

	// lifetime ends at Stop, which then waits for background.
	lifetime   context.Context
	end        context.CancelFunc
	background sync.WaitGroup
}

// Admin is the user name of the sandbox's own clients.
const Admin = "sandbox-admin"

// Start returns once every component is ready. ctx bounds only the start: the caller must
// call Stop.
func Start(ctx context.Context, opts Options) (*Sandbox, error) {
	checkout.UseTools()
	s := &Sandbox{opts: opts, ports: map[string]int{}}
	s.lifetime, s.end = context.WithCancel(context.WithoutCancel(ctx))
	if err := s.start(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("start sandbox: %w", err), s.Stop())
	}
	return s, nil
}

func (s *Sandbox) start(ctx context.Context) (err error) {
	if s.dir, err = os.MkdirTemp("", "isoline-sandbox-"); err != nil {
		return err
	}
	for _, port := range []*int{&s.apiPort, &s.etcdPort, &s.peerPort} {
		if *port, err = child.FreePort(); err != nil {
			return err
		}
	}
	if err := s.writeServerFiles(); err != nil {
		return err
	}
	if s.User, err = s.identity(Admin, s.Address(), superusers); err != nil {
		return err
	}
	if s.Client, err = kubernetes.NewForConfig(s.Config); err != nil {
		return err
	}
	if s.Dynamic, err = dynamic.NewForConfig(s.Config); err != nil {
		return err
	}
	if err := s.startEtcd(ctx); err != nil {
		return err
	}
	if err := s.StartAPIServer(ctx); err != nil {
		return err
	}
	if err := s.InstallCRDs(ctx, s.opts.CRDs...); err != nil {
		return err
	}
	// These come first, so that the garbage collector knows their kinds from its start.
	for _, o := range s.opts.Operators {
		if err := s.startOperator(ctx, o); err != nil {
			return fmt.Errorf("start %s: %w", o.name, err)
		}
	}
	return s.startComponents(ctx)
}

// Stop ends every component and removes the sandbox's files. It may be called again.
func (s *Sandbox) Stop() error {
	s.end()
	s.background.Wait()
	s.stopComponents()
	s.StopAPIServer()
	s.stopEtcd()
	return os.RemoveAll(s.dir)
}

// Address is the API server's host and port, which never change.
func (s *Sandbox) Address() string { return child.Loopback(s.apiPort) }

// Log returns the last lines that a component, such as "kube-scheduler", has logged.
func (s *Sandbox) Log(component string, lines int) string {
	return child.Tail(s.path(component+".log"), lines)
}

func (s *Sandbox) path(name string) string { return filepath.Join(s.dir, name) }

// poll calls try until it succeeds. After two minutes, or when ctx ends, it gives up with
// the last failure.
func poll(ctx context.Context, what string, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	var last error
	for {
		err := try(ctx)
		if err == nil {
			return nil
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait for %s: %w (last: %w)", what, context.Cause(ctx), last)
		case <-time.After(50 * time.Millisecond):
		}
	}
}
