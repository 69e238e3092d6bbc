package ratelimit

import (
	"context"
	"fmt"
	"math"
	"time"
)

// Wait blocks until the claims are charged and the caller may go, which a nil error means.
//
// On one bucket it books a place and sleeps, so callers across the fleet go first come,
// first served. Otherwise it sleeps for RetryAfter and tries again. It fails at once,
// uncharged, with [ErrLimited] if ctx's deadline cannot be met or a leaky bucket's
// queue is full, and with [ErrTooLarge] if the cost exceeds the capacity. If ctx ends
// while it sleeps, the place goes back unless somebody has booked behind it.
func (l *Limiter) Wait(ctx context.Context, claims ...Claim) (Decision, error) {
	for {
		d, err := l.Reserve(ctx, timeLeft(ctx), claims...)
		switch {
		case err != nil:
			return d, err
		case d.Allowed:
			if err := sleep(ctx, d.Delay); err != nil {
				// If this fails too, the place stays booked, which is the safe side.
				_, _ = l.run(context.WithoutCancel(ctx), VerbCancel, 0, &d, claims)
				return Decision{Limit: d.Limit, Degraded: d.Degraded}, err
			}
			return d, nil
		case d.Never, d.Unavailable, namesOneBucket(claims) && !awaitsSharedStore(&d), d.RetryAfter > timeLeft(ctx):
			return d, d.Err()
		}
		if err := sleep(ctx, d.RetryAfter); err != nil {
			return d, err
		}
	}
}

// Err returns nil if d allows, and otherwise the denial as an error that wraps
// [ErrTooLarge], [ErrUnavailable] or [ErrLimited].
func (d Decision) Err() error {
	switch {
	case d.Allowed:
		return nil
	case d.Never:
		return fmt.Errorf("%w: %v", ErrTooLarge, d.Limit)
	case d.Unavailable:
		return fmt.Errorf("%w: the fallback denies everything", ErrUnavailable)
	}
	return fmt.Errorf("%w: %v, retry after %v", ErrLimited, d.Limit, d.RetryAfter)
}

// awaitsSharedStore reports whether d may have denied a cost that only a fallback's share is too small for.
func awaitsSharedStore(d *Decision) bool { return d.Degraded && !d.Limit.Algorithm().IsQueue() }

func namesOneBucket(claims []Claim) bool {
	for _, c := range claims {
		if !c.sameState(claims[0]) {
			return false
		}
	}
	return claims[0].limit.Algorithm().IsBucket()
}

func timeLeft(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return time.Until(deadline)
	}
	return math.MaxInt64
}

func sleep(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return nil
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
