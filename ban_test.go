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
