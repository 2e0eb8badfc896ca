package access

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Files names a process's credentials. The zero value means plaintext.
type Files struct {
	// Dir supplies those of CA, Cert and Key that are empty. It may lack the last two.
	Dir           string
	CA, Cert, Key string
	// Token holds a client's bearer token.
	Token string
	// ReaderTokens and KarmadaCA admit further callers to a server.
	ReaderTokens, KarmadaCA string
}

// Keyring holds credentials, and follows their files within a second. It is safe for concurrent use.
type Keyring struct {
	pair        *reloading[*tls.Certificate]
	ca, karmada *reloading[[]*x509.Certificate]
	readers     *reloading[map[[sha256.Size]byte]bool]
	token       string
}

// Load reads the files. Later failures to read them go to log.
func Load(f Files, log *slog.Logger) (_ *Keyring, err error) {
	if f.Dir != "" {
		f.CA = cmp.Or(f.CA, filepath.Join(f.Dir, CAFile))
		if _, err := os.Stat(filepath.Join(f.Dir, CertFile)); !errors.Is(err, fs.ErrNotExist) {
			f.Cert, f.Key = cmp.Or(f.Cert, filepath.Join(f.Dir, CertFile)), cmp.Or(f.Key, filepath.Join(f.Dir, KeyFile))
		}
	}
	if (f.Cert == "") != (f.Key == "") {
		return nil, errors.New("give --tls-cert and --tls-key together")
	}
	k := &Keyring{}
	if f.Cert != "" {
		if k.pair, err = follow(log, func() (*tls.Certificate, error) { return readPair(f.Cert, f.Key) }); err != nil {
			return nil, fmt.Errorf("load the certificate: %w", err)
		}
	}
	if f.CA != "" {
		if k.ca, err = follow(log, func() ([]*x509.Certificate, error) { return readAuthorities(f.CA) }); err != nil {
			return nil, fmt.Errorf("load the certificate authority: %w", err)
		}
	}
	if f.KarmadaCA != "" {
		if k.karmada, err = follow(log, func() ([]*x509.Certificate, error) { return readAuthorities(f.KarmadaCA) }); err != nil {
			return nil, fmt.Errorf("--karmada-ca: %w", err)
		}
	}
	if f.ReaderTokens != "" {
		if k.readers, err = followTokens(f.ReaderTokens, log); err != nil {
			return nil, fmt.Errorf("--reader-tokens: %w", err)
		}
	}
	if f.Token != "" {
		tokens, malformed, err := readTokens(f.Token)
		if err = cmp.Or(err, malformed); err != nil {
			return nil, fmt.Errorf("--token-file: %w", err)
		}
		if len(tokens) == 0 {
			return nil, fmt.Errorf("--token-file: %s holds no token", f.Token)
		}
		k.token = tokens[0]
	}
	return k, nil
}

// followTokens keeps digests, so that the time of a look-up tells nothing about a token.
// A mistake in the file stops a start. Later it costs only its line, and a file that is
// gone admits nobody: neither may keep a withdrawn token alive.
func followTokens(path string, log *slog.Logger) (*reloading[map[[sha256.Size]byte]bool], error) {
	if _, malformed, err := readTokens(path); err != nil || malformed != nil {
		return nil, cmp.Or(err, malformed)
	}
	var reported string
	return follow(log, func() (map[[sha256.Size]byte]bool, error) {
		tokens, malformed, err := readTokens(path)
		if err = cmp.Or(err, malformed); err == nil {
			reported = ""
		} else if err.Error() != reported {
			reported = err.Error()
			log.Warn("some reader tokens are ignored", "error", err)
		}
		digests := map[[sha256.Size]byte]bool{}
		for _, token := range tokens {
			digests[sha256.Sum256([]byte(token))] = true
		}
		return digests, nil
	})
}

// Certificate returns the process's own certificate, or nil.
func (k *Keyring) Certificate() *x509.Certificate {
	if pair := k.pair.get(); pair != nil {
		return pair.Leaf
	}
	return nil
}

// HasCA reports whether the keyring can verify clients.
func (k *Keyring) HasCA() bool { return k.ca != nil }

// Token returns a client's bearer token, if it has one.
func (k *Keyring) Token() string { return k.token }

// ClientConfig is for one connection. Without an authority it trusts the system's.
func (k *Keyring) ClientConfig(serverName string) *tls.Config {
	config := &tls.Config{MinVersion: tls.VersionTLS13, ServerName: serverName}
	if k.ca != nil {
		config.RootCAs = poolOf(k.ca.get())
	}
	if k.pair != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return k.pair.get(), nil }
	}
	return config
}

// ServerConfig needs a certificate. The handshake proves only that a client has its
// certificate's key: nothing is trusted until [Keyring.Identify] has passed.
func (k *Keyring) ServerConfig(protocols ...string) *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		return &tls.Config{
			MinVersion:   tls.VersionTLS13,
			NextProtos:   protocols,
			Certificates: []tls.Certificate{*k.pair.get()},
			ClientAuth:   tls.RequestClientCert,
			ClientCAs:    poolOf(slices.Concat(k.ca.get(), k.karmada.get())), // helps a client choose
		}, nil
	}}
}

// Identify says who is calling, by the credentials as they are now. A token, given as
// the value of an Authorization header, goes before a certificate. The error is for the caller.
func (k *Keyring) Identify(state *tls.ConnectionState, authorization string) (Identity, error) {
	switch {
	case state == nil:
		return Identity{}, errors.New("this needs TLS")
	case authorization != "":
		scheme, token, _ := strings.Cut(authorization, " ")
		if !strings.EqualFold(scheme, "Bearer") || !k.readers.get()[sha256.Sum256([]byte(strings.TrimSpace(token)))] {
			return Identity{}, errors.New("the bearer token is not known")
		}
		return Identity{Reader, "token"}, nil
	case len(state.PeerCertificates) == 0:
		return Identity{}, errors.New("this needs a client certificate or a bearer token")
	}

	leaf := state.PeerCertificates[0]
	verify := func(roots []*x509.Certificate) error {
		_, err := leaf.Verify(x509.VerifyOptions{
			Roots: poolOf(roots), Intermediates: poolOf(state.PeerCertificates[1:]),
			KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		})
		return err
	}
	err := verify(k.ca.get())
	if err == nil {
		var id Identity
		if id, err = identityOf(leaf); err == nil {
			return id, nil
		}
	}
	if verify(k.karmada.get()) == nil {
		return Identity{Karmada, "client"}, nil
	}
	return Identity{}, fmt.Errorf("the client certificate is refused: %w", err)
}
