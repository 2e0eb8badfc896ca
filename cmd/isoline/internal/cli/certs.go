package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/isoline-project/isoline/internal/access"
)

func certsCommand() *cobra.Command {
	certs := &cobra.Command{
		Use:   "certs",
		Short: "Make certificates and tokens",
		Long: `Make certificates and tokens. Each certificate gets a folder with ca.crt, tls.crt and tls.key,
ready for --tls-dir or for kubectl create secret generic --from-file. Run a command again to renew.`,
		Example: `  isoline certs ca
  isoline certs server isoline.example.com
  isoline certs watcher east
  isoline certs operator alice
  isoline status --tls-dir certs/operator-alice`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	root := certs.PersistentFlags().String("certs-dir", "certs", "the `FOLDER` that holds the authority and what it issues")

	// add defines a command that writes a folder, and prints its path.
	add := func(use, short string, args cobra.PositionalArgs, defaultDays uint16, write func(args []string, validFor time.Duration) (string, error)) {
		cmd := &cobra.Command{Use: use, Short: short, Args: args}
		days := cmd.Flags().Uint16("days", defaultDays, "how long the certificate is valid")
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			dir, err := write(args, time.Duration(*days)*24*time.Hour)
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), dir)
			}
			return err
		}
		certs.AddCommand(cmd)
	}
	issue := func(name string, sign func(ca *access.Authority, dir string) error) (string, error) {
		ca, err := access.OpenAuthority(filepath.Join(*root, "ca"))
		if errors.Is(err, fs.ErrNotExist) {
			return "", fmt.Errorf("%w; make an authority with `isoline certs ca`, or name its place with --certs-dir", err)
		} else if err != nil {
			return "", err
		}
		dir := filepath.Join(*root, name)
		return dir, sign(ca, dir)
	}

	add("ca", "Make the authority that signs the rest", cobra.NoArgs, 3650, func(_ []string, validFor time.Duration) (string, error) {
		dir := filepath.Join(*root, "ca")
		_, err := access.CreateAuthority(dir, validFor)
		return dir, err
	})
	add("server [HOST]...", "Issue the topology service's certificate, for loopback and each HOST", cobra.ArbitraryArgs, 365, func(hosts []string, validFor time.Duration) (string, error) {
		return issue("server", func(ca *access.Authority, dir string) error { return ca.IssueServer(dir, hosts, validFor) })
	})
	for _, c := range []struct {
		role            access.Role
		argument, short string
	}{
		{access.Watcher, "CLUSTER", "Issue a certificate for one cluster's watcher"},
		{access.Writer, "CLUSTER", "Issue a certificate for one cluster's writer"},
		{access.Reader, "NAME", "Issue a certificate that may ask about every cluster"},
		{access.Operator, "NAME", "Issue a certificate that may also pause, approve, reserve and forget"},
	} {
		add(string(c.role)+" "+c.argument, c.short, cobra.ExactArgs(1), 365, func(args []string, validFor time.Duration) (string, error) {
			return issue(string(c.role)+"-"+args[0], func(ca *access.Authority, dir string) error {
				return ca.IssueClient(dir, access.Identity{Role: c.role, Name: args[0]}, validFor)
			})
		})
	}
	certs.AddCommand(&cobra.Command{
		Use: "token", Short: "Print a new bearer token, for --reader-tokens and --token-file", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), access.NewToken())
			return err
		},
	})
	return certs
}
