package main

import (
	"context"
	"crypto/tls"
	"net/http"
	"testing"
	"time"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/servicetest"
)

var envoyRequest = &rlsv3.RateLimitRequest{Domain: "shop", Descriptors: []*commonv3.RateLimitDescriptor{{Entries: []*commonv3.RateLimitDescriptor_Entry{{Key: "user", Value: "a"}}}}}

func dial(t *testing.T, addr string, creds credentials.TransportCredentials) *grpc.ClientConn {
	conn, err := grpc.NewClient(addr, grpc.WithTransportCredentials(creds))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestEnvoyIsAnsweredWhenRedisIsKilledMidRun(t *testing.T) {
	redis := redistest.Start(t)
	r := servicetest.Serve(t, "--envoy-config", servicetest.EnvoyDir(t), "--redis", "redis://"+redis.Addr)
	rls := rlsv3.NewRateLimitServiceClient(dial(t, r.GRPC, insecure.NewCredentials()))
	counts := servicetest.Tally(800, func(i int) int {
		if i == 100 {
			redis.Kill()
		}
		resp, err := rls.ShouldRateLimit(t.Context(), envoyRequest)
		assert.NoError(t, err)
		return int(resp.GetOverallCode())
	})
	ok, over := counts[int(rlsv3.RateLimitResponse_OK)], counts[int(rlsv3.RateLimitResponse_OVER_LIMIT)]
	assert.Equal(t, 800, ok+over)
	assert.InDelta(t, 200, ok, 24, "calls in flight at a timeout may be counted twice, or late")
}

func TestEachCallHasItsOwnDeadline(t *testing.T) {
	relay := redistest.StartRelay(t, redistest.Start(t).Addr)
	r := servicetest.Serve(t, "--envoy-config", servicetest.EnvoyDir(t), "--redis", "redis://"+relay.Addr, "--redis-timeout", "1m",
		"--policy", servicetest.PolicyFile(t, "{name: tokens, key: [user], count: 100000, period: 1d}"))
	rls := rlsv3.NewRateLimitServiceClient(dial(t, r.GRPC, insecure.NewCredentials()))
	relay.Delay.Store(int64(40 * time.Millisecond))
	for range 3 {
		assert.Regexp(t, `^{"allowed":true.*"degraded":false`, servicetest.Fetch(t, r.Addr+"/v1/allow", `{"attributes":{"user":"a"},"cost":30000}`).Body)
	}

	relay.Delay.Store(int64(10 * time.Second))
	require.Eventually(t, func() bool { // a noisy machine may eat the margin
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		resp, err := rls.ShouldRateLimit(ctx, envoyRequest)
		return err == nil && resp.GetOverallCode() == rlsv3.RateLimitResponse_OK
	}, 5*time.Second, time.Millisecond)
	relay.Delay.Store(0)
}

func TestEnvoyFilesReloadAndServeJSON(t *testing.T) {
	dir := servicetest.EnvoyDir(t)
	out, ok := run(t, "check", dir)
	assert.True(t, ok, out)
	r := servicetest.Serve(t, "--envoy-config", dir)
	const request = `{"domain":"new","descriptors":[{"entries":[{"key":"k","value":"v"}]}]}`
	assert.Equal(t, "OK", servicetest.Fetch(t, r.Addr+"/healthcheck", "").Body)
	assert.Equal(t, 200, servicetest.Fetch(t, r.Addr+"/json", request).Status)
	assert.Equal(t, 400, servicetest.Fetch(t, r.Addr+"/json", `{"domain":"new"}`).Status)
	assert.Equal(t, 400, servicetest.Fetch(t, r.Addr+"/json", `nonsense`).Status)

	redistest.WriteFile(t, dir, "new.yaml", "domain: new\ndescriptors: [{key: k, rate_limit: {unit: day, requests_per_unit: 0}}]")
	r.Await(t, "/v1/policy", "domain: new")
	denied := servicetest.Fetch(t, r.Addr+"/json", request)
	assert.Equal(t, 429, denied.Status)
	assert.Contains(t, denied.Body, `"OVER_LIMIT"`)
	r.Await(t, "/v1/status", `"limit":"envoy/new.k","key":"k=v"`)
}

func TestTLSAndTokens(t *testing.T) {
	cert := redistest.NewCertificate(t)
	certFile, keyFile := cert.CertFile, cert.KeyFile
	r := servicetest.Serve(t, "--envoy-config", servicetest.EnvoyDir(t), "--token", "s3cret", "--tls-cert", certFile, "--tls-key", keyFile,
		"--grpc-tls-cert", certFile, "--grpc-tls-key", keyFile, "--grpc-client-ca", certFile)
	own, err := tls.LoadX509KeyPair(certFile, keyFile)
	require.NoError(t, err)
	anonymous, known := cert.Client, &tls.Config{RootCAs: cert.Client.RootCAs, Certificates: []tls.Certificate{own}}

	resp, err := (&http.Client{Transport: &http.Transport{TLSClientConfig: anonymous}}).Post("https://"+r.Addr+"/json", "", nil)
	require.NoError(t, err)
	defer resp.Body.Close()
	assert.Equal(t, 401, resp.StatusCode)

	call := func(config *tls.Config, token string) codes.Code {
		ctx := metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+token)
		_, err := rlsv3.NewRateLimitServiceClient(dial(t, r.GRPC, credentials.NewTLS(config))).ShouldRateLimit(ctx, envoyRequest)
		return status.Code(err)
	}
	assert.Equal(t, codes.Unavailable, call(anonymous, "s3cret"))
	assert.Equal(t, codes.Unauthenticated, call(known, "wrong"))
	assert.Equal(t, codes.OK, call(known, "s3cret"))
	health, err := healthpb.NewHealthClient(dial(t, r.GRPC, credentials.NewTLS(known))).Check(t.Context(), &healthpb.HealthCheckRequest{Service: "ratelimit"})
	require.NoError(t, err)
	assert.Equal(t, healthpb.HealthCheckResponse_SERVING, health.GetStatus())
}
