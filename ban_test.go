package ratelimit_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func banning(a ratelimit.Algorithm, count int64, period time.Duration) ratelimit.Claim {
	return ratelimit.MustLimit(ratelimit.Spec{Name: "login", Algorithm: a, Count: count, Period: period, Ban: time.Minute, MaxBan: time.Hour}).For("k")
}

func TestARequestThatWaitsIsBannedOnlyIfItIsDenied(t *testing.T) {
	for a := ratelimit.TokenBucket; a <= ratelimit.SlidingWindow; a++ {
		withFakeTime(t, func(w waiter) {
			c := banning(a, 1, time.Second)
			w.goesAt(0, c)
			_, err := w.Wait(w.t.Context(), c)
			require.Equal(w.t, a == ratelimit.LeakyBucket, err != nil, "only a full queue denies it")
			if err == nil {
				assert.Equal(w.t, time.Minute, w.admit(time.Millisecond, c).BannedFor, a)
			}
			assert.False(w.t, w.admit(time.Second, c).Allowed, a)
		})
	}
}

func TestALimitThatWouldOnlyDelayARequestDoesNotBanIt(t *testing.T) {
	for _, c := range []ratelimit.Claim{banning(ratelimit.SlidingLog, 1, time.Second), banning(ratelimit.LeakyBucket, 10, 10*time.Second)} {
		withFakeTime(t, func(w waiter) {
			spent, fast := named("spent", ratelimit.FixedWindow, 1, time.Hour).For(""), named("fast", ratelimit.LeakyBucket, 100, time.Second).For("")
			require.True(w.t, w.admit(5*time.Second, c, spent, fast).Allowed)
			denied := w.admit(5*time.Second, c, spent, fast)
			assert.False(w.t, denied.Allowed)
			assert.Zero(w.t, denied.Decisions[0].BannedFor)
		})
	}
}

func TestCostsInDifferentUnitsAreLoweredInProportion(t *testing.T) {
	withFakeTime(t, func(w waiter) {
		tokens, cents := named("tokens", ratelimit.SlidingLog, 10_000, time.Hour).For(""), named("cents", ratelimit.SlidingLog, 18, time.Hour).For("")
		shadow := named("shadow", ratelimit.SlidingLog, 1e6, time.Hour).For("")
		for _, want := range []int64{4000, 2000, 0} {
			ticket, err := w.Admit(w.t.Context(), ratelimit.Request{Claims: []ratelimit.Claim{tokens.N(4000), cents.N(12)}, Shadow: []ratelimit.Claim{shadow.N(8000)}, UpTo: true})
			require.NoError(w.t, err)
			assert.Equal(w.t, want, ticket.Granted)
		}
		assert.Equal(w.t, []int{6000, 18, 12_002}, []int{w.used(tokens), w.used(cents), w.used(shadow)})
	})
}

func TestTakingWhatFitsBansNobody(t *testing.T) {
	withFakeTime(t, func(w waiter) {
		c := banning(ratelimit.FixedWindow, 10, time.Hour).N(7)
		for _, want := range []int64{7, 3, 0} {
			granted, d, err := w.AllowUpTo(w.t.Context(), c)
			require.NoError(w.t, err)
			assert.Equal(w.t, want, granted)
			assert.Equal(w.t, want == 0, d.BannedFor > 0)
		}
	})
}

func TestSettlingResetsOnlyOnce(t *testing.T) {
	withFakeTime(t, func(w waiter) {
		c := banning(ratelimit.SlidingLog, 2, time.Hour)
		w.admit(0, c)
		success := w.admit(0, c)
		require.Positive(w.t, w.admit(0, c).BannedFor)
		for _, want := range []int{1, 2} {
			require.NoError(w.t, w.travel(success).SettleAndReset(w.t.Context(), nil, []ratelimit.Claim{c}))
			assert.EqualValues(w.t, want, w.admit(0, c).Used)
		}
	})
}

func TestATravellingTicketOnACalendarLastsADay(t *testing.T) {
	withFakeTime(t, func(w waiter) {
		zone := time.FixedZone("somewhere", -3600)
		c := ratelimit.MustLimit(ratelimit.Spec{Name: "m", Algorithm: ratelimit.FixedWindow, Count: 100, Calendar: ratelimit.Month, TimeZone: zone}).For("k")
		time.Sleep(2 * time.Hour)
		first, second := w.travel(w.admit(0, c.N(10))), w.travel(w.admit(0, c.N(10)))
		time.Sleep(23 * time.Hour)
		require.NoError(w.t, first.Cancel(w.t.Context()))
		time.Sleep(2 * time.Hour)
		require.ErrorIs(w.t, second.Cancel(w.t.Context()), ratelimit.ErrInvalid)
		assert.Equal(w.t, 10, w.used(c))
	})
}
