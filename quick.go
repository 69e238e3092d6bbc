package ratelimit

import (
	"context"
	"time"
)

// QuickStore is a [Store] with a shortcut for the commonest call. It pays only where a
// decision takes nanoseconds, and copying an Op and a Decision would double that.
type QuickStore interface {
	Store
	// QuickAllow is Do for a VerbAllow on one claim, with no MaxDelay. If that would
	// mean waiting, it does nothing and returns false, and the Limiter calls Do.
	QuickAllow(Claim) (QuickDecision, bool)
}

// QuickDecision is what a [Decision] holds beyond its claim, in few enough fields to be
// returned in registers. A denial with no RetryAfter is Never.
type QuickDecision struct {
	Allowed, Degraded      bool
	Remaining              int64
	RetryAfter, ResetAfter time.Duration
	At, Level, Part        int64 // as in a Receipt
}

func (l *Limiter) allow(ctx context.Context, claims []Claim, d *Decision) (err error) {
	if l.quick != nil && len(claims) == 1 && claims[0].valid() && ctx.Err() == nil {
		if q, ok := l.quick.QuickAllow(claims[0]); ok {
			q.Expand(claims[0], d)
			return nil
		}
	}
	*d, err = l.run(ctx, VerbAllow, 0, nil, claims)
	return err
}

// Expand fills in d, which is zero, with the decision on c.
func (q *QuickDecision) Expand(c Claim, d *Decision) {
	d.Allowed, d.Never, d.Degraded = q.Allowed, !q.Allowed && q.RetryAfter == 0, q.Degraded
	d.Limit, d.Remaining, d.RetryAfter, d.ResetAfter = c.limit, q.Remaining, q.RetryAfter, q.ResetAfter
	d.Receipt.Key, d.Receipt.At = c.key, q.At
	if q.Allowed && c.cost > 0 {
		d.Receipt.Cost, d.Receipt.Level, d.Receipt.Part = c.cost, q.Level, q.Part
	}
}
