package algo

import (
	"time"

	"github.com/ratelimit/ratelimit"
)

// Ask decides one claim of an operation. A store calls Prepare, then Read. When it
// knows whether every claim Fits, it calls Settle, and writes State back if told to.
type Ask struct {
	Terms
	// State is a copy of the stored one, brought up to date.
	State State

	written   int64 // State.Stamp, as it was stored
	restamped bool
}

// Terms are what an ask says before any state is read.
type Terms struct {
	Verb  ratelimit.Verb
	Limit *ratelimit.Limit
	Key   string
	Cost  int64
	// Room is the highest usage at which the claim fits. It is negative if none will do.
	Room    Level
	Earlier Earlier
	Holder  int64 // of slots
}

// Earlier is the charge that a verb revisits.
type Earlier struct {
	At int64
	// Mark is the level that it left in a bucket, and Rate the Count at which that has drained.
	Mark Level
	Rate int64
	// OnlyLast keeps the charge if anybody has booked behind it.
	OnlyLast bool
}

// Prepare makes t the terms of op's i'th claim.
func (t *Terms) Prepare(op *ratelimit.Op, i int) {
	var maxDelay time.Duration
	if op.MaxDelay > 0 && MayBook(op) {
		maxDelay = op.MaxDelay
	}
	verb := op.Verb
	if op.Once && i == 0 {
		verb = ratelimit.VerbAllow
	}
	t.Set(verb, op.Claims[i], maxDelay)
	earlier := &op.Decisions[i]
	switch {
	case IsForSlots(op.Claims[i]):
		if t.Holder = earlier.Receipt.Holder; verb.Revisits() && t.Cost > 0 { // a holder's slots go together
			t.Cost = min(max(earlier.Receipt.Cost, 0), ratelimit.MaxUsage)
		}
		if backdates(verb) {
			t.Earlier.At = earlier.Receipt.At
		}
	case backdates(verb):
		t.Earlier.At = earlier.Receipt.At
	case verb.TakesBack():
		t.Earlier.At = earlier.Receipt.At
		t.Cost = max(min(t.Cost, earlier.Receipt.Cost), 0)
		t.Earlier.Mark = Level{earlier.Receipt.Level, earlier.Receipt.Part}
		t.Earlier.OnlyLast = op.Verb == ratelimit.VerbCancel
		// When the rate changed is not known. The faster one gives back less.
		if t.Earlier.Rate = t.Limit.Count(); earlier.Limit != nil {
			t.Earlier.Rate = max(t.Earlier.Rate, earlier.Limit.Count())
		}
	}
}

// backdates reports whether a verb charges as of an earlier decision's time.
func backdates(v ratelimit.Verb) bool {
	return v.Revisits() && !v.TakesBack() && v != ratelimit.VerbRenew
}

// MayBook reports whether op's MaxDelay applies.
func MayBook(op *ratelimit.Op) bool {
	return op.Verb == ratelimit.VerbAllow && (len(op.Claims) == 1 || len(op.Claims) == 2 && IsBan(op.Claims[1]))
}

// Set is Prepare for a verb that revisits nothing.
func (t *Terms) Set(verb ratelimit.Verb, c ratelimit.Claim, maxDelay time.Duration) {
	l := c.Limit()
	*t = Terms{Verb: verb, Limit: l, Key: c.Key(), Cost: c.Cost(), Room: Level{Units: -1}}
	switch {
	case !verb.Decides():
		t.Room = Level{Units: l.Capacity()}
	case !TooLarge(c):
		t.Room = Of(l).room(l, t.Cost, min(max(maxDelay.Microseconds(), 0), maxWait))
	}
}

// TooLarge reports whether c would be denied even with no usage.
func TooLarge(c ratelimit.Claim) bool {
	return c.Limit().Count() == 0 || c.Cost() > c.Limit().Capacity()
}

// Stateless reports whether the ask must be given no stored state: a limit with a
// Count of 0 neither reads usage nor stores any.
func (t *Terms) Stateless() bool { return t.Limit.Count() == 0 && t.Verb != ratelimit.VerbReset }

// Read takes a copy of stored, which is nil for a new key, and brings it up to now.
func (a *Ask) Read(stored *State, now int64) {
	if a.State = (State{}); stored != nil {
		a.State = *stored
	}
	a.written = a.State.Stamp
	a.restamped = Of(a.Limit).advance(&a.State, a.Limit, now)
}

// Fits reports whether the claim passes.
func (a *Ask) Fits() bool { return a.FitsAt(a.State.Level) }

// Settle applies the ask to its State, and describes the result in d. admitted says whether
// all of the operation's claims fit. It reports whether the State must be written.
func (a *Ask) Settle(admitted bool, now int64, d *ratelimit.Decision) (changed bool) {
	l, kind, s := a.Limit, Of(a.Limit), &a.State
	o := Outcome{Before: s.Level}
	if !a.Stateless() && a.Verb != ratelimit.VerbPeek {
		changed = a.restamped
		passes := admitted || a.Verb == ratelimit.VerbCharge && a.Fits() // each claim of a Charge stands alone
		if a.Verb.Decides() && s.takeRate(l, passes && a.Cost > 0) {
			changed = true
		}
		if admitted && a.Verb == ratelimit.VerbAllow {
			o.Delay = kind.wait(s, l, kind.turn(l, a.Cost), now)
		}
		if l.Algorithm() == ratelimit.Concurrency && a.Verb != ratelimit.VerbReset {
			o.Had, changed = a.applyToHolder(admitted, now)
		} else {
			changed = a.apply(admitted, now) || changed
		}
	}
	o.After, o.Reset, o.Trace = s.Level, kind.wait(s, l, Level{}, now), kind.trace(s, l, a.written, now)
	o.More = kind.wait(s, l, s.nextLower(l), now)
	if a.Verb.Decides() && a.Room.Units >= 0 && !o.Before.atMost(a.Room) {
		o.Retry = kind.wait(s, l, a.Room, now)
	}
	a.Explain(&o, admitted, now, d)
	return changed
}

// apply does the verb's work, and reports whether it had any.
func (a *Ask) apply(admitted bool, now int64) bool {
	l, kind, s := a.Limit, Of(a.Limit), &a.State
	if !admitted && !a.Verb.Decides() {
		return false
	}
	switch a.Verb {
	case ratelimit.VerbAllow, ratelimit.VerbCharge:
		cost := a.charge(s.Level, admitted)
		if cost > 0 {
			kind.add(s, l, cost, now, now)
		}
		return cost > 0
	case ratelimit.VerbBackfill, ratelimit.VerbRestore:
		kind.add(s, l, a.charge(s.Level, admitted), min(a.Earlier.At, now), now)
	case ratelimit.VerbRaise:
		kind.raise(s, l, a.Cost, min(a.Earlier.At, now), now)
	case ratelimit.VerbRefund, ratelimit.VerbCancel:
		kind.refund(s, l, a.Cost, a.Earlier, now)
	case ratelimit.VerbCredit: // a log counts its newest entries, up to the usage, so its oldest go first
		s.Level = s.minus(Level{Units: a.Cost}, 0)
	default:
		s.Level = Level{}
	}
	return true
}

// charge returns the units that the ask adds to some usage.
func (t *Terms) charge(usage Level, admitted bool) int64 {
	switch {
	case t.Stateless(), !admitted && t.Verb != ratelimit.VerbCharge:
	case t.Verb == ratelimit.VerbAllow, t.Verb == ratelimit.VerbCharge, t.Verb == ratelimit.VerbBackfill:
		return t.Cost
	case t.Verb == ratelimit.VerbRestore:
		return min(t.Cost, usage.Remaining(t.Limit))
	}
	return 0
}

// wait returns the microseconds until the usage is at most room.
func (k *Kind) wait(s *State, l *ratelimit.Limit, room Level, now int64) int64 {
	if s.atMost(room) {
		return 0
	}
	return k.until(s, l, room, now)
}

// Outcome is what settling an ask found. Its durations are in microseconds.
type Outcome struct {
	Before, After             Level
	Delay, Retry, More, Reset int64
	Trace                     int64
	Had                       int64 // the slots that the ask's holder had
}

// FitsAt reports whether the claim passes at some usage. One that only adjusts always does.
func (t *Terms) FitsAt(usage Level) bool { return usage.atMost(t.Room) || !t.Verb.Decides() }

// Explain writes an outcome as a decision.
func (a *Ask) Explain(o *Outcome, admitted bool, now int64, d *ratelimit.Decision) {
	*d = ratelimit.Decision{}
	d.Allowed = a.FitsAt(o.Before)
	d.Limit, d.Used, d.Remaining = a.Limit, o.After.Ceil(), o.After.Remaining(a.Limit)
	d.MoreAfter, d.ResetAfter, d.Delay = duration(o.More), duration(o.Reset), duration(o.Delay)
	if d.Receipt.Key = a.Key; !a.Stateless() {
		d.Receipt.At, d.Trace = now, o.Trace
	}
	if !d.Allowed {
		d.Never, d.RetryAfter = a.Room.Units < 0, duration(o.Retry)
	}
	if cost := a.charge(o.Before, admitted); cost > 0 {
		d.Receipt.Cost, d.Receipt.Level, d.Receipt.Part = cost, o.After.Units, o.After.Part
	} else if a.Verb == ratelimit.VerbRaise {
		d.Receipt.Level, d.Receipt.Part = o.Before.Units, o.Before.Part
	}
	if a.Limit.Algorithm() == ratelimit.Concurrency {
		a.explainSlots(o, d)
	}
}

// Allow is the commonest ask in one step, on the stored state itself: a cost from 1 to the
// capacity, alone, with no delay. It returns the level afterwards, the microseconds until a
// retry would pass (0 if this call did), until more remains and until the usage is 0, and whether s changed.
func (s *State) Allow(l *ratelimit.Limit, cost, now int64) (level Level, retry, more, reset int64, changed bool) {
	kind, before, stamp := Of(l), s.Level, s.Stamp
	restamped := kind.advance(s, l, now)
	room := kind.room(l, cost, 0)
	fits := s.atMost(room)
	changed = s.takeRate(l, fits) || fits || restamped
	if fits {
		kind.add(s, l, cost, now, now)
	} else {
		retry = kind.until(s, l, room, now)
	}
	level, more, reset = s.Level, kind.until(s, l, s.nextLower(l), now), kind.until(s, l, Level{}, now)
	if !changed {
		s.Level, s.Stamp = before, stamp
	}
	return level, retry, more, reset, changed
}
