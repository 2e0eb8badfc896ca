// Package access says who a caller is and what that caller may do. It also issues
// and loads the credentials that prove it.
package access

import (
	"crypto/x509"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Role is a sort of caller.
type Role string

// The roles that a certificate can name.
const (
	Watcher  Role = "watcher"
	Writer   Role = "writer"
	Reader   Role = "reader"
	Operator Role = "operator"
)

// Karmada is the role of every certificate from Karmada's authority, whatever it names.
const Karmada Role = "karmada"

const prefix = "isoline:"

// Identity is a caller. Certificates spell it "isoline:ROLE:NAME".
type Identity struct {
	Role Role
	// Name is an agent's cluster. For other roles it only labels the holder in logs.
	Name string
}

func (id Identity) String() string { return prefix + string(id.Role) + ":" + id.Name }

var validName = regexp.MustCompile(`^[a-z0-9]([-.a-z0-9]{0,61}[a-z0-9])?$`)

// Check fails unless a certificate can name the identity.
func (id Identity) Check() error {
	if !slices.Contains([]Role{Watcher, Writer, Reader, Operator}, id.Role) {
		return fmt.Errorf("%q is not a role: choose watcher, writer, reader or operator", id.Role)
	}
	if !validName.MatchString(id.Name) {
		return fmt.Errorf("%q is not a name: use up to 63 lower-case letters, digits, dots and hyphens", id.Name)
	}
	return nil
}

// identityOf reads the common name and the URIs. Both are allowed because some issuers
// cannot set a URI, and others limit a common name to 64 bytes.
func identityOf(cert *x509.Certificate) (Identity, error) {
	names := []string{cert.Subject.CommonName}
	for _, uri := range cert.URIs {
		names = append(names, uri.String())
	}
	names = slices.Compact(slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, prefix) }))
	if len(names) != 1 {
		return Identity{}, errors.New("it must name exactly one isoline:ROLE:NAME, as its common name or as a URI")
	}
	role, name, _ := strings.Cut(strings.TrimPrefix(names[0], prefix), ":")
	id := Identity{Role(role), name}
	return id, id.Check()
}
