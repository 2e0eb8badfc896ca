package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// queueConcerns lists a commit's writes under the objects that they are about.
func queueConcerns(batch *pgx.Batch, clusterID int32, revision uint64, writes []*pb.Write) {
	var (
		keys                  keyColumns
		ordinals              []int32
		causes, firsts, lasts []uint64
	)
	for i, w := range writes {
		for j, key := range append([]*pb.Key{w.Target}, w.Concerns...) {
			last := w.CauseRevision
			if j > 0 && w.Cumulative {
				last = w.LastRevision
			}
			keys.add(fact.FromProto(key))
			ordinals, causes = append(ordinals, int32(i+1)), append(causes, w.CauseRevision)
			firsts, lasts = append(firsts, w.FirstRevision), append(lasts, last)
		}
	}
	batch.Queue(`
		INSERT INTO concerns (cluster_id, revision, kind, namespace, name, ordinal, cause_revision, first_revision, last_revision)
		SELECT $1, $2, * FROM unnest($3::text[], $4::text[], $5::text[], $6::integer[], $7::bigint[], $8::bigint[], $9::bigint[])
		ON CONFLICT DO NOTHING`, clusterID, revision, keys.kinds, keys.namespaces, keys.names, ordinals, causes, firsts, lasts)
}

// Span is one object during some revisions.
type Span struct {
	Key fact.Key
	Range
}

func columnsOf(keys []fact.Key) (c keyColumns) {
	for _, key := range keys {
		c.add(key)
	}
	return c
}

// Knows reports whether the log holds a version of one of the objects, or a write about one.
func (l *Log) Knows(ctx context.Context, keys []fact.Key) (known bool, err error) {
	c := columnsOf(keys)
	err = l.tx.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM unnest($2::text[], $3::text[], $4::text[]) AS k (kind, namespace, name)
			WHERE EXISTS (SELECT FROM changes c WHERE (c.cluster_id, c.kind, c.namespace, c.name) = ($1, k.kind, k.namespace, k.name) OFFSET 0)
			OR EXISTS (SELECT FROM concerns c WHERE (c.cluster_id, c.kind, c.namespace, c.name) = ($1, k.kind, k.namespace, k.name) OFFSET 0))`,
		l.row.id, c.kinds, c.namespaces, c.names).Scan(&known)
	return known, err
}

// AllNamespaces makes [Log.Versions] read every namespace.
const AllNamespaces = "*"

// Versions passes to visit, in order, the versions of a kind's facts in one namespace
// that hold some text anywhere. Each comes with the revisions from the one that
// stored it to the one that replaced it, or else to the log's last.
func (l *Log) Versions(ctx context.Context, kind pb.Kind, namespace, text string, visit func(*pb.Fact, Range) error) error {
	inNamespace := `namespace = $3`
	if namespace == AllNamespaces {
		inNamespace = `namespace <> $3`
	}
	rows, _ := l.tx.Query(ctx, `
		SELECT fact, revision, coalesce((
			SELECT min(revision) FROM changes n
			WHERE (n.cluster_id, n.kind, n.namespace, n.name) = (c.cluster_id, c.kind, c.namespace, c.name) AND n.revision > c.revision), $5)
		FROM changes c WHERE (cluster_id, kind) = ($1, $2) AND `+inNamespace+` AND position($4::bytea IN fact) > 0
		ORDER BY namespace, name, revision`, l.row.id, fact.KindName(kind), namespace, append([]byte{}, text...), l.row.Revision)
	var (
		wire   []byte
		during Range
	)
	_, err := pgx.ForEachRow(rows, []any{&wire, &during.First, &during.Last}, func() error {
		f, err := decodeFact(wire)
		if err != nil {
			return err
		}
		return visit(f, during)
	})
	return err
}

// Mention is what one revision holds about a subject.
type Mention struct {
	Revision    uint64
	Time        time.Time
	Traceparent string
	// Changes and Writes count all; [Log.Changes] and [Log.Writes] read the first few.
	Changes, Writes int

	changed        keyColumns
	writeRevisions []uint64
	writeOrdinals  []int32
}

// Search says what [Log.Mentions] looks for.
type Search struct {
	Subject []Span
	// Within is when the changes and writes were recorded.
	Within Range
	// From is the newest revision to return, and Limit how many to return at most.
	From  uint64
	Limit int
	// Items is how many changes, and how many writes, can be read of each.
	Items int
}

// Each lookup by key bounds the revision on one side at most, and OFFSET 0 keeps it
// so. Given both bounds, the planner may scan all those revisions for every key.
const selectMentions = `
	WITH subject AS (
		SELECT * FROM unnest($2::text[], $3::text[], $4::text[], $5::bigint[], $6::bigint[]) AS s (kind, namespace, name, first, last)
	), changed AS (
		SELECT DISTINCT c.revision AS entry, s.kind, s.namespace, s.name
		FROM subject s, LATERAL (
			SELECT revision FROM changes c WHERE (c.cluster_id, c.kind, c.namespace, c.name) = ($1, s.kind, s.namespace, s.name)
				AND c.revision <= least(s.last, $9::bigint)
			ORDER BY c.revision DESC LIMIT $10) c
		WHERE c.revision >= greatest(s.first, $7::bigint)
	), caused AS (
		SELECT w.revision, w.ordinal,
			coalesce(min(c.revision) FILTER (WHERE c.revision <= least(w.last_revision, s.last)), min(w.cause_revision)) AS cause
		FROM subject s, LATERAL (
			SELECT * FROM concerns w WHERE (w.cluster_id, w.kind, w.namespace, w.name) = ($1, s.kind, s.namespace, s.name) OFFSET 0) w,
		LATERAL (
			SELECT min(revision) AS revision FROM changes c WHERE (c.cluster_id, c.kind, c.namespace, c.name) = ($1, s.kind, s.namespace, s.name)
				AND c.revision >= greatest(w.first_revision, s.first)) c
		WHERE w.revision BETWEEN greatest(s.first, $7) AND $8 AND least(w.first_revision, w.cause_revision) <= s.last
		GROUP BY w.revision, w.ordinal
	), changes_by_entry AS (
		SELECT entry, count(*), (array_agg(kind ORDER BY kind, namespace, name))[:$11] AS kinds,
			(array_agg(namespace ORDER BY kind, namespace, name))[:$11] AS namespaces, (array_agg(name ORDER BY kind, namespace, name))[:$11] AS names
		FROM changed GROUP BY entry
	), writes_by_entry AS (
		SELECT CASE WHEN cause >= $7 THEN cause ELSE revision END AS entry, count(*),
			(array_agg(revision ORDER BY revision, ordinal))[:$11] AS revisions, (array_agg(ordinal ORDER BY revision, ordinal))[:$11] AS ordinals
		FROM caused GROUP BY 1
	)
	SELECT entry, e.committed_at, e.traceparent, coalesce(c.count, 0), coalesce(w.count, 0), c.kinds, c.namespaces, c.names, w.revisions, w.ordinals
	FROM changes_by_entry c FULL JOIN writes_by_entry w USING (entry),
	LATERAL (SELECT committed_at, traceparent FROM entries WHERE cluster_id = $1 AND revision = entry OFFSET 0) e
	WHERE entry <= $9 ORDER BY entry DESC LIMIT $10`

// Mentions returns the revisions that changed a subject or called for a write about
// it, newest first. A write belongs to the first change to the subject that it
// answers, or else to its cause. If that is before the range, it stands alone.
func (l *Log) Mentions(ctx context.Context, s Search) ([]Mention, error) {
	var (
		keys          keyColumns
		firsts, lasts []uint64
	)
	for _, span := range s.Subject {
		keys.add(span.Key)
		firsts, lasts = append(firsts, span.First), append(lasts, span.Last)
	}
	rows, _ := l.tx.Query(ctx, selectMentions, l.row.id, keys.kinds, keys.namespaces, keys.names, firsts, lasts,
		s.Within.First, s.Within.Last, min(s.From, s.Within.Last), s.Limit, s.Items)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (m Mention, err error) {
		err = row.Scan(&m.Revision, &m.Time, &m.Traceparent, &m.Changes, &m.Writes,
			&m.changed.kinds, &m.changed.namespaces, &m.changed.names, &m.writeRevisions, &m.writeOrdinals)
		return m, err
	})
}

// ChangeVisitor is given the fact at a key before and after a change. Either may be nil.
type ChangeVisitor func(key fact.Key, before, after *pb.Fact)

// Changes visits a mention's changes, by key.
func (l *Log) Changes(ctx context.Context, m Mention, visit ChangeVisitor) error {
	return l.changes(ctx, visit, `SELECT *, $5::bigint FROM unnest($2::text[], $3::text[], $4::text[])`,
		l.row.id, m.changed.kinds, m.changed.namespaces, m.changed.names, m.Revision)
}

// Causes visits a few of the changes in a range: first those to the given objects,
// and last Isoline's notes on its own work.
func (l *Log) Causes(ctx context.Context, r Range, first []fact.Key, limit int, visit ChangeVisitor) error {
	c := columnsOf(first)
	return l.changes(ctx, visit, `
		SELECT kind, namespace, name, revision FROM changes`+inRange+`
		ORDER BY (kind, namespace, name) NOT IN (SELECT * FROM unnest($4::text[], $5::text[], $6::text[])),
			kind IN ('freshness', 'failure', 'permit'), revision, kind, namespace, name
		LIMIT $7`, l.row.id, max(r.First, l.Range().First), r.Last, c.kinds, c.namespaces, c.names, limit)
}

// changes visits the changes whose kind, namespace, name and revision a query
// selects. Its first argument is the cluster's id.
func (l *Log) changes(ctx context.Context, visit ChangeVisitor, query string, args ...any) error {
	const version = `SELECT fact FROM changes c WHERE (c.cluster_id, c.kind, c.namespace, c.name) = ($1, k.kind, k.namespace, k.name)`
	rows, _ := l.tx.Query(ctx, `
		SELECT kind, namespace, name,
			(`+version+` AND c.revision < k.revision ORDER BY c.revision DESC LIMIT 1),
			(`+version+` AND c.revision <= k.revision ORDER BY c.revision DESC LIMIT 1)
		FROM (`+query+`) AS k (kind, namespace, name, revision)`, args...)
	var (
		kind, namespace, name string
		beforeWire, afterWire []byte
	)
	_, err := pgx.ForEachRow(rows, []any{&kind, &namespace, &name, &beforeWire, &afterWire}, func() error {
		before, err := decodeFact(beforeWire)
		if err != nil {
			return err
		}
		after, err := decodeFact(afterWire)
		if err == nil {
			visit(fact.Key{Kind: kindsByName[kind], Namespace: namespace, Name: name}, before, after)
		}
		return err
	})
	return err
}

// Writes returns a mention's writes, oldest first.
func (l *Log) Writes(ctx context.Context, m Mention) ([]*pb.RecordedWrite, error) {
	rows, _ := l.tx.Query(ctx, `
		SELECT (SELECT write FROM writes w WHERE (w.cluster_id, w.revision, w.ordinal) = ($1, k.revision, k.ordinal)),
			(SELECT committed_at FROM entries e WHERE (e.cluster_id, e.revision) = ($1, k.revision))
		FROM unnest($2::bigint[], $3::integer[]) AS k (revision, ordinal)`, l.row.id, m.writeRevisions, m.writeOrdinals)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (*pb.RecordedWrite, error) {
		var (
			wire []byte
			at   time.Time
		)
		if err := row.Scan(&wire, &at); err != nil {
			return nil, err
		}
		w := &pb.RecordedWrite{Write: &pb.Write{}, Time: timestamppb.New(at)}
		return w, proto.Unmarshal(wire, w.Write)
	})
}
