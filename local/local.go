// Package local is the in-memory store: the limits of one process.
//
// It runs no goroutine and no timer. Usage is brought up to date when a key is next used.
package local

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/table"
)

const defaultMaxKeys = 1_000_000

// Options configures a [Store]. The zero value works.
type Options struct {
	// Now replaces the clock, for tests. By default the store follows the monotonic
	// clock from its creation, so that setting the system's time changes nothing.
	Now func() time.Time

	// MaxKeys bounds memory. A key under two limits counts twice. When the store is
	// full, a new key replaces one whose usage is back to 0, or else one far from its
	// limit, whose usage is forgotten. The default is 1,000,000.
	MaxKeys int
}

// Store keeps usage in memory. It is safe for concurrent use.
type Store struct {
	states *table.Table[algo.State]
	clock  func() time.Time
	start  time.Time
	epoch  int64 // start, in nanoseconds since the Unix epoch
}

var _ ratelimit.Store = (*Store)(nil)

// New returns an empty store. opts may be nil.
func New(opts *Options) *Store {
	var o Options
	if opts != nil {
		o = *opts
	}
	if o.MaxKeys <= 0 {
		o.MaxKeys = defaultMaxKeys
	}
	start := time.Now()
	return &Store{states: table.New[algo.State](o.MaxKeys), clock: o.Now, start: start, epoch: start.UnixNano()}
}

// now is read under a key's lock. Read before it, time could seem to step back.
func (s *Store) now() int64 {
	if s.clock != nil {
		return s.clock().UnixMicro()
	}
	return (s.epoch + int64(time.Since(s.start))) / 1000 // one clock read; time.Now makes two
}

// QuickAllow is the [ratelimit.Limiter]'s shortcut for Allow on one claim.
func (s *Store) QuickAllow(c ratelimit.Claim) (at, units, part int64, retry, more, reset time.Duration, answered bool) {
	l, key := c.Limit(), table.KeyOf(c)
	shard := s.states.Shard(key)
	shard.Lock()
	position := shard.Find(key)
	now := s.now()
	if position < 0 { // a new key always passes, so this is never wasted
		position = shard.Insert(key, now)
	}
	level, retryMicros, moreMicros, resetMicros, changed := shard.Value(position).Allow(l, c.Cost(), now)
	if changed {
		shard.RankBy(position, l, level.Remaining(l), now, resetMicros)
	}
	shard.Unlock()
	return now, level.Units, level.Part, micros(retryMicros), micros(moreMicros), micros(resetMicros), true
}

func micros(n int64) time.Duration { return time.Duration(n) * time.Microsecond }

// Do implements [ratelimit.Store].
func (s *Store) Do(_ context.Context, ops []ratelimit.Op) {
	asks := spareAsks.Get().(*[]algo.Ask)
	for i := range ops {
		n := len(ops[i].Claims)
		*asks = slices.Grow((*asks)[:0], n)
		s.decide(&ops[i], (*asks)[:n])
	}
	spareAsks.Put(asks)
}

var spareAsks = sync.Pool{New: func() any { return new([]algo.Ask) }}

// Close does nothing: the store holds only memory.
func (s *Store) Close() error { return nil }

// decide tests every claim before it settles any, holding all their locks.
func (s *Store) decide(op *ratelimit.Op, asks []algo.Ask) {
	keys := make([]table.Key, 0, 4)
	for i, c := range op.Claims {
		keys = append(keys, table.KeyOf(c))
		asks[i].Prepare(op, i)
	}
	held := s.states.LockAll(make([]int, 0, 4), keys)
	defer s.states.UnlockAll(held)

	stored := make([]*algo.State, 0, 4)
	for i, key := range keys { // all before the clock is read, so that their cache misses overlap
		stored = append(stored, nil)
		shard := s.states.Shard(key)
		if position := shard.Find(key); position >= 0 && !asks[i].Stateless() {
			stored[i] = shard.Value(position)
		}
	}
	now, admitted := s.now(), true
	for i := range asks {
		asks[i].Read(stored[i], now)
		asks[i].After(i > 0 && !asks[i-1].Fits())
		admitted = admitted && asks[i].Fits()
	}
	for i, key := range keys {
		if d := &op.Decisions[i]; asks[i].Settle(admitted, now, d) {
			s.write(key, &asks[i].State, d)
		}
	}
}

// write finds the key again, because writing another may have evicted it.
func (s *Store) write(key table.Key, state *algo.State, d *ratelimit.Decision) {
	shard := s.states.Shard(key)
	position := shard.Find(key)
	if position < 0 {
		if state.IsZero() {
			return
		}
		position = shard.Insert(key, d.Receipt.At)
	}
	*shard.Value(position) = *state
	shard.Rank(position, d)
}
