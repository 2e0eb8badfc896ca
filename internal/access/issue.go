package access

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	clockSkew     = 5 * time.Minute
	maxCommonName = 64
)

// Authority signs certificates.
type Authority struct {
	pair *tls.Certificate
	// trust is what holders of its certificates verify others by.
	trust []byte
}

// CreateAuthority makes an authority in a new folder.
func CreateAuthority(dir string, validFor time.Duration) (*Authority, error) {
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		return nil, fmt.Errorf("%s is not empty; an existing CA is never overwritten", dir)
	}
	err := (&Authority{}).issue(dir, validFor, &x509.Certificate{
		Subject: pkix.Name{CommonName: "Isoline CA " + rand.Text()[:8]}, KeyUsage: x509.KeyUsageCertSign,
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
	})
	if err != nil {
		return nil, err
	}
	return OpenAuthority(dir)
}

// OpenAuthority reads an authority's folder, which may lack [CAFile].
func OpenAuthority(dir string) (*Authority, error) {
	pair, err := readPair(filepath.Join(dir, CertFile), filepath.Join(dir, KeyFile))
	if err != nil {
		return nil, err
	}
	if !pair.Leaf.IsCA {
		return nil, fmt.Errorf("%s holds a certificate that is not a CA certificate", dir)
	}
	trust, err := readFile(filepath.Join(dir, CAFile))
	if errors.Is(err, fs.ErrNotExist) {
		trust, err = encodeCertificate(pair.Leaf.Raw), nil
	}
	return &Authority{pair, trust}, err
}

// IssueClient writes a folder of credentials for an identity, or renews it.
func (a *Authority) IssueClient(dir string, id Identity, validFor time.Duration) error {
	if err := id.Check(); err != nil {
		return err
	}
	template := &x509.Certificate{
		URIs:     []*url.URL{{Scheme: "isoline", Opaque: strings.TrimPrefix(id.String(), prefix)}},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if len(id.String()) <= maxCommonName {
		template.Subject.CommonName = id.String()
	}
	return a.issue(dir, validFor, template)
}

// IssueServer writes a folder of credentials for the topology service, or renews it. They
// are good for loopback and for hosts, which are DNS names or IP addresses.
func (a *Authority) IssueServer(dir string, hosts []string, validFor time.Duration) error {
	template := &x509.Certificate{
		Subject:  pkix.Name{CommonName: "Isoline topology service"},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range append([]string{"localhost", "127.0.0.1", "::1"}, hosts...) {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else if len(validation.IsDNS1123Subdomain(strings.ToLower(strings.TrimPrefix(host, "*.")))) == 0 {
			template.DNSNames = append(template.DNSNames, host)
		} else {
			return fmt.Errorf("%q is not a DNS name or an IP address; leave out any scheme and port", host)
		}
	}
	return a.issue(dir, validFor, template)
}

// issue makes a self-signed certificate if the authority is empty.
func (a *Authority) issue(dir string, validFor time.Duration, template *x509.Certificate) error {
	if validFor <= 0 {
		return errors.New("a certificate's lifetime must be greater than zero")
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-clockSkew), time.Now().Add(validFor)
	signer := &tls.Certificate{Leaf: template, PrivateKey: key}
	if a.pair != nil {
		if signer = a.pair; template.NotAfter.After(signer.Leaf.NotAfter) {
			return fmt.Errorf("the certificate would outlast its CA, which expires on %s", signer.Leaf.NotAfter.Format(time.DateOnly))
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	if err != nil {
		return err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	chain, trust := encodeCertificate(der), a.trust
	if a.pair == nil {
		trust = chain
	} else if signer.Leaf.CheckSignatureFrom(signer.Leaf) != nil { // an intermediate
		for _, der := range signer.Certificate {
			chain = append(chain, encodeCertificate(der)...)
		}
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return errors.Join(
		replaceFile(dir, KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})),
		replaceFile(dir, CertFile, chain),
		replaceFile(dir, CAFile, trust))
}

func encodeCertificate(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// replaceFile writes a file that only its owner can read, and that no reader sees in part.
func replaceFile(dir, name string, data []byte) error {
	file, err := os.CreateTemp(dir, "."+name)
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(data)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), filepath.Join(dir, name))
}

// NewToken returns a bearer token of at least 128 random bits.
func NewToken() string { return "isoline_" + rand.Text() }
