package api

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/web"
	"github.com/ratelimit/ratelimit/internal/headers"
)

type answer struct {
	Code    int    `json:"code,omitzero"`
	Message string `json:"message,omitzero"`
	Allowed bool   `json:"allowed"`
	Never   bool   `json:"never,omitzero"`
	// Remaining is null if no limit is enforced.
	Remaining  *int64    `json:"remaining"`
	RetryAfter int64     `json:"retry_after_ms"`
	ResetAfter int64     `json:"reset_after_ms"`
	Delay      int64     `json:"delay_ms"`
	Degraded   bool      `json:"degraded"`
	Limits     []Figures `json:"limits"`
	Receipt    string    `json:"receipt,omitzero"`
}

// Figures is one limit's part of an answer.
type Figures struct {
	Name       string `json:"name"`
	Allowed    bool   `json:"allowed"`
	Shadow     bool   `json:"shadow,omitzero"`
	Count      int64  `json:"count"`
	Period     int64  `json:"period_ms"`
	Used       int64  `json:"used"`
	Remaining  int64  `json:"remaining"`
	RetryAfter int64  `json:"retry_after_ms"`
	ResetAfter int64  `json:"reset_after_ms"`
}

// FiguresOf describes one claim's decision.
func FiguresOf(d *ratelimit.Decision, shadow bool) Figures {
	l := d.Limit
	return Figures{
		Name: l.Name(), Allowed: d.Allowed, Shadow: shadow, Count: l.Count(), Period: millis(l.Period()),
		Used: d.Used, Remaining: d.Remaining, RetryAfter: millis(d.RetryAfter), ResetAfter: millis(d.ResetAfter),
	}
}

func millis(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }

func (s *server) decide(verb ratelimit.Verb) web.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		var req request
		if err := web.Read(w, r, &req); err != nil {
			return err
		}
		attributes, err := ReadAttributes(req.Attributes)
		if err != nil {
			return err
		}
		cost, err := req.Cost.or(1)
		if err != nil {
			return err
		}
		maxWait, err := req.maxWait(verb)
		if err != nil {
			return err
		}

		ctx, asked := r.Context(), s.Policy().Request(attributes, cost)
		if asked.Verb, asked.MaxQueue = verb, maxWait; len(asked.Claims) == 1 && asked.Claims[0].Limit().Algorithm().IsBucket() {
			asked.MaxWait = maxWait
		}
		if verb == ratelimit.VerbCharge { // the usage has happened, whether or not the caller stays
			ctx = context.WithoutCancel(ctx)
		}
		ticket, err := s.Limiter.Admit(ctx, asked)
		if err != nil {
			return err
		}
		// A charge was recorded all the same, so it must not look like something to retry.
		if ticket.Unavailable && verb != ratelimit.VerbCharge {
			return web.Errorf(http.StatusServiceUnavailable, headers.Unavailable)
		}
		headers.Set(w.Header(), &ticket.Decision)
		a := newAnswer(&ticket.Decision, ticket)
		if verb == ratelimit.VerbCharge || verb == ratelimit.VerbAllow && ticket.Allowed {
			a.Receipt = receiptOf(ticket)
		}
		web.Write(w, cmp.Or(a.Code, http.StatusOK), a)
		return nil
	}
}

func newAnswer(outcome *ratelimit.Decision, t *ratelimit.Ticket) *answer {
	a := &answer{
		Allowed: outcome.Allowed, Never: outcome.Never, Degraded: outcome.Degraded,
		RetryAfter: millis(outcome.RetryAfter), ResetAfter: millis(outcome.ResetAfter), Delay: millis(outcome.Delay),
	}
	if outcome.Limit != nil {
		a.Remaining = new(outcome.Remaining)
	}
	if !outcome.Allowed {
		a.Code, a.Message = http.StatusTooManyRequests, headers.Denied
	}
	for i := range t.Decisions {
		a.Limits = append(a.Limits, FiguresOf(&t.Decisions[i], false))
	}
	for i := range t.Shadow {
		if t.Shadow[i].Limit != nil {
			a.Limits = append(a.Limits, FiguresOf(&t.Shadow[i], true))
		}
	}
	return a
}
