package storetest

import (
	"context"
	"math"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
)

// commonCases run once for each algorithm.
var commonCases = []testCase{
	{claim: "as much as fits under every limit is granted", run: func(w *world) {
		loose, tight, calls := w.limit("loose", 400, time.Hour).For("k"), w.limit("tight", 300, time.Hour).For("k"), w.limit("calls", 9, time.Hour).For("k")
		w.allow(tight.N(30))
		for _, want := range []int64{200, 70, 0} {
			granted, d, err := w.lim.AllowUpTo(w.Context(), loose.N(200), tight.N(200), calls)
			w.NoError(err)
			w.Equal(want, granted)
			w.Equal(want > 0, d.Allowed)
		}
		w.Equal([]int64{270, 300, 2}, []int64{w.peek(loose).Used, w.peek(tight).Used, w.peek(calls).Used})
		granted, d, err := w.lim.AllowUpTo(w.Context(), tight.N(5000))
		w.NoError(err)
		w.Zero(granted)
		w.Equal(w.peek(tight).RetryAfter, d.RetryAfter, "it waits for one unit")
	}},
	{claim: "RetryAfter is exact", leakyToo: true, run: func(w *world) {
		c := w.limit("a", 7, 3*sec).For("k").N(7)
		w.at(1234567 * µs)
		w.True(w.allow(c).Allowed)
		d := w.allow(c.N(3))
		w.False(d.Allowed)
		w.at(1234567*µs + d.RetryAfter - µs)
		w.False(w.allow(c.N(3)).Allowed)
		w.at(1234567*µs + d.RetryAfter)
		w.True(w.allow(c.N(3)).Allowed)
	}},
	{claim: "ResetAfter is exact", leakyToo: true, run: func(w *world) {
		c := w.limit("a", 7, 3*sec).For("k")
		w.at(1234567 * µs)
		d := w.allow(c.N(2))
		w.at(1234567*µs + d.ResetAfter - µs)
		w.Less(w.peek(c).Remaining, int64(7))
		w.at(1234567*µs + d.ResetAfter)
		w.EqualValues(7, w.peek(c).Remaining)
	}},
	{claim: "an oversized cost is never admitted", run: func(w *world) {
		c := w.limit("a", 10, time.Minute).For("k")
		for _, step := range []struct {
			cost           int64
			allowed, never bool
		}{{11, false, true}, {5, true, false}, {100, false, true}, {math.MaxInt64, false, true}, {5, true, false}, {1, false, false}} {
			d := w.allow(c.N(step.cost))
			w.Equal(step.allowed, d.Allowed, step)
			w.Equal(step.never, d.Never, step)
			w.Equal(!d.Allowed && !d.Never, d.RetryAfter > 0, step)
		}
	}},
	{claim: "a cost of 0 passes unless usage exceeds the capacity", leakyToo: true, run: func(w *world) {
		c := w.limit("a", 5, time.Minute).For("k")
		w.allow(c.N(5))
		w.True(w.allow(c.N(0)).Allowed)
		w.charge(c)
		w.False(w.allow(c.N(0)).Allowed)
	}},
	{claim: "a Count of 0 blocks, and leaves usage alone", leakyToo: true, run: func(w *world) {
		open, blocked := w.limit("a", 5, time.Minute).For("k"), w.limit("a", 0, time.Minute).For("k")
		other := w.limit("b", 5, time.Minute).For("k")
		w.allow(open.N(2))
		for _, d := range []ratelimit.Decision{w.allow(blocked), w.allow(blocked.N(0)), w.charge(blocked), w.allow(other, blocked)} {
			w.False(d.Allowed)
			w.True(d.Never)
			w.Zero(d.Remaining)
		}
		w.EqualValues(3, w.peek(open).Remaining)
		w.EqualValues(5, w.peek(other).Remaining)
	}},
	{claim: "large limits do not shrink", leakyToo: true, run: func(w *world) {
		if w.algorithm == ratelimit.SlidingLog {
			w.EqualValues(999_995, w.allow(w.limit("a", 1e6, 366*day).For("k").N(5)).Remaining)
			return
		}
		w.EqualValues(int64(25e9), w.allow(w.limit("a", 30e9, 30*day).For("k").N(5e9)).Remaining)
		w.EqualValues(int64(1e12-1), w.allow(w.limit("b", 1e12, 366*day).For("k")).Remaining)
	}},
	{claim: "one limit's denial drains no other", run: func(w *world) {
		user, group := w.limit("user", 3, time.Minute), w.limit("group", 10, time.Minute)
		for range 5 {
			w.allow(user.For("a"), group.For("first"))
			w.allow(group.For("second"), user.For("b"))
		}
		w.EqualValues(7, w.peek(group.For("first")).Remaining)
		w.EqualValues(7, w.peek(group.For("second")).Remaining)
		w.Same(user, w.allow(group.For("first"), user.For("a")).Limit)
	}},
	{claim: "each claim gets its own decision", run: func(w *world) {
		roomy, tight := w.limit("roomy", 10, time.Minute).For("a"), w.limit("tight", 1, time.Minute).For("b")
		w.allow(tight)
		ops := []ratelimit.Op{{Claims: []ratelimit.Claim{roomy, tight}}, {Claims: []ratelimit.Claim{roomy.Limit().For("c")}}}
		w.NoError(w.lim.Do(w.Context(), ops))
		w.True(ops[0].Decisions[0].Allowed)
		w.EqualValues(10, ops[0].Decisions[0].Remaining)
		w.Zero(ops[0].Decisions[0].Receipt.Cost)
		w.False(ops[0].Decisions[1].Allowed)
		w.EqualValues(9, ops[1].Decisions[0].Remaining)
	}},
	{claim: "claims on one state add up", run: func(w *world) {
		c := w.limit("a", 5, time.Minute).For("k")
		w.True(w.allow(c.N(3), c.N(3)).Never)
		w.EqualValues(1, w.allow(c.N(3), c).Remaining)
		w.Equal(0, w.admitted(1, c, c))
	}},
	{claim: "a call takes 64 claims", leakyToo: true, run: func(w *world) {
		var claims []ratelimit.Claim
		for i := range ratelimit.MaxClaims {
			claims = append(claims, w.limit("a", 1, time.Minute).For(strconv.Itoa(i)))
		}
		d := w.allow(claims...)
		w.True(d.Allowed)
		w.False(w.peek(claims[40]).Allowed)
		w.refund(d, claims...)
		w.True(w.allow(claims...).Allowed)
	}},
	{claim: "a late refund creates no quota", run: func(w *world) {
		c := w.limit("a", 5, time.Minute).For("k")
		w.at(59 * sec)
		d := w.allow(c)
		w.at(59*sec + d.ResetAfter + sec)
		w.allow(c)
		w.refund(d, c)
		w.Equal(4, w.admitted(10, c))
	}},
	{claim: "a refund returns at most what was charged", run: func(w *world) {
		a, b, other := w.limit("a", 10, time.Minute).For("k"), w.limit("b", 10, time.Minute).For("j"), w.limit("a", 10, time.Minute).For("j")
		w.allow(a.N(3), b.N(3), other.N(3))
		w.refund(w.allow(a.N(2), b.N(5)), a.N(9), b.N(1), other)
		w.refund(w.allow(a.N(8)), a.N(8))
		w.refund(w.peek(a), a)
		w.EqualValues(7, w.peek(a).Remaining)
		w.EqualValues(3, w.peek(b).Remaining)
		w.EqualValues(7, w.peek(other).Remaining)
	}},
	{claim: "usage reported afterwards counts", run: func(w *world) {
		c := w.limit("a", 100, time.Minute).For("k")
		w.True(w.charge(c.N(90)).Allowed)
		w.False(w.charge(c.N(50)).Allowed)
		w.False(w.allow(c).Allowed)
		w.NoError(w.lim.Credit(w.Context(), c.N(41)))
		w.Equal(1, w.admitted(5, c))
	}},
	{claim: "usage saturates", leakyToo: true, run: func(w *world) {
		c := w.limit("a", 100, time.Minute).For("k")
		w.charge(c.N(math.MaxInt64))
		w.charge(c.N(math.MaxInt64))
		w.NoError(w.lim.Credit(w.Context(), c.N(ratelimit.MaxUsage-1)))
		w.EqualValues(99, w.peek(c).Remaining)
	}},
	{claim: "Credit stops at 0, and Reset goes there", run: func(w *world) {
		c := w.limit("a", 5, time.Minute).For("k")
		w.allow(c.N(2))
		w.NoError(w.lim.Credit(w.Context(), c.N(100)))
		w.Equal(5, w.admitted(9, c))
		w.NoError(w.lim.Reset(w.Context(), c))
		w.Equal(5, w.admitted(9, c))
	}},
	{claim: "a backfilled charge counts from its own time", leakyToo: true, run: func(w *world) {
		c := w.limit("a", 10, 10*sec).For("k")
		w.at(4 * sec)
		w.asOf(-time.Hour, ratelimit.VerbBackfill, c.N(10))
		w.asOf(0, ratelimit.VerbBackfill, c.N(10))
		w.Equal(6*sec, w.peek(c).ResetAfter)
	}},
	{claim: "restoring stops at the capacity", leakyToo: true, run: func(w *world) {
		c := w.limit("a", 10, time.Minute).For("k")
		w.EqualValues(7, w.asOf(0, ratelimit.VerbRestore, c.N(7)).Receipt.Cost)
		d := w.asOf(0, ratelimit.VerbRestore, c.N(7))
		w.EqualValues(3, d.Receipt.Cost)
		w.EqualValues(10, d.Used)
	}},
	{claim: "raising twice is raising once, and never lowers", leakyToo: true, run: func(w *world) {
		c := w.limit("a", 10, time.Minute).For("k")
		w.charge(c.N(2))
		for _, target := range []int64{12, 12, 5} {
			w.EqualValues(12, w.asOf(0, ratelimit.VerbRaise, c.N(target)).Used)
		}
	}},
	{claim: "a marked refund happens once", run: func(w *world) {
		c, mark := w.limit("a", 10, time.Minute).For("k"), w.limit("mark", 1, time.Minute).For("k")
		d := w.allow(c.N(9))
		for _, first := range []bool{true, false} {
			ops := []ratelimit.Op{{Verb: ratelimit.VerbRefund, Once: true, Claims: []ratelimit.Claim{mark, c.N(2)}, Decisions: []ratelimit.Decision{{}, d}}}
			w.NoError(w.lim.Do(w.Context(), ops))
			w.Equal(first, ops[0].Decisions[0].Allowed)
			w.EqualValues(7, ops[0].Decisions[1].Used)
		}
	}},
	{claim: "two decisions tell what was charged between them", leakyToo: true, run: func(w *world) {
		c := w.limit("a", 100, time.Minute).For("k")
		read := func(at time.Duration, cost int64) algo.Reading {
			w.at(at)
			return algo.ReadingOf(new(w.charge(c.N(cost))))
		}
		first, second := read(sec, 30), read(2*sec, 1)
		read(3*sec, 7)
		third := read(10*sec, 1)
		for others, pair := range map[float64][2]algo.Reading{0: {first, second}, 7: {second, third}} {
			least, most := algo.Of(c.Limit()).Between(c.Limit(), pair[0], pair[1])
			w.InDelta(others, least, 0.001)
			w.InDelta(others, most, 0.001)
		}
		if w.algorithm.IsBucket() {
			w.Equal(second.At+sec.Microseconds(), third.Trace)
		}
	}},
	{claim: "a busy key is counted exactly", run: func(w *world) {
		c := w.limit("a", 3000, sec).For("k")
		for i := range int64(1000) {
			d := w.allow(c.N(3))
			w.True(d.Allowed, i)
			if i%300 == 0 {
				w.Equal(3000-3*(i+1), w.peek(c).Remaining)
			}
		}
		w.False(w.allow(c).Allowed)
	}},
	{claim: "a new Count applies at once, to what was used", run: func(w *world) {
		w.Equal(10, w.admitted(50, w.limit("a", 10, time.Hour).For("k")))
		w.Equal(10, w.admitted(50, w.limit("a", 20, time.Hour).For("k")))
		d := w.allow(w.limit("a", 5, time.Hour).For("k"))
		w.False(d.Allowed)
		w.Zero(d.Remaining)
	}},
	{claim: "no two identities collide", leakyToo: true, run: func(w *world) {
		long := strings.Repeat("x", 100_000)
		claims := []ratelimit.Claim{w.limit("a:b", 1, time.Hour).For("c"), w.limit("a", 1, time.Minute).For(""), w.limit(long, 1, time.Hour).For("")}
		for _, key := range []string{"b:c", "", "{}", "}x", "{a}b", "a", "A", " a", "#", "\x00", "\xff\r\n", long, long + "y", w.limit("a", 1, time.Hour).For(long).Key()} {
			claims = append(claims, w.limit("a", 1, time.Hour).For(key))
		}
		for _, want := range []bool{true, false} {
			for i, c := range claims {
				w.Equal(want, w.allow(c).Allowed, "claim %d", i)
			}
		}
	}},
	{claim: "a clock that steps back mints nothing and locks nobody out", leakyToo: true, run: func(w *world) {
		c := w.limit("a", 10, sec).For("k")
		w.allow(c.N(10))
		w.at(-time.Hour)
		w.False(w.allow(c).Allowed)
		w.at(-time.Hour + sec)
		w.True(w.allow(c).Allowed)
	}},
	{claim: "a hot key admits exactly its count", run: func(w *world) {
		c := w.limit("a", 100, time.Hour).For("k")
		var allowed atomic.Int64
		var callers sync.WaitGroup
		for range 500 {
			callers.Go(func() {
				if d, err := w.lim.Allow(w.Context(), c); assert.NoError(w.T, err) && d.Allowed {
					allowed.Add(1)
				}
			})
		}
		callers.Wait()
		w.EqualValues(100, allowed.Load())
	}},
	{claim: "a cancelled call charges nothing", leakyToo: true, run: func(w *world) {
		c := w.limit("a", 1, time.Hour).For("k")
		ctx, cancel := context.WithCancel(w.Context())
		cancel()
		_, err := w.lim.Allow(ctx, c)
		w.ErrorIs(err, context.Canceled)
		w.True(w.allow(c).Allowed)
	}},
}
