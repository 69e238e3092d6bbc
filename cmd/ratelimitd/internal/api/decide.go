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
		asked, costs, err := s.ask(w, r, verb)
		if err != nil {
			return err
		}
		ctx := r.Context()
		if verb == ratelimit.VerbCharge { // the usage has happened, whether or not the caller stays
			ctx = context.WithoutCancel(ctx)
		}
		ticket := spareTickets.Get().(*ratelimit.Ticket)
		defer spareTickets.Put(ticket)
		if err := s.Limiter.AdmitInto(ctx, ticket, asked); err != nil {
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
		if asked.UpTo {
			a.Granted = new(grantOf(ticket, costs))
		}
		web.Write(w, cmp.Or(a.Code, http.StatusOK), a)
		return nil
	}
}

var spareTickets = sync.Pool{New: func() any { return new(ratelimit.Ticket) }}

func grantOf(t *ratelimit.Ticket, costs policy.Costs) int64 {
	if len(t.Decisions) == 0 { // no limit is enforced
		return costs.Most()
	}
	return t.Granted
}

// usage is a peek for a page that shows a customer their quotas, so a spent one is no error.
func (s *server) usage(w http.ResponseWriter, r *http.Request) error {
	asked, _, err := s.ask(w, r, ratelimit.VerbPeek)
	if err != nil {
		return err
	}
	ticket, err := s.Limiter.Admit(r.Context(), asked)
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
