// Package browser runs a headless Chromium that reaches only loopback.
package browser

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/go-rod/rod"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/isoline-project/isoline/internal/child"
	"github.com/isoline-project/isoline/internal/test/checkout"
)

// programs are those that hack/tools looks for.
var programs = []string{
	"chromium", "chromium-browser", "google-chrome",
	"/Applications/Chromium.app/Contents/MacOS/Chromium", "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
}

// Browser is a running Chromium with an empty profile.
type Browser struct {
	*rod.Browser
	process *child.Process
	dir     string
}

func find() (string, error) {
	checkout.UseTools()
	if path := os.Getenv("ISOLINE_CHROMIUM"); path != "" {
		return path, nil
	}
	for _, program := range programs {
		if path, err := exec.LookPath(program); err == nil {
			return path, nil
		}
	}
	return "", errors.New("found no Chromium: run `hack/tools chromium`, or set ISOLINE_CHROMIUM to its path")
}

// Start starts a browser, which the caller must stop.
func Start(ctx context.Context) (*Browser, error) {
	program, err := find()
	if err != nil {
		return nil, err
	}
	b := &Browser{}
	if b.dir, err = os.MkdirTemp("", "isoline-chromium-"); err != nil {
		return nil, err
	}
	if err := b.start(ctx, program); err != nil {
		err = fmt.Errorf("start %s: %w\n%s", program, err, child.Tail(filepath.Join(b.dir, "log"), 10))
		return nil, errors.Join(err, b.Stop())
	}
	return b, nil
}

func (b *Browser) start(ctx context.Context, program string) error {
	cmd := exec.Command(program, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--disable-dev-shm-usage", "--no-proxy-server", "--lang=en-US",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--remote-debugging-port=0", "--user-data-dir="+b.dir)
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // it will not start as root with one
	}
	log, err := os.Create(filepath.Join(b.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if b.process, err = child.Start(cmd, syscall.SIGKILL); err != nil {
		return err
	}

	var portAndPath []string
	err = wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, 2*time.Minute, true, func(context.Context) (bool, error) {
		select {
		case <-b.process.Done():
			return false, errors.New("it ended")
		default:
			text, _ := os.ReadFile(filepath.Join(b.dir, "DevToolsActivePort")) // missing until it listens
			portAndPath = strings.Fields(string(text))
			return len(portAndPath) == 2, nil
		}
	})
	if err != nil {
		return err
	}
	b.Browser = rod.New().NoDefaultDevice().ControlURL("ws://127.0.0.1:" + portAndPath[0] + portAndPath[1])
	return b.Connect()
}

// Stop ends the browser and removes its profile.
func (b *Browser) Stop() error {
	if b.process != nil {
		_ = syscall.Kill(-b.process.PID(), syscall.SIGKILL) // with its helpers, which write to the profile too
		_ = b.process.Wait()                                // it was killed
	}
	var err error
	for range 20 { // a helper may take a moment to die
		if err = os.RemoveAll(b.dir); err == nil {
			break
		}
		time.Sleep(100 * time.Millisecond)
	}
	return err
}
