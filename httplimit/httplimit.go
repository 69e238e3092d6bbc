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
	"github.com/ratelimit/ratelimit/internal/headers"
	"github.com/ratelimit/ratelimit/internal/rarely"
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
	// default is a 503, and logs the cause once a minute. To let such requests through, use fallback.AllowAll.
	OnError func(http.ResponseWriter, *http.Request, error)
	// OnShadowDenied is told of each request that a Shadow rule would have denied.
	// The default logs the limit's name through slog, at debug level.
	OnShadowDenied func(*http.Request, ratelimit.Decision)
}

type middleware struct {
	Options
	lim     *ratelimit.Limiter
	rules   []Rule
	log     *rarely.Logger
	refunds bool // some rule has CountIf
}

// Middleware returns a wrapper that admits a request if all the rules do, and otherwise
// answers 429. opts may be nil. It panics if a rule has no limit, or there are more than 64.
func Middleware(lim *ratelimit.Limiter, opts *Options, rules ...Rule) func(http.Handler) http.Handler {
	m := &middleware{lim: lim, rules: slices.Clone(rules), log: rarely.New(nil, time.Minute)}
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
		m.OnError = func(w http.ResponseWriter, _ *http.Request, err error) {
			m.log.StoreFailed(err)
			respond(w)
		}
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
	request := ratelimit.Request{Claims: make([]ratelimit.Claim, 0, 2), MaxWait: m.MaxWait}
	var charges []charge
	for i := range m.rules {
		rule := &m.rules[i]
		claim, applies := rule.claim(r)
		switch {
		case !applies:
			continue
		case rule.Shadow:
			request.Shadow = append(request.Shadow, claim)
		default:
			request.Claims = append(request.Claims, claim)
		}
		if claim.Limit().Algorithm().IsQueue() {
			request.MaxQueue = ratelimit.Forever
		}
		if m.refunds {
			charges = append(charges, charge{rule, claim})
		}
	}
	ticket, err := m.lim.Admit(r.Context(), request)
	if err == nil && (ticket.Allowed || ticket.Unavailable) {
		err = ticket.Wait(r.Context())
	}
	switch {
	case errors.Is(err, context.Canceled):
		w.WriteHeader(statusClientLeft)
		return
	case err != nil:
		m.OnError(w, r, err)
		return
	}
	for _, d := range ticket.Shadow {
		if d.Limit != nil && !d.Allowed && !d.Unavailable {
			m.OnShadowDenied(r, d)
		}
	}
	switch headers.Set(w.Header(), &ticket.Decision); {
	case !ticket.Allowed:
		m.OnDenied(w, r, ticket.Decision)
	case m.refunds:
		m.settle(r.Context(), ticket, charges, httpsnoop.CaptureMetrics(next, w, r).Code)
	default:
		next.ServeHTTP(w, r)
	}
}

// charge is a rule's claim on one request.
type charge struct {
	rule  *Rule
	claim ratelimit.Claim
}

// settle gives back the charges of the rules that do not count a status.
func (m *middleware) settle(ctx context.Context, ticket *ratelimit.Ticket, charges []charge, status int) {
	var actual []ratelimit.Claim
	for _, shadow := range [...]bool{false, true} { // in the ticket's order
		for _, c := range charges {
			if c.rule.Shadow != shadow {
				continue
			}
			if c.rule.CountIf != nil && !c.rule.CountIf(status) {
				c.claim = c.claim.N(0)
			}
			actual = append(actual, c.claim)
		}
	}
	if err := ticket.Settle(ctx, actual...); err != nil {
		m.log.Warn("settle", "ratelimit: a response that does not count could not be refunded", "cause", err)
	}
}

// SetHeaders describes d in h as [Middleware] does, unless d allows and h describes a stricter limit already.
func SetHeaders(h http.Header, d ratelimit.Decision) { headers.Set(h, &d) }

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
