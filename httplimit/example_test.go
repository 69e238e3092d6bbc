package httplimit_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/httplimit"
	"github.com/ratelimit/ratelimit/local"
)

// ok stands in for your handler.
var ok = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

// Each customer has the limit of their plan, and a search costs five lookups. The plans
// share a name, so a customer who upgrades keeps what they have used.
func ExampleMiddleware_plans() {
	free := ratelimit.MustLimit(ratelimit.Spec{Name: "api", Count: 10, Period: time.Hour})
	pro := ratelimit.MustLimit(ratelimit.Spec{Name: "api", Count: 1000, Period: time.Hour})
	plans := map[string]*ratelimit.Limit{"key-1": free, "key-2": pro}

	limit := httplimit.Middleware(ratelimit.New(local.New(nil)), nil, httplimit.Rule{
		Key: httplimit.ByHeader("X-API-Key"),
		LimitFor: func(r *http.Request) *ratelimit.Limit {
			if plan, ok := plans[r.Header.Get("X-API-Key")]; ok {
				return plan
			}
			return free
		},
		Cost: func(r *http.Request) int64 {
			if r.Pattern == "GET /search" {
				return 5
			}
			return 1
		},
	})
	mux := http.NewServeMux()
	mux.Handle("GET /search", limit(ok))
	mux.Handle("GET /items/{id}", limit(ok))

	for _, key := range []string{"key-1", "key-1", "key-1", "key-2"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/search", nil)
		r.Header.Set("X-API-Key", key)
		mux.ServeHTTP(w, r)
		fmt.Println(key, w.Code, w.Header().Get("X-RateLimit-Remaining"))
	}
	// Output:
	// key-1 200 5
	// key-1 200 0
	// key-1 429 0
	// key-2 200 995
}

// A crawler behind a load balancer cannot escape by changing its address within its IPv6 /64.
func ExampleMiddleware_crawlers() {
	perIP := ratelimit.MustLimit(ratelimit.Spec{Name: "ip", Algorithm: ratelimit.SlidingLog, Count: 2, Period: time.Minute})
	site := httplimit.Middleware(ratelimit.New(local.New(nil)), nil, httplimit.Rule{
		Limit: perIP,
		Key:   httplimit.ByIP(netip.MustParsePrefix("10.0.0.0/8")), // the load balancers
	})(ok)

	for _, client := range []string{"2001:db8::1", "2001:db8::2", "2001:db8::3", "203.0.113.7"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		r.RemoteAddr = "10.0.0.1:4711"
		r.Header.Set("X-Forwarded-For", client)
		site.ServeHTTP(w, r)
		fmt.Println(client, w.Code)
	}
	// Output:
	// 2001:db8::1 200
	// 2001:db8::2 200
	// 2001:db8::3 429
	// 203.0.113.7 200
}

// Calls to a fragile service leave 50 ms apart, however many callers there are.
func ExampleNewTransport() {
	fragile := httptest.NewServer(ok)
	defer fragile.Close()

	pace := ratelimit.MustLimit(ratelimit.Spec{Name: "fragile", Algorithm: ratelimit.LeakyBucket, Count: 20, Period: time.Second})
	client := &http.Client{Transport: httplimit.NewTransport(ratelimit.New(local.New(nil)), pace, nil)}

	start := time.Now()
	for range 5 {
		resp, err := client.Get(fragile.URL)
		if err != nil {
			fmt.Println(err)
			return
		}
		resp.Body.Close()
	}
	fmt.Println("five calls took at least four gaps:", time.Since(start) > 199*time.Millisecond)
	// Output: five calls took at least four gaps: true
}
