// Package hack_test tests the scripts in this folder.
package hack_test

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/fstest"
)

func TestReleaseBinaryIsKeptOnlyIfItsChecksumMatches(t *testing.T) {
	const program = "#!/bin/sh\necho released\n"
	for name, tc := range map[string]struct {
		served, wantOutput string
		wantKept           bool
	}{
		"intact":    {program, "released", true},
		"truncated": {program[:12], "does not match its checksum", false},
	} {
		t.Run(name, func(t *testing.T) {
			mux := http.NewServeMux()
			path := "/{version}/bin/" + runtime.GOOS + "/" + runtime.GOARCH + "/kubectl"
			mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, tc.served) })
			mux.HandleFunc(path+".sha256", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, "%x", sha256.Sum256([]byte(program))) })
			server := httptest.NewServer(mux)
			defer server.Close()

			script, err := os.ReadFile("tools") // Read here, so that go test sees it change.
			if err != nil {
				t.Fatal(err)
			}
			root := filepath.Join(t.TempDir(), "my checkout")
			if err := os.MkdirAll(filepath.Join(root, ".cache", "bin"), 0o700); err != nil {
				t.Fatal(err)
			}
			if err := os.CopyFS(root, fstest.MapFS{"hack/tools": {Data: script}}); err != nil {
				t.Fatal(err)
			}
			cmd := exec.Command("bash", "-c", ". hack/tools && from_release kubectl && .cache/bin/kubectl")
			cmd.Dir, cmd.Env = root, append(os.Environ(), "ISOLINE_KUBERNETES_RELEASES="+server.URL, "no_proxy=127.0.0.1")
			out, err := cmd.CombinedOutput()
			_, missing := os.Stat(filepath.Join(root, ".cache", "bin", "kubectl"))
			if (err == nil) != tc.wantKept || (missing == nil) != tc.wantKept || !strings.Contains(string(out), tc.wantOutput) {
				t.Errorf("error %v, file %v; want kept = %t and %q in:\n%s", err, missing, tc.wantKept, tc.wantOutput, out)
			}
		})
	}
}
