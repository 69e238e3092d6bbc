package ratelimit_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/local"
)

func newLimit(algorithm ratelimit.Algorithm, count int64, period time.Duration) *ratelimit.Limit {
	return ratelimit.MustLimit(ratelimit.Spec{Name: "test", Algorithm: algorithm, Count: count, Period: period})
}

func TestBadCallsAreInvalid(t *testing.T) {
	lim, c := ratelimit.New(local.New(nil)), newLimit(ratelimit.TokenBucket, 1, time.Hour).For("k")
	for name, claims := range map[string][]ratelimit.Claim{
		"none":          nil,
		"too many":      slices.Repeat([]ratelimit.Claim{c}, 65),
		"negative cost": {c.N(-1)},
		"zero claim":    {{}},
		"zero limit":    {new(ratelimit.Limit).For("k")},
	} {
		d, err := lim.Allow(t.Context(), claims...)
		require.ErrorIs(t, err, ratelimit.ErrInvalid, name)
		assert.False(t, d.Allowed)
		_, err = lim.Wait(t.Context(), claims...)
		require.ErrorIs(t, err, ratelimit.ErrInvalid, name)
		require.ErrorIs(t, lim.Do(t.Context(), []ratelimit.Op{{Claims: []ratelimit.Claim{c}}, {Claims: claims}}), ratelimit.ErrInvalid, name)
	}
	require.ErrorIs(t, lim.Do(t.Context(), []ratelimit.Op{{Verb: ratelimit.VerbRefund, Claims: []ratelimit.Claim{c}}}), ratelimit.ErrInvalid)
	d, _ := lim.Allow(t.Context(), c)
	assert.True(t, d.Allowed, "an invalid call charges nothing")
}

func TestStrictestIsDeniedThenLongestWaitThenFewestRemaining(t *testing.T) {
	ranked := []ratelimit.Decision{
		{Never: true, Remaining: 9},
		{RetryAfter: time.Hour, Remaining: 5},
		{RetryAfter: time.Second},
		{Allowed: true, Remaining: 1},
		{Allowed: true, Remaining: 2},
	}
	for i, want := range ranked {
		rest := slices.Clone(ranked[i:])
		assert.Equal(t, want, ratelimit.Strictest(rest))
		slices.Reverse(rest)
		assert.Equal(t, want, ratelimit.Strictest(rest))
	}
}

// waiter is a limiter in a synctest bubble, whose clock starts at the edge of a day.
type waiter struct {
	*ratelimit.Limiter
	t     *testing.T
	start time.Time
}

func withFakeTime(t *testing.T, test func(w waiter)) {
	synctest.Test(t, func(t *testing.T) { test(waiter{ratelimit.New(local.New(nil)), t, time.Now()}) })
}

// goesAt waits, and checks when it was let go.
func (w waiter) goesAt(want time.Duration, claims ...ratelimit.Claim) {
	d, err := w.Wait(w.t.Context(), claims...)
	assert.True(w.t, err == nil && d.Allowed, err)
	assert.Equal(w.t, want, time.Since(w.start))
}

func (w waiter) givesUpAfter(patience time.Duration, c ratelimit.Claim) {
	ctx, cancel := context.WithCancel(w.t.Context())
	time.AfterFunc(patience, cancel)
	d, err := w.Wait(ctx, c)
	assert.False(w.t, d.Allowed)
	assert.ErrorIs(w.t, err, context.Canceled)
}

func TestWaitersLeaveInOrder(t *testing.T) {
	withFakeTime(t, func(w waiter) {
		c := newLimit(ratelimit.LeakyBucket, 5, time.Second).For("k")
		for i := range time.Duration(5) {
			go w.goesAt(i*200*time.Millisecond, c)
			synctest.Wait()
		}
		_, err := w.Wait(w.t.Context(), c)
		require.ErrorIs(w.t, err, ratelimit.ErrLimited, "the queue is full")
		time.Sleep(time.Second)
	})
}

func TestWaitRetriesWindowsAndSeveralLimits(t *testing.T) {
	withFakeTime(t, func(w waiter) {
		window, bucket := newLimit(ratelimit.FixedWindow, 1, time.Minute).For("k"), newLimit(ratelimit.TokenBucket, 1, time.Hour).For("k")
		w.goesAt(0, window, bucket)
		w.goesAt(time.Minute, window)
		w.goesAt(time.Hour, window, bucket)
	})
}

func TestWaitFailsAtOnceAndUncharged(t *testing.T) {
	for _, algorithm := range []ratelimit.Algorithm{ratelimit.TokenBucket, ratelimit.SlidingLog} {
		withFakeTime(t, func(w waiter) {
			c := newLimit(algorithm, 1, time.Second).For("k")
			w.goesAt(0, c)
			ctx, cancel := context.WithTimeout(w.t.Context(), 999*time.Millisecond)
			defer cancel()
			_, err := w.Wait(ctx, c)
			require.ErrorIs(w.t, err, ratelimit.ErrLimited)
			_, err = w.Wait(ctx, c.N(2))
			require.ErrorIs(w.t, err, ratelimit.ErrTooLarge)
			assert.Zero(w.t, time.Since(w.start))
			w.goesAt(time.Second, c)
		})
	}
}

func TestACancelledWaiterGivesItsPlaceBack(t *testing.T) {
	withFakeTime(t, func(w waiter) {
		c := newLimit(ratelimit.TokenBucket, 1, time.Second).For("k")
		w.goesAt(0, c)
		w.givesUpAfter(100*time.Millisecond, c)
		time.Sleep(100 * time.Millisecond)
		w.goesAt(time.Second, c)
	})
}

func TestCancellingNeverLetsTwoLeaveTogether(t *testing.T) {
	withFakeTime(t, func(w waiter) {
		c := newLimit(ratelimit.TokenBucket, 1, time.Second).For("k")
		w.goesAt(0, c)
		go w.givesUpAfter(100*time.Millisecond, c)
		synctest.Wait()
		go w.goesAt(2*time.Second, c)
		time.Sleep(200 * time.Millisecond)
		w.goesAt(3*time.Second, c)
	})
}

func TestAWrappedFunctionFailsWhenDenied(t *testing.T) {
	c, calls := newLimit(ratelimit.TokenBucket, 1, time.Hour).For("k"), 0
	f := ratelimit.Wrap(ratelimit.New(local.New(nil)),
		func(claims []ratelimit.Claim) []ratelimit.Claim { return claims },
		func(context.Context, []ratelimit.Claim) (int, error) { calls++; return calls, nil }, nil)
	for _, step := range []struct {
		claims []ratelimit.Claim
		want   error
	}{{[]ratelimit.Claim{c}, nil}, {[]ratelimit.Claim{c}, ratelimit.ErrLimited}, {[]ratelimit.Claim{c.N(2)}, ratelimit.ErrTooLarge}, {nil, nil}} {
		_, err := f(t.Context(), step.claims)
		require.ErrorIs(t, err, step.want)
	}
	assert.Equal(t, 2, calls)
}
