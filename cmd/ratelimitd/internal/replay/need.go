package replay

import (
	"math"

	"github.com/ratelimit/ratelimit"
)

// bucketNeed finds the least count at which a bucket would never have denied one key.
//
// A bucket passes every call if, between any two, the units asked for are at most its burst and what drains
// meanwhile. So each call is tested against the earlier one that is worst for it. As the count only rises,
// that one only moves forward along the lower hull of the units asked for over time.
type bucketNeed struct {
	hull  []point
	total float64
}

// point is a call: its time in microseconds, and the units asked for before it.
type point struct{ at, before float64 }

// add returns the count that is needed after one more call, given what was needed before.
func (b *bucketNeed) add(c ratelimit.Claim, now int64, need float64) float64 {
	at, period, burst := float64(now), float64(c.Limit().Period().Microseconds()), ownBurst(c.Limit())
	next := point{at, b.total}
	b.total += float64(c.Cost())
	if n := len(b.hull); n == 0 || b.hull[n-1].at < at {
		for ; n > 1 && slope(b.hull[n-2], b.hull[n-1]) >= slope(b.hull[n-1], next); n-- {
			b.hull = b.hull[:n-1]
		}
		b.hull = append(b.hull, next)
	}
	for {
		units, periods := b.total-b.hull[0].before, (at-b.hull[0].at)/period
		if burst == 0 {
			need = max(need, units/(1+periods))
		} else if units > burst {
			need = max(need, (units-burst)/periods) // which is infinite if they came at once
		}
		if len(b.hull) == 1 || slope(b.hull[0], b.hull[1])*period > need {
			return need
		}
		b.hull = b.hull[1:]
	}
}

func slope(from, to point) float64 { return (to.before - from.before) / (to.at - from.at) }

// ownBurst returns a bucket's burst, or 0 if that is its count.
func ownBurst(l *ratelimit.Limit) float64 {
	if l.Capacity() == l.Count() {
		return 0
	}
	return float64(l.Capacity())
}

// countFor returns the count that is enough for a fraction of some sorted needs, or nil if none is.
func countFor(needs []float64, fraction float64) *int64 {
	if len(needs) == 0 {
		return nil
	}
	need := needs[int(math.Ceil(fraction*float64(len(needs))-1e-9))-1]
	if need > ratelimit.MaxUsage {
		return nil
	}
	return new(max(int64(math.Ceil(need*(1-1e-14))), 1))
}
