package cli

import (
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"
)

// readFunc takes a file's content, and its name for messages.
type readFunc = func(name string, r io.Reader) error

func (c *client) bindRecursive(cmd *cobra.Command, section string) {
	inSection(cmd, section, func(flags *pflag.FlagSet) {
		flags.BoolVarP(&c.recursive, "recursive", "R", false, "read the folders inside a folder too")
	})
}

// readPath is readFile for a path that may be a folder. Like kubectl, it takes the YAML and JSON files there in order
// of name. It returns the folders inside that it skipped for lack of -R, apart from hidden ones.
func (c *client) readPath(cmd *cobra.Command, path string, read readFunc) (skipped []string, _ error) {
	if info, err := os.Stat(path); path == "-" || err != nil || !info.IsDir() {
		return nil, readFile(cmd, path, read)
	}
	found := false
	err := fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		switch extension := filepath.Ext(strings.TrimSuffix(strings.ToLower(name), ".gz")); {
		case err != nil:
			return fmt.Errorf("%s: %w", path, err)
		case entry.IsDir() && name != "." && !c.recursive:
			if !strings.HasPrefix(name, ".") {
				skipped = append(skipped, name)
			}
			return fs.SkipDir
		case entry.IsDir() || !slices.Contains([]string{".yaml", ".yml", ".json"}, extension):
			return nil
		}
		found = true
		return readFile(cmd, filepath.Join(path, name), read)
	})
	if err == nil && !found {
		return nil, fmt.Errorf("%s: the folder has no .yaml, .yml or .json file; -R looks in the folders inside it", path)
	}
	return skipped, err
}

// readFile passes a file, or standard input for "-", to read, and shows progress if that takes long. It unpacks gzip.
func readFile(cmd *cobra.Command, path string, read readFunc) error {
	name, r := "standard input", cmd.InOrStdin()
	if path == "" {
		return errors.New("the name of a file is empty")
	} else if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		name, r = path, file
	}
	defer progress(cmd.ErrOrStderr(), "Reading "+name)()
	done := make(chan error, 1)
	go func() { done <- readUnpacked(name, r, read) }()
	select {
	case err := <-done:
		return err
	case <-cmd.Context().Done(): // a read cannot be interrupted, and the process is about to end
		return fmt.Errorf("%s: interrupted", name)
	}
}

func readUnpacked(name string, r io.Reader, read readFunc) error {
	buffered := bufio.NewReader(r)
	if magic, _ := buffered.Peek(2); string(magic) != "\x1f\x8b" {
		return read(name, buffered)
	}
	unpacked, err := gzip.NewReader(buffered)
	if err == nil {
		err = read(name, unpacked)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, gzip.ErrHeader) {
		return fmt.Errorf("%s: the gzip file is cut short or damaged", name)
	}
	return err
}

// progress keeps a line on a terminal from the first second until stop is called.
func progress(w io.Writer, what string) (stop func()) {
	return progressOf(w, func() string { return what })
}

// progressOf is progress for a line that changes. It calls what on another goroutine.
func progressOf(w io.Writer, what func() string) (stop func()) {
	if file, ok := w.(*os.File); !ok || !term.IsTerminal(int(file.Fd())) {
		return func() {}
	}
	const eraseLine = "\r\x1b[K"
	stopped := make(chan struct{})
	go func() {
		for seconds := 1; ; seconds++ {
			select {
			case stopped <- struct{}{}:
				return
			case <-time.After(time.Second):
				_, _ = fmt.Fprintf(w, "%s%s... %ds", eraseLine, printable(what()), seconds)
			}
		}
	}()
	return func() {
		<-stopped
		_, _ = io.WriteString(w, eraseLine)
	}
}
