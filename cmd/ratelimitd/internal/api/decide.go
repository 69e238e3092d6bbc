package api

import (
	"cmp"
	"context"
	"net/http"
	"sync"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/policy"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/web"
	"github.com/ratelimit/ratelimit/internal/headers"
)

func (s *server) decide(verb ratelimit.Verb) web.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		asked, request, err := s.ask(w, r, verb)
		if err != nil {
			return err
		}
		ctx := asked.In(r.Context())
		if verb == ratelimit.VerbCharge { // the usage has happened, whether or not the caller stays
			ctx = context.WithoutCancel(ctx)
			takeNoSlots(request.Claims)
			takeNoSlots(request.Shadow)
		}
		ticket := spareTickets.Get().(*ratelimit.Ticket)
		defer spareTickets.Put(ticket)
		if err := s.Limiter.AdmitInto(ctx, ticket, request); err != nil {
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
		if request.UpTo {
			a.Granted = new(grantOf(ticket, request.Claims, asked.Costs))
		}
		web.Write(w, cmp.Or(a.Code, http.StatusOK), a)
		return nil
	}
}

var spareTickets = sync.Pool{New: func() any { return new(ratelimit.Ticket) }}

// takeNoSlots is for a charge, whose work is over.
func takeNoSlots(claims []ratelimit.Claim) {
	for i, c := range claims {
		if c.Limit().Algorithm() == ratelimit.Concurrency {
			claims[i] = c.N(0)
		}
	}
}

// grantOf returns how much of a request's largest cost was granted, even if no limit is charged that one.
func grantOf(t *ratelimit.Ticket, asked []ratelimit.Claim, costs policy.Costs) int64 {
	var whole int64
	for _, c := range asked {
		whole = max(whole, c.Cost())
	}
	switch most := costs.Most(); {
	case t.Allowed && t.Granted == whole:
		return most
	case whole == 0 || whole == min(most, ratelimit.MaxUsage):
		return t.Granted
	default:
		return int64(float64(t.Granted) / float64(whole) * float64(most))
	}
}

// usage is a peek for a page that shows a customer their quotas, so a spent one is no error.
func (s *server) usage(w http.ResponseWriter, r *http.Request) error {
	_, request, err := s.ask(w, r, ratelimit.VerbPeek)
	if err != nil {
		return err
	}
	ticket, err := s.Limiter.Admit(r.Context(), request)
	if err != nil {
		return err
	}
	if ticket.Unavailable {
		return web.Errorf(http.StatusServiceUnavailable, headers.Unavailable)
	}
	a := newAnswer(&ticket.Decision, ticket)
	a.Code, a.Message = 0, ""
	web.Write(w, http.StatusOK, a)
	return nil
}
