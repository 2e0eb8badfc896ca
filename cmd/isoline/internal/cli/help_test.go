package cli

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

// TestEveryCommandHasExamplesThatParse checks each example's command, flags and number of arguments.
func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		if cmd.Example == "" {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		for example := range strings.Lines(cmd.Example) {
			_, words, _ := strings.Cut(example, " isoline ")
			words, _, _ = strings.Cut(words, "#")
			words, _, _ = strings.Cut(words, ">")
			if err := parseOnly(strings.Fields(words)); err != nil {
				t.Errorf("%s: %v", strings.TrimSpace(example), err)
			}
		}
		for _, child := range cmd.Commands() {
			visit(child)
		}
	}
	visit(rootCommand())
}

func parseOnly(words []string) error {
	cmd, rest, err := rootCommand().Find(words)
	if err != nil {
		return err
	}
	cmd.InitDefaultHelpFlag()
	if err := cmd.ParseFlags(rest); err != nil {
		return err
	}
	return cmd.ValidateArgs(cmd.Flags().Args())
}
