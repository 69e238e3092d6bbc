package otellimit_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/local"
	"github.com/ratelimit/ratelimit/otellimit"
)

var (
	perUser = ratelimit.MustLimit(ratelimit.Spec{Name: "user", Algorithm: ratelimit.SlidingLog, Count: 1, Period: time.Minute})
	global  = ratelimit.MustLimit(ratelimit.Spec{Name: "global\xff", Count: 9, Period: time.Minute})
	trial   = ratelimit.MustLimit(ratelimit.Spec{Name: "trial", Period: time.Minute})
)

func traced(store ratelimit.Store) (*ratelimit.Limiter, *tracetest.SpanRecorder) {
	spans := tracetest.NewSpanRecorder()
	return ratelimit.New(store, otellimit.New(&otellimit.Options{TracerProvider: trace.NewTracerProvider(trace.WithSpanProcessor(spans))})), spans
}

func attributesOf(span trace.ReadOnlySpan) map[attribute.Key]string {
	all := map[attribute.Key]string{}
	for _, a := range span.Attributes() {
		all[a.Key] = fmt.Sprint(a.Value.AsInterface())
	}
	return all
}

func TestADecisionIsASpanInTheCallersTrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lim, spans := traced(local.New(nil))
		ctx, caller := trace.NewTracerProvider().Tracer("test").Start(t.Context(), "caller")
		for range 2 {
			_, err := lim.Admit(ctx, ratelimit.Request{Claims: []ratelimit.Claim{global.For(""), perUser.For("s3cret")}, Shadow: []ratelimit.Claim{trial.For("s3cret")}})
			require.NoError(t, err)
		}
		require.Len(t, spans.Ended(), 2)
		denial := spans.Ended()[1]
		assert.Equal(t, "ratelimit.allow", denial.Name())
		assert.Equal(t, caller.SpanContext(), denial.Parent())
		assert.Equal(t, codes.Unset, denial.Status().Code)
		assert.Equal(t, map[attribute.Key]string{
			"ratelimit.outcome": "denied", "ratelimit.limit": "user", "ratelimit.limits": "[global\uFFFD user]", "ratelimit.remaining": "0",
			"ratelimit.retry_after": "60", "ratelimit.degraded": "false", "ratelimit.shadow_denied": "[trial]",
		}, attributesOf(denial))
	})
}

func TestAWaitIsOneSpanAsLongAsItTook(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lim, spans := traced(local.New(nil))
		for range 2 {
			_, err := lim.Wait(t.Context(), perUser.For("alice"))
			require.NoError(t, err)
		}
		require.Len(t, spans.Ended(), 2)
		assert.Equal(t, time.Minute, spans.Ended()[1].EndTime().Sub(spans.Ended()[1].StartTime()))
	})
}

// quoting is a store whose errors quote the key.
type quoting struct{ ratelimit.Store }

func (quoting) Do(_ context.Context, ops []ratelimit.Op) {
	for i := range ops {
		ops[i].Err = fmt.Errorf("%w: %s", ratelimit.ErrUnavailable, ops[i].Claims[0].Key())
	}
}

func TestAFailureHasItsKindAndNotItsText(t *testing.T) {
	lim, spans := traced(quoting{})
	_, err := lim.Charge(t.Context(), perUser.For("s3cret"))
	require.ErrorContains(t, err, "s3cret")
	span := spans.Ended()[0]
	assert.Equal(t, trace.Status{Code: codes.Error}, span.Status())
	assert.Equal(t, map[attribute.Key]string{"ratelimit.outcome": "error", "ratelimit.limits": "[user]", "error.type": "unavailable"}, attributesOf(span))
	assert.Empty(t, span.Events())
}

func TestMetricsCountEachClaim(t *testing.T) {
	reader := metric.NewManualReader()
	lim := ratelimit.New(local.New(nil), otellimit.New(&otellimit.Options{MeterProvider: metric.NewMeterProvider(metric.WithReader(reader))}))
	for range 3 {
		_, err := lim.Allow(t.Context(), global.For(""), perUser.For("s3cret"))
		require.NoError(t, err)
	}
	var collected metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &collected))
	metrics, counts := collected.ScopeMetrics[0].Metrics, map[string]int64{}
	for _, point := range metrics[0].Data.(metricdata.Sum[int64]).DataPoints {
		counts[point.Attributes.Encoded(attribute.DefaultEncoder())] = point.Value
	}
	series := func(limit, outcome string) string {
		return "ratelimit.degraded=false,ratelimit.limit=" + limit + ",ratelimit.outcome=" + outcome
	}
	assert.Equal(t, map[string]int64{
		series("user", "allowed"): 1, series("user", "denied"): 2, series("global\uFFFD", "allowed"): 1, series("global\uFFFD", "denied_by_other"): 2,
	}, counts)
	assert.EqualValues(t, 3, metrics[1].Data.(metricdata.Histogram[float64]).DataPoints[0].Count)
}

func BenchmarkObserver(b *testing.B) {
	sampling := func(sampler trace.Sampler) *otellimit.Options {
		return &otellimit.Options{TracerProvider: trace.NewTracerProvider(trace.WithSampler(sampler))}
	}
	for name, opts := range map[string]*otellimit.Options{
		"no SDK": nil, "unsampled": sampling(trace.NeverSample()), "sampled": sampling(trace.AlwaysSample()),
		"metrics": {MeterProvider: metric.NewMeterProvider(metric.WithReader(metric.NewManualReader()))},
	} {
		b.Run(name, func(b *testing.B) {
			for lim := ratelimit.New(local.New(nil), otellimit.New(opts)); b.Loop(); {
				_, _ = lim.Allow(context.Background(), perUser.For("alice"))
			}
		})
	}
}
