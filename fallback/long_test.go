package fallback_test

import (
	"flag"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/fallback"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/redislimit"
)

var long = flag.Bool("long", false, "run the tests that need real time and a quiet machine")

// TestLongOutage overloads four instances with default options for a minute, and
// takes Redis away from 20 s to 30 s.
func TestLongOutage(t *testing.T) {
	if !*long {
		t.Skip("takes two minutes; run with -long")
	}
	t.Run("killed", func(t *testing.T) { runOutage(t, (*redistest.Server).Kill, (*redistest.Server).Start, false) })
	t.Run("frozen", func(t *testing.T) { runOutage(t, (*redistest.Server).Freeze, (*redistest.Server).Thaw, true) })
}

// flow is the traffic on one limit, and what came of it.
type flow struct {
	limit *ratelimit.Limit
	every time.Duration // between one instance's calls
	quota float64

	mu           sync.Mutex
	allowed      float64
	slowest      time.Duration
	lastDegraded time.Time
}

func runOutage(t *testing.T, begin, end func(*redistest.Server), keepsData bool) {
	var flows []*flow
	for a := ratelimit.TokenBucket; a <= ratelimit.SlidingWindow; a++ {
		perSecond := &flow{limit: newLimit(a, 100, time.Second), every: 10 * time.Millisecond, quota: 6000}
		perHour := &flow{limit: newLimit(a, 2000, time.Hour), every: 80 * time.Millisecond, quota: 2000} // half is gone at 20 s
		if a.IsBucket() {
			perSecond.quota, perHour.quota = 6100, 2033
		}
		if flows = append(flows, perSecond); keepsData {
			flows = append(flows, perHour)
		}
	}
	if left := time.Until(time.Now().Truncate(time.Hour).Add(time.Hour)); left < 65*time.Second {
		time.Sleep(left)
	}
	server := redistest.Start(t)
	start := time.Now().Truncate(time.Second).Add(time.Second)
	var running sync.WaitGroup
	for range 4 {
		in := newInstance(t, redislimit.New(redistest.Client(t, server.Addr), nil), fallback.Options{})
		for _, f := range flows {
			running.Go(func() { f.run(t, in, start) })
		}
	}
	time.Sleep(time.Until(start.Add(20 * time.Second)))
	begin(server)
	time.Sleep(10 * time.Second)
	end(server)
	back := time.Now()
	running.Wait()

	for _, f := range flows {
		share, resumed := f.allowed/f.quota, f.lastDegraded.Sub(back)
		t.Logf("%-45v %5.1f%% of the quota, slowest call %v, shared again after %v", f.limit, 100*share, f.slowest.Round(time.Millisecond), resumed.Round(time.Millisecond))
		assert.True(t, share >= 0.90 && share <= 1.05, fmt.Sprint(f.limit))
	}
}

func (f *flow) run(t *testing.T, in *instance, start time.Time) {
	var maxDelay time.Duration
	if f.limit.Algorithm() == ratelimit.LeakyBucket {
		maxDelay = f.limit.Period()
	}
	for next := start; next.Before(start.Add(time.Minute)) && time.Since(start) < time.Minute; next = next.Add(f.every) {
		time.Sleep(time.Until(next))
		called := time.Now()
		d, err := in.Reserve(t.Context(), maxDelay, f.limit.For("k"))
		assert.NoError(t, err)
		f.mu.Lock()
		f.slowest = max(f.slowest, time.Since(called))
		if d.Allowed {
			f.allowed++
		}
		if d.Degraded {
			f.lastDegraded = called
		}
		f.mu.Unlock()
	}
}
