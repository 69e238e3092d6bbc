// Package table is a sharded map from a limit and a key to a value, with a bound on
// its size. When it is full, recovered keys go first and those nearest their limit last.
//
// It does its own hashing because a Go map needs half as much memory again, and
// cannot be searched for a victim a shard at a time.
package table

import (
	"iter"
	"math/bits"
	"slices"
	"sync/atomic"
)

const (
	shardSize = 256 // about; what one insertion into a full table looks at
	maxShards = 1 << 16
)

// Table maps keys to values. Lock a key's [Shard] to use it.
type Table[V any] struct {
	shards []Shard[V]
	spare  *atomic.Int64 // room for more keys, across all shards
	share  int           // of the keys, for each shard
}

// New returns a table that holds up to maxKeys keys.
func New[V any](maxKeys int) *Table[V] {
	n := min(1<<bits.Len(uint(maxKeys/shardSize)), maxShards)
	if maxKeys <= 8*shardSize {
		n = 1 // so that the order of eviction is exact
	}
	t := &Table[V]{shards: make([]Shard[V], n), spare: new(atomic.Int64), share: maxKeys / n}
	t.spare.Store(int64(maxKeys))
	for i := range t.shards {
		t.shards[i].table = t
	}
	return t
}

// Shard returns the shard that holds k.
func (t *Table[V]) Shard(k Key) *Shard[V] { return &t.shards[t.shardIndex(k)] }

func (t *Table[V]) shardIndex(k Key) int { return int(k.high) & (len(t.shards) - 1) }

// Shards yields every shard.
func (t *Table[V]) Shards() iter.Seq[*Shard[V]] {
	return func(yield func(*Shard[V]) bool) {
		for i := range t.shards {
			if !yield(&t.shards[i]) {
				return
			}
		}
	}
}

// LockAll locks the shards of all the keys, in an order that cannot deadlock.
// It appends to held what UnlockAll needs.
func (t *Table[V]) LockAll(held []int, keys []Key) []int {
	for _, k := range keys {
		held = append(held, t.shardIndex(k))
	}
	slices.Sort(held)
	held = slices.Compact(held)
	for _, i := range held {
		t.shards[i].Lock()
	}
	return held
}

// UnlockAll undoes LockAll.
func (t *Table[V]) UnlockAll(held []int) {
	for _, i := range held {
		t.shards[i].Unlock()
	}
}

// Lock locks the shard that holds k and returns it, with the position of k. An absent
// key is inserted with a zero value if insert is set, and otherwise its position is -1.
func (t *Table[V]) Lock(k Key, insert bool, now int64) (*Shard[V], int) {
	shard := t.Shard(k)
	shard.Lock()
	position := shard.Find(k)
	if position < 0 && insert {
		position = shard.Insert(k, now)
	}
	return shard, position
}
