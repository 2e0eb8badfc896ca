package cli

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func gangCommands() []*cobra.Command { return nil }

func gangSettings(*pflag.FlagSet) setting {
	return func(*pb.Settings) error { return nil }
}
