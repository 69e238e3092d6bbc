package algo

import "github.com/ratelimit/ratelimit"

// window is what the windows and the log have in common: each charge counts in full
// until its step is a Period old, and nothing is booked ahead.
type window struct{ shapeless }

func (window) room(l *ratelimit.Limit, cost, _ int64) Level { return Level{Units: l.Capacity() - cost} }

func (window) turn(*ratelimit.Limit, int64) Level { return maxLevel }

func (window) raise(s *State, l *ratelimit.Limit, cost, at, now int64) {
	Of(l).add(s, l, max(cost-s.Units, 0), at, now)
}

// Left takes all the usage to be as new as its newest charge.
func (window) Left(_ *ratelimit.Limit, r Reading, now int64) float64 {
	if now >= r.Until {
		return 0
	}
	return float64(r.Used)
}

// Between takes a Trace to be the units charged in the current Period, aligned to the epoch.
// Across an edge, the end of the earlier Period is not seen.
func (window) Between(l *ratelimit.Limit, last, next Reading) (least, most float64) {
	edges := floorDiv(next.At, period(l)) - floorDiv(last.At, period(l))
	least = float64(next.Trace - next.Cost)
	if edges == 0 {
		least -= float64(last.Trace)
		return least, least
	}
	unseen := float64(max(l.Capacity()-last.Trace, 0)) + float64(edges-1)*float64(l.Capacity())
	return least, least + unseen
}

// Date allows for an answer from a lease, which puts until a little before the edge.
func (window) Date(l *ratelimit.Limit, until int64) int64 {
	return Of(l).StepEnd(l, until-1) - period(l)
}

func (window) assume(s *State, l *ratelimit.Limit, total float64, until, now int64) {
	Of(l).add(s, l, max(Ceil(total)-s.Units, 0), min(Of(l).Date(l, until), now), now)
}
