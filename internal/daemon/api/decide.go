package api

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/daemon/policy"
	"github.com/ratelimit/ratelimit/internal/daemon/web"
	"github.com/ratelimit/ratelimit/internal/gate"
	"github.com/ratelimit/ratelimit/internal/headers"
)

const (
	maxAttributes = 64
	maxName       = 256
	maxValue      = 8 << 10
)

type request struct {
	Attributes map[string]string `json:"attributes"`
	Cost       *int64            `json:"cost"`
	MaxWait    string            `json:"max_wait"`
}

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
	Remaining  int64  `json:"remaining"`
	RetryAfter int64  `json:"retry_after_ms"`
	ResetAfter int64  `json:"reset_after_ms"`
}

// FiguresOf describes an entry that has its decision.
func FiguresOf(e *gate.Entry) Figures {
	d, l := &e.Decision, e.Decision.Limit
	return Figures{l.Name(), d.Allowed, e.Shadow, l.Count(), millis(l.Period()), d.Remaining, millis(d.RetryAfter), millis(d.ResetAfter)}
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
		cost, err := readCost(req.Cost, 1)
		if err != nil {
			return err
		}
		maxWait, err := req.maxWait(verb)
		if err != nil {
			return err
		}

		entries := s.Policy().Claims(make([]gate.Entry, 0, 2), attributes, cost)
		var d ratelimit.Decision
		switch verb {
		case ratelimit.VerbAllow:
			d, err = gate.Book(r.Context(), s.Limiter, entries, maxWait, maxWait)
		case ratelimit.VerbCharge: // the usage has happened, whether or not the caller stays
			d, err = gate.Apply(context.WithoutCancel(r.Context()), s.Limiter, verb, entries)
		default:
			d, err = gate.Apply(r.Context(), s.Limiter, verb, entries)
		}
		if err != nil {
			return err
		}
		// A charge was recorded all the same, so it must not look like something to retry.
		if d.Unavailable && verb != ratelimit.VerbCharge {
			return web.Errorf(http.StatusServiceUnavailable, headers.Unavailable)
		}
		headers.Set(w.Header(), &d)
		a := newAnswer(&d, entries)
		if d.Allowed || verb == ratelimit.VerbCharge {
			a.Receipt = s.newReceipt(entries)
		}
		web.Write(w, cmp.Or(a.Code, http.StatusOK), a)
		return nil
	}
}

func newAnswer(d *ratelimit.Decision, entries []gate.Entry) *answer {
	a := &answer{
		Allowed: d.Allowed, Never: d.Never, Degraded: d.Degraded,
		RetryAfter: millis(d.RetryAfter), ResetAfter: millis(d.ResetAfter), Delay: millis(d.Delay),
	}
	if d.Limit != nil {
		a.Remaining = new(d.Remaining)
	}
	if !d.Allowed {
		a.Code, a.Message = http.StatusTooManyRequests, headers.Denied
	}
	for i := range entries {
		if entries[i].Decision.Limit != nil {
			a.Limits = append(a.Limits, FiguresOf(&entries[i]))
		}
	}
	return a
}

// ReadAttributes checks the attributes of a request, and spells them for the policy.
func ReadAttributes(given map[string]string) (policy.Attributes, error) {
	if len(given) > maxAttributes {
		return nil, web.Errorf(http.StatusBadRequest, "there are %d attributes, and at most %d are allowed", len(given), maxAttributes)
	}
	attributes := make(policy.Attributes, len(given))
	for name, value := range given {
		switch {
		case len(name) > maxName:
			return nil, web.Errorf(http.StatusBadRequest, "an attribute's name is longer than %d bytes", maxName)
		case len(value) > maxValue:
			return nil, web.Errorf(http.StatusBadRequest, "attribute %q is longer than %d bytes", name, maxValue)
		}
		if _, twice := attributes[strings.ToLower(name)]; twice {
			return nil, web.Errorf(http.StatusBadRequest, "attribute %q is given twice, in different letter case", name)
		}
		attributes.Set(name, value)
	}
	return attributes, nil
}

func readCost(cost *int64, otherwise int64) (int64, error) {
	switch {
	case cost == nil:
		return otherwise, nil
	case *cost < 0:
		return 0, web.Errorf(http.StatusBadRequest, "cost must not be negative")
	}
	return *cost, nil
}

func (r *request) maxWait(verb ratelimit.Verb) (time.Duration, error) {
	wait, err := time.ParseDuration(cmp.Or(r.MaxWait, "0"))
	switch {
	case err != nil || wait < 0:
		return 0, web.Errorf(http.StatusBadRequest, `max_wait must be a duration such as "250ms" or "2s"`)
	case wait > 0 && verb != ratelimit.VerbAllow:
		return 0, web.Errorf(http.StatusBadRequest, "max_wait applies only to /v1/allow")
	}
	return wait, nil
}
