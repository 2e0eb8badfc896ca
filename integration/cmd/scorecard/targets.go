package main

import (
	"fmt"
	"regexp"
	"strings"
)

// target bounds one metric of one benchmark.
type target struct {
	work            string
	benchmark, unit string
	limit           float64
	atLeast         bool
	// format words a value, and detail the benchmark's other metrics, each named as {unit}.
	format, detail string
}

const (
	atMost, atLeast = false, true
	controllers     = "Controllers/.*/"
	isoline         = controllers + "isoline/"
	peer            = controllers + "peer-"
	bindings        = "Bindings/.*/"
	queue           = "Queue/.*/"
	fleet           = "Fleet/.*/"
)

var targets = []target{
	{"A node changes rack, p50", isoline + "move", "p50-x-floor", 8, atMost, "%s× floor", "{p50-ms} ms"},
	{"Writes for that move", isoline + "move", "writes/move", 4, atMost, "%s", ""},
	{"A condition flips, 5 a second, p50", isoline + "flip", "p50-x-floor", 5, atMost, "%s× floor", "{p50-ms} ms"},
	{"A condition flips, p99", isoline + "flip", "p99-x-floor", 30, atMost, "%s× floor", "{p99-ms} ms"},
	{"500 flips at once", isoline + "burst", "x-ideal", 1.2, atMost, "%s× a controller that costs nothing", "{s} s against {ideal-s} s"},
	{"A pod until its PodGroup, p50", isoline + "podgroup", "p50-x-floor", 5, atMost, "%s× floor", "{p50-ms} ms"},
	{"Fit over gRPC, bound local PV", "Fit/nodes=[0-9]+/pods=[0-9]+", "x-faster", 100, atLeast, "%s× kube-scheduler's speed", "{mean-ms} ms against {scheduler-mean-ms} ms"},
	{"Place 2,304 pods on 2,500 nodes, in process", "Place/.*/empty", "ms/op", 2, atMost, "%s ms", ""},
	{"Place them on nodes that are 70% full", "Place/.*/full=70%", "ms/op", 2, atMost, "%s ms", ""},
	{"Place 2,304 pods over gRPC, manifest included", "PlaceCall/.*", "mean-ms", 10, atMost, "%s ms", "p50 {p50-ms} ms, p99 {p99-ms} ms"},
	{"plan preempt, for 64 nodes in one block", "Plan/.*/preempt", "x-place", 50, atMost, "%s× one Place", "{cpu-ms} ms of CPU"},
	{"plan drain, for a block of 256 nodes", "Plan/.*/drain", "x-place", 50, atMost, "%s× one Place", "{cpu-ms} ms of CPU"},
	{"plan defrag, for the cluster", "Plan/.*/defrag", "ms/op", 5000, atMost, "%s ms", ""},
	{"Fit for a GPU and a NIC on one root, compact reply", "DeviceFit/.*", "x-faster", 100, atLeast, "%s× kube-scheduler's speed", "{mean-ms} ms against {scheduler-mean-ms} ms"},
	{"The same Fit with the default reply", "DeviceFit/.*", "full-x-faster", 100, atLeast, "%s× kube-scheduler's speed", "{full-mean-ms} ms"},
	{"Place 1,024 such pods", "Devices/.*/place/.*", "x-plugin", 3, atMost, "%s× with a device plugin", "{fastest-ms} ms against {plugin-ms} ms"},
	{"Refuse 32 devices of 31 free", "Devices/.*/refuse", "fastest-ms", 10, atMost, "%s ms", "{first-ms} ms the first time"},
	{"The service's live heap for each device", "DeviceFit/.*", "KiB/device", 2, atMost, "%s KiB", ""},
	{"A taint while 10,000 gangs wait, p99", queue + "deep/flip", "p99-x-empty", 2, atMost, "%s× an empty queue", "{p99-ms} ms against {empty-p99-ms} ms"},
	{"A change of rack while they wait, p99", queue + "deep/move", "p99-x-empty", 2, atMost, "%s× an empty queue", "{p99-ms} ms against {empty-p99-ms} ms"},
	{"A gang that fits behind them, slowest", queue + "deep/arrival", "slowest-ms", 1000, atMost, "%s ms", "p50 {p50-ms} ms"},
	{"CPU for a pod event while they wait", queue + "deep/pod-event", "x-empty", 2, atMost, "%s× an empty queue", "{cpu-ms} ms against {empty-cpu-ms} ms"},
	{"CPU for each of 2,000 gangs that fit at once", queue + "many-at-once", "x-few", 1.5, atMost, "%s× each of 200", "{cpu-ms/gang} ms against {few-cpu-ms/gang} ms"},
	{"1,000 Karmada bindings", bindings + "isoline", "x-bare", 2, atMost, "%s× bare writes", "{s} s"},
	{"Durable ingest over gRPC", "Ingest/.*", "%-of-sql", 60, atLeast, "%s%% of plain SQL", "{rows/s} against {sql-rows/s} rows/s"},
	{"Peak memory: watcher", "Memory/.*", "watcher-MiB", 100, atMost, "%s MiB", ""},
	{"Peak memory: service", "Memory/.*", "service-MiB", 600, atMost, "%s MiB", ""},
	{"Peak memory: writer", "Memory/.*", "writer-MiB", 60, atMost, "%s MiB", ""},
	{"Ten clusters: memory", "Clusters/.*/ten", "memory-x-one", 12, atMost, "%s× one", "{peak-MiB} MiB"},
	{"Ten clusters: start-up", "Clusters/.*/ten", "start-x-one", 12, atMost, "%s× one", "{start-s} s"},
	{"Ten clusters: CPU for one delta", "Clusters/.*/ten", "delta-x-one", 1.5, atMost, "%s× one", "{delta-cpu-ms} ms"},
	{"Query p99 during another's snapshot", "Clusters/.*/during-snapshot", "x-rest", 5, atMost, "%s× at rest", "{p99-ms} ms against {rest-p99-ms} ms"},
	{"100 clusters: a replica's peak memory", fleet + "memory", "peak-GiB", 8, atMost, "%s GiB", "live heap {live-GiB} GiB"},
	{"100 clusters: ready after a restart", fleet + "restart", "ready-s", 60, atMost, "%s s", "every watcher is back after {fresh-s} s"},
	{"100 clusters: Place 2,304 pods in any of them", fleet + "place/gang=2304", "x-one", 20, atMost, "%s× one cluster", "{all-p50-ms} ms against {one-p50-ms} ms"},
	{"100 clusters: Place 64 pods in any of them", fleet + "place/gang=64", "x-one", 20, atMost, "%s× one cluster", "{all-p50-ms} ms against {one-p50-ms} ms"},
}

var placeholder = regexp.MustCompile(`\{.*?\}`)

func (t target) details(all results) string {
	return placeholder.ReplaceAllStringFunc(t.detail, func(unit string) string {
		value, _ := all.find(t.benchmark, strings.Trim(unit, "{}"))
		return figure(value)
	})
}

type score struct {
	target
	value  float64
	detail string
}

// share is how much of its allowance a result uses. Above 1 it misses the target.
func (s score) share() float64 {
	if s.atLeast {
		return s.limit / s.value
	}
	return s.value / s.limit
}

func (s score) words(v float64) string { return fmt.Sprintf(s.format, figure(v)) }

func table(scores []score) string {
	var b strings.Builder
	b.WriteString("| Work | Result | Target | Met |\n|---|---|---|---|\n")
	for _, s := range scores {
		result, bound, met := s.words(s.value), "≤", "yes"
		if s.detail != "" {
			result += " (" + s.detail + ")"
		}
		if s.atLeast {
			bound = "≥"
		}
		if s.share() > 1 {
			met = "**no**"
		}
		number, _, _ := strings.Cut(s.words(s.limit), " ")
		fmt.Fprintf(&b, "| %s | %s | %s %s | %s |\n", s.work, result, bound, number, met)
	}
	return b.String()
}

var contests = []struct{ work, ours, theirs, unit string }{
	{"A node changes rack, p50 in ms", isoline + "move", peer + "hypernodes/move", "p50-ms"},
	{"Writes for that move", isoline + "move", peer + "hypernodes/move", "writes/move"},
	{"A pod until its PodGroup, p50 in ms", isoline + "podgroup", peer + "podgroups/podgroup", "p50-ms"},
	{"A condition flips, 5 a second, p50 in ms", isoline + "flip", peer + "readiness/flip", "p50-ms"},
	{"500 flips at once, in s", isoline + "burst", peer + "readiness/burst", "s"},
	{"1,000 bindings, in s", bindings + "isoline", bindings + "peer", "s"},
	{"Peak MiB, all of Isoline against HyperNodes alone", isoline + "memory", peer + "hypernodes/memory", "peak-MiB"},
	{"The same against PodGroups alone", isoline + "memory", peer + "podgroups/memory", "peak-MiB"},
	{"The same against readiness alone", isoline + "memory", peer + "readiness/memory", "peak-MiB"},
}

// cpuTable shows who spends the processor's time where that is what limits a result.
func cpuTable(all results) string {
	var b strings.Builder
	for _, row := range []struct{ work, benchmark string }{
		{"500 bare patches", controllers + "bare-burst"},
		{"500 flips, each tainted by its sender", controllers + "ideal-burst"},
		{"500 flips, tainted by Isoline", isoline + "burst"},
		{"1,000 bindings, bare writes", bindings + "bare"},
		{"1,000 bindings, by Isoline", bindings + "isoline"},
		{"Ingest over gRPC", "Ingest/.*"},
		{"100 clusters: first snapshots", fleet + "first-snapshots"},
	} {
		if _, ran := all.find(row.benchmark, "load-cpu-s"); !ran {
			continue
		}
		if b.Len() == 0 {
			b.WriteString("\n| Seconds | Elapsed | API server | etcd and load | Postgres | Service | Watcher | Writer |\n|---|---|---|---|---|---|---|---|\n")
		}
		b.WriteString("| " + row.work + " |")
		for _, unit := range []string{"s", "kube-apiserver-cpu-s", "load-cpu-s", "postgres-cpu-s", "topology-cpu-s", "watcher-cpu-s", "writer-cpu-s"} {
			value, _ := all.find(row.benchmark, unit)
			fmt.Fprintf(&b, " %.2f |", value)
		}
		b.WriteString("\n")
	}
	return b.String()
}

// peerTable is empty if no other controller was measured.
func peerTable(all results) string {
	var b strings.Builder
	for _, c := range contests {
		ours, ranOurs := all.find(c.ours, c.unit)
		theirs, ranTheirs := all.find(c.theirs, c.unit)
		if !ranOurs || !ranTheirs {
			continue
		}
		if b.Len() == 0 {
			b.WriteString("\n| Work | Isoline | Peer | Peer ÷ Isoline |\n|---|---|---|---|\n")
		}
		over, note := "", ""
		if n, ok := all.find(c.theirs, "unfinished"); ok {
			over, note = "> ", fmt.Sprintf(" (%s unfinished)", figure(n))
		}
		fmt.Fprintf(&b, "| %s | %s | %s%s%s | %s%s |\n", c.work, figure(ours), over, figure(theirs), note, over, figure(theirs/ours))
	}
	return b.String()
}
