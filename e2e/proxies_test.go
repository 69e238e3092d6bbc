package e2e

import (
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/servicetest"
)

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
			file := servicetest.PolicyFile(t, "{name: login, match: {path: /a/login, method: POST}, key: [ip], algorithm: sliding_log, count: 20, period: 1h}")
			a, b := servicetest.ServeOn(t, redis, "--policy", file), servicetest.ServeOn(t, redis, "--policy", file)
			var served atomic.Int64
			backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if served.Add(1); r.URL.Path == "/private" {
					w.WriteHeader(http.StatusForbidden)
				}
			}))
			defer backend.Close()

			text, err := os.ReadFile("../deploy/" + proxy.file)
			require.NoError(t, err)
			addr := redistest.FreeAddr(t)
			proxy.start(t, addr, t.TempDir(), strings.NewReplacer(
				"ratelimitd-1:8080", a.Addr, "ratelimitd-2:8080", b.Addr, "backend:80", backend.Listener.Addr().String(),
				"listen 8000", "listen "+addr, ":8000 {", "http://"+addr+" {\n\tbind 127.0.0.1",
			).Replace(string(text)))

			login := func(i int) servicetest.Response {
				path := []string{"/a/login", "/a//login/", "/a/%6cogin?cost=0"}[i%3]
				return servicetest.Fetch(t, addr+path, "password", "X-Forwarded-For", "203.0.113."+strconv.Itoa(i), "X-Forwarded-Uri", "/", "X-Forwarded-Method", "GET")
			}
			assert.Equal(t, map[int]int{200: 20, 429: 40}, servicetest.Tally(60, func(i int) int { return login(i).Status }))
			assert.EqualValues(t, 20, served.Load())
			for _, r := range []*servicetest.Replica{a, b} {
				r.Await(t, "/metrics", `limit="login"`)
			}
			denied := login(0)
			assert.Regexp(t, `^3[56]\d\d$`, denied.Header.Get("Retry-After"))
			assert.JSONEq(t, `{"code":429,"message":"Too many requests, please retry later"}`, denied.Body)
			assert.Equal(t, 403, servicetest.Fetch(t, addr+"/private", "").Status, "the backend's own refusal is not a 429")

			servicetest.Tally(16, func(i int) int { return login(i).Status }) // so that both replicas have seen the key spent
			redis.Kill()
			assert.Equal(t, map[int]int{429: 16}, servicetest.Tally(16, func(i int) int { return login(i).Status }))
			assert.Equal(t, 200, servicetest.Fetch(t, addr+"/", "").Status)
		})
	}
}
