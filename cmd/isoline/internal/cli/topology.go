package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/isoline-project/isoline/services/topology"
	"github.com/isoline-project/isoline/services/topology/past"
)

const defaultTopologyHTTP = "127.0.0.1:7601"

// topologyFlags configures the topology service.
type topologyFlags struct {
	config topology.Config
	listen string
}

func (t *topologyFlags) bind(flags *pflag.FlagSet) {
	flags.StringVar(&t.config.DatabaseURL, "database-url", "", "Postgres `URL`; prefer ISOLINE_DATABASE_URL if it holds a password")
	flags.StringVar(&t.listen, "listen", defaultServer, "the `ADDRESS` to serve gRPC on")
	t.config.Retention = 7 * day
	flags.Var((*span)(&t.config.Retention), "retention", "how long changes are kept, and so how far back --at and history reach")
	flags.IntVar(&t.config.PastStates, "past-states", past.DefaultLimit, "how many past states to keep in memory for --at; each is as large as its cluster was")
}

// listener checks the flags and opens the gRPC port.
func (t *topologyFlags) listener(p *process) (net.Listener, error) {
	if t.config.Retention < time.Second {
		return nil, errors.New("--retention: choose at least 1s")
	}
	if t.config.PastStates < 1 {
		return nil, errors.New("--past-states: choose at least 1")
	}
	listener, err := p.transport.Listen(t.listen)
	if err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	return listener, nil
}

func (t *topologyFlags) service(ctx context.Context, p *process) (*topology.Service, error) {
	tel := p.Service(ctx, "topology")
	t.config.Transport = p.transport
	return topology.New(ctx, t.config, tel)
}

func topologyCommand() *cobra.Command {
	var (
		p process
		t topologyFlags
	)
	cmd := &cobra.Command{
		Use:     "topology",
		Short:   "Run one replica of the topology service, which stores the clusters and answers questions",
		Example: examples("isoline topology --database-url postgres://isoline@db/isoline --listen :7600 --tls-dir certs/server"),
		Long:    "Each cluster needs a watcher that connects to it, and a writer if Isoline is to change anything there.",
	}
	t.bind(cmd.Flags())
	return p.command(cmd, asServer, defaultTopologyHTTP, func(ctx context.Context) error {
		if t.config.DatabaseURL == "" {
			return errors.New("--database-url is required; `isoline up` runs a Postgres of its own")
		}
		listener, err := t.listener(&p)
		if err != nil {
			return err
		}
		service, err := t.service(ctx, &p)
		if err != nil {
			return err
		}
		return p.serve(ctx, service.Ready, service.Site(), func(ctx context.Context) error { return service.Run(ctx, listener) })
	})
}
