// Package httplimit puts limits on net/http handlers, and on outbound clients.
//
//	limit := httplimit.Middleware(lim, nil, httplimit.Rule{Limit: perIP})
//	mux.Handle("POST /login", limit(login))
package httplimit

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/felixge/httpsnoop"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/gate"
	"github.com/ratelimit/ratelimit/internal/headers"
)

// statusClientLeft is for access logs, as in nginx. Nobody is there to read it.
const statusClientLeft = 499

// Rule applies one limit to requests. Set Limit or LimitFor.
type Rule struct {
	Limit *ratelimit.Limit
	// LimitFor chooses the limit for each request, as for customer plans. Returning nil exempts it.
	LimitFor func(*http.Request) *ratelimit.Limit

	// Key says whose usage a request is. The default is ByIP(), which trusts no proxy.
	Key KeyFunc
	// Cost gives a request's cost. The default is 1, and so is a negative result.
	Cost func(*http.Request) int64

	// Shadow counts requests, but never denies or delays one and sets no header.
	Shadow bool
	// CountIf counts only responses whose status it accepts, such as failed logins. Each request
	// is charged first and refunded afterwards, so that parallel attempts cannot slip through.
	CountIf func(status int) bool
}

// Options configures [Middleware]. The zero value works.
type Options struct {
	// MaxWait is how long a request may be held for a limit that it is over. By default it is
	// denied at once. A leaky bucket always holds requests, until its queue is full.
	MaxWait time.Duration
	// Exempt lets requests past every rule.
	Exempt func(*http.Request) bool

	// Message replaces the text in a 429's JSON body.
	Message string
	// OnDenied writes the whole response to a denial. The limit's headers are already set.
	OnDenied func(http.ResponseWriter, *http.Request, ratelimit.Decision)
	// OnError writes the response when the store fails, or a fallback fails closed. The
	// default is a 503. To let such requests through, use fallback.AllowAll.
	OnError func(http.ResponseWriter, *http.Request, error)
	// OnShadowDenied is told of each request that a Shadow rule would have denied.
	// The default logs the limit's name through slog, at debug level.
	OnShadowDenied func(*http.Request, ratelimit.Decision)
}

type middleware struct {
	Options
	lim     *ratelimit.Limiter
	rules   []Rule
	refunds bool // some rule has CountIf
}

// Middleware returns a wrapper that admits a request if all the rules do, and otherwise
// answers 429. opts may be nil. It panics if a rule has no limit, or there are more than 64.
func Middleware(lim *ratelimit.Limiter, opts *Options, rules ...Rule) func(http.Handler) http.Handler {
	m := &middleware{lim: lim, rules: slices.Clone(rules)}
	if opts != nil {
		m.Options = *opts
	}
	m.setDefaults()
	if len(rules) > ratelimit.MaxClaims {
		panic(fmt.Sprintf("httplimit: %d rules: must be at most %d", len(rules), ratelimit.MaxClaims))
	}
	for i := range m.rules {
		rule := &m.rules[i]
		if (rule.Limit == nil) == (rule.LimitFor == nil) {
			panic(fmt.Sprintf("httplimit: rule %d: set either Limit or LimitFor", i))
		}
		if rule.Key == nil {
			rule.Key = ByIP()
		}
		m.refunds = m.refunds || rule.CountIf != nil
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { m.serve(w, r, next) })
	}
}

func (m *middleware) setDefaults() {
	if m.OnDenied == nil {
		respond := responder(http.StatusTooManyRequests, cmp.Or(m.Message, headers.Denied))
		m.OnDenied = func(w http.ResponseWriter, _ *http.Request, _ ratelimit.Decision) { respond(w) }
	}
	if m.OnError == nil {
		respond := responder(http.StatusServiceUnavailable, headers.Unavailable)
		m.OnError = func(w http.ResponseWriter, _ *http.Request, _ error) { respond(w) }
	}
	if m.OnShadowDenied == nil {
		m.OnShadowDenied = func(r *http.Request, d ratelimit.Decision) {
			slog.DebugContext(r.Context(), "ratelimit: a shadow limit would have denied a request", "limit", d.Limit.Name())
		}
	}
}

func responder(status int, message string) func(http.ResponseWriter) {
	body, _ := json.Marshal(struct { // cannot fail
		Code    int    `json:"code"`
		Message string `json:"message"`
	}{status, message})
	return func(w http.ResponseWriter) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_, _ = w.Write(body)
	}
}

func (m *middleware) serve(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if m.Exempt != nil && m.Exempt(r) {
		next.ServeHTTP(w, r)
		return
	}
	entries, rules := make([]gate.Entry, 0, 2), make([]*Rule, 0, 2)
	for i := range m.rules {
		if claim, ok := m.rules[i].claim(r); ok {
			entries, rules = append(entries, gate.Entry{Claim: claim, Shadow: m.rules[i].Shadow}), append(rules, &m.rules[i])
		}
	}
	d, err := gate.Pass(r.Context(), m.lim, entries, m.MaxWait)
	switch {
	case errors.Is(err, context.Canceled):
		w.WriteHeader(statusClientLeft)
		return
	case err != nil || d.Unavailable:
		m.OnError(w, r, cmp.Or(err, d.Err()))
		return
	}
	for i := range entries {
		if e := &entries[i]; e.Shadow && e.Decision.Limit != nil && !e.Decision.Allowed {
			m.OnShadowDenied(r, e.Decision)
		}
	}
	switch headers.Set(w.Header(), &d); {
	case !d.Allowed:
		m.OnDenied(w, r, d)
	case m.refunds:
		status := httpsnoop.CaptureMetrics(next, w, r).Code
		for i, rule := range rules {
			if rule.CountIf == nil || rule.CountIf(status) {
				entries[i].Decision = ratelimit.Decision{} // keeps the charge
			}
		}
		gate.GiveBack(r.Context(), m.lim, entries, false)
	default:
		next.ServeHTTP(w, r)
	}
}

func (rule *Rule) claim(r *http.Request) (_ ratelimit.Claim, applies bool) {
	limit := rule.Limit
	if limit == nil {
		if limit = rule.LimitFor(r); limit == nil {
			return ratelimit.Claim{}, false
		}
	}
	claim := limit.For(rule.Key(r))
	if rule.Cost != nil {
		if cost := rule.Cost(r); cost >= 0 {
			claim = claim.N(cost)
		}
	}
	return claim, true
}
