// Package table is a sharded map from a limit and a key to a value, with a bound on
// its size. When it is full, recovered keys go first and those nearest their limit last.
//
// It does its own hashing because a Go map needs half as much memory again, and
// cannot be searched for a victim a shard at a time.
package table

import (
	"hash/maphash"
	"iter"
	"math/bits"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/ratelimit/ratelimit"
)

const (
	shardSize = 256 // about; what one insertion into a full table looks at
	maxShards = 1 << 16
)

// Key names one state.
type Key struct {
	ID   uint64
	Text string
}

// KeyOf returns the key of the state that c claims.
func KeyOf(c ratelimit.Claim) Key { return Key{ID: c.Limit().Identity(), Text: c.Key()} }

// Table maps keys to values. Lock a key's [Shard] to use it.
type Table[V any] struct {
	shards []Shard[V]
	seed   maphash.Seed
	spare  *atomic.Int64 // room for more keys, across all shards
	share  int           // of the keys, for each shard
}

// New returns a table that holds up to maxKeys keys.
func New[V any](maxKeys int) *Table[V] {
	n := min(1<<bits.Len(uint(maxKeys/shardSize)), maxShards)
	if maxKeys <= 8*shardSize {
		n = 1 // so that the order of eviction is exact
	}
	t := &Table[V]{shards: make([]Shard[V], n), seed: maphash.MakeSeed(), spare: new(atomic.Int64), share: maxKeys / n}
	t.spare.Store(int64(maxKeys))
	for i := range t.shards {
		t.shards[i].table = t
	}
	return t
}

// Hash returns the hash that the other methods take beside k.
func (t *Table[V]) Hash(k Key) uint64 {
	return maphash.String(t.seed, k.Text) ^ k.ID
}

// Shard returns the shard that holds a hash.
func (t *Table[V]) Shard(hash uint64) *Shard[V] { return &t.shards[t.shardIndex(hash)] }

func (t *Table[V]) shardIndex(hash uint64) int { return int(hash>>40) & (len(t.shards) - 1) }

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

// LockAll locks the shards of all the hashes, in an order that cannot deadlock.
// It appends to held what UnlockAll needs.
func (t *Table[V]) LockAll(held []int, hashes []uint64) []int {
	for _, h := range hashes {
		held = append(held, t.shardIndex(h))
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
	hash := t.Hash(k)
	shard := t.Shard(hash)
	shard.Lock()
	position := shard.Find(hash, k)
	if position < 0 && insert {
		position = shard.Insert(hash, k, now)
	}
	return shard, position
}

// Keep returns c without its hold on the memory that its key was cut from.
func Keep(c ratelimit.Claim) ratelimit.Claim {
	kept := c.Limit().For(strings.Clone(c.Key())).N(c.Cost())
	if kept != c { // a key that was shortened, and so is a copy already
		return c
	}
	return kept
}
