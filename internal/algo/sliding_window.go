package algo

import (
	"slices"

	"github.com/ratelimit/ratelimit"
)

// A sliding window is a sliding log whose clock ticks once a slot, not once a
// microsecond. Charges in the same tick share an entry.

// tick returns the tick that holds time t.
func tick(l *ratelimit.Limit, t int64) int64 {
	if l.Slots() == 0 {
		return t
	}
	return floorDiv(t*int64(l.Slots()), period(l))
}

// tickStart returns the first microsecond of a tick.
func tickStart(l *ratelimit.Limit, tick int64) int64 {
	if l.Slots() == 0 {
		return tick
	}
	return -floorDiv(-tick*period(l), int64(l.Slots()))
}

// span returns the number of ticks for which a charge counts.
func span(l *ratelimit.Limit) int64 {
	if l.Slots() == 0 {
		return period(l)
	}
	return int64(l.Slots())
}

// SetSlots makes s a sliding window with the given counts: first that of slot
// newest, then those before it.
func (s *State) SetSlots(newest int64, counts []int64) {
	s.Level, s.Stamp = Level{}, newest
	for age, count := range slices.Backward(counts) {
		s.addLog(count, newest-int64(age))
	}
}

// StepEnd returns when the window or slot that holds t ends.
func StepEnd(l *ratelimit.Limit, t int64) int64 {
	if l.Algorithm() == ratelimit.FixedWindow {
		return (floorDiv(t, period(l)) + 1) * period(l)
	}
	return tickStart(l, tick(l, t)+1)
}
