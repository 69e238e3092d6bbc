package redislimit_test

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/redislimit"
	"github.com/ratelimit/ratelimit/storetest"
)

func conform(t *testing.T, client redis.UniversalClient) {
	storetest.Run(t, func(t *testing.T, now func() time.Time) ratelimit.Store {
		return redislimit.New(client, &redislimit.Options{Prefix: "rl:" + t.Name(), Now: now, Timeout: redistest.Patience})
	})
}

func TestConformance(t *testing.T) {
	redistest.OnBoth(t, func(t *testing.T, addr string) { conform(t, redistest.Client(t, addr)) })
}

func TestConformanceOnCluster(t *testing.T) {
	conform(t, redistest.StartCluster(t).Client(t))
}

func TestConformanceThroughSentinel(t *testing.T) {
	conform(t, redistest.StartSentinel(t).Client(t))
}

func TestConformanceOnAShardedServer(t *testing.T) {
	conform(t, redistest.Client(t, redistest.StartShardedServer(t).Addr))
}

func TestConformanceOnRing(t *testing.T) {
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": redistest.Start(t).Addr, "b": redistest.Start(t).Addr}})
	defer ring.Close()
	conform(t, ring)
}
