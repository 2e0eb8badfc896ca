package sandbox

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"net"
	"os"
	"strings"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// Files in the sandbox's folder. One key serves TLS and signs ServiceAccount tokens.
const (
	caFile   = "ca.crt"
	certFile = "server.crt"
	keyFile  = "server.key"
)

// authority signs the certificates of one sandbox's servers and users.
type authority struct {
	key  *ecdsa.PrivateKey
	cert *x509.Certificate
	pem  []byte
}

func newAuthority() (a *authority, err error) {
	a = &authority{}
	if a.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return nil, err
	}
	if a.cert, err = cert.NewSelfSignedCACert(cert.Config{CommonName: "sandbox"}, a.key); err != nil {
		return nil, err
	}
	a.pem, err = cert.EncodeCertificates(a.cert)
	return a, err
}

// issue returns a certificate and key for a user or a loopback server, which may be named as a Service.
func (a *authority) issue(name string, groups ...string) (certPEM, keyPEM []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	var hosts []string
	if strings.HasSuffix(name, ".svc") {
		hosts = []string{name}
	}
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject:     pkix.Name{CommonName: name, Organization: groups},
		DNSNames:    hosts,
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore:   a.cert.NotBefore,
		NotAfter:    a.cert.NotAfter,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}, a.cert, key.Public(), a.key)
	if err != nil {
		return nil, nil, err
	}
	if certPEM, err = cert.EncodeCertificates(&x509.Certificate{Raw: der}); err != nil {
		return nil, nil, err
	}
	keyPEM, err = keyutil.MarshalPrivateKeyToPEM(key)
	return certPEM, keyPEM, err
}

func (s *Sandbox) writeServerFiles() (err error) {
	if s.ca, err = newAuthority(); err != nil {
		return err
	}
	certPEM, keyPEM, err := s.ca.issue("sandbox-server")
	if err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(s.path(caFile), s.ca.pem, 0o600),
		os.WriteFile(s.path(certFile), certPEM, 0o600),
		os.WriteFile(s.path(keyFile), keyPEM, 0o600),
		os.WriteFile(s.path(auditPolicyFile), []byte(auditPolicy), 0o600),
	)
}
