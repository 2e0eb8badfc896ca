// Command isoline is every part of Isoline: its three services, and the commands that query them.
// Under the name kubectl-isoline, it is a plugin of kubectl.
package main

import (
	"context"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/isoline-project/isoline/cmd/isoline/internal/cli"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	run := cli.Main
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl-") {
		run = cli.PluginMain
	}
	os.Exit(run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
