// Package httplimit puts limits on net/http handlers, and on outbound clients.
//
//	limit := httplimit.Middleware(lim, nil, httplimit.Rule{Limit: perIP})
//	mux.Handle("POST /login", limit(login))
package httplimit

import (
	"net/http"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/headers"
)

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
	// If the handler writes no status and no body, the charge stays: a framework may yet write a 401.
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

// Middleware returns a wrapper that admits a request if all the rules do, and otherwise
// answers 429. A request holds its slots until the handler returns. opts may be nil. It panics if a rule has no limit, or there are more than 64.
func Middleware(lim *ratelimit.Limiter, opts *Options, rules ...Rule) func(http.Handler) http.Handler {
	guard := NewGuard(lim, opts, rules...)
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ticket := spareTickets.Get().(*ratelimit.Ticket)
			defer spareTickets.Put(ticket)
			switch pass, admitted := guard.admit(w, r, ticket); {
			case !admitted:
			case pass.Ticket == nil:
				next.ServeHTTP(w, r)
			default:
				defer pass.Release()
				if ticket.HoldsSlots() {
					original := r
					r = r.WithContext(pass.Context(r.Context()))
					// net/http removes an upload's files, and outer handlers read the route, through the original.
					defer func() { original.MultipartForm, original.Pattern = r.MultipartForm, r.Pattern }()
				}
				response := &response{ResponseWriter: w, upgrades: len(r.Header["Upgrade"]) > 0}
				next.ServeHTTP(response, r)
				pass.Finish(response.status)
			}
		})
	}
}

var spareTickets = sync.Pool{New: func() any { return new(ratelimit.Ticket) }}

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
