package api_test

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/api"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/policy"
	"github.com/ratelimit/ratelimit/fallback"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/local"
)

const rules = `limits:
  - {name: user, match: {user: "*"}, key: [user], count: 3, period: 1m, overrides: [{match: {plan: pro}, count: 100}]}
  - {name: trial, match: {user: "*"}, key: [user], count: 1, period: 1m, shadow: true}
  - {name: pace, match: {job: sync}, algorithm: leaky_bucket, count: 2, period: 1s}
  - {name: login, match: {path: /login, method: POST}, key: [ip], count: 1, period: 1m}
`

// server is the API on a clock that stands still.
type server struct {
	testing.TB
	http.Handler
}

func frozen() ratelimit.Store {
	return local.New(&local.Options{Now: func() time.Time { return time.Unix(1_814_400_000, 0) }})
}

func newServer(t testing.TB, store ratelimit.Store, token string) *server {
	return serverWith(t, rules, store, token)
}

func serverWith(t testing.TB, rules string, store ratelimit.Store, token string) *server {
	p, err := policy.Parse([]config.File{{Text: rules}})
	require.NoError(t, err)
	return &server{t, api.New(api.Options{
		Ready: func() error { return nil }, LongestHold: func() time.Duration { return api.MaxHold },
		Limiter: ratelimit.New(store), Policy: func() *policy.Policy { return p }, Token: token, Log: slog.New(slog.DiscardHandler), TrustedProxies: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")},
	})}
}

type response struct {
	status int
	header http.Header
	text   string

	Message, Receipt string
	Remaining        int
	Delay            int `json:"delay_ms"`
}

func (s *server) send(r *http.Request, header ...string) response {
	s.Helper()
	for i := 0; i < len(header); i += 2 {
		r.Header.Add(header[i], header[i+1])
	}
	w := httptest.NewRecorder()
	s.ServeHTTP(w, r)
	resp := response{status: w.Code, header: w.Header(), text: w.Body.String()}
	_ = json.Unmarshal([]byte(resp.text), &resp) // not every answer is JSON
	return resp
}

func (s *server) post(verb, body string, header ...string) response {
	s.Helper()
	return s.send(httptest.NewRequest(http.MethodPost, "/v1/"+verb, strings.NewReader(body)), header...)
}

const alice = `{"attributes":{"user":"alice"}}`

func TestAllowPeekAndCharge(t *testing.T) {
	s := newServer(t, frozen(), "")
	assert.Equal(t, 3, s.post("peek", alice).Remaining)
	for remaining := 2; remaining >= 0; remaining-- {
		r := s.post("allow", alice)
		assert.Equal(t, []int{200, remaining}, []int{r.status, r.Remaining}, "the shadow limit denies nothing")
	}
	r := s.post("allow", alice)
	assert.Equal(t, "20", r.header.Get("Retry-After"))
	assert.JSONEq(t, `{"code":429,"message":"Too many requests, please retry later","allowed":false,"remaining":0,
		"retry_after_ms":20000,"reset_after_ms":60000,"delay_ms":0,"degraded":false,"limits":[
		{"name":"user","allowed":false,"count":3,"period_ms":60000,"used":3,"remaining":0,"retry_after_ms":20000,"reset_after_ms":60000},
		{"name":"trial","allowed":false,"shadow":true,"count":1,"period_ms":60000,"used":1,"remaining":0,"retry_after_ms":60000,"reset_after_ms":60000}]}`, r.text)
	assert.Equal(t, 429, s.post("charge", `{"attributes":{"user":"alice"},"cost":10}`).status)
	assert.Equal(t, 87, s.post("peek", `{"attributes":{"user":"alice","plan":"pro"}}`).Remaining)
	assert.Contains(t, s.post("allow", `{"attributes":{"user":"bob"},"cost":9223372036854775807}`).text, `"never":true`)
	assert.Contains(t, s.post("allow", `{}`).text, `"allowed":true,"remaining":null`)
}

func TestMaxWaitBooksAPlace(t *testing.T) {
	s := newServer(t, frozen(), "")
	const job = `{"attributes":{"job":"sync","user":"a"},"max_wait":"%s"}`
	assert.Equal(t, 200, s.post("allow", fmt.Sprintf(job, "0s")).status)
	assert.Equal(t, 429, s.post("allow", fmt.Sprintf(job, "0s")).status)
	assert.Equal(t, 500, s.post("allow", fmt.Sprintf(job, "1m")).Delay)
	assert.Equal(t, 429, s.post("allow", fmt.Sprintf(job, "1m")).status)
	assert.Equal(t, 1, s.post("peek", `{"attributes":{"user":"a"}}`).Remaining)
}

func TestAReceiptIsRefundedOnceByAnyReplica(t *testing.T) {
	store := frozen()
	a, b := newServer(t, store, ""), newServer(t, store, "")
	for _, user := range []string{"alice", strings.Repeat("é", 500)} {
		receipt := a.post("allow", `{"attributes":{"user":"`+user+`"},"cost":3}`).Receipt
		assert.Equal(t, 400, b.post("refund", `{"receipt":"`+strings.Replace(receipt, receipt[20:23], "___", 1)+`"}`).status)
		r := b.post("refund", `{"receipt":"`+receipt+`","cost":2}`)
		assert.Equal(t, []int{200, 2}, []int{r.status, r.Remaining})
		assert.Equal(t, 409, a.post("refund", `{"receipt":"`+receipt+`"}`).status)
		assert.Equal(t, 2, a.post("peek", `{"attributes":{"user":"`+user+`"}}`).Remaining)
	}
}

func TestAnOutageNeitherDoublesARefundNorLosesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		link := &redistest.Link{Server: redistest.NewMemory(nil)}
		replica := func() *server {
			store := fallback.New(link, &fallback.Options{Logger: slog.New(slog.DiscardHandler)})
			t.Cleanup(func() { _ = store.Close() })
			return newServer(t, store, "")
		}
		a, b := replica(), replica()
		const pro = `{"attributes":{"user":"alice","plan":"pro"},"cost":20}`
		shared := `{"receipt":"` + a.post("allow", pro).Receipt + `"}`
		link.Down.Store(true)
		degraded, late := `{"receipt":"`+a.post("allow", pro).Receipt+`"}`, `{"receipt":"`+a.post("allow", pro).Receipt+`"}`
		assert.Equal(t, []int{200, 200}, []int{a.post("refund", shared).status, b.post("refund", shared).status})
		assert.Equal(t, []int{200, 200, 409}, []int{b.post("refund", degraded).status, a.post("refund", degraded).status, a.post("refund", degraded).status})
		link.Down.Store(false)
		time.Sleep(2 * time.Second)
		assert.Equal(t, []int{409, 409}, []int{b.post("refund", shared).status, a.post("refund", shared).status})
		assert.Equal(t, []int{200, 409}, []int{b.post("refund", late).status, a.post("refund", late).status}, "a degraded charge, after write-back")
		assert.Equal(t, 409, b.post("refund", degraded).status)
		assert.Equal(t, 100, a.post("peek", pro).Remaining)

		for _, pause := range []time.Duration{150 * time.Millisecond, 1500 * time.Millisecond} {
			a.post("allow", pro)
			stalled, before := `{"receipt":"`+a.post("allow", pro).Receipt+`"}`, a.post("peek", pro).Remaining
			link.Server.Pause(pause)
			assert.Equal(t, 200, a.post("refund", stalled).status)
			time.Sleep(2 * time.Second)
			assert.Equal(t, 409, b.post("refund", stalled).status)
			assert.InDelta(t, before+20, a.post("peek", pro).Remaining, 6, "refunded once")
		}
	})
}

func TestBadRequestsNameTheCauseAndChargeNothing(t *testing.T) {
	s := newServer(t, frozen(), "")
	var many strings.Builder
	for i := range 64 {
		fmt.Fprintf(&many, `,"a%d":""`, i)
	}
	for rest, want := range map[string]string{
		`}`:                            "not valid JSON",
		`}} {}`:                        "not valid JSON",
		`,"user":"bob"}}`:              "duplicate",
		`,"USER":"bob"}}`:              "letter case",
		`,"id":7.5}}`:                  "attributes.id must be a string",
		`},"cots":1}`:                  `unknown field "cots"`,
		`},"cost":-1}`:                 "cost must not be negative",
		`},"cost":1.5}`:                "cost must be a whole number",
		`},"max_wait":"soon"}`:         "max_wait must be a duration",
		many.String() + `}}`:           "at most 64",
		`,"a":"` + long(9000) + `"}}`:  "longer than 8192 bytes",
		`,"a":"` + long(70000) + `"}}`: "larger than 64 KiB",
	} {
		r := s.post("allow", `{"attributes":{"user":"alice"`+rest)
		assert.Equal(t, 4, r.status/100)
		assert.Contains(t, r.Message, want)
	}
	assert.Equal(t, 403, s.post("allow", alice, "Sec-Fetch-Site", "cross-site").status)
	assert.Equal(t, 3, s.post("peek", alice).Remaining)
}

func long(n int) string { return strings.Repeat("x", n) }

func TestAToken(t *testing.T) {
	s := newServer(t, frozen(), "s3cret")
	assert.Equal(t, 401, s.post("allow", alice).status)
	assert.Equal(t, 401, s.post("allow", alice, "Authorization", "Bearer s3cre").status)
	assert.Equal(t, 200, s.post("allow", alice, "Authorization", "Bearer s3cret").status)
	assert.Equal(t, 200, s.send(httptest.NewRequest(http.MethodGet, "/readyz", nil)).status)
}

func (s *server) ask(target, peer string, header ...string) response {
	s.Helper()
	r := httptest.NewRequest(http.MethodGet, target, nil)
	r.RemoteAddr = peer + ":1"
	return s.send(r, append([]string{"X-Forwarded-Method", "POST", "X-Forwarded-Uri", "//login?a=b"}, header...)...)
}

func TestForwardAuthBelievesOnlyTheProxy(t *testing.T) {
	s := newServer(t, frozen(), "s3cret")
	assert.Equal(t, 200, s.ask("/v1/auth?cost=0", "192.0.2.1", "X-Forwarded-For", "203.0.113.7").status)
	r := s.ask("/v1/auth?ip=1.1.1.1&path=/", "192.0.2.2", "X-Forwarded-For", "198.51.100.1, 203.0.113.7", "X-Real-Ip", "198.51.100.2", "X-Original-Uri", "/")
	assert.Equal(t, 429, r.status)
	assert.Equal(t, "60", r.header.Get("Retry-After"))
	assert.Equal(t, 403, s.ask("/v1/auth/nginx", "192.0.2.1", "X-Forwarded-For", "203.0.113.7").status)
	assert.Equal(t, 200, s.ask("/v1/auth/nginx", "192.0.2.1", "X-Forwarded-For", "203.0.113.8").status)
	assert.Contains(t, s.ask("/v1/auth", "198.51.100.1").Message, "--trusted-proxies")
	assert.Contains(t, s.send(httptest.NewRequest(http.MethodGet, "/v1/auth", nil)).Message, "sent no X-Forwarded-Method")
}

func TestFailingClosedIs503(t *testing.T) {
	link := new(redistest.Link)
	link.Down.Store(true)
	store := fallback.New(link, &fallback.Options{Mode: fallback.DenyAll, Logger: slog.New(slog.DiscardHandler)})
	defer store.Close()
	s := newServer(t, store, "")
	assert.Equal(t, 503, s.post("allow", alice).status)
	assert.Equal(t, 503, s.ask("/v1/auth", "192.0.2.1").status)
}

func FuzzRequests(f *testing.F) {
	s := newServer(f, frozen(), "")
	f.Add(uint8(0), `{"attributes":{"user":"a","path":"/%2e/","ip":"::1"},"cost":2,"max_wait":"1s"}`)
	f.Add(uint8(3), `{"receipt":"`+s.post("allow", alice).Receipt+`","cost":1}`)
	f.Fuzz(func(t *testing.T, verb uint8, body string) {
		r := (&server{t, s.Handler}).post([]string{"allow", "peek", "charge", "refund"}[verb%4], body)
		require.Less(t, r.status, 500, r.text)
	})
}
