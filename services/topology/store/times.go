package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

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
