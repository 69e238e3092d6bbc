package api

import (
	"errors"
	"net/http"
	"slices"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/web"
)

// receiptOf returns a ticket as text, or "" if no limit applied. That is not signed:
// callers of this API choose their own attributes, so they are trusted already.
func receiptOf(t *ratelimit.Ticket) string {
	if len(t.Decisions)+len(t.Shadow) == 0 {
		return ""
	}
	text, _ := t.MarshalText() // it has just been admitted
	return string(text)
}

func (s *server) resume(receipt string) (*ratelimit.Ticket, error) {
	ticket, err := s.Limiter.Resume([]byte(receipt))
	if err != nil {
		return nil, web.Errorf(http.StatusBadRequest, "receipt is not one that this service returned")
	}
	return ticket, nil
}

func claimsOf(t *ratelimit.Ticket) []ratelimit.Claim {
	return slices.Concat(t.Request.Claims, t.Request.Shadow)
}

// keepCost stands for a cost that a settlement does not give.
const keepCost = -1

func (s *server) settle(w http.ResponseWriter, r *http.Request) error {
	var req struct {
		Receipt string `json:"receipt"`
		prices  `json:",inline"`
		Reset   []string `json:"reset"`
	}
	if err := web.Read(w, r, &req); err != nil {
		return err
	}
	p := s.Policy()
	costs, err := req.read(p.Costs, keepCost)
	if err != nil {
		return err
	}
	for _, name := range req.Reset {
		if rule := p.Rule(name); rule == nil {
			return web.Errorf(http.StatusBadRequest, "reset: the policy has no limit named %.200q", name)
		} else if rule.Limit.Algorithm() == ratelimit.Concurrency {
			return web.Errorf(http.StatusBadRequest, "reset: the other slots of %q belong to their holders", name)
		}
	}
	ticket, err := s.resume(req.Receipt)
	if err != nil {
		return err
	}
	var actual, reset []ratelimit.Claim
	for _, c := range claimsOf(ticket) {
		rule := p.Rule(c.Limit().Name())
		if rule != nil && costs.Of(rule) != keepCost {
			actual = append(actual, c.N(costs.Of(rule)))
		}
		if slices.Contains(req.Reset, c.Limit().Name()) {
			reset = append(reset, c)
		}
	}
	return answerEnding(w, ticket, ticket.SettleAndReset(r.Context(), actual, reset))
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
	ticket, err := s.resume(req.Receipt)
	if err != nil {
		return err
	}
	var kept []ratelimit.Claim
	for _, c := range claimsOf(ticket) {
		rule := s.Policy().Rule(c.Limit().Name())
		if rule != nil && rule.Cost != "" && req.Cost != nil {
			return web.Errorf(http.StatusBadRequest, "%q is charged the cost %q, so one amount cannot be refunded under every limit; use /v1/settle", c.Limit().Name(), rule.Cost)
		}
		if rule != nil {
			kept = append(kept, c.N(max(c.Cost()-cost, 0)))
		}
	}
	if err = ticket.Settle(r.Context(), kept...); err == nil && ticket.Repeat {
		return web.Errorf(http.StatusConflict, "this receipt has been refunded already, or held only slots that have lapsed")
	}
	return answerEnding(w, ticket, err)
}

func answerEnding(w http.ResponseWriter, t *ratelimit.Ticket, err error) error {
	if errors.Is(err, ratelimit.ErrInvalid) {
		return web.Errorf(http.StatusGone, "%v", err)
	} else if err != nil {
		return err
	}
	outcome := ratelimit.Strictest(t.Decisions)
	outcome.Allowed = true
	a := newAnswer(&outcome, t)
	if a.Repeat = t.Repeat; t.Repeat { // nothing was read
		a.Remaining, a.ResetAfter, a.Limits = nil, 0, nil
	}
	web.Write(w, http.StatusOK, a)
	return nil
}

func (s *server) renew(w http.ResponseWriter, r *http.Request) error {
	var req struct {
		Receipt string `json:"receipt"`
	}
	if err := web.Read(w, r, &req); err != nil {
		return err
	}
	ticket, err := s.resume(req.Receipt)
	if err != nil {
		return err
	}
	if ticket.HoldsSlots() { // or else there is nothing to lose, as under an override that is unlimited
		err = ticket.Renew(r.Context())
	}
	if errors.Is(err, ratelimit.ErrLost) {
		return web.Errorf(http.StatusGone, "the slots are lost: they were not renewed in time, or have been settled or reset")
	} else if err != nil {
		return err
	}
	web.Write(w, http.StatusOK, map[string]bool{"renewed": true})
	return nil
}
