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
	certs := parentCommand(&cobra.Command{
		Use:   "certs",
		Short: "Make the certificates and tokens that secure connections to Isoline",
		Long: `Each certificate gets a folder with ca.crt, tls.crt and tls.key, ready for --tls-dir or for
kubectl create secret generic --from-file. Run a command again to renew.`,
		Example: `  isoline certs ca
  isoline certs server isoline.example.com
  isoline certs watcher east
  isoline certs operator alice
  isoline status --tls-dir certs/operator-alice`,
	})
	root := certs.PersistentFlags().String("certs-dir", "certs", "the `FOLDER` that holds the certificate authority and the certificates")

	// add defines a command that writes a folder, and prints its path.
	add := func(use, short, example string, args cobra.PositionalArgs, defaultDays uint16, write func(args []string, validFor time.Duration) (string, error)) {
		cmd := &cobra.Command{Use: use, Short: short, Example: examples("isoline certs " + example), Args: args}
		days := cmd.Flags().Uint16("days", defaultDays, "for how many `DAYS` the certificate is valid")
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

	add("ca", "Make the certificate authority that signs the other certificates", "ca", arguments(0, 0), 3650, func(_ []string, validFor time.Duration) (string, error) {
		dir := filepath.Join(*root, "ca")
		_, err := access.CreateAuthority(dir, validFor)
		return dir, err
	})
	add("server [HOST]...", "Issue the topology service's certificate, for localhost and each HOST", "server isoline.example.com", cobra.ArbitraryArgs, 365, func(hosts []string, validFor time.Duration) (string, error) {
		return issue("server", func(ca *access.Authority, dir string) error { return ca.IssueServer(dir, hosts, validFor) })
	})
	for _, c := range []struct {
		role                     access.Role
		argument, example, short string
	}{
		{access.Watcher, "CLUSTER", "east", "Issue a certificate for one cluster's watcher"},
		{access.Writer, "CLUSTER", "east", "Issue a certificate for one cluster's writer"},
		{access.Reader, "NAME", "dashboard", "Issue a certificate for someone who may only ask questions"},
		{access.Operator, "NAME", "alice", "Issue a certificate for someone who may also pause, approve, reserve and apply plans"},
	} {
		add(string(c.role)+" "+c.argument, c.short, string(c.role)+" "+c.example, arguments(1, 1), 365, func(args []string, validFor time.Duration) (string, error) {
			return issue(string(c.role)+"-"+args[0], func(ca *access.Authority, dir string) error {
				return ca.IssueClient(dir, access.Identity{Role: c.role, Name: args[0]}, validFor)
			})
		})
	}
	certs.AddCommand(&cobra.Command{
		Use: "token", Short: "Print a new bearer token, for --reader-tokens and --token-file",
		Example: examples("isoline certs token > token"), Args: arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), access.NewToken())
			return err
		},
	})
	return certs
}
