package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"

	"github.com/isoline-project/isoline/internal/dump"
	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/rpc"
	"github.com/isoline-project/isoline/internal/telemetry"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/query"
	"github.com/isoline-project/isoline/services/topology/view"
)

// serveDumps answers from the files of --from, through the service's own handlers.
func (c *client) serveDumps(cmd *cobra.Command) (*grpc.ClientConn, func(), error) {
	views, err := c.readDumps(cmd)
	if err != nil {
		return nil, nil, err
	}
	server := rpc.Transport{}.NewServer(telemetry.Discard(), query.Status)
	query.NewDetached(views).Register(server)
	listener := bufconn.Listen(1 << 20)
	go func() { _ = server.Serve(listener) }() // a failure shows in the call

	conn, err := grpc.NewClient("passthrough:///dump",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(rpc.MaxResponseBytes)))
	if err != nil {
		return nil, nil, err
	}
	return conn, func() {
		_ = conn.Close()
		server.Stop()
	}, nil
}

func (c *client) readDumps(cmd *cobra.Command) (views []*view.View, err error) {
	settings, err := c.settings.settings("")
	if err != nil {
		return nil, err
	}
	clusters, fabrics := map[string]*dump.Cluster{}, newDumpFabrics(settings.Fabric)
	for _, argument := range c.from {
		name, path, named := strings.Cut(argument, "=")
		if _, err := os.Stat(argument); !named || err == nil {
			name, path = cmp.Or(c.cluster, defaultCluster), argument
		}
		if err := checkClusterName(name); err != nil {
			return nil, fmt.Errorf("--from %s: %w", argument, err)
		}
		if clusters[name] == nil {
			clusters[name] = &dump.Cluster{Visit: fabrics.visitor(name)}
		}
		if err := readFile(cmd, path, clusters[name].Read); err != nil {
			return nil, err
		}
	}
	names := slices.Sorted(maps.Keys(clusters))
	for _, name := range names {
		facts, err := fabrics.facts(cmd, name)
		if err != nil {
			return nil, err
		}
		own := proto.CloneOf(settings)
		own.ClusterLabels = c.settings.labels.of(name)
		facts = append(append(facts, clusters[name].Facts()...), &pb.Fact{Key: fact.SettingsKey.Proto(), Body: &pb.Fact_Settings{Settings: own}})
		views = append(views, view.Of(name, facts, time.Now()))
	}
	return views, c.settings.labels.check(names)
}

// readFile passes a file, or standard input for "-", to read, and shows progress if that takes long.
func readFile(cmd *cobra.Command, path string, read func(name string, r io.Reader) error) error {
	name, r := "standard input", cmd.InOrStdin()
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		name, r = path, file
	}
	defer progress(cmd.ErrOrStderr(), "Reading "+name)()
	done := make(chan error, 1)
	go func() { done <- read(name, r) }()
	select {
	case err := <-done:
		return err
	case <-cmd.Context().Done(): // a read cannot be interrupted, and the process is about to end
		return fmt.Errorf("%s: interrupted", name)
	}
}

// progress keeps a line on a terminal from the first second until stop is called.
func progress(w io.Writer, what string) (stop func()) {
	if file, ok := w.(*os.File); !ok || !term.IsTerminal(int(file.Fd())) {
		return func() {}
	}
	const eraseLine = "\r\x1b[K"
	stopped := make(chan struct{})
	go func() {
		for seconds := 1; ; seconds++ {
			select {
			case stopped <- struct{}{}:
				return
			case <-time.After(time.Second):
				_, _ = fmt.Fprintf(w, "%s%s... %ds", eraseLine, printable(what), seconds)
			}
		}
	}()
	return func() {
		<-stopped
		_, _ = io.WriteString(w, eraseLine)
	}
}
