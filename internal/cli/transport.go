package cli

import (
	"github.com/spf13/pflag"

	"github.com/isoline-project/isoline/internal/rpc"
)

// side is which end of a connection a command is.
type side int

const (
	asClient side = iota
	asAgent
	asServer
)

func bindTransport(flags *pflag.FlagSet, t *rpc.Transport, _ side) {
	flags.BoolVar(&t.Insecure, "insecure", false, "allow plaintext beyond loopback")
}
