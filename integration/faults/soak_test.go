package faults

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/isoline-project/isoline/integration/harness"
)

var soakTime = flag.Duration("soak", 10*time.Minute, "how long BenchmarkSoak goes on")

// BenchmarkSoak causes faults at random. In its second half none of them ends a process or
// sets the database back, so that whatever leaks adds up.
func BenchmarkSoak(b *testing.B) {
	chosen := cmp.Or(*seed, rand.Uint64())
	fmt.Printf("seed %d; repeat the order of faults with: make soak SEED=%[1]d\n", chosen)
	random := rand.New(rand.NewPCG(chosen, 0))
	r := newRig(b, rand.New(rand.NewPCG(chosen, 1)))
	r.outage = func() time.Duration { // now and then past every timeout
		return time.Duration(pick(random, []int{1, 3, 5, 7, 7, 12, 20, 50})) * time.Second
	}
	var faults []fault
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		faults = append(faults, groups[name]...)
	}

	var halves [2][]usage
	for half := range halves {
		var deck []fault
		for started := time.Now(); time.Since(started) < *soakTime/2; deck = deck[1:] {
			if len(deck) == 0 {
				deck = slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return half == 1 && f.resets })
				random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
			}
			fmt.Printf("%s  %-42s", time.Now().Format(time.TimeOnly), deck[0].name)
			r.suffer(deck[0])
			u := r.measure()
			fmt.Println(u)
			halves[half] = append(halves[half], u)
		}
	}
	r.checkExercised()

	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(out, "\nAt rest\tPeak of the first half\tAt the end\tBound")
	for i, last := range halves[1][len(halves[1])-1] {
		var peak float64
		for _, u := range halves[0] {
			peak = max(peak, u[i].value)
		}
		bound := 1.5*peak + last.slack
		_, _ = fmt.Fprintf(out, "%s\t%.0f\t%.0f\t%.0f\n", last.name, peak, last.value, bound)
		if last.value > bound {
			b.Errorf("%s grew from %.0f to %.0f", last.name, peak, last.value)
		}
	}
	harness.Must(b, out.Flush())
}

// usage is the same gauges each time, in the same order.
type usage []gauge

type gauge struct {
	name string
	// slack allows for what varies at rest, such as idle connections.
	value, slack float64
}

func (u usage) String() (text string) {
	for _, g := range u {
		text += fmt.Sprintf(" %6.0f", g.value)
	}
	return text
}

// measure takes the larger value of each role's two processes.
func (r *rig) measure() (u usage) {
	for pair := range slices.Chunk(r.processes(), 2) {
		heap, goroutines := gauge{name: pair[0].Args[0] + " heap, KiB", slack: 2048}, gauge{name: pair[0].Args[0] + " goroutines", slack: 10}
		for _, p := range pair {
			_, err := p.Get("/debug/pprof/heap?gc=1")
			harness.Must(r.t, err)
			metrics := p.Metrics()
			heap.value = max(heap.value, metrics.Sum("go_memstats_heap_alloc_bytes")/1024)
			goroutines.value = max(goroutines.value, metrics.Sum("go_goroutines"))
		}
		u = append(u, heap, goroutines)
	}
	rows := query[float64](r, `SELECT (SELECT count(*) FROM facts) + (SELECT count(*) FROM entries) + (SELECT count(*) FROM changes) + (SELECT count(*) FROM writes)`)
	size := query[float64](r, `SELECT sum(pg_total_relation_size(relid)) / 1024 FROM pg_stat_user_tables`)
	// The brake's permits last ten minutes, and autovacuum comes once a minute.
	return append(u, gauge{"database rows", rows[0], 500}, gauge{"database size, KiB", size[0], 8192})
}

// BenchmarkRecovery measures, under churn, the time from the loss of a process until a
// change made just after it is written. For a clean stop that includes the process's exit.
func BenchmarkRecovery(b *testing.B) {
	r := newRig(b, rand.New(rand.NewPCG(max(*seed, 1), 0)))
	victims := []struct {
		name string
		find func() *harness.Process
	}{
		{"the watcher's replica", func() *harness.Process { return r.replicaOf(r.watchers).Process }},
		{"the writer's replica", func() *harness.Process { return r.replicaOf(r.writers).Process }},
		{"the watcher", func() *harness.Process { return r.holder(r.watchers) }},
		{"the writer", func() *harness.Process { return r.holder(r.writers) }},
	}
	ways := []struct {
		name          string
		target        time.Duration
		lose, restore func(*harness.Process)
	}{
		{"kill", 10 * time.Second, (*harness.Process).Kill, (*harness.Process).Restart},
		{"freeze", 10 * time.Second, (*harness.Process).Freeze, (*harness.Process).Thaw},
		{"stop", 2 * time.Second, (*harness.Process).Stop, (*harness.Process).Restart},
	}
	for b.Loop() {
		for _, way := range ways {
			for _, victim := range victims {
				name := way.name + " " + victim.name
				r.suffer(fault{name: name, cause: func(*rig) {
					p, started := victim.find(), time.Now()
					way.lose(p)
					defer way.restore(p)
					r.probe()
					took := time.Since(started)
					if fmt.Printf("%-30s %5.2f s\n", name, took.Seconds()); took > way.target {
						b.Errorf("%s took %s, more than %s", name, took, way.target)
					}
				}})
			}
		}
	}
}
