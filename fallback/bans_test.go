package fallback_test

import (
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

// TestSimulationOfBans has one user guess without a pause, and another stay just within the limit.
func TestSimulationOfBans(t *testing.T) {
	for seed := range *seeds / 3 {
		t.Run(strconv.Itoa(seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				s := newScenario(seed)
				s.limit = ratelimit.MustLimit(ratelimit.Spec{Name: "test", Algorithm: pick(s.random, ratelimit.TokenBucket, ratelimit.SlidingLog), Count: 5, Period: time.Second, Ban: time.Hour})
				if s.playBans(t); t.Failed() {
					t.Logf("%v", s)
				}
			})
		})
	}
}

func (s *scenario) playBans(t *testing.T) {
	server := redistest.NewMemory(nil)
	fleet := make([]simulated, s.instances)
	for i := range fleet {
		fleet[i] = s.start(&redistest.Link{Server: server})
	}
	var fleetMu sync.Mutex
	call := func(instance int, key string) ratelimit.Decision {
		fleetMu.Lock()
		lim := ratelimit.New(fleet[instance].store)
		fleetMu.Unlock()
		d, err := lim.Allow(t.Context(), s.limit.For(key))
		assert.NoError(t, err)
		return d
	}
	for i := range 6 + s.instances {
		call(i%s.instances, "guesser")
	}
	var running sync.WaitGroup
	running.Go(func() {
		time.Sleep(s.begins)
		s.afflict(server, fleet, &fleetMu)
	})
	for start := time.Now(); time.Since(start) < s.length(); time.Sleep(230 * time.Millisecond) {
		instance := s.route(time.Since(start))
		running.Go(func() { assert.Zero(t, call(instance, "honest").BannedFor) })
		running.Go(func() {
			assert.True(t, call(instance, "guesser").BannedFor > 0 || s.trouble == restart && instance == 0)
		})
	}
	running.Wait()
	d, _ := ratelimit.New(server).Peek(t.Context(), s.limit.For("guesser"))
	assert.InDelta(t, time.Hour, d.BannedFor, float64(time.Minute))
	for _, in := range fleet {
		assert.NoError(t, in.store.Close())
	}
}

func TestABanThatBeginsInAnOutageReachesTheFleet(t *testing.T) {
	withFleet(t, 1, func(f *fleet) {
		c := ratelimit.MustLimit(ratelimit.Spec{Name: "test", Algorithm: ratelimit.SlidingLog, Count: 5, Period: time.Second, Ban: time.Minute, MaxBan: time.Hour}).For("k")
		f.setDown(true)
		time.Sleep(time.Second)
		assert.Equal(f, 5, f.offer(200, c))
		f.restore()
		direct := ratelimit.New(f.primary)
		d, err := direct.Peek(f.Context(), c)
		require.NoError(f, err)
		assert.Equal(f, 58*time.Second, d.BannedFor)

		time.Sleep(time.Minute)
		f.setDown(true)
		assert.Equal(f, 5, f.offer(6, c))
		assert.Equal(f, 2*time.Minute, f.allow(f.instances[0], c).BannedFor)
	})
}

func TestBansHoldOnASlowLink(t *testing.T) {
	l := ratelimit.MustLimit(ratelimit.Spec{Name: "test", Algorithm: ratelimit.SlidingLog, Count: 6, Period: time.Second, Ban: time.Hour})
	for _, link := range slowLinks {
		withFleet(t, 3, func(f *fleet) {
			for range 7 {
				_, _ = ratelimit.New(f.primary).Allow(f.Context(), l.For("banned"))
			}
			time.Sleep(time.Minute)
			for _, in := range f.instances {
				in.link.RoundTrip.Store(int64(link.roundTrip))
			}
			admitted := 0
			for i := range 100 {
				if f.admitWithin(link.deadline, f.instances[i%3], l.For("banned")).Allowed {
					admitted++
				}
			}
			assert.LessOrEqual(f, admitted, 3, "one call for each instance, before it hears")
			for i := range 40 {
				assert.Zero(f, f.admitWithin(link.deadline, f.instances[i%3], l.For("honest")).BannedFor)
				time.Sleep(200 * time.Millisecond)
			}
			if onlyCallersAreHasty := link.roundTrip < redistest.LinkTimeout; onlyCallersAreHasty {
				var last *ratelimit.Ticket
				for i := range 100 {
					last = f.admitWithin(link.deadline, f.instances[i%3], l.For("flooder"))
					time.Sleep(30 * time.Millisecond)
				}
				assert.Positive(f, last.BannedFor)
			}
		})
	}
}

// What was last seen in the primary counts for as long as it might, which is enough to deny a call but not to ban.
func TestAnOutageBansNobodyWhoStaysWithinTheLimit(t *testing.T) {
	for _, algorithm := range []ratelimit.Algorithm{ratelimit.TokenBucket, ratelimit.FixedWindow, ratelimit.SlidingLog} {
		for before := 5; before < 15; before++ {
			withFleet(t, 1, func(f *fleet) {
				c := ratelimit.MustLimit(ratelimit.Spec{Name: "test", Algorithm: algorithm, Count: 5, Period: time.Second, Ban: time.Hour}).For("k")
				for call := range 40 {
					f.setDown(call >= before && call < 25)
					require.Zero(f, f.allow(f.instances[0], c).BannedFor, "%v: call %d, in an outage from call %d", algorithm, call, before)
					time.Sleep(201 * time.Millisecond)
				}
			})
		}
	}
}

func TestAnOutageDoesNotBanForUsageThatWasResetElsewhere(t *testing.T) {
	withFleet(t, 1, func(f *fleet) {
		c := ratelimit.MustLimit(ratelimit.Spec{Name: "test", Algorithm: ratelimit.SlidingLog, Count: 5, Period: time.Minute, Ban: time.Hour}).For("k")
		assert.Equal(f, 5, f.offer(5, c))
		require.NoError(f, ratelimit.New(f.primary).Reset(f.Context(), c))
		f.setDown(true)
		assert.Zero(f, f.allow(f.instances[0], c).BannedFor)
		f.restore()
		assert.True(f, f.allow(f.instances[0], c).Allowed)
	})
}

// One instance restores the usage, as late as it might be, before another has found that anything was lost.
func TestUsageThatAnotherInstanceRestoredBansNobody(t *testing.T) {
	for offset := time.Duration(0); offset < 500*time.Millisecond; offset += 20 * time.Millisecond {
		withFleet(t, 2, func(f *fleet) {
			c := ratelimit.MustLimit(ratelimit.Spec{Name: "test", Algorithm: ratelimit.SlidingLog, Count: 5, Period: time.Second, Ban: time.Hour}).For("k")
			time.Sleep(offset)
			for call := range 14 {
				if call == 12 {
					f.primary.Empty()
				}
				require.Zero(f, f.allow(f.instances[call/13], c).BannedFor, "call %d, %v into the probes' cycle", call, offset)
				time.Sleep(201 * time.Millisecond)
			}
		})
	}
}

func TestABanHoldsAsSoonAsALateAnswerShowsIt(t *testing.T) {
	c := ratelimit.MustLimit(ratelimit.Spec{Name: "test", Algorithm: ratelimit.SlidingLog, Count: 6, Period: time.Second, Ban: time.Hour}).For("k")
	for range 20 { // who pays for the first call is the scheduler's choice
		withFleet(t, 1, func(f *fleet) {
			for range 7 {
				_, _ = ratelimit.New(f.primary).Allow(f.Context(), c)
			}
			time.Sleep(5 * time.Second)
			in := f.instances[0]
			in.link.RoundTrip.Store(int64(150 * time.Millisecond))
			require.True(f, f.allow(in, c).Allowed, "released after 100 ms, before it hears")
			time.Sleep(60 * time.Millisecond)
			require.Positive(f, f.allow(in, c).BannedFor)
		})
	}
}
