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

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/headers"
	"github.com/ratelimit/ratelimit/internal/rarely"
)

// statusClientLeft is for access logs, as in nginx. Nobody is there to read it.
const statusClientLeft = 499

// Guard is [Middleware] in two steps, for frameworks that write the status themselves:
// Admit before the handler, and [Pass.Finish] after it.
type Guard struct {
	opts    Options
	lim     *ratelimit.Limiter
	rules   []Rule // the enforced first, as in a ticket
	refunds bool   // some rule has CountIf
	log     *rarely.Logger
}

// NewGuard takes what [Middleware] does, and panics as it does.
func NewGuard(lim *ratelimit.Limiter, opts *Options, rules ...Rule) *Guard {
	if len(rules) > ratelimit.MaxClaims {
		panic(fmt.Sprintf("httplimit: %d rules: must be at most %d", len(rules), ratelimit.MaxClaims))
	}
	g := &Guard{lim: lim, log: rarely.New(nil, time.Minute)}
	if opts != nil {
		g.opts = *opts
	}
	g.setDefaults()
	var shadows []Rule
	for i, rule := range rules {
		if (rule.Limit == nil) == (rule.LimitFor == nil) {
			panic(fmt.Sprintf("httplimit: rule %d: set either Limit or LimitFor", i))
		}
		if rule.Key == nil {
			rule.Key = ByIP()
		}
		if g.refunds = g.refunds || rule.CountIf != nil; rule.Shadow {
			shadows = append(shadows, rule)
		} else {
			g.rules = append(g.rules, rule)
		}
	}
	g.rules = append(g.rules, shadows...)
	return g
}

func (g *Guard) setDefaults() {
	if g.opts.OnDenied == nil {
		respond := responder(http.StatusTooManyRequests, cmp.Or(g.opts.Message, headers.Denied))
		g.opts.OnDenied = func(w http.ResponseWriter, _ *http.Request, _ ratelimit.Decision) { respond(w) }
	}
	if g.opts.OnError == nil {
		respond := responder(http.StatusServiceUnavailable, headers.Unavailable)
		g.opts.OnError = func(w http.ResponseWriter, _ *http.Request, err error) {
			g.log.StoreFailed(err)
			respond(w)
		}
	}
	if g.opts.OnShadowDenied == nil {
		g.opts.OnShadowDenied = func(r *http.Request, d ratelimit.Decision) {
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

// Pass is a request that a [Guard] has admitted.
type Pass struct {
	// Ticket has each limit's figures. It is nil if the request was exempt.
	Ticket *ratelimit.Ticket

	guard *Guard
	rules []*Rule // of the ticket's claims, if any has CountIf
}

// Admit returns when r may go, having described its limit in w's headers. Otherwise it
// writes the whole response and returns false.
func (g *Guard) Admit(w http.ResponseWriter, r *http.Request) (pass Pass, admitted bool) {
	return g.admit(w, r, new(ratelimit.Ticket))
}

func (g *Guard) admit(w http.ResponseWriter, r *http.Request, ticket *ratelimit.Ticket) (pass Pass, admitted bool) {
	if g.opts.Exempt != nil && g.opts.Exempt(r) {
		return pass, true
	}
	claims, enforced, maxQueue := make([]ratelimit.Claim, 0, 4), 0, time.Duration(0)
	for i := range g.rules {
		rule := &g.rules[i]
		claim, applies := rule.claim(r)
		if !applies {
			continue
		}
		if claims = append(claims, claim); !rule.Shadow {
			enforced++
		}
		if claim.Limit().Algorithm().IsQueue() {
			maxQueue = ratelimit.Forever
		}
		if g.refunds {
			pass.rules = append(pass.rules, rule)
		}
	}
	err := g.lim.AdmitInto(r.Context(), ticket, ratelimit.Request{Claims: claims[:enforced], Shadow: claims[enforced:], MaxWait: g.opts.MaxWait, MaxQueue: maxQueue})
	if err == nil && (ticket.Allowed || ticket.Unavailable) {
		err = ticket.Wait(r.Context())
	}
	switch {
	case errors.Is(err, context.Canceled):
		w.WriteHeader(statusClientLeft)
		return Pass{}, false
	case err != nil:
		g.opts.OnError(w, r, err)
		return Pass{}, false
	}
	for i := range ticket.Shadow {
		if d := &ticket.Shadow[i]; d.Limit != nil && !d.Allowed && !d.Unavailable {
			g.opts.OnShadowDenied(r, *d)
		}
	}
	if headers.Set(w.Header(), &ticket.Decision); !ticket.Allowed {
		g.opts.OnDenied(w, r, ticket.Decision)
		return Pass{}, false
	}
	pass.Ticket, pass.guard = ticket, g
	return pass, true
}

// Context returns the context for the handler. It is cancelled with the cause [ratelimit.ErrLost] if the request's slots are lost.
func (p Pass) Context(parent context.Context) context.Context {
	if p.Ticket == nil {
		return parent
	}
	return p.Ticket.Context(parent)
}

// Release frees the request's slots, unless Finish has. Defer it, so that a panic frees them too.
func (p Pass) Release() {
	if p.Ticket != nil {
		p.Ticket.Release()
	}
}

// Finish frees the request's slots, and gives back the charges of the rules whose CountIf
// does not count status. If it is never called, or status is 0 because it is not known, every charge stays.
func (p Pass) Finish(status int) {
	if len(p.rules) == 0 || status == 0 {
		p.Release()
		return
	}
	actual := slices.Concat(p.Ticket.Request.Claims, p.Ticket.Request.Shadow)
	for i, rule := range p.rules {
		if rule.CountIf != nil && !rule.CountIf(status) {
			actual[i] = actual[i].N(0)
		}
	}
	if err := p.Ticket.Settle(context.Background(), actual...); err != nil {
		p.guard.log.Warn("settle", "ratelimit: a response that does not count could not be refunded", "cause", err)
	}
}
