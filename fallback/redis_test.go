package fallback_test

import (
	"context"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/fallback"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/redislimit"
)

// lasting is a limit whose usage outlasts any test.
var lasting = newLimit(ratelimit.SlidingLog, 1000, time.Hour)

// onRedis returns an instance whose timeout a noisy machine does not reach.
func onRedis(t *testing.T, client redis.UniversalClient) *instance {
	return newInstance(t, redislimit.New(client, &redislimit.Options{Timeout: time.Second}), fallback.Options{})
}

// expect makes n calls that are all allowed, and all degraded or all not.
func (in *instance) expect(t *testing.T, n int, degraded bool, claims ...ratelimit.Claim) {
	t.Helper()
	for range n {
		d, err := in.Allow(t.Context(), claims...)
		require.NoError(t, err)
		require.True(t, d.Allowed)
		require.Equal(t, degraded, d.Degraded)
	}
}

// awaitShared waits until Redis answers for c and holds at least some usage, and returns the usage.
func (in *instance) awaitShared(t *testing.T, c ratelimit.Claim, least int64) (used int64) {
	t.Helper()
	require.Eventually(t, func() bool {
		d, err := in.Peek(t.Context(), c)
		used = c.Limit().Capacity() - d.Remaining
		return err == nil && !d.Degraded && !in.store.Status().Degraded && used >= least
	}, redistest.Patience, 20*time.Millisecond)
	return used
}

func TestRecoversFromEachFault(t *testing.T) {
	do := func(args ...any) func(*redistest.Server) { return func(s *redistest.Server) { s.Do(args...) } }
	_, nobody, _ := strings.Cut(redistest.FreeAddr(t), ":")
	for name, fault := range map[string]struct {
		begin, end  func(*redistest.Server)
		least, most int64 // of the 25 charges, those that Redis ends up with
		cause       string
	}{
		"killed":        {(*redistest.Server).Kill, (*redistest.Server).Start, 22, 25, "redis"},
		"frozen":        {(*redistest.Server).Freeze, (*redistest.Server).Thaw, 22, 25, "within 1s"},
		"out of memory": {do("config", "set", "maxmemory", 1), do("config", "set", "maxmemory", 0), 25, 25, "OOM"},
		"demoted":       {do("replicaof", "127.0.0.1", nobody), do("replicaof", "no", "one"), 25, 25, "READONLY"},
		"forbidden":     {do("acl", "setuser", "default", "-time"), do("acl", "setuser", "default", "+time"), 25, 25, "ACL"},
	} {
		t.Run(name, func(t *testing.T) {
			server := redistest.Start(t)
			in, c := onRedis(t, redistest.Client(t, server.Addr)), lasting.For("k")
			in.expect(t, 5, false, c)
			fault.begin(server)
			in.expect(t, 20, true, c)
			time.Sleep(1200 * time.Millisecond) // long enough for a probe that only read to end the outage
			require.ErrorContains(t, in.store.Status().Cause, fault.cause)
			fault.end(server)
			assert.LessOrEqual(t, in.awaitShared(t, c, fault.least), fault.most)
			assert.Len(t, slices.DeleteFunc(in.log.lines(), func(line string) bool { return strings.Contains(line, "lost usage") }), 2)
		})
	}
}

func TestRedisMayStartAfterTheProgram(t *testing.T) {
	server := redistest.Prepare(t, "requirepass right")
	client := redis.NewClient(&redis.Options{Addr: server.Addr, Password: "wrong-s3cret"})
	defer client.Close()
	in, c := onRedis(t, client), lasting.For("k")
	in.expect(t, 20, true, c)

	server.Start()
	require.Eventually(t, func() bool { return len(in.log.lines()) == 2 }, redistest.Patience, 20*time.Millisecond)
	assert.Regexp(t, "level=ERROR.*password is wrong", in.log.lines()[1])
	assert.NotContains(t, in.log.lines()[1], "s3cret")

	admin := redis.NewClient(&redis.Options{Addr: server.Addr, Password: "right"})
	defer admin.Close()
	require.NoError(t, admin.ConfigSet(t.Context(), "requirepass", "wrong-s3cret").Err())
	assert.EqualValues(t, 20, in.awaitShared(t, c, 20))
}

func TestCancelledCallsAreNoOutage(t *testing.T) {
	relay := redistest.StartRelay(t, redistest.Start(t).Addr)
	in := onRedis(t, redistest.Client(t, relay.Addr))
	in.expect(t, 1, false, lasting.For("k"))
	relay.Delay.Store(int64(20 * time.Millisecond))
	admitted := int64(1)
	for range 100 {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, cancel)
		d, err := in.Allow(ctx, lasting.For("k"))
		cancel()
		require.False(t, d.Degraded)
		if err == nil {
			admitted++
		} else {
			require.Equal(t, context.Canceled, err)
		}
	}
	require.Eventually(t, func() bool { return in.awaitShared(t, lasting.For("k"), 0) == admitted }, redistest.Patience, 20*time.Millisecond, "callers who left are refunded")
	assert.Empty(t, in.log.lines())
}

func TestAFlappingLinkChargesNothingTwice(t *testing.T) {
	relay := redistest.StartRelay(t, redistest.Start(t).Addr)
	in, c := onRedis(t, redistest.Client(t, relay.Addr)), lasting.For("k")
	for i := range 400 {
		relay.Down.Store(i/20%4 == 1)
		if i%40 == 0 {
			relay.DropReplies.Store(1)
		}
		_, err := in.Allow(t.Context(), c)
		require.NoError(t, err)
		time.Sleep(5 * time.Millisecond)
	}
	relay.Down.Store(false)
	relay.DropReplies.Store(0)
	assert.LessOrEqual(t, in.awaitShared(t, c, 200), int64(400))
}

func TestSentinelFailover(t *testing.T) {
	sentinel := redistest.StartSentinel(t)
	in, c := onRedis(t, sentinel.Client(t)), lasting.For("k")
	in.expect(t, 5, false, c)
	require.Eventually(t, func() bool { return sentinel.Replica.Do("llen", "rl:1:{k}test:g3600s") == "6" }, redistest.Patience, 20*time.Millisecond)
	sentinel.Master.Kill()
	in.expect(t, 5, true, c)
	assert.LessOrEqual(t, in.awaitShared(t, c, 7), int64(10))
}

func TestImpatientCallersStillFindAHungShard(t *testing.T) {
	cluster := redistest.StartCluster(t)
	client := cluster.Client(t)
	in := newInstance(t, redislimit.New(client, &redislimit.Options{Timeout: 300 * time.Millisecond}), fallback.Options{})
	masterOf := func(key string) int { return int(client.ClusterKeySlot(t.Context(), key).Val() * 3 / 16384) }
	key := "k"
	for masterOf(key) == masterOf("test") || masterOf(key) == masterOf("#47DEQpj8HBSa-_TImW-5JCeuQeRkm5NM") { // where heartbeats go
		key += "k"
	}
	in.awaitShared(t, lasting.For(key), 0)
	cluster.Masters[masterOf(key)].Freeze()
	require.Eventually(t, func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		_, err := in.Allow(ctx, lasting.For(key))
		return err == nil && in.store.Status().Degraded
	}, redistest.Patience, 400*time.Millisecond)
}

func TestADeadShardDegradesOnlyItsOwnKeys(t *testing.T) {
	cluster := redistest.StartCluster(t)
	doomed, client := cluster.Masters[0], cluster.Client(t)
	replica, in := cluster.AddReplica(doomed), onRedis(t, client)
	var lost, kept ratelimit.Claim
	for i := range 20 {
		if key := strconv.Itoa(i); client.ClusterKeySlot(t.Context(), key).Val() < 16384/3 {
			lost = lasting.For(key)
		} else {
			kept = lasting.For(key)
		}
	}
	in.expect(t, 5, false, lost, kept)
	require.Eventually(t, func() bool { return strings.Contains(replica.Do("keys", "*test:g3600s"), lost.Key()) }, redistest.Patience, 20*time.Millisecond)
	time.Sleep(100 * time.Millisecond)

	replica.Freeze() // holds off the failover
	doomed.Kill()
	in.expect(t, 5, true, kept, lost)
	in.expect(t, 10, true, lost)
	in.expect(t, 10, false, kept)
	d, err := in.Allow(t.Context(), kept, lost.N(999))
	require.NoError(t, err)
	require.False(t, d.Allowed)
	assert.Contains(t, in.log.lines()[0], "shard="+doomed.Addr)

	replica.Thaw()
	assert.LessOrEqual(t, in.awaitShared(t, lost, 17), int64(20))
	assert.LessOrEqual(t, in.awaitShared(t, kept, 17), int64(20))
	for _, healthy := range cluster.Masters[1:] {
		assert.NotContains(t, strings.Join(in.log.lines(), "\n"), healthy.Addr)
	}
}

func TestASpikeIsNoOutage(t *testing.T) {
	type spike struct{ instances, callers int }
	spikes := []spike{{4, 2000}}
	if *long {
		spikes = []spike{{1, 20_000}, {4, 20_000}, {10, 40_000}}
	}
	for _, s := range spikes {
		server, quota := redistest.Start(t), s.callers/2
		w := &world{T: t, backend: &redisBackend{t: t, server: server}}
		for range s.instances {
			w.instances = append(w.instances, newInstance(t, redislimit.New(redistest.Client(t, server.Addr), nil), fallback.Options{Instances: s.instances}))
		}
		l := newLimit(ratelimit.TokenBucket, int64(quota), 100*day)
		var hot, others tally
		var callers sync.WaitGroup
		for caller := range s.callers {
			callers.Go(func() {
				for i := range 25 {
					if (caller+i)%4 == 0 {
						w.call(t.Context(), (caller/4+i)%s.instances, l.For("hot"), &hot)
					} else {
						w.call(t.Context(), caller%s.instances, l.For(strconv.Itoa(caller)), &others)
					}
				}
			})
		}
		callers.Wait()
		t.Logf("%+v: %d calls degraded, and %.2f%% of those on other keys denied", s, hot.degraded.Load()+others.degraded.Load(), others.deniedPercent())
		w.assertPercent(&hot, quota, 95)
		assert.Eventually(t, func() bool { return w.recorded(l.For("hot")).Used == min(hot.allowed.Load(), int64(quota)) }, redistest.Patience, 100*ms)
	}
}

func TestAFrozenRedisHoldsUpNobodyAndNothingPilesUp(t *testing.T) {
	server := redistest.Start(t)
	in := newInstance(t, redislimit.New(redistest.Client(t, server.Addr), nil), fallback.Options{})
	l := newLimit(ratelimit.TokenBucket, 1e9, time.Second)
	in.awaitShared(t, l.For("k"), 0)
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // during a collection, NumGoroutine can count dead goroutines
	before := runtime.NumGoroutine()
	server.Freeze()
	defer server.Thaw()

	const callers = 200
	var slowest, goroutines [callers]int64
	var running sync.WaitGroup
	for caller := range callers {
		running.Go(func() {
			for i := range 150 {
				start := time.Now()
				d, err := in.Allow(t.Context(), l.For(strconv.Itoa(i)))
				assert.True(t, err == nil && d.Allowed && d.Degraded)
				slowest[caller], goroutines[caller] = max(slowest[caller], int64(time.Since(start))), max(goroutines[caller], int64(runtime.NumGoroutine()))
				time.Sleep(10 * ms)
			}
		})
	}
	running.Wait()
	t.Logf("the slowest call took %v, with at most %d more goroutines", time.Duration(slices.Max(slowest[:])), slices.Max(goroutines[:])-int64(before))
	assert.Less(t, slices.Max(goroutines[:]), int64(before+6*callers), "the callers, and one for each call that awaits a late answer")
	assert.True(t, in.store.Status().Degraded)
}
