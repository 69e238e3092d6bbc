package storetest

import (
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit"
)

func tokenBucket(count int64, period time.Duration, burst int64) ratelimit.Claim {
	return newClaim(ratelimit.TokenBucket, count, period, burst)
}

func leakyBucket(count int64, period time.Duration, burst int64) ratelimit.Claim {
	return newClaim(ratelimit.LeakyBucket, count, period, burst)
}

var bucketCases = []testCase{
	{claim: "rates are not rounded to milliseconds", run: func(w *world) {
		w.Len(w.poll(tokenBucket(1500, sec, 2), 0, 20*ms, 100*µs), 2+30)
	}},
	{claim: "parts of tokens are kept", run: func(w *world) {
		c := tokenBucket(1, sec, 2)
		w.True(w.allow(c.N(2)).Allowed)
		w.Equal(millis(1200, 2400, 3000, 4200, 5400, 6000), w.poll(c, 600*ms, 6*sec, 600*ms))
	}},
	{claim: "a rate that does not divide its period is exact", run: func(w *world) {
		random := rand.New(rand.NewPCG(1, 2))
		for i := range 10 {
			w.at(time.Duration(random.Int64N(int64(day))))
			c := tokenBucket(3, sec, 0).Limit().For(strconv.Itoa(i))
			for remaining := int64(2); remaining >= 0; remaining-- {
				d := w.allow(c)
				w.True(d.Allowed)
				w.Equal(remaining, d.Remaining)
			}
			w.Equal(333334*µs, w.allow(c).RetryAfter)
		}
	}},
	{claim: "a long idle does not overflow", run: func(w *world) {
		c := tokenBucket(1_000_000, sec, 10)
		w.Equal(10, w.admitted(20, c))
		w.at(3650 * day)
		w.Equal(10, w.admitted(100, c))
	}},
	{claim: "a fresh bucket gives its burst and its rate", run: func(w *world) {
		c, total := tokenBucket(10, time.Minute, 0), 0
		for now := time.Duration(0); now < time.Minute; now += 2 * sec {
			w.at(now)
			total += w.admitted(11, c)
		}
		w.Equal(19, total)
	}},
	{claim: "a token bucket lends", run: func(w *world) {
		c := tokenBucket(10, sec, 2)
		for _, delay := range millis(0, 0, 100, 200) {
			d := w.reserve(250*ms, c)
			w.True(d.Allowed)
			w.Equal(delay, d.Delay)
		}
		d := w.reserve(250*ms, c)
		w.False(d.Allowed)
		w.Equal(50*ms, d.RetryAfter)
	}},
	{claim: "only a lone bucket books ahead", run: func(w *world) {
		c := tokenBucket(1, sec, 0)
		w.allow(c)
		w.False(w.reserve(time.Hour, c, c.Limit().For("other")).Allowed)
		w.Equal(sec, w.reserve(time.Hour, c).Delay)
	}},
	{claim: "time before a change of rate drains at the old rate", run: func(w *world) {
		w.allow(tokenBucket(1, sec, 100).N(100))
		w.at(10 * sec)
		faster := tokenBucket(10, sec, 100)
		w.EqualValues(10, w.allow(faster.N(50)).Remaining)
		w.at(11 * sec)
		w.EqualValues(20, w.peek(faster).Remaining)
	}},
	{claim: "peeking under another rate changes nothing", run: func(w *world) {
		c := tokenBucket(10, time.Hour, 0)
		w.allow(c.N(10))
		w.EqualValues(990, w.peek(tokenBucket(1000, time.Hour, 0)).Remaining)
		w.at(36 * sec)
		w.Equal(324*sec, w.allow(c).RetryAfter)
	}},
	{claim: "usage from a larger plan drains at that plan's rate", run: func(w *world) {
		small, raised := tokenBucket(1000, day, 0), tokenBucket(50_000, day, 0)
		w.allow(raised.N(30_000))
		d := w.allow(small)
		w.EqualValues(30_000, d.Used)
		w.Equal(29_001*day/50_000, d.RetryAfter)
		w.at(d.RetryAfter)
		w.Equal(1, w.admitted(5, small))
		w.Equal(day/1000, w.allow(small).RetryAfter)
	}},
	{claim: "a charge takes up a lower rate if it fits, whatever stands beside it", run: func(w *world) {
		fast, slow := tokenBucket(100, sec, 100), tokenBucket(10, sec, 100)
		blocked, overdrawn := w.limit("blocked", 0, sec).For(slow.Key()), w.limit("small", 1, sec).For("other").N(2)
		for _, beside := range []ratelimit.Claim{blocked, overdrawn} {
			for cost, drains := range map[int64]time.Duration{10: 5 * sec, 70: 1100 * time.Millisecond} {
				w.NoError(w.lim.Reset(w.Context(), fast))
				w.allow(fast.N(40))
				_, err := w.lim.Charge(w.Context(), slow.N(cost), beside)
				w.NoError(err)
				w.Equal(drains, w.peek(slow).ResetAfter)
			}
		}
	}},
	{claim: "a refund does not bring an old rate back", run: func(w *world) {
		fast, slow := tokenBucket(100, sec, 100), tokenBucket(1, sec, 100)
		d := w.allow(fast.N(99))
		w.allow(slow)
		w.refund(d, fast.N(10))
		w.at(sec)
		w.EqualValues(11, w.peek(slow).Remaining)
	}},
	{claim: "a bucket drains its oldest charges first", run: func(w *world) {
		c := tokenBucket(1, sec, 10)
		first, second := w.allow(c.N(4)), w.allow(c.N(4))
		w.at(3 * sec)
		w.refund(first, c.N(4))
		w.EqualValues(6, w.peek(c).Remaining)
		w.refund(second, c.N(4))
		w.EqualValues(10, w.peek(c).Remaining)
	}},
	{claim: "durations saturate at 100 years", run: func(w *world) {
		d := w.charge(tokenBucket(1, 366*day, 0).N(1e12))
		w.Equal(36500*day, d.ResetAfter)
	}},
	{claim: "a leaky bucket drains however fast it is polled", run: func(w *world) {
		w.Equal(millis(0, 100, 200, 300, 400, 500, 600, 700, 800, 900), w.poll(leakyBucket(10, sec, 0), 0, 990*ms, 10*ms))
	}},
	{claim: "a leaky bucket lets no burst out", run: func(w *world) {
		c := leakyBucket(10, sec, 5)
		for _, delay := range millis(0, 100, 200, 300, 400) {
			d := w.reserve(time.Hour, c)
			w.True(d.Allowed)
			w.Equal(delay, d.Delay)
		}
		d := w.reserve(time.Hour, c)
		w.False(d.Allowed)
		w.Equal(100*ms, d.RetryAfter)
	}},
	{claim: "only the last place in a queue can be cancelled", run: func(w *world) {
		c := leakyBucket(10, sec, 0)
		w.allow(c)
		middle, last := w.reserve(sec, c), w.reserve(sec, c)
		w.at(30 * ms)
		w.revisit(ratelimit.VerbCancel, middle, c)
		w.revisit(ratelimit.VerbCancel, last, c)
		w.Equal(170*ms, w.reserve(sec, c).Delay)
	}},
}
