package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/isoline-project/isoline/services/webhook"
)

func webhookCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "webhook",
		Short:   "Run the admission webhook that adds Isoline's scheduling gate to new pods",
		Example: examples("isoline webhook --listen :7605 --tls-dir /etc/isoline/tls"),
		Long: `It is for clusters that lack MutatingAdmissionPolicy, and serves at /gate. It gates a pod only if Isoline can tell
how many pods its gang has. It keeps no state, and connects to nothing.

The Helm chart runs and registers it with admission.method=webhook.`,
	}
	listen := cmd.Flags().String("listen", "127.0.0.1:7605", "the `ADDRESS` for the API server's requests")
	schedulers := cmd.Flags().StringSlice("scheduler-names", []string{corev1.DefaultSchedulerName}, "gate only the pods whose spec.schedulerName is one of these `NAMES`")
	var p process
	return p.command(cmd, asWebhook, "127.0.0.1:7604", func(ctx context.Context) error {
		listener, err := p.transport.Listen(*listen)
		if err != nil {
			return fmt.Errorf("--listen: %w", err)
		}
		tel := p.Service(ctx, "webhook")
		handler := p.transport.Private(webhook.New(*schedulers, tel))
		tel.Log.Info("serving admission requests", "address", listener.Addr().String())
		return p.serve(ctx, func() error { return nil }, nil, func(ctx context.Context) error {
			return p.transport.ServeHTTP(ctx, handler, listener, tel.Log)
		})
	})
}
