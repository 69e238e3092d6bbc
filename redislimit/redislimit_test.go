package redislimit_test

import (
	"context"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/redislimit"
)

func newLimit(algorithm ratelimit.Algorithm, count int64, period time.Duration) *ratelimit.Limit {
	return ratelimit.MustLimit(ratelimit.Spec{Name: "test", Algorithm: algorithm, Count: count, Period: period})
}

// lasting is a limit whose usage outlasts any test.
func lasting(count int64) *ratelimit.Limit { return newLimit(ratelimit.SlidingWindow, count, day) }

func eachAlgorithm(t *testing.T, test func(*testing.T, ratelimit.Algorithm)) {
	for a := ratelimit.TokenBucket; a <= ratelimit.SlidingWindow; a++ {
		t.Run(a.String(), func(t *testing.T) { test(t, a) })
	}
}

func newLimiter(t *testing.T, client redis.UniversalClient, opts *redislimit.Options) *ratelimit.Limiter {
	store := redislimit.New(client, opts)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	return ratelimit.New(store)
}

var (
	patient = &redislimit.Options{Timeout: redistest.Patience}
	edge    = time.Unix(1_814_400_000, 0)
	frozen  = &redislimit.Options{Timeout: redistest.Patience, Now: func() time.Time { return edge }}
)

func remaining(t *testing.T, lim *ratelimit.Limiter, c ratelimit.Claim) int {
	d, err := lim.Peek(t.Context(), c)
	require.NoError(t, err)
	return int(d.Remaining)
}

func concurrently(n int, f func(i int)) {
	var callers sync.WaitGroup
	for i := range n {
		callers.Go(func() { f(i) })
	}
	callers.Wait()
}

func commandCalls(server *redistest.Server, command string) int {
	found := regexp.MustCompile("cmdstat_" + command + `:calls=(\d+)`).FindStringSubmatch(server.Do("info", "commandstats"))
	if found == nil {
		return 0
	}
	n, _ := strconv.Atoi(found[1])
	return n
}

// Every later release must read these keys and values.
func TestFormatVersion1(t *testing.T) {
	redistest.OnBoth(t, func(t *testing.T, addr string) {
		client, now := redistest.Client(t, addr), edge
		lim := newLimiter(t, client, &redislimit.Options{Timeout: redistest.Patience, Now: func() time.Time { return now }})
		for algorithm, stored := range map[ratelimit.Algorithm][]string{
			ratelimit.TokenBucket:   {"rl:1:{alice}test:t60s", "2 50000000 1814400013000000 10"},
			ratelimit.LeakyBucket:   {"rl:1:{alice}test:l60s", "2 50000000 1814400013000000 10"},
			ratelimit.FixedWindow:   {"rl:1:{alice}test:f60s", "5 30240000"},
			ratelimit.SlidingWindow: {"rl:1:{alice}test:w60s10", "302400002 2 0 3"},
			ratelimit.SlidingLog:    {"rl:1:{alice}test:g60s", "1814400000000000 0", "0 3", "13000000 5"},
		} {
			c := newLimit(algorithm, 10, time.Minute).For("alice")
			for i, cost := range []int64{3, 2} {
				now = edge.Add(time.Duration(i) * 13 * time.Second)
				_, err := lim.Charge(t.Context(), c.N(cost))
				require.NoError(t, err)
			}
			if algorithm == ratelimit.SlidingLog {
				assert.Equal(t, stored[1:], client.LRange(t.Context(), stored[0], 0, -1).Val())
			} else {
				assert.Equal(t, stored[1], client.Get(t.Context(), stored[0]).Val())
			}
		}
		_, err := lim.Allow(t.Context(), newLimit(ratelimit.TokenBucket, 1, 1500*time.Millisecond).For(""))
		require.NoError(t, err)
		assert.EqualValues(t, 1, client.Exists(t.Context(), "rl:1:{#47DEQpj8HBSa-_TImW-5JCeuQeRkm5NM}test:t1500000u").Val())
	})
}

func TestKeysOutliveTheirUsageAndNoMore(t *testing.T) {
	redistest.OnBoth(t, func(t *testing.T, addr string) {
		client := redistest.Client(t, addr)
		lim := newLimiter(t, client, frozen)
		eachAlgorithm(t, func(t *testing.T, algorithm ratelimit.Algorithm) {
			require.NoError(t, client.FlushAll(t.Context()).Err())
			c := newLimit(algorithm, 100, time.Hour).For("k")
			d, err := lim.Allow(t.Context(), c.N(101))
			require.NoError(t, err)
			require.NoError(t, lim.Refund(t.Context(), d, c))
			require.NoError(t, lim.Credit(t.Context(), c))
			assert.Equal(t, 100, remaining(t, lim, c))
			assert.Empty(t, client.Keys(t.Context(), "*").Val(), "no usage, no key")

			for _, cost := range []int64{50, 5000, ratelimit.MaxUsage} {
				d, err = lim.Charge(t.Context(), c.N(cost))
				require.NoError(t, err)
				ttl := client.PTTL(t.Context(), client.RandomKey(t.Context()).Val()).Val()
				assert.InDelta(t, d.ResetAfter.Seconds()+3, ttl.Seconds(), 8)
			}
		})
	})
}

func TestAFlushedScriptIsLoadedAgain(t *testing.T) {
	redistest.OnBoth(t, func(t *testing.T, addr string) {
		client := redistest.Client(t, addr)
		lim, c := newLimiter(t, client, patient), lasting(100).For("k")
		for _, callers := range []int{1, 1, 40} {
			require.NoError(t, client.ScriptFlush(t.Context()).Err())
			concurrently(callers, func(int) {
				_, err := lim.Allow(t.Context(), c)
				assert.NoError(t, err)
			})
		}
		assert.Equal(t, 58, remaining(t, lim, c))
	})
}

func TestABadKeyFailsOnlyItsOwnCall(t *testing.T) {
	redistest.OnBoth(t, func(t *testing.T, addr string) {
		client := redistest.Client(t, addr)
		lim := newLimiter(t, client, frozen)
		eachAlgorithm(t, func(t *testing.T, algorithm ratelimit.Algorithm) {
			l := newLimit(algorithm, 5, time.Hour)
			for _, spoil := range [][]any{{"set", "1 2 x\n"}, {"set", ""}, {"sadd", "x"}, {"rpush", "x", "y"}} {
				require.NoError(t, client.FlushAll(t.Context()).Err())
				_, err := lim.Allow(t.Context(), l.For("bad"))
				require.NoError(t, err)
				key := client.RandomKey(t.Context()).Val()
				require.NoError(t, client.Del(t.Context(), key).Err())
				require.NoError(t, client.Do(t.Context(), append([]any{spoil[0], key}, spoil[1:]...)...).Err())

				ops := []ratelimit.Op{{Claims: []ratelimit.Claim{l.For("good"), l.For("bad")}}, {Claims: []ratelimit.Claim{l.For("good")}}}
				require.ErrorContains(t, lim.Do(t.Context(), ops), key)
				require.NotErrorIs(t, ops[0].Err, ratelimit.ErrUnavailable)
				require.NoError(t, ops[1].Err)
				assert.Equal(t, 4, remaining(t, lim, l.For("good")))
				require.NoError(t, lim.Reset(t.Context(), l.For("bad")))
				assert.Equal(t, 5, remaining(t, lim, l.For("bad")))
			}
		})
	})
}

func TestConcurrentCallsShareRoundTrips(t *testing.T) {
	server := redistest.Start(t)
	relay := redistest.StartRelay(t, server.Addr)
	lim := newLimiter(t, redistest.Client(t, relay.Addr), patient)
	remaining(t, lim, lasting(1000).For("k"))
	relay.Delay.Store(int64(100 * time.Millisecond))
	concurrently(500, func(int) {
		_, err := lim.Allow(t.Context(), lasting(1000).For("k"))
		assert.NoError(t, err)
	})
	assert.Equal(t, 500, remaining(t, lim, lasting(1000).For("k")))
	assert.Less(t, commandCalls(server, "evalsha"), 50)
	assert.Less(t, commandCalls(server, "setex"), 50)
}

func TestOneCallerLeavingFailsNoOther(t *testing.T) {
	server := redistest.Start(t)
	lim, c := newLimiter(t, redistest.Client(t, server.Addr), patient), lasting(10).For("k")
	server.Freeze()
	var stayers sync.WaitGroup
	stay := func() {
		_, err := lim.Allow(t.Context(), c)
		assert.NoError(t, err)
	}
	stayers.Go(stay)
	time.Sleep(300 * time.Millisecond) // it is in flight, so the rest queue behind it
	stayers.Go(stay)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := lim.Allow(ctx, c.N(5))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.NotErrorIs(t, err, ratelimit.ErrUnavailable)
	server.Thaw()
	stayers.Wait()
	assert.Equal(t, 8, remaining(t, lim, c), "the one who left was never sent")
}

func TestAFullLogIsSearchedNotWalked(t *testing.T) {
	server := redistest.Start(t)
	client := redistest.Client(t, server.Addr)
	const key, fill = "rl:1:{k}test:g3600s", `
		redis.call('RPUSH', KEYS[1], ARGV[1] .. ' 0')
		for i = 0, 999 do
			local entries = {}
			for j = 1, 1000 do entries[j] = string.format('%d %d', i * 1000 + j, i * 1000 + j) end
			redis.call('RPUSH', KEYS[1], unpack(entries))
		end
		return 1`
	require.NoError(t, client.Eval(t.Context(), fill, []string{key}, edge.Add(-time.Second).UnixMicro()).Err())
	now := edge.Add(time.Minute)
	lim := newLimiter(t, client, &redislimit.Options{Timeout: redistest.Patience, Now: func() time.Time { return now }})
	c := newLimit(ratelimit.SlidingLog, 1e6, time.Hour).For("k")

	d, err := lim.Allow(t.Context(), c.N(700_000))
	require.NoError(t, err)
	assert.Equal(t, 59*time.Minute-300*time.Millisecond, d.RetryAfter)
	_, err = lim.Charge(t.Context(), c)
	require.NoError(t, err)
	assert.EqualValues(t, 1+1e6, client.LLen(t.Context(), key).Val(), "a full log does not grow")

	now = edge.Add(time.Hour - 100*time.Millisecond)
	d, err = lim.Allow(t.Context(), c.N(500_000))
	require.NoError(t, err)
	assert.EqualValues(t, 399_999, d.Remaining)
	assert.Less(t, commandCalls(server, "lindex"), 150)
}

func TestRefusalsNameTheirCause(t *testing.T) {
	server := redistest.Start(t, "user timeless on >s3cret ~* +@all -time", "user reader on >s3cret ~* +@all -setex", "user other on >s3cret ~x* +@all")
	for user, want := range map[string]string{"timeless": "+time", "reader": "ACL", "other": "ACL", "nobody": "WRONGPASS"} {
		client := redis.NewClient(&redis.Options{Addr: server.Addr, Username: user, Password: "s3cret"})
		_, err := newLimiter(t, client, patient).Allow(t.Context(), lasting(1).For("k"))
		require.ErrorIs(t, err, ratelimit.ErrUnavailable)
		assert.Contains(t, err.Error(), want)
		assert.Contains(t, err.Error(), "the password is wrong, or the ACL forbids")
		assert.NotContains(t, err.Error(), "s3cret")
		require.NoError(t, client.Close())
	}
}

func TestTheDocumentedACLIsEnoughAndNoMore(t *testing.T) {
	setUser := redistest.DocumentedUser(t, "../docs/redis.md")
	cluster := redistest.StartCluster(t)
	for _, master := range cluster.Masters {
		master.Do(setUser...)
	}
	single := redistest.Start(t)
	single.Do(setUser...)
	for name, client := range map[string]redis.UniversalClient{
		"cluster": redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{cluster.Masters[0].Addr}, Username: "limiter", Password: "PASSWORD"}),
		"single":  redis.NewClient(&redis.Options{Addr: single.Addr, Username: "limiter", Password: "PASSWORD", DB: 1}),
	} {
		t.Run(name, func(t *testing.T) {
			t.Cleanup(func() { assert.NoError(t, client.Close()) })
			for _, command := range [][]any{{"flushall"}, {"client", "kill", "id", 1}, {"script", "flush"}, {"keys", "*"}} {
				assert.ErrorContains(t, client.Do(t.Context(), command...).Err(), "NOPERM", command)
			}
			conform(t, client)
		})
	}
}

func TestCloseLeavesTheClientOpen(t *testing.T) {
	redistest.OnBoth(t, func(t *testing.T, addr string) {
		client := redistest.Client(t, addr)
		store := redislimit.New(client, patient)
		require.NoError(t, store.Close())
		require.NoError(t, store.Close())
		_, err := ratelimit.New(store).Allow(t.Context(), lasting(1).For("k"))
		require.ErrorIs(t, err, ratelimit.ErrUnavailable)
		assert.NoError(t, client.Ping(t.Context()).Err())
	})
}
