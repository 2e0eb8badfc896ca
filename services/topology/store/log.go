package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

const (
	// Browsing may use one in browseShare connections, which leaves the rest to ingest.
	browseShare = 4
	browseWait  = 15 * time.Second
	// clockSkew is how far a time may lie ahead of the database's clock and still mean now.
	clockSkew = time.Minute
)

var (
	// ErrBusy means that too many readers of the past came first.
	ErrBusy = errors.New("too many questions about the past are being answered; try again")
	// ErrOutOfReach means that the log says nothing about a time.
	ErrOutOfReach = errors.New("the time is out of the log's reach")
)

// TooEarlyError is the [ErrOutOfReach] of a time before a log's start.
type TooEarlyError struct {
	Cluster string
	// Earliest is the zero time if the log is empty.
	Earliest time.Time
	// Trimmed is false if the log is whole, so that the cluster was not yet known.
	Trimmed bool
}

func (e *TooEarlyError) Error() string {
	if e.Earliest.IsZero() {
		return fmt.Sprintf("nothing is recorded about cluster %s yet", e.Cluster)
	}
	why := "it had not connected before"
	if e.Trimmed {
		why = "what came before is past the retention"
	}
	return fmt.Sprintf("the earliest time kept for cluster %s is %s; %s", e.Cluster, e.Earliest.UTC().Format(time.RFC3339Nano), why)
}

func (e *TooEarlyError) Unwrap() error { return ErrOutOfReach }

// Log is one cluster's log in one snapshot of the database, which no commit or
// trim alters. It is for one goroutine.
type Log struct {
	Cluster string
	// Earliest is the time of the oldest entry kept, or the zero time if there is none.
	Earliest time.Time

	tx  pgx.Tx
	row clusterRow
	now time.Time
}

// Browse passes a cluster's log to read. Only a few calls run at once; one that
// has waited too long for its turn fails with [ErrBusy].
func (s *Store) Browse(ctx context.Context, cluster string, read func(*Log) error) error {
	select {
	case s.browsers <- struct{}{}:
		defer func() { <-s.browsers }()
	case <-time.After(browseWait):
		return ErrBusy
	case <-ctx.Done():
		return ctx.Err()
	}
	// Estimates for these queries are far too high, and compiling would cost more than running them.
	options := pgx.TxOptions{BeginQuery: snapshot.BeginQuery + `; SET LOCAL jit = off`}
	return pgx.BeginTxFunc(ctx, s.pool, options, func(tx pgx.Tx) (err error) {
		l := &Log{Cluster: cluster, tx: tx}
		if l.row, err = readCluster(ctx, tx, cluster); err == nil {
			err = tx.QueryRow(ctx, `SELECT now(), (SELECT committed_at FROM entries WHERE cluster_id = $1 AND revision = $2)`,
				l.row.id, max(l.row.earliest, 1)).Scan(&l.now, (*zeronull.Timestamptz)(&l.Earliest))
		}
		if err != nil {
			return fmt.Errorf("read the log of cluster %s: %w", cluster, err)
		}
		return read(l)
	})
}

// Range is the revisions from First to Last, both included.
type Range struct{ First, Last uint64 }

// Range returns the revisions whose changes and writes the log holds.
func (l *Log) Range() Range { return Range{l.row.earliest + 1, l.row.Revision} }

// At returns the last position committed by a time, or [ErrOutOfReach].
func (l *Log) At(ctx context.Context, t time.Time) (p model.Position, err error) {
	if t.After(l.now.Add(clockSkew)) {
		return p, fmt.Errorf("%w: %s is in the future; it is now %s", ErrOutOfReach, t.UTC().Format(time.RFC3339), l.now.UTC().Format(time.RFC3339))
	}
	if l.Earliest.IsZero() || t.Before(l.Earliest) {
		return p, &TooEarlyError{Cluster: l.Cluster, Earliest: l.Earliest, Trimmed: l.row.earliest > 0}
	}
	err = l.tx.QueryRow(ctx, `SELECT revision, id, decisions, committed_at FROM entries
		WHERE cluster_id = $1 AND committed_at <= $2 ORDER BY committed_at DESC LIMIT 1`, l.row.id, t).
		Scan(&p.Revision, &p.Entry, &p.Decisions, &p.Time)
	return p, err
}

// Time returns when a revision was committed. For one that the log no longer holds, it returns the earliest time.
func (l *Log) Time(ctx context.Context, revision uint64) (time.Time, error) {
	times, err := l.Times(ctx, []uint64{revision})
	return times[revision], err
}

// Times is [Log.Time] for many revisions.
func (l *Log) Times(ctx context.Context, revisions []uint64) (map[uint64]time.Time, error) {
	rows, _ := l.tx.Query(ctx, `
		SELECT r, coalesce((SELECT committed_at FROM entries WHERE cluster_id = $1 AND revision = r), $3)
		FROM unnest($2::bigint[]) AS r`, l.row.id, revisions, l.Earliest)
	var (
		revision  uint64
		committed time.Time
	)
	times := make(map[uint64]time.Time, len(revisions))
	_, err := pgx.ForEachRow(rows, []any{&revision, &committed}, func() error {
		times[revision] = committed
		return nil
	})
	return times, err
}

// Now returns the database's time when the log was opened.
func (l *Log) Now() time.Time { return l.now }

// Watched reports whether a watcher held the cluster's lease at a time.
func (l *Log) Watched(ctx context.Context, t time.Time) (watched bool, err error) {
	err = l.tx.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM leases WHERE cluster_id = $1 AND role = 'watcher' AND expires_at > least($2, now()))
			AND NOT EXISTS (SELECT FROM absences WHERE cluster_id = $1 AND began_at <= $2 AND ended_at > $2)`, l.row.id, t).Scan(&watched)
	return watched, err
}

// Load passes every fact that existed at a position to visit, or fails with [ErrDiverged].
func (l *Log) Load(ctx context.Context, at model.Position, visit func(*pb.Fact)) error {
	if known, err := l.row.contains(ctx, l.tx, at); err != nil {
		return err
	} else if !known {
		return ErrDiverged
	}
	lastVersions := func(ofKeysChanged string) string {
		return `SELECT p.fact
			FROM (SELECT DISTINCT kind, namespace, name FROM changes WHERE cluster_id = $1 AND revision ` + ofKeysChanged + ` $2) k,
			LATERAL (SELECT fact FROM changes p
				WHERE (p.cluster_id, p.kind, p.namespace, p.name) = ($1, k.kind, k.namespace, k.name) AND p.revision <= $2
				ORDER BY p.revision DESC LIMIT 1) p
			WHERE p.fact IS NOT NULL`
	}
	// Work from the nearer end of the log.
	query := lastVersions("<=")
	if l.row.Revision-at.Revision < at.Revision-l.row.earliest {
		query = `SELECT fact FROM facts WHERE cluster_id = $1 AND revision <= $2 UNION ALL ` + lastVersions(">")
	}
	rows, _ := l.tx.Query(ctx, query, l.row.id, at.Revision)
	return forEachFact(rows, visit)
}
