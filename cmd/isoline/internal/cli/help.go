package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// The headings under which --help lists flags.
const (
	ownSection        = "Flags"
	settingsSection   = "Settings of the cluster"
	offlineSection    = "To answer without a topology service"
	processSection    = "Logs and probes"
	connectionSection = "Connection"
)

const (
	sectionAnnotation = "section"
	helpWidth         = 120
)

// inSection adds to cmd the flags that bind defines, under a heading of --help. It leaves out those that cmd has already.
func inSection(cmd *cobra.Command, section string, bind func(*pflag.FlagSet)) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	bind(flags)
	flags.VisitAll(func(f *pflag.Flag) { f.Annotations = map[string][]string{sectionAnnotation: {section}} })
	cmd.Flags().AddFlagSet(flags)
}

// examples indents lines for a command's Example.
func examples(lines ...string) string { return "  " + strings.Join(lines, "\n  ") }

// printHelp puts the examples first, and the flags that few people need last. A command's Long follows on from its Short.
func printHelp(cmd *cobra.Command, _ []string) {
	parts := []string{cmd.Short + "."}
	add := func(heading, text string) {
		if text = strings.TrimRight(text, "\n "); text != "" {
			parts = append(parts, heading+text)
		}
	}
	add("Examples:\n", strings.ReplaceAll(cmd.Example, " isoline ", " "+cmd.Root().DisplayName()+" "))
	add("", cmd.Long)
	for _, group := range cmd.Groups() {
		add(group.Title+"\n", commandList(cmd, group.ID))
	}
	if len(cmd.Groups()) > 0 {
		add("Other commands:\n", commandList(cmd, ""))
	} else {
		add("Commands:\n", commandList(cmd, ""))
	}
	if cmd.HasAvailableSubCommands() {
		add("Usage:\n  ", cmd.CommandPath()+" COMMAND [flags]")
	} else {
		add("Usage:\n  ", cmd.UseLine())
	}
	add("Also called: ", strings.Join(cmd.Aliases, ", "))
	for _, section := range []string{ownSection, settingsSection, offlineSection, processSection, connectionSection} {
		add(section+":\n", flagsIn(cmd, section).FlagUsagesWrapped(helpWidth))
	}
	_, _ = io.WriteString(cmd.OutOrStdout(), strings.Join(parts, "\n\n")+"\n") // cobra gives help no way to fail
}

func commandList(parent *cobra.Command, group string) string {
	var list strings.Builder
	for _, cmd := range parent.Commands() {
		if cmd.GroupID == group && cmd.IsAvailableCommand() {
			fmt.Fprintf(&list, "  %-*s  %s\n", cmd.NamePadding(), cmd.Name(), cmd.Short)
		}
	}
	return list.String()
}

func flagsIn(cmd *cobra.Command, section string) *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	cmd.InheritedFlags() // which adds them to cmd.Flags
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if f.Name != "help" && append(f.Annotations[sectionAnnotation], ownSection)[0] == section {
			flags.AddFlag(f)
		}
	})
	return flags
}

// parentCommand makes cmd one that only holds others.
func parentCommand(cmd *cobra.Command, children ...*cobra.Command) *cobra.Command {
	cmd.AddCommand(children...)
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return nil
		}
		return fmt.Errorf("`%s` has no command %q; choose from %s", cmd.CommandPath(), args[0], strings.Join(mapped(cmd.Commands(), (*cobra.Command).Name), ", "))
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	return cmd
}

// anyNumber is the upper limit of [arguments] for a command that has none.
const anyNumber = -1

// arguments checks how many arguments a command has, and answers a mistake with its usage.
func arguments(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return fmt.Errorf("an argument is missing\nusage: %s", cmd.UseLine())
		case slices.Contains(args, ""): // as from a shell variable that is not set
			return fmt.Errorf("an argument is empty\nusage: %s", cmd.UseLine())
		case most == anyNumber || len(args) <= most:
			return nil
		case cmd.Flags().Changed("filename"):
			return fmt.Errorf("unexpected argument %q; for several files, repeat -f or give their folder", args[most])
		}
		return fmt.Errorf("unexpected argument %q\nusage: %s", args[most], cmd.UseLine())
	}
}
