package ratelimit_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/redislimit"
)

func TestTicketsAgreeWithTheModel(t *testing.T) {
	t.Run("local", func(t *testing.T) {
		for seed := range *seeds {
			checkTickets(t, seed, func(now func() time.Time) ratelimit.Store { return newLocal(seed, now) })
		}
	})
	redistest.OnBoth(t, func(t *testing.T, addr string) {
		client := redistest.Client(t, addr)
		for seed := range *seeds / 10 {
			checkTickets(t, seed, func(now func() time.Time) ratelimit.Store {
				return redislimit.New(client, &redislimit.Options{Prefix: fmt.Sprint(seed, ":"), Now: now, Timeout: redistest.Patience})
			})
		}
	})
}

// modelTicket is what the model knows of an admitted request.
type modelTicket struct {
	copies   []*ratelimit.Ticket // the original, and any resumed from its text
	claims   []modelClaim
	receipts []modelReceipt
	charged  []bool
}

func (c modelClaim) claim() ratelimit.Claim { return ratelimit.MustLimit(c.spec).For(c.key).N(c.cost) }

// checkTickets admits random requests under changing plans, and ends each ticket several times, some of them elsewhere.
func checkTickets(t *testing.T, seed int, newStore func(now func() time.Time) ratelimit.Store) {
	g := &generator{Rand: rand.New(rand.NewPCG(uint64(seed), 1))}
	var clock atomic.Int64
	clock.Store(1e15 + g.Int64N(1e15))
	store := newStore(func() time.Time { return time.UnixMicro(clock.Load()) })
	defer store.Close()
	w, reference := waiter{Limiter: ratelimit.New(store), t: t}, newModel()
	for i := range 3 {
		if g.specs = append(g.specs, g.spec(fmt.Sprint(i))); g.specs[i].Algorithm == ratelimit.Concurrency {
			g.specs[i].Period = max(g.specs[i].Period, time.Hour) // so that no ticket renews itself during the test
		}
	}

	var open []*modelTicket
	for round := range 40 {
		clock.Add(min(max(g.clockStep(), 0), 1e13))
		if m := g.admit(w, reference, clock.Load()); m != nil {
			open = append(open, m)
		}
		if len(open) > 0 && g.IntN(2) == 0 {
			i := g.IntN(len(open))
			g.end(w, reference, open[i], clock.Load())
			open = slices.Delete(open, i, i+1)
		}
		c := g.claim()
		want, _ := reference.do(ratelimit.VerbPeek, []modelClaim{c}, nil, 0, clock.Load())
		got, err := w.Peek(t.Context(), c.claim())
		require.NoError(t, err)
		require.Equal(t, []any{want[0].Used, want[0].ResetAfter}, []any{got.Used, got.ResetAfter}, "seed %d, round %d, %+v", seed, round, c)
	}
}

func (g *generator) admit(w waiter, reference model, now int64) *modelTicket {
	m := new(modelTicket)
	for range 1 + g.IntN(4) {
		if c := g.claim(); !slices.ContainsFunc(m.claims, func(other modelClaim) bool { return other.id() == c.id() }) {
			m.claims = append(m.claims, c)
		}
	}
	enforced := 1 + g.IntN(len(m.claims))
	want, receipts := reference.do(ratelimit.VerbAllow, m.claims[:enforced], nil, 0, now)
	var claims []ratelimit.Claim
	for i, c := range m.claims {
		if claims = append(claims, c.claim()); i >= enforced {
			d, r := reference.do(ratelimit.VerbAllow, []modelClaim{c}, nil, 0, now)
			want, receipts = append(want, d...), append(receipts, r...)
		}
	}
	ticket, err := w.Admit(w.t.Context(), ratelimit.Request{Claims: claims[:enforced], Shadow: claims[enforced:]})
	require.NoError(w.t, err)
	for i, got := range slices.Concat(ticket.Decisions, ticket.Shadow) {
		want[i].Limit, want[i].Receipt, want[i].Trace = got.Limit, got.Receipt, got.Trace
		require.Equal(w.t, want[i], got)
		m.charged = append(m.charged, got.Allowed)
	}
	if !ticket.Allowed {
		for i := enforced; i < len(m.claims); i++ {
			if m.claims[i].isForSlots() {
				reference.do(ratelimit.VerbRefund, m.claims[i:i+1], receipts[i:i+1], 0, now)
			}
		}
		return nil
	}
	m.copies, m.receipts = []*ratelimit.Ticket{ticket}, receipts
	for range g.IntN(3) {
		m.copies = append(m.copies, w.travel(ticket))
	}
	return m
}

func (g *generator) end(w waiter, reference model, m *modelTicket, now int64) {
	cancels := g.IntN(3) == 0
	var actual []ratelimit.Claim
	marked := false // or else only slots tell a repeat, and they may have lapsed
	for i, c := range m.claims {
		cost, verb := g.Int64N(min(2*c.cost+2, maxUsage)), ratelimit.VerbRefund
		if cancels {
			cost = 0
		}
		actual = append(actual, c.claim().N(cost))
		earlier := m.receipts[i]
		if marked = marked || !c.isForSlots() && m.charged[i]; c.isForSlots() {
			reference.do(verb, []modelClaim{c}, []modelReceipt{earlier}, 0, now)
			continue
		}
		if cost > c.cost {
			verb, earlier.at = ratelimit.VerbBackfill, now
		} else if cancels && c.spec.Algorithm == ratelimit.LeakyBucket {
			verb = ratelimit.VerbCancel
		}
		if c.cost = max(cost-c.cost, c.cost-cost); m.charged[i] && c.cost > 0 {
			reference.do(verb, []modelClaim{c}, []modelReceipt{earlier}, 0, now)
		}
	}
	for attempt := range 3 {
		ticket := m.copies[g.IntN(len(m.copies))]
		if cancels || attempt == 2 {
			require.NoError(w.t, ticket.Cancel(w.t.Context()))
		} else {
			require.NoError(w.t, ticket.Settle(w.t.Context(), actual...))
		}
		if marked {
			require.Equal(w.t, attempt > 0, ticket.Repeat)
		}
	}
}

func TestSeveralQueuesAllKeepTheirSpacing(t *testing.T) {
	queue := func(name string, count, burst int64) *ratelimit.Limit {
		return ratelimit.MustLimit(ratelimit.Spec{Name: name, Algorithm: ratelimit.LeakyBucket, Count: count, Period: time.Second, Burst: burst})
	}
	for seed := range uint64(*seeds) {
		withFakeTime(t, func(w waiter) {
			random := rand.New(rand.NewPCG(seed, 2))
			queues := []*ratelimit.Limit{queue("all", 7+random.Int64N(20), 10), queue("team", 3+random.Int64N(8), 6), queue("user", 1+random.Int64N(3), 5)}
			var mu sync.Mutex
			var requests sync.WaitGroup
			departures := map[ratelimit.Claim][]time.Duration{}
			for range 60 {
				user := random.IntN(6)
				claims := []ratelimit.Claim{queues[0].For(""), queues[1].For(strconv.Itoa(user / 2)), queues[2].For(strconv.Itoa(user))}
				claims = slices.Delete(claims, 1, 1+random.IntN(2))[random.IntN(2):]
				requests.Go(func() {
					if _, err := w.Wait(w.t.Context(), claims...); err != nil {
						assert.ErrorIs(w.t, err, ratelimit.ErrLimited)
						return
					}
					mu.Lock()
					defer mu.Unlock()
					for _, c := range claims {
						departures[c] = append(departures[c], time.Since(w.start))
					}
				})
				time.Sleep(time.Duration(random.IntN(3)*random.IntN(100)) * time.Millisecond)
			}
			requests.Wait()
			left := 0
			for c, times := range departures {
				slices.Sort(times)
				for i := 1; i < len(times); i++ {
					require.GreaterOrEqual(w.t, times[i]-times[i-1], time.Second/time.Duration(c.Limit().Count())-2*time.Microsecond, "seed %d, %v", seed, c.Limit())
				}
				if c.Limit() == queues[2] {
					left += len(times)
				}
			}
			assert.Greater(w.t, left, 25, "seed %d", seed)
		})
	}
}

func TestOneUsersBacklogHoldsUpNobodyElse(t *testing.T) {
	withFakeTime(t, func(w waiter) {
		all := named("all", ratelimit.LeakyBucket, 10, time.Second).For("")
		perUser := ratelimit.MustLimit(ratelimit.Spec{Name: "user", Algorithm: ratelimit.LeakyBucket, Count: 1, Period: time.Second, Burst: 5})
		var requests sync.WaitGroup
		for i := range time.Duration(5) {
			requests.Go(func() { w.goesAt(i*time.Second, all, perUser.For("a")) })
			time.Sleep(time.Microsecond)
		}
		_, err := w.Wait(w.t.Context(), all, perUser.For("a"))
		require.ErrorIs(w.t, err, ratelimit.ErrLimited, "the user's queue is full")
		w.goesAt(100*time.Millisecond, all, perUser.For("b"))
		requests.Wait()
	})
}

func TestCancellingReopensEveryQueue(t *testing.T) {
	withFakeTime(t, func(w waiter) {
		all, user := named("all", ratelimit.LeakyBucket, 30, time.Second).For(""), named("user", ratelimit.LeakyBucket, 7, time.Second).For("a")
		w.admit(0, all.N(20))
		ticket := w.admit(time.Minute, all, user)
		require.True(w.t, ticket.Allowed)
		require.NoError(w.t, ticket.Cancel(w.t.Context()))
		assert.Equal(w.t, []int{20, 0}, []int{w.used(all), w.used(user)})
	})
}
