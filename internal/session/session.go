// Package session is the agent's side of the AgentService: it finds a replica,
// waits for the lease, keeps it renewed, and starts again when that fails.
package session

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/isoline-project/isoline/internal/panics"
	"github.com/isoline-project/isoline/internal/rpc"
	"github.com/isoline-project/isoline/internal/version"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const (
	heartbeatInterval = time.Second
	// silenceLimit is how long a replica may be silent before there is a renewal to go by.
	silenceLimit = 5 * time.Second
	// margin is how long before the end of its lease an agent gives up.
	margin         = time.Second
	goodbyeTimeout = time.Second
	retryDelay     = 200 * time.Millisecond
	// defaultStopTimeout is far more than a starved process needs, and less than a pod's grace period.
	defaultStopTimeout = 20 * time.Second
)

var errSilent = errors.New("the topology service stopped answering")

// Config says where an agent connects, and for which cluster.
type Config struct {
	// Servers are addresses of the topology service, tried in turn.
	Servers   []string
	Transport rpc.Transport
	Cluster   string
}

// Agent runs one role's sessions, one after another.
type Agent[Req, Resp any] struct {
	Config
	Log *slog.Logger

	// Open starts the role's stream.
	Open func(pb.AgentServiceClient, context.Context, ...grpc.CallOption) (grpc.BidiStreamingClient[Req, Resp], error)
	// Hello completes a session's first message.
	Hello     func(context.Context, *pb.Hello) (*Req, error)
	Heartbeat func(*pb.Heartbeat) *Req
	Lease     func(*Resp) *pb.Lease
	// Serve is called once the lease is held. It must return soon after its context
	// ends, and by then have stopped acting on the lease. If it panics or does not return,
	// Run fails. The lease is then not released but left to run out, and Held is false.
	Serve func(context.Context, *Session[Req, Resp]) error

	state atomic.Int32
	// stopTimeout is how long Serve may take to return; defaultStopTimeout if zero.
	stopTimeout time.Duration
}

// State is how far an agent has got.
type State int32

// The states of an agent.
const (
	Disconnected State = iota
	Standby
	Active
)

// State returns the agent's present state.
func (a *Agent[Req, Resp]) State() State { return State(a.state.Load()) }

// Session is a stream whose lease is held.
type Session[Req, Resp any] struct {
	Resumed bool
	// Messages delivers all that is not about the lease.
	Messages chan *Resp

	stream  grpc.BidiStreamingClient[Req, Resp]
	sending sync.Mutex
	opened  time.Time
	// held is how long after opened the lease is certain to last.
	held atomic.Int64
	// over is set before the lease is given up.
	over atomic.Bool
}

// Send sends a message. A failure ends the session, which then has the true cause.
func (s *Session[Req, Resp]) Send(message *Req) {
	s.sending.Lock()
	defer s.sending.Unlock()
	_ = s.stream.Send(message)
}

// Held reports whether no other session can have the lease now. It needs no
// agreement between clocks, and is false after a freeze that outlasted the lease.
func (s *Session[Req, Resp]) Held() bool { return !s.over.Load() && time.Now().Before(s.HeldUntil()) }

// HeldUntil is when Held turns false, unless the lease is renewed or the session ends first.
func (s *Session[Req, Resp]) HeldUntil() time.Time { return s.opened.Add(time.Duration(s.held.Load())) }

// Fatal marks an error from Hello or Serve as one that trying again cannot fix.
func Fatal(err error) error { return fatalError{err} }

type fatalError struct{ error }

func (e fatalError) Unwrap() error { return e.error }

// Run returns nil when ctx ends, and an error only if the agent is refused for good or
// Serve has failed in a way that calls for a new process.
func (a *Agent[Req, Resp]) Run(ctx context.Context) error {
	host, _ := os.Hostname()
	instance := host + "-" + strings.ToLower(rand.Text()[:8])
	var reported string
	for attempt, failures := 0, 0; ctx.Err() == nil; attempt++ {
		server := a.Servers[attempt%len(a.Servers)]
		started := time.Now()
		err := a.session(ctx, server, &pb.Hello{Cluster: a.Cluster, Instance: instance, Version: version.String()})
		if State(a.state.Swap(int32(Disconnected))) == Active && time.Since(started) > silenceLimit {
			failures, reported = 0, ""
		}
		_, fatal := errors.AsType[fatalError](err)
		switch code := status.Code(err); {
		case ctx.Err() != nil: // told to stop, so the error is expected
		case fatal:
			return err
		case code == codes.FailedPrecondition || code == codes.InvalidArgument || code == codes.PermissionDenied:
			return fmt.Errorf("%s refused the session: %s", server, status.Convert(err).Message())
		case err.Error() != reported:
			reported = err.Error()
			a.Log.Warn("no session; retrying", "server", server, "error", err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(wait.Jitter(retryDelay*time.Duration(min(failures, 5)), 0.5)):
			failures++
		}
	}
	return nil
}

// session dials again, so that a load balancer can pick another replica. It always returns an error.
func (a *Agent[Req, Resp]) session(parent context.Context, server string, hello *pb.Hello) error {
	first, err := a.Hello(parent, hello)
	if err != nil {
		return err
	}
	conn, err := a.Transport.Dial(server)
	if err != nil {
		return Fatal(err)
	}
	defer conn.Close()

	// The stream outlives parent for long enough to say goodbye.
	streaming, hangUp := context.WithCancelCause(context.WithoutCancel(parent))
	defer hangUp(nil)
	ctx, end := context.WithCancelCause(streaming)
	defer end(nil)
	defer context.AfterFunc(parent, func() {
		end(parent.Err())
		time.AfterFunc(goodbyeTimeout, func() { hangUp(nil) })
	})()
	watchdog := time.AfterFunc(silenceLimit, func() { hangUp(errSilent) })
	defer watchdog.Stop()

	s := &Session[Req, Resp]{Messages: make(chan *Resp), opened: time.Now()}
	if s.stream, err = a.Open(pb.NewAgentServiceClient(conn), streaming); err != nil {
		return err
	}
	s.Send(first)
	welcomed := make(chan struct{})
	go func() { hangUp(a.receive(ctx, s, watchdog, sync.OnceFunc(func() { close(welcomed) }))) }()

	select {
	case <-ctx.Done():
	case <-welcomed:
		a.state.Store(int32(Active))
		a.Log.Info("session opened", "server", server)
		go a.beat(ctx, s)
		err := a.serve(ctx, s, end)
		s.over.Store(true)
		if err != nil {
			return Fatal(err) // with no goodbye, as goroutines of Serve may still be acting
		}
	}
	end(errors.New("the session ended"))

	watchdog.Reset(goodbyeTimeout)
	s.sending.Lock()
	_ = s.stream.CloseSend()
	s.sending.Unlock()
	<-streaming.Done()
	return context.Cause(ctx)
}

// serve calls Serve, and ends the session with any error that it returns. It fails only if
// Serve panics, or has not returned long after ctx ended.
func (a *Agent[Req, Resp]) serve(ctx context.Context, s *Session[Req, Resp], end context.CancelCauseFunc) error {
	done := make(chan error, 1)
	go func() {
		done <- panics.Catch(func() error {
			if err := a.Serve(ctx, s); err != nil {
				end(err)
			}
			return nil
		})
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	timeout := cmp.Or(a.stopTimeout, defaultStopTimeout)
	select {
	case err := <-done:
		return err
	case <-time.After(timeout):
		return fmt.Errorf("the agent did not stop within %s of its session's end", timeout)
	}
}

func (a *Agent[Req, Resp]) receive(ctx context.Context, s *Session[Req, Resp], watchdog *time.Timer, welcome func()) error {
	for {
		message, err := s.stream.Recv()
		if err != nil {
			return err
		}
		switch state := a.Lease(message).GetState().(type) {
		case *pb.Lease_Standby:
			watchdog.Reset(silenceLimit)
			if a.state.CompareAndSwap(int32(Disconnected), int32(Standby)) {
				a.Log.Info("standing by", "holder", state.Standby.Holder)
			}
		case *pb.Lease_Welcome:
			watchdog.Reset(silenceLimit)
			s.Resumed = state.Welcome.Resumed
			welcome()
		case *pb.Lease_Renewal:
			held := state.Renewal.Sent.AsDuration() + state.Renewal.Term.AsDuration() - margin
			s.held.Store(int64(held))
			watchdog.Reset(held - time.Since(s.opened))
		default:
			select {
			case s.Messages <- message:
			case <-ctx.Done():
			}
		}
	}
}

func (a *Agent[Req, Resp]) beat(ctx context.Context, s *Session[Req, Resp]) {
	wait.UntilWithContext(ctx, func(context.Context) {
		s.Send(a.Heartbeat(&pb.Heartbeat{Sent: durationpb.New(time.Since(s.opened))}))
	}, heartbeatInterval)
}
