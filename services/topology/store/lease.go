package store

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// LeaseTerm is how long a lease lasts after it is taken or renewed.
const LeaseTerm = 6 * time.Second

// Role is the part that an agent plays for a cluster.
type Role string

// Each cluster has one lease per role.
const (
	Watcher Role = "watcher"
	Writer  Role = "writer"
)

// Lease is one session's right to act in a role. It outlives its term for as long
// as nobody else takes it, and the database keeps every batch committed under it.
type Lease struct {
	Cluster string
	Role    Role
	token   int64
	// sequence is that of the last batch committed under the lease. A failover can lose
	// batches but keep the token, and behind a pooler it need not break a connection.
	sequence atomic.Uint64
}

// Grant is the answer to a request for a lease.
type Grant struct {
	// Lease is nil if Holder has it.
	Lease  *Lease
	Holder string
	// Resumed is true if the watcher's cursor is where the log ends.
	Resumed bool
	// Revision is the cluster's revision once the lease was taken.
	Revision uint64
}

// Acquire takes a lease if it is free, has run out, or belongs to the same instance. A
// writer's lease has run out only once this Store has seen it go unrenewed for a term.
//
// A watcher's first request ties the cluster's name to its UID; a writer gets
// [ErrNoCluster] until then. Unless a watcher resumes, every kind stops being
// fresh in the same transaction.
func (s *Store) Acquire(ctx context.Context, role Role, hello *pb.Hello) (grant Grant, err error) {
	// A full disk may take a lease but no batch. A watcher that resumed again and again
	// would then keep old facts looking fresh, so it must list, and not at once.
	sinceDiskFull := s.sinceDiskFull()
	if role == Watcher && sinceDiskFull < diskFullDelay {
		return Grant{}, errors.New("the database has just run out of disk space")
	}
	err = s.write(ctx, func(tx pgx.Tx) error {
		row, err := lockCluster(ctx, tx, hello.Cluster)
		if errors.Is(err, ErrNoCluster) && role == Watcher {
			if _, err := tx.Exec(ctx, `INSERT INTO clusters (name, uid) VALUES ($1, $2) ON CONFLICT DO NOTHING`, hello.Cluster, hello.ClusterUid); err != nil {
				return err
			}
			row, err = lockCluster(ctx, tx, hello.Cluster)
		}
		if err != nil {
			return err
		}
		if row.uid != hello.ClusterUid {
			return fmt.Errorf("%w: the name is tied to the kube-system UID %s, but this kubeconfig leads to %s; if the cluster was rebuilt, run `isoline cluster forget %s`",
				ErrWrongCluster, row.uid, hello.ClusterUid, hello.Cluster)
		}

		// A watcher acts only through commits, which check its token, so one that loses its lease
		// early does no harm. A writer goes on for the term that it was promised, even if the
		// database's clock has stepped past that.
		current, err := s.lockLease(ctx, tx, row.id, role)
		if err != nil {
			return err
		}
		if free := current.abandoned || current.instance == hello.Instance || role == Watcher && current.expired; !free {
			grant = Grant{Holder: current.instance}
			return nil
		}

		lease := &Lease{Cluster: hello.Cluster, Role: role, token: randomID()}
		features := make([]int32, len(hello.Features))
		for i, f := range hello.Features {
			features[i] = int32(f)
		}
		_, err = tx.Exec(ctx, noteAbsence(` WHERE cluster_id = $1 AND role = $2`)+`
			INSERT INTO leases (cluster_id, role, token, instance, version, features, expires_at)
			VALUES ($1, $2, $3, $4, $5, $6, clock_timestamp() + $7::interval)
			ON CONFLICT (cluster_id, role) DO UPDATE
			SET (token, instance, version, features, expires_at) = (excluded.token, excluded.instance, excluded.version, excluded.features, excluded.expires_at)`,
			row.id, role, lease.token, hello.Instance, hello.Version, features, LeaseTerm)
		if err != nil {
			return err
		}

		grant = Grant{Lease: lease, Revision: row.Revision}
		if role != Watcher {
			return nil
		}
		// The batch after the cursor may have been stored and its acknowledgement lost.
		at := hello.Resume
		grant.Resumed = at != nil && at.Run == row.run && (at.Sequence == row.sequence || at.Sequence+1 == row.sequence) && sinceDiskFull >= diskFullMemory
		if grant.Resumed {
			return nil
		}
		entry, err := appendEntry(ctx, tx, row, preparedCommit{Commit: Commit{Cursor: &pb.Cursor{}, Sweeps: []Sweep{{Kind: pb.Kind_KIND_FRESHNESS}}}})
		grant.Revision = entry.Revision
		return err
	})
	if err != nil {
		return Grant{}, fmt.Errorf("open a %s session for cluster %s: %w", role, hello.Cluster, err)
	}
	return grant, nil
}

// leaseState is what decides whether a lease may pass on.
type leaseState struct {
	instance string
	// abandoned is set if it was never taken, was released, or was seen to go unrenewed for a term.
	abandoned bool
	// expired is set if it has run out by the database's clock.
	expired bool
}

// lockLease keeps a lease from being renewed until the transaction ends. It needs the cluster's lock.
func (s *Store) lockLease(ctx context.Context, tx pgx.Tx, clusterID int32, role Role) (state leaseState, err error) {
	r := leaseReading{key: leaseKey{clusterID, role}, asked: time.Now()}
	err = tx.QueryRow(ctx, `SELECT instance, token, expires_at, clock_timestamp() FROM leases WHERE cluster_id = $1 AND role = $2 FOR NO KEY UPDATE`,
		clusterID, role).Scan(&state.instance, &r.token, &r.expiry, &r.now)
	if errors.Is(err, pgx.ErrNoRows) {
		return leaseState{abandoned: true}, nil
	} else if err != nil {
		return state, err
	}
	state.abandoned = r.token == releasedToken || r.asked.Sub(s.leases.observe(r).firstSeen) >= LeaseTerm
	state.expired = !r.expiry.After(r.now)
	return state, nil
}

// releasedToken is the token of a lease that its holder gave up.
const releasedToken = 0

// whereLease finds a lease by its cluster, role and token, if the database has the batch with a given sequence.
const whereLease = ` WHERE cluster_id = (SELECT id FROM clusters WHERE name = $1 AND sequence >= $4) AND role = $2 AND token = $3`

// noteAbsence begins a statement that extends a lease. If that is a watcher's and
// has run out, the time since then is recorded as unwatched.
func noteAbsence(where string) string {
	return `WITH absence AS (
		INSERT INTO absences (cluster_id, began_at, ended_at)
		SELECT cluster_id, expires_at, clock_timestamp() FROM leases` + where + ` AND role = 'watcher' AND expires_at < clock_timestamp()
		ON CONFLICT DO NOTHING) `
}

// Renew makes a lease last for another term. It does not wait for commits.
func (s *Store) Renew(ctx context.Context, l *Lease) error {
	tag, err := s.pool.Exec(ctx, noteAbsence(whereLease)+`UPDATE leases SET expires_at = clock_timestamp() + $5::interval`+whereLease,
		l.Cluster, l.Role, l.token, l.sequence.Load(), LeaseTerm)
	if err == nil && tag.RowsAffected() == 0 {
		err = ErrLeaseLost
	}
	if s.noteError(err) != nil {
		return fmt.Errorf("renew the %s lease of cluster %s: %w", l.Role, l.Cluster, err)
	}
	return nil
}

// Release frees a lease, unless it has already passed on.
func (s *Store) Release(ctx context.Context, l *Lease) error {
	// The row stays, to say since when nobody has held it.
	if _, err := s.pool.Exec(ctx, `UPDATE leases SET token = $5, expires_at = least(expires_at, now())`+whereLease,
		l.Cluster, l.Role, l.token, 0, releasedToken); s.noteError(err) != nil {
		return fmt.Errorf("release the %s lease of cluster %s: %w", l.Role, l.Cluster, err)
	}
	return nil
}

// randomID is never zero.
func randomID() int64 { return rand.Int64() | 1 }
