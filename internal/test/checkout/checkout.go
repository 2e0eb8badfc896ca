// Package checkout lets tests and the demo find the source tree and the tools fetched
// into it. The isoline binary does not use it.
package checkout

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
)

// Root returns the top of the source tree that holds the working directory.
func Root() (string, error) { return root() }

var root = sync.OnceValues(func() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "internal", "test", "checkout")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("the working directory is not inside a checkout of Isoline")
})

// UseTools appends the folder that hack/tools fills to PATH, for this process and its
// children. Outside a checkout it does nothing.
func UseTools() { useTools() }

var useTools = sync.OnceFunc(func() {
	if dir, err := Root(); err == nil {
		_ = os.Setenv("PATH", os.Getenv("PATH")+string(os.PathListSeparator)+filepath.Join(dir, ".cache", "bin"))
	}
})
