// Package cli is the isoline command line.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"

	"github.com/isoline-project/isoline/internal/version"
)

// errNo ends a command that has printed an answer of "no", such as a pending diff.
var errNo = errors.New("no")

// Main runs a command and returns its exit status: 0 for yes, 1 for no, 2 for an error.
func Main(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	return execute(ctx, rootCommand(), args, stdin, stdout, stderr)
}

// PluginMain is Main for `kubectl isoline`, whose queries read the kubeconfig's cluster unless they are given another source.
func PluginMain(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := rootCommand()
	root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl isoline"}
	return execute(ctx, root, args, stdin, stdout, stderr)
}

func isPlugin(cmd *cobra.Command) bool { return cmd.Root().DisplayName() != cmd.Root().Name() }

func execute(ctx context.Context, root *cobra.Command, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	// client-go logs errors that it also returns, and requests that were cancelled on purpose.
	// A long-running command sends those lines to its own log instead.
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	err := root.ExecuteContext(ctx)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errNo):
		return 1
	}
	var lines []string
	for line := range strings.Lines(status.Convert(err).Message()) {
		lines = append(lines, printable(strings.ReplaceAll(strings.TrimSuffix(line, "\n"), "\t", "  ")))
	}
	_, _ = fmt.Fprintln(stderr, "isoline:", strings.Join(lines, "\n  "))
	return 2
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "isoline",
		Short: "Isoline knows how the nodes of Kubernetes clusters are wired, and places GPU and batch jobs by it",
		Example: examples(
			"isoline tree --direct                  # the racks and free GPUs of your current cluster",
			"isoline place -f job.yaml --direct     # where would this job go?",
			"isoline up                             # run Isoline on this machine, read-only",
			"isoline gangs --help                   # examples and flags of one command"),
		Long: `Questions go to a running Isoline, or with --direct straight to a cluster, or with --from to saved objects.
For the plugin "kubectl isoline", --direct is the default.
The exit status is 0 for yes, 1 for no and 2 for an error.
Each flag has an environment variable: --data-dir is ISOLINE_DATA_DIR.`,
		Version:           version.String(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return readEnvironment(cmd.Flags()) },
	}
	root.SetHelpFunc(printHelp)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	group := func(id, title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: id, Title: title})
		for _, cmd := range commands {
			cmd.GroupID = id
			root.AddCommand(cmd)
		}
	}
	group("look", "Look at a cluster:", treeCommand(), nodesCommand(), workloadsCommand(), gangsCommand(), readinessCommand(), historyCommand(), watchCommand())
	group("place", "Find room for a workload:",
		fitCommand(), placeCommand(), capacityCommand(), planCommand(), simulateCommand(), reserveCommand(), unreserveCommand(), reservationsCommand())
	group("operate", "Operate Isoline:", statusCommand(), diffCommand(), clusterCommand(), uninstallCommand())
	group("run", "Run Isoline:", upCommand(), topologyCommand(), watcherCommand(), writerCommand(), webhookCommand())
	root.AddCommand(certsCommand(), versionCommand())
	return root
}

func variableOf(flag string) string {
	return "ISOLINE_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// readEnvironment sets each flag that was not given from its variable, if that is set.
func readEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(f *pflag.Flag) {
		name := variableOf(f.Name)
		if value := os.Getenv(name); value != "" && !f.Changed && f.Name != "help" && f.Name != "version" {
			if setErr := f.Value.Set(value); setErr != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", name, setErr))
			}
		}
	})
	return err
}

// complete offers fixed words for a flag in the shell.
func complete(cmd *cobra.Command, flag string, words ...string) {
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)) // fails only for an unknown flag
}

func mapped[From, To any](all []From, convert func(From) To) []To {
	out := make([]To, len(all))
	for i, each := range all {
		out[i] = convert(each)
	}
	return out
}

func parseAll[T any](flag string, words []string, parse func(string) (T, error)) ([]T, error) {
	var all []T
	for _, word := range words {
		each, err := parse(strings.TrimSpace(word))
		if err != nil {
			return nil, fmt.Errorf("--%s: %w", flag, err)
		}
		all = append(all, each)
	}
	return all, nil
}
