package bench

import (
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/isoline-project/isoline/integration/harness"
)

// BenchmarkIngest times a first snapshot through the Ingest RPC. It then reads the rows
// that this stored, and times plain SQL writing them to the same tables of another new
// server. On the first one it would be spared making the files of the write-ahead log.
func BenchmarkIngest(b *testing.B) {
	c := cluster{"main", scaled(b, 5000), scaled(b, 150000)}
	harness.Once(b, c.String(), func(b *testing.B) {
		s, batches := startService(b), c.snapshot(b)
		conn := s.connect(b)

		f := s.feed(b, c)
		used := harness.MeterCPU(b)
		isoline := timed(func() { f.send(b, batches...) })
		used().Report(b)
		b.ReportMetric(isoline.Seconds(), "s")
		await(b, func() error { return s.holds(b, c, false) })
		var bytes float64
		harness.Must(b, conn.QueryRow(b.Context(), `SELECT pg_total_relation_size('facts') + pg_total_relation_size('changes')`).Scan(&bytes))
		s.Stop()

		other := startService(b) // for its migrations
		other.Stop()
		count, plain := copyWithSQL(b, conn, other.connect(b))
		if count < c.nodes+c.pods {
			b.Fatalf("only %d rows were stored", count)
		}
		b.ReportMetric(float64(count)/isoline.Seconds(), "rows/s")
		b.ReportMetric(float64(count)/plain.Seconds(), "sql-rows/s")
		b.ReportMetric(100*ratio(plain, isoline), "%-of-sql")
		b.ReportMetric(bytes/float64(count), "disk-B/fact")
	})
}

func (s *service) connect(b *testing.B) *pgx.Conn {
	b.Helper()
	conn, err := pgx.Connect(b.Context(), s.databaseURL)
	harness.Must(b, err)
	b.Cleanup(func() { _ = conn.PgConn().Conn().Close() })
	return conn
}

type factRow struct {
	Kind, Namespace, Name, UID string
	Digest                     int64
	Labels, Summary, Fact      []byte
}

func column[T any](rows []factRow, of func(factRow) T) (values []T) {
	for _, row := range rows {
		values = append(values, of(row))
	}
	return values
}

func copyWithSQL(b *testing.B, from, conn *pgx.Conn) (count int, took time.Duration) {
	b.Helper()
	stored, _ := from.Query(b.Context(), `SELECT kind, namespace, name, uid, digest, labels, summary, fact FROM facts ORDER BY revision, kind, namespace, name`)
	rows, err := pgx.CollectRows(stored, pgx.RowToStructByPos[factRow])
	harness.Must(b, err)
	_, err = from.Exec(b.Context(), `CHECKPOINT`) // or it would use the disk meanwhile
	harness.Must(b, err)

	revision := 0
	for chunk := range slices.Chunk(rows, batchItems) {
		revision++
		batch := &pgx.Batch{}
		batch.Queue(`
			WITH put AS (
				INSERT INTO facts (cluster_id, revision, kind, namespace, name, uid, digest, labels, summary, fact)
				SELECT 1, $1, * FROM unnest($2::text[], $3::text[], $4::text[], $5::text[], $6::bigint[], $7::jsonb[], $8::jsonb[], $9::bytea[])
				ON CONFLICT (cluster_id, kind, namespace, name) DO UPDATE SET fact = excluded.fact
				RETURNING cluster_id, revision, kind, namespace, name, fact)
			INSERT INTO changes (cluster_id, revision, kind, namespace, name, fact) SELECT * FROM put`,
			revision,
			column(chunk, func(r factRow) string { return r.Kind }),
			column(chunk, func(r factRow) string { return r.Namespace }),
			column(chunk, func(r factRow) string { return r.Name }),
			column(chunk, func(r factRow) string { return r.UID }),
			column(chunk, func(r factRow) int64 { return r.Digest }),
			column(chunk, func(r factRow) []byte { return r.Labels }),
			column(chunk, func(r factRow) []byte { return r.Summary }),
			column(chunk, func(r factRow) []byte { return r.Fact }))
		took += timed(func() { harness.Must(b, conn.SendBatch(b.Context(), batch).Close()) })
	}
	harness.Must(b, conn.QueryRow(b.Context(), `SELECT count(*) FROM changes`).Scan(&count))
	if count != len(rows) {
		b.Fatalf("plain SQL stored %d of %d rows", count, len(rows))
	}
	return count, took
}
