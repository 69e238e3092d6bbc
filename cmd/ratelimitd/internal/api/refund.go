package api

import (
	"net/http"
	"slices"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/web"
)

// receiptOf returns a ticket as text, or "" if it charged nothing. That is not signed:
// callers of this API choose their own attributes, so they are trusted already.
func receiptOf(t *ratelimit.Ticket) string {
	charged := func(d ratelimit.Decision) bool { return d.Receipt.Cost > 0 }
	if !slices.ContainsFunc(t.Decisions, charged) && !slices.ContainsFunc(t.Shadow, charged) {
		return ""
	}
	text, _ := t.MarshalText() // it has just been admitted
	return string(text)
}

func (s *server) refund(w http.ResponseWriter, r *http.Request) error {
	var req struct {
		Receipt string `json:"receipt"`
		Cost    *cost  `json:"cost"`
	}
	if err := web.Read(w, r, &req); err != nil {
		return err
	}
	cost, err := req.Cost.or(ratelimit.MaxUsage)
	if err != nil {
		return err
	}
	ticket, err := s.Limiter.Resume([]byte(req.Receipt))
	if err != nil {
		return web.Errorf(http.StatusBadRequest, "receipt is not one that this service returned")
	}
	var kept []ratelimit.Claim
	for _, c := range slices.Concat(ticket.Request.Claims, ticket.Request.Shadow) {
		if s.Policy().Rule(c.Limit().Name()) != nil {
			kept = append(kept, c.N(max(c.Cost()-cost, 0)))
		}
	}
	if err := ticket.Settle(r.Context(), kept...); err != nil {
		return err
	}
	if ticket.Repeat {
		return web.Errorf(http.StatusConflict, "this receipt has been refunded already")
	}
	outcome := ratelimit.Strictest(ticket.Decisions)
	outcome.Allowed = true
	web.Write(w, http.StatusOK, newAnswer(&outcome, ticket))
	return nil
}
