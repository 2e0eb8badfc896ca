package store

import (
	"errors"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	// reconnectInterval is how often the pool is emptied while its connections are read-only.
	reconnectInterval = time.Second
	// diskFullMemory is how long a full disk is reported after a write met it. Writes that
	// need no new page go on succeeding, so a success does not show that it is over.
	diskFullMemory = 30 * time.Second
	// diskFullDelay is how long no watcher is admitted after that, which spaces out their lists.
	diskFullDelay = 3 * time.Second
)

// faults is what is known of why a database that answers takes no writes.
type faults struct {
	mu          sync.Mutex
	readOnly    bool
	diskFull    time.Time
	reconnected time.Time
}

// Fault says why the database has refused writes lately, or returns "". Any reader may see the text.
func (s *Store) Fault() string {
	s.faults.mu.Lock()
	defer s.faults.mu.Unlock()
	switch {
	case s.faults.readOnly:
		return "Postgres is read-only"
	case time.Since(s.faults.diskFull) < diskFullMemory:
		return "Postgres is out of disk space"
	}
	return ""
}

func (s *Store) sinceDiskFull() time.Duration {
	s.faults.mu.Lock()
	defer s.faults.mu.Unlock()
	return time.Since(s.faults.diskFull)
}

// noteError learns what it can from a statement's error, and returns that error.
func (s *Store) noteError(err error) error {
	const readOnlyTransaction, diskFull = "25006", "53100"
	if _, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		// A server that was read-only may now be down, and a URL that asks for writes may find only standbys.
		s.faults.mu.Lock()
		s.faults.readOnly = errors.Is(err, pgconn.ErrReadOnlyConnection)
		s.faults.mu.Unlock()
	}
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		switch pgErr.Code {
		case readOnlyTransaction:
			s.noteReadOnly(true)
		case diskFull:
			s.faults.mu.Lock()
			defer s.faults.mu.Unlock()
			s.faults.diskFull = time.Now()
		}
	}
	return err
}

// noteReadOnly replaces the pool's connections if one is read-only. After a failover they
// stay with the old primary, while new ones reach the new primary.
func (s *Store) noteReadOnly(readOnly bool) {
	s.faults.mu.Lock()
	defer s.faults.mu.Unlock()
	s.faults.readOnly = readOnly
	if readOnly && time.Since(s.faults.reconnected) >= reconnectInterval {
		s.faults.reconnected = time.Now()
		s.pool.Reset() // Connections in use are closed when their calls end.
	}
}
