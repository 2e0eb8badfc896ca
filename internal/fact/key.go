// Package fact holds what every part of Isoline needs to know about facts: how
// they are identified, compared and named.
package fact

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strings"
	"unicode/utf8"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// Key is a [pb.Key] that can be compared and used in maps.
type Key struct {
	Kind      pb.Kind
	Namespace string
	Name      string
}

// The keys of the facts that a cluster has at most one of.
var (
	SettingsKey = Key{Kind: pb.Kind_KIND_SETTINGS, Name: "settings"}
	PauseKey    = Key{Kind: pb.Kind_KIND_PAUSE, Name: "pause"}
	LevelsKey   = Key{Kind: pb.Kind_KIND_LEVELS, Name: "levels"}
)

// FromProto converts a key.
func FromProto(k *pb.Key) Key {
	return Key{Kind: k.GetKind(), Namespace: k.GetNamespace(), Name: k.GetName()}
}

// KeyOf returns f's key.
func KeyOf(f *pb.Fact) Key { return FromProto(f.GetKey()) }

// Proto converts k.
func (k Key) Proto() *pb.Key {
	return &pb.Key{Kind: k.Kind, Namespace: k.Namespace, Name: k.Name}
}

// The limits on a key's parts, as key.proto states them.
const maxNamespaceBytes, maxNameBytes = 253, 1024

// Storable returns k if Postgres can index it. Otherwise it returns a key that begins as k
// does and ends in a digest, so that different keys stay different. Pass it any key that is
// made from text which Kubernetes does not check, such as an owner's UID.
func (k Key) Storable() Key {
	return Key{k.Kind, storable(k.Namespace, maxNamespaceBytes), storable(k.Name, maxNameBytes)}
}

func storable(text string, limit int) string {
	if len(text) <= limit && utf8.ValidString(text) && !strings.ContainsRune(text, 0) {
		return text
	}
	const shown = 128
	return fmt.Sprintf("%s~%x", Clip(strings.ReplaceAll(text, "\x00", "\uFFFD"), shown), sha256.Sum256([]byte(text)))
}

// Compare orders keys by kind, namespace and name.
func (k Key) Compare(o Key) int {
	if k.Kind != o.Kind {
		return cmp.Compare(k.Kind, o.Kind)
	}
	if c := strings.Compare(k.Namespace, o.Namespace); c != 0 {
		return c
	}
	return strings.Compare(k.Name, o.Name)
}

// String gives "node/a" or "pod/default/b".
func (k Key) String() string {
	if k.Namespace == "" {
		return KindName(k.Kind) + "/" + k.Name
	}
	return KindName(k.Kind) + "/" + k.Namespace + "/" + k.Name
}
