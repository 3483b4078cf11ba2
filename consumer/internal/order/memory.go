package order

import (
	"encoding/binary"
	"hash/maphash"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/decode"
)

// Memory remembers the positions of at least the Limit most recently used keys, and at most
// twice as many as that and a batch.
type Memory struct {
	Limit         int
	recent, older table
}

// Newer is the function [Newer], except that it remembers the positions at once. It returns them only if asked to report.
func (m *Memory) Newer(events []*decode.Event, report bool) ([]*decode.Event, Positions) {
	if len(events) == 0 {
		return nil, nil
	}
	// Only between batches, so that none forgets its own keys.
	if m.recent.count >= m.Limit {
		m.older, m.recent = m.recent, m.older
		m.recent.clear()
	}
	var raised Positions
	if report {
		raised = make(Positions, len(events))
	}
	return keepNewer(events, m, raised), raised
}

var seed = maphash.MakeSeed()

func hashOf(key []byte) uint32 { return uint32(maphash.Bytes(seed, key)) }

func (m *Memory) find(key []byte, hash uint32) record {
	found := m.recent.find(key, hash)
	if found == nil {
		if old := m.older.find(key, hash); old != nil {
			found = m.recent.add(key, hash)
			found.set(old.position())
		}
	}
	return found
}

func (m *Memory) greatest(key []byte) gateway.Position { return m.find(key, hashOf(key)).position() }

func (m *Memory) raise(key []byte, position gateway.Position) bool {
	hash := hashOf(key)
	found := m.find(key, hash)
	if position.Compare(found.position()) <= 0 {
		return false
	}
	if found == nil {
		found = m.recent.add(key, hash)
	}
	found.set(position)
	return true
}

// table is a hash table whose entries hold no pointers, so that the collector need not visit a million keys.
type table struct {
	// slots is probed linearly. Its length is a power of two, and at most half are used.
	slots []slot
	pages [][]byte
	count int
}

// slot locates a record. Pages count from 1, and 0 marks a free slot.
type slot struct {
	hash         uint32
	page, offset uint32
}

// record is a position, the length of a key, and the key.
type record []byte

const (
	lengthAt, keyAt = 24, 32
	// Pages start small, since a Trigger has a table for each invocation.
	firstPageBytes, pageDoublings = 4 << 10, 8
	firstSlots                    = 64
)

func (r record) position() gateway.Position {
	if r == nil {
		return gateway.Position{}
	}
	return gateway.Position{Generation: binary.LittleEndian.Uint64(r), Place: binary.LittleEndian.Uint64(r[8:]), Index: binary.LittleEndian.Uint64(r[16:])}
}

func (r record) set(p gateway.Position) {
	binary.LittleEndian.PutUint64(r, p.Generation)
	binary.LittleEndian.PutUint64(r[8:], p.Place)
	binary.LittleEndian.PutUint64(r[16:], p.Index)
}

func (r record) key() []byte { return r[keyAt:][:binary.LittleEndian.Uint64(r[lengthAt:])] }

func (t *table) find(key []byte, hash uint32) record {
	if t.count == 0 {
		return nil
	}
	mask := uint32(len(t.slots) - 1)
	for i := hash & mask; t.slots[i].page != 0; i = (i + 1) & mask {
		if s := t.slots[i]; s.hash == hash {
			if r := record(t.pages[s.page-1][s.offset:]); string(r.key()) == string(key) {
				return r
			}
		}
	}
	return nil
}

// add takes a key that is not there yet.
func (t *table) add(key []byte, hash uint32) record {
	if t.count++; 2*t.count > len(t.slots) {
		old := t.slots
		t.slots = make([]slot, max(firstSlots, 2*len(old)))
		for _, s := range old {
			if s.page != 0 {
				t.place(s)
			}
		}
	}
	size, last := keyAt+len(key), len(t.pages)-1
	if last < 0 || cap(t.pages[last])-len(t.pages[last]) < size {
		last++
		t.pages = append(t.pages, make([]byte, 0, max(size, firstPageBytes<<min(last, pageDoublings))))
	}
	offset := len(t.pages[last])
	t.pages[last] = t.pages[last][:offset+size]
	r := record(t.pages[last][offset:])
	binary.LittleEndian.PutUint64(r[lengthAt:], uint64(len(key)))
	copy(r[keyAt:], key)
	t.place(slot{hash: hash, page: uint32(last + 1), offset: uint32(offset)})
	return r
}

func (t *table) place(s slot) {
	mask := uint32(len(t.slots) - 1)
	i := s.hash & mask
	for t.slots[i].page != 0 {
		i = (i + 1) & mask
	}
	t.slots[i] = s
}

func (t *table) clear() {
	clear(t.slots)
	t.pages, t.count = nil, 0
}
