// Package telemetry sets up the logs, traces and metrics of a service.
package telemetry

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/isoline-project/isoline/internal/version"
)

// Telemetry is what one service reports through. Nothing is global, so that
// several services in one process keep their own names.
type Telemetry struct {
	Log     *slog.Logger
	Tracing trace.TracerProvider
	Metrics prometheus.Registerer
}

// Tracer returns the tracer for Isoline's own spans.
func (t Telemetry) Tracer() trace.Tracer {
	return t.Tracing.Tracer("github.com/isoline-project/isoline")
}

// Factory makes metrics that are registered with t.
func (t Telemetry) Factory() promauto.Factory { return promauto.With(t.Metrics) }

// ForCluster returns t with the cluster's name on every log line and metric.
func (t Telemetry) ForCluster(name string) Telemetry {
	t.Log = t.Log.With("cluster", name)
	t.Metrics = prometheus.WrapRegistererWith(prometheus.Labels{"cluster": name}, t.Metrics)
	return t
}

// Discard returns telemetry that goes nowhere.
func Discard() Telemetry {
	return Telemetry{Log: slog.New(slog.DiscardHandler), Tracing: noop.NewTracerProvider(), Metrics: prometheus.NewRegistry()}
}

// Process is the telemetry that the services of one process share.
type Process struct {
	Log      *slog.Logger
	Registry *prometheus.Registry
	flushes  []func(context.Context) error
}

// NewProcess logs to w, in the format "text" or "json".
func NewProcess(w io.Writer, format string, level slog.Level) (*Process, error) {
	var handler slog.Handler
	switch options := (&slog.HandlerOptions{Level: level}); format {
	case "text":
		handler = slog.NewTextHandler(w, options)
	case "json":
		handler = slog.NewJSONHandler(w, options)
	default:
		return nil, fmt.Errorf("unknown log format %q: choose text or json", format)
	}
	p := &Process{Log: slog.New(withTraceIDs{handler}), Registry: prometheus.NewRegistry()}
	p.Registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	promauto.With(p.Registry).NewGauge(prometheus.GaugeOpts{
		Name: "isoline_build_info", Help: "Always 1.", ConstLabels: prometheus.Labels{"version": version.String()},
	}).Set(1)
	return p, nil
}

// Service returns the telemetry of one service, such as "watcher".
func (p *Process) Service(ctx context.Context, name string) Telemetry {
	t := Telemetry{Log: p.Log.With("service", name), Tracing: noop.NewTracerProvider(), Metrics: p.Registry}
	if provider := newTracerProvider(ctx, "isoline-"+name, t.Log); provider != nil {
		t.Tracing = provider
		p.flushes = append(p.flushes, provider.Shutdown)
	}
	return t
}

// Close exports the remaining spans, for a second at most.
func (p *Process) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	for _, flush := range p.flushes {
		if err := flush(ctx); err != nil {
			p.Log.Warn("some spans were not exported", "error", err)
		}
	}
}

type withTraceIDs struct{ slog.Handler }

func (h withTraceIDs) Handle(ctx context.Context, r slog.Record) error {
	if span := trace.SpanContextFromContext(ctx); span.IsValid() {
		r.AddAttrs(slog.String("trace_id", span.TraceID().String()), slog.String("span_id", span.SpanID().String()))
	}
	return h.Handler.Handle(ctx, r)
}

func (h withTraceIDs) WithAttrs(attrs []slog.Attr) slog.Handler {
	return withTraceIDs{h.Handler.WithAttrs(attrs)}
}

func (h withTraceIDs) WithGroup(name string) slog.Handler {
	return withTraceIDs{h.Handler.WithGroup(name)}
}
