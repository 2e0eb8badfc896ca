package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/isoline-project/isoline/internal/kube"
	"github.com/isoline-project/isoline/services/writer"
)

func releaseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "release",
		Short: "Remove Isoline's gates and finalizers from a cluster, to uninstall it",
		Long: `Remove Isoline's scheduling gate from every pod, and its finalizer from every
readiness rule. The scheduler then places those pods one by one, with no regard
to their gangs. Pins and taints stay.

It talks to the API server alone, so it works once the topology service is gone.
Stop the writer first, and take the gate out of your pod templates.`,
		Example: "  isoline release --dry-run\n  isoline release --context prod",
		Args:    cobra.NoArgs,
	}
	kubeconfig := cmd.Flags().String("kubeconfig", "", kubeconfigUsage)
	kubeContext := cmd.Flags().String("context", "", "the kubeconfig's context (default: the current one)")
	dryRun := cmd.Flags().Bool("dry-run", false, "only list what would be removed, and exit with 1 if there is any")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		api, _, err := loadKubeconfig(*kubeconfig, *kubeContext)
		if err != nil {
			return err
		}
		client, err := kube.NewClient(api, "release")
		if err != nil {
			return err
		}
		released, err := writer.Release(cmd.Context(), client, *dryRun)
		failed := 0
		printErr := (&output{format: formatTable}).print(cmd, nil, func(p *page) {
			if len(released) == 0 && err == nil {
				p.line("Nothing at %s waits for Isoline.", api.Host)
			}
			for _, r := range released {
				switch {
				case *dryRun:
					p.row(r.Key.String(), "would remove "+r.What)
				case r.Err != nil:
					failed++
					p.row(r.Key.String(), fmt.Sprintf("FAILED to remove %s: %v", r.What, r.Err))
				default:
					p.row(r.Key.String(), "removed "+r.What)
				}
			}
		})
		if failed > 0 {
			err = errors.Join(err, fmt.Errorf("%s could not be released", plural(failed, "object")))
		}
		if err = errors.Join(err, printErr); err == nil && *dryRun && len(released) > 0 {
			return errNo
		}
		return err
	}
	return cmd
}
