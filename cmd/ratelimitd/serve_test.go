package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/servicetest"
)

const perUser = "{name: api, key: [user], algorithm: sliding_log, count: 100, period: 1h}"

func TestTwoReplicasShareAQuotaAndOutliveRedis(t *testing.T) {
	redis, file := redistest.Start(t), servicetest.PolicyFile(t, perUser)
	replicas := []*servicetest.Replica{servicetest.ServeOn(t, redis, "--policy", file), servicetest.ServeOn(t, redis, "--policy", file)}
	offer := func(user string) map[int]int {
		return servicetest.Tally(300, func(i int) int { return replicas[i%2].Allow(t, user).Status })
	}
	assert.Equal(t, map[int]int{200: 100, 429: 200}, offer("alice"))
	time.Sleep(1500 * time.Millisecond)
	for _, r := range replicas {
		r.Await(t, "/metrics", "ratelimit_instances 2")
	}

	redis.Kill()
	assert.Equal(t, map[int]int{429: 300}, offer("alice"))
	assert.Equal(t, map[int]int{200: 100, 429: 200}, offer("bob"))
	assert.Contains(t, replicas[0].Allow(t, "carol").Body, `"degraded":true`)
	assert.Equal(t, 200, servicetest.Fetch(t, replicas[0].Addr+"/readyz", "").Status)
	replicas[0].Await(t, "/metrics", "\nratelimit_degraded 1")
}

func TestAReplicaThatHasNeverReachedRedisIsNotReady(t *testing.T) {
	redis := redistest.Prepare(t)
	blind, told := servicetest.ServeOn(t, redis, "--envoy-config", servicetest.EnvoyDir(t)), servicetest.ServeOn(t, redis, "--instances", "3")
	grpcServes := func() bool {
		health, err := healthpb.NewHealthClient(dial(t, blind.GRPC, insecure.NewCredentials())).Check(t.Context(), &healthpb.HealthCheckRequest{})
		return assert.NoError(t, err) && health.GetStatus() == healthpb.HealthCheckResponse_SERVING
	}
	require.Eventually(t, func() bool { return servicetest.Fetch(t, told.Addr+"/readyz", "").Status == 200 }, redistest.Patience, 20*time.Millisecond)
	assert.Equal(t, 200, servicetest.Fetch(t, blind.Addr+"/healthz", "").Status)
	assert.Equal(t, 503, servicetest.Fetch(t, blind.Addr+"/readyz", "").Status)
	assert.Equal(t, 503, servicetest.Fetch(t, blind.Addr+"/healthcheck", "").Status)
	assert.False(t, grpcServes())

	redis.Start()
	require.Eventually(t, grpcServes, redistest.Patience, 50*time.Millisecond)
	redis.Kill()
	blind.Await(t, "/metrics", "\nratelimit_degraded 1")
	assert.Equal(t, 200, servicetest.Fetch(t, blind.Addr+"/readyz", "").Status)
}

func TestAWrongPasswordIsNeverReady(t *testing.T) {
	r := servicetest.Serve(t, "--redis", "redis://:wrong@"+redistest.Start(t, "requirepass s3cret").Addr, "--redis-timeout", "10s", "--instances", "2")
	assert.Equal(t, 503, servicetest.Fetch(t, r.Addr+"/readyz", "").Status)
	r.AwaitLog(t, "refuses this client")
	assert.Contains(t, servicetest.Fetch(t, r.Addr+"/readyz", "").Body, `"code":503,"message":"this replica's password`)
}

func TestRedisURLs(t *testing.T) {
	cert := redistest.NewCertificate(t)
	secure, tlsAddr := redistest.StartTLS(t, cert, "requirepass s3cret@", "user limiter on >s3cret ~* +@all")
	t.Setenv("SSL_CERT_FILE", cert.CertFile)
	for _, url := range []string{
		"redis://:s3cret%40@" + secure.Addr + "/1",
		"redis://limiter:s3cret@" + secure.Addr + "/3",
		"rediss://:s3cret%40@" + tlsAddr + "/2",
		"redis+cluster://" + redistest.StartCluster(t).Masters[0].Addr,
		"redis+sentinel://" + redistest.StartSentinel(t).Watcher.Addr + "?master_name=" + redistest.SentinelName,
	} {
		r := servicetest.Serve(t, "--redis", url, "--redis-timeout", "10s", "--log-level", "debug")
		assert.Contains(t, r.Allow(t, "alice").Body, `"degraded":false`, url)
		assert.NotContains(t, r.Output(), "s3cret")
	}
}

func TestReloadingUnderLoad(t *testing.T) {
	// This is how Kubernetes mounts and updates a ConfigMap.
	dir, version := t.TempDir(), 0
	publish := func(text string) {
		version++
		redistest.WriteFile(t, dir, fmt.Sprint("..v", version, "/policy.yaml"), text)
		require.NoError(t, os.Symlink(fmt.Sprint("..v", version), filepath.Join(dir, "..new")))
		require.NoError(t, os.Rename(filepath.Join(dir, "..new"), filepath.Join(dir, "..data")))
	}
	withCount := func(count string) string { return "limits: [" + strings.Replace(perUser, "100", count, 1) + "]" }
	publish(withCount("1"))
	require.NoError(t, os.Symlink("..data/policy.yaml", filepath.Join(dir, "policy.yaml")))
	r := servicetest.Serve(t, "--policy", filepath.Join(dir, "policy.yaml"))

	var stop atomic.Bool
	var load sync.WaitGroup
	for caller := range 4 {
		load.Go(func() {
			for i := 0; !stop.Load() && !t.Failed(); i++ {
				assert.Equal(t, 200, r.Allow(t, fmt.Sprint(caller, "-", i)).Status)
			}
		})
	}
	defer load.Wait()
	defer stop.Store(true)
	admitted := func() int { return servicetest.Tally(10, func(int) int { return r.Allow(t, "alice").Status })[200] }

	assert.Equal(t, 1, admitted())
	for _, count := range []string{"3", "5"} {
		publish(withCount(count))
		r.Await(t, "/v1/policy", "count: "+count)
		assert.Contains(t, servicetest.Fetch(t, r.Admin+"/v1/lookup", `{"limit":"api","key":"alice"}`).Body, `"count":`+count)
		assert.Equal(t, 2, admitted(), "usage is kept")
	}
	for text, problem := range map[string]string{"": "the file is empty", "limits: [{title: a}]": "title: unknown field"} {
		publish(text)
		r.Await(t, "/v1/policy", problem)
		r.Await(t, "/metrics", `ratelimit_reload_failed{kind="policy"} 1`)
		assert.Zero(t, admitted())
	}
	publish(withCount("5"))
	r.Await(t, "/metrics", `ratelimit_reload_failed{kind="policy"} 0`)

	require.NoError(t, r.Process.Process.Signal(syscall.SIGHUP))
	require.Eventually(t, func() bool { return strings.Count(r.Output(), "msg=reloaded") == 4 }, redistest.Patience, 20*time.Millisecond)
	assert.Equal(t, 2, strings.Count(r.Output(), "reload failed"))
}

func TestRefusingForWantOfRedisIsLoggedOnce(t *testing.T) {
	r := servicetest.Serve(t, "--redis", "redis://"+redistest.FreeAddr(t), "--fallback", "deny_all")
	assert.Equal(t, map[int]int{503: 20}, servicetest.Tally(20, func(int) int { return servicetest.Fetch(t, r.Addr+"/v1/auth", "").Status }))
	assert.Equal(t, 1, strings.Count(r.Output(), "could not be checked"))
}

func TestARefusedProxyIsLogged(t *testing.T) {
	r := servicetest.Serve(t, "--trusted-proxies", "10.0.0.0/8, 192.0.2.1")
	assert.Equal(t, map[int]int{421: 9}, servicetest.Tally(9, func(int) int { return servicetest.Fetch(t, r.Addr+"/v1/auth/nginx", "").Status }))
	assert.Equal(t, 1, strings.Count(r.Output(), "--trusted-proxies"))
}
