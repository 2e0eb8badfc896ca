package cli

import "github.com/spf13/cobra"

func certsCommands() []*cobra.Command { return nil }
