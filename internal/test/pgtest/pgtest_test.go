package pgtest

import (
	"testing"

	"github.com/jackc/pgx/v5"
)

func TestMain(m *testing.M) { Main(m) }

func mustRun(t *testing.T, url, sql string) {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close(t.Context()) }()
	if _, err := conn.Exec(t.Context(), sql); err != nil {
		t.Fatal(err)
	}
}

func TestEachDatabaseStartsEmpty(t *testing.T) {
	mustRun(t, URL(t), "CREATE TABLE once ()")
	mustRun(t, URL(t), "CREATE TABLE once ()")
}

func TestCrashedServerReturnsWithItsDataAndURL(t *testing.T) {
	s := NewServer(t)
	url := s.URL()
	mustRun(t, url, "CREATE TABLE kept ()")
	s.Crash()
	s.Restart()
	mustRun(t, url, "TABLE kept")
}
