package ratelimit_test

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

var oneSlot = named("slot", ratelimit.Concurrency, 1, 30*time.Second).For("k")

func TestATicketHoldsItsSlotUntilItEnds(t *testing.T) {
	withFakeTime(t, func(w waiter) {
		ticket := w.admit(0, oneSlot)
		ctx := ticket.Context(w.t.Context())
		time.Sleep(time.Hour)
		assert.False(w.t, w.admit(0, oneSlot).Allowed)
		require.NoError(w.t, ctx.Err())

		require.NoError(w.t, ticket.Settle(ctx, oneSlot.N(5)))
		next := w.admit(0, oneSlot)
		defer next.Release()
		ticket.Release()
		assert.Equal(w.t, 1, w.used(oneSlot), "ending it again frees nobody else's")
		assert.ErrorIs(w.t, context.Cause(ctx), context.Canceled)
		assert.ErrorIs(w.t, ticket.Renew(w.t.Context()), ratelimit.ErrLost)
	})
}

func TestAHolderIsToldOfALoss(t *testing.T) {
	withFakeTime(t, func(w waiter) {
		ctx := w.admit(0, oneSlot).Context(w.t.Context())
		require.NoError(w.t, w.Reset(w.t.Context(), oneSlot))
		<-ctx.Done()
		assert.ErrorIs(w.t, context.Cause(ctx), ratelimit.ErrLost)
		assert.Equal(w.t, 10*time.Second, time.Since(w.start))
	})
}

func TestAHolderThatCannotRenewIsToldWhenItsSlotLapses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		link := &redistest.Link{Server: redistest.NewMemory(nil)}
		w := waiter{ratelimit.New(link), t, time.Now()}
		ticket := w.admit(0, oneSlot)
		defer ticket.Release()
		ctx := ticket.Context(t.Context())
		link.Down.Store(true)
		time.Sleep(15 * time.Second)
		link.Down.Store(false)
		time.Sleep(6 * time.Second)
		link.Down.Store(true)
		<-ctx.Done()
		assert.ErrorIs(t, context.Cause(ctx), ratelimit.ErrLost)
		assert.Equal(t, 50*time.Second, time.Since(w.start))
	})
}

func TestATicketThatIsDroppedStopsRenewing(t *testing.T) {
	withFakeTime(t, func(w waiter) {
		other := oneSlot.Limit().For("other")
		w.admit(0, oneSlot)
		ctx := w.admit(0, other).Context(w.t.Context())
		time.Sleep(11 * time.Second)
		runtime.GC()
		time.Sleep(30 * time.Second)
		assert.Zero(w.t, w.used(oneSlot))
		assert.Equal(w.t, 1, w.used(other), "its context is in use")
		require.NoError(w.t, w.Reset(w.t.Context(), other))
		<-ctx.Done()
		runtime.KeepAlive(ctx)
	})
}

func TestACallerWhoLeavesInFlightHoldsNoSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		link := &redistest.Link{Server: redistest.NewMemory(nil)}
		link.RoundTrip.Store(int64(20 * time.Millisecond))
		w := waiter{ratelimit.New(link), t, time.Now()}
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
		defer cancel()
		_, err := w.Admit(ctx, ratelimit.Request{Claims: []ratelimit.Claim{oneSlot}})
		require.ErrorIs(t, err, context.DeadlineExceeded)
		time.Sleep(time.Second)
		assert.Zero(t, w.used(oneSlot))
	})
}

func TestATicketThatTravelsIsRenewedByWhoeverHasIt(t *testing.T) {
	withFakeTime(t, func(w waiter) {
		original := w.admit(0, oneSlot)
		for range 3 {
			time.Sleep(29 * time.Second)
			require.NoError(w.t, w.travel(original).Renew(w.t.Context()))
		}
		time.Sleep(30 * time.Second)
		assert.ErrorIs(w.t, w.travel(original).Renew(w.t.Context()), ratelimit.ErrLost)
	})
}

func TestWaitersShareSlots(t *testing.T) {
	withFakeTime(t, func(w waiter) {
		c := named("slots", ratelimit.Concurrency, 3, time.Minute).For("k")
		var running atomic.Int64
		var workers sync.WaitGroup
		for range 30 {
			workers.Go(func() {
				ticket := w.admit(time.Minute, c)
				defer ticket.Release()
				assert.True(w.t, ticket.Allowed)
				assert.LessOrEqual(w.t, running.Add(1), int64(3))
				time.Sleep(time.Second)
				running.Add(-1)
			})
		}
		workers.Wait()
		assert.InDelta(w.t, 11, time.Since(w.start).Seconds(), 1)
	})
}

func TestADeniedRequestHoldsNoShadowSlot(t *testing.T) {
	withFakeTime(t, func(w waiter) {
		blocked := named("blocked", ratelimit.TokenBucket, 0, time.Second).For("")
		ticket, err := w.Admit(w.t.Context(), ratelimit.Request{Claims: []ratelimit.Claim{blocked}, Shadow: []ratelimit.Claim{oneSlot}})
		require.NoError(w.t, err)
		assert.True(w.t, ticket.Shadow[0].Allowed)
		assert.Zero(w.t, w.used(oneSlot))
	})
}

func TestWrapHoldsASlotThroughAPanic(t *testing.T) {
	withFakeTime(t, func(w waiter) {
		f := ratelimit.Wrap(w.Limiter, func(int) []ratelimit.Claim { return []ratelimit.Claim{oneSlot} },
			func(context.Context, int) (int, error) { panic(w.used(oneSlot)) }, nil)
		assert.PanicsWithValue(w.t, 1, func() { _, _ = f(w.t.Context(), 0) })
		assert.Zero(w.t, w.used(oneSlot))
		assert.ErrorIs(w.t, w.Credit(w.t.Context(), oneSlot), ratelimit.ErrInvalid)
	})
}
