// Package promlimit measures a store for Prometheus.
//
//	store := promlimit.New(fallback.New(redislimit.New(rdb, nil), nil))
//	prometheus.MustRegister(store)
//
// The series are:
//
//	ratelimit_decisions_total{limit, outcome, degraded}  claims decided, once for each request
//	ratelimit_store_duration_seconds                     a histogram of each request's time in the store
//	ratelimit_degraded                                   1 while a fallback has stopped asking its primary
//
// The outcome is allowed, denied, banned (denied, and a ban began or was in force), denied_by_other (the
// claim fit, but another in its call did not), shadow_denied, unavailable (a fallback failed closed, or Redis is
// too busy) or error. No label holds a key, and limits past the first 1,000 names share the label "(other)".
package promlimit

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/fallback"
	"github.com/ratelimit/ratelimit/internal/outcome"
)

const (
	maxNames  = 1000
	otherName = "(other)"
)

var (
	decisionsDesc = prometheus.NewDesc("ratelimit_decisions_total", "Claims decided, by limit and outcome.", []string{"limit", "outcome", "degraded"}, nil)
	degradedDesc  = prometheus.NewDesc("ratelimit_degraded", "1 while limits are enforced locally because the shared store is unavailable.", nil, nil)
)

// counts holds one limit's decisions: the shared store's, then the degraded.
type counts [2][outcome.Total]atomic.Uint64

// Store is a [ratelimit.Store] that is also a [ratelimit.Observer] and a [prometheus.Collector].
type Store struct {
	ratelimit.Store
	duration prometheus.Histogram
	byName   sync.Map // name to *counts
	names    atomic.Int64
}

// New wraps store. A Limiter over the result, or over any store that wraps it, reports to it.
func New(store ratelimit.Store) *Store {
	return &Store{Store: store, duration: prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: "ratelimit_store_duration_seconds", Help: "Time that the store took to decide a request.",
		Buckets: outcome.StoreSeconds,
	})}
}

// Unwrap returns the store that is measured.
func (s *Store) Unwrap() ratelimit.Store { return s.Store }

// Transparent says that s changes no call.
func (*Store) Transparent() {}

// Observe implements [ratelimit.Observer].
func (s *Store) Observe(ctx context.Context, t *ratelimit.Ticket, err error) {
	s.duration.Observe(t.StoreTime.Seconds())
	outcome.Count(ctx, t, err, s.count)
}

func (s *Store) count(c ratelimit.Claim, o outcome.Outcome, degraded bool) {
	side := 0
	if degraded {
		side = 1
	}
	s.countsFor(c.Limit().Name())[side][o].Add(1)
}

func (s *Store) countsFor(name string) *counts {
	found, ok := s.byName.Load(name)
	if ok {
		return found.(*counts)
	}
	if name = strings.ToValidUTF8(name, "\uFFFD"); s.names.Load() >= maxNames {
		name = otherName
	}
	if found, ok = s.byName.Load(name); !ok {
		if found, ok = s.byName.LoadOrStore(name, new(counts)); !ok {
			s.names.Add(1)
		}
	}
	return found.(*counts)
}

// Describe implements [prometheus.Collector].
func (s *Store) Describe(descs chan<- *prometheus.Desc) {
	descs <- decisionsDesc
	descs <- degradedDesc
	s.duration.Describe(descs)
}

// Collect implements [prometheus.Collector].
func (s *Store) Collect(metrics chan<- prometheus.Metric) {
	s.duration.Collect(metrics)
	for name, found := range s.byName.Range {
		for side := range 2 {
			for o := range outcome.Total {
				// The two usual series exist from the start, so that a first denial shows as a rise.
				if n := found.(*counts)[side][o].Load(); n > 0 || side == 0 && o <= outcome.Denied {
					metrics <- prometheus.MustNewConstMetric(decisionsDesc, prometheus.CounterValue, float64(n), name.(string), o.String(), strconv.FormatBool(side == 1))
				}
			}
		}
	}
	var value float64
	if f, ok := ratelimit.As[*fallback.Store](s.Store); ok && f.Status().Degraded {
		value = 1
	}
	metrics <- prometheus.MustNewConstMetric(degradedDesc, prometheus.GaugeValue, value)
}
