package fallback_test

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/fallback"
	"github.com/ratelimit/ratelimit/lease"
)

const (
	ms  = time.Millisecond
	day = 24 * time.Hour
)

// shape is a fleet and a limit to tell a story with.
type shape struct {
	instances int
	count     int
	algorithm ratelimit.Algorithm
}

const (
	bucket  = ratelimit.TokenBucket
	fixed   = ratelimit.FixedWindow
	logged  = ratelimit.SlidingLog
	sliding = ratelimit.SlidingWindow
)

func tell(t *testing.T, period time.Duration, shapes []shape, story func(w *world, l *ratelimit.Limit, count int)) {
	for _, s := range shapes {
		inBothWorlds(t, fmt.Sprintf("%d instances, %d, %v", s.instances, s.count, s.algorithm), s.instances, func(w *world) {
			story(w, newLimit(s.algorithm, int64(s.count), period), s.count)
		})
	}
}

// stickyUsers sends each of some users to an instance of its own, in turn.
func (w *world) stickyUsers(l *ratelimit.Limit, users int) source {
	return func(i int) (int, ratelimit.Claim) {
		return i % users % len(w.instances), l.For(strconv.Itoa(i % users))
	}
}

func (w *world) assertPercent(n *tally, quota int, least float64) {
	percent := 100 * float64(n.allowed.Load()) / float64(quota)
	w.Logf("admitted %.1f%% of the limit", percent)
	assert.True(w, least <= percent && percent <= 105, "admitted %.1f%% of the limit", percent)
}

func (w *world) assertDeniedUnder(n *tally, percent float64) {
	w.Logf("denied %.2f%% of %d calls, of which %d were degraded", n.deniedPercent(), n.calls.Load(), n.degraded.Load())
	assert.Less(w, n.deniedPercent(), percent)
}

func TestLateRepliesEraseNoGrant(t *testing.T) {
	tell(t, day, []shape{{1, 100, bucket}, {1, 30, logged}, {3, 300, sliding}}, func(w *world, l *ratelimit.Limit, count int) {
		c, admitted := l.For("k"), 0
		w.setRoundTrip(1500 * ms)
		for range 3 {
			admitted += w.burst(len(w.instances), c)
		}
		w.stop()
		w.awaitHealth(true)
		for range 30 {
			admitted += w.burst(count, c)
			time.Sleep(100 * ms)
		}
		// With several instances, each learns late of the others' first calls, and allows for them twice.
		assert.InDelta(w, count, admitted, float64(3*(len(w.instances)-1)*2))
		assert.LessOrEqual(w, admitted, count)
	})
}

func TestASlowLinkIsNoOutage(t *testing.T) {
	tell(t, time.Second, []shape{{4, 10, bucket}, {1, 20, fixed}, {10, 6, logged}}, func(w *world, l *ratelimit.Limit, count int) {
		w.setRoundTrip(60 * ms)
		n := w.offer(20*count/2, 4*time.Second, w.stickyUsers(l, 20))
		w.assertDeniedUnder(n, 0.01)
		assert.Zero(w, n.degraded.Load())
		w.assertNoBreakerOpened()
	})
}

func TestRepliesThatAreAlwaysLateDenyNobody(t *testing.T) {
	tell(t, time.Second, []shape{{10, 10, bucket}, {4, 20, fixed}, {2, 6, logged}}, func(w *world, l *ratelimit.Limit, count int) {
		w.setRoundTrip(120 * ms)
		w.assertDeniedUnder(w.offer(20*count/2, 5*time.Second, w.stickyUsers(l, 20)), 1)
		w.assertNoBreakerOpened()
	})
}

func TestAFloodOverALateLinkKeepsToTheLimit(t *testing.T) {
	tell(t, time.Second, []shape{{4, 100, bucket}, {1, 50, fixed}, {10, 200, sliding}}, func(w *world, l *ratelimit.Limit, count int) {
		w.setRoundTrip(120 * ms)
		flood := w.atRandom(l.For("k"), 0)
		w.offer(3*count, 2*time.Second, flood)
		quota := 10 * count
		if l.Algorithm() == bucket {
			quota += count // what it allows in any ten seconds
		}
		w.assertPercent(w.offer(3*count, 10*time.Second, flood), quota, 75)
	})
}

func TestACallerIsAnsweredWithinItsDeadline(t *testing.T) {
	tell(t, day, []shape{{4, 100_000, bucket}, {2, 90_000, fixed}, {10, 100_000, sliding}}, func(w *world, l *ratelimit.Limit, _ int) {
		var n tally
		for i, roundTrip := range []time.Duration{5 * ms, 8 * ms, 40 * ms} {
			w.setRoundTrip(roundTrip)
			for user := range 20 {
				for range 3 {
					ctx, cancel := context.WithTimeout(w.Context(), 20*ms)
					w.call(ctx, user%len(w.instances), l.For(fmt.Sprint(i, "-", user)).N(30_000), &n)
					cancel()
					time.Sleep(4 * roundTrip)
				}
			}
		}
		w.assertDeniedUnder(&n, 0.01)
		w.assertNoBreakerOpened()
	})
}

func TestAfterAPauseRedisHoldsWhatWasAdmitted(t *testing.T) {
	tell(t, 100*day, []shape{{10, 60, bucket}, {3, 100, logged}, {20, 150, fixed}}, func(w *world, l *ratelimit.Limit, count int) {
		keys := []ratelimit.Claim{l.For("spent"), newLimit(l.Algorithm(), 100_000, l.Period()).For("roomy")}
		var tallies [2]*tally
		var traffic sync.WaitGroup
		for i, c := range keys {
			traffic.Go(func() { tallies[i] = w.offer(count*5/3, 1500*ms, w.atRandom(c, 0)) })
		}
		time.Sleep(500 * ms) // the first key runs out during the pause
		w.pause(150 * ms)
		traffic.Wait()
		time.Sleep(1500 * ms)
		w.assertNoBreakerOpened()
		w.Logf("admitted %d of %d", tallies[0].allowed.Load(), count)
		assert.InDelta(w, count+len(w.instances)/2, tallies[0].allowed.Load(), float64(len(w.instances)+1)/2)
		assert.EqualValues(w, count, w.recorded(keys[0]).Used)
		assert.Positive(w, tallies[1].degraded.Load())
		assert.Equal(w, tallies[1].calls.Load(), tallies[1].allowed.Load())
		assert.Equal(w, tallies[1].allowed.Load(), w.recorded(keys[1]).Used)
	})
}

// Calls that are waiting at the thaw may reach Redis before those that the shares have answered.
func TestASpikeInAPauseIsNotAdmittedTwice(t *testing.T) {
	tell(t, 100*day, []shape{{3, 120, bucket}, {2, 100, logged}, {5, 150, fixed}}, func(w *world, l *ratelimit.Limit, count int) {
		w.burst(2*len(w.instances), l.For("warms up"))
		var paused sync.WaitGroup
		paused.Go(func() { w.pause(180 * ms) })
		time.Sleep(5 * ms)
		admitted := w.offer(10*count, 600*ms, w.atRandom(l.For("k"), 0)).allowed.Load()
		paused.Wait()
		w.Logf("admitted %d of %d", admitted, count)
		assert.GreaterOrEqual(w, admitted, int64(count))
		assert.LessOrEqual(w, admitted, int64(count+count/10), "refunds may make room before another instance has written back")
	})
}

func TestSoonAfterAPauseABurstHasTheWholeLimit(t *testing.T) {
	tell(t, day, []shape{{3, 30, bucket}, {10, 50, logged}}, func(w *world, l *ratelimit.Limit, count int) {
		var n tally
		var calls sync.WaitGroup
		w.burst(len(w.instances), l.For("warms up"))
		time.Sleep(2 * time.Second)
		calls.Go(func() { w.pause(150 * ms) })
		time.Sleep(5 * ms)
		w.call(w.Context(), 0, l.For("k"), &n)
		calls.Wait()
		w.setRoundTrip(10 * ms)
		time.Sleep(110 * ms)
		for range count - 1 {
			calls.Go(func() { w.call(w.Context(), 0, l.For("k"), &n) })
		}
		calls.Wait()
		w.assertDeniedUnder(&n, 0.01)
	})
}

func TestStickyUsersKeepTheirWholeLimit(t *testing.T) {
	shapes := []shape{{10, 10, bucket}, {4, 20, fixed}, {20, 10, logged}, {6, 10, sliding}, {3, 10, ratelimit.LeakyBucket}}
	tell(t, time.Second, shapes, func(w *world, l *ratelimit.Limit, count int) {
		users := w.stickyUsers(l, 20)
		w.offer(20*count/2, 3*time.Second, users)
		w.stop()
		w.assertDeniedUnder(w.offer(20*count/2, 5*time.Second, users), 1)
	})
}

func TestANewUserOfAStickyLimitHasItWhole(t *testing.T) {
	tell(t, time.Hour, []shape{{4, 100, bucket}, {2, 50, logged}, {8, 200, sliding}}, func(w *world, l *ratelimit.Limit, count int) {
		users := 20 * len(w.instances)
		w.offer(5*users, time.Second, w.stickyUsers(l, users))
		w.burst(2*len(w.instances), l.For("roams"))
		w.stop()
		w.awaitHealth(true)
		assert.InDelta(w, count, 2*len(w.instances)+w.burst(2*count, l.For("roams")), float64(len(w.instances)))
		w.instances = w.instances[:1]
		assert.Equal(w, count, w.burst(2*count, l.For("new")))
	})
}

func TestOneCallAlwaysFits(t *testing.T) {
	tell(t, 15*time.Minute, []shape{{4, 5, bucket}, {10, 5, logged}, {20, 3, sliding}}, func(w *world, l *ratelimit.Limit, count int) {
		tokens := newLimit(l.Algorithm(), 100_000, time.Minute).For("fresh")
		w.burst(1, l.For("used once"))
		w.burst(count, l.For("spent"))
		w.burst(len(w.instances), l.For("spent"))
		w.stop()
		w.awaitHealth(true)
		assert.Equal(w, 1, w.burst(1, tokens.N(30_000)))
		assert.Equal(w, 1, w.burst(1, l.For("used once")))
		assert.Zero(w, w.burst(100, l.For("spent")))
	})
}

func TestSharesFollowUnevenTraffic(t *testing.T) {
	// A window that ends unfilled hides what others took, and so does a bucket that empties.
	for _, calm := range []time.Duration{0, 200 * ms, 400 * ms, 600 * ms, 800 * ms, 10 * time.Second} {
		t.Run(fmt.Sprint("after ", calm), func(t *testing.T) {
			tell(t, time.Second, []shape{{4, 100, bucket}, {2, 200, fixed}, {10, 300, sliding}, {6, 100, logged}}, func(w *world, l *ratelimit.Limit, count int) {
				traffic := w.atRandom(l.For("k"), 0.8)
				w.offer(count/10, calm, traffic)
				w.offer(2*count, 5*time.Second, traffic)
				w.stop()
				w.assertPercent(w.offer(2*count, 10*time.Second, traffic), 10*count, 90)
			})
		})
	}
}

func TestEvenLoadGetsTheLimitThroughAnOutage(t *testing.T) {
	tell(t, time.Second, []shape{{4, 100, bucket}, {7, 100, fixed}, {20, 300, sliding}, {2, 50, logged}}, func(w *world, l *ratelimit.Limit, count int) {
		traffic := w.atRandom(l.For("k"), 0)
		w.offer(3*count, 5*time.Second, traffic)
		w.stop()
		w.assertPercent(w.offer(3*count, 10*time.Second, traffic), 10*count, 90)
	})
}

func TestAFloodAfterCalmGetsTheLimit(t *testing.T) {
	tell(t, time.Second, []shape{{4, 100, bucket}, {20, 100, bucket}, {10, 200, fixed}, {2, 50, logged}, {6, 100, sliding}}, func(w *world, l *ratelimit.Limit, count int) {
		traffic := w.atRandom(l.For("k"), 0)
		w.offer(count*3/10, 6*time.Second, traffic)
		w.stop()
		// What one limiter would admit: a bucket's burst, or the window that is under way, comes on top.
		quota := 10 * count
		if l.Algorithm() == bucket {
			quota += count
		} else if l.Algorithm() == fixed {
			time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second)))
		}
		w.assertPercent(w.offer(4*count, 10*time.Second, traffic), quota, 90)
	})
}

func TestASpreadUserSavesUpATinyShare(t *testing.T) {
	tell(t, time.Second, []shape{{6, 8, bucket}, {20, 8, bucket}}, func(w *world, l *ratelimit.Limit, count int) {
		traffic := w.atRandom(l.For("k"), 0)
		w.offer(count/2, 3*time.Second, traffic)
		w.stop()
		w.assertDeniedUnder(w.offer(count/2, 40*time.Second, traffic), 15)
	})
}

func TestWriteBackLocksNobodyOut(t *testing.T) {
	tell(t, time.Hour, []shape{{4, 100, bucket}, {2, 30, bucket}, {8, 50, logged}}, func(w *world, l *ratelimit.Limit, count int) {
		w.stop()
		for i, in := range w.instances {
			assert.NoError(w, in.store.Close())
			w.instances[i] = newInstance(w.T, w.connect(), fallback.Options{})
		}
		w.awaitHealth(true)
		assert.Equal(w, count*len(w.instances), w.burst(2*count*len(w.instances), l.For("k")))
		w.start()
		w.awaitHealth(false)
		time.Sleep(1500 * ms)
		d := w.recorded(l.For("k"))
		assert.EqualValues(w, count, d.Used)
		if l.Algorithm() == bucket {
			assert.LessOrEqual(w, d.RetryAfter, time.Hour/time.Duration(count))
		}
	})
}

func TestARedisThatComesBackEmptyIsTold(t *testing.T) {
	tell(t, day, []shape{{1, 100, bucket}, {4, 100, logged}, {10, 500, sliding}}, func(w *world, l *ratelimit.Limit, count int) {
		assert.Equal(w, count, w.burst(2*count, l.For("asks at once")))
		assert.Equal(w, count, w.burst(2*count, l.For("asks later")))
		time.Sleep(ms)
		w.restartEmpty()
		time.Sleep(ms)
		assert.Zero(w, w.burst(2*count, l.For("asks at once")))
		time.Sleep(2 * time.Second)
		assert.EqualValues(w, count, w.recorded(l.For("asks at once")).Used)
		assert.EqualValues(w, count, w.recorded(l.For("asks later")).Used)

		assert.NoError(w, ratelimit.New(w.direct()).Reset(w.Context(), l.For("asks later")))
		assert.Equal(w, count, w.burst(2*count, l.For("asks later")), "a reset is no loss")
	})
}

func TestLeasesDenyNoBurstThatFits(t *testing.T) {
	shapes := []shape{{10, 100, sliding}, {3, 1000, sliding}, {20, 5000, bucket}}
	for _, period := range []time.Duration{time.Hour, time.Second} {
		tell(t, period, shapes, func(w *world, l *ratelimit.Limit, count int) {
			for _, in := range w.instances {
				leases := lease.New(in.store, nil)
				w.Cleanup(func() { assert.NoError(w, leases.Close()) })
				in.Limiter = ratelimit.New(leases)
			}
			assert.Equal(w, count*9/10, w.burst(count*9/10, l.For("k")))
		})
	}
}
