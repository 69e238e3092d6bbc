package algo

import (
	"slices"

	"github.com/ratelimit/ratelimit"
)

var slidingWindowKind = Kind{Letter: 'w', Twin: "sliding_window", Leasable: true, Slides: true, rules: &slidingWindow{}}

// slidingWindow is a sliding log whose clock ticks once a slot, not once a microsecond.
// Charges in the same slot share an entry. Its trace is what a fixed window would hold.
type slidingWindow struct{ window }

// slotOf returns the slot that holds time t.
func slotOf(l *ratelimit.Limit, t int64) int64 { return floorDiv(t*slots(l), period(l)) }

// slotStart returns the first microsecond of a slot.
func slotStart(l *ratelimit.Limit, slot int64) int64 { return -floorDiv(-slot*period(l), slots(l)) }

func slots(l *ratelimit.Limit) int64 { return int64(l.Slots()) }

func (*slidingWindow) advance(s *State, l *ratelimit.Limit, now int64) (restamped bool) {
	return s.advanceLog(slotOf(l, now), slots(l))
}

func (*slidingWindow) add(s *State, l *ratelimit.Limit, cost, at, now int64) {
	if slot := slotOf(l, at); at == now || slot > slotOf(l, now)-slots(l) {
		s.addLog(cost, slot)
	}
}

func (*slidingWindow) refund(s *State, l *ratelimit.Limit, cost int64, earlier Earlier, _ int64) {
	s.refundLog(cost, slotOf(l, earlier.At))
}

func (*slidingWindow) until(s *State, l *ratelimit.Limit, room Level, now int64) int64 {
	return slotStart(l, s.oldestBeyond(room.Units)+slots(l)) - now
}

func (*slidingWindow) trace(s *State, l *ratelimit.Limit, _, now int64) int64 {
	if s.Units == 0 {
		return 0
	}
	entries, firstSlot := s.log.live(), floorDiv(now, period(l))*slots(l)
	older := after(entries, firstSlot-1-s.Stamp)
	if older == 0 {
		return s.Units
	}
	return min(entries[len(entries)-1].total-entries[older-1].total, s.Units)
}

func (*slidingWindow) Shape(l *ratelimit.Limit, _ int64) Shape { return Shape{slots(l)} }

// Parse reads a slot, its count, and the counts of the slots before it.
func (*slidingWindow) Parse(s *State, fields []int64) bool {
	if len(fields) < 2 {
		return false
	}
	newest := fields[0]
	s.Stamp = newest
	for age, count := range slices.Backward(fields[1:]) {
		s.addLog(count, newest-int64(age))
	}
	return true
}

func (*slidingWindow) StepEnd(l *ratelimit.Limit, t int64) int64 { return slotStart(l, slotOf(l, t)+1) }

func (*slidingWindow) Expiry(l *ratelimit.Limit, charge *ratelimit.Receipt) int64 {
	return slotStart(l, slotOf(l, charge.At)+slots(l))
}
