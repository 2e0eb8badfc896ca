package agents

import (
	"context"
	"fmt"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	otelcodes "go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/rpc"
	"github.com/isoline-project/isoline/internal/telemetry"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/dispatch"
	"github.com/isoline-project/isoline/services/topology/follow"
	"github.com/isoline-project/isoline/services/topology/plan"
	"github.com/isoline-project/isoline/services/topology/store"
)

// maxUnrecorded bounds the outcomes that wait for the database. When it is reached, dispatch waits too.
const maxUnrecorded = 1024

// Apply implements the AgentService.
func (s *Server) Apply(stream pb.AgentService_ApplyServer) error {
	send := rpc.Serialized(stream.Send)
	session := &session[*pb.ApplyRequest]{
		Server: s, role: store.Writer, recv: stream.Recv, work: make(chan *pb.ApplyRequest, maxUnrecorded),
		sendLease: func(l *pb.Lease) error {
			return send(&pb.ApplyResponse{Message: &pb.ApplyResponse_Lease{Lease: l}})
		},
	}
	return session.run(stream.Context(), func(ctx context.Context) error {
		// Catch up first with all that the writer before this one saw.
		cluster, err := s.replica.Await(ctx, session.hello.Cluster, session.grant.Revision)
		if err != nil {
			return err
		}
		features := slices.Compact(slices.Sorted(slices.Values(session.hello.Features)))
		defer cluster.Serve(&follow.Writer{Lease: session.grant.Lease, Features: features})()

		a := &applier{
			session: session, cluster: cluster, send: send,
			dispatcher: dispatch.New(features, max(int(session.hello.Concurrency), 1)),
			spans:      map[uint64]trace.Span{},
			unrecorded: make(chan record, maxUnrecorded),
		}
		group, ctx := errgroup.WithContext(ctx)
		for _, part := range []func(context.Context) error{a.dispatch, a.record} {
			group.Go(func() error { return s.recovering(func() error { return part(ctx) }) })
		}
		return group.Wait()
	})
}

// applier connects a dispatcher to a writer's stream and to the log.
type applier struct {
	*session[*pb.ApplyRequest]
	cluster    *follow.Cluster
	dispatcher *dispatch.Dispatcher
	send       func(*pb.ApplyResponse) error
	spans      map[uint64]trace.Span // by order
	unrecorded chan record
}

type record struct {
	write       *pb.Write
	deltas      []*pb.Delta
	traceparent string
}

func (a *applier) dispatch(ctx context.Context) error {
	defer func() {
		for _, span := range a.spans {
			telemetry.End(span, context.Canceled)
		}
	}()
	for {
		v, changed := a.cluster.View()
		if v.UID != a.hello.ClusterUid && v.UID != "" { // the name was forgotten and given to another
			return store.ErrLeaseLost
		}
		pass := a.dispatcher.Next(v, time.Now())
		a.enqueue(ctx, record{deltas: pass.Records})
		for _, order := range pass.Orders {
			message := a.begin(ctx, order)
			var err error
			if refusal := checkSendable(order); refusal != nil {
				err = a.report(ctx, &pb.Report{Id: order.ID, Outcome: refusal})
				pass.Wake = time.Now() // its place in the window is free again
			} else {
				err = a.send(message)
			}
			if err != nil {
				return err
			}
		}

		var wake <-chan time.Time
		if !pass.Wake.IsZero() {
			wake = time.After(time.Until(pass.Wake))
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-a.cluster.Done():
			return store.ErrLeaseLost
		case <-changed:
		case <-wake:
		case request := <-a.work:
			if err := a.report(ctx, request.GetReport()); err != nil {
				return err
			}
		}
		for len(a.work) > 0 {
			if err := a.report(ctx, (<-a.work).GetReport()); err != nil {
				return err
			}
		}
	}
}

// checkSendable returns the failure of an order that would end the writer's stream, or nil.
func checkSendable(order dispatch.Order) *pb.Outcome {
	const envelopeBytes = 1 << 10
	wire, err := proto.Marshal(order.Intent)
	if err == nil && len(wire) > rpc.MaxResponseBytes-envelopeBytes {
		err = fmt.Errorf("it has %d bytes", len(wire))
	}
	if err == nil {
		return nil
	}
	return &pb.Outcome{Result: pb.OutcomeResult_OUTCOME_RESULT_FAILED, Reason: string(metav1.StatusReasonInvalid), Error: "the write cannot be sent: " + err.Error()}
}

// begin starts an order's span, and returns its message.
func (a *applier) begin(ctx context.Context, order dispatch.Order) *pb.ApplyResponse {
	options := []trace.SpanStartOption{trace.WithSpanKind(trace.SpanKindProducer), trace.WithAttributes(
		telemetry.Cluster(a.hello.Cluster),
		attribute.String("isoline.target", order.Target().String()),
		attribute.String("isoline.summary", order.Intent.Summary))}
	if order.Latest != order.Cause {
		options = append(options, trace.WithLinks(trace.Link{SpanContext: telemetry.SpanContext(order.Latest.Traceparent)}))
	}
	ctx, a.spans[order.ID] = a.tel.Tracer().Start(telemetry.Continue(ctx, order.Cause.Traceparent), "dispatch", options...)
	return &pb.ApplyResponse{Message: &pb.ApplyResponse_Order{Order: &pb.Order{
		Id: order.ID, Traceparent: telemetry.Traceparent(ctx), Intent: portable(order.Intent),
	}}}
}

func (a *applier) report(ctx context.Context, report *pb.Report) error {
	v, _ := a.cluster.View()
	outcome := report.Outcome
	receipt, ok := a.dispatcher.Report(v, report.Id, outcome, time.Now())
	if !ok {
		return status.Errorf(codes.InvalidArgument, "the report on order %d has no result, or that order is not out", report.Id)
	}
	span := a.spans[report.Id]
	delete(a.spans, report.Id)
	if outcome.Result == pb.OutcomeResult_OUTCOME_RESULT_FAILED {
		span.SetStatus(otelcodes.Error, outcome.Error)
	}
	span.End()

	intent := receipt.Intent
	a.outcomes.WithLabelValues(a.hello.Cluster, fact.FeatureName(intent.Feature), fact.ResultName(outcome.Result)).Inc()
	if a.OnOutcome != nil {
		a.OnOutcome(a.hello.Cluster, intent, outcome)
	}

	a.enqueue(ctx, recordOf(receipt, outcome, telemetry.Traceparent(trace.ContextWithSpan(ctx, span))))
	return nil
}

func recordOf(receipt dispatch.Receipt, outcome *pb.Outcome, traceparent string) record {
	r, intent := record{traceparent: traceparent}, receipt.Intent
	if receipt.Record != nil {
		r.deltas = []*pb.Delta{receipt.Record}
	}
	if receipt.Notable {
		r.write = &pb.Write{
			Feature: intent.Feature, Target: receipt.Key, Part: intent.Part, Summary: receipt.Summary,
			Outcome: outcome, CauseRevision: receipt.Cause.Revision, TraceId: telemetry.TraceID(r.traceparent),
			FirstRevision: receipt.Cause.First, LastRevision: receipt.Latest.Revision,
			Concerns: concerns(receipt.Step), Cumulative: receipt.Cumulative,
		}
	}
	return r
}

const maxConcerns = 1000

// concerns returns a step's concerns as the log keeps them: in order, each once, and bounded.
func concerns(step plan.Step) (keys []*pb.Key) {
	sorted := slices.Compact(slices.SortedFunc(slices.Values(step.Concerns), fact.Key.Compare))
	for _, key := range sorted[:min(len(sorted), maxConcerns)] {
		keys = append(keys, key.Storable().Proto())
	}
	return keys
}

func (a *applier) enqueue(ctx context.Context, r record) {
	if r.write == nil && len(r.deltas) == 0 {
		return
	}
	select {
	case a.unrecorded <- r:
	case <-ctx.Done():
	}
}

// batchDelay is how long outcomes collect before they are committed. The next write waits
// for the watcher's report of this one, which must not queue behind them for the cluster's lock.
const batchDelay = 50 * time.Millisecond

// record commits outcomes.
func (a *applier) record(ctx context.Context) error {
	for {
		commit := store.Commit{Cluster: a.hello.Cluster, Lease: a.grant.Lease}
		add := func(r record) {
			commit.Deltas = append(commit.Deltas, r.deltas...)
			if r.write != nil {
				commit.Writes, commit.Traceparent = append(commit.Writes, r.write), r.traceparent
			}
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case r := <-a.unrecorded:
			add(r)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(batchDelay):
		}
		for range len(a.unrecorded) {
			add(<-a.unrecorded)
		}
		limited, cancel := context.WithTimeout(ctx, commitTimeout)
		_, err := a.replica.Commit(limited, commit)
		cancel()
		if err != nil {
			return err
		}
	}
}
