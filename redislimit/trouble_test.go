package redislimit_test

import (
	"context"
	"errors"
	"strconv"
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

func TestAnExhaustedUserTakesNothingFromAGlobalLimit(t *testing.T) {
	lim := newLimiter(t, redistest.StartCluster(t).Client(t), patient)
	for _, retriers := range []int{1, 8, 32} {
		name := strconv.Itoa(retriers)
		exhausted, global := lasting(1).For("greedy"+name), lasting(301).For("all"+name)
		for _, want := range []bool{true, false} {
			d, err := lim.Allow(t.Context(), exhausted, global)
			require.NoError(t, err)
			require.Equal(t, want, d.Allowed)
		}
		var done atomic.Bool
		concurrently(1+retriers, func(caller int) {
			for caller > 0 && !done.Load() {
				d, err := lim.Allow(t.Context(), exhausted, global)
				assert.True(t, err == nil && !d.Allowed)
			}
			defer done.Store(true)
			for i := 0; caller == 0 && i < 300; i++ {
				d, err := lim.Allow(t.Context(), lasting(1).For(name+"-"+strconv.Itoa(i)), global)
				assert.True(t, err == nil && d.Allowed && (i < 299 || d.Remaining == 0), i)
			}
		})
		assert.Zero(t, remaining(t, lim, global))
	}
}

func TestConnectingMayTakeLongerThanTheTimeout(t *testing.T) {
	server := redistest.Start(t)
	for _, fetch := range []time.Duration{150 * time.Millisecond, 400 * time.Millisecond, 1500 * time.Millisecond} {
		client := redis.NewClient(&redis.Options{Addr: server.Addr, CredentialsProviderContext: func(ctx context.Context) (string, string, error) {
			select {
			case <-time.After(fetch):
				return "", "", nil
			case <-ctx.Done():
				return "", "", ctx.Err()
			}
		}})
		awaitAnswer(t, newLimiter(t, client, nil), lasting(1000).For("k"))
		require.NoError(t, client.Close())
	}
}

func TestTLSFarAwayConnects(t *testing.T) {
	cert := redistest.NewCertificate(t)
	_, addr := redistest.StartTLS(t, cert)
	relay := redistest.StartRelay(t, addr)
	for roundTrip, timeout := range map[time.Duration]time.Duration{60: 100, 200: 700, 400: 500} {
		relay.Delay.Store(int64(roundTrip * time.Millisecond))
		client := redis.NewClient(&redis.Options{Addr: relay.Addr, TLSConfig: cert.Client})
		awaitAnswer(t, newLimiter(t, client, &redislimit.Options{Timeout: timeout * time.Millisecond}), lasting(1000).For("k"))
		require.NoError(t, client.Close())
	}
}

func TestALateAnswerCanStillBeHad(t *testing.T) {
	server := redistest.Start(t)
	lim, c := newLimiter(t, redistest.Client(t, server.Addr), nil), lasting(1000).For("k")
	awaitAnswer(t, lim, c.N(0))
	server.Freeze()
	_, err := lim.Allow(t.Context(), c.N(7))
	require.ErrorIs(t, err, ratelimit.ErrUnavailable)
	pending, ok := errors.AsType[*ratelimit.Pending](err)
	require.True(t, ok, err)
	server.Thaw()
	late := pending.Await()
	require.NoError(t, late.Err)
	assert.EqualValues(t, 7, late.Decisions[0].Used)
}

func TestABacklogWaitsItsTurnAndThenIsRefused(t *testing.T) {
	relay := redistest.StartRelay(t, redistest.Start(t).Addr)
	lim := newLimiter(t, redistest.Client(t, relay.Addr), &redislimit.Options{Timeout: time.Second})
	claims := make([]ratelimit.Claim, ratelimit.MaxClaims)
	for i := range claims {
		claims[i] = lasting(1e6).For(strconv.Itoa(i))
	}
	relay.Delay.Store(int64(100 * time.Millisecond))
	var allowed, refused atomic.Int64
	concurrently(2000, func(int) { // 16 are in flight at once, so this is 12 s of work
		if _, err := lim.Allow(t.Context(), claims...); err == nil {
			allowed.Add(1)
		} else if assert.ErrorIs(t, err, ratelimit.ErrBusy) && assert.ErrorIs(t, err, ratelimit.ErrNotRun) {
			refused.Add(1)
		}
	})
	assert.Greater(t, allowed.Load(), int64(16))
	assert.Positive(t, refused.Load())
	assert.EqualValues(t, 1e6-allowed.Load(), remaining(t, lim, claims[0]))
}
