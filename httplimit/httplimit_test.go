package httplimit_test

import (
	"bufio"
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/fallback"
	"github.com/ratelimit/ratelimit/httplimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/local"
)

type rule = httplimit.Rule

func newLimit(name string, algorithm ratelimit.Algorithm, count int64, period time.Duration) *ratelimit.Limit {
	return ratelimit.MustLimit(ratelimit.Spec{Name: name, Algorithm: algorithm, Count: count, Period: period})
}

func hourly(name string, count int64) *ratelimit.Limit {
	return newLimit(name, ratelimit.SlidingLog, count, time.Hour)
}

// site is a real server, with a limiter whose clock the test sets.
type site struct {
	*testing.T
	lim     *ratelimit.Limiter
	elapsed atomic.Int64
	url     string
}

func newSite(t *testing.T) *site {
	s := &site{T: t}
	s.lim = ratelimit.New(local.New(&local.Options{Now: func() time.Time { return time.Unix(1_814_400_000, s.elapsed.Load()) }}))
	return s
}

func (s *site) serve(h http.Handler, opts *httplimit.Options, rules ...rule) *site {
	server := httptest.NewServer(httplimit.Middleware(s.lim, opts, rules...)(h))
	s.Cleanup(server.Close)
	s.url = server.URL
	return s
}

type response struct {
	status int
	header http.Header
	body   string
}

func (s *site) get(path string, header ...string) response {
	req, err := http.NewRequest(http.MethodGet, s.url+path, nil)
	require.NoError(s, err)
	for i := 0; i < len(header); i += 2 {
		req.Header.Add(header[i], header[i+1])
	}
	resp, err := http.DefaultClient.Do(req)
	require.NoError(s, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(s, err)
	return response{resp.StatusCode, resp.Header, string(body)}
}

func (s *site) statuses(n int, path string) (statuses []int) {
	for range n {
		statuses = append(statuses, s.get(path).status)
	}
	return statuses
}

func TestADenialSaysWhenToComeBack(t *testing.T) {
	s := newSite(t).serve(ok, nil, rule{Limit: newLimit("api", ratelimit.TokenBucket, 1, 10*time.Second)})
	assert.Empty(t, s.get("/").header.Get("Retry-After"))
	s.elapsed.Store(int64(400 * time.Millisecond))
	r := s.get("/")
	assert.Equal(t, 429, r.status)
	assert.JSONEq(t, `{"code":429,"message":"Too many requests, please retry later"}`, r.body)
	for name, want := range map[string]string{
		"Retry-After": "10", "RateLimit": `"api";r=0;t=10`, "RateLimit-Policy": `"api";q=1;w=10`, "Content-Type": "application/json",
		"X-RateLimit-Limit": "1", "X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "10",
	} {
		assert.Equal(t, []string{want}, r.header.Values(name), name)
	}
	s.elapsed.Store(int64(9700 * time.Millisecond))
	assert.Equal(t, "1", s.get("/").header.Get("Retry-After"))
}

func TestAnObedientClientIsNeverDeniedTwiceInARow(t *testing.T) {
	for _, a := range []ratelimit.Algorithm{ratelimit.TokenBucket, ratelimit.FixedWindow, ratelimit.SlidingLog, ratelimit.SlidingWindow} {
		s := newSite(t).serve(ok, nil, rule{Limit: newLimit("short", a, 3, 7300*time.Millisecond)}, rule{Limit: newLimit("long", a, 7, time.Minute)})
		denials := 0
		for range 60 {
			s.elapsed.Add(int64(137 * time.Millisecond))
			if r := s.get("/"); r.status == 429 {
				seconds, err := strconv.Atoi(r.header.Get("Retry-After"))
				require.NoError(t, err)
				s.elapsed.Add(int64(seconds) * 1e9)
				require.Equal(t, 200, s.get("/").status)
				denials++
			}
		}
		assert.Greater(t, denials, 5)
	}
}

func TestHeadersDescribeTheStrictestLimit(t *testing.T) {
	roomy, tight := rule{Limit: newLimit("minute", ratelimit.FixedWindow, 100, time.Minute)}, rule{Limit: hourly("hour", 1)}
	stacked := func(outer, inner rule) *site {
		s := newSite(t)
		return s.serve(httplimit.Middleware(s.lim, nil, inner)(ok), nil, outer)
	}
	for _, s := range []*site{newSite(t).serve(ok, nil, roomy, tight), stacked(roomy, tight), stacked(tight, roomy)} {
		for _, status := range []int{200, 429} {
			r := s.get("/")
			assert.Equal(t, status, r.status)
			assert.Equal(t, []string{`"hour";r=0;t=3600`}, r.header.Values("RateLimit"))
		}
	}
}

func TestClientsCannotChooseTheirAddress(t *testing.T) {
	key := httplimit.ByIP(netip.MustParsePrefix("10.0.0.0/8"))
	for _, c := range []struct {
		peer      string
		forwarded []string
		want      string
	}{
		{"10.0.0.1:1", []string{"198.51.100.1", "203.0.113.7:4711"}, "203.0.113.7"},
		{"10.0.0.1:1", []string{"198.51.100.1, 203.0.113.7, 10.2.2.2"}, "203.0.113.7"},
		{"[::ffff:10.0.0.1]:1", []string{"2001:db8::1"}, "2001:db8::/64"},
		{"10.0.0.1:1", []string{"10.9.9.9"}, "10.9.9.9"},
		{"10.0.0.1:1", []string{"198.51.100.1, nonsense"}, "10.0.0.1"},
		{"192.0.2.9:1", []string{"203.0.113.7"}, "192.0.2.9"},
		{"[2001:db8::2%eth0]:1", nil, "2001:db8::/64"},
		{"[::ffff:192.0.2.1]:1", nil, "192.0.2.1"},
		{"192.0.2.1", nil, "192.0.2.1"},
		{"@", []string{"203.0.113.7"}, ""},
	} {
		assert.Equal(t, c.want, key(&http.Request{RemoteAddr: c.peer, Header: http.Header{"X-Forwarded-For": c.forwarded}}), c)
	}
	s := newSite(t).serve(ok, nil, rule{Limit: hourly("ip", 1)})
	s.get("/", "X-Forwarded-For", "203.0.113.1")
	assert.Equal(t, 429, s.get("/", "X-Forwarded-For", "203.0.113.2").status, "by default no proxy is trusted")
}

func TestRespellingsAndMissingKeysShareAQuota(t *testing.T) {
	s := newSite(t).serve(ok, nil, rule{Limit: hourly("a", 1), Key: httplimit.Join(httplimit.ByPath, httplimit.ByHeader("x-api-key"))})
	assert.Equal(t, 200, s.get("/a/login").status)
	for _, path := range []string{"/a/login", "/a//login", "/a/./login", "/a/%6cogin", "/a/login/"} {
		assert.Equal(t, 429, s.get(path).status, path)
	}
	assert.Equal(t, 200, s.get("/a/log", "X-Api-Key", "in").status)
	assert.Equal(t, 200, s.get("/a/login", "X-Api-Key", "k").status)
}

func TestAnOutageIs503(t *testing.T) {
	link := new(redistest.Link)
	link.Down.Store(true)
	closed := fallback.New(link, &fallback.Options{Mode: fallback.DenyAll, Logger: slog.New(slog.DiscardHandler)})
	defer closed.Close()
	for _, store := range []ratelimit.Store{link, closed} {
		s := &site{T: t, lim: ratelimit.New(store)}
		r := s.serve(ok, nil, rule{Limit: hourly("a", 1)}).get("/")
		assert.Equal(t, 503, r.status)
		assert.Empty(t, r.header.Get("RateLimit"))
		assert.Equal(t, 200, s.serve(ok, nil, rule{Limit: hourly("a", 1), Shadow: true}).get("/").status)
	}
}

func TestAStoreThatFailsIsLoggedNowAndThen(t *testing.T) {
	var log strings.Builder
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
	link := new(redistest.Link)
	link.Down.Store(true)
	h := httplimit.Middleware(ratelimit.New(link), nil, rule{Limit: hourly("a", 1)})(ok)
	for range 100 {
		h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
	}
	assert.Equal(t, 1, strings.Count(log.String(), "the link is down"))
}

func TestShadowRulesAndExemptionsDisturbNothing(t *testing.T) {
	var wouldDeny atomic.Int64
	s := newSite(t).serve(ok, &httplimit.Options{
		Message:        "Trop de requêtes",
		Exempt:         func(r *http.Request) bool { return r.URL.Path == "/health" },
		OnShadowDenied: func(*http.Request, ratelimit.Decision) { wouldDeny.Add(1) },
	}, rule{Limit: hourly("shadow", 1), Shadow: true}, rule{Limit: hourly("real", 3)})
	assert.Equal(t, []int{200, 200, 200, 429, 429}, s.statuses(5, "/"))
	assert.EqualValues(t, 4, wouldDeny.Load())
	assert.Equal(t, []int{200, 200}, s.statuses(2, "/health"))
	assert.JSONEq(t, `{"code":429,"message":"Trop de requêtes"}`, s.get("/").body)
}

func TestOnlyFailuresCountAndParallelAttemptsDoNotSlipThrough(t *testing.T) {
	var attempts atomic.Int64
	release := make(chan struct{})
	s := newSite(t).serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/wrong" {
			attempts.Add(1)
			<-release
			w.WriteHeader(http.StatusUnauthorized)
		}
		_, _ = io.WriteString(w, "done")
	}), nil, rule{Limit: hourly("login", 3), CountIf: func(status int) bool { return status == 401 }}, rule{Limit: hourly("all", 100)})
	assert.NotContains(t, s.statuses(10, "/right"), 429)
	statuses := make(chan int, 20)
	for range 20 {
		go func() { statuses <- s.get("/wrong").status }()
	}
	for i := range 20 {
		if i == 17 {
			close(release)
		}
		require.Equal(t, i < 17, <-statuses == 429)
	}
	assert.EqualValues(t, 3, attempts.Load())
	d, _ := s.lim.Peek(t.Context(), hourly("all", 100).For("127.0.0.1"))
	assert.EqualValues(t, 100-13, d.Remaining)
}

func TestCountIfKeepsWhatItCannotSeeAndSeesAnUpgrade(t *testing.T) {
	seen := make(chan int, 1)
	countIf := func(status int) bool { seen <- status; return false }
	s := newSite(t).serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/hints":
			w.WriteHeader(http.StatusEarlyHints)
			w.WriteHeader(http.StatusUnauthorized)
		case "/socket":
			conn, _, _ := w.(http.Hijacker).Hijack()
			_, _ = io.WriteString(conn, "HTTP/1.0 418 Teapot\r\n\r\n")
			_ = conn.Close()
		}
	}), nil, rule{Limit: hourly("a", 2), Key: httplimit.ByPath, CountIf: countIf})
	assert.Equal(t, []int{200, 200, 429}, s.statuses(3, "/silent"))
	s.get("/hints")
	assert.Equal(t, 401, <-seen)
	s.get("/socket", "Upgrade", "websocket", "Connection", "Upgrade")
	assert.Equal(t, 101, <-seen)
}

func TestRespelledCredentialsAndHostsShareAQuota(t *testing.T) {
	for name, spellings := range map[string][][]string{
		"authorization": {{"Bearer k1", "bearer  k1", "BEARER\tk1 "}, {"Bearer K1"}, {"Basic YTpiYw==", "basic YTpiYw", "Basic YTpiYx=="}},
		"Host":          {{"example.com", "EXAMPLE.com.:443"}, {"[::1]:80", "[::1]"}},
	} {
		keys := map[string]int{}
		for group, values := range spellings {
			for _, value := range values {
				key := httplimit.ByHeader(name)(&http.Request{Host: value, Header: http.Header{"Authorization": {value}}})
				keys[key] = group
			}
		}
		assert.Len(t, keys, len(spellings), keys)
	}
}

func TestAProxyOnAUnixSocketCanBeTrusted(t *testing.T) {
	r := &http.Request{RemoteAddr: "@", Header: http.Header{"X-Forwarded-For": {"198.51.100.1, 203.0.113.7"}}}
	assert.Equal(t, "203.0.113.7", httplimit.ByIP(httplimit.UnixSocket)(r))
	r.RemoteAddr = "192.0.2.1:1"
	assert.Equal(t, "192.0.2.1", httplimit.ByIP(httplimit.UnixSocket)(r))
}

func TestALimitedProxyBeforeALimitedServiceSendsOneSetOfHeaders(t *testing.T) {
	for _, counts := range [][2]int64{{2, 9}, {9, 2}} {
		service, err := url.Parse(newSite(t).serve(ok, nil, rule{Limit: hourly("a", counts[0])}).url)
		require.NoError(t, err)
		proxy := newSite(t).serve(httputil.NewSingleHostReverseProxy(service), nil, rule{Limit: hourly("a", counts[1])})
		for _, remaining := range []string{"1", "0", "0"} {
			h := proxy.get("/").header
			assert.Equal(t, []string{remaining}, h.Values("X-RateLimit-Remaining"))
			assert.Equal(t, []string{`"a";q=2;w=3600`}, h.Values("RateLimit-Policy"))
			assert.Len(t, h.Values("RateLimit"), 1)
		}
	}
}

func TestTSaysWhenThereIsMore(t *testing.T) {
	for a, want := range map[ratelimit.Algorithm]string{ratelimit.TokenBucket: "t=87", ratelimit.SlidingLog: "t=82800", ratelimit.FixedWindow: "t=82800"} {
		s, l := newSite(t), newLimit("a", a, 1000, 24*time.Hour)
		if a != ratelimit.TokenBucket {
			_, _ = s.lim.Charge(t.Context(), l.For(""))
		}
		s.elapsed.Store(int64(time.Hour))
		left, _ := s.lim.Peek(t.Context(), l.For(""))
		s.serve(ok, nil, rule{Limit: l, Key: httplimit.Everyone, Cost: func(*http.Request) int64 { return left.Remaining }})
		assert.Equal(t, `"a";r=0;`+want, s.get("/").header.Get("RateLimit"))
	}
}

func TestFlushAndHijackKeepWorking(t *testing.T) {
	read := make(chan struct{})
	s := newSite(t).serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/hijack" {
			conn, _, _ := w.(http.Hijacker).Hijack()
			_, _ = io.WriteString(conn, "HTTP/1.0 418 Teapot\r\n\r\n")
			_ = conn.Close()
			return
		}
		_, _ = io.WriteString(w, "first\n")
		w.(http.Flusher).Flush()
		<-read
	}), nil, rule{Limit: hourly("a", 9), CountIf: func(int) bool { return true }})
	assert.Equal(t, 418, s.get("/hijack").status)
	resp, err := http.Get(s.url)
	require.NoError(t, err)
	defer resp.Body.Close()
	line, _ := bufio.NewReader(resp.Body).ReadString('\n')
	close(read)
	assert.Equal(t, "first\n", line)
}

// arrive sends requests one just after another on fake time, and returns each one's status and wait.
func arrive(h http.Handler, contexts ...context.Context) []string {
	results := make([]string, len(contexts))
	var clients sync.WaitGroup
	for i, ctx := range contexts {
		clients.Go(func() {
			w, start := httptest.NewRecorder(), time.Now()
			h.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
			results[i] = strconv.Itoa(w.Code) + " " + time.Since(start).String()
		})
		synctest.Wait()
	}
	clients.Wait()
	return results
}

func TestALeakyBucketHoldsRequestsBesideOtherLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lim, ctx, other := ratelimit.New(local.New(nil)), t.Context(), hourly("other", 6)
		h := httplimit.Middleware(lim, nil, rule{Limit: newLimit("queue", ratelimit.LeakyBucket, 4, time.Second)}, rule{Limit: other})(ok)
		assert.Equal(t, []string{"200 0s", "200 250ms", "200 500ms", "200 750ms", "429 0s"}, arrive(h, ctx, ctx, ctx, ctx, ctx))

		hangsUp, cancel := context.WithCancel(ctx)
		time.AfterFunc(50*time.Millisecond, cancel)
		assert.Equal(t, []string{"499 50ms"}, arrive(h, hangsUp))
		assert.Equal(t, []string{"200 200ms", "200 450ms", "429 0s"}, arrive(h, ctx, ctx, ctx), "neither the denied nor the departed used anything")
	})
}

func TestWaitingForAnotherLimitKeepsTheQueueEven(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lim, ctx, perUser := ratelimit.New(local.New(nil)), t.Context(), newLimit("user", ratelimit.TokenBucket, 1, time.Second)
		var users atomic.Int64
		h := httplimit.Middleware(lim, &httplimit.Options{MaxWait: time.Minute},
			rule{Limit: newLimit("queue", ratelimit.LeakyBucket, 10, time.Second)},
			rule{Limit: perUser, Key: func(*http.Request) string { return strconv.FormatInt(users.Add(1), 10) }})(ok)
		_, err := lim.Allow(ctx, perUser.For("1"), perUser.For("2"), perUser.For("3"))
		require.NoError(t, err)
		assert.ElementsMatch(t, []string{"200 1s", "200 1.1s", "200 1.2s"}, arrive(h, ctx, ctx, ctx))
	})
}

func TestOtherLimitsWaitOnlyIfAsked(t *testing.T) {
	for _, a := range []ratelimit.Algorithm{ratelimit.TokenBucket, ratelimit.SlidingLog} {
		synctest.Test(t, func(t *testing.T) {
			ctx, opts := t.Context(), &httplimit.Options{MaxWait: 1500 * time.Millisecond}
			h := httplimit.Middleware(ratelimit.New(local.New(nil)), opts, rule{Limit: newLimit("a", a, 1, time.Second)})(ok)
			assert.Equal(t, []string{"200 0s", "200 1s"}, arrive(h, ctx, ctx))
			opts.MaxWait = 999 * time.Millisecond
			h = httplimit.Middleware(ratelimit.New(local.New(nil)), opts, rule{Limit: newLimit("a", a, 1, time.Second)})(ok)
			assert.Equal(t, []string{"200 0s", "429 0s"}, arrive(h, ctx, ctx))
		})
	}
}
