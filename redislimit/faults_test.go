package redislimit_test

import (
	"context"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/redislimit"
)

func TestALostReplyChargesOnce(t *testing.T) {
	server := redistest.Start(t)
	relay := redistest.StartRelay(t, server.Addr)
	cluster := redis.NewClusterClient(&redis.ClusterOptions{ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
		return []redis.ClusterSlot{{End: 16383, Nodes: []redis.ClusterNode{{Addr: relay.Addr}}}}, nil
	}})
	defer cluster.Close()
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": relay.Addr}})
	defer ring.Close()

	for name, test := range map[string]struct {
		client redis.UniversalClient
		drops  int
	}{"single": {redistest.Client(t, relay.Addr), 1000}, "cluster": {cluster, 50}, "ring": {ring, 50}} {
		lim, a, b := newLimiter(t, test.client, patient), lasting(5000).For(name), lasting(5000).For(name+"2")
		_, err := lim.Allow(t.Context(), lasting(5000).For("load the script"))
		require.NoError(t, err)
		for i := range test.drops {
			relay.DropReplies.Store(1)
			ops := []ratelimit.Op{{Claims: []ratelimit.Claim{a}}, {Claims: []ratelimit.Claim{b}}} // on a cluster, a pipeline
			err := lim.Do(t.Context(), ops[:1+i%2])
			require.ErrorIs(t, err, ratelimit.ErrUnavailable)
			require.NotErrorIs(t, err, ratelimit.ErrNotRun)
		}
		assert.Equal(t, 5000-test.drops, remaining(t, lim, a), name)
		assert.Equal(t, 5000-test.drops/2, remaining(t, lim, b), name)
	}
}

func TestAHungRedisDoesNotHangCallers(t *testing.T) {
	server := redistest.Start(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: -1}) // only our timeout can end a call
	defer client.Close()
	lim, c := newLimiter(t, client, &redislimit.Options{Timeout: 10 * time.Millisecond}), lasting(1e6).For("k")
	before := runtime.NumGoroutine()
	server.Freeze()
	concurrently(300, func(int) {
		for range 60 {
			_, err := lim.Allow(t.Context(), c)
			assert.NotErrorIs(t, err, context.DeadlineExceeded)
			assert.ErrorIs(t, err, ratelimit.ErrUnavailable)
		}
	})
	assert.Eventually(t, func() bool { return runtime.NumGoroutine() < before+client.Options().PoolSize+20 }, redistest.Patience, 10*time.Millisecond)
	server.Thaw()
	awaitAnswer(t, lim, c)
}

func awaitAnswer(t *testing.T, lim *ratelimit.Limiter, c ratelimit.Claim) {
	t.Helper()
	require.EventuallyWithT(t, func(collect *assert.CollectT) {
		_, err := lim.Charge(t.Context(), c)
		assert.NoError(collect, err)
	}, redistest.Patience, 20*time.Millisecond)
}

func TestFailuresThatChargedNothingSaySo(t *testing.T) {
	server := redistest.Prepare(t)
	client, c := redistest.Client(t, server.Addr), lasting(10).For("k")
	_, err := newLimiter(t, client, nil).Allow(t.Context(), c)
	require.ErrorIs(t, err, ratelimit.ErrNotRun, "nothing listens")

	server.Start()
	lim := newLimiter(t, client, patient)
	awaitAnswer(t, lim, c)
	_, nobody, _ := strings.Cut(redistest.FreeAddr(t), ":")
	for code, commands := range map[string][2][]any{
		"OOM":      {{"config", "set", "maxmemory", 1}, {"config", "set", "maxmemory", 0}},
		"READONLY": {{"replicaof", "127.0.0.1", nobody}, {"replicaof", "no", "one"}},
	} {
		server.Do(commands[0]...)
		_, err = lim.Allow(t.Context(), c)
		require.ErrorIs(t, err, ratelimit.ErrNotRun)
		require.ErrorContains(t, err, code)
		server.Do(commands[1]...)
	}
	assert.Equal(t, 9, remaining(t, lim, c))
}

func TestKeysSpreadOverACluster(t *testing.T) {
	cluster := redistest.StartCluster(t)
	lim := newLimiter(t, cluster.Client(t), patient)
	keys := []string{"", "{}", "}x", "{a}b"}
	for i := range 1000 {
		keys = append(keys, "{a}"+strconv.Itoa(i))
	}
	other := newLimit(ratelimit.SlidingLog, 5, day)
	concurrently(len(keys), func(i int) {
		for _, want := range []bool{true, false} {
			d, err := lim.Allow(t.Context(), lasting(1).For(keys[i]), other.For(keys[i]))
			assert.NoError(t, err)
			assert.Equal(t, want, d.Allowed)
		}
	})
	for _, master := range cluster.Masters {
		stored, _ := strconv.Atoi(master.Do("dbsize"))
		assert.InDelta(t, 2*len(keys)/3, stored, 120)
	}
}

func TestReshardingLosesNothing(t *testing.T) {
	cluster := redistest.StartCluster(t)
	client := cluster.Client(t)
	lim, limits := newLimiter(t, client, patient), []*ratelimit.Limit{lasting(1e6), newLimit(ratelimit.SlidingLog, 1e6, day)}
	slot := client.ClusterKeySlot(t.Context(), "k").Val()

	var allowed atomic.Int64
	var load sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	for i := range 12 {
		load.Go(func() {
			for ctx.Err() == nil {
				claims := [][]ratelimit.Claim{{limits[0].For("k")}, {limits[1].For("k")}, {limits[0].For("k"), limits[1].For("k")}}[i%3]
				if d, err := lim.Allow(t.Context(), claims...); assert.NoError(t, err) && d.Allowed {
					allowed.Add(int64(len(claims)))
				}
			}
		})
	}
	require.Eventually(t, func() bool { return allowed.Load() > 100 }, redistest.Patience, time.Millisecond)
	owner := int(slot * 3 / 16384)
	for move := range 2 {
		from, to := cluster.Masters[(owner+move)%3], cluster.Masters[(owner+move+1)%3]
		to.Do("cluster", "setslot", slot, "importing", from.Do("cluster", "myid"))
		from.Do("cluster", "setslot", slot, "migrating", to.Do("cluster", "myid"))
		for key := range strings.FieldsSeq(strings.Trim(from.Do("cluster", "getkeysinslot", slot, 10), "[]")) {
			from.Do("migrate", "127.0.0.1", to.Port(), key, 0, 5000)
			time.Sleep(50 * time.Millisecond)
		}
		for _, node := range []*redistest.Server{to, from, cluster.Masters[(owner+move+2)%3]} {
			node.Do("cluster", "setslot", slot, "node", to.Do("cluster", "myid"))
		}
	}
	stop()
	load.Wait()
	assert.EqualValues(t, 2e6-allowed.Load(), remaining(t, lim, limits[0].For("k"))+remaining(t, lim, limits[1].For("k")))
}
