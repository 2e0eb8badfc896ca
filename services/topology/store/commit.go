package store

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/panics"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// Commit is one cluster's part of a transaction.
type Commit struct {
	Cluster string
	// Lease, if set, must still be held.
	Lease *Lease
	// DecidedAt, if set, makes the commit a decision taken in view of that position.
	// It fails with [ErrConflict] if another decision has been recorded since.
	DecidedAt *model.Position
	// Imposed makes the commit a decision that is stored whatever was decided before. Decisions
	// taken without knowing of it then fail with [ErrConflict].
	Imposed bool
	// Cursor, if set, is stored as the watcher's last batch.
	Cursor *pb.Cursor

	// Deltas are in order: the last one for a key counts.
	Deltas      []*pb.Delta
	Sweeps      []Sweep
	Writes      []*pb.Write
	Traceparent string
}

// Sweep removes the stored facts of a kind that are neither in Keep nor in the commit's deltas.
type Sweep struct {
	Kind pb.Kind
	Keep sets.Set[fact.Key]
}

// Entry is one revision of a cluster's log.
type Entry struct {
	Cluster string
	model.Position
	// Parent is the id of the entry before. A commit that changes nothing appends
	// nothing, and returns the last entry's position with Parent equal to Entry.
	Parent      int64
	Traceparent string
	// Deltas has one for each fact that really changed.
	Deltas []*pb.Delta
	// Replaced and Writes are filled in by [Store.ReadDetailed]. Replaced holds, for
	// each delta, the fact before it, or nil.
	Replaced []*pb.Fact
	Writes   []*pb.Write
}

// Appended reports whether a commit added the entry to the log.
func (e Entry) Appended() bool { return e.Parent != e.Entry }

// Commit stores all of the commits or none, and returns their entries by cluster
// name. A fact that is already stored, whatever its resource version, is not
// written again, so repeating a commit changes nothing.
func (s *Store) Commit(ctx context.Context, commits ...Commit) (entries []Entry, err error) {
	// One order of locks rules out deadlocks.
	commits = slices.SortedFunc(slices.Values(commits), func(a, b Commit) int { return strings.Compare(a.Cluster, b.Cluster) })
	var encoders sync.WaitGroup
	defer encoders.Wait() // they may write to the facts
	prepared := make([]preparedCommit, len(commits))
	for i, c := range commits {
		prepared[i] = prepare(c, &encoders)
	}
	err = s.write(ctx, func(tx pgx.Tx) error {
		entries = nil
		for _, c := range prepared {
			entry, err := commit(ctx, tx, c)
			if err != nil {
				return fmt.Errorf("cluster %s: %w", c.Cluster, err)
			}
			entries = append(entries, entry)
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("commit: %w", err)
	}
	for _, c := range commits {
		if c.Lease != nil && c.Cursor != nil {
			c.Lease.sequence.Store(c.Cursor.Sequence)
		}
	}
	return entries, nil
}

// preparedCommit is a commit with all that can be worked out without the database.
type preparedCommit struct {
	Commit
	// last has the last delta for each key.
	last map[fact.Key]*pb.Delta
	puts []putChunk
}

// prepare starts to encode a large commit in the background, so that Postgres stores one chunk while the next is encoded.
func prepare(c Commit, encoders *sync.WaitGroup) preparedCommit {
	last := make(map[fact.Key]*pb.Delta, len(c.Deltas))
	for _, d := range c.Deltas {
		last[fact.Target(d)] = d
	}
	puts := putChunks(last)
	if len(puts) > 1 {
		encoders.Go(func() {
			for _, chunk := range puts {
				// The transaction meets the same error, or panic, when it comes to this chunk.
				_ = panics.Catch(func() error {
					_, err := chunk()
					return err
				})
			}
		})
	}
	return preparedCommit{c, last, puts}
}

func commit(ctx context.Context, tx pgx.Tx, c preparedCommit) (Entry, error) {
	var row clusterRow
	batch, held := &pgx.Batch{}, true
	batch.Queue(selectCluster+` FOR NO KEY UPDATE`, c.Cluster).QueryRow(row.scan)
	if l := c.Lease; l != nil {
		// A statement of its own, to see whoever took the lease while the lock was awaited.
		batch.Queue(`SELECT EXISTS (SELECT FROM leases`+whereLease+`)`, l.Cluster, l.Role, l.token, l.sequence.Load()).
			QueryRow(func(r pgx.Row) error { return r.Scan(&held) })
	}
	if err := tx.SendBatch(ctx, batch).Close(); err != nil {
		return Entry{}, err
	}
	if !held {
		return Entry{}, ErrLeaseLost
	}
	if at := c.DecidedAt; at != nil {
		if known, err := row.contains(ctx, tx, *at); err != nil {
			return Entry{}, err
		} else if !known || at.Decisions != row.Decisions {
			return Entry{}, ErrConflict
		}
	}
	return appendEntry(ctx, tx, row, c)
}

const (
	putFacts = `
		WITH put AS (
			INSERT INTO facts (cluster_id, revision, kind, namespace, name, digest, uid, labels, summary, fact)
			SELECT $1, $2, i.*
			FROM unnest($3::text[], $4::text[], $5::text[], $6::bigint[], $7::text[], $8::jsonb[], $9::jsonb[], $10::bytea[])
				AS i (kind, namespace, name, digest)
			WHERE i.digest IS DISTINCT FROM (
				SELECT digest FROM facts f WHERE (f.cluster_id, f.kind, f.namespace, f.name) = ($1, i.kind, i.namespace, i.name))
			ON CONFLICT (cluster_id, kind, namespace, name) DO UPDATE
			SET (revision, digest, uid, labels, summary, fact) = ($2, excluded.digest, excluded.uid, excluded.labels, excluded.summary, excluded.fact)
			RETURNING kind, namespace, name, fact)
		INSERT INTO changes (cluster_id, revision, kind, namespace, name, fact) SELECT $1, $2, * FROM put
		RETURNING kind, namespace, name`

	// Going through row addresses keeps this to index lookups, whatever the statistics say.
	removeFacts = `
		WITH gone AS (
			DELETE FROM facts WHERE ctid = ANY (ARRAY(
				SELECT (SELECT ctid FROM facts f WHERE (f.cluster_id, f.kind, f.namespace, f.name) = ($1, i.kind, i.namespace, i.name))
				FROM unnest($3::text[], $4::text[], $5::text[]) AS i (kind, namespace, name)))
			RETURNING kind, namespace, name)
		INSERT INTO changes (cluster_id, revision, kind, namespace, name) SELECT $1, $2::bigint, * FROM gone
		RETURNING kind, namespace, name`

	insertWrites = `
		INSERT INTO writes (cluster_id, revision, kind, namespace, name, cause_revision, write, ordinal)
		SELECT $1, $2, * FROM unnest($3::text[], $4::text[], $5::text[], $6::bigint[], $7::bytea[]) WITH ORDINALITY`

	raiseRevision = `
		WITH raised AS (
			UPDATE clusters
			SET revision = $2, entry = $3, decisions = $4, committed_at = greatest(clock_timestamp(), committed_at + interval '1 microsecond')
			WHERE id = $1 AND ($6 OR EXISTS (SELECT FROM changes WHERE cluster_id = $1 AND revision = $2))
			RETURNING id, revision, entry, decisions, committed_at)
		INSERT INTO entries (cluster_id, revision, id, decisions, committed_at, traceparent) SELECT *, $5 FROM raised
		RETURNING committed_at`
)

// appendEntry needs the cluster's lock.
func appendEntry(ctx context.Context, tx pgx.Tx, row clusterRow, c preparedCommit) (Entry, error) {
	removes, err := removedKeys(ctx, tx, row.id, c)
	if err != nil {
		return Entry{}, err
	}
	writes, err := writeColumns(c.Writes)
	if err != nil {
		return Entry{}, err
	}

	entry := Entry{Cluster: c.Cluster, Position: row.Position, Parent: row.Entry, Traceparent: c.Traceparent}
	next := model.Position{Revision: row.Revision + 1, Entry: randomID(), Decisions: row.Decisions}
	if c.DecidedAt != nil || c.Imposed {
		next.Decisions++
	}
	changed := func(rows pgx.Rows) error {
		return forEachKey(rows, func(key fact.Key) {
			delta := c.last[key]
			if delta == nil { // it was swept
				delta = fact.Remove(key)
			}
			entry.Deltas = append(entry.Deltas, delta)
		})
	}

	batch := &pgx.Batch{}
	for i, chunk := range c.puts {
		p, err := chunk()
		if err != nil {
			return Entry{}, err
		}
		batch.Queue(putFacts, row.id, next.Revision, p.kinds, p.namespaces, p.names, p.digests, p.uids, p.labels, p.summaries, p.facts).Query(changed)
		if i < len(c.puts)-1 { // the last goes with the statements below
			if err := tx.SendBatch(ctx, batch).Close(); err != nil {
				return Entry{}, err
			}
			batch = &pgx.Batch{}
		}
	}
	if r := columnsOf(removes); len(r.kinds) > 0 {
		batch.Queue(removeFacts, row.id, next.Revision, r.kinds, r.namespaces, r.names).Query(changed)
	}
	if w := writes; len(w.kinds) > 0 {
		batch.Queue(insertWrites, row.id, next.Revision, w.kinds, w.namespaces, w.names, w.causes, w.writes)
		queueConcerns(batch, row.id, next.Revision, c.Writes)
	}
	if c.Cursor != nil {
		batch.Queue(`UPDATE clusters SET run = $2, sequence = $3 WHERE id = $1`, row.id, c.Cursor.Run, c.Cursor.Sequence)
	}
	batch.Queue(raiseRevision, row.id, next.Revision, next.Entry, next.Decisions, c.Traceparent, len(c.Writes) > 0).Query(func(rows pgx.Rows) error {
		_, err := pgx.ForEachRow(rows, []any{&next.Time}, func() error {
			entry.Position = next
			return nil
		})
		return err
	})
	err = tx.SendBatch(ctx, batch).Close()
	return entry, err
}

// removedKeys returns, in order, the keys that the deltas remove and those that the sweeps call for.
func removedKeys(ctx context.Context, tx pgx.Tx, clusterID int32, c preparedCommit) (keys []fact.Key, err error) {
	for key, d := range c.last {
		if d.GetPut() == nil {
			keys = append(keys, key)
		}
	}
	for _, sweep := range c.Sweeps {
		rows, _ := tx.Query(ctx, `SELECT kind, namespace, name FROM facts WHERE cluster_id = $1 AND kind = $2`, clusterID, fact.KindName(sweep.Kind))
		err := forEachKey(rows, func(key fact.Key) {
			if c.last[key] == nil && !sweep.Keep.Has(key) {
				keys = append(keys, key)
			}
		})
		if err != nil {
			return nil, err
		}
	}
	slices.SortFunc(keys, fact.Key.Compare)
	return slices.Compact(keys), nil
}
