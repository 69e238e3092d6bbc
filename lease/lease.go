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
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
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

	// Now replaces the clock, for tests.
	Now func() time.Time
}

// Store is a store with leases in front of it. It is safe for concurrent use.
type Store struct {
	shared ratelimit.Store
	maxAge time.Duration
	keys   *table.Table[key]
	now    func() time.Duration // since the store was made

	mu      sync.Mutex // orders the start of a holder with Close
	closing chan struct{}
	holders sync.WaitGroup
	close   func() error
}

var _ ratelimit.Store = (*Store)(nil)

// New wraps shared. It does not wait on the network. opts may be nil.
func New(shared ratelimit.Store, opts *Options) *Store {
	var o Options
	if opts != nil {
		o = *opts
	}
	start := time.Now()
	s := &Store{
		shared: shared, maxAge: cmp.Or(max(o.MaxAge, 0), defaultMaxAge),
		keys: table.New[key](maxKeys), now: func() time.Duration { return time.Since(start) }, closing: make(chan struct{}),
	}
	if o.Now != nil {
		start = o.Now()
		s.now = func() time.Duration { return o.Now().Sub(start) }
	}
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

// Unwrap returns the shared store.
func (s *Store) Unwrap() ratelimit.Store { return s.shared }

// QuickAllow is the [ratelimit.Limiter]'s shortcut for Allow on one claim.
func (s *Store) QuickAllow(c ratelimit.Claim) (at, units, part int64, retry, more, reset time.Duration, answered bool) {
	var a answer
	answered = s.answer(c, true, s.now(), &a)
	return a.at, a.usage.Units, a.usage.Part, a.retry, a.more, a.reset, answered
}

// Do implements [ratelimit.Store].
func (s *Store) Do(ctx context.Context, ops []ratelimit.Op) {
	var passed []*ratelimit.Op
	began := s.now()
	for i := range ops {
		var a answer
		op := &ops[i]
		if isLoneAllow(op) && s.answer(op.Claims[0], !booksAhead(op), s.now(), &a) {
			op.Decisions[0] = a.decision(op.Claims[0])
			continue
		}
		if op.Verb == ratelimit.VerbPeek {
			s.recall(ctx, op, began)
		}
		passed = append(passed, op)
	}
	s.pass(ctx, passed)

	// What this instance holds must not be the reason for a denial.
	s.pass(ctx, slices.DeleteFunc(passed, func(op *ratelimit.Op) bool {
		denied := op.Verb == ratelimit.VerbAllow && op.Err == nil && !split.Passed(op)
		return !denied || !s.recall(ctx, op, began)
	}))
}

// pass puts operations to the shared store, and learns from its answers.
func (s *Store) pass(ctx context.Context, originals []*ratelimit.Op) {
	if len(originals) == 0 {
		return
	}
	ops, sent := make([]ratelimit.Op, len(originals)), s.now()
	for i, op := range originals {
		ops[i] = *op
	}
	s.shared.Do(ctx, ops)
	for i, op := range originals {
		op.Err = ops[i].Err
		s.learn(op, sent)
	}
}

// recall gives back this instance's leases on op's keys, and reports whether any has been out since some time.
func (s *Store) recall(ctx context.Context, op *ratelimit.Op, since time.Duration) (recalled bool) {
	for _, c := range op.Claims {
		var newest *grant
		shard, i := s.keys.Lock(table.KeyOf(c), false, 0)
		if i >= 0 {
			newest = shard.Value(i).letGo(since)
		}
		shard.Unlock()
		if newest != nil {
			recalled = newest.awaitReturn(ctx, s.maxAge) || recalled
		}
	}
	return recalled
}

func isLoneAllow(op *ratelimit.Op) bool { return op.Verb == ratelimit.VerbAllow && len(op.Claims) == 1 }

func booksAhead(op *ratelimit.Op) bool {
	return op.MaxDelay > 0 && op.Claims[0].Limit().Algorithm().IsBucket()
}

// answer is a decision made here.
type answer struct {
	at                 int64
	usage              algo.Level
	retry, more, reset time.Duration // retry is 0 if the claim passed
}

func (a *answer) decision(c ratelimit.Claim) ratelimit.Decision {
	d := ratelimit.Decision{
		Allowed: a.retry == 0, Limit: c.Limit(), Used: a.usage.Ceil(), Remaining: a.usage.Remaining(c.Limit()),
		RetryAfter: a.retry, MoreAfter: a.more, ResetAfter: a.reset, Receipt: ratelimit.Receipt{Key: c.Key(), At: a.at},
	}
	if d.Allowed {
		d.Receipt.Cost, d.Receipt.Level, d.Receipt.Part = c.Cost(), a.usage.Units, a.usage.Part
	}
	return d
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
			if op.Verb == ratelimit.VerbAllow && d.Allowed && !d.Degraded {
				s.refill(k, c, sent)
			}
			shard.Rank(i, d)
		}
		shard.Unlock()
	}
}
