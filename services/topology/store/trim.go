package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// trimStep is how many revisions one transaction trims.
const trimStep = 200

// Trim drops the part of a cluster's log that is older than retention. The state
// at any moment since then can still be rebuilt. Replicas may call it at once.
//
// It works in short transactions, each sent whole. One takes the cluster's lock
// only for its last statement, and then waits for neither this process nor the
// disk, so trimming cannot hold up a commit.
func (s *Store) Trim(ctx context.Context, cluster string, retention time.Duration) error {
	for {
		var (
			id                int32
			earliest, horizon uint64
		)
		err := s.pool.QueryRow(ctx, `
			SELECT id, earliest, coalesce((
				SELECT revision FROM entries e WHERE cluster_id = c.id AND e.committed_at <= now() - $2::interval
				ORDER BY e.committed_at DESC LIMIT 1), 0)
			FROM clusters c WHERE name = $1`, cluster, retention).Scan(&id, &earliest, &horizon)
		switch {
		case errors.Is(err, pgx.ErrNoRows):
			err = ErrNoCluster
		case err == nil && horizon <= earliest:
			return nil
		case err == nil:
			err = s.noteError(s.pool.SendBatch(ctx, trimming(id, earliest, min(horizon, earliest+trimStep))).Close())
		}
		if err != nil {
			return fmt.Errorf("trim the log of cluster %s: %w", cluster, err)
		}
	}
}

// trimming returns the transaction that moves a log's start from one revision to
// another. It does no harm if another has done so already.
func trimming(clusterID int32, from, to uint64) *pgx.Batch {
	batch := &pgx.Batch{}
	batch.Queue(`SELECT set_config('lock_timeout', '60s', true), set_config('statement_timeout', '5min', true), set_config('synchronous_commit', 'off', true)`)
	batch.Queue(`SELECT pg_advisory_xact_lock($1, $2)`, lockSpace, clusterID)
	// Each change makes the one before it needless, and a removal is then needless itself.
	batch.Queue(`
		DELETE FROM changes WHERE ctid = ANY (ARRAY(
			SELECT (SELECT ctid FROM changes p
				WHERE (p.cluster_id, p.kind, p.namespace, p.name) = (c.cluster_id, c.kind, c.namespace, c.name) AND p.revision < c.revision
				ORDER BY p.revision DESC LIMIT 1)
			FROM changes c`+inRange+`))`, clusterID, from+1, to)
	batch.Queue(`DELETE FROM changes`+inRange+` AND fact IS NULL`, clusterID, from+1, to)
	batch.Queue(`DELETE FROM writes`+inRange, clusterID, from+1, to)
	batch.Queue(`DELETE FROM concerns`+inRange, clusterID, from+1, to)
	batch.Queue(`DELETE FROM absences WHERE cluster_id = $1 AND ended_at < (
		SELECT committed_at FROM entries WHERE cluster_id = $1 AND revision = $2)`, clusterID, to)
	batch.Queue(`DELETE FROM entries`+inRange, clusterID, from, to-1)
	batch.Queue(`UPDATE clusters SET earliest = $2 WHERE id = $1 AND earliest < $2`, clusterID, to)
	return batch
}
