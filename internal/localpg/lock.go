package localpg

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// locks are two flock(2) locks, which the kernel frees however their holders die.
type locks struct {
	// owner is held by this process alone, and names it.
	owner *os.File
	// server is inherited by every Postgres process, and names the postmaster. If it is
	// held while owner is free, Postgres has outlived its owner.
	server *os.File
}

// lock claims dir, and clears away what a killed owner left running there.
func lock(ctx context.Context, dir string, log *slog.Logger) (_ *locks, err error) {
	l := &locks{}
	defer func() {
		if err != nil {
			l.release()
		}
	}()
	if l.owner, err = os.OpenFile(filepath.Join(dir, "owner.lock"), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return nil, err
	}
	// The short wait covers a child of the last owner that is between fork and exec.
	if err := flock(ctx, l.owner, 200*time.Millisecond); errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, fmt.Errorf("the folder is in use by process %d: stop that, or choose another folder", firstNumber(l.owner.Name()))
	} else if err != nil {
		return nil, err
	}
	if err := writePID(l.owner, os.Getpid()); err != nil {
		return nil, err
	}

	if l.server, err = os.OpenFile(filepath.Join(dir, "server.lock"), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return nil, err
	}
	pidFile := filepath.Join(dir, "data", "postmaster.pid")
	pid := firstNumber(l.server.Name())
	ours := pid > 0 && pid == firstNumber(pidFile)
	if err := flock(ctx, l.server, time.Second); errors.Is(err, syscall.EWOULDBLOCK) {
		log.InfoContext(ctx, "stopping the Postgres of an earlier run", "pid", pid)
		if ours {
			_ = syscall.Kill(pid, fastShutdown)
		}
		if err := flock(ctx, l.server, stopGrace); err != nil {
			return nil, fmt.Errorf("the Postgres of an earlier run (process %d) does not stop: %w", pid, err)
		}
	} else if err != nil {
		return nil, err
	}
	if ours {
		// Its writer is gone. Postgres would trust the file if the id had been reused.
		_ = os.Remove(pidFile)
	}
	return l, nil
}

func (l *locks) recordServer(pid int) error { return writePID(l.server, pid) }

func (l *locks) release() {
	if l != nil {
		_ = l.server.Close()
		_ = l.owner.Close()
	}
}

func flock(ctx context.Context, f *os.File, patience time.Duration) error {
	for deadline := time.Now().Add(patience); ; {
		err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if !errors.Is(err, syscall.EWOULDBLOCK) || time.Now().After(deadline) {
			return os.NewSyscallError("flock", err)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pollInterval):
		}
	}
}

func writePID(f *os.File, pid int) error {
	_, err := f.WriteAt(fmt.Appendf(nil, "%-10d\n", pid), 0)
	return err
}
