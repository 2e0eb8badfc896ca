package telemetry

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestNoSettingStopsAService(t *testing.T) {
	const protobuf, json = "application/x-protobuf", "application/json"
	for setting, want := range map[string]struct{ export, attribute, warning string }{
		"OTEL_TRACES_EXPORTER=OTLP":                    {export: protobuf},
		"OTEL_TRACES_EXPORTER=None":                    {},
		"OTEL_TRACES_EXPORTER=console":                 {export: protobuf, warning: "console"},
		"OTEL_TRACES_EXPORTER=zipkin, otlp":            {export: protobuf, warning: "zipkin"},
		"OTEL_EXPORTER_OTLP_PROTOCOL=http/json":        {export: json},
		"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=HTTP/JSON": {export: json},
		"OTEL_EXPORTER_OTLP_PROTOCOL=thrift":           {export: protobuf, warning: "thrift"},
		"OTEL_RESOURCE_ATTRIBUTES=team=schedulers,":    {export: protobuf, attribute: "schedulers", warning: "OTEL_RESOURCE_ATTRIBUTES"},
		"OTEL_SDK_DISABLED=TRUE":                       {},
		"OTEL_SDK_DISABLED=1":                          {export: protobuf, warning: "OTEL_SDK_DISABLED"},
	} {
		t.Run(setting, func(t *testing.T) {
			var contentType, body string
			collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				data, _ := io.ReadAll(r.Body)
				contentType, body = r.Header.Get("Content-Type"), string(data)
			}))
			t.Setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", collector.URL)
			name, value, _ := strings.Cut(setting, "=")
			t.Setenv(name, value)

			var log strings.Builder
			if provider := newTracerProvider(t.Context(), "test", slog.New(slog.NewTextHandler(&log, nil))); provider != nil {
				_, span := provider.Tracer("test").Start(t.Context(), "span")
				span.End()
				if err := provider.Shutdown(t.Context()); err != nil {
					t.Error(err)
				}
			}
			collector.Close()
			if contentType != want.export || !strings.Contains(body, want.attribute) {
				t.Errorf("exported %q as %q, want %+v", body, contentType, want)
			}
			if got := log.String(); (got == "") != (want.warning == "") || !strings.Contains(got, want.warning) {
				t.Errorf("logged %q, want a warning of %q", got, want.warning)
			}
		})
	}
}
