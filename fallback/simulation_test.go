package fallback_test

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/fallback"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/lease"
	"github.com/ratelimit/ratelimit/local"
)

var seeds = flag.Int("seeds", 300, "histories in the simulation")

// TestSimulation runs whole fleets through trouble on fake time, and holds each history to docs/outages.md.
func TestSimulation(t *testing.T) {
	for seed := range *seeds {
		t.Run(strconv.Itoa(seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				s := newScenario(seed)
				h := s.play(t)
				if h.check(t); t.Failed() {
					t.Logf("%v", s)
				}
			})
		})
	}
}

type pattern string

const (
	sticky   pattern = "sticky"   // all on one instance
	spread   pattern = "spread"   // evenly, at random
	uneven   pattern = "uneven"   // 70% on one instance
	shifting pattern = "shifting" // sticky, then spread once the trouble begins
)

type trouble string

const (
	slowLink    trouble = "60 ms away"
	lateReplies trouble = "120 ms away"
	deadlines   trouble = "30 ms away, for callers who wait 20"
	pause       trouble = "a pause of 150 ms"
	freeze      trouble = "frozen"
	refused     trouble = "refusing connections"
	hung        trouble = "unreachable"
	oneCutOff   trouble = "one instance cut off"
	lostReplies trouble = "replies lost"
	emptied     trouble = "restarted empty at once"
	killed      trouble = "killed, and back empty"
	restart     trouble = "an instance restarts in an outage"
)

var troubles = []trouble{slowLink, lateReplies, deadlines, pause, freeze, refused, hung, oneCutOff, lostReplies, emptied, killed, restart}

const (
	calm      = 6 * time.Second // before the trouble
	aftermath = 3 * time.Second
	forever   = 2400 * time.Hour // a Period in which nothing stops counting
)

// scenario is one key's traffic through one kind of trouble.
type scenario struct {
	random    *rand.Rand
	instances int
	limit     *ratelimit.Limit
	cost      int64
	pattern   pattern
	load      float64 // what is offered, over what the limit allows
	leased    bool

	trouble       trouble
	begins, lasts time.Duration
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func newScenario(seed int) *scenario {
	r := rand.New(rand.NewPCG(uint64(seed), 11))
	s := &scenario{
		random: r, instances: pick(r, 1, 2, 3, 4, 1+r.IntN(20)), cost: pick[int64](r, 1, 1, 7, 30_000),
		pattern: pick(r, sticky, spread, uneven, shifting), load: pick(r, 0.4, 2), leased: r.IntN(5) == 0,
		trouble: pick(r, troubles...), begins: calm + time.Duration(r.Int64N(int64(time.Second))), lasts: pick(r, 2*time.Second, 5*time.Second),
	}
	period := pick(r, time.Second, forever)
	calls := pick[int64](r, 3, 8, 40, 100)
	if period == forever {
		calls = pick[int64](r, 3, 40, 400, 1000)
	}
	algorithm := ratelimit.Algorithm(r.IntN(5))
	if algorithm == ratelimit.SlidingLog {
		s.cost = min(s.cost, 900) // its Count is bounded
	}
	s.limit = newLimit(algorithm, calls*s.cost+r.Int64N(s.cost), period)
	if spec := s.limit.Spec(); algorithm == ratelimit.FixedWindow && period == forever && seed%2 == 0 {
		spec.Period, spec.Calendar = 0, ratelimit.Year
		s.limit = ratelimit.MustLimit(spec)
	}
	if s.trouble == pause {
		s.lasts = 150 * time.Millisecond
	}
	return s
}

func (s *scenario) String() string {
	return fmt.Sprintf("%d instances, leased %t; %v at cost %d; %s traffic at %v times the limit; %s from %v for %v",
		s.instances, s.leased, s.limit, s.cost, s.pattern, s.load, s.trouble, s.begins, s.lasts)
}

func (s *scenario) length() time.Duration { return s.begins + s.lasts + aftermath }

// gap returns the time to the next call.
func (s *scenario) gap() time.Duration {
	calls := s.load * float64(s.limit.Count()) / float64(s.cost)
	mean := float64(min(s.limit.Period(), s.length())) / calls
	return time.Duration(mean * (0.5 + s.random.Float64()))
}

func (s *scenario) route(at time.Duration) int {
	onFirst := s.pattern == sticky || s.pattern == shifting && at < s.begins || s.pattern == uneven && s.random.Float64() < 0.7
	if onFirst {
		return 0
	}
	return s.random.IntN(s.instances)
}

// simulated is one instance of a fleet.
type simulated struct {
	link    *redistest.Link
	store   ratelimit.Store
	stopped chan struct{}
}

func (s *scenario) start(link *redistest.Link) simulated {
	var store ratelimit.Store = fallback.New(link, &fallback.Options{Instances: s.instances, Logger: slog.New(slog.DiscardHandler)})
	if s.leased {
		store = lease.New(store, nil)
	}
	_, _ = ratelimit.New(store).Peek(context.Background(), s.limit.For("another user")) // so that it counts as one of the fleet
	return simulated{link, store, make(chan struct{})}
}

func (s *scenario) play(t *testing.T) *history {
	server, h := redistest.NewMemory(nil), &history{scenario: s}
	ideal, claim := ratelimit.New(local.New(nil)), s.limit.For("k").N(s.cost)
	var maxDelay time.Duration
	if s.limit.Algorithm().IsQueue() {
		maxDelay = s.limit.Period()
	}
	fleet := make([]simulated, s.instances)
	for i := range fleet {
		fleet[i] = s.start(&redistest.Link{Server: server})
	}
	var fleetMu sync.Mutex
	var running sync.WaitGroup
	start := time.Now()
	running.Go(func() {
		time.Sleep(s.begins)
		s.afflict(server, fleet, &fleetMu)
	})

	for time.Sleep(s.gap()); time.Since(start) < s.length(); time.Sleep(s.gap()) {
		c := &call{at: time.Since(start)}
		c.instance = s.route(c.at)
		d, _ := ideal.Reserve(t.Context(), maxDelay, claim)
		c.ideal, h.calls = d.Allowed, append(h.calls, c)
		fleetMu.Lock()
		lim := ratelimit.New(fleet[c.instance].store)
		fleetMu.Unlock()
		running.Go(func() {
			ctx := t.Context()
			if s.trouble == deadlines {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, 20*time.Millisecond)
				defer cancel()
			}
			d, err := lim.Reserve(ctx, maxDelay, claim)
			assert.NoError(t, err)
			c.allowed, c.degraded, c.took = d.Allowed, d.Degraded, time.Since(start)-c.at
		})
	}
	running.Wait()
	time.Sleep(2 * time.Second)
	d, _ := ratelimit.New(server).Peek(t.Context(), claim)
	h.recorded = d.Used
	for _, in := range fleet {
		assert.NoError(t, in.store.Close())
	}
	return h
}

// afflict begins the trouble, and ends it.
func (s *scenario) afflict(server *redistest.Memory, fleet []simulated, fleetMu *sync.Mutex) {
	set := func(on bool) {
		for i, in := range fleet {
			var roundTrip time.Duration
			if on {
				roundTrip = map[trouble]time.Duration{slowLink: 60, lateReplies: 120, deadlines: 30}[s.trouble] * time.Millisecond
			}
			in.link.RoundTrip.Store(int64(roundTrip))
			in.link.Down.Store(on && slices.Contains([]trouble{refused, killed, restart}, s.trouble))
			in.link.Hung.Store(on && (s.trouble == hung || s.trouble == oneCutOff && i == 0))
			in.link.Deaf.Store(on && s.trouble == lostReplies)
		}
	}
	set(true)
	defer set(false)
	switch s.trouble {
	case pause, freeze:
		server.Pause(s.lasts)
	case emptied, killed:
		server.Empty()
	case restart:
		time.Sleep(s.lasts / 2)
		fleetMu.Lock()
		old := fleet[0]
		fleet[0] = s.start(old.link)
		fleetMu.Unlock()
		_ = old.store.Close()
		close(old.stopped)
		time.Sleep(s.lasts / 2)
		return
	default:
	}
	time.Sleep(s.lasts)
}
