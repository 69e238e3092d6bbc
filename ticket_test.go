package ratelimit_test

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/fallback"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/local"
)

func named(name string, algorithm ratelimit.Algorithm, count int64, period time.Duration) *ratelimit.Limit {
	return ratelimit.MustLimit(ratelimit.Spec{Name: name, Algorithm: algorithm, Count: count, Period: period})
}

func (w waiter) admit(maxWait time.Duration, claims ...ratelimit.Claim) *ratelimit.Ticket {
	ticket, err := w.Admit(w.t.Context(), ratelimit.Request{Claims: claims, MaxWait: maxWait})
	require.NoError(w.t, err)
	return ticket
}

func (w waiter) used(c ratelimit.Claim) int {
	d, err := w.Peek(w.t.Context(), c)
	require.NoError(w.t, err)
	return int(d.Used)
}

// travel returns the ticket as another process would have it.
func (w waiter) travel(ticket *ratelimit.Ticket) *ratelimit.Ticket {
	text, err := ticket.MarshalText()
	require.NoError(w.t, err)
	resumed, err := w.Resume(text)
	require.NoError(w.t, err)
	return resumed
}

func TestAPlaceCanBeGivenUpButNeverGivenTwice(t *testing.T) {
	withFakeTime(t, func(w waiter) {
		c := newLimit(ratelimit.LeakyBucket, 10, time.Second).For("k")
		w.admit(0, c)
		middle, last := w.admit(time.Second, c), w.admit(time.Second, c)
		require.NoError(w.t, middle.Cancel(w.t.Context()))
		require.NoError(w.t, w.travel(last).Cancel(w.t.Context()))
		assert.Equal(w.t, 200*time.Millisecond, w.admit(time.Second, c).Delay)
		require.NoError(w.t, last.Cancel(w.t.Context()))
		assert.True(w.t, last.Repeat)
		assert.Equal(w.t, 300*time.Millisecond, w.admit(time.Second, c).Delay)
	})
}

func TestATicketThatCannotBeEndedSaysSo(t *testing.T) {
	withFakeTime(t, func(w waiter) {
		c, ctx := newLimit(ratelimit.SlidingLog, 5, time.Hour).For("k"), w.t.Context()
		ticket, denied := w.admit(0, c.N(5)), w.admit(0, c)
		require.ErrorIs(w.t, denied.Settle(ctx, c), ratelimit.ErrInvalid)
		require.NoError(w.t, denied.Cancel(ctx))
		require.ErrorIs(w.t, ticket.Settle(ctx, c.Limit().For("another key")), ratelimit.ErrInvalid)
		require.ErrorIs(w.t, ticket.Settle(ctx, c.N(-1)), ratelimit.ErrInvalid)
		require.NoError(w.t, ticket.Settle(ctx, c.N(2)))
		_, err := ticket.MarshalText()
		require.ErrorIs(w.t, err, ratelimit.ErrInvalid)
		_, err = w.Resume([]byte("nonsense"))
		require.ErrorIs(w.t, err, ratelimit.ErrInvalid)
		assert.Equal(w.t, 2, w.used(c))
	})
}

func TestRefundSaysWhenItCannotKnowWhatToGiveBack(t *testing.T) {
	withFakeTime(t, func(w waiter) {
		c := newLimit(ratelimit.SlidingLog, 5, time.Hour).For("k")
		d, err := w.Allow(w.t.Context(), c)
		require.NoError(w.t, err)
		var copied ratelimit.Decision
		text, _ := json.Marshal(d)
		require.NoError(w.t, json.Unmarshal(text, &copied))
		require.ErrorIs(w.t, w.Refund(w.t.Context(), copied, c), ratelimit.ErrInvalid)
		require.ErrorIs(w.t, w.Refund(w.t.Context(), d, c.Limit().For("another key")), ratelimit.ErrInvalid)
	})
}

func TestSettlingIsSafeToRetry(t *testing.T) {
	faults := map[string]func(*redistest.Link, bool){
		"down":   func(l *redistest.Link, on bool) { l.Down.Store(on) },
		"hung":   func(l *redistest.Link, on bool) { l.Hung.Store(on) },
		"deaf":   func(l *redistest.Link, on bool) { l.Deaf.Store(on) },
		"paused": func(l *redistest.Link, on bool) { l.Server.Pause(map[bool]time.Duration{true: 3 * time.Second}[on]) },
	}
	for name, fault := range faults {
		for mode := range 8 {
			withFallback, travels, actual := mode&1 != 0, mode&2 != 0, []int64{3, 15}[mode>>2]
			synctest.Test(t, func(t *testing.T) {
				link := &redistest.Link{Server: redistest.NewMemory(nil)}
				var store ratelimit.Store = link
				if withFallback {
					store = fallback.New(link, &fallback.Options{Logger: slog.New(slog.DiscardHandler)})
				}
				defer store.Close()
				w, c := waiter{Limiter: ratelimit.New(store), t: t}, newLimit(ratelimit.SlidingWindow, 100, time.Hour).For("k")
				w.admit(0, c.N(50))
				ticket := w.admit(0, c.N(10))
				if travels {
					ticket = w.travel(ticket)
				}
				fault(link, true)
				_ = ticket.Settle(t.Context(), c.N(actual))
				time.Sleep(4 * time.Second)
				fault(link, false)
				time.Sleep(2 * time.Second)
				if err := ticket.Settle(t.Context(), c.N(actual)); err != nil {
					assert.True(t, name == "deaf" && !travels, "%s, mode %d: %v", name, mode, err)
					assert.ErrorContains(t, err, "not known")
				}
				assert.EqualValues(t, 50+actual, w.used(c), "%s, mode %d", name, mode)
			})
		}
	}
}

func TestAShadowLimitCountsWhatAQueueDenies(t *testing.T) {
	withFakeTime(t, func(w waiter) {
		queue, other := newLimit(ratelimit.LeakyBucket, 1, time.Second).For("k"), newLimit(ratelimit.SlidingLog, 100, time.Hour).For("k")
		shadow := newLimit(ratelimit.FixedWindow, 100, time.Hour).For("k")
		for i := range 10 {
			ticket, err := w.Admit(w.t.Context(), ratelimit.Request{Claims: []ratelimit.Claim{queue, other}, Shadow: []ratelimit.Claim{shadow}, MaxQueue: time.Hour})
			require.NoError(w.t, err)
			assert.Equal(w.t, i == 0, ticket.Allowed)
			assert.EqualValues(w.t, 1, ticket.Decisions[1].Used)
		}
		assert.Equal(w.t, []int{1, 10}, []int{w.used(other), w.used(shadow)})
	})
}

func TestACostOfNothingCanBeSettledUp(t *testing.T) {
	withFakeTime(t, func(w waiter) {
		c := newLimit(ratelimit.FixedWindow, 100, time.Hour).For("k")
		for _, want := range []int{150, 300} {
			ticket, err := w.Admit(w.t.Context(), ratelimit.Request{Verb: ratelimit.VerbCharge, Claims: []ratelimit.Claim{c.N(0)}})
			require.NoError(w.t, err)
			require.NoError(w.t, ticket.Settle(w.t.Context(), c.N(150)))
			assert.Equal(w.t, want, w.used(c))
		}
	})
}

func TestMarksEvictNoUsage(t *testing.T) {
	w := waiter{Limiter: ratelimit.New(local.New(&local.Options{MaxKeys: 100})), t: t}
	busy, user := newLimit(ratelimit.SlidingWindow, 1e6, time.Hour).For("busy").N(1000), newLimit(ratelimit.SlidingLog, 10, time.Hour).For("user")
	w.admit(0, user)
	for range 500 {
		require.NoError(t, w.travel(w.admit(0, busy)).Settle(t.Context()))
	}
	assert.Equal(t, []int{1, 500_000}, []int{w.used(user), w.used(busy)})
}

func TestWaitSaysHowLongItSlept(t *testing.T) {
	withFakeTime(t, func(w waiter) {
		c := newLimit(ratelimit.FixedWindow, 1, time.Minute).For("k")
		for _, want := range []time.Duration{0, time.Minute} {
			d, err := w.Wait(w.t.Context(), c)
			require.NoError(w.t, err)
			assert.Equal(w.t, want, d.Delay)
		}
	})
}

// The first release's /v1/allow gave this for 3 units of "demo", 5 an hour, for alice.
const firstReleaseReceipt = "AojdiL_b0_C4ZIacjq8YCGRlbW8KYWxpY2UACoCAxYvG0QEKAAakrOj-_4SyBgYAAICAw6DdfRDqWvg"

func TestTheFirstReleasesReceiptsAreHonoured(t *testing.T) {
	for _, usedThere := range []bool{false, true} {
		w := waiter{t: t}
		var now time.Time
		w.Limiter = ratelimit.New(local.New(&local.Options{Now: func() time.Time { return now }}))
		resume := func() *ratelimit.Ticket {
			ticket, err := w.Resume([]byte(firstReleaseReceipt))
			require.NoError(t, err)
			return ticket
		}
		now = time.UnixMicro(resume().Receipt.At)
		c, mark := named("demo", ratelimit.TokenBucket, 5, time.Hour).For("alice"), named("ratelimit.receipts", ratelimit.SlidingLog, 1, 36*time.Minute).For("rht1g8i0mk3o")
		w.admit(0, c.N(5))
		if usedThere {
			w.admit(0, mark)
		}
		for attempt := range 2 {
			ticket := resume()
			require.NoError(t, ticket.Cancel(t.Context()))
			assert.Equal(t, usedThere || attempt > 0, ticket.Repeat)
		}
		assert.Equal(t, map[bool]int{false: 2, true: 5}[usedThere], w.used(c))
		assert.Equal(t, 1, w.used(mark), "so that a replica of that release refuses it too")
	}
}

// FuzzResume gets past the checksum, as a forger would. Cancelling must add no usage.
func FuzzResume(f *testing.F) {
	seed, _ := base64.RawURLEncoding.DecodeString(firstReleaseReceipt)
	f.Add(seed[:len(seed)-crc32.Size])
	f.Fuzz(func(t *testing.T, b []byte) {
		text := base64.RawURLEncoding.AppendEncode(nil, binary.BigEndian.AppendUint32(slices.Clip(b), crc32.ChecksumIEEE(b)))
		if ticket, err := ratelimit.New(local.New(&local.Options{MaxKeys: 1000})).Resume(text); err == nil {
			require.NoError(t, ticket.Cancel(context.Background()))
			for _, d := range ticket.Decisions {
				require.Zero(t, d.Used)
			}
		}
	})
}

func TestReserveBooksBeyondItsContextsDeadline(t *testing.T) {
	withFakeTime(t, func(w waiter) {
		c := newLimit(ratelimit.LeakyBucket, 10, 10*time.Second).For("k")
		ctx, cancel := context.WithTimeout(w.t.Context(), 20*time.Millisecond)
		defer cancel()
		for place := range 3 {
			d, err := w.Reserve(ctx, time.Minute, c)
			require.NoError(w.t, err)
			assert.Equal(w.t, time.Duration(place)*time.Second, d.Delay)
		}
	})
}
