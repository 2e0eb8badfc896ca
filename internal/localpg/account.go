package localpg

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
)

// account is a way to run Postgres, which refuses to run as root.
type account struct {
	name     string
	uid, gid int // Who must own the data.
	attr     syscall.SysProcAttr
}

// accountsForRoot lists the ways open to root, the least privileged first.
func accountsForRoot() ([]account, error) {
	u, err := user.Lookup("postgres")
	if err != nil {
		if u, err = user.Lookup("nobody"); err != nil {
			return nil, errors.New(`root cannot run Postgres, and there is no user "postgres" or "nobody" to run it as`)
		}
	}
	uid, uidErr := strconv.Atoi(u.Uid)
	gid, gidErr := strconv.Atoi(u.Gid)
	if err := errors.Join(uidErr, gidErr); err != nil {
		return nil, fmt.Errorf("user %s: %w", u.Username, err)
	}
	plain := account{name: "user " + u.Username, uid: uid, gid: gid}
	plain.attr.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	return append([]account{plain}, pastPrivateFolders(plain)...), nil
}

// chooseAccount returns the first account that can reach both the programs and the data.
// It never changes the permissions of a folder above them.
func (s *Server) chooseAccount(ctx context.Context) (account, error) {
	if os.Geteuid() != 0 {
		return account{uid: os.Geteuid(), gid: os.Getegid()}, nil
	}
	accounts, err := accountsForRoot()
	if err != nil {
		return account{}, err
	}
	var failures error
	for _, a := range accounts {
		err := s.try(ctx, a)
		if err == nil {
			s.opts.Log.DebugContext(ctx, "running Postgres without root", "as", a.name)
			return a, nil
		}
		if ctx.Err() != nil {
			return account{}, ctx.Err()
		}
		failures = errors.Join(failures, fmt.Errorf("  as %s: %w", a.name, err))
	}
	return account{}, fmt.Errorf("root cannot run Postgres, and %s cannot reach both this folder and %s: "+
		"run as another user, or choose a folder that all users may enter, such as /var/lib/isoline\n%w", accounts[0].name, s.bin, failures)
}

func (s *Server) try(ctx context.Context, a account) error {
	probe := s.path("probe.tmp")
	defer func() { _ = os.RemoveAll(probe) }()
	if err := errors.Join(os.MkdirAll(probe, 0o700), a.own(probe)); err != nil {
		return err
	}
	// initdb --show looks for the server's programs as the server will, and changes nothing.
	return run(ctx, s.command(a, "/bin/sh", "-c", `: >"$1/file" && exec "$2" --show --username=probe "$1"`,
		"sh", probe, filepath.Join(s.bin, "initdb")))
}

// own gives a tree to the account. The top changes last, so an interrupted call is redone.
func (a account) own(dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	info, err := root.Stat(".")
	if err != nil {
		return err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && stat.Uid == uint32(a.uid) {
		return nil
	}
	err = fs.WalkDir(root.FS(), ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || path == "." {
			return err
		}
		return root.Lchown(path, a.uid, a.gid)
	})
	if err != nil {
		return err
	}
	return root.Lchown(".", a.uid, a.gid)
}
