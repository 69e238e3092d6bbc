package storetest

import (
	"time"

	"github.com/ratelimit/ratelimit"
)

func slidingLog(count int64, period time.Duration) ratelimit.Claim {
	return newClaim(ratelimit.SlidingLog, count, period, 0)
}

var windowCases = []testCase{
	{claim: "only a fixed window doubles at its edge", run: func(w *world) {
		for algorithm, want := range map[ratelimit.Algorithm]int{ratelimit.FixedWindow: 200, ratelimit.SlidingLog: 100, ratelimit.SlidingWindow: 100} {
			c := newClaim(algorithm, 100, sec, 0)
			w.at(999 * ms)
			before := w.admitted(100, c)
			w.at(1001 * ms)
			w.Equal(want, before+w.admitted(100, c), algorithm)
		}
	}},
	{claim: "a log admits its count in any period", run: func(w *world) {
		w.Len(w.poll(slidingLog(10, time.Minute), 0, 59*sec, sec), 10)
	}},
	{claim: "calls in one instant all count", run: func(w *world) {
		c := slidingLog(5, sec)
		w.Equal(5, w.admitted(20, c))
		w.at(sec)
		w.Equal(5, w.admitted(20, c))
	}},
	{claim: "denials use no quota", run: func(w *world) {
		w.Equal(millis(0, 1000, 4000, 5000, 8000, 9000), w.poll(slidingLog(2, 4*sec), 0, 11*sec, sec))
	}},
	{claim: "a big log expires at once, and takes a big cost", run: func(w *world) {
		c := slidingLog(10_000, 2*time.Minute)
		w.fillLog(c, 8001)
		w.EqualValues(1999, w.peek(c).Remaining)
		w.Equal(2*time.Minute-ms, w.peek(c.N(9000)).RetryAfter)
		w.at(time.Hour)
		w.True(w.allow(c).Allowed)
		w.EqualValues(999, w.allow(c.N(9000)).Remaining)
	}},
	{claim: "deep in a log, a change counts for longer and never for less", run: func(w *world) {
		c := slidingLog(10_000, time.Minute)
		first := w.allow(c.N(5))
		w.fillLog(c, 1500)
		w.refund(first, c.N(5))
		w.asOf(10*µs, ratelimit.VerbBackfill, c.N(7))
		w.EqualValues(10_000-1507, w.peek(c).Remaining)
		w.at(time.Minute + 499*µs)
		w.EqualValues(10_000-1008, w.peek(c).Remaining)
		w.at(time.Minute + 500*µs)
		w.EqualValues(10_000-1000, w.peek(c).Remaining)
	}},
	{claim: "a refund comes out of the charge that it names", run: func(w *world) {
		for _, algorithm := range []ratelimit.Algorithm{ratelimit.SlidingLog, ratelimit.SlidingWindow} {
			c := newClaim(algorithm, 10, 10*sec, 0)
			w.at(0)
			w.allow(c.N(2))
			w.at(sec)
			middle := w.allow(c.N(3))
			w.at(2 * sec)
			w.allow(c.N(4))
			w.refund(middle, c.N(2))
			for i, remaining := range []int64{3, 5, 6, 10} {
				w.at(time.Duration(9+i) * sec)
				w.Equal(remaining, w.peek(c).Remaining, algorithm)
			}
		}
	}},
	{claim: "slots need not divide the period", run: func(w *world) {
		c := ratelimit.MustLimit(ratelimit.Spec{Name: "thirds", Algorithm: ratelimit.SlidingWindow, Count: 1, Period: sec, Slots: 3}).For("")
		w.at(333334 * µs)
		w.Equal(sec, w.allow(c).ResetAfter)
		w.at(sec + 333333*µs)
		w.Equal(µs, w.allow(c).RetryAfter)
	}},
}

// fillLog leaves n charges of 1, one in each microsecond from 1 to n, with the clock at the last.
func (w *world) fillLog(c ratelimit.Claim, n int) {
	w.at(time.Duration(n) * µs)
	var ops []ratelimit.Op
	for i := 1; i <= n; i++ {
		earlier := ratelimit.Decision{Receipt: ratelimit.Receipt{At: start.UnixMicro() + int64(i)}}
		ops = append(ops, ratelimit.Op{Verb: ratelimit.VerbBackfill, Claims: []ratelimit.Claim{c}, Decisions: []ratelimit.Decision{earlier}})
		if len(ops) == 100 || i == n {
			w.NoError(w.lim.Do(w.Context(), ops))
			ops = nil
		}
	}
}
