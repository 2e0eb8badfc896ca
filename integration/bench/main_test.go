package bench

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/isoline-project/isoline/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// patience bounds a wait for bulk work.
const patience = 10 * time.Minute

// scaled shrinks a size by the factor BENCH_SHRINK, for a quick try.
func scaled(b *testing.B, n int) int {
	b.Helper()
	text := os.Getenv("BENCH_SHRINK")
	if text == "" {
		return n
	}
	factor, err := strconv.Atoi(text)
	if err != nil || factor < 1 || factor > 50 {
		b.Fatalf("BENCH_SHRINK is %q, not a whole number from 1 to 50", text)
	}
	return n / factor
}

// await is [harness.Eventually] for bulk work.
func await(b *testing.B, check func() error) {
	b.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			b.Fatalf("still failing after %s: %v", patience, err)
		}
	}
}

func awaitReady(b *testing.B, processes ...*harness.Process) {
	b.Helper()
	for _, p := range processes {
		await(b, func() error {
			_, err := p.Get("/readyz")
			return err
		})
	}
}

// samples are durations of one kind of work.
type samples []time.Duration

// quantile uses the nearest rank.
func (s samples) quantile(q float64) time.Duration {
	return slices.Sorted(slices.Values(s))[min(int(q*float64(len(s))), len(s)-1)]
}

func (s samples) mean() time.Duration {
	var sum time.Duration
	for _, d := range s {
		sum += d
	}
	return sum / time.Duration(len(s))
}

func ms(d time.Duration) float64 { return d.Seconds() * 1000 }

func ratio(a, b time.Duration) float64 { return a.Seconds() / b.Seconds() }

// timed returns how long do takes.
func timed(do func()) time.Duration {
	start := time.Now()
	do()
	return time.Since(start)
}

var peakLine = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// peakMiB is the most resident memory that a process has ever had.
func peakMiB(b *testing.B, pid int) float64 {
	b.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	harness.Must(b, err)
	match := peakLine.FindSubmatch(status)
	if match == nil {
		b.Fatalf("process %d has ended", pid)
	}
	kiB, err := strconv.ParseFloat(string(match[1]), 64)
	harness.Must(b, err)
	return kiB / 1024
}

// background runs do until the returned function is called, which waits for it.
func background(b *testing.B, do func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(b.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		do(ctx)
	}()
	stop = func() {
		cancel()
		<-done
	}
	b.Cleanup(stop)
	return stop
}
