package model

import (
	"slices"
	"sync"
	"sync/atomic"
)

// maxDigestTables bounds the tables of a state. A kind of question about devices uses one or two.
const maxDigestTables = 8

// DeviceDigests remembers, by node id, a value that is worked out from each node's devices. It does for all
// nodes what [NodeDevices.Digest] does for one, without the cache miss for each. The nil table remembers nothing.
type DeviceDigests []atomic.Uint64

// Get returns a node's value. A zero is not remembered. It may be called from any goroutine.
func (d DeviceDigests) Get(id uint32, compute func() uint64) uint64 {
	if int(id) >= len(d) {
		return compute()
	}
	value := d[id].Load()
	if value == 0 {
		value = compute()
		d[id].Store(value)
	}
	return value
}

// DeviceDigests returns the table with a key. A later state keeps the values of the nodes whose devices have not changed.
func (s *State) DeviceDigests(key uint64) DeviceDigests {
	tables := s.devices.digests
	if tables == nil {
		return nil
	}
	tables.mu.Lock()
	defer tables.mu.Unlock()
	i := slices.IndexFunc(tables.list, func(t digestTable) bool { return t.key == key })
	if i < 0 {
		i, tables.list = 0, slices.Insert(tables.list, 0, digestTable{key, make(DeviceDigests, len(s.devices.byNode))})
		tables.list = slices.Delete(tables.list, min(len(tables.list), maxDigestTables), len(tables.list))
	}
	return tables.list[i].values
}

type digestTables struct {
	mu sync.Mutex
	// list goes newest first.
	list []digestTable
}

type digestTable struct {
	key    uint64
	values DeviceDigests
}

// inherit returns the tables for the devices of the next state. The receiver may be nil.
func (t *digestTables) inherit(before, after []*NodeDevices) *digestTables {
	next := &digestTables{}
	if t == nil {
		return next
	}
	t.mu.Lock()
	next.list = slices.Clone(t.list)
	t.mu.Unlock()
	for i, table := range next.list {
		values := make(DeviceDigests, len(after))
		for id := range min(len(before), len(after)) {
			if before[id] == after[id] {
				values[id].Store(table.values[id].Load())
			}
		}
		next.list[i].values = values
	}
	return next
}
