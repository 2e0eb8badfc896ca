package access

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log/slog"
	"os"
	"regexp"
	"strings"
	"sync"
	"time"
)

// The files of a folder of credentials, named as in a Kubernetes TLS Secret.
const (
	CAFile   = "ca.crt"
	CertFile = "tls.crt"
	KeyFile  = "tls.key"
)

const (
	reloadInterval = time.Second
	maxFileBytes   = 1 << 20
	minTokenLength = 24
)

// reloading is a value that follows its files. A nil one holds the zero value.
type reloading[T any] struct {
	load func() (T, error)
	log  *slog.Logger

	mu      sync.Mutex
	value   T
	loaded  time.Time
	failure string
}

func follow[T any](log *slog.Logger, load func() (T, error)) (*reloading[T], error) {
	value, err := load()
	return &reloading[T]{load: load, log: log, value: value, loaded: time.Now()}, err
}

// get returns the last value that loaded, since files are replaced one at a time.
func (r *reloading[T]) get() (value T) {
	if r == nil {
		return value
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.loaded) >= reloadInterval {
		r.loaded = time.Now()
		if value, err := r.load(); err == nil {
			r.value, r.failure = value, ""
		} else if err.Error() != r.failure {
			r.failure = err.Error()
			r.log.Warn("cannot reload the credentials; keeping the previous ones", "error", err)
		}
	}
	return r.value
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("%s is larger than 1 MiB", path)
	}
	return bytes.TrimPrefix(data, []byte("\ufeff")), err
}

func readPair(certPath, keyPath string) (*tls.Certificate, error) {
	cert, err := readFile(certPath)
	if err != nil {
		return nil, err
	}
	key, err := readFile(keyPath)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, fmt.Errorf("%s and %s: %w", certPath, keyPath, err)
	}
	return &pair, nil
}

func readAuthorities(path string) (certs []*x509.Certificate, err error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		certs = append(certs, cert)
	}
	if len(certs) == 0 {
		return nil, fmt.Errorf("%s holds no PEM certificate", path)
	}
	return certs, nil
}

// poolOf never returns nil, which would stand for the system's roots.
func poolOf(certs []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range certs {
		pool.AddCert(cert)
	}
	return pool
}

var validToken = regexp.MustCompile(`^[-A-Za-z0-9._~+/]+=*$`)

// readTokens reads one token a line; # starts a comment. It leaves out a line that is not
// a token and says so, without quoting it.
func readTokens(path string) (tokens []string, malformed, err error) {
	data, err := readFile(path)
	for i, line := range strings.Split(string(data), "\n") {
		token, _, _ := strings.Cut(line, "#")
		switch token = strings.TrimSpace(token); {
		case token == "":
		case len(token) >= minTokenLength && validToken.MatchString(token):
			tokens = append(tokens, token)
		case malformed == nil:
			malformed = fmt.Errorf("%s:%d: a token has at least %d letters, digits or -._~+/ and no spaces; make one with `isoline certs token`", path, i+1, minTokenLength)
		}
	}
	return tokens, malformed, err
}
