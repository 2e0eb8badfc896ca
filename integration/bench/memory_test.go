package bench

import (
	"testing"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
)

// BenchmarkMemory takes each process's peak over a first start, with all results on, and
// over a second snapshot, such as the watcher takes every hour.
func BenchmarkMemory(b *testing.B) {
	c := cluster{"main", scaled(b, 5000), scaled(b, 150000)}
	harness.Once(b, c.String(), func(b *testing.B) {
		sb := c.start(b, sandbox.Options{CRDs: []string{"hypernodes", "nodereadinessrules", "podgroups"}})
		harness.Must(b, sb.Apply(b.Context(), controllerInputs))
		var s *isoline
		b.ReportMetric(timed(func() { s = startIsoline(b, sb, c) }).Seconds(), "first-start-s")
		watcher := peakMiB(b, s.watcher.PID())

		b.ReportMetric(timed(func() {
			s.watcher.Restart()
			awaitReady(b, s.watcher)
			await(b, func() error { return s.holds(b, c, true) })
		}).Seconds(), "snapshot-s")
		b.ReportMetric(max(watcher, peakMiB(b, s.watcher.PID())), "watcher-MiB")
		b.ReportMetric(peakMiB(b, s.PID()), "service-MiB")
		b.ReportMetric(peakMiB(b, s.writer.PID()), "writer-MiB")
	})
}
