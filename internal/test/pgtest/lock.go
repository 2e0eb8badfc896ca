package pgtest

import (
	"context"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/isoline-project/isoline/internal/test/await"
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
	must(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	tx, err := conn.Begin(t.Context())
	must(t, err)
	_, err = tx.Exec(t.Context(), "LOCK TABLE "+pgx.Identifier{table}.Sanitize())
	must(t, err)
	return &TableLock{t, tx}
}

// AwaitWaiters returns once exactly that many statements wait for the lock.
func (l *TableLock) AwaitWaiters(want int) {
	l.t.Helper()
	const query = `SELECT count(*) FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))`
	await.True(l.t, fmt.Sprintf("%d statements to wait for the lock", want), func() bool {
		var got int
		must(l.t, l.tx.QueryRow(l.t.Context(), query).Scan(&got))
		return got == want
	})
}

// Unlock lets the waiting statements go on.
func (l *TableLock) Unlock() {
	l.t.Helper()
	must(l.t, l.tx.Rollback(l.t.Context()))
}
