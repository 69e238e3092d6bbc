// Package storetest is the conformance suite for a [ratelimit.Store].
//
//	func TestConformance(t *testing.T) {
//		storetest.Run(t, func(t *testing.T, now func() time.Time) ratelimit.Store {
//			return local.New(&local.Options{Now: now})
//		})
//	}
package storetest

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

// NewStore returns a store that shares no usage with any other, and reads its
// clock from now. The suite closes it.
type NewStore func(t *testing.T, now func() time.Time) ratelimit.Store

// Run runs every case, each on a store of its own.
func Run(t *testing.T, newStore NewStore) {
	for _, group := range [][]testCase{bucketCases, windowCases, calendarCases, banRecordCases, slotCases} {
		for _, c := range group {
			t.Run(c.claim, func(t *testing.T) { c.run(newWorld(t, newStore)) })
		}
	}
	for _, c := range slices.Concat(commonCases, banCases) {
		for algorithm := ratelimit.TokenBucket; algorithm <= ratelimit.SlidingWindow; algorithm++ {
			if algorithm == ratelimit.LeakyBucket && !c.leakyToo {
				continue
			}
			t.Run(c.claim+"/"+algorithm.String(), func(t *testing.T) {
				w := newWorld(t, newStore)
				w.algorithm = algorithm
				c.run(w)
			})
		}
	}
}

type testCase struct {
	claim    string
	leakyToo bool // a common case that needs no burst
	run      func(w *world)
}

// start is at the edge of every window that the cases use.
var start = time.Unix(1_814_400_000, 0)

// world is a limiter and a clock that only the case moves.
type world struct {
	*testing.T
	*require.Assertions
	lim       *ratelimit.Limiter
	algorithm ratelimit.Algorithm
	elapsed   atomic.Int64
}

func newWorld(t *testing.T, newStore NewStore) *world {
	w := &world{T: t, Assertions: require.New(t)}
	store := newStore(t, func() time.Time { return start.Add(time.Duration(w.elapsed.Load())) })
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	w.lim = ratelimit.New(store)
	return w
}

// at sets the clock to some time after start.
func (w *world) at(elapsed time.Duration) { w.elapsed.Store(int64(elapsed)) }

func (w *world) limit(name string, count int64, period time.Duration) *ratelimit.Limit {
	return ratelimit.MustLimit(ratelimit.Spec{Name: name, Algorithm: w.algorithm, Count: count, Period: period})
}

func newClaim(algorithm ratelimit.Algorithm, count int64, period time.Duration, burst int64) ratelimit.Claim {
	return ratelimit.MustLimit(ratelimit.Spec{Name: "test", Algorithm: algorithm, Count: count, Period: period, Burst: burst}).For("key")
}

func (w *world) must(d ratelimit.Decision, err error) ratelimit.Decision {
	w.Helper()
	w.NoError(err)
	w.False(d.Degraded)
	return d
}

func (w *world) allow(claims ...ratelimit.Claim) ratelimit.Decision {
	w.Helper()
	return w.must(w.lim.Allow(w.Context(), claims...))
}

func (w *world) reserve(maxDelay time.Duration, claims ...ratelimit.Claim) ratelimit.Decision {
	w.Helper()
	return w.must(w.lim.Reserve(w.Context(), maxDelay, claims...))
}

func (w *world) charge(claims ...ratelimit.Claim) ratelimit.Decision {
	w.Helper()
	return w.must(w.lim.Charge(w.Context(), claims...))
}

func (w *world) peek(claims ...ratelimit.Claim) ratelimit.Decision {
	w.Helper()
	return w.must(w.lim.Peek(w.Context(), claims...))
}

func (w *world) refund(d ratelimit.Decision, claims ...ratelimit.Claim) {
	w.Helper()
	w.NoError(w.lim.Refund(w.Context(), d, claims...))
}

// revisit runs a verb that reads an earlier decision.
func (w *world) revisit(verb ratelimit.Verb, d ratelimit.Decision, c ratelimit.Claim) ratelimit.Decision {
	w.Helper()
	ops := []ratelimit.Op{{Verb: verb, Claims: []ratelimit.Claim{c}, Decisions: []ratelimit.Decision{d}}}
	w.NoError(w.lim.Do(w.Context(), ops))
	return ops[0].Decisions[0]
}

// asOf runs a verb that charges as of some time after start.
func (w *world) asOf(elapsed time.Duration, verb ratelimit.Verb, c ratelimit.Claim) ratelimit.Decision {
	w.Helper()
	return w.revisit(verb, ratelimit.Decision{Receipt: ratelimit.Receipt{At: start.Add(elapsed).UnixMicro()}}, c)
}

// admitted makes the same call n times at once, and counts those allowed.
func (w *world) admitted(n int, claims ...ratelimit.Claim) (allowed int) {
	w.Helper()
	ops := make([]ratelimit.Op, n)
	for i := range ops {
		ops[i].Claims = claims
	}
	w.NoError(w.lim.Do(w.Context(), ops))
	for _, op := range ops {
		if ratelimit.Strictest(op.Decisions).Allowed {
			allowed++
		}
	}
	return allowed
}

// poll calls at every step from first to last, and returns the times that were allowed.
func (w *world) poll(c ratelimit.Claim, first, last, step time.Duration) (allowed []time.Duration) {
	w.Helper()
	for now := first; now <= last; now += step {
		if w.at(now); w.allow(c).Allowed {
			allowed = append(allowed, now)
		}
	}
	return allowed
}

func millis(values ...time.Duration) []time.Duration {
	for i := range values {
		values[i] *= time.Millisecond
	}
	return values
}

const (
	µs  = time.Microsecond
	ms  = time.Millisecond
	sec = time.Second
	day = 24 * time.Hour
)
