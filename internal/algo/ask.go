package algo

import (
	"time"

	"github.com/ratelimit/ratelimit"
)

// Ask is one claim of an operation, reduced to numbers that do not depend on its state.
type Ask struct {
	Verb  ratelimit.Verb
	Limit *ratelimit.Limit
	Cost  int64
	// Room is the highest usage at which the claim fits. It is negative if none will do.
	Room Level

	// Receipt is the earlier charge, for the verbs that have one, less its key and cost.
	Receipt struct{ At, Level, Part int64 }
	// Rate is the Count at which that charge is taken to have drained.
	Rate int64
}

// NewAsk returns the ask of op's i'th claim.
func NewAsk(op *ratelimit.Op, i int) (a Ask) {
	a.Verb, a.Limit, a.Cost = op.Verb, op.Claims[i].Limit(), op.Claims[i].Cost()
	var maxDelay int64
	if op.Verb == ratelimit.VerbAllow && len(op.Claims) == 1 {
		maxDelay = min(max(op.MaxDelay.Microseconds(), 0), maxWait)
	}
	if a.Room.Units = -1; a.Limit.Count() > 0 && a.Cost <= a.Limit.Capacity() {
		a.Room = room(a.Limit, a.Cost, maxDelay)
	}
	switch earlier := &op.Decisions[i]; op.Verb {
	case ratelimit.VerbBackfill:
		a.Receipt.At = earlier.Receipt.At
	case ratelimit.VerbRefund, ratelimit.VerbCancel:
		r := &earlier.Receipt
		a.Cost = max(min(a.Cost, r.Cost), 0)
		a.Receipt.At, a.Receipt.Level, a.Receipt.Part = r.At, r.Level, r.Part
		// When the rate changed is not known. The faster one gives back less.
		if a.Rate = a.Limit.Count(); earlier.Limit != nil {
			a.Rate = max(a.Rate, earlier.Limit.Count())
		}
	default:
	}
	return a
}

// Stateless reports whether the ask must be settled on a blank State that is then
// thrown away: a limit with a Count of 0 neither reads usage nor stores any.
func (a *Ask) Stateless() bool { return a.Limit.Count() == 0 && a.Verb != ratelimit.VerbReset }

// keepsRate reports whether the verb may carry a Count that is out of date, which a bucket must not take up.
func (a *Ask) keepsRate() bool {
	return a.Verb == ratelimit.VerbInspect || a.Verb == ratelimit.VerbRefund || a.Verb == ratelimit.VerbCancel
}

// Advance is [State.Advance] for this ask.
func (a *Ask) Advance(s *State, now int64) (restamped bool) {
	if !a.keepsRate() || !a.Limit.Algorithm().IsBucket() || s.IsZero() {
		return s.Advance(a.Limit, now)
	}
	rate, steppedBack := s.Rate, now < s.Stamp
	s.Advance(a.Limit, now)
	s.Rate = rate
	return steppedBack
}

// Fits reports whether the claim passes on s, which has been advanced.
func (a *Ask) Fits(s *State) bool { return s.atMost(a.Room) }

// Settle applies the ask to s, which has been advanced, and describes the result
// in d. admitted says whether all of the operation's claims fit. It reports
// whether s must be written.
func (a *Ask) Settle(s *State, key string, admitted bool, now int64, d *ratelimit.Decision) (changed bool) {
	l := a.Limit
	if !a.keepsRate() {
		s.Rate = l.Count() // an earlier ask in the same batch may have had another
	}
	o := Outcome{Fits: a.Fits(s)}
	if admitted && a.Verb == ratelimit.VerbAllow && l.Algorithm().IsBucket() {
		o.Delay = s.until(l, a.turn(), now)
	}
	switch {
	case a.Stateless():
	case a.Charges(admitted):
		s.add(l, a.Cost, now, now)
		changed = true
	case !a.Verb.Decides():
		a.adjust(s, now)
		changed = true
	}
	o.Level, o.Reset = s.Level, s.until(l, Level{}, now)
	if !o.Fits && a.Room.Units >= 0 {
		o.Retry = s.until(l, a.Room, now)
	}
	a.Explain(&o, key, admitted, now, d)
	return changed
}

// Charges reports whether the ask adds usage now.
func (a *Ask) Charges(admitted bool) bool {
	return a.Cost > 0 && (a.Verb == ratelimit.VerbAllow && admitted || a.Verb == ratelimit.VerbCharge && !a.Stateless())
}

// turn is the level at which a caller who booked a place in a bucket may go.
func (a *Ask) turn() Level {
	if a.Limit.Algorithm() == ratelimit.LeakyBucket && a.Cost > 0 {
		return Level{}
	}
	return Level{Units: a.Limit.Capacity() - a.Cost}
}

func (a *Ask) adjust(s *State, now int64) {
	switch a.Verb {
	case ratelimit.VerbBackfill:
		s.add(a.Limit, a.Cost, min(a.Receipt.At, now), now)
	case ratelimit.VerbCredit:
		s.credit(a.Cost)
	case ratelimit.VerbReset:
		s.Level = Level{}
	default:
		s.refund(a, now)
	}
}

// Outcome is what settling an ask found. Its durations are in microseconds.
type Outcome struct {
	Fits                bool
	Level               Level // afterwards
	Delay, Retry, Reset int64
}

// Explain writes an outcome as a decision.
func (a *Ask) Explain(o *Outcome, key string, admitted bool, now int64, d *ratelimit.Decision) {
	*d = ratelimit.Decision{}
	d.Allowed = o.Fits || !a.Verb.Decides()
	d.Limit = a.Limit
	d.Remaining = o.Level.Remaining(a.Limit)
	d.ResetAfter = time.Duration(o.Reset) * time.Microsecond
	d.Delay = time.Duration(o.Delay) * time.Microsecond
	if d.Receipt.Key = key; !a.Stateless() {
		d.Receipt.At = now
	}
	if !d.Allowed {
		d.Never = a.Room.Units < 0
		d.RetryAfter = time.Duration(o.Retry) * time.Microsecond
	}
	if a.Charges(admitted) {
		d.Receipt.Cost, d.Receipt.Level, d.Receipt.Part = a.Cost, o.Level.Units, o.Level.Part
	}
}

// Usage returns the usage that d describes, rounded up. For a window that is over its
// limit, it is the capacity.
func Usage(d *ratelimit.Decision) int64 {
	if l := d.Limit; d.Remaining == 0 && l.Algorithm().IsBucket() {
		return max(Drained(l, d.ResetAfter.Microseconds()-1), l.Capacity())
	}
	return d.Limit.Capacity() - d.Remaining
}

// Drained returns the units that a bucket drains in elapsed microseconds, rounded up.
func Drained(l *ratelimit.Limit, elapsed int64) int64 {
	return drained(max(elapsed, 0), l.Count(), period(l)).ceil()
}
