package fallback_test

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

// crowd is the work that holds one key's slots, as it really is.
type crowd struct {
	sync.Mutex
	running, admitted int64
	mostCalm, most    int64
}

func (c *crowd) add(n int64, calm bool) {
	c.Lock()
	defer c.Unlock()
	c.running, c.admitted = c.running+n, c.admitted+max(n, 0)
	if c.most = max(c.most, c.running); calm && n > 0 {
		c.mostCalm = max(c.mostCalm, c.running)
	}
}

// TestSimulationOfSlots runs holders through each kind of trouble. In half the histories their tickets
// travel, and are renewed and ended on any instance.
func TestSimulationOfSlots(t *testing.T) {
	for seed := range *seeds {
		t.Run(strconv.Itoa(seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				s := newScenario(seed)
				s.cost, s.limit = 1, newLimit(ratelimit.Concurrency, pick[int64](s.random, 1, 5, 40), pick(s.random, 3*time.Second, time.Minute))
				if s.playSlots(t, seed%2 == 0); t.Failed() {
					t.Logf("%v", s)
				}
			})
		})
	}
}

func (s *scenario) playSlots(t *testing.T, travels bool) {
	const meanHold = 700 * time.Millisecond
	server, claim, count := redistest.NewMemory(nil), s.limit.For("k"), s.limit.Count()
	fleet := make([]simulated, s.instances)
	for i := range fleet {
		fleet[i] = s.start(&redistest.Link{Server: server})
	}
	var fleetMu sync.Mutex
	at := func(instance int) simulated {
		fleetMu.Lock()
		defer fleetMu.Unlock()
		return fleet[instance]
	}
	var running sync.WaitGroup
	running.Go(func() {
		time.Sleep(s.begins)
		s.afflict(server, fleet, &fleetMu)
	})

	var truly, inTrouble crowd
	start, offered, gap := time.Now(), 0.0, float64(meanHold)/s.load/float64(count)
	for time.Since(start) < s.length()+aftermath {
		time.Sleep(time.Duration(gap * (0.5 + s.random.Float64())))
		began := time.Since(start)
		first, troubled := s.route(began), began > s.begins && began < s.begins+s.lasts
		holds, later := time.Duration(s.random.ExpFloat64()*float64(meanHold)), []int{s.route(began), s.route(began)}
		if troubled {
			offered++
		}
		running.Go(func() {
			host := at(first)
			ticket, err := ratelimit.New(host.store).Admit(t.Context(), ratelimit.Request{Claims: []ratelimit.Claim{claim}})
			if !assert.NoError(t, err) || !ticket.Allowed {
				return
			}
			if troubled {
				inTrouble.add(1, false)
			}
			truly.add(1, began < s.begins-redistest.LinkTimeout || began > s.length() && s.limit.Period() < time.Minute)
			if travels {
				ticket = holdElsewhere(t, ticket, holds, func(step int) *ratelimit.Limiter { return ratelimit.New(at(later[step%2]).store) })
			} else {
				ctx := ticket.Context(t.Context())
				select {
				case <-time.After(holds):
				case <-host.stopped: // work ends with its process
				}
				assert.True(t, ctx.Err() == nil || s.trouble == oneCutOff || s.trouble == restart, context.Cause(ctx))
			}
			truly.add(-1, false)
			assert.NoError(t, ticket.Settle(t.Context()))
		})
	}
	running.Wait()
	time.Sleep(100 * time.Millisecond)

	if mustLapse := s.trouble == restart || s.trouble == oneCutOff && travels; !mustLapse {
		d, _ := ratelimit.New(server).Peek(t.Context(), claim)
		assert.Zero(t, d.Used, "slots are stuck")
	}
	time.Sleep(s.limit.Period())
	d, _ := ratelimit.New(server).Peek(t.Context(), claim)
	assert.Zero(t, d.Used, "slots outlast the period")
	assert.LessOrEqual(t, truly.mostCalm, count, "too many while all is well")
	assert.LessOrEqual(t, truly.most, s.mostSlots(), "too many")
	if s.instances == 1 && s.load < 1 && count > 5 {
		assert.GreaterOrEqual(t, float64(inTrouble.admitted), 0.9*offered, "too few")
	} else if s.pattern == spread && s.load < 1 && count >= 10*int64(s.instances) && s.trouble != restart {
		assert.GreaterOrEqual(t, float64(inTrouble.admitted), 0.6*offered-2, "too few")
	}
	for _, in := range fleet {
		assert.NoError(t, in.store.Close())
	}
}

// holdElsewhere renews a ticket's text twice a second, and returns it resumed.
func holdElsewhere(t *testing.T, ticket *ratelimit.Ticket, holds time.Duration, at func(step int) *ratelimit.Limiter) *ratelimit.Ticket {
	text, _ := ticket.MarshalText()
	for step := 0; ; step++ {
		time.Sleep(min(holds, 500*time.Millisecond))
		resumed, err := at(step).Resume(text)
		if assert.NoError(t, err); holds <= 500*time.Millisecond {
			return resumed
		}
		holds -= 500 * time.Millisecond
		_ = resumed.Renew(t.Context())
	}
}

// mostSlots restates docs/outages.md.
func (s *scenario) mostSlots() int64 {
	count, instances := s.limit.Count(), int64(s.instances)
	switch {
	case s.trouble == slowLink:
		return count
	case s.trouble == emptied || s.trouble == killed || s.trouble == restart:
		return 3*count + instances
	case instances == 1:
		return count
	}
	return 2*count + instances
}

func TestACalendarKeepsItsEdgeThroughAnOutage(t *testing.T) {
	withFleet(t, 2, func(f *fleet) {
		midnightIn := 10 * time.Second
		zone := time.FixedZone("", -int(time.Now().Add(midnightIn).Unix()%86400))
		c := ratelimit.MustLimit(ratelimit.Spec{Name: "test", Algorithm: ratelimit.FixedWindow, Count: 100, Calendar: ratelimit.Day, TimeZone: zone}).For("k")
		assert.Equal(f, 100, f.offer(150, c))
		f.setDown(true)
		time.Sleep(midnightIn - time.Millisecond)
		assert.Zero(f, f.offer(10, c))
		time.Sleep(time.Millisecond)
		assert.Equal(f, 60, f.offer(60, c))
		f.restore()
		assert.Equal(f, 60, f.used(c))
		assert.Equal(f, 40, f.offer(100, c))
	})
}

func TestAStickyTenantKeepsAllItsSlotsInAnOutage(t *testing.T) {
	withFleet(t, 10, func(f *fleet) {
		c := newLimit(ratelimit.Concurrency, 5, time.Minute).For("k")
		fill := func() {
			for range 5 {
				defer f.admit(f.instances[0], c).Release()
			}
			assert.False(f, f.allow(f.instances[0], c).Allowed)
		}
		fill()
		fill()
		f.setDown(true)
		fill()
		fill()
	})
}

func TestFreeingASlotAgainInAnOutageMakesNoNewOne(t *testing.T) {
	for _, size := range []int{1, 2} {
		withFleet(t, size, func(f *fleet) {
			in, c := f.instances[0], newLimit(ratelimit.Concurrency, 4, time.Minute).For("k")
			var repeats []*ratelimit.Ticket
			for range 10 {
				ticket := f.admit(in, c)
				repeats = append(repeats, f.resume(in, ticket))
				require.NoError(f, ticket.Settle(f.Context()))
			}
			f.setDown(true)
			for _, ticket := range repeats {
				require.NoError(f, ticket.Settle(f.Context()))
				assert.True(f, ticket.Repeat)
			}
			assert.Equal(f, 4, f.offer(30, c))
		})
	}
}

func TestTicketsThatChangeNothingLeaveRoomForRefunds(t *testing.T) {
	withFleet(t, 1, func(f *fleet) {
		in, c := f.instances[0], newLimit(ratelimit.FixedWindow, 1e6, 100*day).For("k")
		var tickets []*ratelimit.Ticket
		for range 1100 {
			tickets = append(tickets, f.resume(in, f.admit(in, c)))
		}
		f.setDown(true)
		for i, ticket := range tickets {
			require.NoError(f, ticket.Settle(f.Context(), c.N(int64(1-i/1050))))
		}
		f.restore()
		assert.Equal(f, 1050, f.used(c))
	})
}

// slowLinks are those on which every answer is late: for the store, or for the caller's deadline.
var slowLinks = []struct{ roundTrip, deadline time.Duration }{{150 * time.Millisecond, time.Minute}, {60 * time.Millisecond, 50 * time.Millisecond}}

func (f *fleet) admitWithin(deadline time.Duration, in *instance, c ratelimit.Claim) *ratelimit.Ticket {
	ctx, cancel := context.WithTimeout(f.Context(), deadline)
	defer cancel()
	ticket, err := in.Admit(ctx, ratelimit.Request{Claims: []ratelimit.Claim{c}})
	require.NoError(f, err)
	return ticket
}

func TestSlotsFreedElsewhereAreFreeOnASlowLink(t *testing.T) {
	for _, link := range slowLinks {
		withFleet(t, 2, func(f *fleet) {
			slow, c := f.instances[0], newLimit(ratelimit.Concurrency, 6, time.Minute).For("k")
			slow.link.RoundTrip.Store(int64(link.roundTrip))
			for job := range 30 {
				ticket := f.admitWithin(link.deadline, slow, c)
				require.True(f, ticket.Allowed, "job %d on %v", job, link)
				require.NoError(f, f.resume(f.instances[1], ticket).Settle(f.Context()))
				time.Sleep(200 * time.Millisecond)
			}
			assert.Zero(f, f.used(c))

			held := 0
			for range 20 {
				if ticket := f.admitWithin(link.deadline, slow, c); ticket.Allowed {
					held++
					defer ticket.Release()
				}
			}
			assert.True(f, held >= 3 && held <= 6, "%d are held", held)
		})
	}
}

func TestAsManyAsFitIsAShareInAnOutage(t *testing.T) {
	for _, a := range []ratelimit.Algorithm{ratelimit.TokenBucket, ratelimit.FixedWindow, ratelimit.SlidingLog, ratelimit.Concurrency} {
		withFleet(t, 5, func(f *fleet) {
			c := newLimit(a, 1000, 100*day).For("k").N(5000)
			f.setDown(true)
			for _, in := range f.instances {
				granted, _, err := in.AllowUpTo(f.Context(), c)
				require.NoError(f, err)
				assert.EqualValues(f, 200, granted, a)
			}
		})
	}
}
