// Command isoline is every part of Isoline: its three services, and the commands that query them.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/isoline-project/isoline/cmd/isoline/internal/cli"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(cli.Main(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
