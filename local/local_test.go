package local_test

import (
	"context"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/local"
	"github.com/ratelimit/ratelimit/storetest"
)

func TestConformance(t *testing.T) {
	storetest.Run(t, func(_ *testing.T, now func() time.Time) ratelimit.Store {
		return local.New(&local.Options{Now: now})
	})
}

// fixture is a limiter whose clock the test sets.
type fixture struct {
	*ratelimit.Limiter
	t   *testing.T
	now time.Time
}

func newFixture(t *testing.T, maxKeys int) *fixture {
	f := &fixture{t: t, now: time.Unix(1_814_400_000, 0)}
	f.Limiter = ratelimit.New(local.New(&local.Options{MaxKeys: maxKeys, Now: func() time.Time { return f.now }}))
	return f
}

func (f *fixture) allow(c ratelimit.Claim) ratelimit.Decision {
	d, err := f.Allow(context.Background(), c)
	if err != nil { // require is slow for a million calls
		f.t.Fatal(err)
	}
	return d
}

// remembered counts the keys from first to last that have usage.
func (f *fixture) remembered(l *ratelimit.Limit, first, last int) (n int) {
	for i := first; i <= last; i++ {
		if f.allow(l.For(strconv.Itoa(i)).N(0)).ResetAfter > 0 {
			n++
		}
	}
	return n
}

func (f *fixture) use(l *ratelimit.Limit, first, last int, cost int64) {
	for i := first; i <= last; i++ {
		f.allow(l.For(strconv.Itoa(i)).N(cost))
	}
}

func limit(algorithm ratelimit.Algorithm, count int64, period time.Duration) *ratelimit.Limit {
	return ratelimit.MustLimit(ratelimit.Spec{Name: "test", Algorithm: algorithm, Count: count, Period: period})
}

func eachAlgorithm(t *testing.T, test func(*testing.T, ratelimit.Algorithm)) {
	for a := ratelimit.TokenBucket; a <= ratelimit.SlidingWindow; a++ {
		t.Run(a.String(), func(t *testing.T) { test(t, a) })
	}
}

func TestRateIsExactOverALongRun(t *testing.T) {
	f, allowed := newFixture(t, 0), 0
	c := ratelimit.MustLimit(ratelimit.Spec{Name: "test", Count: 1500, Period: time.Second, Burst: 2}).For("")
	for range 100_001 {
		if f.allow(c).Allowed {
			allowed++
		}
		f.now = f.now.Add(100 * time.Microsecond)
	}
	assert.Equal(t, 15_002, allowed)
}

func TestEvictionDoesNotForgiveBlockedKeys(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, a ratelimit.Algorithm) {
		f, l := newFixture(t, 1000), limit(a, 10, time.Hour)
		f.use(l, 1, 900, 10)
		f.now = f.now.Add(30 * time.Minute)
		f.use(l, 1001, 21_000, 1)
		assert.Equal(t, 900, f.remembered(l, 1, 900))
		assert.Equal(t, 100, f.remembered(l, 1001, 21_000))
	})
}

func TestRecoveredKeysAreEvictedFirst(t *testing.T) {
	f, brief, lasting := newFixture(t, 1000), limit(ratelimit.FixedWindow, 10, time.Second), limit(ratelimit.TokenBucket, 1000, 1000*time.Hour)
	f.use(lasting, 1, 500, 1)
	f.use(brief, 1, 500, 10)
	f.now = f.now.Add(time.Second)
	f.use(lasting, 501, 1000, 1)
	assert.Equal(t, 1000, f.remembered(lasting, 1, 1000))
}

func TestNothingIsEvictedBelowMaxKeys(t *testing.T) {
	f, l := newFixture(t, 20_000), limit(ratelimit.TokenBucket, 10, time.Hour)
	f.use(l, 1, 20_000, 1)
	assert.Equal(t, 20_000, f.remembered(l, 1, 20_000))
	f.use(l, 20_001, 60_000, 1)
	assert.Equal(t, 20_000, f.remembered(l, 1, 60_000))
}

func TestAFullLogStopsGrowing(t *testing.T) {
	f, c := newFixture(t, 0), limit(ratelimit.SlidingLog, 1_000_000, time.Hour).For("")
	for range 1_000_010 {
		f.now = f.now.Add(time.Microsecond)
		if _, err := f.Charge(t.Context(), c); err != nil {
			require.NoError(t, err)
		}
	}
	// The newest entry holds the last 11 charges, so they expire together.
	f.now = f.now.Add(time.Hour - time.Microsecond)
	assert.EqualValues(t, 1_000_000-11, f.allow(c.N(0)).Remaining)
}

func TestAKnownKeyAllocatesNothing(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, a ratelimit.Algorithm) {
		f, l := newFixture(t, 0), limit(a, 100, time.Second)
		calls := func() {
			for range 1000 {
				f.now = f.now.Add(7 * time.Millisecond)
				_, _ = f.Allow(context.Background(), l.For("key"))
			}
		}
		assert.Zero(t, testing.AllocsPerRun(5, calls))
	})
}

func heap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestMemoryFollowsTheKeysInUse(t *testing.T) {
	before, f := heap(), newFixture(t, 20_000)
	for round := range 100 {
		f.use(limit(ratelimit.TokenBucket, 10, time.Second), round*1000, round*1000+999, 1)
		f.now = f.now.Add(2 * time.Minute)
	}
	assert.Less(t, heap()-before, 5*1000*100)
	runtime.KeepAlive(f)
}

func TestAKeyTakesAtMost96BytesWithItsText(t *testing.T) {
	const keys = 250_000
	before := heap()
	f := newFixture(t, keys)
	f.use(limit(ratelimit.TokenBucket, 10, time.Hour), 1e15, 1e15+2*keys, 1)
	assert.InDelta(t, 84, (heap()-before)/keys, 12)
	runtime.KeepAlive(f)
}

func TestClaimsInOppositeOrdersDoNotDeadlock(t *testing.T) {
	f, l := newFixture(t, 0), limit(ratelimit.FixedWindow, 1000, time.Hour)
	var callers sync.WaitGroup
	for _, keys := range [][2]string{{"a", "b"}, {"b", "a"}, {"a", "b"}, {"b", "a"}} {
		callers.Go(func() {
			for range 200 {
				_, err := f.Allow(t.Context(), l.For(keys[0]), l.For(keys[1]))
				assert.NoError(t, err)
			}
		})
	}
	callers.Wait()
	assert.EqualValues(t, 200, f.allow(l.For("a").N(0)).Remaining)
}
