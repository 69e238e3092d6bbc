package main

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/sethvargo/go-limiter/memorystore"
	"github.com/throttled/throttled/v2"
	throttledredis "github.com/throttled/throttled/v2/store/goredisstore.v9"
	"github.com/throttled/throttled/v2/store/memstore"
	ulule "github.com/ulule/limiter/v3"
	ululememory "github.com/ulule/limiter/v3/drivers/store/memory"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"
	"golang.org/x/time/rate"

	"github.com/ratelimit/ratelimit"
)

// Every limit is some count per period. It is long, so that usage is stored and read back.
const period = 24 * time.Hour

var ctx = context.Background()

func newLimit(algorithm ratelimit.Algorithm, count int64) *ratelimit.Limit {
	return ratelimit.MustLimit(ratelimit.Spec{Name: "api", Algorithm: algorithm, Count: count, Period: period})
}

func (s *session) limiter(store ratelimit.Store) *ratelimit.Limiter {
	s.Cleanup(func() { _ = store.Close() })
	return ratelimit.New(store)
}

func verdict(allowed, degraded bool, err error) (bool, error) {
	if degraded {
		return false, errDegraded
	}
	return allowed, err
}

// allow is Limiter.Allow; for a leaky bucket, which only Reserve fills, it is that.
func allow(lim *ratelimit.Limiter, l *ratelimit.Limit) decider {
	if l.Algorithm() == ratelimit.LeakyBucket {
		return func(key string) (bool, error) {
			d, err := lim.Reserve(ctx, period, l.For(key))
			return verdict(d.Allowed, d.Degraded, err)
		}
	}
	return func(key string) (bool, error) {
		d, err := lim.Allow(ctx, l.For(key))
		return verdict(d.Allowed, d.Degraded, err)
	}
}

// redisPeers builds each peer on a client.
var redisPeers = []struct {
	name string
	on   func(s *session, client redis.UniversalClient, count int64) decider
}{
	{"redis_rate", func(_ *session, client redis.UniversalClient, count int64) decider {
		lim, l := redis_rate.NewLimiter(client), redis_rate.Limit{Rate: int(count), Burst: int(count), Period: period}
		return func(key string) (bool, error) {
			r, err := lim.Allow(ctx, key, l)
			return err == nil && r.Allowed > 0, err
		}
	}},
	{"ulule", func(s *session, client redis.UniversalClient, count int64) decider {
		store, err := ululeredis.NewStore(client)
		s.check(err)
		return onUlule(store, count)
	}},
	{"throttled", func(s *session, client redis.UniversalClient, count int64) decider {
		store, err := throttledredis.NewCtx(client, "throttled:")
		s.check(err)
		return s.onThrottled(store, count)
	}},
}

func onUlule(store ulule.Store, count int64) decider {
	lim := ulule.New(store, ulule.Rate{Period: period, Limit: count})
	return func(key string) (bool, error) {
		r, err := lim.Get(ctx, key)
		return !r.Reached, err
	}
}

func (s *session) onThrottled(store throttled.GCRAStoreCtx, count int64) decider {
	lim, err := throttled.NewGCRARateLimiterCtx(store, throttled.RateQuota{MaxRate: throttled.PerDuration(int(count), period), MaxBurst: int(count) - 1})
	s.check(err)
	return func(key string) (bool, error) {
		limited, _, err := lim.RateLimitCtx(ctx, key, 1)
		return !limited, err
	}
}

// rueidisCounter is the least that a limiter can do, on a client that pipelines by itself.
func (s *session) rueidisCounter(addr string, count int64) decider {
	client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{addr}, DisableCache: true})
	s.check(err)
	s.Cleanup(client.Close)
	script := rueidis.NewLuaScript(`local n = redis.call('INCRBY', KEYS[1], '1') if n == 1 then redis.call('PEXPIRE', KEYS[1], ARGV[1]) end return n`)
	args := []string{strconv.FormatInt(period.Milliseconds(), 10)}
	return func(key string) (bool, error) {
		n, err := script.Exec(ctx, client, []string{key}, args).AsInt64()
		return n <= count, err
	}
}

// memoryPeers builds each peer afresh.
var memoryPeers = []struct {
	name  string
	build func(s *session, count int64) decider
}{
	{"x/time/rate", func(_ *session, count int64) decider {
		var limiters sync.Map
		return func(key string) (bool, error) {
			lim, ok := limiters.Load(key)
			if !ok {
				lim, _ = limiters.LoadOrStore(key, rate.NewLimiter(rate.Limit(float64(count)/period.Seconds()), int(count)))
			}
			return lim.(*rate.Limiter).Allow(), nil
		}
	}},
	{"sethvargo", func(s *session, count int64) decider {
		store, err := memorystore.New(&memorystore.Config{Tokens: uint64(count), Interval: period})
		s.check(err)
		s.Cleanup(func() { _ = store.Close(ctx) })
		return func(key string) (bool, error) {
			_, _, _, ok, err := store.Take(ctx, key)
			return ok, err
		}
	}},
	{"ulule", func(_ *session, count int64) decider { return onUlule(ululememory.NewStore(), count) }},
	{"throttled", func(s *session, count int64) decider {
		store, err := memstore.NewCtx(0)
		s.check(err)
		return s.onThrottled(store, count)
	}},
}
