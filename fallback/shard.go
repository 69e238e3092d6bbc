package fallback

import (
	"crypto/rand"
	"errors"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/split"
	"github.com/ratelimit/ratelimit/internal/table"
)

// A shard of the primary is in one of three states:
//
//	up ──── maxFailures round trips fail, one after another ────▶ down
//	▲                                                             │ ▲
//	│ what was owed is paid,                  a probe is answered │ │ as from up
//	│ and the others have had their grace                         ▼ │
//	└──────────────────────────────────────────────────────── recovering
//
// When it is up, the shard decides, and the share answers only a caller who was released, and holds back those right behind.
// When it is down, the share decides. When it is recovering, a call must pass both.
const (
	up int32 = iota
	down
	recovering
)

const (
	maxFailures = 4
	// grace is the time that other instances get to find the primary and pay, beyond what
	// this one took. go-redis can take a second to dial again, and the sum is under two.
	grace = 750 * time.Millisecond
)

// shard is one server of the primary's, as this instance knows it.
type shard struct {
	name     string
	marker   ratelimit.Claim // on a key that the shard holds
	fleet    *shards
	state    atomic.Int32
	failedAt atomic.Pointer[time.Time] // the last time that a call did

	probeNow, payNow chan struct{}
	probing          chan struct{} // held while a probe is waited for

	mu          sync.Mutex
	failures    int
	lastFailure int64 // its number, as shards.failures counts
	since       time.Time
	cause       error // of the outage, until it is over
	backAt      time.Time
	markedAt    int64 // when the marker was last written, by the primary's clock
	emptiedAt   int64 // when it was last found gone
	owing       []ratelimit.Claim
	paying      int // keys that have been taken from owing, for a payment that is under way
	retired     bool
}

// shards is all the shards that this instance has used.
type shards struct {
	nameOf func(key string) string
	marker *ratelimit.Limit
	log    *slog.Logger
	tend   func(*shard)

	mu       sync.Mutex                        // for writers of byName
	byName   atomic.Pointer[map[string]*shard] // copied on write
	troubled atomic.Int32                      // how many are not up
	failures atomic.Int64
}

func newShards(primary ratelimit.Store, log *slog.Logger, tend func(*shard)) *shards {
	marker := ratelimit.MustLimit(ratelimit.Spec{Name: "ratelimit.marker." + rand.Text()[:12], Count: markerUnits, Period: markerLife})
	ss := &shards{nameOf: split.ShardFunc(primary), marker: marker, log: log, tend: tend}
	ss.byName.Store(&map[string]*shard{})
	return ss
}

func (ss *shards) all() map[string]*shard { return *ss.byName.Load() }

// of returns the shard that holds c's key, and begins to tend it if it is new.
func (ss *shards) of(c ratelimit.Claim) *shard {
	name := ss.nameOf(c.Key())
	if sh := ss.all()[name]; sh != nil {
		return sh
	}
	ss.edit(func(byName map[string]*shard) {
		if byName[name] == nil {
			byName[name] = &shard{
				name: name, marker: table.Keep(c.Under(ss.marker)).N(markerUnits), fleet: ss,
				probeNow: make(chan struct{}, 1), payNow: make(chan struct{}, 1), probing: make(chan struct{}, 1),
			}
			ss.tend(byName[name])
		}
	})
	return ss.of(c)
}

func (ss *shards) edit(change func(map[string]*shard)) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	byName := maps.Clone(ss.all())
	change(byName)
	ss.byName.Store(&byName)
}

func (ss *shards) stateOf(c ratelimit.Claim) int32 {
	if ss.troubled.Load() == 0 {
		return up
	}
	return ss.of(c).state.Load()
}

// blame returns the shard that failed op.
func (ss *shards) blame(op *ratelimit.Op) *shard {
	if at, ok := errors.AsType[*fault.At](op.Err); ok {
		return ss.of(at.Claim)
	}
	return ss.of(op.Claims[0])
}

// attempt numbers a call as it begins, for [shard.failed].
func (ss *shards) attempt() int64 { return ss.failures.Load() }

func isOutage(err error) bool {
	return errors.Is(err, ratelimit.ErrUnavailable) && !errors.Is(err, ratelimit.ErrBusy)
}

// failed notes that a call got no answer. It counts only if the call began after the last failure
// that counted, so callers who shared a round trip, or a silence, count once. An answer in
// time clears nothing, because a Redis that cannot write still answers denials; a probe does.
func (sh *shard) failed(attempt int64, cause error) {
	sh.failedAt.Store(new(time.Now()))
	signal(sh.probeNow)
	if !isOutage(cause) {
		return
	}
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if attempt >= sh.lastFailure {
		sh.failures, sh.lastFailure = sh.failures+1, sh.fleet.failures.Add(1)
	}
	refused := errors.Is(cause, fault.ErrRefused)
	if sh.failures < maxFailures && !refused || sh.retired {
		return
	}
	begins := sh.state.Swap(down) == up
	if begins {
		sh.fleet.troubled.Add(1)
		sh.since = time.Now()
	}
	switch {
	case refused && !errors.Is(sh.cause, fault.ErrRefused): // news, even in an outage
		sh.cause = cause
		sh.logger().Error("ratelimit: the store refuses this client; deciding locally until that is fixed", "cause", cause)
	case begins:
		sh.cause = cause
		sh.logger().Warn("ratelimit: the store is unavailable; deciding locally", "cause", cause)
	}
}

// isCalm reports whether sh has been answering for long enough that other instances have told it all they knew.
func (sh *shard) isCalm() bool {
	const lately = 3 * time.Second
	failedAt := sh.failedAt.Load()
	return sh.state.Load() == up && (failedAt == nil || time.Since(*failedAt) > lately)
}

// answered notes a sign of life: a probe's answer, or one that came late.
func (sh *shard) answered(byProbe bool) {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if byProbe && sh.state.CompareAndSwap(down, recovering) {
		sh.backAt = time.Now()
	}
	if sh.state.Load() != down && sh.failures > 0 || sh.state.Load() == recovering {
		sh.failures = 0
		signal(sh.payNow)
	}
}

// recovered ends the outage, unless the shard has been down again since backAt.
func (sh *shard) recovered(backAt time.Time) {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if sh.backAt.Equal(backAt) && sh.state.CompareAndSwap(recovering, up) {
		sh.fleet.troubled.Add(-1)
		sh.cause = nil
		sh.logger().Info("ratelimit: the store is back; limits are shared again", "outage", time.Since(sh.since).Round(time.Millisecond))
	}
}

// health is a shard's state at one moment.
type health struct {
	state               int32
	doubted, owed, gone bool
	backAt              time.Time
	markedAt, emptiedAt int64
}

func (sh *shard) health() health {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	return health{
		state: sh.state.Load(), doubted: sh.failures > 0, owed: len(sh.owing) > 0, gone: sh.retired,
		backAt: sh.backAt, markedAt: sh.markedAt, emptiedAt: sh.emptiedAt,
	}
}

// unpaid returns how many keys the shard has yet to be told of.
func (sh *shard) unpaid() int {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	return len(sh.owing) + sh.paying
}

func (sh *shard) outage() (since time.Time, cause error) {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	return sh.since, sh.cause
}

// retireIfReplaced gives way to the server that now holds the marker, as after a failover, once nothing is owed.
func (sh *shard) retireIfReplaced() {
	if sh.fleet.nameOf(sh.marker.Key()) == sh.name {
		return
	}
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if sh.retired = sh.state.Load() == up && len(sh.owing) == 0; sh.retired {
		sh.fleet.edit(func(byName map[string]*shard) { delete(byName, sh.name) })
		sh.fleet.of(sh.marker)
	}
}

// owe lists c's key for payment, on whichever shard now holds it.
func (ss *shards) owe(c ratelimit.Claim) *shard {
	for {
		sh := ss.of(c)
		sh.mu.Lock()
		listed := !sh.retired
		if listed {
			sh.owing = append(sh.owing, c)
		}
		sh.mu.Unlock()
		if listed {
			return sh
		}
	}
}

func (sh *shard) logger() *slog.Logger {
	if sh.name == "" {
		return sh.fleet.log
	}
	return sh.fleet.log.With("shard", sh.name)
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
