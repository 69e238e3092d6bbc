package main

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/servicetest"
)

func TestUnderUpstreamsNameItTakesIstiosEnvironment(t *testing.T) {
	root, server := t.TempDir(), redistest.Start(t, "requirepass s3cret@")
	redistest.WriteFile(t, root, "ratelimit/config/a.yaml", "domain: shop\ndescriptors: [{key: plan, rate_limit: {unit: year, requests_per_unit: 9}}]")
	redistest.WriteFile(t, root, "ratelimit/config/more/b.yaml", "domain: shop\ndescriptors: [{key: user, rate_limit: {unit: year, requests_per_unit: 1}}]")
	program, err := os.Executable()
	require.NoError(t, err)
	renamed := filepath.Join(t.TempDir(), upstreamName)
	require.NoError(t, os.Symlink(program, renamed))

	r := &servicetest.Replica{Addr: redistest.FreeAddr(t), Admin: redistest.FreeAddr(t), GRPC: redistest.FreeAddr(t)}
	port := func(addr string) string { _, p, _ := net.SplitHostPort(addr); return p }
	metrics := redistest.FreeAddr(t)
	r.Process = redistest.StartProcess(t, r.Addr, append([]string{
		"LOG_LEVEL=debug", "REDIS_SOCKET_TYPE=tcp", "REDIS_URL=" + server.Addr, "REDIS_AUTH=s3cret@", "USE_STATSD=false",
		"RUNTIME_ROOT=" + root, "RUNTIME_SUBDIRECTORY=ratelimit", "RUNTIME_WATCH_ROOT=false", "RUNTIME_IGNOREDOTFILES=true",
		"HOST=127.0.0.1", "PORT=" + port(r.Addr), "GRPC_HOST=127.0.0.1", "GRPC_PORT=" + port(r.GRPC), "DEBUG_PORT=" + port(r.Admin),
		"MERGE_DOMAIN_CONFIG=true", "SHADOW_MODE=True", "USE_PROMETHEUS=true", "PROMETHEUS_ADDR=" + metrics,
	}, servicetest.Env...), renamed)

	rls := rlsv3.NewRateLimitServiceClient(dial(t, r.GRPC, insecure.NewCredentials()))
	for _, want := range []rlsv3.RateLimitResponse_Code{rlsv3.RateLimitResponse_OK, rlsv3.RateLimitResponse_OVER_LIMIT} {
		resp, err := rls.ShouldRateLimit(t.Context(), envoyRequest)
		require.NoError(t, err)
		assert.Equal(t, rlsv3.RateLimitResponse_OK, resp.GetOverallCode())
		assert.Equal(t, want, resp.GetStatuses()[0].GetCode())
	}
	r.Await(t, "/v1/status", `"redis":{"degraded":false`)
	assert.Contains(t, servicetest.Fetch(t, metrics+"/metrics", "").Body, `outcome="shadow_denied"} 1`)
	assert.Contains(t, r.Output(), "admin-listen=http://127.0.0.1:")
	assert.NotContains(t, r.Output(), "s3cret")
}

func TestUpstreamSettingsThatWeLackStopTheStart(t *testing.T) {
	for _, setting := range []string{
		"QUOTA_MODE=true", "RESPONSE_DYNAMIC_METADATA=1", "BACKEND_TYPE=memcache",
		"CONFIG_TYPE=GRPC_XDS_SOTW", "REDIS_URL=redis:6379", "REDIS_TYPE=ring", "LOG_LEVEL=loud", "GRPC_SERVER_USE_TLS=true", "SHADOW_MODE=maybe",
	} {
		t.Run(setting, func(t *testing.T) {
			t.Setenv("REDIS_URL", "/run/redis.sock")
			name, value, _ := strings.Cut(setting, "=")
			t.Setenv(name, value)
			assert.ErrorContains(t, new(serveCmd).takeUpstreamEnv(), name)
		})
	}
}

func TestUpstreamsRedisSettings(t *testing.T) {
	for want, e := range map[string]upstreamEnv{
		"unix://:pw@/run/r.sock":                  {RedisType: "SINGLE", RedisSocket: "unix", RedisURL: "/run/r.sock", RedisAuth: "pw"},
		"rediss://me:p%3Aw@a:1":                   {RedisType: "single", RedisSocket: "tcp", RedisURL: "a:1", RedisAuth: "me:p:w", RedisTLS: true},
		"redis://:pw@a:1/2":                       {RedisType: "single", RedisSocket: "tcp", RedisURL: "redis://:pw@a:1/2"},
		"redis+cluster://:pw@a:1?addr=b%3A2":      {RedisType: "cluster", RedisURL: "redis://:pw@a:1,redis://:pw@b:2"},
		"redis+cluster://a:1?addr=b%3A2":          {RedisType: "cluster", RedisURL: "a:1, b:2"},
		"redis+sentinel://:s@a:1?master_name=one": {RedisType: "sentinel", RedisURL: "one,a:1", SentinelAuth: "s"},
	} {
		got, err := e.redisURL()
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	url, err := (&upstreamEnv{RedisType: "sentinel", RedisURL: "one,a:1,b:2", RedisAuth: "me:pw"}).redisURL()
	require.NoError(t, err)
	opts, err := redis.ParseFailoverURL(strings.Replace(url, "+sentinel", "", 1))
	require.NoError(t, err)
	assert.Equal(t, []string{"me", "pw", "", "a:1", "b:2"}, append([]string{opts.Username, opts.Password, opts.SentinelPassword}, opts.SentinelAddrs...))
}
