package ratelimit

import (
	"context"
	"time"
)

// QuickStore is a [Store] with a shortcut for the commonest call. It pays only where a
// decision takes nanoseconds, and copying an Op and a Decision would add half as much again.
type QuickStore interface {
	Store
	// QuickAllow is Do for a VerbAllow with no MaxDelay, on one claim whose cost is from 1
	// to the capacity. It may do nothing and return false, and the Limiter then calls Do.
	QuickAllow(Claim) (QuickDecision, QuickReceipt, bool)
}

// QuickDecision is a [Decision]'s figures, in few enough fields to stay in registers.
type QuickDecision struct {
	Degraded   bool
	Remaining  int64
	RetryAfter time.Duration // 0 if, and only if, the claim was allowed
	ResetAfter time.Duration
}

// QuickReceipt is what a [Receipt] holds beyond its claim.
type QuickReceipt struct{ At, Level, Part int64 }

func (l *Limiter) allow(ctx context.Context, claims []Claim, d *Decision) (err error) {
	if l.quick != nil && len(claims) == 1 {
		if c := claims[0]; c.limit != nil && c.cost > 0 && c.cost <= c.limit.capacity && ctx.Err() == nil {
			if q, r, ok := l.quick.QuickAllow(c); ok {
				q.Expand(r, c, d)
				return nil
			}
		}
	}
	*d, err = l.run(ctx, VerbAllow, 0, nil, claims)
	return err
}

// Expand fills in d, which is zero, with the decision on c.
func (q QuickDecision) Expand(r QuickReceipt, c Claim, d *Decision) {
	d.Degraded, d.Limit, d.Remaining, d.RetryAfter, d.ResetAfter = q.Degraded, c.limit, q.Remaining, q.RetryAfter, q.ResetAfter
	d.Receipt.Key, d.Receipt.At = c.key, r.At
	if q.RetryAfter == 0 {
		d.Allowed, d.Receipt.Cost, d.Receipt.Level, d.Receipt.Part = true, c.cost, r.Level, r.Part
	}
}
