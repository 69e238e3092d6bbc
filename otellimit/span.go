package otellimit

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/outcome"
)

// addSpan records a request that has just been decided, from the time that it began.
func (o *Observer) addSpan(ctx context.Context, t *ratelimit.Ticket, err error) {
	began := time.Now().Add(-max(t.StoreTime, t.Held))
	_, span := o.tracer.Start(ctx, "ratelimit."+t.Request.Verb.String(), trace.WithTimestamp(began))
	defer span.End()
	if !span.IsRecording() {
		return
	}
	var limits []string
	for _, c := range t.Request.Claims {
		limits = append(limits, nameOf(c.Limit()))
	}
	span.SetAttributes(attribute.StringSlice("ratelimit.limits", limits))
	if err != nil {
		span.SetAttributes(outcomeKey.String(outcome.Failed.String()))
		fail(span, err)
		return
	}
	if span.SetAttributes(describe(t)...); t.Unavailable {
		fail(span, ratelimit.ErrUnavailable)
	}
}

func describe(t *ratelimit.Ticket) []attribute.KeyValue {
	all := append(make([]attribute.KeyValue, 0, 7), outcomeKey.String(outcome.Of(&t.Decision).String()), degradedKey.Bool(t.Degraded))
	if t.Limit != nil {
		all = append(all, limitKey.String(nameOf(t.Limit)), attribute.Int64("ratelimit.remaining", t.Remaining))
	}
	if t.RetryAfter > 0 {
		all = append(all, attribute.Float64("ratelimit.retry_after", t.RetryAfter.Seconds()))
	}
	if t.Delay > 0 {
		all = append(all, attribute.Float64("ratelimit.delay", t.Delay.Seconds()))
	}
	var wouldDeny []string
	for i := range t.Shadow {
		if d := &t.Shadow[i]; outcome.OfShadow(d) == outcome.ShadowDenied {
			wouldDeny = append(wouldDeny, nameOf(d.Limit))
		}
	}
	if len(wouldDeny) > 0 {
		all = append(all, attribute.StringSlice("ratelimit.shadow_denied", wouldDeny))
	}
	return all
}

// fail marks the span with the kind of an error.
func fail(span trace.Span, err error) {
	kind := "_OTHER"
	switch {
	case errors.Is(err, ratelimit.ErrUnavailable):
		kind = "unavailable"
	case errors.Is(err, context.DeadlineExceeded):
		kind = "timeout"
	case errors.Is(err, context.Canceled):
		kind = "canceled"
	}
	span.SetAttributes(attribute.String("error.type", kind))
	span.SetStatus(codes.Error, "")
}
