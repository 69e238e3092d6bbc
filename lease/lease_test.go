package lease_test

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/fallback"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/lease"
	"github.com/ratelimit/ratelimit/local"
	"github.com/ratelimit/ratelimit/storetest"
)

const maxAge = 100 * time.Millisecond

func TestConformance(t *testing.T) {
	var leases atomic.Int64
	storetest.Run(t, func(t *testing.T, now func() time.Time) ratelimit.Store {
		var shared ratelimit.Store = local.New(&local.Options{Now: now})
		if strings.Contains(t.Name(), "a_busy_key") {
			shared = leaseCounter{shared, &leases}
		}
		return lease.New(shared, &lease.Options{Now: now})
	})
	assert.Greater(t, leases.Load(), int64(3), "the busy key was leased")
}

// leaseCounter counts the charges that are larger than any call on the suite's busy key.
type leaseCounter struct {
	ratelimit.Store
	leases *atomic.Int64
}

func (c leaseCounter) Do(ctx context.Context, ops []ratelimit.Op) {
	if ops[0].Verb == ratelimit.VerbAllow && ops[0].Claims[0].Cost() > 3 {
		c.leases.Add(1)
	}
	c.Store.Do(ctx, ops)
}

func newLimit(algorithm ratelimit.Algorithm, count int64, period time.Duration) *ratelimit.Limit {
	return ratelimit.MustLimit(ratelimit.Spec{Name: "test", Algorithm: algorithm, Count: count, Period: period})
}

// fleet is four instances on fake time, in front of a store in memory.
type fleet struct {
	*testing.T
	link   *redistest.Link
	shared *ratelimit.Limiter
	stores []*lease.Store
}

func withFleet(t *testing.T, test func(*fleet)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fleet{T: t, link: &redistest.Link{Server: redistest.NewMemory(nil)}}
		f.shared = ratelimit.New(f.link.Server)
		for range 4 {
			store := lease.New(f.link, nil)
			defer store.Close()
			f.stores = append(f.stores, store)
		}
		test(f)
	})
}

func (f *fleet) allow(instance int, c ratelimit.Claim) ratelimit.Decision {
	d, err := ratelimit.New(f.stores[instance]).Allow(context.Background(), c)
	if synctest.Wait(); err != nil {
		require.NoError(f, err)
	}
	return d
}

func (f *fleet) offer(n int, c ratelimit.Claim) (allowed int) {
	for range n {
		if f.allow(0, c).Allowed {
			allowed++
		}
	}
	return allowed
}

func (f *fleet) used(c ratelimit.Claim) int {
	synctest.Wait()
	d, err := f.shared.Peek(f.Context(), c)
	require.NoError(f, err)
	return int(c.Limit().Capacity() - d.Remaining)
}

func eachLeased(t *testing.T, test func(*fleet, ratelimit.Algorithm)) {
	for _, a := range []ratelimit.Algorithm{ratelimit.TokenBucket, ratelimit.FixedWindow, ratelimit.SlidingWindow} {
		t.Run(a.String(), func(t *testing.T) { withFleet(t, func(f *fleet) { test(f, a) }) })
	}
}

func TestAHotKeyRarelyReachesTheStoreAndUnspentUnitsGoBack(t *testing.T) {
	eachLeased(t, func(f *fleet, a ratelimit.Algorithm) {
		c := newLimit(a, 1e6, 8760*time.Hour).For("k")
		assert.Equal(f, 10_000, f.offer(10_000, c))
		assert.Less(f, f.link.Ops.Load(), int64(40))
		assert.Greater(f, f.used(c), 10_000)
		time.Sleep(maxAge)
		assert.Equal(f, 10_000, f.used(c))

		f.offer(1000, c)
		require.NoError(f, f.stores[0].Close())
		assert.Equal(f, 11_000, f.used(c))
	})
}

func TestALeaseThatArrivesInTheLastQuarterGoesStraightBack(t *testing.T) {
	for others, leased := range map[int]int{700: 4, 800: 0} {
		withFleet(t, func(f *fleet) {
			c := newLimit(ratelimit.FixedWindow, 1000, time.Second).For("k")
			f.link.RoundTrip.Store(int64(10 * time.Millisecond))
			f.offer(4, c) // the last sends for a lease
			_, err := f.shared.Charge(f.Context(), c.N(int64(others)))
			require.NoError(f, err)
			time.Sleep(30 * time.Millisecond)
			assert.Equal(f, 4+others+leased, f.used(c))
		})
	}
}

func TestALeaseThatGoesBackWhileADenialIsOnItsWayDeniesNobody(t *testing.T) {
	withFleet(t, func(f *fleet) {
		c := newLimit(ratelimit.FixedWindow, 1000, time.Second).For("k")
		f.offer(4, c) // the last takes a lease of 4
		time.Sleep(maxAge - 30*time.Millisecond)
		f.link.RoundTrip.Store(int64(40 * time.Millisecond))
		time.AfterFunc(time.Millisecond, func() { f.link.RoundTrip.Store(0) })
		assert.True(f, f.allow(0, c.N(996)).Allowed)
	})
}

func TestColdKeysAndStrictAlgorithmsGoStraightThrough(t *testing.T) {
	withFleet(t, func(f *fleet) {
		for i := range 300 {
			f.allow(0, newLimit(ratelimit.TokenBucket, 1000, time.Hour).For(strconv.Itoa(i%100)))
			f.allow(0, newLimit(ratelimit.SlidingLog, 1000, time.Hour).For("k"))
			require.True(f, f.allow(0, newLimit(ratelimit.LeakyBucket, 1e6, time.Second).For("k")).Allowed)
			time.Sleep(time.Millisecond)
		}
		assert.EqualValues(f, 900, f.link.Ops.Load())
	})
}

func TestUnevenOverloadUsesTheQuotaAndNoMore(t *testing.T) {
	eachLeased(t, func(f *fleet, a ratelimit.Algorithm) {
		const count, seconds = 2000, 5
		c, random := newLimit(a, count, time.Second).For("k"), rand.New(rand.NewPCG(1, 1))
		var byTenth [seconds * 10]int
		for i := range 2 * count * seconds {
			instance := max(random.IntN(30)-26, 0) // 90% go to the first
			if f.allow(instance, c).Allowed {
				byTenth[i/(2*count/10)]++
			}
			time.Sleep(time.Second / (2 * count))
		}
		sum := func(from, to int) (n int) {
			for _, v := range byTenth[from:to] {
				n += v
			}
			return n
		}
		quota := count * seconds
		if a == ratelimit.TokenBucket {
			quota += count
		}
		assert.LessOrEqual(f, sum(0, len(byTenth)), quota)
		assert.GreaterOrEqual(f, sum(0, len(byTenth)), quota*97/100)
		for i := 0; i+10 <= len(byTenth); i++ {
			if a == ratelimit.SlidingWindow || a == ratelimit.FixedWindow && i%10 == 0 {
				assert.LessOrEqual(f, sum(i, i+10), count, "the second from %d00 ms", i)
			}
		}
	})
}

func TestNoUnitIsSpentInALaterWindow(t *testing.T) {
	withFleet(t, func(f *fleet) {
		c := newLimit(ratelimit.FixedWindow, 1000, time.Second).For("k")
		time.Sleep(990 * time.Millisecond)
		f.offer(100, c)
		require.Greater(f, f.used(c), 100)
		time.Sleep(10 * time.Millisecond)
		assert.Equal(f, 1000, f.offer(2000, c))
	})
}

func TestACallBehindASlowPeekSpendsNoLeaseThatHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ahead atomic.Int64 // of the timers, as when those run late
		now := func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) }
		link := &redistest.Link{Server: redistest.NewMemory(&local.Options{Now: now})}
		f := &fleet{T: t, link: link, shared: ratelimit.New(link.Server), stores: []*lease.Store{lease.New(link, &lease.Options{Now: now})}}
		defer f.stores[0].Close()
		l := newLimit(ratelimit.FixedWindow, 1000, time.Second)
		f.offer(100, l.For("peeked"))
		f.offer(100, l.For("k"))
		f.link.RoundTrip.Store(int64(30 * time.Millisecond)) // the Peek waits for its lease to go back
		time.AfterFunc(time.Millisecond, func() { ahead.Store(int64(time.Second)) })
		ops := []ratelimit.Op{
			{Verb: ratelimit.VerbPeek, Claims: []ratelimit.Claim{l.For("peeked")}, Decisions: make([]ratelimit.Decision, 1)},
			{Verb: ratelimit.VerbAllow, Claims: []ratelimit.Claim{l.For("k")}, Decisions: make([]ratelimit.Decision, 1)},
		}
		require.NoError(f, ratelimit.New(f.stores[0]).Do(f.Context(), ops))
		assert.Equal(f, 1, f.used(l.For("k")), "the new window counts it")
	})
}

func TestBunchingIsAtMostMaxAgeOfRate(t *testing.T) {
	for _, pause := range []time.Duration{maxAge / 10, maxAge - 1, maxAge} {
		withFleet(t, func(f *fleet) {
			c := newLimit(ratelimit.TokenBucket, 10_000, time.Second).For("k")
			f.offer(300, c)
			time.Sleep(pause)
			burst := f.offer(20_000, c)
			assert.LessOrEqual(f, burst, 10_000+1000)
			assert.GreaterOrEqual(f, burst, 10_000-300)
			if pause == maxAge {
				assert.Equal(f, 10_000, burst)
			}
		})
	}
}

func TestDenialsAreRememberedBrieflyAndByCost(t *testing.T) {
	withFleet(t, func(f *fleet) {
		c := newLimit(ratelimit.SlidingLog, 10, time.Hour).For("k")
		f.allow(0, c.N(8))
		assert.Zero(f, f.offer(1000, c.N(3)))
		assert.EqualValues(f, 2, f.link.Ops.Load())
		assert.True(f, f.allow(0, c.N(11)).Never)
		assert.Equal(f, 2, f.offer(10, c))

		require.NoError(f, f.shared.Reset(f.Context(), c)) // by another instance
		time.Sleep(maxAge - time.Millisecond)
		assert.Equal(f, time.Hour-maxAge+time.Millisecond, f.allow(0, c).RetryAfter)
		time.Sleep(time.Millisecond)
		assert.Equal(f, 10, f.offer(20, c))

		require.NoError(f, ratelimit.New(f.stores[0]).Credit(f.Context(), c))
		assert.Equal(f, 1, f.offer(5, c), "this instance's own changes show at once")
		assert.Equal(f, 2, f.offer(5, newLimit(ratelimit.SlidingLog, 12, time.Hour).For("k")))
	})
}

func TestLeasedUnitsCanBeRefundedOrReset(t *testing.T) {
	eachLeased(t, func(f *fleet, a ratelimit.Algorithm) {
		c, lim := newLimit(a, 1000, 8760*time.Hour).For("k"), ratelimit.New(f.stores[0])
		f.offer(50, c)
		require.NoError(f, lim.Refund(f.Context(), f.allow(0, c.N(2)), c.N(9)))
		time.Sleep(maxAge)
		assert.Equal(f, 50, f.used(c))
		f.offer(50, c)
		require.NoError(f, lim.Reset(f.Context(), c))
		assert.Equal(f, 1000, f.offer(2000, c))
	})
}

func TestItNestsWithFallbackEitherWay(t *testing.T) {
	quiet := &fallback.Options{Logger: slog.New(slog.DiscardHandler)}
	for _, wrap := range []func(ratelimit.Store) ratelimit.Store{
		func(s ratelimit.Store) ratelimit.Store { return lease.New(fallback.New(s, quiet), nil) },
		func(s ratelimit.Store) ratelimit.Store { return fallback.New(lease.New(s, nil), quiet) },
	} {
		withFleet(t, func(f *fleet) {
			store, c, allowed := wrap(f.link), newLimit(ratelimit.FixedWindow, 3000, time.Hour).For("k"), 0
			for i := range 8000 {
				f.link.Down.Store(i >= 1000 && i < 2000)
				d, err := ratelimit.New(store).Allow(f.Context(), c)
				if require.NoError(f, err); d.Allowed {
					allowed++
				}
				time.Sleep(time.Millisecond)
			}
			require.NoError(f, store.Close())
			assert.LessOrEqual(f, allowed, 3000)
			assert.GreaterOrEqual(f, allowed, 2900)
		})
	}
}

func TestAKeyDeniedFromMemoryStaysExhaustedInAnOutage(t *testing.T) {
	eachLeased(t, func(f *fleet, a ratelimit.Algorithm) {
		store := fallback.New(lease.New(f.link, nil), &fallback.Options{Logger: slog.New(slog.DiscardHandler)})
		defer store.Close()
		lim, c := ratelimit.New(store), newLimit(a, 1, time.Hour).For("k")
		for i, pause := range []time.Duration{0, 0, time.Millisecond, time.Second, 59 * time.Minute} {
			time.Sleep(pause)
			f.link.Down.Store(pause >= time.Second)
			d, err := lim.Allow(f.Context(), c)
			require.NoError(f, err)
			assert.Equal(f, i == 0, d.Allowed, i)
		}
	})
}
