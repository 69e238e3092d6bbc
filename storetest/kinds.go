package storetest

import (
	"time"
	_ "time/tzdata" // the cases must not depend on the machine's zones

	"github.com/ratelimit/ratelimit"
)

func (w *world) calendar(period ratelimit.Calendar, zone, starts string) ratelimit.Claim {
	spec := ratelimit.Spec{Name: "test", Algorithm: ratelimit.FixedWindow, Count: 3, Calendar: period}
	var err error
	spec.TimeZone, err = ratelimit.LoadZone(zone)
	w.NoError(err)
	if starts != "" {
		spec.Starts, err = time.Parse(time.DateOnly, starts)
		w.NoError(err)
	}
	return ratelimit.MustLimit(spec).For("key")
}

// on sets the clock to a time in RFC 3339, and some more.
func (w *world) on(text string, more time.Duration) {
	t, err := time.Parse(time.RFC3339, text)
	w.NoError(err)
	w.at(t.Sub(start) + more)
}

// endsAt checks that a quota spent at the start of a window lasts to its end, and no longer.
func (w *world) endsAt(c ratelimit.Claim, edges ...string) {
	w.Helper()
	for i, edge := range edges {
		if i > 0 {
			w.on(edge, -µs)
			w.Equal(µs, w.allow(c).RetryAfter, edge)
		}
		w.on(edge, 0)
		w.Equal(3, w.admitted(5, c), edge)
	}
}

var calendarCases = []testCase{
	{claim: "a day has 23 or 25 hours when the clocks change", run: func(w *world) {
		c := w.calendar(ratelimit.Day, "Europe/Berlin", "")
		w.endsAt(c, "2028-03-25T23:00:00Z", "2028-03-26T22:00:00Z", "2028-03-27T22:00:00Z")
		w.endsAt(c, "2028-10-28T22:00:00Z", "2028-10-29T23:00:00Z", "2028-10-30T23:00:00Z")
	}},
	{claim: "a day begins once, even if midnight comes twice or never", run: func(w *world) {
		c := w.calendar(ratelimit.Day, "America/Havana", "")
		w.endsAt(c, "2028-03-11T05:00:00Z", "2028-03-12T05:00:00Z", "2028-03-13T04:00:00Z")
		w.endsAt(c, "2028-11-04T04:00:00Z", "2028-11-05T04:00:00Z", "2028-11-06T05:00:00Z")
	}},
	{claim: "a billing day of the 31st is a shorter month's last", run: func(w *world) {
		c := w.calendar(ratelimit.Month, "UTC", "2026-08-31")
		w.endsAt(c, "2028-01-31T00:00:00Z", "2028-02-29T00:00:00Z", "2028-03-31T00:00:00Z", "2028-04-30T00:00:00Z")
		w.endsAt(c, "2029-01-31T00:00:00Z", "2029-02-28T00:00:00Z", "2029-03-31T00:00:00Z")
	}},
	{claim: "a year from 29 February, and a week from Monday", run: func(w *world) {
		w.endsAt(w.calendar(ratelimit.Week, "Asia/Kathmandu", ""), "2028-01-02T18:15:00Z", "2028-01-09T18:15:00Z")
		w.endsAt(w.calendar(ratelimit.Year, "UTC", "2024-02-29"), "2031-02-28T00:00:00Z", "2032-02-29T00:00:00Z", "2033-02-28T00:00:00Z")
	}},
	{claim: "a change of zone waits for the window to end", run: func(w *world) {
		berlin, tokyo := w.calendar(ratelimit.Day, "Europe/Berlin", ""), w.calendar(ratelimit.Day, "Asia/Tokyo", "")
		w.on("2028-01-10T12:00:00Z", 0)
		first := w.allow(berlin.N(3))
		w.on("2028-01-10T16:00:00Z", 0)
		w.Equal(7*time.Hour, w.allow(tokyo).RetryAfter)
		w.refund(first, tokyo)
		w.Equal(1, w.admitted(3, tokyo))
		w.on("2028-01-10T23:00:00Z", 0)
		w.Equal(16*time.Hour, w.allow(tokyo).ResetAfter)
	}},
}

func (w *world) banning(count int64, period, maxBan time.Duration) ratelimit.Claim {
	return ratelimit.MustLimit(ratelimit.Spec{Name: "login", Algorithm: w.algorithm, Count: count, Period: period, Ban: time.Minute, MaxBan: maxBan}).For("key")
}

var banCases = []testCase{
	{claim: "bans double up to the longest, and are then forgotten", leakyToo: true, run: func(w *world) {
		c, now := w.banning(1, sec, 5*time.Minute), time.Duration(0)
		for _, step := range [][2]time.Duration{{1, 0}, {2, 0}, {4, 5*time.Minute - µs}, {5, 0}, {5, 5 * time.Minute}, {1, 0}} {
			length, calm := step[0]*time.Minute, step[1]
			w.at(now)
			w.True(w.allow(c).Allowed)
			w.Zero(w.peek(c).BannedFor, "a look bans nobody")
			d := w.allow(c)
			w.Equal([]time.Duration{length, length}, []time.Duration{d.BannedFor, d.RetryAfter})
			w.at(now + length - µs)
			w.Equal(µs, w.allow(c).BannedFor, "a call during a ban does not extend it")
			w.Zero(w.peek(c).Used, "nor is it charged")
			now += length + calm
		}
	}},
	{claim: "many guesses at once get the count and one ban", run: func(w *world) {
		c := w.banning(5, 15*time.Minute, time.Hour)
		w.Equal(5, w.admitted(200, c))
		w.Equal(time.Minute, w.peek(c).BannedFor)
		w.NoError(w.lim.Reset(w.Context(), c))
		w.Equal(5, w.admitted(6, c))
		w.Equal(time.Minute, w.peek(c).BannedFor, "a reset forgets earlier bans")
	}},
	{claim: "only the limit that denies bans, and a ban denies the whole call", run: func(w *world) {
		c, other := w.banning(2, sec, 0), w.limit("other", 1, time.Hour).For("another key")
		w.Equal(1, w.admitted(3, c, other))
		w.True(w.allow(c.N(3)).Never)
		w.Zero(w.peek(c).BannedFor)
		w.NoError(w.lim.Reset(w.Context(), other))
		w.Equal(time.Minute, w.allow(other, c.N(2)).BannedFor)
		w.at(30 * sec)
		w.False(w.allow(other, c).Allowed)
		w.Zero(w.peek(other).Used)
	}},
}

var banRecordCases = []testCase{
	{claim: "a fallback can lift a ban, and put one back", run: func(w *world) {
		c := w.banning(1, sec, time.Hour)
		record := c.Under(c.Limit().BanRecord())
		w.asOf(-30*sec, ratelimit.VerbRaise, record.N(60_000))
		w.Equal(30*sec, w.peek(c).BannedFor)
		w.at(30 * sec)
		second := w.charge(record)
		w.Equal(2*time.Minute, w.peek(c).BannedFor)
		w.at(31 * sec)
		w.refund(second, record)
		w.Equal(1, w.admitted(2, c))
		w.Equal(2*time.Minute, w.peek(c).BannedFor)
	}},
}

func slots(count int64) ratelimit.Claim { return newClaim(ratelimit.Concurrency, count, 30*sec, 0) }

func (w *world) renews(d ratelimit.Decision, c ratelimit.Claim) bool {
	return w.revisit(ratelimit.VerbRenew, d, c).Receipt.Cost > 0
}

var slotCases = []testCase{
	{claim: "a slot is freed once, by its holder", run: func(w *world) {
		c := slots(5)
		first := w.allow(c.N(2))
		w.Equal(3, w.admitted(10, c))
		w.Equal(sec, w.allow(c).RetryAfter)
		for range 2 {
			w.refund(first, c)
			w.EqualValues(2, w.peek(c).Remaining)
		}
		w.False(w.renews(first, c))
		w.Equal(2, w.admitted(10, c))
	}},
	{claim: "a slot outlives its last renewal by a period", run: func(w *world) {
		c := slots(2)
		renewed, crashed := w.allow(c), w.allow(c)
		w.at(20 * sec)
		w.True(w.renews(renewed, c))
		w.at(30*sec - µs)
		w.False(w.allow(c).Allowed)
		w.at(30 * sec)
		w.False(w.renews(crashed, c))
		w.EqualValues(1, w.peek(c).Used)
		w.at(50 * sec)
		w.Equal(2, w.admitted(3, c))
	}},
	{claim: "a holder that is raised twice counts once", run: func(w *world) {
		c, holder := slots(50), ratelimit.Decision{Receipt: ratelimit.Receipt{Holder: 7, Cost: 4, At: start.UnixMicro()}}
		w.at(10 * sec)
		w.Equal(20, w.admitted(20, c))
		for range 2 {
			w.EqualValues(24, w.revisit(ratelimit.VerbRaise, holder, c).Used)
		}
		w.at(30 * sec)
		w.EqualValues(20, w.peek(c).Used)
	}},
	{claim: "slots are taken with other limits, or not at all", run: func(w *world) {
		c, rate := slots(3), w.limit("rate", 2, time.Hour).For("key")
		w.Equal(2, w.admitted(5, c, rate))
		w.EqualValues(2, w.peek(c).Used)
		w.NoError(w.lim.Reset(w.Context(), c, rate))
		w.allow(c.N(3))
		w.Zero(w.admitted(1, rate, c))
		w.Zero(w.peek(rate).Used)
	}},
}
