package faults

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/test/pgtest"
)

// These faults change the rig's Postgres for good, so they run in order and not in the soak.
func TestPostgresFaults(t *testing.T) {
	t.Parallel()
	r := newRig(t, rand.New(rand.NewPCG(max(*seed, 1), 100)))
	for _, f := range []fault{
		{name: "promote a standby while the old primary comes back read-only", cause: (*rig).failOver},
		{name: "start from an empty database behind PgBouncer", cause: (*rig).usePgBouncer},
		{name: "fill Postgres's disk", cause: (*rig).fillDisk},
		{name: "step Postgres's clock as agents hang", cause: (*rig).stepClock},
	} {
		r.suffer(f)
	}
	r.checkExercised()
}

// awaitStatus waits until `isoline status` shows a text on both replicas.
func (r *rig) awaitStatus(text string) {
	r.t.Helper()
	for _, replica := range r.replicas {
		harness.Eventually(r.t, func() error {
			if result := replica.Query("status"); !strings.Contains(result.Stdout, text) {
				return fmt.Errorf("%s does not say %q:\n%s%s", replica, text, result.Stdout, result.Stderr)
			}
			return nil
		})
	}
}

// moveDatabase sends the replicas' new connections to another address, and keeps the open ones.
func (r *rig) moveDatabase(address string) {
	for _, replica := range r.replicas {
		harness.Must(r.t, replica.database.Retarget(address))
	}
}

func (r *rig) failOver() {
	old, standby := r.postgres, r.postgres.NewStandby()
	r.probe()
	old.Crash()
	r.awaitStatus("Postgres is out of reach")
	standby.Promote()
	old.RestartAsStandby()
	r.replicas[0].Restart() // One that starts now must name the cause too.
	r.awaitStatus("Postgres is read-only")

	r.postgres = standby
	r.moveDatabase(standby.Address())
	r.probe()
}

func (r *rig) usePgBouncer() {
	r.moveDatabase(r.postgres.NewPgBouncer())
	r.interrupt([]*sandbox.Proxy{r.replicas[0].database, r.replicas[1].database}, (*sandbox.Proxy).Cut, 0)
	r.wipePostgres() // so that both replicas migrate through it
	r.moveOn()
}

func (r *rig) fillDisk() {
	free := pgtest.FillDisk(r.t, r.postgres.URL(), "entries")
	r.awaitStatus("Postgres is out of disk space")
	free()
	r.probe()
}

func (r *rig) stepClock() {
	setClock := r.postgres.FakeClock()
	r.probe()
	setClock(time.Hour)
	r.probe()

	// The leases now last for an hour by Postgres's clock, and their holders cannot release them.
	for _, p := range []*harness.Process{r.holder(r.watchers), r.holder(r.writers)} {
		p.Freeze()
		defer p.Thaw()
	}
	setClock(0)
	r.probe()
}
