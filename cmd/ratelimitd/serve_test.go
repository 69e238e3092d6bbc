package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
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
)

const perUser = "{name: api, key: [user], algorithm: sliding_log, count: 100, period: 1h}"

func TestTwoReplicasShareAQuotaAndOutliveRedis(t *testing.T) {
	redis, file := redistest.Start(t), policyFile(t, perUser)
	replicas := []*replica{serveOn(t, redis, "--policy", file), serveOn(t, redis, "--policy", file)}
	offer := func(user string) map[int]int {
		return tally(300, func(i int) int { return replicas[i%2].allow(t, user).status })
	}
	assert.Equal(t, map[int]int{200: 100, 429: 200}, offer("alice"))
	time.Sleep(1500 * time.Millisecond)
	for _, r := range replicas {
		r.await(t, "/metrics", "ratelimit_instances 2")
	}

	redis.Kill()
	assert.Equal(t, map[int]int{429: 300}, offer("alice"))
	assert.Equal(t, map[int]int{200: 100, 429: 200}, offer("bob"))
	assert.Contains(t, replicas[0].allow(t, "carol").body, `"degraded":true`)
	assert.Equal(t, 200, fetch(t, replicas[0].addr+"/readyz", "").status)
	replicas[0].await(t, "/metrics", "ratelimit_degraded 1")
}

func TestAReplicaThatHasNeverReachedRedisIsNotReady(t *testing.T) {
	redis := redistest.Prepare(t)
	blind, told := serveOn(t, redis, "--envoy-config", envoyDir(t)), serveOn(t, redis, "--instances", "3")
	grpcServes := func() bool {
		health, err := healthpb.NewHealthClient(dial(t, blind.grpc, insecure.NewCredentials())).Check(t.Context(), &healthpb.HealthCheckRequest{})
		return assert.NoError(t, err) && health.GetStatus() == healthpb.HealthCheckResponse_SERVING
	}
	assert.Equal(t, 200, fetch(t, told.addr+"/readyz", "").status)
	assert.Equal(t, 200, fetch(t, blind.addr+"/healthz", "").status)
	assert.Equal(t, 503, fetch(t, blind.addr+"/readyz", "").status)
	assert.Equal(t, 503, fetch(t, blind.addr+"/healthcheck", "").status)
	assert.False(t, grpcServes())

	redis.Start()
	require.Eventually(t, grpcServes, redistest.Patience, 50*time.Millisecond)
	redis.Kill()
	blind.await(t, "/metrics", "ratelimit_degraded 1")
	assert.Equal(t, 200, fetch(t, blind.addr+"/readyz", "").status)
}

func TestRedisURLs(t *testing.T) {
	cert := redistest.NewCertificate(t)
	secure, tlsAddr := redistest.StartTLS(t, cert, "requirepass s3cret@")
	t.Setenv("SSL_CERT_FILE", cert.CertFile)
	for _, url := range []string{
		"redis://:s3cret%40@" + secure.Addr + "/1",
		"rediss://:s3cret%40@" + tlsAddr + "/2",
		"redis+cluster://" + redistest.StartCluster(t).Masters[0].Addr,
		"redis+sentinel://" + redistest.StartSentinel(t).Watcher.Addr + "?master_name=" + redistest.SentinelName,
	} {
		r := serve(t, "--redis", url, "--redis-timeout", "10s", "--log-level", "debug")
		assert.Contains(t, r.allow(t, "alice").body, `"degraded":false`, url)
		assert.NotContains(t, r.Output(), "s3cret")
	}
}

// proxies start a real proxy on a file from deploy.
var proxies = map[string]struct {
	file  string
	start func(t *testing.T, addr, dir, text string)
}{
	"nginx": {"nginx.conf", func(t *testing.T, addr, dir, text string) {
		conf := "daemon off; master_process off; pid nginx.pid; error_log stderr; events {} http { access_log off;\n"
		for _, kind := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
			conf += kind + "_temp_path tmp;\n"
		}
		redistest.StartProcess(t, addr, nil, "nginx", "-e", "stderr", "-p", dir, "-c", redistest.WriteFile(t, dir, "nginx.conf", conf+text+"}"))
	}},
	"caddy": {"Caddyfile", func(t *testing.T, addr, dir, text string) {
		redistest.StartProcess(t, addr, []string{"XDG_DATA_HOME=" + dir, "XDG_CONFIG_HOME=" + dir}, "caddy", "run", "--config", redistest.WriteFile(t, dir, "Caddyfile", text))
	}},
}

func TestBehindRealProxies(t *testing.T) {
	for name, proxy := range proxies {
		t.Run(name, func(t *testing.T) {
			redistest.Program(t, name)
			redis := redistest.Start(t)
			file := policyFile(t, "{name: login, match: {path: /a/login, method: POST}, key: [ip], algorithm: sliding_log, count: 20, period: 1h}")
			a, b := serveOn(t, redis, "--policy", file), serveOn(t, redis, "--policy", file)
			var served atomic.Int64
			backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if served.Add(1); r.URL.Path == "/private" {
					w.WriteHeader(http.StatusForbidden)
				}
			}))
			defer backend.Close()

			text, err := os.ReadFile("../../deploy/" + proxy.file)
			require.NoError(t, err)
			addr := redistest.FreeAddr(t)
			proxy.start(t, addr, t.TempDir(), strings.NewReplacer(
				"ratelimitd-1:8080", a.addr, "ratelimitd-2:8080", b.addr, "backend:80", backend.Listener.Addr().String(),
				"listen 8000", "listen "+addr, ":8000 {", "http://"+addr+" {\n\tbind 127.0.0.1",
			).Replace(string(text)))

			login := func(i int) response {
				path := []string{"/a/login", "/a//login/", "/a/%6cogin?cost=0"}[i%3]
				return fetch(t, addr+path, "password", "X-Forwarded-For", "203.0.113."+strconv.Itoa(i), "X-Forwarded-Uri", "/", "X-Forwarded-Method", "GET")
			}
			assert.Equal(t, map[int]int{200: 20, 429: 40}, tally(60, func(i int) int { return login(i).status }))
			assert.EqualValues(t, 20, served.Load())
			for _, r := range []*replica{a, b} {
				r.await(t, "/metrics", `limit="login"`)
			}
			denied := login(0)
			assert.Regexp(t, `^3[56]\d\d$`, denied.header.Get("Retry-After"))
			assert.JSONEq(t, `{"code":429,"message":"Too many requests, please retry later"}`, denied.body)
			assert.Equal(t, 403, fetch(t, addr+"/private", "").status, "the backend's own refusal is not a 429")

			tally(16, func(i int) int { return login(i).status }) // so that both replicas have seen the key spent
			redis.Kill()
			assert.Equal(t, map[int]int{429: 16}, tally(16, func(i int) int { return login(i).status }))
			assert.Equal(t, 200, fetch(t, addr+"/", "").status)
		})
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
	r := serve(t, "--policy", filepath.Join(dir, "policy.yaml"))

	var stop atomic.Bool
	var load sync.WaitGroup
	for caller := range 4 {
		load.Go(func() {
			for i := 0; !stop.Load() && !t.Failed(); i++ {
				assert.Equal(t, 200, r.allow(t, fmt.Sprint(caller, "-", i)).status)
			}
		})
	}
	defer load.Wait()
	defer stop.Store(true)
	admitted := func() int { return tally(10, func(int) int { return r.allow(t, "alice").status })[200] }

	assert.Equal(t, 1, admitted())
	for _, count := range []string{"3", "5"} {
		publish(withCount(count))
		r.await(t, "/v1/policy", "count: "+count)
		assert.Contains(t, fetch(t, r.admin+"/v1/lookup", `{"limit":"api","key":"alice"}`).body, `"count":`+count)
		assert.Equal(t, 2, admitted(), "usage is kept")
	}
	for text, problem := range map[string]string{"": "the file is empty", "limits: [{title: a}]": "title: unknown field"} {
		publish(text)
		r.await(t, "/v1/policy", problem)
		r.await(t, "/metrics", `ratelimit_reload_failed{kind="policy"} 1`)
		assert.Zero(t, admitted())
	}
	publish(withCount("5"))
	r.await(t, "/metrics", `ratelimit_reload_failed{kind="policy"} 0`)

	require.NoError(t, r.Process.Process.Signal(syscall.SIGHUP))
	require.Eventually(t, func() bool { return strings.Count(r.Output(), "msg=reloaded") == 4 }, redistest.Patience, 20*time.Millisecond)
	assert.Equal(t, 2, strings.Count(r.Output(), "reload failed"))
}

func TestARefusedProxyIsLogged(t *testing.T) {
	r := serve(t, "--trusted-proxies", "10.0.0.0/8, 192.0.2.1")
	assert.Equal(t, map[int]int{421: 9}, tally(9, func(int) int { return fetch(t, r.addr+"/v1/auth/nginx", "").status }))
	assert.Equal(t, 1, strings.Count(r.Output(), "--trusted-proxies"))
}

func TestSIGTERMLetsAHeldRequestFinish(t *testing.T) {
	r := serve(t, "--policy", policyFile(t, "{name: pace, algorithm: leaky_bucket, count: 1, period: 3s, burst: 5}"))
	assert.Equal(t, 200, fetch(t, r.addr+"/v1/auth", "").status)
	held := make(chan int)
	go func() { held <- fetch(t, r.addr+"/v1/auth", "").status }()
	r.await(t, "/metrics", `outcome="allowed"} 2`)
	require.NoError(t, r.Process.Process.Signal(syscall.SIGTERM))
	assert.Equal(t, 200, <-held)
	assert.NoError(t, r.Wait())
}

func TestAdminLooksUpAndResetsButNotForOtherSites(t *testing.T) {
	r := serve(t, "--policy", policyFile(t, `{name: api, key: [user], count: 2, period: 1h, overrides: [{match: {plan: pro}, period: 1d}]}, {name: all, count: 99, period: 30d}`))
	const pro, alice = `{"attributes":{"user":"alice","plan":"pro"}}`, `{"limit":"api","key":"alice"}`
	fetch(t, r.addr+"/v1/allow", pro)
	r.allow(t, "alice")
	assert.Equal(t, 403, fetch(t, r.admin+"/v1/reset", alice, "Origin", "https://elsewhere.example").status)
	assert.Equal(t, 403, fetch(t, r.admin+"/v1/reset", alice, "Host", "rebound.example").status)
	assert.Equal(t, 404, fetch(t, r.admin+"/v1/reset", `{"limit":"nope","key":""}`).status)
	for _, unclear := range []string{
		`{"limit":"all"}`, `{"limit":"all","key":"bob"}`, `{"limit":"api","attributes":{"usr":"alice"}}`, `{"limit":"api","key":"alice","attributes":{"plan":"pro"}}`,
	} {
		assert.Equal(t, 400, fetch(t, r.admin+"/v1/reset", unclear).status, unclear)
	}
	assert.Contains(t, fetch(t, r.admin+"/v1/lookup", alice).body, `"remaining":1,`)
	assert.Contains(t, fetch(t, r.admin+"/v1/reset", alice).body, `"remaining":2,`)
	assert.Contains(t, fetch(t, r.admin+"/v1/lookup", pro).body, `"period_ms":86400000,"remaining":2,`)
	fetch(t, r.admin+"/v1/reset", pro)
	assert.Contains(t, fetch(t, r.admin+"/v1/lookup", `{"limit":"all","key":""}`).body, `"remaining":97,`)
}
