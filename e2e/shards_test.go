package e2e

import (
	"net"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/plainredis"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/servicetest"
	"github.com/ratelimit/ratelimit/redislimit"
	"github.com/ratelimit/ratelimit/storetest"
)

func TestShardsBehindOneAddress(t *testing.T) {
	for name, connect := range map[string]func(*testing.T) redis.UniversalClient{
		"sharded server": func(t *testing.T) redis.UniversalClient {
			return redistest.Client(t, redistest.StartShardedServer(t).Addr)
		},
		"cluster on AutoPipeline": func(t *testing.T) redis.UniversalClient {
			client, err := redistest.StartCluster(t).Client(t).AutoPipeline()
			require.NoError(t, err)
			return client
		},
		"nutcracker":                   func(t *testing.T) redis.UniversalClient { return startNutcracker(t, `hash_tag: "{}"`) },
		"nutcracker without hash tags": func(t *testing.T) redis.UniversalClient { return startNutcracker(t) },
	} {
		t.Run(name, func(t *testing.T) {
			client, roomy := connect(t), dailyLimit(ratelimit.SlidingLog, 1000)
			storetest.Run(t, func(t *testing.T, now func() time.Time) ratelimit.Store {
				return redislimit.New(client, &redislimit.Options{Prefix: t.Name(), Now: now, Timeout: redistest.Patience})
			})
			for _, callers := range []int{4, 16, 64} {
				lim, user := newLimiter(t, client, nil), strconv.Itoa(callers)+"-"
				var allowed atomic.Int64
				concurrently(callers, func(caller int) {
					for i := range 960 / callers {
						key := user + strconv.Itoa((caller*7+i)%12)
						d, err := lim.Allow(t.Context(), []ratelimit.Claim{roomy.For(key), dailyLimit(ratelimit.SlidingWindow, 10).For(key)}[i/12%2:]...)
						if assert.NoError(t, err) && d.Allowed {
							allowed.Add(1)
						}
					}
				})
				assert.EqualValues(t, 12*10, allowed.Load())
			}
		})
	}
}

// startNutcracker starts twemproxy in front of two servers, with extra lines for its pool, and returns a client of it.
func startNutcracker(t *testing.T, config ...string) *redis.Client {
	t.Helper()
	program, addr := redistest.Program(t, "nutcracker"), redistest.FreeAddr(t)
	_, statsPort, _ := net.SplitHostPort(redistest.FreeAddr(t))
	lines := append(slices.Clip(config), "listen: "+addr, "redis: true", "hash: murmur", "servers:", " - "+redistest.Start(t).Addr+":1", " - "+redistest.Start(t).Addr+":1")
	file := redistest.WriteFile(t, t.TempDir(), "nutcracker.yml", "pool:\n  "+strings.Join(lines, "\n  ")+"\n")
	redistest.StartProcess(t, addr, nil, program, "-c", file, "-a", "127.0.0.1", "-s", statsPort)
	client := plainredis.NewClient(redis.Options{Addr: addr})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func TestReplicasShareAQuotaThroughNutcracker(t *testing.T) {
	url := "redis://" + startNutcracker(t).Options().Addr
	file := servicetest.PolicyFile(t, "{name: api, key: [user], algorithm: sliding_log, count: 10, period: 1h}")
	var replicas [2]*servicetest.Replica
	for i := range replicas {
		replicas[i] = servicetest.Serve(t, "--policy", file, "--redis", url, "--redis-timeout", "3s")
	}
	allow := func(i int) int { return replicas[i/12%2].Allow(t, strconv.Itoa(i%12)).Status }
	assert.Equal(t, map[int]int{200: 12 * 10, 429: 12 * 30}, servicetest.Tally(12*40, allow))
	assert.Contains(t, replicas[0].Allow(t, "new").Body, `"degraded":false`)
}
