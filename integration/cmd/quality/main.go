// Quality measures Isoline's placement beside models of other schedulers, and prints the tables of docs/quality.md.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"strings"
)

func main() {
	log.SetFlags(0)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx)
	if stop(); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) (err error) {
	data := flag.String("data", "", "a `folder` with lingjun-topology.csv and stepfun-faults.json; without it, both are generated")
	first := flag.Uint64("first-seed", 101, "the first seed; tune on 1 to 10, and report on others")
	seeds := flag.Int("seeds", 10, "how many seeds")
	only := flag.String("only", "", "the experiments to run, with commas: speed, required, preferred, defrag, stranding, no-limits; all by default")
	profile := flag.String("cpuprofile", "", "write a CPU profile to this `file`")
	load := flag.Float64("load", 0, "the one load to simulate weeks at, such as 0.9; both 0.9 and 1.1 by default")
	flag.Parse()
	debug.SetGCPercent(400) // the heap is small, and would be collected all the time

	b := &bench{network: generatedNetwork(), firstSeed: *first, seeds: *seeds, loads: []float64{0.9, 1.1}}
	if *load > 0 {
		b.loads = []float64{*load}
	}
	if *data != "" {
		if b.network, err = publishedNetwork(*data); err != nil {
			return err
		}
	}
	if b.cluster, err = b.network.cluster(); err != nil {
		return err
	}
	if *profile != "" {
		file, err := os.Create(*profile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	fmt.Printf("Synthetic jobs on %s: %d hosts. Each figure is the mean of the seeds %d to %d.\n", b.network.description, len(b.network.hosts), *first, *first+uint64(*seeds)-1)
	for _, e := range experiments {
		if *only == "" || slices.Contains(strings.Split(*only, ","), e.name) {
			fmt.Printf("\n## %s\n\n", e.title)
			if err := e.run(b, ctx); err != nil {
				return err
			}
		}
	}
	return nil
}
