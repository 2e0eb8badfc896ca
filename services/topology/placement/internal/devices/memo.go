package devices

import (
	"hash/maphash"
	"sync"
)

// seed makes digests differ between processes, so that no one can choose objects that collide.
// Digests are only ever compared, and never decide an order.
var seed = maphash.MakeSeed()

func mix(a, b uint64) uint64 { return maphash.Comparable(seed, [2]uint64{a, b}) }

// digester makes a digest of a sequence of values.
type digester struct{ hash maphash.Hash }

func (d *digester) reset()         { d.hash.SetSeed(seed) }
func (d *digester) sum() uint64    { return d.hash.Sum64() }
func (d *digester) number(n int64) { maphash.WriteComparable(&d.hash, n) }

func (d *digester) text(values ...string) {
	for _, value := range values {
		_, _ = d.hash.WriteString(value) // never fails
		_ = d.hash.WriteByte(0xff)       // which is in no UTF-8 text
	}
}

func (d *digester) flags(flags ...bool) {
	var bits byte
	for i, flag := range flags {
		if flag {
			bits |= 1 << i
		}
	}
	_ = d.hash.WriteByte(bits)
}

// memo keeps the results of a pure function for all questions and clusters. It keeps those used
// most recently, at least limit and at most twice as many.
type memo[K comparable, V any] struct {
	limit        int
	mu           sync.Mutex
	newer, older map[K]V
}

func (m *memo[K, V]) get(key K, compute func() V) V {
	m.mu.Lock()
	value, found := m.newer[key]
	if found {
		m.mu.Unlock()
		return value
	}
	value, found = m.older[key]
	m.mu.Unlock()
	if !found {
		value = compute()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.newer == nil || len(m.newer) >= m.limit {
		m.newer, m.older = map[K]V{}, m.newer
	}
	m.newer[key] = value
	return value
}
