package main

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"

	"github.com/go-chi/httprate"
	"github.com/redis/go-redis/v9"
	ulule "github.com/ulule/limiter/v3"
	ululehttp "github.com/ulule/limiter/v3/drivers/middleware/stdlib"
	ululememory "github.com/ulule/limiter/v3/drivers/store/memory"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"
	"google.golang.org/grpc"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/grpclimit"
	"github.com/ratelimit/ratelimit/httplimit"
	"github.com/ratelimit/ratelimit/local"
	"github.com/ratelimit/ratelimit/promlimit"
)

const bare = "no limiter"

var (
	plainText = []string{"text/plain"}
	nothing   = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.Header()["Content-Type"] = plainText })
	// withDraftFields adds the two fields that the peers do not send, so that all send the same five.
	withDraftFields = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h["Ratelimit-Policy"] = []string{`"api";q=` + h["X-Ratelimit-Limit"][0] + ";w=86400"}
		h["Ratelimit"] = []string{`"api";r=` + h["X-Ratelimit-Remaining"][0] + ";t=" + h["X-Ratelimit-Reset"][0]}
		nothing(w, r)
	})
)

// writer is a response that costs nothing but its headers.
type writer struct {
	header http.Header
	status int
}

func (w *writer) Header() http.Header         { return w.header }
func (w *writer) Write(p []byte) (int, error) { return len(p), nil }
func (w *writer) WriteHeader(status int)      { w.status = status }

// inProcess calls h with a key as the peer's address. It is for one caller.
func inProcess(name string, role role, h http.Handler) contender {
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	return lone(name, role, func(addr string) (bool, error) {
		w := &writer{header: http.Header{}}
		r.RemoteAddr = addr
		h.ServeHTTP(w, r)
		return w.status == 0, nil
	})
}

func (s *session) ourMiddleware(store ratelimit.Store, key httplimit.KeyFunc) http.Handler {
	return httplimit.Middleware(s.limiter(store), nil, httplimit.Rule{Limit: newLimit(ratelimit.TokenBucket, vast), Key: key})(nothing)
}

func ululeMiddleware(store ulule.Store, opts ...ululehttp.Option) http.Handler {
	return ululehttp.NewMiddleware(ulule.New(store, ulule.Rate{Period: period, Limit: vast}), opts...).Handler(withDraftFields)
}

func peerIP(r *http.Request) (string, error) {
	host, _, err := net.SplitHostPort(r.RemoteAddr)
	return httprate.CanonicalizeIP(host), err
}

func printAdded(results map[string]result) {
	table := newTable("", "ns added")
	for _, name := range slices.Sorted(maps.Keys(results)) {
		if name != bare && results[bare].rate > 0 {
			fmt.Fprintf(table, "%s\t%.0f\t\n", name, 1e9/results[name].rate-1e9/results[bare].rate)
		}
	}
	_ = table.Flush()
}

func middlewareRows() []row {
	return []row{
		{"http-memory", "middleware in memory, by IP, 10,000 clients, one goroutine", func(s *session) {
			addrs := make([]string, 10_000)
			for i := range addrs {
				addrs[i] = "10.1." + strconv.Itoa(i/100) + "." + strconv.Itoa(i%100) + ":4711" // never dialled
			}
			printAdded(s.race(&work{keys: addrs, callers: 1, sample: memorySample}, []contender{
				inProcess("ours", ours, s.ourMiddleware(local.New(nil), nil)),
				inProcess("ours, with promlimit", ours, s.ourMiddleware(promlimit.New(local.New(nil)), nil)),
				inProcess("httprate", peer, httprate.LimitBy(vast, period, peerIP)(withDraftFields)),
				inProcess("ulule", peer, ululeMiddleware(ululememory.NewStore())),
				inProcess(bare, reference, nothing),
			}))
		}},
		{"http-redis", "middleware on Redis, 100,000 keys, 256 connections", func(s *session) {
			r := s.single()
			store, err := ululeredis.NewStore(r.client(autoPipeline(redis.DefaultBlockingAutoPipelineOptions())))
			s.check(err)
			byUser := httplimit.ByHeader("User")
			overSockets := func(name string, role role, h http.Handler) contender {
				server := httptest.NewServer(h)
				s.Cleanup(server.Close)
				return lone(name, role, s.httpCaller(server.Listener.Addr().String(), func(key string) string {
					return "GET / HTTP/1.1\r\nHost: bench\r\nUser: " + key + "\r\n\r\n"
				}))
			}
			printAdded(s.race(r.work(makeKeys(100_000, 0), 256), []contender{
				overSockets("ours", ours, s.ourMiddleware(r.store(), byUser)),
				overSockets("ulule", peer, ululeMiddleware(store, ululehttp.WithKeyGetter(ululehttp.KeyGetter(byUser)))),
				overSockets(bare, reference, nothing),
			}))
		}},
		{"grpc-memory", "the unary interceptor in memory, 10,000 keys, one goroutine", func(s *session) {
			intercept := grpclimit.UnaryServer(s.limiter(local.New(nil)), nil, grpclimit.ByMethod(newLimit(ratelimit.TokenBucket, vast)))
			info := new(grpc.UnaryServerInfo)
			s.race(&work{keys: makeKeys(10_000, 0), callers: 1, sample: memorySample}, []contender{lone("ours", ours, func(key string) (bool, error) {
				info.FullMethod = key
				_, err := intercept(ctx, nil, info, func(context.Context, any) (any, error) { return nil, nil })
				return err == nil, err
			})})
		}},
	}
}
