// Screenshot starts the demo and takes the picture of its map that the README shows. Run
// it with `make screenshot`.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/go-rod/rod/lib/proto"

	"github.com/isoline-project/isoline/integration/browser"
	"github.com/isoline-project/isoline/internal/child"
)

func main() {
	demo := flag.String("demo", "bin/demo", "`path` of the demo's binary; further arguments go to it")
	view := flag.String("view", "#open=node/east/b2-r3-n17", "the `link` to show")
	out := flag.String("out", "docs/images/map.png", "the `file` to write")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *demo, *view, *out)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "screenshot:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, demo, view, out string) error {
	grpcPort, grpcErr := child.FreePort()
	httpPort, httpErr := child.FreePort()
	if err := errors.Join(grpcErr, httpErr); err != nil {
		return err
	}
	site := "http://" + child.Loopback(httpPort)
	cmd := exec.Command(demo, append(flag.Args(), "--listen", child.Loopback(grpcPort), "--http", child.Loopback(httpPort))...)
	cmd.Stderr = os.Stderr
	output, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	process, err := child.Start(cmd, syscall.SIGTERM)
	if err != nil {
		return err
	}
	defer func() { _ = process.Stop(syscall.SIGTERM, time.Minute) }() // it cleans up after itself
	defer context.AfterFunc(ctx, func() { process.Signal(syscall.SIGTERM) })()

	for lines := bufio.NewScanner(output); lines.Scan(); {
		if strings.Contains(lines.Text(), site) { // among its hints, which it prints once it has settled
			return shoot(ctx, site+"/"+view, out)
		}
	}
	return errors.New("the demo ended before it was ready")
}

func shoot(ctx context.Context, url, out string) (err error) {
	b, err := browser.Start(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Stop()) }()
	page, err := b.Context(ctx).Timeout(2 * time.Minute).Page(proto.TargetCreateTarget{})
	if err != nil {
		return err
	}
	if err := page.SetViewport(&proto.EmulationSetDeviceMetricsOverride{Width: 1400, Height: 820, DeviceScaleFactor: 1.5}); err != nil {
		return err
	}
	if err := page.Navigate(url); err != nil {
		return err
	}
	if _, err := page.Element("#panel:not([aria-busy]) section"); err != nil {
		return err
	}
	time.Sleep(time.Second) // for the camera's flight and the panel's fade
	picture, err := page.Screenshot(false, nil)
	if err != nil {
		return err
	}
	return os.WriteFile(out, picture, 0o644)
}
