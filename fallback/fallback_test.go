package fallback_test

import (
	"bytes"
	"context"
	"log/slog"
	"math"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/fallback"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/local"
	"github.com/ratelimit/ratelimit/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(settled{m}) }

// settled waits for go-redis's redialler, which sleeps for a second before it sees that its client has closed.
type settled struct{ *testing.M }

func (s settled) Run() int {
	defer time.Sleep(1500 * time.Millisecond)
	return s.M.Run()
}

func TestConformance(t *testing.T) {
	storetest.Run(t, func(_ *testing.T, now func() time.Time) ratelimit.Store {
		return fallback.New(local.New(&local.Options{Now: now}), nil)
	})
}

func newLimit(algorithm ratelimit.Algorithm, count int64, period time.Duration) *ratelimit.Limit {
	return ratelimit.MustLimit(ratelimit.Spec{Name: "test", Algorithm: algorithm, Count: count, Period: period})
}

// logBuffer collects what a store logs.
type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) lines() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.FieldsFunc(b.text.String(), func(r rune) bool { return r == '\n' })
}

type instance struct {
	*ratelimit.Limiter
	store *fallback.Store
	link  *redistest.Link
	log   *logBuffer
}

func newInstance(t testing.TB, primary ratelimit.Store, opts fallback.Options) *instance {
	log := new(logBuffer)
	opts.Logger = slog.New(slog.NewTextHandler(log, nil))
	store := fallback.New(primary, &opts)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	return &instance{Limiter: ratelimit.New(store), store: store, log: log}
}

// fleet is some instances on fake time, whose primary is a store in memory.
type fleet struct {
	*testing.T
	primary   *redistest.Memory
	instances []*instance
}

func withFleet(t *testing.T, size int, test func(f *fleet)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fleet{T: t, primary: redistest.NewMemory(nil)}
		const offBeat = 500 * time.Microsecond // on fake time, a probe could otherwise share its instant with a loss and the charge before it
		time.Sleep(offBeat)
		for range size {
			f.instances = append(f.instances, f.join(fallback.Options{}, false))
		}
		f.meet(newLimit(ratelimit.TokenBucket, 1, time.Second), f.instances...)
		time.Sleep(time.Minute - 2*time.Second - offBeat)
		test(f)
	})
}

func (f *fleet) join(opts fallback.Options, down bool) *instance {
	link := &redistest.Link{Server: f.primary}
	link.Down.Store(down)
	in := newInstance(f.T, link, opts)
	in.link = link
	return in
}

// meet has instances use a limit's name, and gives them two seconds to count each other.
func (f *fleet) meet(l *ratelimit.Limit, instances ...*instance) {
	for _, in := range instances {
		_, err := in.Peek(f.Context(), l.For(""))
		require.NoError(f, err)
	}
	time.Sleep(2 * time.Second)
}

func (f *fleet) setDown(down bool) {
	for _, in := range f.instances {
		in.link.Down.Store(down)
	}
}

func (f *fleet) allow(in *instance, claims ...ratelimit.Claim) ratelimit.Decision {
	d, err := in.Allow(f.Context(), claims...)
	require.NoError(f, err)
	return d
}

// offer makes n calls, by each instance in turn, and counts those allowed.
func (f *fleet) offer(n int, c ratelimit.Claim) (allowed int) {
	for i := range n {
		if f.allow(f.instances[i%len(f.instances)], c).Allowed {
			allowed++
		}
	}
	return allowed
}

// used returns what the primary holds.
func (f *fleet) used(c ratelimit.Claim) int {
	d, err := ratelimit.New(f.primary).Peek(f.Context(), c)
	require.NoError(f, err)
	return int(c.Limit().Capacity() - d.Remaining)
}

func (f *fleet) restore() {
	f.setDown(false)
	time.Sleep(2 * time.Second)
	for _, in := range f.instances {
		require.False(f, in.store.Status().Degraded)
	}
}

func eachAlgorithm(t *testing.T, test func(*testing.T, ratelimit.Algorithm)) {
	for a := ratelimit.TokenBucket; a <= ratelimit.SlidingWindow; a++ {
		t.Run(a.String(), func(t *testing.T) { test(t, a) })
	}
}

func eachBurstingAlgorithm(t *testing.T, size int, test func(*fleet, ratelimit.Algorithm)) {
	for _, a := range []ratelimit.Algorithm{ratelimit.TokenBucket, ratelimit.FixedWindow, ratelimit.SlidingLog, ratelimit.SlidingWindow} {
		t.Run(a.String(), func(t *testing.T) { withFleet(t, size, func(f *fleet) { test(f, a) }) })
	}
}

func TestTheFleetKeepsToTheLimit(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, a ratelimit.Algorithm) {
		withFleet(t, 4, func(f *fleet) {
			c := newLimit(a, 100, time.Minute).For("k")
			for minute := range 7 {
				f.setDown(minute >= 2 && minute < 5)
				allowed := 0
				for range 600 {
					allowed += f.offer(8, c)
					time.Sleep(100 * time.Millisecond)
				}
				if minute > 0 { // the first has a bucket's burst
					assert.InDelta(f, 100, allowed, 4, "minute %d", minute)
				}
			}
		})
	})
}

func TestAnOutageStartsFromWhatWasKnownAndIsPaidFor(t *testing.T) {
	eachBurstingAlgorithm(t, 4, func(f *fleet, a ratelimit.Algorithm) {
		l := newLimit(a, 1000, 240*time.Hour)
		require.Equal(f, 1000, f.offer(1004, l.For("spent")))
		require.Equal(f, 600, f.offer(600, l.For("half")))
		f.offer(4, l.For("half").N(0))
		f.setDown(true)
		assert.Equal(f, 0, f.offer(100, l.For("spent")))
		assert.Equal(f, 400, f.offer(1000, l.For("half")))
		assert.Equal(f, 40, f.offer(40, l.For("new")))
		f.restore()
		assert.Equal(f, 1000, f.used(l.For("half")))
		assert.Equal(f, 40, f.used(l.For("new")))
	})
}

func TestUsageIsPaidAtItsOriginalTimes(t *testing.T) {
	for _, a := range []ratelimit.Algorithm{ratelimit.SlidingLog, ratelimit.SlidingWindow} {
		withFleet(t, 2, func(f *fleet) {
			c := newLimit(a, 100, time.Minute).For("k")
			f.setDown(true)
			for _, calls := range []int{2, 4, 8} { // at 0, 24 and 48 s
				f.offer(calls, c)
				time.Sleep(24 * time.Second)
			}
			f.restore()
			assert.Equal(f, 12, f.used(c))
			time.Sleep(10*time.Second - time.Microsecond)
			assert.Equal(f, 12, f.used(c))
			time.Sleep(time.Microsecond)
			assert.Equal(f, 8, f.used(c))
		})
	}
}

func TestManyKeysAndLongLogsArePaidThroughFlapping(t *testing.T) {
	withFleet(t, 1, func(f *fleet) {
		l := newLimit(ratelimit.SlidingLog, 5000, time.Hour)
		for i := range 2000 {
			f.setDown(i/70%4 != 3)
			f.offer(1, l.For(strconv.Itoa(i)))
			f.offer(1, l.For("long"))
			time.Sleep(7 * time.Millisecond)
		}
		f.restore()
		assert.Equal(f, 2000, f.used(l.For("long")))
		for i := range 2000 {
			require.Equal(f, 1, f.used(l.For(strconv.Itoa(i))))
		}
	})
}

func TestWhatMayHaveArrivedIsNotPaidAgain(t *testing.T) {
	eachBurstingAlgorithm(t, 1, func(f *fleet, a ratelimit.Algorithm) {
		c := newLimit(a, 100, 240*time.Hour).For("k")
		f.instances[0].link.Deaf.Store(true)
		assert.Equal(f, 10, f.offer(10, c))
		f.instances[0].link.Deaf.Store(false)
		f.restore()
		assert.Equal(f, 10, f.used(c))
	})
}

func TestTheOddFailureIsPaidWithoutAnOutage(t *testing.T) {
	withFleet(t, 1, func(f *fleet) {
		c := newLimit(ratelimit.TokenBucket, 100, 240*time.Hour).For("k")
		time.Sleep(time.Millisecond) // clear of a heartbeat
		f.setDown(true)
		assert.True(f, f.allow(f.instances[0], c).Degraded)
		f.restore()
		assert.Equal(f, 1, f.used(c))
		assert.Empty(f, f.instances[0].log.lines())
	})
}

func TestAnInstanceKeepsToItsShareWhileOthersPay(t *testing.T) {
	withFleet(t, 2, func(f *fleet) {
		c, early := newLimit(ratelimit.FixedWindow, 100, time.Hour).For("k"), f.instances[0]
		f.setDown(true)
		require.Equal(f, 100, f.offer(200, c))
		early.link.Down.Store(false)
		time.AfterFunc(500*time.Millisecond, func() { f.setDown(false) })
		for range 300 {
			require.False(f, f.allow(early, c).Allowed)
			time.Sleep(10 * time.Millisecond)
		}
		assert.False(f, f.allow(early, c).Degraded)
	})
}

func TestInstancesThatRecoverAtDifferentTimesAdmitNoMore(t *testing.T) {
	withFleet(t, 3, func(f *fleet) {
		c := newLimit(ratelimit.FixedWindow, 60, time.Second).For("k")
		f.setDown(true)
		for i, in := range f.instances {
			time.AfterFunc(time.Second+time.Duration(i)*300*time.Millisecond, func() { in.link.Down.Store(false) })
		}
		for second := range 5 {
			allowed := 0
			for range 50 {
				allowed += f.offer(3, c)
				time.Sleep(20 * time.Millisecond)
			}
			assert.Equal(f, 60, allowed, "second %d", second)
		}
	})
}

func TestSmallLimitsAndLargeCosts(t *testing.T) {
	eachBurstingAlgorithm(t, 4, func(f *fleet, a ratelimit.Algorithm) {
		f.setDown(true)
		assert.Equal(f, 4, f.offer(40, newLimit(a, 2, time.Hour).For("small")), "one each")
		c := newLimit(a, 100, time.Hour).For("large")
		assert.True(f, f.allow(f.instances[0], c.N(101)).Never)
		assert.True(f, f.allow(f.instances[0], c.N(26)).Allowed, "one call always fits")
		d := f.allow(f.instances[0], c.N(26))
		assert.True(f, !d.Allowed && !d.Never && d.RetryAfter > 0)
		d = f.allow(f.instances[1], c.N(20))
		assert.True(f, d.Allowed && d.Degraded)
		assert.EqualValues(f, 5, d.Remaining)
		assert.Same(f, c.Limit(), d.Limit)
	})
}

func TestWaitOutlastsAnOutageForACostAboveTheShare(t *testing.T) {
	for _, patience := range []time.Duration{time.Minute, math.MaxInt64} {
		eachBurstingAlgorithm(t, 4, func(f *fleet, a ratelimit.Algorithm) {
			c := newLimit(a, 100, time.Hour).For("k").N(30)
			f.setDown(true)
			require.True(f, f.allow(f.instances[0], c).Allowed)
			time.AfterFunc(3*time.Second, func() { f.setDown(false) })
			ctx, cancel := context.WithTimeout(f.Context(), patience)
			defer cancel()
			d, err := f.instances[0].Wait(ctx, c)
			require.NoError(f, err)
			assert.False(f, d.Degraded)
		})
	}
}

func TestRefundsGoToWhoeverCharged(t *testing.T) {
	eachBurstingAlgorithm(t, 2, func(f *fleet, a ratelimit.Algorithm) {
		in, c := f.instances[0], newLimit(a, 100, 240*time.Hour).For("k")
		shared := f.allow(in, c.N(20))
		f.setDown(true)
		f.offer(6, c.Limit().For("opens the breakers"))
		early, late := f.allow(in, c.N(10)), f.allow(in, c.N(5))
		require.NoError(f, in.Refund(f.Context(), early, c.N(7)))
		require.NoError(f, in.Refund(f.Context(), shared, c.N(20)))
		assert.EqualValues(f, 50-3-5, f.allow(in, c.N(0)).Remaining)
		f.restore()
		assert.Equal(f, 3+5, f.used(c))
		require.NoError(f, in.Refund(f.Context(), late, c.N(5)))
		assert.Equal(f, 3, f.used(c), "a refund follows its charge to the primary")
	})
}

func TestInstancesAreCountedByName(t *testing.T) {
	withFleet(t, 2, func(f *fleet) {
		ours := newLimit(ratelimit.FixedWindow, 120, time.Hour)
		theirs := ratelimit.MustLimit(ratelimit.Spec{Name: "theirs", Count: 1, Period: time.Second})
		f.meet(theirs, f.join(fallback.Options{}, false), f.join(fallback.Options{}, false), f.join(fallback.Options{}, false))
		count := func() int { return f.instances[0].store.Status().Instances }
		assert.Equal(f, 2, count())

		leaver, crasher := f.join(fallback.Options{}, false), f.join(fallback.Options{}, false)
		f.meet(ours, leaver, crasher)
		assert.Equal(f, 4, count())
		require.NoError(f, leaver.store.Close())
		time.Sleep(2 * time.Second)
		assert.Equal(f, 3, count())
		crasher.link.Down.Store(true)
		time.Sleep(3 * time.Second)
		assert.Equal(f, 2, count())
	})
}

func TestTheHeartbeatIsBounded(t *testing.T) {
	withFleet(t, 1, func(f *fleet) {
		for i := range 5000 {
			f.offer(1, ratelimit.MustLimit(ratelimit.Spec{Name: strconv.Itoa(i), Count: 1, Period: time.Second}).For(""))
		}
		opsInASecond := func() int64 {
			before := f.instances[0].link.Ops.Load()
			time.Sleep(time.Second)
			return f.instances[0].link.Ops.Load() - before
		}
		time.Sleep(time.Second + time.Millisecond)
		const probes = 2
		assert.EqualValues(f, 257*4+probes, opsInASecond())
		time.Sleep(11 * time.Minute)
		assert.EqualValues(f, 4+probes, opsInASecond())
	})
}

func TestInstancesCoversAStartInAnOutage(t *testing.T) {
	withFleet(t, 0, func(f *fleet) {
		f.instances = append(f.instances, f.join(fallback.Options{Instances: 5}, true))
		assert.Equal(f, 20, f.offer(100, newLimit(ratelimit.FixedWindow, 100, time.Hour).For("k")))
	})
}

func TestWindowsKeepThePrimarysEdges(t *testing.T) {
	withFleet(t, 0, func(f *fleet) {
		f.primary = redistest.NewMemory(&local.Options{Now: func() time.Time { return time.Now().Add(-20 * time.Second) }})
		in := f.join(fallback.Options{}, false)
		time.Sleep(time.Second)
		in.link.Down.Store(true)
		assert.Equal(f, 19*time.Second, f.allow(in, newLimit(ratelimit.FixedWindow, 1, time.Minute).For("k")).ResetAfter)
	})
}

func TestModes(t *testing.T) {
	withFleet(t, 0, func(f *fleet) {
		c := newLimit(ratelimit.FixedWindow, 5, time.Hour).For("k")
		open, closed := f.join(fallback.Options{Mode: fallback.AllowAll}, true), f.join(fallback.Options{Mode: fallback.DenyAll}, true)
		f.instances = []*instance{open, closed}
		for range 10 {
			d := f.allow(open, c)
			assert.True(f, d.Allowed && d.Degraded)
			d = f.allow(closed, c)
			assert.True(f, !d.Allowed && d.Degraded && d.Unavailable)
		}
		assert.True(f, f.allow(open, c.N(6)).Never)
		_, err := closed.Wait(f.Context(), c)
		require.ErrorIs(f, err, ratelimit.ErrUnavailable)
		_, err = closed.Charge(f.Context(), c.N(3))
		require.NoError(f, err)
		f.restore()
		assert.Equal(f, 3, f.used(c))
	})
}

func TestAnOutageIsLoggedOnceAndNotWaitedFor(t *testing.T) {
	withFleet(t, 1, func(f *fleet) {
		in, c := f.instances[0], newLimit(ratelimit.TokenBucket, 5, time.Hour).For("k")
		f.setDown(true)
		before := in.link.Ops.Load()
		f.offer(1000, c)
		assert.Less(f, in.link.Ops.Load()-before, int64(10))
		require.ErrorIs(f, in.Reset(f.Context(), c), ratelimit.ErrUnavailable)
		time.Sleep(time.Minute)
		status := in.store.Status()
		assert.True(f, status.Degraded)
		require.ErrorContains(f, status.Cause, "the link is down")
		assert.Equal(f, time.Minute, time.Since(status.Since))
		f.restore()
		require.Len(f, in.log.lines(), 2)
		assert.Contains(f, in.log.lines()[0], "the link is down")
		assert.Contains(f, in.log.lines()[1], "is back")
	})
}

func TestCloseSettlesWhatItCan(t *testing.T) {
	withFleet(t, 1, func(f *fleet) {
		c := newLimit(ratelimit.FixedWindow, 50, time.Hour).For("k")
		f.setDown(true)
		f.offer(10, c)
		f.setDown(false)
		require.NoError(f, f.instances[0].store.Close())
		assert.Equal(f, 10, f.used(c))
	})
}

func BenchmarkOpenBreaker(b *testing.B) {
	for a := ratelimit.TokenBucket; a <= ratelimit.SlidingWindow; a++ {
		b.Run(a.String(), func(b *testing.B) {
			link := new(redistest.Link)
			link.Down.Store(true)
			in, c := newInstance(b, link, fallback.Options{Instances: 4}), newLimit(a, 1e6, 10*time.Millisecond).For("k")
			for b.Loop() {
				if d, err := in.Allow(context.Background(), c); err != nil || !d.Degraded {
					b.Fatal(d, err)
				}
			}
		})
	}
}

func TestABeatThatWasNeverSentCountsNoInstanceTwice(t *testing.T) {
	withFleet(t, 2, func(f *fleet) {
		f.instances[0].link.Down.Store(true)
		time.Sleep(600 * time.Millisecond)
		f.instances[0].link.Down.Store(false)
		for range 40 {
			time.Sleep(100 * time.Millisecond)
			require.Equal(f, 2, f.instances[1].store.Status().Instances)
		}
	})
}

func TestAStoreOwesUntilItHasPaid(t *testing.T) {
	withFleet(t, 1, func(f *fleet) {
		in, l := f.instances[0], newLimit(ratelimit.FixedWindow, 10, 100*day)
		f.setDown(true)
		for i := range 5000 {
			f.allow(in, l.For(strconv.Itoa(i)))
		}
		in.link.RoundTrip.Store(int64(60 * time.Millisecond))
		for f.setDown(false); in.store.Status().Owes; {
			time.Sleep(10 * time.Millisecond)
		}
		assert.Equal(f, 1, f.used(l.For("4999")))
	})
}

func TestTheCallThatFindsALossIsHeldToWhatWasKnown(t *testing.T) {
	for range 200 { // the payer races the caller
		withFleet(t, 1, func(f *fleet) {
			c := newLimit(ratelimit.TokenBucket, 5, 100*day).For("k")
			require.Equal(f, 5, f.offer(5, c))
			time.Sleep(100 * time.Microsecond)
			f.primary.Empty()
			require.Zero(f, f.offer(50, c))
			time.Sleep(time.Second)
			require.Equal(f, 5, f.used(c))
		})
	}
}

// Calls that were held up are charged at the thaw, and then moved to their own time.
func TestCallsThatAFreezeHeldUpCountOnce(t *testing.T) {
	for range 200 { // the order at the thaw is the scheduler's
		withFleet(t, 1, func(f *fleet) {
			c := newLimit(ratelimit.SlidingLog, 5, time.Second).For("k")
			f.primary.Pause(1950 * time.Millisecond)
			var calls sync.WaitGroup
			for call := range 12 {
				calls.Go(func() { assert.True(f, f.allow(f.instances[0], c).Allowed, "call %d", call) })
				time.Sleep(300 * time.Millisecond)
			}
			calls.Wait()
		})
	}
}
