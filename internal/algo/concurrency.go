package algo

import (
	"time"

	"github.com/ratelimit/ratelimit"
)

// slotRetry is the most microseconds that a caller is told to wait for a slot, which may be freed at any moment.
const slotRetry = int64(time.Second / time.Microsecond)

var concurrencyKind = Kind{Letter: 's', Twin: "concurrency", Long: true, rules: &concurrency{}}

// concurrency keeps who holds slots, and until when. Every verb but Reset is about one
// holder, and so is applied by [Ask.applyToHolder].
type concurrency struct{ window }

// IsForSlots reports whether c is on a concurrency limit.
func IsForSlots(c ratelimit.Claim) bool { return c.Limit().Algorithm() == ratelimit.Concurrency }

// Holder names the slots of one call.
type Holder struct{ ID, Cost int64 }

func (*concurrency) advance(s *State, _ *ratelimit.Limit, now int64) (restamped bool) {
	if s.Units > 0 {
		s.Units = s.log.holders.heldAt(now)
	}
	return false
}

// applyToHolder does a verb's work on slots. It returns those that the holder had, and whether there was any work.
func (a *Ask) applyToHolder(admitted bool, now int64) (had int64, changed bool) {
	s, who := &a.State, Holder{a.Holder, a.Cost}
	if !admitted && a.Verb != ratelimit.VerbCharge || a.Cost == 0 {
		return 0, false
	}
	if s.Units == 0 {
		s.log = &log{holders: newHolders()}
	}
	holders := s.log.holders
	holders.dropLapsed(now)
	until, found := holders.remove(who)
	if found {
		had = who.Cost
	}
	at, stays := now, !a.Verb.TakesBack() && (found || a.Verb != ratelimit.VerbRenew)
	if backdates(a.Verb) {
		at = min(a.Earlier.At, now)
	}
	if until = max(until, at+period(a.Limit)); stays && until > now {
		holders.add(who, until)
	}
	s.Units = holders.total
	return had, true
}

func (a *Ask) explainSlots(o *Outcome, d *ratelimit.Decision) {
	d.RetryAfter, d.MoreAfter = min(d.RetryAfter, duration(slotRetry)), min(d.MoreAfter, duration(slotRetry))
	d.Receipt.Holder, d.Receipt.Level, d.Trace = a.Holder, 0, 0
	if a.Verb.Revisits() {
		d.Receipt.Cost = o.Had
	}
}

func (*concurrency) add(*State, *ratelimit.Limit, int64, int64, int64)      {}
func (*concurrency) refund(*State, *ratelimit.Limit, int64, Earlier, int64) {}

func (*concurrency) until(_ *State, l *ratelimit.Limit, _ Level, _ int64) int64 { return period(l) }

func (*concurrency) trace(*State, *ratelimit.Limit, int64, int64) int64 { return 0 }

// Parse refuses everything: the holders are a sorted set, and stay in Redis.
func (*concurrency) Parse(*State, []int64) bool { return false }

func (*concurrency) StepEnd(_ *ratelimit.Limit, t int64) int64 { return t + 1 }

func (*concurrency) Between(*ratelimit.Limit, Reading, Reading) (least, most float64) { return 0, 0 }

func (*concurrency) Expiry(l *ratelimit.Limit, charge *ratelimit.Receipt) int64 {
	return charge.At + period(l)
}
