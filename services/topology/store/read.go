package store

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"google.golang.org/protobuf/proto"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// ReadLimit is how many entries one read returns at most.
const ReadLimit = 64

// Loads may use one in loadShare connections. A replica that starts loads every cluster, and meanwhile
// has to renew leases and read the heads of the logs.
const loadShare = 2

// Load passes every current fact of a cluster to visit, and returns the position
// that they all belong to. Only a few calls run at once.
func (s *Store) Load(ctx context.Context, cluster string, visit func(*pb.Fact)) (at model.Position, err error) {
	select {
	case s.loaders <- struct{}{}:
		defer func() { <-s.loaders }()
	case <-ctx.Done():
		return at, fmt.Errorf("wait to load cluster %s: %w", cluster, ctx.Err())
	}
	err = pgx.BeginTxFunc(ctx, s.pool, snapshot, func(tx pgx.Tx) error {
		row, err := readCluster(ctx, tx, cluster)
		if err != nil {
			return err
		}
		at = row.Position
		rows, _ := tx.Query(ctx, `SELECT fact FROM facts WHERE cluster_id = $1`, row.id)
		return forEachFact(rows, visit)
	})
	if err != nil {
		return at, fmt.Errorf("load cluster %s: %w", cluster, err)
	}
	return at, nil
}

func forEachFact(rows pgx.Rows, visit func(*pb.Fact)) error {
	var wire pgtype.DriverBytes // good until the next row, and decoding copies what it keeps
	_, err := pgx.ForEachRow(rows, []any{&wire}, func() error {
		f, err := decodeFact(wire)
		if err == nil {
			visit(f)
		}
		return err
	})
	return err
}

// Read returns the entries after a position, or [ErrDiverged]. A position whose
// Entry is zero is checked only by its revision.
func (s *Store) Read(ctx context.Context, cluster string, after model.Position) ([]Entry, error) {
	return s.read(ctx, cluster, after, false)
}

// ReadDetailed is Read with each entry's writes, and the facts that its deltas replaced.
func (s *Store) ReadDetailed(ctx context.Context, cluster string, after model.Position) ([]Entry, error) {
	return s.read(ctx, cluster, after, true)
}

const inRange = ` WHERE cluster_id = $1 AND revision BETWEEN $2 AND $3`

func (s *Store) read(ctx context.Context, cluster string, after model.Position, detailed bool) (entries []Entry, err error) {
	err = pgx.BeginTxFunc(ctx, s.pool, snapshot, func(tx pgx.Tx) error {
		row, err := readCluster(ctx, tx, cluster)
		if err != nil {
			return err
		}
		if known, err := row.contains(ctx, tx, after); err != nil {
			return err
		} else if !known {
			return fmt.Errorf("%w, which has revisions %d to %d", ErrDiverged, row.earliest, row.Revision)
		}
		first, last := after.Revision+1, min(after.Revision+ReadLimit, row.Revision)
		if first > last {
			return nil
		}

		entries = make([]Entry, last-first+1)
		at := func(revision uint64) *Entry { return &entries[revision-first] }
		batch := &pgx.Batch{}
		batch.Queue(`SELECT revision, id, decisions, committed_at, traceparent FROM entries`+inRange+` ORDER BY revision`, row.id, first, last).
			Query(func(rows pgx.Rows) error { return scanEntries(rows, Entry{Cluster: cluster, Parent: after.Entry}, at) })
		batch.Queue(`
			SELECT revision, kind, namespace, name, fact, CASE WHEN $4 THEN (
				SELECT fact FROM changes p
				WHERE (p.cluster_id, p.kind, p.namespace, p.name) = (c.cluster_id, c.kind, c.namespace, c.name) AND p.revision < c.revision
				ORDER BY p.revision DESC LIMIT 1) END
			FROM changes c`+inRange+` ORDER BY revision, kind, namespace, name`, row.id, first, last, detailed).
			Query(func(rows pgx.Rows) error { return scanChanges(rows, at) })
		if detailed {
			batch.Queue(`SELECT revision, write FROM writes`+inRange+` ORDER BY revision, ordinal`, row.id, first, last).
				Query(func(rows pgx.Rows) error { return scanWrites(rows, at) })
		}
		return tx.SendBatch(ctx, batch).Close()
	})
	if err != nil {
		return nil, fmt.Errorf("read the log of cluster %s after revision %d: %w", cluster, after.Revision, err)
	}
	return entries, nil
}

func scanEntries(rows pgx.Rows, e Entry, at func(uint64) *Entry) error {
	_, err := pgx.ForEachRow(rows, []any{&e.Revision, &e.Entry, &e.Decisions, &e.Time, &e.Traceparent}, func() error {
		*at(e.Revision) = e
		e.Parent = e.Entry
		return nil
	})
	return err
}

func scanChanges(rows pgx.Rows, at func(uint64) *Entry) error {
	var (
		revision              uint64
		kind, namespace, name string
		wire, replacedWire    []byte
	)
	_, err := pgx.ForEachRow(rows, []any{&revision, &kind, &namespace, &name, &wire, &replacedWire}, func() error {
		f, err := decodeFact(wire)
		if err != nil {
			return err
		}
		replaced, err := decodeFact(replacedWire)
		if err != nil {
			return err
		}
		delta := fact.Put(f)
		if f == nil {
			delta = fact.Remove(fact.Key{Kind: kindsByName[kind], Namespace: namespace, Name: name})
		}
		e := at(revision)
		e.Deltas, e.Replaced = append(e.Deltas, delta), append(e.Replaced, replaced)
		return nil
	})
	return err
}

func scanWrites(rows pgx.Rows, at func(uint64) *Entry) error {
	var (
		revision uint64
		wire     []byte
	)
	_, err := pgx.ForEachRow(rows, []any{&revision, &wire}, func() error {
		w, e := &pb.Write{}, at(revision)
		e.Writes = append(e.Writes, w)
		return proto.Unmarshal(wire, w)
	})
	return err
}
