package redislimit_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

// crowd returns a call on each of some keys. With varied costs, they need the general script.
func crowd(l *ratelimit.Limit, keys int, variedCosts bool) (ops []ratelimit.Op) {
	for i := range keys {
		c := l.For(strconv.Itoa(i))
		if variedCosts {
			c = c.N(1 + int64(i%3))
		}
		ops = append(ops, ratelimit.Op{Claims: []ratelimit.Claim{c}, MaxDelay: ratelimit.Forever})
	}
	return ops
}

func TestEveryWayOfWritingSetsAnExpiry(t *testing.T) {
	redistest.OnBoth(t, func(t *testing.T, addr string) {
		client := redistest.Client(t, addr)
		lim := newLimiter(t, client, patient)
		eachAlgorithm(t, func(t *testing.T, algorithm ratelimit.Algorithm) {
			l := newLimit(algorithm, 100, 366*day)
			for _, ops := range [][]ratelimit.Op{crowd(l, 1, false), crowd(l, 20, false), crowd(l, 40, false), crowd(l, 60, true)} {
				require.NoError(t, lim.Do(t.Context(), ops))
				for i := range ops {
					keys := client.Keys(t.Context(), "rl:1:{"+strconv.Itoa(i)+"}*").Val()
					require.Len(t, keys, 1)
					ttl, lasts := client.TTL(t.Context(), keys[0]).Val(), ops[i].Decisions[0].ResetAfter
					assert.Greater(t, ttl, lasts-redistest.Patience)
					assert.Less(t, ttl, lasts+lasts/4+redistest.Patience)
				}
			}
			require.NoError(t, client.FlushAll(t.Context()).Err())
		})
	})
}

func TestAValueFromAnEarlierWindowGetsANewExpiry(t *testing.T) {
	client := redistest.Client(t, redistest.Start(t).Addr)
	lim, period := newLimiter(t, client, patient), 366*day
	window := time.Now().Unix() / int64(period.Seconds())
	lastSlot := time.Now().Unix()*10/int64(period.Seconds()) - 1
	for key, old := range map[string]struct {
		algorithm ratelimit.Algorithm
		value     string
	}{
		"rl:1:{0}test:f31622400s":   {ratelimit.FixedWindow, "1 " + strconv.FormatInt(window-1, 10)},
		"rl:1:{0}test:w31622400s10": {ratelimit.SlidingWindow, strconv.FormatInt(lastSlot, 10) + " 1"},
	} {
		require.NoError(t, client.Set(t.Context(), key, old.value, time.Minute).Err())
		d, err := lim.Allow(t.Context(), newLimit(old.algorithm, 10, period).For("0"))
		require.NoError(t, err)
		assert.InDelta(t, d.ResetAfter.Seconds(), client.TTL(t.Context(), key).Val().Seconds(), redistest.Patience.Seconds())
	}
}

func TestMSETEXIsUsedOnlyWhereItWorks(t *testing.T) {
	server := redistest.Start(t, "user old on >pw ~* +@read +@scripting +time +set +setex +del +hello")
	admin := redistest.Client(t, server.Addr)
	hasIt := strings.Contains(server.Do("command", "info", "msetex"), "msetex")
	for user, works := range map[string]bool{"default": hasIt, "old": false} {
		client := redis.NewClient(&redis.Options{Addr: server.Addr, Username: user, Password: "pw"})
		t.Cleanup(func() { assert.NoError(t, client.Close()) })
		lim, l := newLimiter(t, client, frozen), lasting(10)
		server.Do("flushall")
		require.NoError(t, lim.Do(t.Context(), crowd(l, 20, false)))
		require.NoError(t, lim.Do(t.Context(), crowd(l, 20, false)))

		require.NoError(t, admin.ConfigResetStat(t.Context()).Err())
		ops := crowd(l, 20, false)
		require.NoError(t, lim.Do(t.Context(), ops))
		assert.NotContains(t, admin.Info(t.Context(), "errorstats").Val(), "count=", "it is not tried again")
		assert.EqualValues(t, 3, ops[19].Decisions[0].Used, user)
		assert.Equal(t, works, commandCalls(server, "msetex") == 1, user)
		assert.Equal(t, works, commandCalls(server, "setex") == 0, user)
	}
}
