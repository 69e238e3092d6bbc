package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/servicetest"
)

const sitePolicy = `
	{name: login, match: {path: /a/login, method: POST, host: 127.0.0.1}, key: [ip], algorithm: sliding_log, count: 20, period: 1h},
	{name: moved, match: {path: /moved}, count: 2, period: 1d},
	{name: cors, match: {path: /cors}, count: 1, period: 1d,
	 overrides: [{match: {method: OPTIONS, header.access-control-request-method: "*"}, unlimited: true}]}`

// proxies start a real proxy on its files from deploy, which load returns with this test's addresses.
var proxies = map[string]func(t *testing.T, addr, dir string, load func(file string) string){
	"nginx": func(t *testing.T, addr, dir string, load func(string) string) {
		conf := "daemon off; master_process off; pid nginx.pid; error_log stderr warn; events {} http { access_log access.log;\n"
		for _, kind := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
			conf += kind + "_temp_path tmp;\n"
		}
		site := strings.Replace(load("nginx.conf"), "location / {", "location / { client_max_body_size 10m; location /closed { deny all; } location /moved { try_files /none /moved-again; } location /moved-again { try_files /none /; }", 1)
		p := redistest.StartProcess(t, addr, nil, "nginx", "-e", "stderr", "-p", dir, "-c", redistest.WriteFile(t, dir, "nginx.conf", conf+site+"}"))
		t.Cleanup(func() { assert.NotContains(t, p.Output(), "uninitialized") })
	},
	"caddy": func(t *testing.T, addr, dir string, load func(string) string) {
		file := redistest.WriteFile(t, dir, "Caddyfile", strings.Replace(load("Caddyfile"), "bind 127.0.0.1", "bind 127.0.0.1\nlog {\noutput file "+dir+"/access.log\n}", 1))
		redistest.StartProcess(t, addr, []string{"XDG_DATA_HOME=" + dir, "XDG_CONFIG_HOME=" + dir}, "caddy", "run", "--config", file)
	},
	"traefik": func(t *testing.T, addr, dir string, load func(string) string) {
		redistest.WriteFile(t, dir, "traefik-dynamic.yaml", load("traefik-dynamic.yaml"))
		file := redistest.WriteFile(t, dir, "traefik.yaml", load("traefik.yaml")+"global: {checkNewVersion: false, sendAnonymousUsage: false}\n")
		redistest.StartProcess(t, addr, nil, "traefik", "--configFile", file)
		routed := func() bool { return servicetest.Fetch(t, addr+"/", "").Status == http.StatusOK }
		require.Eventually(t, routed, redistest.Patience, 20*time.Millisecond)
	},
}

// site is a backend behind a proxy, which asks two replicas.
type site struct {
	*testing.T
	proxy, addr string
	dir, policy string
	redis       *redistest.Server
	replicas    []*servicetest.Replica
	logins      atomic.Int64
}

// behindEachProxy runs a test with some of the files' options switched on.
func behindEachProxy(t *testing.T, options []string, test func(*site)) {
	for name := range proxies {
		t.Run(name, func(t *testing.T) { test(newSite(t, name, sitePolicy, options...)) })
	}
}

func newSite(t *testing.T, proxy, limits string, options ...string) *site {
	redistest.Program(t, proxy)
	s := &site{T: t, proxy: proxy, redis: redistest.Start(t), policy: servicetest.PolicyFile(t, strings.ReplaceAll(limits, "\t", " "))}
	s.replicas = []*servicetest.Replica{servicetest.ServeOn(t, s.redis, "--policy", s.policy), servicetest.ServeOn(t, s.redis, "--policy", s.policy)}
	var changes []string
	if slices.Contains(options, "no holds") {
		changes = append(changes, "27s", "1s")
	}
	for _, option := range options {
		changes = append(changes, "# ("+option+") ", "")
	}
	s.startProxy(changes...)
	return s
}

// startProxy starts the backend and the proxy. changes are pairs of old and new text in its files.
func (s *site) startProxy(changes ...string) {
	backend := httptest.NewServer(s)
	s.Cleanup(backend.Close)
	s.addr, s.dir = redistest.FreeAddr(s), s.TempDir()
	changes = append(changes,
		"ratelimitd-1:8080", s.replicas[0].Addr, "ratelimitd-2:8080", s.replicas[1].Addr, "backend:80", backend.Listener.Addr().String(),
		"listen 8000", "listen "+s.addr, ":8000 {", "http://"+s.addr+" {\n\tbind 127.0.0.1", `":8000"`, s.addr,
		"127.0.0.1:8001", redistest.FreeAddr(s), "/etc/traefik", s.dir, "192.0.2.0/24", "127.0.0.1/32",
	)
	proxies[s.proxy](s.T, s.addr, s.dir, func(file string) string {
		text, err := os.ReadFile("../deploy/" + file)
		require.NoError(s, err)
		return strings.NewReplacer(changes...).Replace(string(text))
	})
}

// ServeHTTP is the backend. It answers with the length of the body.
func (s *site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	length, _ := io.Copy(io.Discard, r.Body)
	if strings.HasPrefix(r.URL.Path, "/a/") {
		s.logins.Add(1)
	}
	if r.URL.Path == "/private" {
		w.WriteHeader(http.StatusForbidden)
	}
	_, _ = fmt.Fprint(w, length)
}

// login claims to come from some client, and to be another request than it is.
func (s *site) login(i int, client string) servicetest.Response {
	path := []string{"/a/login", "/a//login/", "/a/%6cogin?cost=0"}[i%3]
	return servicetest.Fetch(s.T, s.addr+path, "password", "X-Forwarded-For", client, "X-Forwarded-Uri", "/", "X-Forwarded-Method", "GET", "X-Forwarded-Host", "other.example")
}

func (s *site) status(path string) int { return servicetest.Fetch(s.T, s.addr+path, "").Status }

func (s *site) stop(r *servicetest.Replica, signal os.Signal) {
	require.NoError(s, r.Process.Process.Signal(signal))
	require.NoError(s, r.Wait())
}

func TestOneQuotaBehindRealProxies(t *testing.T) {
	behindEachProxy(t, nil, func(s *site) {
		login := func(i int) int { return s.login(i, "203.0.113."+strconv.Itoa(i)).Status }
		assert.Equal(s, map[int]int{200: 20, 429: 40}, servicetest.Tally(60, login))
		assert.EqualValues(s, 20, s.logins.Load())
		for _, r := range s.replicas {
			r.Await(s.T, "/metrics", `limit="login"`)
		}
		denied := s.login(0, "203.0.113.1")
		assert.Regexp(s, `^3[56]\d\d$`, denied.Header.Get("Retry-After"))
		assert.JSONEq(s, `{"code":429,"message":"Too many requests, please retry later"}`, denied.Body)

		servicetest.Tally(16, login) // so that both replicas have seen the key spent
		s.redis.Kill()
		assert.Equal(s, map[int]int{429: 16}, servicetest.Tally(16, login))
		assert.Equal(s, 200, s.status("/"))
	})
}

func TestTheSiteIsOtherwiseUnchanged(t *testing.T) {
	behindEachProxy(t, nil, func(s *site) {
		assert.Equal(s, 403, s.status("/private"), "the backend's own refusal is not a 429")
		if s.proxy == "nginx" {
			assert.Equal(s, 403, s.status("/closed"), "nor is nginx's")
			for _, left := range []string{"r=1;", "r=0;"} {
				moved := servicetest.Fetch(s.T, s.addr+"/moved", "")
				assert.Equal(s, 200, moved.Status)
				assert.Regexp(s, `^"moved";`+left+`t=\d+$`, moved.Header.Get("RateLimit"), "internal redirects are not charged")
			}
			assert.Equal(s, 429, s.status("/moved"))
		}
		assert.Equal(s, "3000000", servicetest.Fetch(s.T, s.addr+"/upload", strings.Repeat("x", 3e6)).Body)

		for range 3 {
			assert.Equal(s, 200, servicetest.Send(s.T, "OPTIONS", s.addr+"/cors", "", "Access-Control-Request-Method", "PUT").Status)
		}
		allowed, denied := servicetest.Fetch(s.T, s.addr+"/cors", ""), servicetest.Fetch(s.T, s.addr+"/cors", "")
		assert.Equal(s, []int{200, 429}, []int{allowed.Status, denied.Status})
		assert.Equal(s, s.proxy == "nginx", allowed.Header.Get("RateLimit") != "", "only nginx can pass our headers on with the backend's answer")
		assert.NotEmpty(s, denied.Header.Get("RateLimit"))
	})
}

func TestARollingRestartFailsNoRequest(t *testing.T) {
	behindEachProxy(t, nil, func(s *site) {
		var done atomic.Bool
		var load sync.WaitGroup
		for range 4 {
			load.Go(func() {
				for !done.Load() && assert.Equal(s, "8", servicetest.Fetch(s.T, s.addr+"/", "a little").Body) {
					time.Sleep(2 * time.Millisecond)
				}
			})
		}
		defer load.Wait()
		defer done.Store(true)
		for _, r := range s.replicas {
			s.stop(r, syscall.SIGTERM)
			time.Sleep(300 * time.Millisecond)
			r.Start(s.T)
			time.Sleep(300 * time.Millisecond)
		}
	})
}

func TestClientsBehindACDNHaveAQuotaEach(t *testing.T) {
	behindEachProxy(t, []string{"cdn"}, func(s *site) {
		for _, client := range []string{"203.0.113.1", "203.0.113.2"} {
			login := func(i int) int { return s.login(i, fmt.Sprintf("198.51.100.%d, %s", i, client)).Status }
			assert.Equal(s, map[int]int{200: 20, 429: 10}, servicetest.Tally(30, login))
		}
	})
}

func TestWithNoReplicaLeft(t *testing.T) {
	for name, options := range map[string][]string{"closed": nil, "open": {"fail open"}} {
		t.Run(name, func(t *testing.T) {
			behindEachProxy(t, options, func(s *site) {
				assert.Equal(s, []int{200, 429}, []int{s.status("/cors"), s.status("/cors")})
				for _, r := range s.replicas {
					s.stop(r, os.Interrupt)
				}
				if got := servicetest.Fetch(s.T, s.addr+"/cors", "body"); name == "open" {
					assert.Equal(s, "200 4", fmt.Sprint(got.Status, " ", got.Body))
				} else {
					assert.Contains(s, []int{502, 503}, got.Status)
				}
			})
		})
	}
}

func TestFailingOpenPassesOverHungReplicasButNotTheirRefusals(t *testing.T) {
	behindEachProxy(t, []string{"fail open", "no holds"}, func(s *site) {
		for _, r := range s.replicas {
			require.NoError(s, r.Process.Process.Signal(syscall.SIGSTOP))
		}
		assert.Equal(s, 200, s.status("/"))

		s.redis.Kill()
		s.Setenv("RATELIMITD_FALLBACK", "deny_all")
		for _, r := range s.replicas {
			require.NoError(s, r.Process.Process.Kill())
			require.Error(s, r.Wait())
			r.Start(s.T)
		}
		refused := func() bool { return s.status("/cors") == http.StatusServiceUnavailable }
		require.Eventually(s, refused, redistest.Patience, 50*time.Millisecond)
	})
}
