package main

import (
	"bytes"
	"compress/gzip"
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

var update = flag.Bool("update", false, "rewrite the expected output in testdata")

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"isoline": main, "kubectl-isoline": main})
}

// TestScripts runs the command line as a user does, on dumps. $CASES is the folder testdata/cases.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata", RequireExplicitExec: true, UpdateScripts: *update,
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"gzip": compress},
		Setup: func(env *testscript.Env) error {
			cases, err := filepath.Abs("testdata/cases")
			env.Setenv("CASES", cases)
			return err
		},
	})
}

// compress is the scripts' command "gzip FROM TO". With !, it writes only the first half.
func compress(ts *testscript.TestScript, cutShort bool, args []string) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write([]byte(ts.ReadFile(args[0])))
	ts.Check(err)
	ts.Check(w.Close())
	if cutShort {
		packed.Truncate(packed.Len() / 2)
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[1]), packed.Bytes(), 0o600))
}
