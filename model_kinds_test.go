package ratelimit_test

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"time"

	"github.com/ratelimit/ratelimit"
)

// calendarStep numbers the period that holds t, from the date on the wall alone.
func (c modelClaim) calendarStep(t int64) int64 {
	year, month, day := time.UnixMicro(t).In(cmp.Or(c.spec.TimeZone, time.UTC)).Date()
	days, starts := time.Date(year, month, day, 0, 0, 0, 0, time.UTC).Unix()/86400, c.spec.Starts
	if starts.IsZero() {
		starts = time.Date(1900, time.January, 1, 0, 0, 0, 0, time.UTC) // a Monday
	}
	months := int64(year*12 + int(month) - 1)
	if lastDay := time.Date(year, month+1, 0, 0, 0, 0, 0, time.UTC).Day(); day < min(starts.Day(), lastDay) {
		months--
	}
	switch c.spec.Calendar {
	case ratelimit.Day:
		return days
	case ratelimit.Week:
		return (days + 7_000_000 - starts.Unix()/86400) / 7
	case ratelimit.Month:
		return months
	default:
		return (months - int64(starts.Month()-1)) / 12
	}
}

// modelSlots is when each holder's slots lapse.
type modelSlots map[modelHolder]int64

type modelHolder struct{ id, cost int64 }

func (c modelClaim) isForSlots() bool { return c.spec.Algorithm == ratelimit.Concurrency }

func (m model) held(c modelClaim, now int64) (held int64) {
	for holder, until := range m.slots[c.id()] {
		if until > now && c.spec.Count > 0 {
			held += holder.cost
		}
	}
	return held
}

func (m model) slotsFit(c modelClaim, now int64) bool {
	return c.spec.Count > 0 && m.held(c, now)+c.cost <= c.spec.Count
}

func (m model) doSlots(verb ratelimit.Verb, c modelClaim, earlier modelReceipt, admitted bool, now int64) (d ratelimit.Decision, receipt modelReceipt) {
	d.Allowed = !verb.Decides() || m.slotsFit(c, now)
	slots, who, period := maps.Clone(m.slots[c.id()]), modelHolder{earlier.holder, earlier.cost}, c.spec.Period.Microseconds()
	if slots == nil {
		slots = modelSlots{}
	}
	maps.DeleteFunc(slots, func(_ modelHolder, until int64) bool { return until <= now })
	until, had := slots[who]
	switch {
	case verb == ratelimit.VerbReset:
		delete(m.slots, c.id())
	case c.spec.Count == 0 || c.cost == 0:
	case verb == ratelimit.VerbAllow && admitted || verb == ratelimit.VerbCharge:
		receipt = modelReceipt{cost: c.cost, at: now, holder: rand.Int64()}
		slots[modelHolder{receipt.holder, c.cost}], m.slots[c.id()] = now+period, slots
	case verb.Revisits() && who.cost > 0:
		if m.slots[c.id()] = slots; had {
			receipt.cost = who.cost
		}
		switch {
		case verb.TakesBack():
			delete(slots, who)
		case verb != ratelimit.VerbRenew && max(until, min(earlier.at, now)+period) > now:
			slots[who] = max(until, min(earlier.at, now)+period)
		case had:
			slots[who] = max(until, now+period)
		}
	}
	d.Used = m.held(c, now)
	if d.Remaining = max(c.spec.Count-d.Used, 0); d.Used > 0 {
		d.MoreAfter, d.ResetAfter = min(c.spec.Period, time.Second), c.spec.Period
	}
	if d.Never = !d.Allowed && (c.spec.Count == 0 || c.cost > c.spec.Count); !d.Allowed && !d.Never {
		d.RetryAfter = d.MoreAfter
	}
	return d, receipt
}

type modelBan struct{ ends, length int64 }

func (m model) banLeft(c modelClaim, now int64) int64 {
	if c.spec.Ban == 0 || c.spec.Count == 0 {
		return 0
	}
	ban := m.bans[c.id()]
	return min(max(ban.ends-now, 0), ban.length) // the clock may have stepped back
}

// withBan applies the rules for bans to a decision that took no notice of them.
func (m model) withBan(verb ratelimit.Verb, c modelClaim, d ratelimit.Decision, now int64) ratelimit.Decision {
	switch {
	case c.spec.Ban == 0 || c.spec.Count == 0:
		return d
	case verb == ratelimit.VerbReset:
		delete(m.bans, c.id())
		return d
	case !verb.Decides():
		return d
	}
	last, left := m.bans[c.id()], m.banLeft(c, now)
	if left == 0 && verb == ratelimit.VerbAllow && !d.Allowed && !d.Never {
		if left = c.spec.Ban.Microseconds(); last.length > 0 && now < last.ends+c.spec.MaxBan.Microseconds() {
			left = min(2*last.length, c.spec.MaxBan.Microseconds())
		}
		last.length = left
	}
	if left == 0 {
		return d
	}
	if verb != ratelimit.VerbPeek {
		m.bans[c.id()] = modelBan{now + left, last.length}
	}
	d.Allowed, d.Remaining, d.BannedFor = false, 0, time.Duration(left)*time.Microsecond
	if d.MoreAfter, d.ResetAfter = max(d.MoreAfter, d.BannedFor), max(d.ResetAfter, d.BannedFor); !d.Never {
		d.RetryAfter = max(d.RetryAfter, d.BannedFor)
	}
	return d
}
