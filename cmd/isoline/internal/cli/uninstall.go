package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/isoline-project/isoline/internal/kube"
	"github.com/isoline-project/isoline/services/writer"
)

func uninstallCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "uninstall",
		Aliases: []string{"release"},
		Short:   "Remove Isoline's scheduling gates and finalizers from a cluster, so that nothing waits for it",
		Example: examples("isoline uninstall --dry-run", "isoline uninstall --context prod"),
		Long: `Stop the writer first, and take the gate out of your pod templates. This command does not remove the Helm release.

It deletes the admission policy binding or webhook configuration that gates new pods. Then it removes Isoline's gate
from every pod, and its finalizer from every readiness rule. kube-scheduler then places those pods one by one, with
no regard to their gangs. Pods that Isoline has already pinned to nodes stay pinned, and taints stay.

It talks only to the API server, so it works once the topology service is gone.`,
		Args: arguments(0, 0),
	}
	var kubeconfig kubeconfigFlags
	kubeconfig.bind(cmd)
	dryRun := cmd.Flags().Bool("dry-run", false, "only list what would be removed, and exit with 1 if there is any")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		api, err := kubeconfig.load()
		if err != nil {
			return err
		}
		client, err := kube.NewClient(api, "release")
		if err != nil {
			return err
		}
		admission, admissionErr := writer.StopAdmission(cmd.Context(), client, *dryRun)
		released, err := writer.Release(cmd.Context(), client, *dryRun)
		err = errors.Join(admissionErr, err)
		found, failed := len(admission.Objects)+len(released), 0
		printErr := (&output{format: formatTable}).print(cmd, nil, func(p *page) {
			if found == 0 && err == nil {
				p.line("Nothing at %s waits for Isoline.", api.Host)
			}
			report := func(object, what string, failure error) {
				switch {
				case *dryRun:
					p.row(object, "would remove "+what)
				case failure != nil:
					failed++
					p.row(object, fmt.Sprintf("FAILED to remove %s: %v", what, failure))
				default:
					p.row(object, "removed "+what)
				}
			}
			for _, o := range admission.Objects {
				report(o.Name, "this object, which gates new pods", o.Err)
			}
			for _, r := range released {
				report(r.Key.String(), r.What, r.Err)
			}
		})
		if len(admission.Forbidden) > 0 {
			cmd.PrintErrf("isoline: not checked, since you may not list them: %s. If the chart gates pods at admission, new pods are still gated.\n",
				strings.Join(admission.Forbidden, ", "))
		}
		if failed > 0 {
			err = errors.Join(err, fmt.Errorf("%s could not be released", plural(failed, "object")))
		}
		if err = errors.Join(err, printErr); err == nil && *dryRun && found > 0 {
			return errNo
		}
		return err
	}
	return cmd
}
