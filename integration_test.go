package ratelimit_test

import (
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/fallback"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/redislimit"
)

// fleet is four instances, each with its own client, on a miniredis whose clock stands still.
type fleet struct {
	t         *testing.T
	redis     *miniredis.Miniredis
	now       time.Time
	instances []*ratelimit.Limiter
}

func newFleet(t *testing.T) *fleet {
	f := &fleet{t: t, redis: miniredis.RunT(t), now: time.Unix(1_814_400_000, 0)}
	f.redis.SetTime(f.now)
	for range 4 {
		store := redislimit.New(redistest.Client(t, f.redis.Addr()), &redislimit.Options{Timeout: redistest.Patience})
		t.Cleanup(func() { assert.NoError(t, store.Close()) })
		f.instances = append(f.instances, ratelimit.New(store))
	}
	return f
}

func (f *fleet) pass(d time.Duration) {
	f.now = f.now.Add(d)
	f.redis.SetTime(f.now)
	f.redis.FastForward(d)
}

// offer spreads n concurrent calls over the instances, and counts those allowed.
func (f *fleet) offer(n int, claims ...ratelimit.Claim) int {
	var allowed atomic.Int64
	var callers sync.WaitGroup
	for i := range n {
		callers.Go(func() {
			if d, err := f.instances[i%len(f.instances)].Allow(f.t.Context(), claims...); assert.NoError(f.t, err) && d.Allowed {
				allowed.Add(1)
			}
		})
	}
	callers.Wait()
	return int(allowed.Load())
}

var burstingAlgorithms = []ratelimit.Algorithm{ratelimit.TokenBucket, ratelimit.FixedWindow, ratelimit.SlidingLog, ratelimit.SlidingWindow}

func TestInstancesShareOneQuota(t *testing.T) {
	for _, algorithm := range burstingAlgorithms {
		t.Run(algorithm.String(), func(t *testing.T) {
			f, c := newFleet(t), newLimit(algorithm, 100, time.Hour).For("k")
			assert.Equal(t, 100, f.offer(500, c))
			f.pass(time.Hour)
			assert.Equal(t, 100, f.offer(500, c))
			f.pass(time.Hour + time.Second)
			assert.Empty(t, f.redis.Keys())
		})
	}
}

func TestUsersShareAGlobalLimit(t *testing.T) {
	f := newFleet(t)
	user, global := newLimit(ratelimit.SlidingLog, 10, time.Minute), newLimit(ratelimit.FixedWindow, 25, time.Second).For("all")
	assert.Equal(t, 10, f.offer(40, user.For("alice"), global))
	assert.Equal(t, 10, f.offer(40, user.For("bob"), global))
	assert.Equal(t, 5, f.offer(40, user.For("carol"), global))
	f.pass(time.Second)
	assert.Equal(t, 5, f.offer(40, user.For("carol"), global))
}

func TestOneInstanceRefundsAnother(t *testing.T) {
	f, c := newFleet(t), newLimit(ratelimit.TokenBucket, 100, time.Hour).For("k")
	d, err := f.instances[0].Allow(t.Context(), c.N(100))
	require.NoError(t, err)
	require.NoError(t, f.instances[1].Refund(t.Context(), d, c.N(30)))
	assert.Equal(t, 30, f.offer(100, c))
}

func TestTheQuotaHoldsThroughAnOutage(t *testing.T) {
	f := &fleet{t: t, redis: miniredis.RunT(t)}
	c := newLimit(ratelimit.SlidingLog, 100, time.Hour).For("k")
	var stores []*fallback.Store
	for range 4 {
		primary := redislimit.New(redistest.Client(t, f.redis.Addr()), &redislimit.Options{Timeout: 2 * time.Second})
		store := fallback.New(primary, &fallback.Options{Logger: slog.New(slog.DiscardHandler)})
		defer store.Close()
		stores, f.instances = append(stores, store), append(f.instances, ratelimit.New(store))
	}
	allAre := func(want func(fallback.Status) bool) {
		t.Helper()
		require.Eventually(t, func() bool {
			return !slices.ContainsFunc(stores, func(s *fallback.Store) bool { return !want(s.Status()) })
		}, redistest.Patience, 10*time.Millisecond)
	}
	assert.Equal(t, 20, f.offer(20, c))
	time.Sleep(1500 * time.Millisecond)
	allAre(func(s fallback.Status) bool { return s.Instances == 4 })
	f.offer(4, c.N(0))

	f.redis.Close()
	allAre(func(s fallback.Status) bool { return s.Degraded })
	assert.Equal(t, 80, f.offer(400, c))

	require.NoError(t, f.redis.Restart())
	allAre(func(s fallback.Status) bool { return !s.Degraded })
	assert.Zero(t, f.offer(400, c), "Redis has been told of the 80")
}
