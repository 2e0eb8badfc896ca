package cli

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/isoline-project/isoline/internal/version"
)

func versionCommand() *cobra.Command {
	var out output
	cmd := &cobra.Command{Use: "version", Short: "Print this program's version", Example: examples("isoline version -o json"), Args: arguments(0, 0)}
	out.bind(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		v, platform := version.String(), runtime.GOOS+"/"+runtime.GOARCH
		if out.format != formatTable {
			return out.writeJSON(cmd.OutOrStdout(), fmt.Appendf(nil, `{"version":%q,"go":%q,"platform":%q}`, v, runtime.Version(), platform))
		}
		_, err := fmt.Fprintf(cmd.OutOrStdout(), "isoline %s (%s, %s)\n", v, runtime.Version(), platform)
		return err
	}
	return cmd
}
