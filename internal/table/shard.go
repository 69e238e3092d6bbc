package table

import (
	"iter"
	"slices"
	"sync"
)

// Shard is a part of a table, with the lock that guards it. Entries are known by
// their position, which holds until the next Insert. A Shard fills one cache line.
type Shard[V any] struct {
	sync.Mutex
	index   []slot // open addressing, at most half full
	entries []entry[V]
	table   *Table[V]
}

type entry[V any] struct {
	key   Key
	rank  rank
	value V
}

// slot is 0 if empty. Otherwise it holds 8 bits of a hash, then a position plus 1.
type slot uint32

const positionBits = 24

func newSlot(k Key, position int) slot { return slot(k.low>>56)<<positionBits | slot(position+1) }
func (s slot) position() int           { return int(s&(1<<positionBits-1)) - 1 }
func (s slot) matches(k Key) bool      { return s>>positionBits == slot(k.low>>56) }

// Find returns the position of k, or -1.
func (s *Shard[V]) Find(k Key) int {
	if len(s.index) == 0 {
		return -1
	}
	mask := len(s.index) - 1
	for i := int(k.low) & mask; s.index[i] != 0; i = (i + 1) & mask {
		if slot := s.index[i]; slot.matches(k) && s.entries[slot.position()].key == k {
			return slot.position()
		}
	}
	return -1
}

// Value returns the value at a position.
func (s *Shard[V]) Value(position int) *V { return &s.entries[position].value }

// Insert adds k, which is absent, with a zero value, and returns its position.
// The caller then ranks it.
func (s *Shard[V]) Insert(k Key, now int64) int {
	position := s.victim(now)
	if position < 0 {
		position = s.grow()
	} else {
		s.unlink(position)
	}
	s.entries[position] = entry[V]{key: k}
	s.link(position)
	return position
}

// All yields each value.
func (s *Shard[V]) All() iter.Seq[*V] {
	return func(yield func(*V) bool) {
		for i := range s.entries {
			if !yield(&s.entries[i].value) {
				return
			}
		}
	}
}

func (s *Shard[V]) grow() (position int) {
	n := len(s.entries)
	if 2*(n+1) > len(s.index) {
		s.reindex(max(2*len(s.index), 4))
	}
	if n == cap(s.entries) { // doubling past a full table's share would waste much of its memory
		size := max(min(2*n, s.table.share), n+n/16+1)
		s.entries = append(slices.Grow([]entry[V](nil), size), s.entries...)
	}
	s.entries = s.entries[:n+1]
	return n
}

func (s *Shard[V]) reindex(size int) {
	s.index = make([]slot, size)
	for i := range s.entries {
		s.link(i)
	}
}

func (s *Shard[V]) link(position int) {
	k, mask := s.entries[position].key, len(s.index)-1
	i := int(k.low) & mask
	for s.index[i] != 0 {
		i = (i + 1) & mask
	}
	s.index[i] = newSlot(k, position)
}

// unlink empties a position's slot, then links again those that may have probed past it.
func (s *Shard[V]) unlink(position int) {
	mask := len(s.index) - 1
	i := int(s.entries[position].key.low) & mask
	for s.index[i].position() != position {
		i = (i + 1) & mask
	}
	s.index[i] = 0
	for i = (i + 1) & mask; s.index[i] != 0; i = (i + 1) & mask {
		moved := s.index[i].position()
		s.index[i] = 0
		s.link(moved)
	}
}
