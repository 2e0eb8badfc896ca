package session

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/isoline-project/isoline/internal/rpc"
	"github.com/isoline-project/isoline/internal/test/await"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

type applySession = Session[pb.ApplyRequest, pb.ApplyResponse]

// lessor grants every session a lease, and renews it until told to fall silent. The tests of
// services/topology/agents run an Agent against the real service.
type lessor struct {
	pb.UnimplementedAgentServiceServer
	silent atomic.Bool
	// order makes it send one order after each welcome.
	order bool
	// goodbyes says of each stream that ended whether the agent closed it in good order,
	// which is what releases a writer's lease.
	goodbyes chan bool
}

const term = 4 * time.Second

func (l *lessor) Apply(stream pb.AgentService_ApplyServer) error {
	// Recv has the cause of a failed Send.
	send := func(lease *pb.Lease) {
		_ = stream.Send(&pb.ApplyResponse{Message: &pb.ApplyResponse_Lease{Lease: lease}})
	}
	for renewed := false; ; {
		request, err := stream.Recv()
		switch {
		case err != nil:
			select {
			case l.goodbyes <- errors.Is(err, io.EOF):
			default:
			}
			return nil
		case l.silent.Load():
		case request.GetHello() != nil:
			send(&pb.Lease{State: &pb.Lease_Welcome{Welcome: &pb.Welcome{}}})
		default:
			send(&pb.Lease{State: &pb.Lease_Renewal{Renewal: &pb.Renewal{Sent: request.GetHeartbeat().Sent, Term: durationpb.New(term)}}})
			if l.order && !renewed {
				_ = stream.Send(&pb.ApplyResponse{Message: &pb.ApplyResponse_Order{Order: &pb.Order{Id: 1}}})
			}
			renewed = true
		}
	}
}

// running is an agent whose Serve hands its session to the test, and then does what it was given.
type running struct {
	*lessor
	sessions chan *applySession
	stop     context.CancelFunc
	result   chan error
}

func run(t *testing.T, l *lessor, stopTimeout time.Duration, serve func(context.Context)) running {
	listener, err := rpc.Transport{}.Listen("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	l.goodbyes = make(chan bool, 1)
	server := grpc.NewServer()
	pb.RegisterAgentServiceServer(server, l)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)

	ctx, stop := context.WithCancel(t.Context())
	r := running{l, make(chan *applySession, 16), stop, make(chan error, 1)}
	agent := &Agent[pb.ApplyRequest, pb.ApplyResponse]{
		Config: Config{Servers: []string{listener.Addr().String()}, Cluster: "c"}, Log: slog.New(slog.DiscardHandler),
		Open: pb.AgentServiceClient.Apply, Lease: (*pb.ApplyResponse).GetLease, stopTimeout: stopTimeout,
		Hello: func(_ context.Context, h *pb.Hello) (*pb.ApplyRequest, error) {
			return &pb.ApplyRequest{Message: &pb.ApplyRequest_Hello{Hello: h}}, nil
		},
		Heartbeat: func(h *pb.Heartbeat) *pb.ApplyRequest {
			return &pb.ApplyRequest{Message: &pb.ApplyRequest_Heartbeat{Heartbeat: h}}
		},
		Serve: func(ctx context.Context, s *applySession) error {
			r.sessions <- s
			serve(ctx)
			return nil
		},
	}
	go func() { r.result <- agent.Run(ctx) }()
	return r
}

func (r running) held(t *testing.T) *applySession {
	t.Helper()
	s := await.Receive(t, "a session", r.sessions)
	await.True(t, "the lease", s.Held)
	return s
}

func (r running) wantFailure(t *testing.T, fragment string) {
	t.Helper()
	if err := await.Receive(t, "Run to return", r.result); err == nil || !strings.Contains(err.Error(), fragment) {
		t.Errorf("Run returned %v, want an error with %q", err, fragment)
	}
}

func TestTheLeaseIsReleasedOnlyOnceASlowServeHasReturned(t *testing.T) {
	t.Parallel()
	told, finish := make(chan struct{}), make(chan struct{})
	r := run(t, &lessor{}, 0, func(ctx context.Context) {
		<-ctx.Done()
		close(told)
		<-finish
	})
	s := r.held(t)
	r.stop()
	await.Receive(t, "Serve's context to end", told)
	if await.Receive(t, "the stream to end", r.goodbyes) {
		t.Error("the agent said goodbye while Serve was running")
	}
	close(finish)
	if err := await.Receive(t, "Run to return", r.result); err != nil || s.Held() {
		t.Errorf("Run returned %v, and Held is %t", err, s.Held())
	}
}

func TestAnAgentThatStopsSaysGoodbyeAndNoLongerHoldsTheLease(t *testing.T) {
	t.Parallel()
	r := run(t, &lessor{}, 0, func(ctx context.Context) { <-ctx.Done() })
	s := r.held(t)
	r.stop()
	if goodbye := await.Receive(t, "the stream to end", r.goodbyes); !goodbye || s.Held() {
		t.Errorf("goodbye is %t, and Held is %t", goodbye, s.Held())
	}
}

func TestAServeThatNeverReturnsLosesTheLeaseAndFailsTheAgent(t *testing.T) {
	t.Parallel()
	told := make(chan struct{})
	r := run(t, &lessor{}, time.Millisecond, func(ctx context.Context) {
		context.AfterFunc(ctx, func() { close(told) })
		<-t.Context().Done()
	})
	s := r.held(t)
	r.silent.Store(true)
	await.Receive(t, "Serve's context to end", told)
	if s.Held() {
		t.Error("the lease is held though it was not renewed")
	}
	r.wantFailure(t, "did not stop")
	if len(r.sessions) > 0 {
		t.Error("a second Serve ran beside the first")
	}
}

func TestAServeThatReadsNoMessagesIsGivenANewSession(t *testing.T) {
	t.Parallel()
	r := run(t, &lessor{order: true}, 0, func(ctx context.Context) { <-ctx.Done() })
	first := r.held(t)
	r.held(t)
	if first.Held() {
		t.Error("both sessions hold the lease")
	}
}

func TestAPanicInServeFailsTheAgentAndLeavesTheLeaseToRunOut(t *testing.T) {
	t.Parallel()
	now, contexts := make(chan struct{}), make(chan context.Context, 1)
	r := run(t, &lessor{}, 0, func(ctx context.Context) {
		contexts <- ctx
		<-now
		panic("a bug")
	})
	s := r.held(t)
	close(now)
	r.wantFailure(t, "a bug")
	if s.Held() || (<-contexts).Err() == nil {
		t.Error("goroutines that Serve started could go on acting")
	}
	if await.Receive(t, "the stream to end", r.goodbyes) {
		t.Error("the agent said goodbye")
	}
}
