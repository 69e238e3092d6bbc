package fallback

import (
	"sync/atomic"
	"time"
)

// clockSlack is how far the primary's clock may drift from ours before ours is moved.
const clockSlack = 5 * time.Millisecond

// clock estimates the primary's, so that windows keep their edges through an outage.
type clock struct {
	start time.Time
	epoch atomic.Int64 // the primary's clock at start, in microseconds
}

func newClock() *clock {
	c := &clock{start: time.Now()}
	c.epoch.Store(c.start.UnixMicro())
	return c
}

func (c *clock) now() int64 { return c.epoch.Load() + time.Since(c.start).Microseconds() }

// set takes a reading of the primary's clock from a round trip that just ended.
func (c *clock) set(reading int64, roundTrip time.Duration) {
	ahead := reading + roundTrip.Microseconds()/2 - c.now()
	if time.Duration(max(ahead, -ahead))*time.Microsecond > roundTrip/2+clockSlack {
		c.epoch.Add(ahead)
	}
}
