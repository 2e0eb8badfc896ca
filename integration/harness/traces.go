package harness

import (
	"compress/gzip"
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	common "go.opentelemetry.io/proto/otlp/common/v1"
	"google.golang.org/grpc"
	_ "google.golang.org/grpc/encoding/gzip" // Exporters may compress.
	"google.golang.org/protobuf/proto"
)

// Span is one received span. Ids are in hex.
type Span struct {
	// Service is the sender's service.name, and Scope the library that made the span.
	Service, Scope, Name      string
	TraceID, SpanID, ParentID string
	// Links are the ids of linked traces.
	Links      []string
	Attributes map[string]string
	Start, End time.Time
}

// Traces receives spans over OTLP.
type Traces struct {
	// GRPCEnv and HTTPEnv each make a process export here, promptly, over that protocol.
	GRPCEnv, HTTPEnv []string

	mu    sync.Mutex
	spans []Span
	raw   []byte
}

// NewTraces starts a receiver. Start it before the processes, so that it outlives them.
func NewTraces(t testing.TB) *Traces {
	t.Helper()
	traces := &Traces{}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	rpc := grpc.NewServer()
	collector.RegisterTraceServiceServer(rpc, receiver{traces: traces})
	go func() { _ = rpc.Serve(listener) }()
	t.Cleanup(rpc.Stop)

	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/traces", func(w http.ResponseWriter, r *http.Request) {
		if err := traces.read(r); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
		}
	})
	web := httptest.NewServer(mux)
	t.Cleanup(web.Close)

	env := func(protocol, endpoint string) []string {
		return []string{"OTEL_EXPORTER_OTLP_PROTOCOL=" + protocol, "OTEL_EXPORTER_OTLP_ENDPOINT=" + endpoint, "OTEL_BSP_SCHEDULE_DELAY=50"}
	}
	traces.GRPCEnv, traces.HTTPEnv = env("grpc", "http://"+listener.Addr().String()), env("http/protobuf", web.URL)
	return traces
}

// Spans returns all spans so far, in order of arrival.
func (t *Traces) Spans() []Span {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.spans)
}

// Raw returns all that was received, events and resources included, to search for a text.
func (t *Traces) Raw() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.raw)
}

// ByTrace returns all spans so far, by trace id.
func (t *Traces) ByTrace() map[string][]Span {
	traces := map[string][]Span{}
	for _, span := range t.Spans() {
		traces[span.TraceID] = append(traces[span.TraceID], span)
	}
	return traces
}

type receiver struct {
	collector.UnimplementedTraceServiceServer
	traces *Traces
}

func (r receiver) Export(_ context.Context, request *collector.ExportTraceServiceRequest) (*collector.ExportTraceServiceResponse, error) {
	r.traces.add(request)
	return &collector.ExportTraceServiceResponse{}, nil
}

func (t *Traces) read(r *http.Request) (err error) {
	body := r.Body
	if r.Header.Get("Content-Encoding") == "gzip" {
		if body, err = gzip.NewReader(body); err != nil {
			return err
		}
	}
	data, err := io.ReadAll(body)
	if err != nil {
		return err
	}
	var request collector.ExportTraceServiceRequest
	if err := proto.Unmarshal(data, &request); err != nil {
		return err
	}
	t.add(&request)
	return nil
}

func (t *Traces) add(request *collector.ExportTraceServiceRequest) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.raw, _ = proto.MarshalOptions{}.MarshalAppend(t.raw, request) // it was just decoded
	for _, resource := range request.GetResourceSpans() {
		service := attributes(resource.GetResource().GetAttributes())["service.name"]
		for _, scope := range resource.GetScopeSpans() {
			for _, s := range scope.GetSpans() {
				span := Span{
					Service: service, Scope: scope.GetScope().GetName(), Name: s.GetName(),
					TraceID: hex.EncodeToString(s.GetTraceId()), SpanID: hex.EncodeToString(s.GetSpanId()), ParentID: hex.EncodeToString(s.GetParentSpanId()),
					Attributes: attributes(s.GetAttributes()),
					Start:      time.Unix(0, int64(s.GetStartTimeUnixNano())), End: time.Unix(0, int64(s.GetEndTimeUnixNano())),
				}
				for _, link := range s.GetLinks() {
					span.Links = append(span.Links, hex.EncodeToString(link.GetTraceId()))
				}
				t.spans = append(t.spans, span)
			}
		}
	}
}

func attributes(pairs []*common.KeyValue) map[string]string {
	text := map[string]string{}
	for _, pair := range pairs {
		value := pair.GetValue().ProtoReflect()
		if field := value.WhichOneof(value.Descriptor().Oneofs().Get(0)); field != nil {
			text[pair.GetKey()] = fmt.Sprint(value.Get(field).Interface())
		}
	}
	return text
}
