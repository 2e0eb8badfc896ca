// Package agents serves the streams of watchers and writers.
package agents

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/isoline-project/isoline/internal/panics"
	"github.com/isoline-project/isoline/internal/telemetry"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/follow"
	"github.com/isoline-project/isoline/services/topology/store"
)

const (
	standbyInterval = 500 * time.Millisecond
	releaseTimeout  = time.Second
	// A writer that starts beside its cluster's first watcher waits this long for it. The
	// wait is silent, so it must end before the agent takes the replica for hung.
	watcherWait     = 3 * time.Second
	watcherInterval = 50 * time.Millisecond
)

// Server implements the AgentService.
type Server struct {
	pb.UnimplementedAgentServiceServer
	// OnOutcome, if set before the server is used, is called with each intent that a writer has answered.
	OnOutcome func(cluster string, intent *pb.Intent, outcome *pb.Outcome)

	store    *store.Store
	replica  *follow.Replica
	tel      telemetry.Telemetry
	stopping <-chan struct{}

	deltas        *prometheus.CounterVec
	commitSeconds prometheus.Histogram
	outcomes      *prometheus.CounterVec
}

// NewServer returns a server whose sessions end when stopping closes.
func NewServer(s *store.Store, r *follow.Replica, tel telemetry.Telemetry, stopping <-chan struct{}) *Server {
	metrics := tel.Factory()
	return &Server{
		store: s, replica: r, tel: tel, stopping: stopping,
		deltas: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "isoline_ingest_deltas_total", Help: "Deltas that changed a stored fact.",
		}, []string{"cluster"}),
		commitSeconds: metrics.NewHistogram(prometheus.HistogramOpts{
			Name: "isoline_ingest_commit_duration_seconds", Help: "Time to commit a watcher's batch.",
			Buckets: prometheus.ExponentialBuckets(0.0005, 4, 8),
		}),
		outcomes: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "isoline_outcomes_total", Help: "Intents that a writer has answered.",
		}, []string{"cluster", "feature", "result"}),
	}
}

// request is a message from either kind of agent.
type request interface {
	GetHello() *pb.Hello
	GetHeartbeat() *pb.Heartbeat
}

// session is one agent's stream. It ends at the first error of any of its parts.
type session[R request] struct {
	*Server
	role      store.Role
	recv      func() (R, error)
	sendLease func(*pb.Lease) error

	hello *pb.Hello
	grant store.Grant
	// work delivers the messages that are not heartbeats.
	work chan R
}

var (
	errGoodbye  = errors.New("the agent closed its session")
	errStopping = status.Error(codes.Unavailable, "the service is shutting down")
	errSilent   = status.Error(codes.DeadlineExceeded, "no heartbeat within the lease's term")
)

// run takes the lease, calls serve, and keeps the lease renewed until something ends.
// It does not wait for goroutines that are blocked on the stream: returning frees them.
func (s *session[R]) run(ctx context.Context, serve func(context.Context) error) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	hello, heartbeats := make(chan *pb.Hello, 1), make(chan *pb.Heartbeat, 1)
	start := func(part func() error) { go func() { end(s.recovering(part)) }() }
	start(func() error { return s.receive(ctx, hello, heartbeats) })
	go func() {
		select {
		case <-s.stopping:
			end(errStopping)
		case <-ctx.Done():
		}
	}()

	select {
	case s.hello = <-hello:
	case <-time.After(store.LeaseTerm):
		return errSilent
	case <-ctx.Done():
		return ended(ctx)
	}
	if err := s.replica.Ready(); err != nil {
		return err
	}
	log := s.tel.Log.With("cluster", s.hello.Cluster, "role", s.role, "instance", s.hello.Instance)
	if err := s.acquire(ctx); err != nil {
		if errors.Is(err, store.ErrWrongCluster) {
			log.Error("refused a session", "error", err)
		}
		end(err)
		return ended(ctx)
	}
	log.Info("session opened", "resumed", s.grant.Resumed)
	startServing := func() { start(func() error { return serve(ctx) }) }
	start(func() error { return s.renew(ctx, heartbeats, startServing) })
	<-ctx.Done()

	// A watcher can do nothing without its stream. A writer that did not say goodbye
	// may still be writing, so its lease must run out.
	cause := context.Cause(ctx)
	if s.role == store.Watcher || errors.Is(cause, errGoodbye) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
		defer cancel()
		if err := s.store.Release(ctx, s.grant.Lease); err != nil {
			log.Warn("the lease is left to run out", "error", err)
		}
	}
	log.Info("session closed", "cause", cause)
	return ended(ctx)
}

// recovering runs one goroutine's part of a session, and turns a panic into an error that ends only
// that session. The gRPC server recovers panics only in the handler's own goroutine.
func (s *Server) recovering(part func() error) error {
	err := panics.Catch(part)
	if panics.Is(err) {
		s.tel.Log.Error("a session panicked", "error", err)
		return status.Error(codes.Internal, "internal error; see the service's log")
	}
	return err
}

func ended(ctx context.Context) error {
	if err := context.Cause(ctx); !errors.Is(err, errGoodbye) {
		return err
	}
	return nil
}

func (s *session[R]) receive(ctx context.Context, hello chan<- *pb.Hello, heartbeats chan<- *pb.Heartbeat) error {
	for first := true; ; first = false {
		message, err := s.recv()
		switch {
		case errors.Is(err, io.EOF):
			return errGoodbye
		case err != nil:
			return err
		case first != (message.GetHello() != nil):
			return status.Error(codes.InvalidArgument, "a session opens with hello, and has only one")
		case first:
			hello <- message.GetHello()
		case message.GetHeartbeat() != nil:
			select {
			case heartbeats <- message.GetHeartbeat():
			default: // one is waiting already
			}
		default:
			select {
			case s.work <- message:
			case <-ctx.Done():
				return nil
			}
		}
	}
}

// acquire stands by until it has the lease.
func (s *session[R]) acquire(ctx context.Context) (err error) {
	for start := time.Now(); ; {
		delay := standbyInterval
		switch s.grant, err = s.store.Acquire(ctx, s.role, s.hello); {
		case errors.Is(err, store.ErrNoCluster) && time.Since(start) < watcherWait:
			delay = watcherInterval
		case err != nil || s.grant.Lease != nil:
			return err
		default:
			if err := s.sendLease(&pb.Lease{State: &pb.Lease_Standby{Standby: &pb.Standby{Holder: s.grant.Holder}}}); err != nil {
				return err
			}
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(delay):
		}
	}
}

// renew welcomes the agent and answers its heartbeats. It calls start after the first
// renewal, from which a writer knows how long it may write.
func (s *session[R]) renew(ctx context.Context, heartbeats <-chan *pb.Heartbeat, start func()) error {
	if err := s.sendLease(&pb.Lease{State: &pb.Lease_Welcome{Welcome: &pb.Welcome{Resumed: s.grant.Resumed}}}); err != nil {
		return err
	}
	for start = sync.OnceFunc(start); ; start() {
		var beat *pb.Heartbeat
		select {
		case beat = <-heartbeats:
		case <-time.After(store.LeaseTerm):
			return errSilent
		case <-ctx.Done():
			return nil
		}
		limited, cancel := context.WithTimeout(ctx, store.LeaseTerm)
		err := s.store.Renew(limited, s.grant.Lease)
		cancel()
		if err != nil {
			return err
		}
		renewal := &pb.Renewal{Sent: beat.Sent, Term: durationpb.New(store.LeaseTerm)}
		if err := s.sendLease(&pb.Lease{State: &pb.Lease_Renewal{Renewal: renewal}}); err != nil {
			return err
		}
	}
}
