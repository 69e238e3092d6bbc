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
)

const envoyFile = "domain: shop\ndescriptors: [{key: user, rate_limit: {unit: hour, requests_per_unit: 200, algorithm: sliding_log}}]\n"

var envoyRequest = &rlsv3.RateLimitRequest{Domain: "shop", Descriptors: []*commonv3.RateLimitDescriptor{{Entries: []*commonv3.RateLimitDescriptor_Entry{{Key: "user", Value: "a"}}}}}

func envoyDir(t *testing.T) string {
	dir := t.TempDir()
	redistest.WriteFile(t, dir, "shop.yaml", envoyFile)
	redistest.WriteFile(t, dir, "..data/shop.yaml", envoyFile) // as in a ConfigMap, which is not a second domain
	return dir
}

func dial(t *testing.T, addr string, creds credentials.TransportCredentials) *grpc.ClientConn {
	conn, err := grpc.NewClient(addr, grpc.WithTransportCredentials(creds))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestEnvoyIsAnsweredWhenRedisIsKilledMidRun(t *testing.T) {
	redis := redistest.Start(t)
	r := serve(t, "--envoy-config", envoyDir(t), "--redis", "redis://"+redis.Addr)
	rls := rlsv3.NewRateLimitServiceClient(dial(t, r.grpc, insecure.NewCredentials()))
	counts := tally(800, func(i int) int {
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
	r := serve(t, "--envoy-config", envoyDir(t), "--redis", "redis://"+relay.Addr, "--redis-timeout", "1m",
		"--policy", policyFile(t, "{name: tokens, key: [user], count: 100000, period: 1d}"))
	rls := rlsv3.NewRateLimitServiceClient(dial(t, r.grpc, insecure.NewCredentials()))
	relay.Delay.Store(int64(40 * time.Millisecond))
	for range 3 {
		assert.Regexp(t, `^{"allowed":true.*"degraded":false`, fetch(t, r.addr+"/v1/allow", `{"attributes":{"user":"a"},"cost":30000}`).body)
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
	dir := envoyDir(t)
	out, ok := run(t, "check", dir)
	assert.True(t, ok, out)
	r := serve(t, "--envoy-config", dir)
	const request = `{"domain":"new","descriptors":[{"entries":[{"key":"k","value":"v"}]}]}`
	assert.Equal(t, "OK", fetch(t, r.addr+"/healthcheck", "").body)
	assert.Equal(t, 200, fetch(t, r.addr+"/json", request).status)
	assert.Equal(t, 400, fetch(t, r.addr+"/json", `{"domain":"new"}`).status)
	assert.Equal(t, 400, fetch(t, r.addr+"/json", `nonsense`).status)

	redistest.WriteFile(t, dir, "new.yaml", "domain: new\ndescriptors: [{key: k, rate_limit: {unit: day, requests_per_unit: 0}}]")
	r.await(t, "/v1/policy", "domain: new")
	denied := fetch(t, r.addr+"/json", request)
	assert.Equal(t, 429, denied.status)
	assert.Contains(t, denied.body, `"OVER_LIMIT"`)
	r.await(t, "/v1/status", `"limit":"envoy/new.k","key":"k=v"`)
}

func TestTLSAndTokens(t *testing.T) {
	cert := redistest.NewCertificate(t)
	certFile, keyFile := cert.CertFile, cert.KeyFile
	r := serve(t, "--envoy-config", envoyDir(t), "--token", "s3cret", "--tls-cert", certFile, "--tls-key", keyFile,
		"--grpc-tls-cert", certFile, "--grpc-tls-key", keyFile, "--grpc-client-ca", certFile)
	own, err := loadTLS(certFile, keyFile, certFile)
	require.NoError(t, err)
	anonymous, known := &tls.Config{RootCAs: own.ClientCAs}, &tls.Config{RootCAs: own.ClientCAs, Certificates: own.Certificates}

	resp, err := (&http.Client{Transport: &http.Transport{TLSClientConfig: anonymous}}).Post("https://"+r.addr+"/json", "", nil)
	require.NoError(t, err)
	defer resp.Body.Close()
	assert.Equal(t, 401, resp.StatusCode)

	call := func(config *tls.Config, token string) codes.Code {
		ctx := metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+token)
		_, err := rlsv3.NewRateLimitServiceClient(dial(t, r.grpc, credentials.NewTLS(config))).ShouldRateLimit(ctx, envoyRequest)
		return status.Code(err)
	}
	assert.Equal(t, codes.Unavailable, call(anonymous, "s3cret"))
	assert.Equal(t, codes.Unauthenticated, call(known, "wrong"))
	assert.Equal(t, codes.OK, call(known, "s3cret"))
	health, err := healthpb.NewHealthClient(dial(t, r.grpc, credentials.NewTLS(known))).Check(t.Context(), &healthpb.HealthCheckRequest{Service: "ratelimit"})
	require.NoError(t, err)
	assert.Equal(t, healthpb.HealthCheckResponse_SERVING, health.GetStatus())
}
