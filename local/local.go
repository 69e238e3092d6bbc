// Package local is the in-memory store: the limits of one process.
//
// It runs no goroutine and no timer. Usage is brought up to date when a key is next used.
package local

import (
	"context"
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

var _ ratelimit.QuickStore = (*Store)(nil)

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

// QuickAllow implements [ratelimit.QuickStore].
func (s *Store) QuickAllow(c ratelimit.Claim) (ratelimit.QuickDecision, ratelimit.QuickReceipt, bool) {
	l, key := c.Limit(), table.KeyOf(c)
	hash := s.states.Hash(key)
	shard := s.states.Shard(hash)
	shard.Lock()
	position := shard.Find(hash, key)
	now := s.now()
	if position < 0 { // a new key always passes, so this is never wasted
		position = shard.Insert(hash, key, now)
	}
	level, retry, reset, changed := shard.Value(position).Allow(l, c.Cost(), now)
	remaining := level.Remaining(l)
	if changed {
		shard.RankBy(position, l, remaining, now, reset)
	}
	shard.Unlock()
	d := ratelimit.QuickDecision{Remaining: remaining, RetryAfter: time.Duration(retry) * time.Microsecond, ResetAfter: time.Duration(reset) * time.Microsecond}
	return d, ratelimit.QuickReceipt{At: now, Level: level.Units, Part: level.Part}, true
}

// Do implements [ratelimit.Store].
func (s *Store) Do(_ context.Context, ops []ratelimit.Op) {
	for i := range ops {
		if op := &ops[i]; len(op.Claims) == 1 {
			ask := algo.NewAsk(op, 0)
			s.decideOne(&ask, table.KeyOf(op.Claims[0]), &op.Decisions[0])
		} else {
			s.decideAll(op)
		}
	}
}

// Close does nothing: the store holds only memory.
func (s *Store) Close() error { return nil }

func (s *Store) decideOne(ask *algo.Ask, key table.Key, d *ratelimit.Decision) {
	hash := s.states.Hash(key)
	shard := s.states.Shard(hash)
	shard.Lock()
	settle(shard, hash, key, ask, true, s.now(), d)
	shard.Unlock()
}

// decideAll tests every claim before it settles any, holding all their locks.
func (s *Store) decideAll(op *ratelimit.Op) {
	hashes := make([]uint64, 0, 8)
	for _, c := range op.Claims {
		hashes = append(hashes, s.states.Hash(table.KeyOf(c)))
	}
	held := s.states.LockAll(make([]int, 0, 8), hashes)
	defer s.states.UnlockAll(held)

	now, othersFit := s.now(), true
	for i := 0; i < len(op.Claims) && othersFit && op.Verb == ratelimit.VerbAllow; i++ {
		ask := algo.NewAsk(op, i)
		var state algo.State
		load(s.states.Shard(hashes[i]), hashes[i], table.KeyOf(op.Claims[i]), &ask, now, &state)
		othersFit = ask.Fits(&state)
	}
	for i, c := range op.Claims {
		ask := algo.NewAsk(op, i)
		settle(s.states.Shard(hashes[i]), hashes[i], table.KeyOf(c), &ask, othersFit, now, &op.Decisions[i])
	}
}

// load copies a key's state and advances the copy. The position is -1 for a new key.
func load(shard *table.Shard[algo.State], hash uint64, key table.Key, ask *algo.Ask, now int64, state *algo.State) (position int, restamped bool) {
	if ask.Stateless() {
		return -1, false
	}
	if position = shard.Find(hash, key); position >= 0 {
		*state = *shard.Value(position)
	}
	return position, ask.Advance(state, now)
}

func settle(shard *table.Shard[algo.State], hash uint64, key table.Key, ask *algo.Ask, othersFit bool, now int64, d *ratelimit.Decision) {
	var state algo.State
	position, restamped := load(shard, hash, key, ask, now, &state)
	if changed := ask.Settle(&state, key.Text, othersFit && ask.Fits(&state), now, d); !changed && !restamped {
		return
	}
	if position < 0 {
		if state.IsZero() {
			return
		}
		position = shard.Insert(hash, key, now)
	}
	*shard.Value(position) = state
	shard.Rank(position, d)
}
