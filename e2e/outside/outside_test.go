// Package outside writes an adapter and a wrapping store as a user would, from the public API alone.
package outside

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os/exec"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/fallback"
	"github.com/ratelimit/ratelimit/httplimit"
	"github.com/ratelimit/ratelimit/local"
	"github.com/ratelimit/ratelimit/storetest"
)

func TestNothingInternalIsImported(t *testing.T) {
	out, err := exec.Command("go", "list", "-f", "{{.TestImports}}").Output()
	require.NoError(t, err)
	assert.NotContains(t, string(out), "/internal/")
}

var (
	tokens = ratelimit.MustLimit(ratelimit.Spec{Name: "tokens", Algorithm: ratelimit.SlidingLog, Count: 1000, Period: time.Hour})
	trial  = ratelimit.MustLimit(ratelimit.Spec{Name: "trial", Count: 1, Period: time.Hour})
	pace   = ratelimit.MustLimit(ratelimit.Spec{Name: "pace", Algorithm: ratelimit.LeakyBucket, Count: 10, Period: time.Second})
)

// consume is an adapter for a job queue: it paces jobs, tries a limit out, describes the limits, and settles.
func consume(ctx context.Context, lim *ratelimit.Limiter, tenant string, reply http.Header, job func() (used int64)) (wouldDeny bool, _ error) {
	ticket, err := lim.Admit(ctx, ratelimit.Request{
		Claims: []ratelimit.Claim{tokens.For(tenant).N(400), pace.For("")}, Shadow: []ratelimit.Claim{trial.For(tenant)}, MaxQueue: ratelimit.Forever,
	})
	if err != nil {
		return false, err
	}
	httplimit.SetHeaders(reply, ticket.Decision)
	if err := ticket.Wait(ctx); err != nil {
		return false, err
	}
	return !ticket.Shadow[0].Allowed, ticket.Settle(ctx, tokens.For(tenant).N(job()))
}

func TestAnAdapter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lim, reply, start := ratelimit.New(local.New(nil)), http.Header{}, time.Now()
		for i, used := range []int64{100, 700} {
			wouldDeny, err := consume(t.Context(), lim, "a", reply, func() int64 { return used })
			require.NoError(t, err)
			assert.Equal(t, i > 0, wouldDeny)
		}
		assert.Equal(t, 100*time.Millisecond, time.Since(start))
		_, err := consume(t.Context(), lim, "a", reply, nil)
		require.ErrorIs(t, err, ratelimit.ErrLimited)
		assert.Equal(t, "200", reply.Get("X-RateLimit-Remaining"))
	})
}

// breaker is a wrapping store that can be switched off.
type breaker struct {
	ratelimit.Store
	off atomic.Bool
}

func (b *breaker) Unwrap() ratelimit.Store { return b.Store }

func (b *breaker) Do(ctx context.Context, ops []ratelimit.Op) {
	if !b.off.Load() {
		b.Store.Do(ctx, ops)
		return
	}
	for i := range ops {
		ops[i].Err = fmt.Errorf("%w: switched off (%w)", ratelimit.ErrUnavailable, ratelimit.ErrNotRun)
	}
}

// counter only observes.
type counter struct {
	ratelimit.Store
	requests, calls atomic.Int64
}

func (c *counter) Unwrap() ratelimit.Store                           { return c.Store }
func (c *counter) Transparent()                                      {}
func (c *counter) Observe(context.Context, *ratelimit.Ticket, error) { c.requests.Add(1) }

func (c *counter) Do(ctx context.Context, ops []ratelimit.Op) {
	c.calls.Add(1)
	c.Store.Do(ctx, ops)
}

func TestAWrappingStore(t *testing.T) {
	storetest.Run(t, func(_ *testing.T, now func() time.Time) ratelimit.Store {
		return &breaker{Store: local.New(&local.Options{Now: now})}
	})
	synctest.Test(t, func(t *testing.T) {
		inner := &breaker{Store: local.New(nil)}
		outer := &counter{Store: fallback.New(inner, &fallback.Options{Logger: slog.New(slog.DiscardHandler)})}
		defer outer.Close()
		inner.off.Store(true)
		for range 10 {
			_, err := ratelimit.New(outer).Allow(t.Context(), tokens.For("a"))
			require.NoError(t, err)
		}
		behind, ok := ratelimit.As[*fallback.Store](outer)
		require.True(t, ok && behind.Status().Degraded)
		inner.off.Store(false)
		time.Sleep(time.Second)
		d, _ := ratelimit.New(inner).Peek(t.Context(), tokens.For("a"))
		assert.EqualValues(t, 10, d.Used, "every call that did not run was written back")
		assert.EqualValues(t, 10, outer.requests.Load())
	})
}

func TestAStoreThatOnlyObservesCostsNoShortcut(t *testing.T) {
	store := &counter{Store: local.New(nil)}
	_, err := ratelimit.New(store).Allow(t.Context(), tokens.For("a"))
	require.NoError(t, err)
	assert.Equal(t, []int64{1, 0}, []int64{store.requests.Load(), store.calls.Load()})
}
