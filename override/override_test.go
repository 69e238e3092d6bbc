package override_test

import (
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/local"
	"github.com/ratelimit/ratelimit/override"
)

var api = ratelimit.MustLimit(ratelimit.Spec{Name: "api", Count: 10, Period: time.Minute})

func newTable(t *testing.T, client redis.UniversalClient) *override.Table {
	table := override.New(client, &override.Options{Logger: slog.New(slog.DiscardHandler)})
	t.Cleanup(func() { assert.NoError(t, table.Close()) })
	return table
}

func set(t *testing.T, table *override.Table, key string, count int64, lasts time.Duration) {
	_, err := table.Set(t.Context(), override.Override{Limit: "api", Key: key, Count: count}, lasts)
	require.NoError(t, err)
}

func awaitCount(t *testing.T, table *override.Table, key string, want int64) {
	t.Helper()
	require.Eventually(t, func() bool { return table.LimitFor(api, key).Count() == want }, redistest.Patience, 10*time.Millisecond)
}

func TestAnOverrideChangesOneKeyAndEndsByItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := newTable(t, nil)
		set(t, table, "raised", 100, time.Minute)
		set(t, table, "blocked", 0, time.Hour)
		_, err := table.Set(t.Context(), override.Override{Limit: "api", Key: "exempt", Unlimited: true}, time.Hour)
		require.NoError(t, err)

		time.Sleep(time.Minute - time.Microsecond)
		assert.EqualValues(t, 100, table.LimitFor(api, "raised").Capacity())
		assert.Equal(t, api.Identity(), table.LimitFor(api, "raised").Identity(), "usage is kept")
		assert.Zero(t, table.LimitFor(api, "blocked").Capacity())
		assert.Nil(t, table.LimitFor(api, "exempt"))
		assert.Same(t, api, table.LimitFor(api, "other"))
		time.Sleep(time.Microsecond)
		assert.Same(t, api, table.LimitFor(api, "raised"))
		assert.Len(t, slices.Collect(table.All()), 2)
	})
}

func TestABurstOfTheLimitsOwnIsKeptUnlessTheCountIsLower(t *testing.T) {
	base := ratelimit.MustLimit(ratelimit.Spec{Name: "api", Count: 100, Burst: 20, Period: time.Minute})
	for o, want := range map[override.Override]int64{{Count: 1000}: 20, {Count: 5}: 5, {Count: 1000, Burst: 70}: 70} {
		limit, err := o.Apply(base)
		require.NoError(t, err)
		assert.Equal(t, want, limit.Capacity())
	}
}

func TestABadOverrideIsRefused(t *testing.T) {
	table := newTable(t, nil)
	for want, o := range map[string]override.Override{
		"Limit":     {},
		"Count -1":  {Limit: "a", Count: -1},
		"Unlimited": {Limit: "a", Count: 1, Unlimited: true},
		"Reason":    {Limit: "a", Reason: strings.Repeat("x", 2000)},
	} {
		_, err := table.Set(t.Context(), o, time.Hour)
		require.ErrorIs(t, err, ratelimit.ErrInvalid)
		require.ErrorContains(t, err, want)
	}
	_, err := table.Set(t.Context(), override.Override{Limit: "a"}, 0)
	require.ErrorContains(t, err, "duration")
}

func TestChangesReachEveryInstance(t *testing.T) {
	redistest.OnBoth(t, func(t *testing.T, addr string) {
		a, b := newTable(t, redistest.Client(t, addr)), newTable(t, redistest.Client(t, addr))
		const odd = "3:a b\n\xff{}"
		stored, err := a.Set(t.Context(), override.Override{Limit: "api", Key: odd, Count: 50, Burst: 7, Reason: "two\nlines "}, time.Hour)
		require.NoError(t, err)
		assert.Equal(t, time.Hour, stored.Until.Sub(stored.SetAt))
		awaitCount(t, b, odd, 50)
		assert.Equal(t, []override.Override{stored}, slices.Collect(b.All()))

		for _, want := range []bool{true, false} {
			found, err := b.Remove(t.Context(), "api", odd)
			require.NoError(t, err)
			assert.Equal(t, want, found)
		}
		awaitCount(t, a, odd, 10)
	})
}

// Every later release must read these keys and values.
func TestFormat(t *testing.T) {
	client := redistest.Client(t, redistest.Start(t).Addr)
	_, err := newTable(t, client).Set(t.Context(), override.Override{Limit: "api", Key: "alice", Unlimited: true, Reason: "a sale"}, time.Hour)
	require.NoError(t, err)
	assert.Regexp(t, `^\d{16} \d{16} \d{16} -1 0 a sale$`, client.HGet(t.Context(), "rl:1:{ratelimit.overrides}entries", "3:apialice").Val())
	for _, key := range []string{"entries", "changes", "ends", "history"} {
		assert.InDelta(t, 7200, client.TTL(t.Context(), "rl:1:{ratelimit.overrides}"+key).Val().Seconds(), redistest.Patience.Seconds())
	}
}

func TestOverridesOutlastAnOutageAndALoss(t *testing.T) {
	server := redistest.Start(t)
	a := newTable(t, redistest.Client(t, server.Addr))
	set(t, a, "kept", 50, time.Hour)
	set(t, a, "removed", 60, time.Hour)
	server.Do("save")
	_, err := a.Remove(t.Context(), "api", "removed")
	require.NoError(t, err)
	set(t, a, "unsaved", 70, time.Hour)

	server.Kill()
	_, err = a.Set(t.Context(), override.Override{Limit: "api", Key: "kept"}, time.Hour)
	require.ErrorIs(t, err, ratelimit.ErrUnavailable)
	assert.EqualValues(t, 50, a.LimitFor(api, "kept").Count())

	server.Start()
	for _, loses := range []bool{false, true} {
		if loses {
			server.Do("flushall")
		}
		newcomer := newTable(t, redistest.Client(t, server.Addr))
		for key, want := range map[string]int64{"kept": 50, "unsaved": 70} {
			awaitCount(t, newcomer, key, want)
		}
		awaitCount(t, newcomer, "removed", 10)
	}
}

func TestACallEndsWithItsContextThoughRedisIsSilent(t *testing.T) {
	for _, verb := range []string{"Set", "Remove", "Sync"} {
		server := redistest.Start(t)
		client := redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: -1}) // so that only the context can end a call
		t.Cleanup(func() { _ = client.Close() })
		table := newTable(t, client)
		set(t, table, "alice", 50, time.Hour)
		require.NoError(t, table.Close()) // so that no poll is ahead of the call
		server.Freeze()

		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		ended := make(chan error, 1)
		go func() {
			var err error
			switch verb {
			case "Set":
				_, err = table.Set(ctx, override.Override{Limit: "api", Key: "alice"}, time.Hour)
			case "Remove":
				_, err = table.Remove(ctx, "api", "alice")
			default:
				err = table.Sync(ctx)
			}
			ended <- err
		}()
		select {
		case err := <-ended:
			require.ErrorIs(t, err, ratelimit.ErrUnavailable, verb)
			require.ErrorIs(t, err, context.DeadlineExceeded, verb)
		case <-time.After(redistest.Patience):
			assert.Fail(t, "it outlasts its context", verb)
		}
		cancel()
		server.Thaw()
	}
}

func TestALossIsNoticedEvenIfOthersHaveWrittenSince(t *testing.T) {
	for _, loss := range []string{"everything", "the last changes"} {
		server := redistest.Start(t)
		relay := redistest.StartRelay(t, server.Addr)
		knows, stale := newTable(t, redistest.Client(t, relay.Addr)), newTable(t, redistest.Client(t, server.Addr))
		set(t, stale, "removed", 0, time.Hour)
		if loss != "everything" {
			server.Do("save")
		}
		require.NoError(t, stale.Close())
		_, err := knows.Remove(t.Context(), "api", "removed")
		require.NoError(t, err)
		set(t, knows, "added", 70, time.Hour)

		relay.Down.Store(true)
		server.Kill()
		server.Start()
		newcomer := newTable(t, redistest.Client(t, server.Addr))
		set(t, newcomer, "since", 80, time.Hour)
		require.NoError(t, stale.Sync(t.Context()))
		awaitCount(t, newcomer, "removed", 0)
		relay.Down.Store(false)
		for key, want := range map[string]int64{"removed": 10, "added": 70, "since": 80} {
			awaitCount(t, newcomer, key, want)
			awaitCount(t, knows, key, want)
		}
	}
}

func TestAChangeToManyIsReadAlone(t *testing.T) {
	const many = 100_000
	server := redistest.Start(t)
	client := redistest.Client(t, server.Addr)
	for first := 0; first < many; first += 10_000 {
		require.NoError(t, client.Eval(t.Context(), `
			for i = ARGV[1] + 1, ARGV[1] + 10000 do
				redis.call('HSET', KEYS[1], '3:api' .. i, '1 4000000000000000 4000000000000000 77 0 ', 'latest', i)
				redis.call('ZADD', KEYS[2], i, '3:api' .. i)
			end
			return 1`, []string{"rl:1:{ratelimit.overrides}entries", "rl:1:{ratelimit.overrides}changes"}, first).Err())
	}
	a, b := newTable(t, client), newTable(t, client)
	require.NoError(t, a.Sync(t.Context()))
	require.NoError(t, b.Sync(t.Context()))
	assert.Len(t, slices.Collect(b.All()), many)

	server.Do("config", "resetstat")
	set(t, a, "5", 99, time.Hour)
	awaitCount(t, b, "5", 99)
	reads, _ := strconv.Atoi(regexp.MustCompile(`cmdstat_hget:calls=(\d+)`).FindStringSubmatch(server.Do("info", "commandstats"))[1])
	assert.Less(t, reads, 200)
	assert.Zero(t, testing.AllocsPerRun(10, func() { b.LimitFor(api, "5"); b.LimitFor(api, "nobody") }))
}

func ExampleTable_LimitFor() {
	perUser := ratelimit.MustLimit(ratelimit.Spec{Name: "user", Count: 100, Period: time.Minute})
	overrides := override.New(nil, &override.Options{Logger: slog.New(slog.DiscardHandler)}) // give it a go-redis client to share them
	defer overrides.Close()

	_, err := overrides.Set(context.Background(), override.Override{Limit: "user", Key: "alice", Count: 5000, Reason: "a migration"}, 24*time.Hour)
	fmt.Println(overrides.LimitFor(perUser, "alice").Count(), overrides.LimitFor(perUser, "bob").Count(), err)
	// Output: 5000 100 <nil>
}

func TestAnInstanceThatIsLateToHearOfARaiseBansNobody(t *testing.T) {
	login := ratelimit.MustLimit(ratelimit.Spec{Name: "api", Algorithm: ratelimit.SlidingLog, Count: 1, Period: time.Hour, Ban: time.Hour})
	table, lim := newTable(t, nil), ratelimit.New(local.New(nil))
	set(t, table, "alice", 100, time.Hour)
	raised := table.LimitFor(login, "alice")
	for i, l := range []*ratelimit.Limit{raised, login, raised} {
		d, err := lim.Allow(t.Context(), l.For("alice"))
		require.NoError(t, err)
		assert.Equal(t, l == raised, d.Allowed, i)
	}
}
