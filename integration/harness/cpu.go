package harness

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/procfs"
)

// CPU is seconds of processor time by program, such as "kube-apiserver" or "watcher".
// The test's own process is "load".
type CPU map[string]float64

// MeterCPU returns a function that says what this process and all that it has started
// have used since. It works on Linux only, and leaves out processes that have ended.
func MeterCPU(t testing.TB) func() CPU {
	t.Helper()
	before := family(t)
	return func() CPU {
		t.Helper()
		used := CPU{}
		for pid, now := range family(t) {
			used[now.program] += now.seconds - before[pid].seconds
		}
		return used
	}
}

// Report gives a benchmark one metric for each program.
func (c CPU) Report(b *testing.B) {
	for program, seconds := range c {
		b.ReportMetric(seconds, program+"-cpu-s")
	}
}

type usage struct {
	program string
	seconds float64
}

func family(t testing.TB) map[int]usage {
	t.Helper()
	processes, err := procfs.AllProcs()
	Must(t, err)
	stats := map[int]procfs.ProcStat{}
	for _, p := range processes {
		if stat, err := p.Stat(); err == nil { // It may have ended.
			stats[p.PID] = stat
		}
	}
	found := map[int]usage{}
	for _, p := range processes {
		ancestor := p.PID
		for ancestor != 0 && ancestor != os.Getpid() {
			ancestor = stats[ancestor].PPID
		}
		if ancestor != 0 {
			found[p.PID] = usage{program(p, stats[p.PID]), stats[p.PID].CPUTime()}
		}
	}
	return found
}

func program(p procfs.Proc, stat procfs.ProcStat) string {
	args, _ := p.CmdLine()
	switch {
	case p.PID == os.Getpid():
		return "load"
	case len(args) > 1 && strings.HasPrefix(filepath.Base(args[0]), "isoline"):
		return args[1]
	}
	return stat.Comm
}
