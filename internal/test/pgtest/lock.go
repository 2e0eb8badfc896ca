package pgtest

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

// TableLock makes every statement that reads a table wait, as if it were slow.
type TableLock struct {
	t  testing.TB
	tx pgx.Tx
}

// LockTable locks a table until Unlock is called or the test ends.
func LockTable(t testing.TB, url, table string) *TableLock {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	tx, err := conn.Begin(t.Context())
	if err == nil {
		_, err = tx.Exec(t.Context(), "LOCK TABLE "+pgx.Identifier{table}.Sanitize())
	}
	if err != nil {
		t.Fatal(err)
	}
	return &TableLock{t, tx}
}

// AwaitWaiters returns once exactly that many statements wait for the lock.
func (l *TableLock) AwaitWaiters(want int) {
	l.t.Helper()
	const query = `SELECT count(*) FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))`
	deadline := time.Now().Add(time.Minute)
	for got := -1; got != want; time.Sleep(5 * time.Millisecond) {
		if err := l.tx.QueryRow(l.t.Context(), query).Scan(&got); err != nil {
			l.t.Fatal(err)
		}
		if time.Now().After(deadline) {
			l.t.Fatalf("%d statements wait for the lock, want %d", got, want)
		}
	}
}

// Unlock lets the waiting statements go on.
func (l *TableLock) Unlock() {
	l.t.Helper()
	if err := l.tx.Rollback(l.t.Context()); err != nil {
		l.t.Fatal(err)
	}
}
