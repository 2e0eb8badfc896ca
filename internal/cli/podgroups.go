package cli

import (
	"github.com/spf13/pflag"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func podGroupSettings(*pflag.FlagSet) setting {
	return func(*pb.Settings) error { return nil }
}
