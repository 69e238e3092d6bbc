package fallback_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

// history is what happened in a scenario. Its bounds are in calls, and restate docs/outages.md.
type history struct {
	*scenario
	calls    []*call
	recorded int64 // units that the server ended with
}

type call struct {
	at, took          time.Duration
	instance          int
	allowed, degraded bool
	ideal             bool // one limiter that never fails allowed it
}

func (h *history) count(match func(*call) bool) (n float64) {
	for _, c := range h.calls {
		if match(c) {
			n++
		}
	}
	return n
}

func (h *history) is(troubles ...trouble) bool { return slices.Contains(troubles, h.trouble) }

// capacity is the calls that fit the limit at once.
func (h *history) capacity() float64 { return float64(h.limit.Capacity()) / float64(h.cost) }

// periods is how many Periods the trouble and the recovery touch.
func (h *history) periods() float64 {
	return math.Ceil(float64(h.lasts+2*time.Second) / float64(h.limit.Period()))
}

// fleet is how many instances the key reaches.
func (h *history) fleet() float64 {
	if h.pattern == sticky {
		return 1
	}
	return float64(h.instances)
}

func (h *history) troubled(c *call) bool {
	return c.at >= h.begins-redistest.LinkTimeout && c.at < h.begins+h.lasts+2*time.Second
}

// staleness is the most that was admitted, before the trouble, since some instance last asked.
func (h *history) staleness() (most float64) {
	for instance := range int(h.fleet()) {
		var since float64
		for _, c := range h.calls {
			if c.at < h.begins && c.instance == instance {
				since = 0
			} else if c.at < h.begins && c.allowed {
				since++
			}
		}
		most = max(most, min(since, h.capacity()))
	}
	return most
}

func (h *history) check(t *testing.T) {
	admitted, ideal := h.count(func(c *call) bool { return c.allowed }), h.count(func(c *call) bool { return c.ideal })
	assert.LessOrEqual(t, admitted, ideal+h.tooMany(), "too many; ideally %v", ideal)
	assert.GreaterOrEqual(t, admitted, ideal-h.tooFew(), "too few; ideally %v", ideal)
	if h.limit.Period() >= forever {
		h.checkLedger(t, admitted)
	}
	patience := redistest.LinkTimeout
	if h.is(deadlines) {
		patience = 20 * time.Millisecond
	}
	if h.leased { // a denial waits for the instance's own leases to go back, and is tried again
		patience += 2 * redistest.LinkTimeout
	}
	assert.Zero(t, h.count(func(c *call) bool { return c.took > 2*patience }), "calls that waited long")
	assert.Zero(t, h.count(func(c *call) bool { return c.degraded && (h.is(slowLink) || !h.troubled(c)) }), "degraded without cause")
}

// reordering is what a different order of the same calls can change, with no trouble at all.
func (h *history) reordering() float64 {
	if h.limit.Period() >= forever {
		return 0
	}
	return 2 + 0.03*h.count(func(c *call) bool { return c.ideal })
}

func (h *history) tooMany() float64 {
	excess := h.reordering()
	if h.is(slowLink) {
		return excess
	}
	quota := h.count(func(c *call) bool { return c.ideal && h.troubled(c) })
	if h.fleet() > 1 {
		oneCallEach := h.fleet() * h.periods()
		excess += oneCallEach + h.staleness() + 0.1*quota
	}
	if h.pattern == shifting && h.instances > 1 || h.is(oneCutOff) && h.fleet() > 1 {
		excess += h.capacity() * h.periods() // an instance's share, on top of the whole limit
	}
	if h.is(restart) { // a fresh share, and what the old instance never paid
		excess += 2 * h.capacity()
	}
	if h.is(emptied, killed) && h.leased {
		excess += h.capacity() / 8
	}
	return excess
}

func (h *history) tooFew() float64 {
	shortfall := h.reordering()
	if h.is(slowLink) {
		return shortfall
	}
	quota := h.count(func(c *call) bool { return c.ideal && h.troubled(c) })
	before := h.count(func(c *call) bool { return c.at < h.begins && c.allowed })
	share := h.capacity() / float64(h.instances)
	switch {
	case h.instances == 1 || h.pattern == sticky && before >= 12 && !h.is(restart):
	case h.pattern == sticky || h.pattern == shifting || h.is(restart) || h.pattern == uneven && before < 150 || share < 5:
		shortfall += quota // nothing was known of the traffic, or it changed, or the limit is too small to divide
	default:
		shortfall += 0.1*quota + h.fleet()*h.periods() + 2*math.Sqrt(quota*h.fleet())
	}
	if a := h.limit.Algorithm(); h.load > 1 && h.limit.Period() < forever && (a == ratelimit.SlidingLog || a == ratelimit.SlidingWindow) {
		shortfall += h.capacity()/4 + 2 // the age of usage that was known is rounded down
	}
	if h.is(lateReplies, deadlines) && h.load > 1 {
		shortfall += 0.25 * quota // calls that were denied here hold units there until they are refunded
	}
	if h.is(lostReplies) { // calls that were denied here may have been charged there
		shortfall += 4 * h.fleet()
	}
	return shortfall
}

// checkLedger compares what the server ends with to what was admitted.
func (h *history) checkLedger(t *testing.T, admitted float64) {
	recorded, due := float64(h.recorded)/float64(h.cost), min(admitted, h.capacity())
	least, most := due, due
	switch {
	case h.is(lostReplies):
		most += 4 * h.fleet()
	case h.is(emptied, killed):
		least -= h.staleness() + h.fleet()
	case h.is(restart):
		least -= h.count(func(c *call) bool { return c.allowed && c.degraded && c.instance == 0 })
	}
	const drained = 0.01
	assert.GreaterOrEqual(t, recorded, min(least, math.Floor(h.capacity()))-drained, "usage was lost")
	assert.LessOrEqual(t, recorded, min(most, h.capacity())+drained, "too much was charged")
}
