package cli

import (
	"github.com/spf13/cobra"
)

func placementCommands() []*cobra.Command { return nil }
