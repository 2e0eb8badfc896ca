package web

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-rod/rod/lib/input"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/internal/test/pgtest"
)

func TestPageAsksForATokenAndOnlyReads(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	certs := func(what string) string {
		result := harness.Run(t, "certs", what, "--certs-dir", dir)
		harness.Must(t, result.Err())
		return strings.TrimSpace(result.Stdout)
	}
	certs("ca")
	token, tokens := certs("token"), filepath.Join(dir, "tokens")
	harness.Must(t, os.WriteFile(tokens, []byte(token), 0o600))
	service := harness.Start(t, harness.Command{Args: []string{"topology", "--database-url", pgtest.URL(t), "--tls-dir", certs("server"), "--reader-tokens", tokens}})
	service.WaitReady()

	p := newTab(t, "https://"+service.HTTP)
	p.load("")
	p.sees("dialog", "This service needs a token")
	p.paste("#token", certs("token"))
	p.press(input.Enter)
	p.sees("dialog", "That token was refused")
	p.paste("#token", token+" ")
	p.press(input.Enter)
	p.sees("#notice", "No clusters yet")
	p.load("")
	p.sees("#notice", "No clusters yet")
	p.await("permission_denied", `async () => (await import("./static/api.js")).call("ClusterService/PauseCluster", {cluster: "east"}).catch((e) => e.code)`)

	harness.Must(t, os.WriteFile(tokens, []byte(certs("token")), 0o600))
	p.sees("dialog", "That token was refused")
}
