package algo

import (
	"math"

	"github.com/ratelimit/ratelimit"
)

var banKind = Kind{Letter: 'b', Twin: "ban", rules: &ban{}}

// ban keeps when a key's last ban ends, and how long it was, which is also its trace. Its period is the first ban.
type ban struct{ window }

func longestBan(l *ratelimit.Limit) int64 { return l.MaxBan().Microseconds() }

// IsBan reports whether c is on a ban record.
func IsBan(c ratelimit.Claim) bool { return c.Limit().Algorithm() == ratelimit.BanRecord }

// After says whether the claim before this one in its operation was denied. That is what
// an Allow charges a ban record for, and not that it was admitted.
func (t *Terms) After(denied bool) {
	switch {
	case t.Limit.Algorithm() != ratelimit.BanRecord || t.Verb != ratelimit.VerbAllow:
	case denied:
		t.Verb = ratelimit.VerbCharge
	default:
		t.Cost = 0
	}
}

// BanOf returns the state that a reading of a ban record describes.
func BanOf(l *ratelimit.Limit, r Reading) *State {
	return &State{Level: Level{Units: r.Used}, Stamp: r.Until - longestBan(l), Term: r.Trace}
}

func (*ban) advance(s *State, l *ratelimit.Limit, now int64) (restamped bool) {
	switch {
	case s.Units == 0 || now >= s.Stamp+longestBan(l):
		s.Units, s.Stamp, s.Term = 0, 0, 0
	case now >= s.Stamp:
		s.Units = ratelimit.BanRemembered
	default:
		s.Units, restamped = ratelimit.BanInForce, s.Stamp > now+s.Term
		s.Stamp = min(s.Stamp, now+s.Term)
	}
	return restamped
}

func (*ban) room(*ratelimit.Limit, int64, int64) Level { return Level{Units: ratelimit.BanRemembered} }

func (*ban) add(s *State, l *ratelimit.Limit, _, _, now int64) {
	if s.Units < ratelimit.BanInForce {
		s.Term = min(max(2*s.Term, period(l)), longestBan(l))
		s.Units, s.Stamp = ratelimit.BanInForce, now+s.Term
	}
}

// raise records a ban of cost milliseconds that began at some time, unless one that ends later is on record.
func (b *ban) raise(s *State, l *ratelimit.Limit, cost, at, now int64) {
	length := min(cost*1000, longestBan(l))
	if end := at + length; end > s.Stamp && end+longestBan(l) > now {
		s.Units, s.Stamp, s.Term = ratelimit.BanInForce, end, length
		b.advance(s, l, now)
	}
}

// refund lifts a ban that began with the earlier decision. One of half its length stays on record, unless it was the first.
func (b *ban) refund(s *State, l *ratelimit.Limit, cost int64, earlier Earlier, now int64) {
	if cost == 0 || s.Stamp-s.Term != earlier.At {
		return
	}
	if s.Term <= period(l) {
		s.Units = 0
	}
	s.Stamp, s.Term = earlier.At, s.Term/2
	b.advance(s, l, now)
}

func (*ban) until(s *State, l *ratelimit.Limit, room Level, now int64) int64 {
	if room.Units == ratelimit.BanRemembered {
		return s.Stamp - now
	}
	return s.Stamp + longestBan(l) - now
}

func (*ban) trace(s *State, _ *ratelimit.Limit, _, _ int64) int64 { return s.Term }

func (*ban) Shape(l *ratelimit.Limit, _ int64) Shape { return Shape{longestBan(l)} }

func (*ban) Parse(s *State, fields []int64) bool {
	if len(fields) != 2 {
		return false
	}
	s.Units, s.Stamp, s.Term = ratelimit.BanInForce, fields[0], fields[1]
	return true
}

func (*ban) StepEnd(*ratelimit.Limit, int64) int64 { return math.MaxInt64 }

func (*ban) Between(*ratelimit.Limit, Reading, Reading) (least, most float64) { return 0, 0 }

func (*ban) Expiry(l *ratelimit.Limit, charge *ratelimit.Receipt) int64 {
	return charge.At + 2*longestBan(l)
}
