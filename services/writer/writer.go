// Package writer applies the topology service's intents to one cluster. It knows
// how to make each kind of write, and nothing of why.
package writer

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/kinds"
	"github.com/isoline-project/isoline/internal/kube"
	"github.com/isoline-project/isoline/internal/session"
	"github.com/isoline-project/isoline/internal/telemetry"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const (
	writeTimeout  = 30 * time.Second
	maxErrorBytes = 2048
)

// Config configures a writer.
type Config struct {
	session.Config
	REST *rest.Config
	// Features is what may be written; with none, nothing is.
	Features []pb.Feature
	// Concurrency caps the writes under way.
	Concurrency uint32
}

// Writer writes to one cluster.
type Writer struct {
	config    Config
	tel       telemetry.Telemetry
	client    *kube.Client
	resources map[pb.Kind]*kube.Resource
	events    *events
	agent     *session.Agent[pb.ApplyRequest, pb.ApplyResponse]

	writeSeconds *prometheus.HistogramVec
}

type applySession = session.Session[pb.ApplyRequest, pb.ApplyResponse]

// New prepares a writer, and makes no request.
func New(config Config, tel telemetry.Telemetry) (*Writer, error) {
	if slices.Contains(config.Features, pb.Feature_FEATURE_EVICTIONS) && !slices.Contains(config.Features, pb.Feature_FEATURE_GANGS) {
		return nil, errors.New("--write evictions needs gangs too, or pods would be evicted for gangs that are never released")
	}
	tel = tel.ForCluster(config.Cluster)
	client, err := kube.NewClient(config.REST, "writer")
	if err != nil {
		return nil, err
	}
	w := &Writer{
		config: config, tel: tel, client: client, resources: map[pb.Kind]*kube.Resource{},
		writeSeconds: tel.Factory().NewHistogramVec(prometheus.HistogramOpts{
			Name: "isoline_writer_write_duration_seconds", Help: "Time to carry out an intent.",
			Buckets: prometheus.ExponentialBuckets(0.002, 4, 8),
		}, []string{"feature", "result"}),
	}
	for _, kind := range kinds.All {
		if w.resources[kind.ID], err = client.Resource(kind); err != nil {
			return nil, err
		}
	}
	if w.events, err = newEvents(client, tel); err != nil {
		return nil, err
	}
	w.agent = &session.Agent[pb.ApplyRequest, pb.ApplyResponse]{
		Config: config.Config, Log: tel.Log,
		Open: pb.AgentServiceClient.Apply, Hello: w.hello, Serve: w.serve, Lease: (*pb.ApplyResponse).GetLease,
		Heartbeat: func(h *pb.Heartbeat) *pb.ApplyRequest {
			return &pb.ApplyRequest{Message: &pb.ApplyRequest_Heartbeat{Heartbeat: h}}
		},
	}
	return w, nil
}

// Run writes until ctx ends. It returns an error only if the service refuses it.
func (w *Writer) Run(ctx context.Context) error {
	var background sync.WaitGroup
	defer background.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for range eventWorkers {
		background.Go(func() { w.events.run(ctx) })
	}
	return w.agent.Run(ctx)
}

// Ready returns nil while the writer holds the lease or stands by for it.
func (w *Writer) Ready() error {
	if w.agent.State() == session.Disconnected {
		return errors.New("the writer has no session with the topology service")
	}
	return nil
}

func (w *Writer) hello(ctx context.Context, hello *pb.Hello) (_ *pb.ApplyRequest, err error) {
	hello.Features, hello.Concurrency = w.config.Features, w.config.Concurrency
	hello.ClusterUid, err = w.client.ClusterUID(ctx)
	return &pb.ApplyRequest{Message: &pb.ApplyRequest_Hello{Hello: hello}}, err
}

// serve runs each order in a goroutine of its own. The service sends no more than
// the writer's concurrency, and one at a time for an object.
func (w *Writer) serve(ctx context.Context, s *applySession) error {
	var writes sync.WaitGroup
	defer writes.Wait()
	slots := make(chan struct{}, w.config.Concurrency)
	for {
		var order *pb.Order
		select {
		case <-ctx.Done():
			return nil
		case message := <-s.Messages:
			order = message.GetOrder()
		}
		if order == nil {
			continue // from a later release
		}
		slots <- struct{}{}
		writes.Go(func() {
			outcome := w.execute(ctx, s, order)
			<-slots
			if ctx.Err() == nil {
				s.Send(&pb.ApplyRequest{Message: &pb.ApplyRequest_Report{Report: &pb.Report{Id: order.Id, Outcome: outcome}}})
			}
		})
	}
}

func (w *Writer) execute(ctx context.Context, s *applySession, order *pb.Order) *pb.Outcome {
	intent, started := order.Intent, time.Now()
	target := fact.FromProto(intent.GetTarget()).String()
	ctx, span := w.tel.Tracer().Start(telemetry.Continue(ctx, order.Traceparent), "write", trace.WithSpanKind(trace.SpanKindConsumer),
		trace.WithAttributes(telemetry.Cluster(w.config.Cluster), attribute.String("isoline.target", target), attribute.String("isoline.summary", intent.GetSummary())))
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()

	outcome := &pb.Outcome{Result: pb.OutcomeResult_OUTCOME_RESULT_APPLIED}
	log := w.tel.Log.With("target", target, "write", intent.GetSummary())
	err := w.apply(ctx, s.Held, intent)
	switch {
	case errors.Is(err, errSuperseded):
		outcome.Result, err = pb.OutcomeResult_OUTCOME_RESULT_SUPERSEDED, nil
		log.DebugContext(ctx, "not written: the object has changed")
	case err != nil:
		outcome = &pb.Outcome{
			Result: pb.OutcomeResult_OUTCOME_RESULT_FAILED,
			Reason: string(apierrors.ReasonForError(err)), Error: fact.Clip(err.Error(), maxErrorBytes),
		}
		log.WarnContext(ctx, "write failed", "error", err)
	default:
		log.InfoContext(ctx, "written")
	}
	result := fact.ResultName(outcome.Result)
	span.SetAttributes(attribute.String("isoline.result", result))
	telemetry.End(span, err)
	w.writeSeconds.WithLabelValues(fact.FeatureName(intent.GetFeature()), result).Observe(time.Since(started).Seconds())
	return outcome
}
