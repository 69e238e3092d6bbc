// Package tracing sends the service's decisions to an OpenTelemetry collector, as the standard OTEL_ variables say.
package tracing

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/contrib/propagators/autoprop"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	"go.opentelemetry.io/otel/sdk/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/ratelimit/ratelimit/internal/rarely"
)

// Tracer makes and exports spans, and finds the caller's trace in a request.
type Tracer struct {
	*trace.TracerProvider
	propagator propagation.TextMapPropagator
}

func setting(name string) string { return strings.ToLower(strings.TrimSpace(os.Getenv(name))) }

// otlpSetting returns the exporter's variable for traces, or else the general one.
func otlpSetting(name string) string {
	return cmp.Or(setting("OTEL_EXPORTER_OTLP_TRACES_"+name), setting("OTEL_EXPORTER_OTLP_"+name))
}

// FromEnv returns nil unless the environment names an endpoint or an exporter.
func FromEnv(ctx context.Context, log *slog.Logger) (*Tracer, error) {
	exporterName := setting("OTEL_TRACES_EXPORTER")
	if setting("OTEL_SDK_DISABLED") == "true" || exporterName == "none" || exporterName+otlpSetting("ENDPOINT") == "" {
		return nil, nil
	}
	warnings := rarely.New(log, time.Minute)
	otel.SetLogger(logr.FromSlogHandler(withoutValues{log.Handler()}))
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { warnings.Warn("otel", "tracing has failed", "cause", err) }))

	exporter, err := newExporter(ctx, cmp.Or(exporterName, "otlp"), cmp.Or(otlpSetting("PROTOCOL"), "http/protobuf"))
	if err != nil {
		return nil, err
	}
	described, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", "ratelimitd")), resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		return nil, err
	}
	return &Tracer{trace.NewTracerProvider(trace.WithBatcher(exporter), trace.WithResource(described)), autoprop.NewTextMapPropagator()}, nil
}

func newExporter(ctx context.Context, name, protocol string) (trace.SpanExporter, error) {
	switch {
	case name != "otlp":
		return nil, fmt.Errorf("OTEL_TRACES_EXPORTER is %q, and must be otlp or none", name)
	case protocol == "grpc":
		return otlptracegrpc.New(ctx)
	case protocol == "http/protobuf":
		return otlptracehttp.New(ctx)
	}
	return nil, fmt.Errorf("OTEL_EXPORTER_OTLP_PROTOCOL is %q, and must be http/protobuf or grpc", protocol)
}

// withoutValues logs only what the SDK says is wrong. It would quote a bad header or URL, credentials and all.
type withoutValues struct{ slog.Handler }

func (h withoutValues) Handle(ctx context.Context, r slog.Record) error {
	return h.Handler.Handle(ctx, slog.NewRecord(r.Time, r.Level, "OpenTelemetry: "+r.Message, 0))
}

// Handler puts the caller's trace in each request's context.
func (t *Tracer) Handler(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(w, r.WithContext(t.propagator.Extract(r.Context(), propagation.HeaderCarrier(r.Header))))
	})
}

// Intercept does the same for gRPC.
func (t *Tracer) Intercept(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	sent, _ := metadata.FromIncomingContext(ctx)
	carrier := propagation.MapCarrier{}
	for name, values := range sent {
		carrier[name] = strings.Join(values, ",")
	}
	return next(t.propagator.Extract(ctx, anyCase{carrier}), req)
}

// anyCase finds a field in gRPC's metadata, whose names are in lower case.
type anyCase struct{ propagation.MapCarrier }

func (c anyCase) Get(name string) string { return c.MapCarrier.Get(strings.ToLower(name)) }
