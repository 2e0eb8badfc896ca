// Package multimap maps keys to sets.
package multimap

import (
	"iter"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Map holds no empty set.
type Map[K, V comparable] map[K]sets.Set[V]

// Add lists a value under a key.
func (m Map[K, V]) Add(key K, value V) {
	if m[key] == nil {
		m[key] = sets.New[V]()
	}
	m[key].Insert(value)
}

// Remove takes a value from under a key, if it is there.
func (m Map[K, V]) Remove(key K, value V) {
	if m[key].Delete(value).Len() == 0 {
		delete(m, key)
	}
}

// AddAll lists a value under each key.
func (m Map[K, V]) AddAll(keys iter.Seq[K], value V) {
	for key := range keys {
		m.Add(key, value)
	}
}

// RemoveAll takes a value from under each key.
func (m Map[K, V]) RemoveAll(keys iter.Seq[K], value V) {
	for key := range keys {
		m.Remove(key, value)
	}
}
