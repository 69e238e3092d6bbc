package algo

import "github.com/ratelimit/ratelimit"

var fixedWindowKind = Kind{Letter: 'f', Twin: "fixed_window", Leasable: true, rules: &fixedWindow{}}

// fixedWindow keeps one counter, which is also its trace.
type fixedWindow struct{ window }

func (*fixedWindow) advance(s *State, l *ratelimit.Limit, now int64) (restamped bool) {
	index := floorDiv(now, period(l))
	if index > s.Stamp {
		s.Units = 0
	}
	restamped = index < s.Stamp && s.Units > 0
	s.Stamp = index
	return restamped
}

func (w *fixedWindow) add(s *State, l *ratelimit.Limit, cost, at, _ int64) {
	if w.holds(s, l, at) {
		s.Units = min(s.Units+cost, ratelimit.MaxUsage)
	}
}

func (w *fixedWindow) refund(s *State, l *ratelimit.Limit, cost int64, earlier Earlier, _ int64) {
	if w.holds(s, l, earlier.At) {
		s.Units = max(s.Units-cost, 0)
	}
}

func (*fixedWindow) holds(s *State, l *ratelimit.Limit, at int64) bool {
	into := at - s.Stamp*period(l)
	return into >= 0 && into < period(l)
}

func (*fixedWindow) until(s *State, l *ratelimit.Limit, _ Level, now int64) int64 {
	return (s.Stamp+1)*period(l) - now
}

func (*fixedWindow) trace(s *State, _ *ratelimit.Limit, _, _ int64) int64 { return s.Units }

func (*fixedWindow) Parse(s *State, fields []int64) bool {
	if len(fields) != 2 {
		return false
	}
	s.Units, s.Stamp = fields[0], fields[1]
	return true
}

func (*fixedWindow) StepEnd(l *ratelimit.Limit, t int64) int64 {
	return (floorDiv(t, period(l)) + 1) * period(l)
}

func (w *fixedWindow) Expiry(l *ratelimit.Limit, charge *ratelimit.Receipt) int64 {
	return w.StepEnd(l, charge.At)
}
