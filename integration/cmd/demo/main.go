// Demo runs Isoline on local control planes with a simulated GPU fleet, until Ctrl-C.
// Start it with `make demo`.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/child"
)

// The demo's clusters, by the names of their contexts.
const east, west, hub = "east", "west", "karmada"

// The demo checks this often whether a step has taken effect, and gives up after this long.
const pollInterval, patience = 100 * time.Millisecond, 2 * time.Minute

// demo is what scenes work with.
type demo struct {
	// Sandbox is east, the current context, where most scenes play.
	*sandbox.Sandbox
	// west is a second cluster and hub a Karmada API server. Neither runs controllers.
	west, hub *sandbox.Sandbox

	fleet        sandbox.Fleet
	nodes        []*corev1.Node
	binary       string
	listen, http string
	// flags are added to those of `isoline up`.
	flags []string

	dir     string
	isoline *child.Process
}

func newDemo() *demo {
	return &demo{fleet: sandbox.Fleet{Blocks: 4, RacksPerBlock: 4, NodesPerRack: 18}}
}

func main() {
	d := newDemo()
	flag.StringVar(&d.binary, "isoline", "bin/isoline", "`path` of the isoline binary")
	flag.StringVar(&d.listen, "listen", "127.0.0.1:7600", "`address` of Isoline's gRPC API")
	flag.StringVar(&d.http, "http", "127.0.0.1:7601", "`address` of Isoline's HTTP pages")
	flag.Parse()

	// A closed pipe, as in `make demo | head`, must not end the demo before it cleans up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := d.run(ctx)
	if ctx.Err() != nil {
		fmt.Println("\nStopping and cleaning up")
		err = nil
	}
	err = errors.Join(err, d.cleanUp())
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func (d *demo) run(ctx context.Context) error {
	if err := d.checkFlags(); err != nil {
		return err
	}
	if err := d.start(ctx); err != nil {
		return err
	}
	fmt.Print("\n$ isoline tree\n")
	tree := exec.CommandContext(ctx, d.binary, "tree", "--server", d.listen)
	tree.Stdout, tree.Stderr = os.Stdout, os.Stderr
	if err := tree.Run(); err != nil {
		return fmt.Errorf("isoline tree: %w", err)
	}
	d.printHints()
	select {
	case <-ctx.Done():
		return nil
	case <-d.isoline.Done():
		return d.withLog(errors.New("isoline ended"))
	}
}

// start returns once every scene is ready. Call cleanUp afterwards, even if it fails.
func (d *demo) start(ctx context.Context) (err error) {
	if d.dir, err = os.MkdirTemp("", "isoline-demo-"); err != nil {
		return err
	}
	d.nodes = d.fleet.Nodes()
	steps := []struct {
		title string
		do    func(context.Context) error
	}{
		{"Starting the control planes of two clusters and a Karmada hub", d.startClusters},
		{"Adding GPU nodes and workloads", d.populate},
		{"Starting Isoline and its Postgres", d.startIsoline},
		{"Waiting for Isoline's first writes", d.settle},
	}
	for _, step := range steps {
		fmt.Printf("%s ... ", step.title)
		start := time.Now()
		if err := step.do(ctx); err != nil {
			fmt.Println()
			return err
		}
		fmt.Printf("%.1f s\n", time.Since(start).Seconds())
	}
	return d.writeEnv()
}

func (d *demo) checkFlags() (err error) {
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q", flag.Arg(0))
	}
	if d.binary, err = filepath.Abs(d.binary); err != nil {
		return err
	}
	if _, err := exec.LookPath(d.binary); err != nil {
		return fmt.Errorf("%w: run `make build`", err)
	}
	for _, address := range []string{d.listen, d.http} {
		l, err := net.Listen("tcp", address)
		if err != nil {
			return fmt.Errorf("%w\nChoose other ports: make demo DEMOFLAGS='--listen 127.0.0.1:7700 --http 127.0.0.1:7701'", err)
		}
		defer func() { _ = l.Close() }()
	}
	return nil
}

func (d *demo) startClusters(ctx context.Context) error {
	// By default the scheduler scores only some nodes, and may miss those that a scene's pods prefer.
	opts := sandbox.Options{Controllers: []string{"*"}, SchedulerConfig: "percentageOfNodesToScore: 100"}
	for _, s := range scenes {
		opts.CRDs, opts.Operators = append(opts.CRDs, s.crds...), append(opts.Operators, s.operators...)
	}
	group, ctx := errgroup.WithContext(ctx)
	start := func(into **sandbox.Sandbox, opts sandbox.Options) {
		group.Go(func() (err error) {
			*into, err = sandbox.Start(ctx, opts)
			return err
		})
	}
	start(&d.Sandbox, opts)
	start(&d.west, sandbox.Options{CRDs: opts.CRDs})
	start(&d.hub, sandbox.Options{CRDs: []string{"clusters", "resourcebindings", "clusterresourcebindings"}})
	if err := group.Wait(); err != nil {
		return err
	}
	return sandbox.WriteKubeconfig(d.path("kubeconfig"), east, map[string]sandbox.User{east: d.User, west: d.west.User, hub: d.hub.User})
}

func (d *demo) populate(ctx context.Context) error {
	if err := d.CreateNodes(ctx, d.nodes...); err != nil {
		return err
	}
	if err := d.StartKubelet(); err != nil {
		return err
	}
	for _, s := range scenes {
		if s.setUp != nil {
			if err := s.setUp(ctx, d); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *demo) startIsoline(ctx context.Context) error {
	log, err := os.Create(d.path("isoline.log"))
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	cmd := exec.Command(d.binary, "up", "--kubeconfig", d.path("kubeconfig"), "--data-dir", d.path("data"),
		"--context", east, "--context", west, "--context", hub, "--cluster-labels", east+":region=us,"+west+":region=eu",
		"--listen", d.listen, "--http", d.http, "--write", "all")
	cmd.Args, cmd.Env = append(cmd.Args, d.flags...), withoutSettings(os.Environ())
	cmd.Stdout, cmd.Stderr = log, log
	if d.isoline, err = child.Start(cmd, syscall.SIGTERM); err != nil {
		return err
	}
	return d.await(ctx, func(ctx context.Context, d *demo) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+d.http+"/readyz", nil)
		if err != nil {
			return err
		}
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		defer func() { _ = response.Body.Close() }()
		if response.StatusCode != http.StatusOK {
			reason, _ := io.ReadAll(response.Body)
			return fmt.Errorf("isoline is not ready: %s", reason)
		}
		return nil
	})
}

// withoutSettings drops the user's ISOLINE_ variables, which may name a real database or cluster.
func withoutSettings(env []string) []string {
	return slices.DeleteFunc(env, func(v string) bool {
		return strings.HasPrefix(v, "ISOLINE_") && !strings.HasPrefix(v, "ISOLINE_POSTGRES_BIN=")
	})
}

func (d *demo) settle(ctx context.Context) error {
	for _, s := range scenes {
		if s.ready != nil {
			if err := d.await(ctx, s.ready); err != nil {
				return err
			}
		}
	}
	return nil
}

// await polls check until it passes, Isoline ends or patience runs out.
func (d *demo) await(ctx context.Context, check func(context.Context, *demo) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		err := check(ctx, d)
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return d.withLog(err)
		case <-d.isoline.Done():
			return d.withLog(errors.New("isoline ended"))
		case <-time.After(pollInterval):
		}
	}
}

func (d *demo) withLog(err error) error {
	return fmt.Errorf("%w\nIsoline's log ends with:\n%s", err, child.Tail(d.path("isoline.log"), 20))
}

func (d *demo) path(name string) string { return filepath.Join(d.dir, name) }

func (d *demo) cleanUp() (err error) {
	if d.isoline != nil {
		_ = d.isoline.Stop(syscall.SIGTERM, 30*time.Second) // Its data is about to go.
	}
	for _, cluster := range []*sandbox.Sandbox{d.Sandbox, d.west, d.hub} {
		if cluster != nil {
			err = errors.Join(err, cluster.Stop())
		}
	}
	return errors.Join(err, os.RemoveAll(d.dir))
}
