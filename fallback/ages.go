package fallback

import (
	"iter"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
)

const eighths = 8

// ages says how old a sliding window's usage is, which one reading does not. It holds the most that was
// charged in the eighth of a Period of the latest reading, and in each eighth before that.
type ages [eighths]float32

func eighthOf(l *ratelimit.Limit, t int64) int64 { return t / (l.Period().Microseconds() / eighths) }

// add notes units that were charged between two readings. They are dated by the later, which is the safe side.
func (a *ages) add(l *ratelimit.Limit, last, next algo.Reading, units float64) {
	if !algo.Of(l).Slides {
		return
	}
	if passed := min(eighthOf(l, next.At)-eighthOf(l, last.At), eighths); passed > 0 {
		copy(a[passed:], a[:])
		clear(a[:passed])
	}
	a[0] += float32(max(units, 0))
}

// knownUsage yields the most of the last reading's usage that still counts, oldest first, and when each part stops counting.
func (r *record) knownUsage(now int64) iter.Seq2[float64, int64] {
	return func(yield func(units float64, until int64) bool) {
		l, kind := r.limit, algo.Of(r.limit)
		left := kind.Left(l, r.known, now)
		if !kind.Slides {
			yield(left, r.known.Until)
			return
		}
		var parts [eighths + 1]float64
		for age, units := range r.ages {
			parts[age] = min(float64(units), left)
			left -= parts[age]
		}
		parts[eighths] = left
		for age := eighths; age >= 0; age-- {
			newest := (eighthOf(l, r.known.At)-int64(age)+1)*(l.Period().Microseconds()/eighths) - 1
			until := min(untilOf(l, newest), r.known.Until)
			if parts[age] > 0 && until > now && !yield(parts[age], until) {
				return
			}
		}
	}
}
