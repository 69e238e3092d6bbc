// Package lease answers for hot keys at memory speed, by taking units from a shared
// store in advance and spending them locally. It also remembers denials briefly.
//
// Units are charged before they are spent, so a fleet never admits what the store did
// not grant. The price is up to MaxAge of staleness; docs/lease.md gives the bounds.
// Do not use it where a Reset or a Charge must take effect everywhere at once.
package lease

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/split"
	"github.com/ratelimit/ratelimit/internal/table"
)

const (
	defaultMaxAge = 100 * time.Millisecond
	maxKeys       = 50_000
)

// Options configures a [Store]. The zero value works.
type Options struct {
	// MaxAge is the longest that leased units are held, or a denial is remembered. Longer
	// means fewer round trips and staler decisions. The default is 100 ms.
	MaxAge time.Duration
}

// Store is a store with leases in front of it. It is safe for concurrent use.
type Store struct {
	shared  ratelimit.Store
	shardOf func(key string) string
	maxAge  time.Duration
	keys    *table.Table[key]
	start   time.Time // times are durations since this

	mu      sync.Mutex // orders the start of a holder with Close
	closing chan struct{}
	holders sync.WaitGroup
	close   func() error
}

var _ ratelimit.QuickStore = (*Store)(nil)

// New wraps shared. It does not wait on the network. opts may be nil.
func New(shared ratelimit.Store, opts *Options) *Store {
	s := &Store{shared: shared, shardOf: split.ShardFunc(shared), keys: table.New[key](maxKeys), start: time.Now(), closing: make(chan struct{})}
	if opts != nil {
		s.maxAge = max(opts.MaxAge, 0)
	}
	s.maxAge = cmp.Or(s.maxAge, defaultMaxAge)
	s.close = sync.OnceValue(func() error {
		s.mu.Lock()
		close(s.closing)
		s.mu.Unlock()
		s.holders.Wait()
		return shared.Close()
	})
	return s
}

// Close gives back all unspent units, and closes the store that it wraps.
func (s *Store) Close() error { return s.close() }

// Shard passes on the wrapped store's shards, for the fallback package.
func (s *Store) Shard(key string) string { return s.shardOf(key) }

// QuickAllow implements [ratelimit.QuickStore].
func (s *Store) QuickAllow(c ratelimit.Claim) (ratelimit.QuickDecision, ratelimit.QuickReceipt, bool) {
	var a answer
	answered := s.answer(c, true, time.Since(s.start), &a)
	return a.QuickDecision, a.QuickReceipt, answered
}

// Do implements [ratelimit.Store].
func (s *Store) Do(ctx context.Context, ops []ratelimit.Op) {
	now := time.Since(s.start)
	var passed []ratelimit.Op
	var from []int
	for i := range ops {
		var a answer
		if op := &ops[i]; isLoneAllow(op) && s.answer(op.Claims[0], !booksAhead(op), now, &a) {
			op.Decisions[0] = ratelimit.Decision{}
			a.Expand(a.QuickReceipt, op.Claims[0], &op.Decisions[0])
		} else {
			passed, from = append(passed, *op), append(from, i)
		}
	}
	if len(passed) > 0 {
		s.shared.Do(ctx, passed)
	}
	for i := range passed {
		ops[from[i]].Err = passed[i].Err
		s.learn(&passed[i], now)
	}
}

func isLoneAllow(op *ratelimit.Op) bool { return op.Verb == ratelimit.VerbAllow && len(op.Claims) == 1 }

func booksAhead(op *ratelimit.Op) bool {
	return op.MaxDelay > 0 && op.Claims[0].Limit().Algorithm().IsBucket()
}

// answer is a decision made here.
type answer struct {
	ratelimit.QuickDecision
	ratelimit.QuickReceipt
}

// answer decides c from a lease or, if mayDeny, from a remembered denial.
func (s *Store) answer(c ratelimit.Claim, mayDeny bool, now time.Duration, d *answer) (answered bool) {
	shard, i := s.keys.Lock(table.KeyOf(c), false, 0)
	if i >= 0 && shard.Value(i).isFor(c.Limit()) && c.Cost() > 0 && c.Cost() <= c.Limit().Capacity() {
		k := shard.Value(i)
		if answered = k.spend(c, now, d); answered {
			k.count(c.Cost(), now, s.maxAge)
			s.refill(k, c, now)
		} else {
			answered = mayDeny && k.deny(c, now, d)
		}
	}
	shard.Unlock()
	return answered
}

// learn takes in what the shared store said to an operation sent at the time sent.
func (s *Store) learn(op *ratelimit.Op, sent time.Duration) {
	if op.Err != nil || op.Verb == ratelimit.VerbPeek || op.Verb == ratelimit.VerbAllow && !isLoneAllow(op) {
		return
	}
	for j, c := range op.Claims {
		d := &op.Decisions[j]
		shard, i := s.keys.Lock(table.KeyOf(c), op.Verb == ratelimit.VerbAllow && !d.Never, d.Receipt.At)
		if i >= 0 {
			k := shard.Value(i)
			k.observe(op, j, sent, s.maxAge)
			if op.Verb == ratelimit.VerbAllow && d.Allowed {
				s.refill(k, c, sent)
			}
			shard.Rank(i, d)
		}
		shard.Unlock()
	}
}
