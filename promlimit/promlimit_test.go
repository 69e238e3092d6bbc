package promlimit_test

import (
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/fallback"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/lease"
	"github.com/ratelimit/ratelimit/local"
	"github.com/ratelimit/ratelimit/promlimit"
	"github.com/ratelimit/ratelimit/storetest"
)

func hourly(name string, count int64) *ratelimit.Limit {
	return ratelimit.MustLimit(ratelimit.Spec{Name: name, Count: count, Period: time.Hour})
}

func TestConformance(t *testing.T) {
	storetest.Run(t, func(_ *testing.T, now func() time.Time) ratelimit.Store {
		return promlimit.New(local.New(&local.Options{Now: now}))
	})
}

func TestDecisionsAreCountedByLimitAndOutcome(t *testing.T) {
	link := &redistest.Link{Server: redistest.NewMemory(nil)}
	store := promlimit.New(fallback.New(link, &fallback.Options{Mode: fallback.DenyAll, Logger: slog.New(slog.DiscardHandler)}))
	defer store.Close()
	lim := ratelimit.New(store)
	for range 3 {
		_, _ = lim.Allow(t.Context(), hourly("a", 1).For("k"), hourly("b\xff\"", 9).For("k"))
		_, _ = lim.Peek(t.Context(), hourly("a", 1).For("k"))
	}
	link.Down.Store(true)
	for range 4 {
		_, _ = lim.Allow(t.Context(), hourly("a", 1).For("k"))
	}
	require.NoError(t, testutil.CollectAndCompare(store, strings.NewReader(`
# HELP ratelimit_decisions_total Claims decided, by limit and outcome.
# TYPE ratelimit_decisions_total counter
ratelimit_decisions_total{degraded="false",limit="a",outcome="allowed"} 1
ratelimit_decisions_total{degraded="false",limit="a",outcome="denied"} 2
ratelimit_decisions_total{degraded="true",limit="a",outcome="unavailable"} 4
ratelimit_decisions_total{degraded="false",limit="b`+"\uFFFD"+`\"",outcome="allowed"} 1
ratelimit_decisions_total{degraded="false",limit="b`+"\uFFFD"+`\"",outcome="denied"} 0
ratelimit_decisions_total{degraded="false",limit="b`+"\uFFFD"+`\"",outcome="denied_by_other"} 2
# HELP ratelimit_degraded 1 while limits are enforced locally because the shared store is unavailable.
# TYPE ratelimit_degraded gauge
ratelimit_degraded 1
`), "ratelimit_decisions_total", "ratelimit_degraded"))
}

func TestARequestCountsOnceWhereverTheStoreStands(t *testing.T) {
	quiet := &fallback.Options{Logger: slog.New(slog.DiscardHandler)}
	for _, stack := range []func(ratelimit.Store) ratelimit.Store{
		func(s ratelimit.Store) ratelimit.Store { return promlimit.New(lease.New(fallback.New(s, quiet), nil)) },
		func(s ratelimit.Store) ratelimit.Store { return lease.New(promlimit.New(fallback.New(s, quiet)), nil) },
	} {
		synctest.Test(t, func(t *testing.T) {
			link := &redistest.Link{Server: redistest.NewMemory(nil)}
			store := stack(link)
			defer store.Close()
			lim, window := ratelimit.New(store), ratelimit.MustLimit(ratelimit.Spec{Name: "w", Algorithm: ratelimit.FixedWindow, Count: 1, Period: time.Second})
			trial := ratelimit.MustLimit(ratelimit.Spec{Name: "s", Algorithm: ratelimit.SlidingLog, Count: 10, Period: time.Hour})
			var waiters sync.WaitGroup
			for range 100 {
				waiters.Go(func() {
					ticket, err := lim.Admit(t.Context(), ratelimit.Request{
						Claims: []ratelimit.Claim{window.For("")}, Shadow: []ratelimit.Claim{trial.For("")}, MaxWait: time.Hour,
					})
					if assert.NoError(t, err) {
						_, err = ticket.MarshalText()
						assert.NoError(t, errors.Join(err, ticket.Settle(t.Context())))
					}
				})
			}
			waiters.Wait()
			link.Down.Store(true)
			time.Sleep(2 * time.Second) // with no call, so only the fallback knows
			metrics, _ := ratelimit.As[*promlimit.Store](store)
			require.NoError(t, testutil.CollectAndCompare(metrics, strings.NewReader(`
# HELP ratelimit_decisions_total Claims decided, by limit and outcome.
# TYPE ratelimit_decisions_total counter
ratelimit_decisions_total{degraded="false",limit="s",outcome="allowed"} 10
ratelimit_decisions_total{degraded="false",limit="s",outcome="denied"} 0
ratelimit_decisions_total{degraded="false",limit="s",outcome="shadow_denied"} 90
ratelimit_decisions_total{degraded="false",limit="w",outcome="allowed"} 100
ratelimit_decisions_total{degraded="false",limit="w",outcome="denied"} 0
# HELP ratelimit_degraded 1 while limits are enforced locally because the shared store is unavailable.
# TYPE ratelimit_degraded gauge
ratelimit_degraded 1
`), "ratelimit_decisions_total", "ratelimit_degraded"))
		})
	}
}

func TestSeriesDoNotGrowWithKeysOrNames(t *testing.T) {
	store := promlimit.New(local.New(nil))
	lim, l := ratelimit.New(store), hourly("a", 1)
	for i := range 100_000 {
		_, _ = lim.Allow(t.Context(), l.For(strconv.Itoa(i)))
	}
	assert.Equal(t, 4, testutil.CollectAndCount(store))
	for i := range 3000 {
		_, _ = lim.Allow(t.Context(), hourly(strconv.Itoa(i), 1).For(""))
	}
	assert.Equal(t, 2+2*1001, testutil.CollectAndCount(store))
}
