package algo

import (
	"time"

	"github.com/ratelimit/ratelimit"
)

var calendarKind = Kind{Letter: 'c', Twin: "calendar", Leasable: true, rules: &calendar{}}

// calendar is a fixed window that keeps its own edges, so that it lasts through a change of zone or
// billing day. Its trace is its counter.
type calendar struct{ window }

func edges(l *ratelimit.Limit, t int64) (start, end int64) {
	first, next := l.Window(time.UnixMicro(t))
	return first.UnixMicro(), next.UnixMicro()
}

func (*calendar) advance(s *State, l *ratelimit.Limit, now int64) (restamped bool) {
	if now >= s.Stamp {
		s.Units = 0
	}
	if restamped = s.Units > 0 && now < s.Stamp-s.Term; restamped || s.Units == 0 {
		start, end := edges(l, now)
		s.Stamp, s.Term = end, end-start
	}
	return restamped
}

func (*calendar) holds(s *State, at int64) bool { return at >= s.Stamp-s.Term && at < s.Stamp }

func (c *calendar) add(s *State, _ *ratelimit.Limit, cost, at, _ int64) {
	if c.holds(s, at) {
		s.Units = min(s.Units+cost, ratelimit.MaxUsage)
	}
}

func (c *calendar) refund(s *State, _ *ratelimit.Limit, cost int64, earlier Earlier, _ int64) {
	if c.holds(s, earlier.At) {
		s.Units = max(s.Units-cost, 0)
	}
}

func (*calendar) until(s *State, _ *ratelimit.Limit, _ Level, now int64) int64 { return s.Stamp - now }

func (*calendar) trace(s *State, _ *ratelimit.Limit, _, _ int64) int64 { return s.Units }

// Shape is the edges, in seconds, of the windows that hold the times a little before and after now.
func (*calendar) Shape(l *ratelimit.Limit, now int64) Shape {
	const tolerance = int64(10 * time.Minute / time.Microsecond)
	start, end := edges(l, now-tolerance)
	if now+tolerance < end {
		return Shape{start / 1e6, end / 1e6}
	}
	_, next := edges(l, end)
	return Shape{start / 1e6, end / 1e6, next / 1e6}
}

func (*calendar) Parse(s *State, fields []int64) bool {
	if len(fields) != 3 {
		return false
	}
	s.Units, s.Stamp, s.Term = fields[0], fields[2]*1e6, (fields[2]-fields[1])*1e6
	return true
}

func (*calendar) StepEnd(l *ratelimit.Limit, t int64) int64 {
	_, end := edges(l, t)
	return end
}

func (c *calendar) Between(l *ratelimit.Limit, last, next Reading) (least, most float64) {
	least = float64(next.Trace - next.Cost)
	if next.At < last.Until || last.Used == 0 && next.At < c.StepEnd(l, last.At) {
		least -= float64(last.Trace)
		return least, least
	}
	windowsUnseen := (next.At - last.At) / period(l)
	return least, least + float64(max(l.Capacity()-last.Trace, 0)) + float64(windowsUnseen)*float64(l.Capacity())
}

func (*calendar) Date(_ *ratelimit.Limit, until int64) int64 { return until - 1 }

func (c *calendar) Expiry(l *ratelimit.Limit, charge *ratelimit.Receipt) int64 {
	return c.StepEnd(l, charge.At)
}
