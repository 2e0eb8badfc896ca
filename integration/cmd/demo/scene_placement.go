package main

import (
	"context"
	"os"
	"path/filepath"

	"github.com/isoline-project/isoline/internal/test/checkout"
)

var _ = addScene(scene{
	setUp: func(_ context.Context, d *demo) error {
		root, err := checkout.Root()
		if err != nil {
			return err
		}
		return os.CopyFS(d.path("examples"), os.DirFS(filepath.Join(root, "deploy", "examples")))
	},
	hints: func(d *demo) []hint {
		ask := func(command, file string) string {
			return "isoline " + command + " -f " + quote(d.path(filepath.Join("examples", file)))
		}
		return []hint{
			{"Ask where a training job would go, and how many like it fit", ask("place", "job.yaml") + "\n" + ask("capacity", "job.yaml")},
			{"Ask about a job that no rack holds: the nearest racks say what they lack", ask("place", "job-too-wide.yaml")},
			{"Ask where one pod can run, and why not elsewhere", ask("fit", "pod.yaml")},
		}
	},
})
