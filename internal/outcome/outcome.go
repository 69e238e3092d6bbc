// Package outcome names what became of a claim, in the words that metrics and spans share.
package outcome

import (
	"context"

	"github.com/ratelimit/ratelimit"
)

// StoreSeconds are the bounds of a histogram of the time that a store takes.
var StoreSeconds = []float64{1e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 1}

// Outcome is what became of a claim.
type Outcome int

// Total is how many outcomes there are.
const (
	Allowed Outcome = iota
	Denied
	Banned        // denied, and a ban began or was in force
	DeniedByOther // it fit, but another claim of its request did not
	ShadowDenied
	Unavailable
	Failed
	Total
)

func (o Outcome) String() string {
	return [Total]string{"allowed", "denied", "banned", "denied_by_other", "shadow_denied", "unavailable", "error"}[o]
}

// Of returns the outcome of an enforced claim's decision, or of a whole request's.
func Of(d *ratelimit.Decision) Outcome {
	switch {
	case d.Unavailable:
		return Unavailable
	case d.BannedFor > 0:
		return Banned
	case !d.Allowed:
		return Denied
	}
	return Allowed
}

// OfShadow returns the outcome of a shadow claim's decision.
func OfShadow(d *ratelimit.Decision) Outcome {
	switch {
	case d.Limit == nil:
		return Failed
	case d.Unavailable:
		return Unavailable
	case !d.Allowed:
		return ShadowDenied
	}
	return Allowed
}

// Count calls count for each claim of what a [ratelimit.Observer] is told. A peek does not count, nor does a request whose caller left.
func Count(ctx context.Context, t *ratelimit.Ticket, err error, count func(c ratelimit.Claim, o Outcome, degraded bool)) {
	if callerLeft := err != nil && ctx.Err() != nil; callerLeft || t.Request.Verb == ratelimit.VerbPeek {
		return
	}
	for i, c := range t.Request.Claims {
		switch d := &t.Decisions[i]; {
		case err != nil:
			count(c, Failed, false)
		case d.Allowed && !t.Allowed:
			count(c, DeniedByOther, d.Degraded)
		default:
			count(c, Of(d), d.Degraded)
		}
	}
	for i, c := range t.Request.Shadow {
		count(c, OfShadow(&t.Shadow[i]), t.Shadow[i].Degraded)
	}
}
