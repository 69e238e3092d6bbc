package algo

import (
	"math"

	"github.com/ratelimit/ratelimit"
)

// estimates is what can be told of a state from decisions alone, as a fallback has to.
// Estimates are floats: no store's answer depends on one.
type estimates interface {
	// Left returns the most of a reading's usage that still counts at now.
	Left(l *ratelimit.Limit, r Reading, now int64) float64
	// Between returns the least and the most that was charged between two readings,
	// apart from next's own Cost. The least is negative if usage was certainly taken away.
	Between(l *ratelimit.Limit, last, next Reading) (least, most float64)
	// Date returns the time from which to count usage that lasts until some later one.
	Date(l *ratelimit.Limit, until int64) int64
	// Expiry returns when a charge stops counting.
	Expiry(l *ratelimit.Limit, charge *ratelimit.Receipt) int64

	// assume adds usage that lasts until some time, to a total that has been added so far.
	assume(s *State, l *ratelimit.Limit, total float64, until, now int64)
}

// Reading is a key's state as one decision described it.
type Reading struct {
	Used, Cost int64 // the usage afterwards, and the decision's own part of it
	At, Until  int64 // when it was read, and when it will be 0
	Trace      int64
	Wrote      bool
}

// ReadingOf returns what d says of its key.
func ReadingOf(d *ratelimit.Decision) Reading {
	return Reading{Used: d.Used, Cost: d.Receipt.Cost, At: d.Receipt.At, Until: d.Receipt.At + d.ResetAfter.Microseconds(), Trace: d.Trace, Wrote: d.Receipt.Cost > 0}
}

// Rate returns the units that l frees in a microsecond, in the long run.
func Rate(l *ratelimit.Limit) float64 { return float64(l.Count()) / float64(period(l)) }

// Ceil rounds an estimate up, but not for the error of its own arithmetic.
func Ceil(units float64) int64 {
	return int64(math.Ceil(min(max(units-1e-6, 0), ratelimit.MaxUsage)))
}

// Sketch builds a State from estimates.
type Sketch struct {
	State
	limit *ratelimit.Limit
	total float64
	now   int64
}

// Start empties the sketch.
func (k *Sketch) Start(l *ratelimit.Limit, now int64) {
	k.Clear()
	k.limit, k.total, k.now = l, 0, now
	Of(l).advance(&k.State, l, now)
}

// Add adds usage that lasts until some time. A bucket's lasts as long as it takes to drain.
func (k *Sketch) Add(units float64, until int64) {
	if units > 0 {
		k.total += units
		Of(k.limit).assume(&k.State, k.limit, k.total, until, k.now)
	}
}

// Total returns the usage that has been added.
func (k *Sketch) Total() float64 { return k.total }
