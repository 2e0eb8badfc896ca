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

type clusterRow struct {
	id  int32
	uid string
	model.Position
	earliest uint64
	run      string
	sequence uint64
}

const selectCluster = `SELECT id, uid, revision, entry, decisions, committed_at, earliest, run, sequence FROM clusters WHERE name = $1`

func (c *clusterRow) scan(row pgx.Row) error {
	err := row.Scan(&c.id, &c.uid, &c.Revision, &c.Entry, &c.Decisions, &c.Time, &c.earliest, &c.run, &c.sequence)
	if errors.Is(err, pgx.ErrNoRows) {
		return ErrNoCluster
	}
	return err
}

func readCluster(ctx context.Context, tx pgx.Tx, name string) (c clusterRow, err error) {
	err = c.scan(tx.QueryRow(ctx, selectCluster, name))
	return c, err
}

func lockCluster(ctx context.Context, tx pgx.Tx, name string) (c clusterRow, err error) {
	err = c.scan(tx.QueryRow(ctx, selectCluster+` FOR NO KEY UPDATE`, name))
	return c, err
}

// contains reports whether a position is in the cluster's log. A zero Entry matches any id.
func (c *clusterRow) contains(ctx context.Context, tx pgx.Tx, p model.Position) (bool, error) {
	switch {
	case p.Revision < c.earliest || p.Revision > c.Revision:
		return false, nil
	case p.Entry == 0 || p.Revision == c.Revision:
		return p.Entry == 0 || p.Entry == c.Entry, nil
	}
	var found bool
	err := tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM entries WHERE cluster_id = $1 AND revision = $2 AND id = $3)`,
		c.id, p.Revision, p.Entry).Scan(&found)
	return found, err
}

// Head is the end of a cluster's log, and who holds its leases.
type Head struct {
	Cluster string
	UID     string
	model.Position
	Watcher, Writer Holder
	// Earliest is the time of the oldest entry kept, or the zero time if there is none.
	Earliest time.Time
}

// Holder is the holder of a lease; the zero value is nobody.
type Holder struct {
	Agent *pb.Agent
	// Expiry is on the database's clock, and only good for noticing a renewal.
	Expiry time.Time
	// Remaining is how long the lease had left when it was read.
	Remaining time.Duration
}

// Heads returns every cluster's head, by name. Calling it often also keeps [Store.Fault]
// up to date, and lets a lease pass on as soon as it has gone unrenewed for a term.
func (s *Store) Heads(ctx context.Context) ([]Head, error) {
	var (
		heads    []Head
		readOnly bool
	)
	asked, batch := time.Now(), &pgx.Batch{}
	batch.Queue(`SELECT current_setting('transaction_read_only')::boolean`).QueryRow(func(row pgx.Row) error { return row.Scan(&readOnly) })
	batch.Queue(`
		SELECT c.id, c.name, c.uid, c.revision, c.entry, c.decisions, c.committed_at, clock_timestamp(),
		       (SELECT committed_at FROM entries e WHERE e.cluster_id = c.id AND e.revision = greatest(c.earliest, 1)),
		       coalesce(l.role, ''), coalesce(l.token, 0), coalesce(l.instance, ''), coalesce(l.version, ''), l.features, coalesce(l.expires_at, now())
		FROM clusters c LEFT JOIN leases l ON l.cluster_id = c.id
		ORDER BY c.name`).Query(func(rows pgx.Rows) (err error) {
		heads, err = s.scanHeads(rows, asked)
		return err
	})
	if err := s.noteError(s.pool.SendBatch(ctx, batch).Close()); err != nil {
		return nil, fmt.Errorf("read the clusters' heads: %w", err)
	}
	s.noteReadOnly(readOnly)
	s.leases.dropUnseenSince(asked)
	return heads, nil
}

func (s *Store) scanHeads(rows pgx.Rows, asked time.Time) (heads []Head, err error) {
	var (
		h                 Head
		instance, version string
		features          []int32
	)
	lease := leaseReading{asked: asked}
	columns := []any{
		&lease.key.cluster, &h.Cluster, &h.UID, &h.Revision, &h.Entry, &h.Decisions, &h.Time, &lease.now, (*zeronull.Timestamptz)(&h.Earliest),
		&lease.key.role, &lease.token, &instance, &version, &features, &lease.expiry,
	}
	_, err = pgx.ForEachRow(rows, columns, func() error {
		if len(heads) == 0 || heads[len(heads)-1].Cluster != h.Cluster {
			heads = append(heads, h)
		}
		if lease.token == releasedToken {
			return nil
		}
		holder := Holder{Agent: &pb.Agent{Instance: instance, Version: version}, Expiry: lease.expiry, Remaining: s.leases.observe(lease).heldUntil.Sub(asked)}
		if holder.Remaining <= 0 {
			return nil
		}
		for _, f := range features {
			holder.Agent.Features = append(holder.Agent.Features, pb.Feature(f))
		}
		switch head := &heads[len(heads)-1]; lease.key.role {
		case Watcher:
			head.Watcher = holder
		case Writer:
			head.Writer = holder
		}
		return nil
	})
	return heads, err
}
