package algo

import "github.com/ratelimit/ratelimit"

// tokenRoom is the highest level at which a token bucket grants cost: it lends
// whatever will have drained within maxDelay.
func tokenRoom(l *ratelimit.Limit, cost, maxDelay int64) Level {
	room := Level{Units: l.Capacity() - cost}.plus(drained(maxDelay, l.Count(), period(l)), period(l))
	return room.min(Level{Units: ratelimit.MaxUsage - cost})
}

func (s *State) advanceBucket(l *ratelimit.Limit, now int64) (restamped bool) {
	if !s.IsZero() {
		restamped = now < s.Stamp || s.Rate != l.Count()
		if now > s.Stamp {
			s.Level = s.minus(drained(now-s.Stamp, s.Rate, period(l)), period(l))
		}
	}
	s.Stamp, s.Rate = now, l.Count()
	return restamped
}

// addBucket adds what is left of a charge made age microseconds ago.
func (s *State) addBucket(l *ratelimit.Limit, cost, age int64) {
	left := Level{Units: cost}
	if age > 0 {
		left = left.minus(drained(age, l.Count(), period(l)), period(l))
	}
	s.Level = s.plus(left, period(l))
}

// refundBucket gives back what has not drained. The oldest charges drain first, so
// this one lasts as long as the level that it left behind, its mark.
func (s *State) refundBucket(a *Ask, now int64) {
	if now < a.Receipt.At {
		return
	}
	p := period(a.Limit)
	mark := Level{a.Receipt.Level, a.Receipt.Part}.minus(drained(now-a.Receipt.At, a.Rate, p), p)
	if a.Verb == ratelimit.VerbCancel && !s.atMost(mark) {
		return // the next caller would be given the turn of one who booked since
	}
	s.Level = s.minus(mark.min(Level{Units: a.Cost}), p)
}
