package main

import (
	"context"
	"encoding/hex"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	otlp "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/servicetest"
)

// collector receives spans over either of OTLP's transports.
type collector struct {
	otlp.UnimplementedTraceServiceServer
	mu      sync.Mutex
	parents []string // "trace-span"
	text    string
}

func (c *collector) Export(_ context.Context, req *otlp.ExportTraceServiceRequest) (*otlp.ExportTraceServiceResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.text += req.String()
	for _, span := range req.GetResourceSpans()[0].GetScopeSpans()[0].GetSpans() {
		c.parents = append(c.parents, hex.EncodeToString(span.GetTraceId())+"-"+hex.EncodeToString(span.GetParentSpanId()))
	}
	return new(otlp.ExportTraceServiceResponse), nil
}

func (c *collector) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	req := new(otlp.ExportTraceServiceRequest)
	if body, err := io.ReadAll(r.Body); err == nil && r.Header.Get("X-Key") == "s3cret" && proto.Unmarshal(body, req) == nil {
		_, _ = c.Export(r.Context(), req)
	}
}

func (c *collector) start(t *testing.T, protocol string) (url string) {
	if protocol != "grpc" {
		server := httptest.NewServer(c)
		t.Cleanup(server.Close)
		return server.URL
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer()
	otlp.RegisterTraceServiceServer(server, c)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return "http://" + listener.Addr().String()
}

func TestEachFrontEndsDecisionIsASpanInTheCallersTrace(t *testing.T) {
	for _, protocol := range []string{"", "grpc"} {
		c := new(collector)
		t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", c.start(t, protocol))
		t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
		t.Setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-key=s3cret,bearer s3cret")
		t.Setenv("OTEL_PROPAGATORS", "tracecontext,b3multi")
		t.Setenv("OTEL_SERVICE_NAME", "limits")
		t.Setenv("OTEL_BSP_SCHEDULE_DELAY", "50")
		r := servicetest.Serve(t, "--envoy-config", servicetest.EnvoyDir(t), "--policy", servicetest.PolicyFile(t, twoADay))
		parent := func(digit string) string { return strings.Repeat(digit, 32) + "-" + strings.Repeat(digit, 16) }

		servicetest.Fetch(t, r.Addr+"/v1/allow", `{"attributes":{"user":"s3cret"}}`, "Traceparent", "00-"+parent("1")+"-01")
		servicetest.Fetch(t, r.Addr+"/v1/allow", `{"attributes":{"user":"unsampled"}}`, "Traceparent", "00-"+parent("2")+"-00")
		servicetest.Fetch(t, r.Addr+"/v1/auth", "", "Traceparent", "00-"+parent("3")+"-01")
		ctx := metadata.AppendToOutgoingContext(t.Context(), "x-b3-traceid", strings.Repeat("4", 32), "x-b3-spanid", strings.Repeat("4", 16), "x-b3-sampled", "1")
		_, err := rlsv3.NewRateLimitServiceClient(dial(t, r.GRPC, insecure.NewCredentials())).ShouldRateLimit(ctx, envoyRequest)
		require.NoError(t, err)

		require.EventuallyWithT(t, func(collect *assert.CollectT) {
			c.mu.Lock()
			defer c.mu.Unlock()
			assert.Equal(collect, []string{parent("1"), parent("3"), parent("4")}, c.parents)
		}, redistest.Patience, 20*time.Millisecond)
		require.NoError(t, r.Process.Process.Signal(os.Interrupt))
		require.NoError(t, r.Wait())
		assert.Contains(t, c.text, `"limits"`)
		assert.Contains(t, c.text, `"envoy/shop.user"`)
		assert.NotContains(t, c.text+r.Output(), "s3cret")
		assert.Contains(t, r.Output(), "OpenTelemetry: parse headers")
	}
}

func TestTracingThatCannotWorkStopsNoDecision(t *testing.T) {
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://"+redistest.FreeAddr(t))
	t.Setenv("OTEL_BSP_SCHEDULE_DELAY", "50")
	for exporter, logged := range map[string]string{"zipkin": "must be otlp or none", "otlp": "tracing has failed"} {
		t.Setenv("OTEL_TRACES_EXPORTER", exporter)
		r := servicetest.Serve(t)
		assert.Equal(t, 5, admitted(t, r, "alice"))
		r.AwaitLog(t, logged)
	}
}
