package telemetry

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/isoline-project/isoline/internal/version"
)

// newTracerProvider follows the standard OTEL_* variables. It returns nil if they turn the SDK
// off. As OpenTelemetry specifies, a value that cannot be used is logged and then ignored.
func newTracerProvider(ctx context.Context, service string, log *slog.Logger) *sdktrace.TracerProvider {
	if slices.Contains(choices(log, "OTEL_SDK_DISABLED", "true", "false"), "true") {
		return nil
	}
	res, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", service), attribute.String("service.version", version.String())),
		resource.WithTelemetrySDK(), resource.WithHost(), resource.WithFromEnv())
	if err != nil { // res has the attributes that could be read
		log.Warn("ignored part of OTEL_RESOURCE_ATTRIBUTES", "error", err)
	}
	if exporter, err := newExporter(ctx, log); err != nil {
		log.Warn("spans are not exported", "error", err)
	} else if exporter != nil {
		return sdktrace.NewTracerProvider(sdktrace.WithResource(res), sdktrace.WithBatcher(exporter))
	}
	// Spans are not recorded, but still have the ids that tie logs and history together.
	return sdktrace.NewTracerProvider(sdktrace.WithSampler(sdktrace.ParentBased(sdktrace.NeverSample())))
}

// newExporter returns nil if export is off.
func newExporter(ctx context.Context, log *slog.Logger) (sdktrace.SpanExporter, error) {
	exporters := choices(log, "OTEL_TRACES_EXPORTER", "otlp", "none")
	endpoint := cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"), os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT"))
	if slices.Contains(exporters, "none") || len(exporters) == 0 && endpoint == "" {
		return nil, nil
	}
	known := []string{"grpc", "http/protobuf", "http/json"}
	protocols := append(choices(log, "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", known...), choices(log, "OTEL_EXPORTER_OTLP_PROTOCOL", known...)...)
	switch cmp.Or(protocols...) {
	case "grpc":
		return otlptracegrpc.New(ctx)
	case "http/json":
		return otlptracehttp.New(ctx, otlptracehttp.WithEncoding(otlptracehttp.EncodingJSON))
	default:
		return otlptracehttp.New(ctx, otlptracehttp.WithEncoding(otlptracehttp.EncodingProtobuf))
	}
}

// choices returns the known values that a variable lists, in any case, and warns of the others.
func choices(log *slog.Logger, variable string, known ...string) (chosen []string) {
	for value := range strings.SplitSeq(strings.ToLower(os.Getenv(variable)), ",") {
		if value = strings.TrimSpace(value); slices.Contains(known, value) {
			chosen = append(chosen, value)
		} else if value != "" {
			log.Warn("ignored a value of "+variable, "value", value, "supported", strings.Join(known, ", "))
		}
	}
	return chosen
}

const traceparentKey = "traceparent"

// Traceparent returns ctx's span as a W3C traceparent, or "".
func Traceparent(ctx context.Context) string {
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier[traceparentKey]
}

// SpanContext parses a W3C traceparent. The result is invalid if that is.
func SpanContext(traceparent string) trace.SpanContext {
	carrier := propagation.MapCarrier{traceparentKey: traceparent}
	return trace.SpanContextFromContext(propagation.TraceContext{}.Extract(context.Background(), carrier))
}

// Continue returns a context whose next span is a child of traceparent, or a root if that is empty.
func Continue(ctx context.Context, traceparent string) context.Context {
	return trace.ContextWithRemoteSpanContext(ctx, SpanContext(traceparent))
}

// TraceID returns the trace id in a W3C traceparent, or "".
func TraceID(traceparent string) string {
	if span := SpanContext(traceparent); span.IsValid() {
		return span.TraceID().String()
	}
	return ""
}

// End ends a span, as failed if err is not nil.
func End(span trace.Span, err error) {
	if err != nil {
		span.SetStatus(codes.Error, err.Error())
	}
	span.End()
}

// Cluster is the span attribute that names a cluster.
func Cluster(name string) attribute.KeyValue { return attribute.String("k8s.cluster.name", name) }
