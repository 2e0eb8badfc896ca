package store

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// trimStep is how many revisions one transaction trims.
const trimStep = 200

// Trim drops the part of a cluster's log that is older than retention. The state
// at any moment since then can still be rebuilt. It works in short transactions,
// each of which takes the cluster's lock only for its last statement.
func (s *Store) Trim(ctx context.Context, cluster string, retention time.Duration) error {
	for more := true; more; {
		err := pgx.BeginTxFunc(ctx, s.pool, readWrite, func(tx pgx.Tx) (err error) {
			more, err = trim(ctx, tx, cluster, retention)
			return err
		})
		if err != nil {
			return fmt.Errorf("trim the log of cluster %s: %w", cluster, err)
		}
	}
	return nil
}

func trim(ctx context.Context, tx pgx.Tx, cluster string, retention time.Duration) (more bool, err error) {
	row, err := readCluster(ctx, tx, cluster)
	if err != nil {
		return false, err
	}
	var (
		mine    bool
		horizon uint64
	)
	err = tx.QueryRow(ctx, `
		SELECT pg_try_advisory_xact_lock($1, $2), coalesce((
			SELECT revision FROM entries WHERE cluster_id = $2 AND committed_at <= now() - $3::interval
			ORDER BY committed_at DESC LIMIT 1), 0)`, lockSpace, row.id, retention).Scan(&mine, &horizon)
	if err != nil || !mine || horizon <= row.earliest {
		return false, err
	}

	from, to := row.earliest, min(horizon, row.earliest+trimStep)
	batch := &pgx.Batch{}
	// Each change makes the one before it needless, and a removal is then needless itself.
	batch.Queue(`
		DELETE FROM changes WHERE ctid = ANY (ARRAY(
			SELECT (SELECT ctid FROM changes p
				WHERE (p.cluster_id, p.kind, p.namespace, p.name) = (c.cluster_id, c.kind, c.namespace, c.name) AND p.revision < c.revision
				ORDER BY p.revision DESC LIMIT 1)
			FROM changes c`+inRange+`))`, row.id, from+1, to)
	batch.Queue(`DELETE FROM changes`+inRange+` AND fact IS NULL`, row.id, from+1, to)
	batch.Queue(`DELETE FROM writes`+inRange, row.id, from+1, to)
	batch.Queue(`DELETE FROM entries`+inRange, row.id, from, to-1)
	batch.Queue(`UPDATE clusters SET earliest = greatest(earliest, $2) WHERE id = $1`, row.id, to)
	return to < horizon, tx.SendBatch(ctx, batch).Close()
}
