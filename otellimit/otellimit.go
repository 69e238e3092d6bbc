// Package otellimit reports a limiter's decisions to OpenTelemetry.
//
//	lim := ratelimit.New(store, otellimit.New(nil))
//
// Each request is a span in its context's trace, named for its verb, as in "ratelimit.allow". A denial is not an error.
// The metrics are those of promlimit:
//
//	ratelimit.decisions       claims decided, by ratelimit.limit, ratelimit.outcome and ratelimit.degraded
//	ratelimit.store.duration  a histogram of each request's time in the store
//
// No span or metric holds a key, or an error's text, which could quote one.
package otellimit

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/outcome"
)

const (
	scope = "github.com/ratelimit/ratelimit/otellimit"

	limitKey    = attribute.Key("ratelimit.limit")
	outcomeKey  = attribute.Key("ratelimit.outcome")
	degradedKey = attribute.Key("ratelimit.degraded")
)

// Options configures an [Observer]. The zero value works.
type Options struct {
	// TracerProvider and MeterProvider are the global ones by default. Give a no-op provider to go without spans, or metrics.
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
}

// Observer is a [ratelimit.Observer].
type Observer struct {
	tracer    trace.Tracer
	decisions metric.Int64Counter
	duration  metric.Float64Histogram
}

// New returns an observer to give to [ratelimit.New]. opts may be nil.
func New(opts *Options) *Observer {
	var o Options
	if opts != nil {
		o = *opts
	}
	meter := cmp.Or(o.MeterProvider, otel.GetMeterProvider()).Meter(scope)
	decisions, counterErr := meter.Int64Counter("ratelimit.decisions", metric.WithUnit("{claim}"), metric.WithDescription("Claims decided, by limit and outcome."))
	duration, histogramErr := meter.Float64Histogram("ratelimit.store.duration", metric.WithUnit("s"),
		metric.WithDescription("Time that the store took to decide a request."), metric.WithExplicitBucketBoundaries(outcome.StoreSeconds...))
	if err := errors.Join(counterErr, histogramErr); err != nil { // the instruments work all the same
		otel.Handle(err)
	}
	return &Observer{cmp.Or(o.TracerProvider, otel.GetTracerProvider()).Tracer(scope), decisions, duration}
}

// Observe implements [ratelimit.Observer].
func (o *Observer) Observe(ctx context.Context, t *ratelimit.Ticket, err error) {
	o.addSpan(ctx, t, err)
	if o.duration.Enabled(ctx) {
		o.duration.Record(ctx, t.StoreTime.Seconds())
	}
	if o.decisions.Enabled(ctx) {
		outcome.Count(ctx, t, err, func(c ratelimit.Claim, result outcome.Outcome, degraded bool) {
			o.decisions.Add(ctx, 1, metric.WithAttributeSet(attribute.NewSet(degradedKey.Bool(degraded), limitKey.String(nameOf(c.Limit())), outcomeKey.String(result.String()))))
		})
	}
}

// nameOf returns a limit's name as UTF-8. An exporter drops a whole batch for a string that is not.
func nameOf(l *ratelimit.Limit) string { return strings.ToValidUTF8(l.Name(), "\uFFFD") }
