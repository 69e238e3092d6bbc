package fallback_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/fallback"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/redislimit"
)

// backend is a server that a fleet can reach, and what can befall it.
type backend interface {
	connect() ratelimit.Store
	direct() ratelimit.Store
	setRoundTrip(time.Duration)
	pause(time.Duration)
	stop()
	start()
	restartEmpty()
}

// world is a fleet with default options.
type world struct {
	*testing.T
	backend
	instances []*instance
}

// inBothWorlds runs a story for each size of fleet: on fake time and, with -long, on a real Redis.
func inBothWorlds(t *testing.T, name string, size int, story func(w *world)) {
	run := func(t *testing.T, b backend) {
		w := &world{T: t, backend: b}
		for range size {
			w.instances = append(w.instances, newInstance(t, b.connect(), fallback.Options{}))
		}
		time.Sleep(1500 * time.Millisecond) // for the instances to count each other
		story(w)
	}
	t.Run(name+"/simulated", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { run(t, &simulatedBackend{server: redistest.NewMemory(nil)}) })
	})
	if *long {
		t.Run(name+"/redis", func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			run(t, &redisBackend{t, server, redistest.StartRelay(t, server.Addr)})
		})
	}
}

type simulatedBackend struct {
	server *redistest.Memory
	links  []*redistest.Link
	down   bool
}

func (b *simulatedBackend) connect() ratelimit.Store {
	link := &redistest.Link{Server: b.server}
	link.Down.Store(b.down)
	b.links = append(b.links, link)
	return link
}

func (b *simulatedBackend) direct() ratelimit.Store { return b.server }
func (b *simulatedBackend) pause(d time.Duration)   { b.server.Pause(d); time.Sleep(d) }
func (b *simulatedBackend) stop()                   { b.setDown(true) }
func (b *simulatedBackend) start()                  { b.setDown(false) }
func (b *simulatedBackend) restartEmpty()           { b.server.Empty() }

func (b *simulatedBackend) setDown(down bool) {
	b.down = down
	for _, link := range b.links {
		link.Down.Store(down)
	}
}

func (b *simulatedBackend) setRoundTrip(d time.Duration) {
	for _, link := range b.links {
		link.RoundTrip.Store(int64(d))
	}
}

type redisBackend struct {
	t      *testing.T
	server *redistest.Server
	relay  *redistest.Relay
}

func (b *redisBackend) connect() ratelimit.Store {
	return redislimit.New(redistest.Client(b.t, b.relay.Addr), nil)
}

func (b *redisBackend) direct() ratelimit.Store {
	store := redislimit.New(redistest.Client(b.t, b.server.Addr), &redislimit.Options{Timeout: redistest.Patience})
	b.t.Cleanup(func() { _ = store.Close() })
	return store
}

func (b *redisBackend) setRoundTrip(d time.Duration) { b.relay.Delay.Store(int64(d)) }
func (b *redisBackend) pause(d time.Duration)        { b.server.Freeze(); time.Sleep(d); b.server.Thaw() }
func (b *redisBackend) stop()                        { b.server.Do("save"); b.server.Kill() }
func (b *redisBackend) start()                       { b.server.Start() }
func (b *redisBackend) restartEmpty()                { b.server.Kill(); b.server.Start() }

// tally counts what became of some calls.
type tally struct{ calls, allowed, degraded atomic.Int64 }

func (n *tally) deniedPercent() float64 {
	return 100 * float64(n.calls.Load()-n.allowed.Load()) / float64(n.calls.Load())
}

func (w *world) call(ctx context.Context, instance int, c ratelimit.Claim, n *tally) {
	var maxDelay time.Duration
	if c.Limit().Algorithm().IsQueue() {
		maxDelay = c.Limit().Period()
	}
	d, err := w.instances[instance].Reserve(ctx, maxDelay, c)
	assert.NoError(w, err)
	if n.calls.Add(1); d.Allowed {
		n.allowed.Add(1)
	}
	if d.Degraded {
		n.degraded.Add(1)
	}
}

// burst makes calls one after another, on each instance in turn.
func (w *world) burst(calls int, c ratelimit.Claim) int {
	var n tally
	for i := range calls {
		w.call(w.Context(), i%len(w.instances), c, &n)
	}
	return int(n.allowed.Load())
}

// source says where the i'th call goes, and what it claims.
type source func(i int) (instance int, c ratelimit.Claim)

// offer makes calls at an even rate for some time, without waiting for each answer.
func (w *world) offer(perSecond int, lasts time.Duration, next source) *tally {
	var n tally
	var calls sync.WaitGroup
	start, gap := time.Now(), time.Second/time.Duration(perSecond)
	for i := range int(lasts / gap) {
		time.Sleep(time.Until(start.Add(time.Duration(i) * gap)))
		instance, c := next(i)
		calls.Go(func() { w.call(w.Context(), instance, c, &n) })
	}
	time.Sleep(time.Until(start.Add(lasts)))
	calls.Wait()
	return &n
}

// atRandom spreads one claim over the fleet, after sending some fraction of it to the first instance.
func (w *world) atRandom(c ratelimit.Claim, toFirst float64) source {
	random := rand.New(rand.NewPCG(1, 2))
	return func(int) (int, ratelimit.Claim) {
		if random.Float64() < toFirst {
			return 0, c
		}
		return random.IntN(len(w.instances)), c
	}
}

func (w *world) recorded(c ratelimit.Claim) ratelimit.Decision {
	d, err := ratelimit.New(w.direct()).Peek(w.Context(), c)
	require.NoError(w, err)
	return d
}

func (w *world) awaitHealth(degraded bool) {
	for _, in := range w.instances {
		for start := time.Now(); in.store.Status().Degraded != degraded; time.Sleep(10 * time.Millisecond) {
			require.Less(w, time.Since(start), redistest.Patience)
		}
	}
}

func (w *world) assertNoBreakerOpened() {
	for _, in := range w.instances {
		assert.Empty(w, in.log.lines())
	}
}
