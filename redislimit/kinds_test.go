package redislimit_test

import (
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/redislimit"
)

var (
	monthly = ratelimit.MustLimit(ratelimit.Spec{Name: "test", Algorithm: ratelimit.FixedWindow, Count: 5, Calendar: ratelimit.Month}).For("alice")
	streams = newLimit(ratelimit.Concurrency, 5, 30*time.Second).For("alice")
)

// Every later release must read these keys and values.
func TestFormatOfCalendarsBansAndSlots(t *testing.T) {
	redistest.OnBoth(t, func(t *testing.T, addr string) {
		client := redistest.Client(t, addr)
		lim := newLimiter(t, client, frozen)
		login := ratelimit.MustLimit(ratelimit.Spec{Name: "test", Count: 1, Period: time.Second, Ban: time.Minute}).For("alice")
		for _, c := range []ratelimit.Claim{monthly.N(2), streams.N(3), login, login} {
			_, err := lim.Allow(t.Context(), c)
			require.NoError(t, err)
		}
		assert.Equal(t, "2 1814400000 1817078400", client.Get(t.Context(), "rl:1:{alice}test:cmonth").Val())
		assert.Equal(t, "1814400060000000 60000000", client.Get(t.Context(), "rl:1:{alice}test:t1s:ban").Val())
		holders := client.ZRangeWithScores(t.Context(), "rl:1:{alice}test:s30s", 0, -1).Val()
		require.Len(t, holders, 2)
		assert.Equal(t, []any{"total", -3.0, 1814400030e6}, []any{holders[0].Member, holders[0].Score, holders[1].Score})
		assert.Regexp(t, "^[0-9a-z]+ 3$", holders[1].Member)
		for key, lasts := range map[string]time.Duration{"cmonth": 31 * day, "t1s:ban": 2 * time.Minute, "s30s": 30 * time.Second} {
			assert.InDelta(t, lasts.Seconds()+3, client.TTL(t.Context(), "rl:1:{alice}test:"+key).Val().Seconds(), 8, key)
		}
	})
}

func TestTheServersClockPicksTheMonth(t *testing.T) {
	server := miniredis.RunT(t)
	lim := newLimiter(t, redistest.Client(t, server.Addr()), patient)
	for _, year := range []int{2040, 2004} {
		server.FlushAll()
		server.SetTime(time.Date(year, time.February, 28, 0, 0, 0, 0, time.UTC))
		d, err := lim.Allow(t.Context(), monthly)
		require.NoError(t, err)
		assert.Equal(t, []any{int64(1), 2 * day}, []any{d.Used, d.ResetAfter})
	}
}

func TestAHolderThatIsThereAlreadyCountsOnce(t *testing.T) {
	redistest.OnBoth(t, func(t *testing.T, addr string) {
		store := redislimit.New(redistest.Client(t, addr), frozen)
		defer store.Close()
		for _, verb := range []ratelimit.Verb{ratelimit.VerbRaise, ratelimit.VerbAllow} {
			holder := ratelimit.Decision{Receipt: ratelimit.Receipt{Holder: 7, Cost: 2, At: edge.UnixMicro()}}
			ops := []ratelimit.Op{{Verb: verb, Claims: []ratelimit.Claim{streams.N(2)}, Decisions: []ratelimit.Decision{holder}}}
			store.Do(t.Context(), ops)
			require.NoError(t, ops[0].Err)
		}
		assert.Equal(t, 3, remaining(t, ratelimit.New(store), streams))
	})
}

func TestTheLargestCallWithBansFitsAScript(t *testing.T) {
	redistest.OnBoth(t, func(t *testing.T, addr string) {
		lim := newLimiter(t, redistest.Client(t, addr), frozen)
		var claims []ratelimit.Claim
		for i := range int64(ratelimit.MaxClaims) {
			spec := ratelimit.Spec{Name: strconv.FormatInt(i, 10), Algorithm: ratelimit.Algorithm(i % 6), Count: 1 + i, Period: time.Second, Ban: time.Minute}
			claims = append(claims, ratelimit.MustLimit(spec).For("k").N(1+i))
		}
		for _, want := range []time.Duration{0, time.Minute} {
			d, err := lim.Allow(t.Context(), claims...)
			require.NoError(t, err)
			assert.Equal(t, want, d.BannedFor)
		}
	})
}

func TestCompetingJobsTakeAllThatFitsAndNoMore(t *testing.T) {
	lim, c := newLimiter(t, redistest.Client(t, redistest.Start(t).Addr), patient), lasting(1234).For("k")
	var total atomic.Int64
	concurrently(50, func(i int) {
		for granted := int64(1); granted > 0; total.Add(granted) {
			var err error
			granted, _, err = lim.AllowUpTo(t.Context(), c.N(int64(1+i*i%500)))
			assert.NoError(t, err)
		}
	})
	assert.EqualValues(t, 1234, total.Load())
}

func TestOnAClusterOnlyAKeysOwnUsageBansIt(t *testing.T) {
	lim := newLimiter(t, redistest.StartCluster(t).Client(t), patient)
	banning := ratelimit.MustLimit(ratelimit.Spec{Name: "user", Algorithm: ratelimit.SlidingLog, Count: 3, Period: time.Hour, Ban: time.Hour})
	isBanned := func(key string) bool {
		d, err := lim.Peek(t.Context(), banning.For(key))
		return assert.NoError(t, err) && d.BannedFor > 0
	}
	burst := func(claims ...ratelimit.Claim) {
		var callers sync.WaitGroup
		for range 200 {
			callers.Go(func() {
				_, err := lim.Allow(t.Context(), claims...)
				assert.NoError(t, err)
			})
		}
		callers.Wait()
	}
	for i := range 10 {
		spent := lasting(1).For("org" + strconv.Itoa(i))
		_, err := lim.Allow(t.Context(), spent)
		require.NoError(t, err)
		burst(banning.For(strconv.Itoa(i)), spent)
	}
	for _, key := range []string{"account", "address"} {
		_, err := lim.Allow(t.Context(), banning.For(key).N(3))
		require.NoError(t, err)
	}
	burst(banning.For("account"), banning.For("address"))
	require.Eventually(t, func() bool { return isBanned("account") && isBanned("address") }, redistest.Patience, 20*time.Millisecond)
	for i := range 10 {
		assert.False(t, isBanned(strconv.Itoa(i)))
	}
}
