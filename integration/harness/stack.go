package harness

import (
	"cmp"
	"slices"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/test/pgtest"
)

// The API users of a stack's watcher and writer, for [sandbox.Sandbox.Grant] and the audit log.
const (
	WatcherUser = "isoline-watcher"
	WriterUser  = "isoline-writer"
)

// StackOptions configures [NewStack]. The zero value is a read-only Isoline.
type StackOptions struct {
	// Cluster is the cluster's name, by default "test".
	Cluster string
	// Levels and Write are the watcher's --levels and the writer's --write.
	Levels []string
	Write  string
	// WatcherRules default to reading everything, and WriterRules to writing everything.
	WatcherRules, WriterRules []rbacv1.PolicyRule
	// These follow each process's own arguments.
	TopologyArgs, WatcherArgs, WriterArgs []string
	// Binary is [Command.Binary] for every process.
	Binary string
	// Env is given to every process.
	Env []string
	// DatabaseURL defaults to a new database.
	DatabaseURL string
	// Topology, if set, is a running service to join, as a fleet's second cluster does.
	Topology *Process
	// Direct leaves out the proxies, which a benchmark should not pay for.
	Direct bool
	// NoWait returns without waiting for the watcher and writer to be ready.
	NoWait bool
}

// Stack is Isoline's three processes, serving one sandbox.
type Stack struct {
	Sandbox                   *sandbox.Sandbox
	Cluster, DatabaseURL      string
	Topology, Watcher, Writer *Process
	// WatcherAPI and WriterAPI carry those processes' connections to the API server.
	WatcherAPI, WriterAPI *sandbox.Proxy

	t testing.TB
}

// NewStack starts Isoline on a sandbox and waits until each process is ready.
func NewStack(t testing.TB, sb *sandbox.Sandbox, opts StackOptions) *Stack {
	t.Helper()
	s := &Stack{Sandbox: sb, Cluster: cmp.Or(opts.Cluster, "test"), DatabaseURL: opts.DatabaseURL, Topology: opts.Topology, t: t}
	if s.Topology == nil {
		if s.DatabaseURL == "" {
			s.DatabaseURL = pgtest.URL(t)
		}
		s.Topology = Start(t, Command{Binary: opts.Binary, Args: append([]string{"topology", "--database-url", s.DatabaseURL}, opts.TopologyArgs...), Env: opts.Env})
	}
	s.Topology.WaitReady()

	agent := func(command, name string, rules []rbacv1.PolicyRule, args []string) (*Process, *sandbox.Proxy) {
		t.Helper()
		user, err := sb.Grant(t.Context(), name, rules...)
		Must(t, err)
		var proxy *sandbox.Proxy
		if !opts.Direct {
			proxy = NewProxy(t, sb.Address())
			user, err = sb.Via(proxy, name)
			Must(t, err)
		}
		own := []string{command, "--server", s.Topology.Address, "--cluster", s.Cluster, "--kubeconfig", user.Kubeconfig}
		return Start(t, Command{Binary: opts.Binary, Args: append(own, args...), Env: opts.Env}), proxy
	}
	if opts.WatcherRules == nil {
		opts.WatcherRules = []rbacv1.PolicyRule{sandbox.Rule(sandbox.Read, "*")}
	}
	if opts.WriterRules == nil {
		opts.WriterRules = []rbacv1.PolicyRule{sandbox.Rule(sandbox.ReadWrite, "*")}
	}
	if len(opts.Levels) > 0 {
		opts.WatcherArgs = slices.Concat([]string{"--levels", strings.Join(opts.Levels, ",")}, opts.WatcherArgs)
	}
	if opts.Write != "" {
		opts.WriterArgs = slices.Concat([]string{"--write", opts.Write}, opts.WriterArgs)
	}
	s.Watcher, s.WatcherAPI = agent("watcher", WatcherUser, opts.WatcherRules, opts.WatcherArgs)
	s.Writer, s.WriterAPI = agent("writer", WriterUser, opts.WriterRules, opts.WriterArgs)
	if !opts.NoWait {
		s.WaitReady()
	}
	return s
}

// WaitReady waits until all three processes are ready.
func (s *Stack) WaitReady() {
	s.t.Helper()
	s.Topology.WaitReady()
	s.Watcher.WaitReady()
	s.Writer.WaitReady()
}

// Query runs a command, such as "tree", against the stack's topology service.
func (s *Stack) Query(args ...string) Result {
	s.t.Helper()
	return s.Topology.Query(args...)
}

// Writes returns every write that the writer has tried; see [sandbox.Sandbox.Writes].
func (s *Stack) Writes() []sandbox.Request {
	s.t.Helper()
	writes, err := s.Sandbox.Writes(WriterUser)
	Must(s.t, err)
	return writes
}

// WritesSince returns the writes that the API server received after a time, in that order. It leaves
// out every write whose effect was seen before that time, though the audit log may list one later.
func (s *Stack) WritesSince(since time.Time) []sandbox.Request {
	s.t.Helper()
	writes := slices.DeleteFunc(s.Writes(), func(r sandbox.Request) bool { return !r.Received.After(since) })
	slices.SortStableFunc(writes, func(a, b sandbox.Request) int { return a.Received.Compare(b.Received) })
	return writes
}
