package fallback

import (
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/split"
	"github.com/ratelimit/ratelimit/internal/table"
)

// A breaker opens after maxFailures, none more than failureGap after the one before. Successes
// between them do not count: a Redis that cannot write still answers denials.
const (
	maxFailures = 3
	failureGap  = 2 * time.Second
)

// breakers knows which of the primary's shards are not worth waiting for.
type breakers struct {
	shardOf func(key string) string
	log     *slog.Logger
	onOpen  func(*outage)

	open atomic.Pointer[map[string]*outage] // by shard; copied on write

	mu       sync.Mutex
	failures map[string]failures
	stopped  bool
}

type failures struct {
	count int
	last  time.Time
}

// outage is an open breaker.
type outage struct {
	shard string
	probe ratelimit.Claim // on a key that the shard holds
	since time.Time
	cause error // guarded by breakers.mu
	// ending is set from a good probe until the next failure.
	ending atomic.Bool
}

var probeLimit = ratelimit.MustLimit(ratelimit.Spec{Name: "ratelimit.probe", Algorithm: ratelimit.FixedWindow, Count: 1, Period: time.Second})

func newBreakers(primary ratelimit.Store, log *slog.Logger, onOpen func(*outage)) *breakers {
	b := &breakers{shardOf: split.ShardFunc(primary), log: log, onOpen: onOpen, failures: map[string]failures{}}
	b.open.Store(&map[string]*outage{})
	return b
}

func (b *breakers) anyOpen() bool { return len(*b.open.Load()) > 0 }

func (b *breakers) route(key string) route {
	if open := *b.open.Load(); len(open) > 0 {
		if o := open[b.shardOf(key)]; o != nil && o.ending.Load() {
			return toBoth
		} else if o != nil {
			return toShare
		}
	}
	return toPrimary
}

// reachable reports whether calls on key go to the primary.
func (b *breakers) reachable(key string) bool { return b.route(key) != toShare }

// fail counts op's failure against its shard, if the failure is the primary's.
func (b *breakers) fail(op *ratelimit.Op) {
	if !errors.Is(op.Err, ratelimit.ErrUnavailable) {
		return
	}
	claim := failedClaim(op)
	shard, now := b.shardOf(claim.Key()), time.Now()

	b.mu.Lock()
	defer b.mu.Unlock()
	if o := (*b.open.Load())[shard]; o != nil {
		o.ending.Store(false)
		return
	}
	maps.DeleteFunc(b.failures, func(_ string, f failures) bool { return now.Sub(f.last) > failureGap })
	b.failures[shard] = failures{count: b.failures[shard].count + 1, last: now}
	if b.stopped || b.failures[shard].count < maxFailures && !errors.Is(op.Err, fault.ErrRefused) {
		return
	}
	delete(b.failures, shard)
	o := &outage{shard: shard, probe: table.Keep(probeLimit.ForStored(claim.Key())), since: now, cause: op.Err}
	b.edit(func(open map[string]*outage) { open[shard] = o })
	b.report(o)
	b.onOpen(o)
}

// failedClaim returns a claim on the shard that failed op.
func failedClaim(op *ratelimit.Op) ratelimit.Claim {
	at, ok := errors.AsType[*fault.AtKey](op.Err)
	return op.Claims[max(slices.IndexFunc(op.Claims, func(c ratelimit.Claim) bool { return ok && c.Key() == at.Key }), 0)]
}

// stillFailing notes why a recovery failed. A refusal is news, even in an outage.
func (b *breakers) stillFailing(o *outage, cause error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	o.ending.Store(false)
	if errors.Is(cause, fault.ErrRefused) && !errors.Is(o.cause, fault.ErrRefused) {
		o.cause = cause
		b.report(o)
	}
}

func (b *breakers) report(o *outage) {
	if errors.Is(o.cause, fault.ErrRefused) {
		b.logFor(o).Error("ratelimit: the store refuses this client; deciding locally until that is fixed", "cause", o.cause)
	} else {
		b.logFor(o).Warn("ratelimit: the store is unavailable; deciding locally", "cause", o.cause)
	}
}

// end closes o's breaker, unless the shard has failed again.
func (b *breakers) end(o *outage) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !o.ending.Load() {
		return false
	}
	b.edit(func(open map[string]*outage) { delete(open, o.shard) })
	b.logFor(o).Info("ratelimit: the store is back; limits are shared again", "outage", time.Since(o.since).Round(time.Millisecond))
	return true
}

func (b *breakers) logFor(o *outage) *slog.Logger {
	if o.shard == "" {
		return b.log
	}
	return b.log.With("shard", o.shard)
}

func (b *breakers) edit(change func(map[string]*outage)) {
	open := maps.Clone(*b.open.Load())
	change(open)
	b.open.Store(&open)
}

// stop keeps further breakers from opening.
func (b *breakers) stop() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stopped = true
}

// Status is the state of a [Store] at one moment.
type Status struct {
	// Degraded reports whether calls are being kept from the primary, or from a shard of it.
	Degraded bool
	// Cause and Since describe the oldest outage, if Degraded.
	Cause error
	Since time.Time
	// Instances is the most instances last known to share any of this one's limits.
	Instances int
}

// Status returns the store's state. It does not wait on the network.
func (s *Store) Status() Status {
	s.breakers.mu.Lock()
	defer s.breakers.mu.Unlock()
	status := Status{Instances: int(s.census.largest.Load())}
	for _, o := range *s.breakers.open.Load() {
		if !status.Degraded || o.since.Before(status.Since) {
			status.Degraded, status.Cause, status.Since = true, o.cause, o.since
		}
	}
	return status
}
