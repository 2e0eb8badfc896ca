package cli

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.opentelemetry.io/otel"
	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"github.com/isoline-project/isoline/internal/rpc"
	"github.com/isoline-project/isoline/internal/telemetry"
)

// process is the flags that every long-running command has.
type process struct {
	*telemetry.Process
	transport rpc.Transport
	http      string
	logFormat string
	logLevel  slog.Level
	pprof     bool
}

// command makes cmd set up telemetry, and end cleanly when it is told to stop.
func (p *process) command(cmd *cobra.Command, role side, defaultHTTP string, run func(context.Context) error) *cobra.Command {
	inSection(cmd, processSection, func(flags *pflag.FlagSet) {
		flags.StringVar(&p.http, "http", defaultHTTP, "the `ADDRESS` for /healthz, /readyz and /metrics, and for the topology service's web map")
		flags.StringVar(&p.logFormat, "log-format", "text", "the log's `FORMAT`: text or json")
		flags.TextVar(&p.logLevel, "log-level", slog.LevelInfo, "the lowest `LEVEL` to log: debug, info, warn or error")
		flags.BoolVar(&p.pprof, "pprof", false, "serve Go's profiles under /debug/pprof/ on --http")
	})
	complete(cmd, "log-format", "text", "json")
	complete(cmd, "log-level", "debug", "info", "warn", "error")
	inSection(cmd, connectionSection, func(flags *pflag.FlagSet) { bindTransport(flags, &p.transport, role) })

	cmd.Args = arguments(0, 0)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if p.Process, err = telemetry.NewProcess(cmd.ErrOrStderr(), p.logFormat, p.logLevel); err != nil {
			return err
		}
		defer p.Close()
		klog.SetSlogLogger(p.Log)
		otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { p.Log.Warn("tracing", "error", err) }))
		if err := p.loadCredentials(role); err != nil {
			return err
		}
		if err := run(cmd.Context()); cmd.Context().Err() == nil {
			return err
		}
		return nil
	}
	return cmd
}

// serve runs work beside the HTTP port, until either ends. site may be nil; it gets
// the requests that are not for probes, metrics or profiles.
func (p *process) serve(ctx context.Context, ready func() error, site http.Handler, work func(context.Context) error) error {
	listener, err := p.transport.Listen(p.http)
	if err != nil {
		return fmt.Errorf("--http: %w", err)
	}
	mux := p.Mux(ready)
	if p.pprof {
		mux.Handle("/debug/pprof/", p.transport.ForOperators(telemetry.Profiler()))
	}
	if site != nil {
		mux.Handle("/", p.transport.Private(site))
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return p.transport.ServeHTTP(ctx, mux, listener, p.Log) })
	group.Go(func() error { return work(ctx) })
	return group.Wait()
}
