package localpg

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const (
	binVariable = "ISOLINE_POSTGRES_BIN"
	oldestMajor = 14
)

// packageFolders are where packages put the server, which is seldom on PATH.
var packageFolders = []string{
	"/usr/lib/postgresql/*/bin",
	"/usr/pgsql-*/bin",
	"/usr/libexec/postgresql*",
	"/opt/homebrew/opt/postgresql*/bin",
	"/usr/local/opt/postgresql*/bin",
	"/Applications/Postgres.app/Contents/Versions/*/bin",
}

// findBinaries returns a folder with initdb and postgres of the given major version, or
// of any supported one if that is 0.
func findBinaries(ctx context.Context, major int) (string, error) {
	folders, where := []string{os.Getenv(binVariable)}, "in "+binVariable+"="+os.Getenv(binVariable)
	if folders[0] == "" {
		folders, where = slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), filepath.IsLocal), "on PATH or in the usual folders"
		for _, pattern := range packageFolders {
			matches, _ := filepath.Glob(pattern)
			slices.Reverse(matches) // Newest first.
			folders = append(folders, matches...)
		}
	}
	var others []string
	for _, folder := range folders {
		dir, found := inspect(ctx, folder)
		switch {
		case found == 0:
		case found == major, major == 0 && found >= oldestMajor:
			return dir, nil
		default:
			others = append(others, fmt.Sprintf("; %s has version %d", dir, found))
		}
	}
	if err := ctx.Err(); err != nil {
		return "", err
	}
	slices.Sort(others)
	where += strings.Join(slices.Compact(others), "")

	need, apt, brew, conda := fmt.Sprintf("Postgres %d or later is needed", oldestMajor), "", "", ""
	if v := strconv.Itoa(major); major > 0 {
		need, apt, brew, conda = "this data needs Postgres "+v, "-"+v, "@"+v, "="+v
	}
	return "", fmt.Errorf(`%s, and its initdb and postgres are not %s. Install it with one of
  apt-get install postgresql%s
  dnf install postgresql-server
  brew install postgresql%s
  conda install -c conda-forge postgresql%s
or set %s to the folder that holds them`, need, where, apt, brew, conda, binVariable)
}

// inspect follows folder's initdb to its installation, and returns that and its major
// version, which is 0 if there is no working server.
func inspect(ctx context.Context, folder string) (dir string, major int) {
	initdb, err := filepath.EvalSymlinks(filepath.Join(folder, "initdb"))
	if err != nil {
		return "", 0
	}
	if dir, err = filepath.Abs(filepath.Dir(initdb)); err != nil {
		return "", 0
	}
	out, _ := exec.CommandContext(ctx, filepath.Join(dir, "postgres"), "--version").Output()
	_, _ = fmt.Sscanf(string(out), "postgres (PostgreSQL) %d", &major)
	return dir, major
}
