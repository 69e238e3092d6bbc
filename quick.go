package ratelimit

import (
	"context"
	"time"
)

// quickStore is a [Store] with a shortcut for the commonest call. It pays only where a
// decision takes nanoseconds: returning a whole Decision, and not numbers in registers, adds a tenth.
type quickStore interface {
	// QuickAllow is Do for a VerbAllow with no MaxDelay, on one claim whose cost is from 1 to
	// the capacity. It returns the time, the usage afterwards in units and parts as a [Receipt]
	// has them, and a retry of 0 if the claim passed. It may do nothing and return false.
	QuickAllow(Claim) (at, units, part int64, retry, more, reset time.Duration, answered bool)
}

// findQuick looks through layers that have said that they need not see every call.
func findQuick(store Store) quickStore {
	for layer := range Layers(store) {
		if quick, ok := layer.(quickStore); ok {
			return quick
		}
		if _, ok := layer.(interface{ Transparent() }); !ok {
			break
		}
	}
	return nil
}

// quickAllow fills in d, if the shortcut applies and the store takes it.
func (l *Limiter) quickAllow(ctx context.Context, claims []Claim, d *Decision) (answered bool) {
	if l.quick == nil || len(claims) != 1 || !claims[0].couldFit() || ctx.Err() != nil {
		return false
	}
	c := &claims[0]
	at, units, part, retry, more, reset, answered := l.quick.QuickAllow(*c)
	if !answered {
		return false
	}
	d.Limit, d.RetryAfter, d.MoreAfter, d.ResetAfter = c.limit, retry, more, reset
	d.Used = units + min(part, 1)
	d.Remaining = max(c.limit.capacity-d.Used, 0)
	d.Receipt.Key, d.Receipt.At = c.key, at
	if retry == 0 {
		d.Allowed, d.Receipt.Cost, d.Receipt.Level, d.Receipt.Part = true, c.cost, units, part
	}
	return true
}

func (c *Claim) couldFit() bool {
	return c.limit != nil && c.limit.plain && c.cost > 0 && c.cost <= c.limit.capacity
}
