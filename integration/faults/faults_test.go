package faults

import (
	"flag"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/test/pgtest"
	"github.com/isoline-project/isoline/services/topology/store"
)

var seed = flag.Uint64("seed", 0, "seeds the churn and the order of faults; by default, 1 in the test and random in the soak")

// fault breaks something and fixes it again.
type fault struct {
	name  string
	cause func(*rig)
	// resets is set if the fault ends a process or sets the database back, which would hide a leak.
	resets bool
}

// groups each get a rig of their own in the test, and take about equally long.
var groups = map[string][]fault{
	"processes": {
		{"kill the watcher's replica", func(r *rig) { r.kill(r.replicaOf(r.watchers).Process) }, true},
		{"kill the writer's replica", func(r *rig) { r.kill(r.replicaOf(r.writers).Process) }, true},
		{"freeze the watcher's replica", func(r *rig) { r.freeze(r.replicaOf(r.watchers).Process) }, false},
		{"freeze the writer's replica", func(r *rig) { r.freeze(r.replicaOf(r.writers).Process) }, false},
		{"kill the watcher", func(r *rig) { r.kill(r.holder(r.watchers)) }, true},
		{"kill the writer", func(r *rig) { r.kill(r.holder(r.writers)) }, true},
		{"freeze the watcher", func(r *rig) { r.freeze(r.holder(r.watchers)) }, false},
		{"freeze the writer", func(r *rig) { r.freeze(r.holder(r.writers)) }, false},
	},
	"stores": {
		{"roll every process", (*rig).roll, true},
		{"crash Postgres", (*rig).crashPostgres, false},
		{"restore Postgres", (*rig).restorePostgres, true},
		{"fail over to a Postgres that is behind", (*rig).rewindPostgres, true},
		{"wipe Postgres", (*rig).wipePostgres, true},
		{"restart the API server", func(r *rig) { harness.Must(r.t, r.sandbox.RestartAPIServer(r.t.Context())) }, false},
		{"restore etcd", (*rig).restoreEtcd, false},
	},
	"connections to the service": {
		{"cut the watchers from the service", func(r *rig) { r.cut(r.watchers.service...) }, false},
		{"stall the watchers to the service", func(r *rig) { r.stall(r.watchers.service...) }, false},
		{"cut the writers from the service", func(r *rig) { r.cut(r.writers.service...) }, false},
		{"stall the writers to the service", func(r *rig) { r.stall(r.writers.service...) }, false},
		{"cut the watcher's replica from Postgres", func(r *rig) { r.isolate(r.replicaOf(r.watchers), (*sandbox.Proxy).Cut) }, false},
		{"stall the writer's replica to Postgres", func(r *rig) { r.isolate(r.replicaOf(r.writers), (*sandbox.Proxy).Stall) }, false},
	},
	"connections to the stores": {
		{"cut the watchers from the API server", func(r *rig) { r.cut(r.watchers.api) }, false},
		{"stall the watchers to the API server", func(r *rig) { r.stall(r.watchers.api) }, false},
		{"cut the writers from the API server", func(r *rig) { r.cut(r.writers.api) }, false},
		{"stall the writers to the API server", func(r *rig) { r.stall(r.writers.api) }, false},
		{"cut both replicas from Postgres", func(r *rig) { r.cut(r.replicas[0].database, r.replicas[1].database) }, false},
		{"stall both replicas to Postgres", func(r *rig) { r.stall(r.replicas[0].database, r.replicas[1].database) }, false},
	},
}

// What piles up while a watcher is away must not pass for the present, nor go on piling up.
func TestAWatcherThatWasLongAwayListsAgain(t *testing.T) {
	t.Parallel()
	sb := harness.NewSandbox(t, sandbox.Options{})
	frozen, alone := harness.NewStack(t, sb, harness.StackOptions{}), harness.NewStack(t, sb, harness.StackOptions{})
	lists := func(s *harness.Stack) float64 {
		return s.Watcher.Metrics().Sum("isoline_watcher_snapshots_total", "kind=node")
	}
	goroutines := func() float64 { return alone.Watcher.Metrics().Sum("go_goroutines") }
	before, watching := map[*harness.Stack]float64{frozen: lists(frozen), alone: lists(alone)}, goroutines()

	frozen.Watcher.Freeze()
	alone.Topology.Stop()
	time.Sleep(store.LeaseTerm + 30*time.Second) // the longest absence after which a watcher resumes
	harness.EventuallyEqual(t, true, func() (bool, error) { return goroutines() < watching/2, nil })

	frozen.Watcher.Thaw()
	alone.Topology.Restart()
	for stack, n := range before {
		harness.EventuallyEqual(t, true, func() (bool, error) { return lists(stack) > n, nil })
	}
}

func TestFaults(t *testing.T) {
	t.Parallel()
	// They mostly wait, so all run at once, whatever -parallel says.
	var running sync.WaitGroup
	defer running.Wait()
	for i, name := range slices.Sorted(maps.Keys(groups)) {
		running.Go(func() {
			t.Run(name, func(t *testing.T) {
				r := newRig(t, rand.New(rand.NewPCG(max(*seed, 1), uint64(i))))
				for _, f := range groups[name] {
					r.suffer(f)
				}
				r.checkExercised()
			})
		})
	}
}

func (r *rig) holder(a *agents) *harness.Process {
	holder, _ := r.active(a)
	return holder
}

func (r *rig) replicaOf(a *agents) *replica {
	_, serving := r.active(a)
	return serving
}

// kill, freeze and isolate last until the others are seen to manage alone.

func (r *rig) kill(p *harness.Process) {
	p.Kill()
	r.probe()
	p.Restart()
}

func (r *rig) freeze(p *harness.Process) {
	p.Freeze()
	defer p.Thaw()
	r.probe()
}

func (r *rig) isolate(replica *replica, fail func(*sandbox.Proxy)) {
	fail(replica.database)
	defer replica.database.Restore()
	r.probe()
}

// cut is noticed at once, so it need not outlast a lease.
func (r *rig) cut(proxies ...*sandbox.Proxy) {
	r.interrupt(proxies, (*sandbox.Proxy).Cut, r.outage()/4)
}

func (r *rig) stall(proxies ...*sandbox.Proxy) {
	r.interrupt(proxies, (*sandbox.Proxy).Stall, r.outage())
}

func (r *rig) interrupt(proxies []*sandbox.Proxy, fail func(*sandbox.Proxy), d time.Duration) {
	for _, proxy := range proxies {
		fail(proxy)
		defer proxy.Restore()
	}
	time.Sleep(d)
}

func (r *rig) roll() {
	for _, p := range r.processes() {
		p.Restart()
		p.WaitReady()
	}
}

func (r *rig) crashPostgres() {
	r.postgres.Crash()
	r.churn.await(10)
	r.postgres.Restart()
}

// moveOn lets facts change and decisions be made, for a restore to lose.
func (r *rig) moveOn() {
	r.probe()
	r.churn.await(18)
}

func (r *rig) restorePostgres() {
	backup := r.postgres.Save()
	r.moveOn()
	r.postgres.Restore(backup)
}

func (r *rig) rewindPostgres() {
	rewind := pgtest.Snapshot(r.t, r.postgres.URL())
	r.moveOn()
	rewind()
}

func (r *rig) wipePostgres() {
	pgtest.Execute(r.t, r.postgres.URL(), `DROP SCHEMA public CASCADE; CREATE SCHEMA public`)
}

func (r *rig) restoreEtcd() {
	backup, err := r.sandbox.Save(r.t.Context())
	harness.Must(r.t, err)
	r.moveOn()
	r.sandbox.StopAPIServer()
	r.audit() // the history that is about to be lost
	harness.Must(r.t, r.sandbox.Restore(r.t.Context(), backup))
	r.audited = backup.Revision
}
