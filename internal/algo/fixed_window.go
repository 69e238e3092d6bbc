package algo

import "github.com/ratelimit/ratelimit"

func (s *State) advanceWindow(l *ratelimit.Limit, now int64) (restamped bool) {
	window := floorDiv(now, period(l))
	if window > s.Stamp {
		s.Units = 0
	}
	restamped = window < s.Stamp && s.Units > 0
	s.Stamp = window
	return restamped
}

func (s *State) addWindow(l *ratelimit.Limit, cost, at int64) {
	if s.inWindow(l, at) {
		s.Units = min(s.Units+cost, ratelimit.MaxUsage)
	}
}

func (s *State) refundWindow(l *ratelimit.Limit, cost, at int64) {
	if s.inWindow(l, at) {
		s.credit(cost)
	}
}

func (s *State) inWindow(l *ratelimit.Limit, at int64) bool {
	into := at - s.Stamp*period(l)
	return into >= 0 && into < period(l)
}
