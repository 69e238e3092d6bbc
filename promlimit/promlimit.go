// Package promlimit measures a store for Prometheus.
//
//	store := promlimit.New(fallback.New(redislimit.New(rdb, nil), nil))
//	prometheus.MustRegister(store)
//
// The series are:
//
//	ratelimit_decisions_total{limit, outcome, degraded}  claims decided by Allow, Reserve, Wait or Charge
//	ratelimit_store_duration_seconds                     a histogram of the store's calls
//	ratelimit_degraded                                   1 while a fallback's breaker is open
//
// The outcome is allowed, denied, denied_by_other (the claim fit, but another in its call did
// not), unavailable (a fallback failed closed) or error. No label holds a key, and limits
// past the first 1,000 names share the label "(other)".
package promlimit

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/fallback"
	"github.com/ratelimit/ratelimit/internal/split"
)

const (
	maxNames  = 1000
	otherName = "(other)"
)

type outcome int

const (
	allowed outcome = iota
	denied
	deniedByOther
	unavailable
	failed
	outcomes
)

var (
	outcomeNames  = [outcomes]string{"allowed", "denied", "denied_by_other", "unavailable", "error"}
	decisionsDesc = prometheus.NewDesc("ratelimit_decisions_total", "Claims decided, by limit and outcome.", []string{"limit", "outcome", "degraded"}, nil)
	degradedDesc  = prometheus.NewDesc("ratelimit_degraded", "1 while limits are enforced locally because the shared store is unavailable.", nil, nil)
)

// counts holds one limit's decisions: the shared store's, then the degraded.
type counts [2][outcomes]atomic.Uint64

// Store is a [ratelimit.Store] that is also a [prometheus.Collector].
type Store struct {
	store    ratelimit.Store
	duration prometheus.Histogram
	byName   sync.Map // name to *counts
	names    atomic.Int64
	degraded atomic.Bool // the last decision was
}

// New wraps store. Put it outermost, so that it sees the decisions that callers do.
func New(store ratelimit.Store) *Store {
	return &Store{store: store, duration: prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: "ratelimit_store_duration_seconds", Help: "Time that the store took to answer a call.",
		Buckets: []float64{1e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 1},
	})}
}

// Do implements [ratelimit.Store].
func (s *Store) Do(ctx context.Context, ops []ratelimit.Op) {
	start := time.Now()
	s.store.Do(ctx, ops)
	s.duration.Observe(time.Since(start).Seconds())
	for i := range ops {
		// A caller who left is not the store's error.
		if op := &ops[i]; (op.Verb == ratelimit.VerbAllow || op.Verb == ratelimit.VerbCharge) && (op.Err == nil || ctx.Err() == nil) {
			s.count(op)
		}
	}
}

func (s *Store) count(op *ratelimit.Op) {
	passed := split.Passed(op)
	for i, c := range op.Claims {
		d, o, side := &op.Decisions[i], allowed, 0
		switch {
		case op.Err != nil:
			o = failed
		case d.Unavailable:
			o = unavailable
		case !d.Allowed:
			o = denied
		case !passed:
			o = deniedByOther
		}
		if op.Err == nil && d.Degraded {
			side = 1
		}
		if s.degraded.Load() != (side == 1) {
			s.degraded.Store(side == 1)
		}
		s.countsFor(c.Limit().Name())[side][o].Add(1)
	}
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

// Close closes the store that it wraps.
func (s *Store) Close() error { return s.store.Close() }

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
			for o := range outcomes {
				// The two usual series exist from the start, so that a first denial shows as a rise.
				if n := found.(*counts)[side][o].Load(); n > 0 || side == 0 && o <= denied {
					metrics <- prometheus.MustNewConstMetric(decisionsDesc, prometheus.CounterValue, float64(n), name.(string), outcomeNames[o], strconv.FormatBool(side == 1))
				}
			}
		}
	}
	degraded := s.degraded.Load() // all that is known of a fallback behind another wrapper
	if f, ok := s.store.(interface{ Status() fallback.Status }); ok {
		degraded = f.Status().Degraded
	}
	var value float64
	if degraded {
		value = 1
	}
	metrics <- prometheus.MustNewConstMetric(degradedDesc, prometheus.GaugeValue, value)
}
