package access

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

const day = 24 * time.Hour

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newAuthority(t *testing.T) (*Authority, string) {
	dir := t.TempDir()
	ca, err := CreateAuthority(dir, 10*day)
	must(t, err)
	return ca, filepath.Join(dir, CAFile)
}

func load(t *testing.T, files Files) *Keyring {
	keys, err := Load(files, slog.New(slog.DiscardHandler))
	must(t, err)
	return keys
}

func presenting(t *testing.T, dir string) *tls.ConnectionState {
	chain, err := readAuthorities(filepath.Join(dir, CertFile))
	must(t, err)
	return &tls.ConnectionState{PeerCertificates: chain}
}

// These have only fields that a cert-manager Certificate can set.
func TestIdentityOfACertificate(t *testing.T) {
	ca, trust := newAuthority(t)
	keys := load(t, Files{CA: trust})
	for name, c := range map[string]struct {
		commonName, uris string
		usage            x509.ExtKeyUsage
		want             Identity
	}{
		"a common name":              {commonName: "isoline:watcher:east", want: Identity{Watcher, "east"}},
		"a URI":                      {commonName: "anything", uris: "isoline:writer:east.1", want: Identity{Writer, "east.1"}},
		"both, and a URI of another": {commonName: "isoline:reader:bob", uris: "spiffe://example.com/bob isoline:reader:bob", want: Identity{Reader, "bob"}},
		"two identities":             {commonName: "isoline:reader:bob", uris: "isoline:operator:bob"},
		"no identity":                {commonName: "operator"},
		"no cluster":                 {commonName: "isoline:watcher"},
		"a wildcard":                 {commonName: "isoline:watcher:*"},
		"an unknown role":            {commonName: "isoline:admin:bob"},
		"Karmada's role":             {commonName: "isoline:karmada:client"},
		"for servers only":           {commonName: "isoline:reader:bob", usage: x509.ExtKeyUsageServerAuth},
	} {
		t.Run(name, func(t *testing.T) {
			template := &x509.Certificate{Subject: pkix.Name{CommonName: c.commonName}}
			if c.usage != 0 {
				template.ExtKeyUsage = []x509.ExtKeyUsage{c.usage}
			}
			for text := range strings.FieldsSeq(c.uris) {
				uri, err := url.Parse(text)
				must(t, err)
				template.URIs = append(template.URIs, uri)
			}
			dir := t.TempDir()
			must(t, ca.issue(dir, day, template))
			if got, err := keys.Identify(presenting(t, dir), ""); got != c.want || (err == nil) != (c.want != Identity{}) {
				t.Errorf("got %v, %v; want %v", got, err, c.want)
			}
		})
	}
}

func TestTheLongestNameIsIssuedAndExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca, trust := newAuthority(t)
		keys, dir, id := load(t, Files{CA: trust}), t.TempDir(), Identity{Watcher, strings.Repeat("a", 63)}
		must(t, ca.IssueClient(dir, id, day))
		if got, err := keys.Identify(presenting(t, dir), ""); got != id {
			t.Errorf("got %v, %v", got, err)
		}
		time.Sleep(day + time.Second)
		if _, err := keys.Identify(presenting(t, dir), ""); err == nil || !strings.Contains(err.Error(), "expired") {
			t.Errorf("after a day: %v", err)
		}
	})
}

func TestHalfARenewalKeepsTheOldCertificate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca, _ := newAuthority(t)
		dir, next := t.TempDir(), t.TempDir()
		must(t, ca.IssueClient(dir, Identity{Reader, "old"}, day))
		must(t, ca.IssueClient(next, Identity{Reader, "new"}, day))
		keys := load(t, Files{Dir: dir})
		for _, step := range []struct{ file, want string }{{KeyFile, "isoline:reader:old"}, {CertFile, "isoline:reader:new"}} {
			must(t, os.Rename(filepath.Join(next, step.file), filepath.Join(dir, step.file)))
			time.Sleep(reloadInterval)
			if got := keys.Certificate().Subject.CommonName; got != step.want {
				t.Errorf("with the new %s: got %s, want %s", step.file, got, step.want)
			}
		}
	})
}

func TestTokenFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, a, b := filepath.Join(t.TempDir(), "tokens"), NewToken(), NewToken()
		write := func(text string) { must(t, os.WriteFile(path, []byte(text), 0o600)) }

		write(a + "\nhunter2\n")
		if _, err := Load(Files{ReaderTokens: path}, nil); err == nil || !strings.Contains(err.Error(), "tokens:2") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("a weak token at the start: %v", err)
		}

		write("\ufeff" + a + " # grafana\r\n\r\n# the map\r\n" + b + "\r\n")
		keys := load(t, Files{ReaderTokens: path})
		admits := func(when string, wantA, wantB bool) {
			time.Sleep(reloadInterval)
			for token, want := range map[string]bool{a: wantA, b: wantB, "hunter2": false, "": false} {
				if _, err := keys.Identify(&tls.ConnectionState{}, "Bearer "+token); (err == nil) != want {
					t.Errorf("%s: %q: %v", when, token, err)
				}
			}
		}
		admits("with CRLF, a BOM and comments", true, true)
		if _, err := keys.Identify(nil, "Bearer "+a); err == nil {
			t.Error("a token counts in plaintext")
		}
		write("hunter2\n" + b)
		admits("one withdrawn, beside a mistake", false, true)
		must(t, os.Remove(path))
		admits("without the file", false, false)
	})
}
