// Package store keeps facts, their log and leases in Postgres.
//
// Each cluster has a log with gap-free revisions. One transaction changes the
// facts, appends the entry and raises the revision. Nothing rests on session
// state, so a transaction-mode pooler may sit in between.
package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/exaring/otelpgx"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"go.opentelemetry.io/otel/trace"

	"github.com/isoline-project/isoline/migrations"
)

// Errors that callers branch on.
var (
	ErrNoCluster    = errors.New("no such cluster")
	ErrWrongCluster = errors.New("wrong cluster")
	ErrInUse        = errors.New("the cluster is in use")
	ErrLeaseLost    = errors.New("the lease has passed to another session, or the database went back in time")
	// ErrConflict means that a decision was made without knowing of an earlier one.
	ErrConflict = errors.New("another decision came first")
	// ErrDiverged means that the log does not hold a position: it was trimmed, or
	// the database went back in time.
	ErrDiverged = errors.New("the position is not in the log")
)

// The first key of Isoline's advisory locks, and the second key of the migration
// lock. Any other second key is a cluster's id, and locks its trimming.
const (
	lockSpace     = 0x150_11e
	migrationLock = 0
)

// A replica that freezes in a transaction loses it, and its locks, well within a lease's term.
var (
	readWrite = pgx.TxOptions{BeginQuery: `BEGIN ISOLATION LEVEL READ COMMITTED;
		SET LOCAL lock_timeout = '1s'; SET LOCAL statement_timeout = '60s'; SET LOCAL idle_in_transaction_session_timeout = '4s'`}
	snapshot = pgx.TxOptions{BeginQuery: `BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
		SET LOCAL lock_timeout = '10s'; SET LOCAL statement_timeout = '5min'; SET LOCAL idle_in_transaction_session_timeout = '60s'`}
)

// Store is safe for concurrent use.
type Store struct {
	pool *pgxpool.Pool
	// browsers has an element for each running call of Browse, and loaders for each of Load.
	browsers, loaders chan struct{}
	leases            *leaseClock
	faults            *faults
}

// Open prepares a pool, and connects on first use.
func Open(ctx context.Context, url string, tracing trace.TracerProvider) (*Store, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil || hasUnescapedPassword(url) {
		// pgx hides the password only where it can find it, which in a malformed URL it may not.
		return nil, errors.New("the database URL is malformed: expected postgres://USER:PASSWORD@HOST:PORT/DATABASE, with special characters percent-encoded")
	}
	if !strings.Contains(url, "default_query_exec_mode") {
		config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe // no named statements
	}
	if !strings.Contains(url, "pool_max_conns") {
		config.MaxConns = 16
	}
	if !strings.Contains(url, "target_session_attrs") && config.ConnConfig.ValidateConnect == nil && hasSeveralHosts(&config.ConnConfig.Config) {
		config.ConnConfig.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	config.ConnConfig.Tracer = otelpgx.NewTracer(otelpgx.WithTracerProvider(tracing))
	config.AfterConnect = registerByteArray
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("open the database: %w", err)
	}
	browsers := make(chan struct{}, max(config.MaxConns/browseShare, 1))
	loaders := make(chan struct{}, max(config.MaxConns/loadShare, 1))
	return &Store{pool: pool, browsers: browsers, loaders: loaders, leases: new(leaseClock), faults: new(faults)}, nil
}

func hasSeveralHosts(config *pgconn.Config) bool {
	return slices.ContainsFunc(config.Fallbacks, func(f *pgconn.FallbackConfig) bool { return f.Host != config.Host || f.Port != config.Port })
}

// hasUnescapedPassword reports whether a URL's password holds an unescaped /, ? or #. If such
// a URL parses, pieces of the password become the port and the database, which errors show.
func hasUnescapedPassword(url string) bool {
	_, rest, _ := strings.Cut(url, "://")
	end := strings.IndexAny(rest, "/?#")
	if end < 0 {
		return false
	}
	// A parameter may well be user=name@host.
	path, query, _ := strings.Cut(rest[end:], "?")
	first, _, _ := strings.Cut(query, "=")
	return strings.Contains(path+first, "@")
}

// lockTries is how many lock timeouts a transaction waits in all.
const lockTries = 10

// write runs a transaction, which must be safe to repeat. It waits for a lock in short
// turns, so that a frozen replica's transactions drop out of the queue. Otherwise each
// would get the lock in its turn, and keep it until it timed out.
func (s *Store) write(ctx context.Context, do func(pgx.Tx) error) error {
	const lockNotAvailable = "55P03"
	for try := 1; ; try++ {
		err := pgx.BeginTxFunc(ctx, s.pool, readWrite, do)
		if pgErr, ok := errors.AsType[*pgconn.PgError](err); !ok || pgErr.Code != lockNotAvailable || try == lockTries {
			return s.noteError(err)
		}
	}
}

// Close waits for running calls and closes the connections.
func (s *Store) Close() { s.pool.Close() }

// Migrate brings the schema up to date. Replicas may call it at once.
func (s *Store) Migrate(ctx context.Context) error {
	db := stdlib.OpenDBFromPool(s.pool)
	defer db.Close()
	provider, err := goose.NewProvider(goose.DialectPostgres, db, migrations.Files)
	if err != nil {
		return fmt.Errorf("read migrations: %w", err)
	}
	// goose's own lock is session state, so hold one in a transaction beside it.
	guard, err := pgx.ConnectConfig(ctx, s.pool.Config().ConnConfig)
	if err != nil {
		return fmt.Errorf("migrate the database: %w", err)
	}
	defer guard.Close(context.WithoutCancel(ctx))
	err = pgx.BeginTxFunc(ctx, guard, pgx.TxOptions{BeginQuery: `BEGIN; SET LOCAL lock_timeout = '10min'`}, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock($1, $2)`, lockSpace, migrationLock); err != nil {
			return err
		}
		_, err := provider.Up(ctx)
		return err
	})
	if s.noteError(err) != nil {
		return fmt.Errorf("migrate the database: %w", err)
	}
	return nil
}

// Unmigrated reports whether err comes from a database that lacks the schema, as after a wipe.
func Unmigrated(err error) bool {
	const undefinedTable = "42P01"
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && pgErr.Code == undefinedTable
}

// Forget deletes everything about a cluster. It fails with [ErrInUse] while an agent holds a lease.
func (s *Store) Forget(ctx context.Context, cluster string) error {
	err := s.write(ctx, func(tx pgx.Tx) error {
		// Trimming takes these two locks in this order.
		if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock($1, id) FROM clusters WHERE name = $2`, lockSpace, cluster); err != nil {
			return err
		}
		row, err := lockCluster(ctx, tx, cluster)
		if err != nil {
			return err
		}
		var agents []string
		for _, role := range []Role{Watcher, Writer} {
			lease, err := s.lockLease(ctx, tx, row.id, role)
			if err != nil {
				return err
			}
			if !lease.abandoned && !lease.expired {
				agents = append(agents, string(role)+" "+lease.instance)
			}
		}
		if len(agents) > 0 {
			return fmt.Errorf("%w: stop its %s first", ErrInUse, strings.Join(agents, " and "))
		}
		batch := &pgx.Batch{}
		batch.Queue(`SET LOCAL statement_timeout = '30min'`)
		for _, table := range []string{"facts", "changes", "writes", "concerns", "entries"} {
			batch.Queue(`DELETE FROM `+table+` WHERE cluster_id = $1`, row.id)
		}
		batch.Queue(`DELETE FROM clusters WHERE id = $1`, row.id)
		return tx.SendBatch(ctx, batch).Close()
	})
	if err != nil {
		return fmt.Errorf("forget cluster %s: %w", cluster, err)
	}
	return nil
}
