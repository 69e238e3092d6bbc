package algo

import (
	"math"

	"github.com/ratelimit/ratelimit"
)

var tokenBucketKind = Kind{Letter: 't', Twin: "token_bucket", Leasable: true, rules: &tokenBucket{}}

// tokenBucket keeps a level that drains steadily. Its trace is when the level was last written.
type tokenBucket struct{ shapeless }

func (*tokenBucket) advance(s *State, l *ratelimit.Limit, now int64) (restamped bool) {
	if !s.IsZero() {
		restamped = now < s.Stamp
		s.Level = s.minus(drained(max(now-s.Stamp, 0), s.Term, period(l)), period(l))
	}
	if s.Stamp = now; s.IsZero() {
		s.Term = l.Count()
	}
	return restamped
}

// takeRate moves a bucket to l's rate, and reports whether that is a change. A lower rate
// waits for a call that is admitted under it, so that usage from a larger plan drains at
// that plan's rate.
func (s *State) takeRate(l *ratelimit.Limit, admitted bool) bool {
	if s.Term == l.Count() || !l.Algorithm().IsBucket() || s.Term > l.Count() && !admitted {
		return false
	}
	s.Term = l.Count()
	return true
}

// room lends whatever will have drained within maxDelay.
func (*tokenBucket) room(l *ratelimit.Limit, cost, maxDelay int64) Level {
	room := Level{Units: l.Capacity() - cost}
	if maxDelay == 0 {
		return room
	}
	room = room.plus(drained(maxDelay, l.Count(), period(l)), period(l))
	return room.min(Level{Units: ratelimit.MaxUsage - cost})
}

func (*tokenBucket) turn(l *ratelimit.Limit, cost int64) Level {
	return Level{Units: l.Capacity() - cost}
}

func (*tokenBucket) add(s *State, l *ratelimit.Limit, cost, at, now int64) {
	left := Level{Units: cost}
	if at < now {
		left = left.minus(drained(now-at, l.Count(), period(l)), period(l))
	}
	s.Level = s.plus(left, period(l))
}

func (*tokenBucket) raise(s *State, l *ratelimit.Limit, cost, at, now int64) {
	if left := (Level{Units: cost}).minus(drained(now-at, l.Count(), period(l)), period(l)); s.atMost(left) {
		s.Level = left
	}
}

// refund gives back what has not drained. The oldest charges drain first, so
// this one lasts as long as the level that it left behind, its mark.
func (*tokenBucket) refund(s *State, l *ratelimit.Limit, cost int64, earlier Earlier, now int64) {
	if now < earlier.At {
		return
	}
	mark := earlier.Mark.minus(drained(now-earlier.At, max(earlier.Rate, s.Term), period(l)), period(l))
	if earlier.OnlyLast && !s.atMost(mark) {
		return // the next caller would be given the turn of one who booked since
	}
	s.Level = s.minus(mark.min(Level{Units: cost}), period(l))
}

func (*tokenBucket) until(s *State, l *ratelimit.Limit, room Level, _ int64) int64 {
	return drainTime(s.minus(room, period(l)), s.Term, period(l))
}

func (*tokenBucket) trace(_ *State, _ *ratelimit.Limit, written, _ int64) int64 { return written }

func (*tokenBucket) Parse(s *State, fields []int64) bool {
	if len(fields) != 4 || fields[3] <= 0 {
		return false
	}
	s.Units, s.Part, s.Stamp, s.Term = fields[0], fields[1], fields[2], fields[3]
	return true
}

func (*tokenBucket) StepEnd(*ratelimit.Limit, int64) int64 { return math.MaxInt64 }

func (b *tokenBucket) Left(l *ratelimit.Limit, r Reading, now int64) float64 {
	if now >= r.Until || r.Until <= r.At {
		return 0
	}
	return b.level(l, r) * min(float64(r.Until-now)/float64(r.Until-r.At), 1)
}

// level recovers the part of a unit that Used rounds up, unless the bucket drains at another rate than l's.
func (*tokenBucket) level(l *ratelimit.Limit, r Reading) float64 {
	level, used := float64(r.Until-r.At)*Rate(l), float64(r.Used)
	if level <= used-1 {
		return used
	}
	return min(level, used)
}

// Between is exact unless the bucket may have stood empty, when what drained is not known.
func (b *tokenBucket) Between(l *ratelimit.Limit, last, next Reading) (least, most float64) {
	before := b.level(l, next) - float64(next.Cost)
	least = before - b.Left(l, last, next.At)
	written := last.Trace
	if last.Wrote {
		written = last.At
	}
	// Readings are rounded to a unit and a microsecond, and a refund takes back only what has not drained.
	rounding := 1 + Rate(l)
	explained := least > -rounding && least < rounding+float64(max(-next.Cost, 0))
	switch {
	case next.Trace == written && explained:
		return 0, 0
	case next.At <= last.Until:
		return least, least
	case next.Trace > written:
		least = max(least, 1)
	}
	return least, max(least, before+float64(next.At-last.Until)*Rate(l))
}

func (*tokenBucket) Date(*ratelimit.Limit, int64) int64 { return math.MaxInt64 } // that is, now

func (*tokenBucket) Expiry(l *ratelimit.Limit, charge *ratelimit.Receipt) int64 {
	return charge.At + drainTime(Level{charge.Level, charge.Part}, l.Count(), period(l))
}

func (*tokenBucket) assume(s *State, l *ratelimit.Limit, total float64, _, _ int64) {
	s.Level = levelOf(total, period(l))
}
