package algo

import (
	"math"
	"math/bits"

	"github.com/ratelimit/ratelimit"
)

// Level is an exact amount of usage: Units + Part/period, with the period in
// microseconds. A bucket drains Count parts each microsecond, so nothing is ever rounded.
type Level struct{ Units, Part int64 }

var maxLevel = Level{Units: ratelimit.MaxUsage}

// IsZero reports whether there is no usage.
func (v Level) IsZero() bool { return v == Level{} }

// Remaining returns the whole units of l's capacity that this usage leaves.
func (v Level) Remaining(l *ratelimit.Limit) int64 { return max(l.Capacity()-v.Ceil(), 0) }

// nextLower returns the highest usage that leaves more of l's capacity than v does.
func (v Level) nextLower(l *ratelimit.Limit) Level {
	return Level{Units: max(min(v.Ceil(), l.Capacity())-1, 0)}
}

func (v Level) atMost(w Level) bool {
	return v.Units < w.Units || v.Units == w.Units && v.Part <= w.Part
}

func (v Level) min(w Level) Level {
	if v.atMost(w) {
		return v
	}
	return w
}

// plus saturates at maxLevel.
func (v Level) plus(w Level, period int64) Level {
	v = Level{v.Units + w.Units, v.Part + w.Part}
	if v.Part >= period {
		v = Level{v.Units + 1, v.Part - period}
	}
	return v.min(maxLevel)
}

// minus stops at zero.
func (v Level) minus(w Level, period int64) Level {
	v = Level{v.Units - w.Units, v.Part - w.Part}
	if v.Part < 0 {
		v = Level{v.Units - 1, v.Part + period}
	}
	if v.Units < 0 {
		return Level{}
	}
	return v
}

// Ceil returns the usage, rounded up.
func (v Level) Ceil() int64 {
	if v.Part > 0 {
		return v.Units + 1
	}
	return v.Units
}

// levelOf converts an estimate of some usage.
func levelOf(units float64, period int64) Level {
	whole, fraction := math.Modf(min(units, ratelimit.MaxUsage))
	return Level{int64(whole), int64(fraction * float64(period))}
}

// drained returns how much drains in elapsed microseconds, up to maxLevel.
func drained(elapsed, count, period int64) Level {
	hi, lo := bits.Mul64(uint64(elapsed), uint64(count))
	if hi == 0 && lo < uint64(period) {
		return Level{Part: int64(lo)}
	}
	if hi >= uint64(period) {
		return maxLevel
	}
	units, part := bits.Div64(hi, lo, uint64(period))
	if units >= ratelimit.MaxUsage {
		return maxLevel
	}
	return Level{int64(units), int64(part)}
}

// drainTime returns the microseconds in which v drains, rounded up, up to maxWait.
func drainTime(v Level, count, period int64) int64 {
	hi, lo := bits.Mul64(uint64(v.Units), uint64(period))
	lo, carry := bits.Add64(lo, uint64(v.Part+count-1), 0)
	if hi += carry; hi >= uint64(count) {
		return maxWait
	}
	wait, _ := bits.Div64(hi, lo, uint64(count))
	return int64(min(wait, uint64(maxWait)))
}
