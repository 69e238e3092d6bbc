package ratelimit

import (
	"fmt"
	"time"
)

// Decision is the answer to a call. Its figures are those of the strictest claim:
// denied first, then the longest wait, then the fewest remaining. The zero value denies.
type Decision struct {
	// Allowed means go: now, or after Delay.
	Allowed bool
	// Never means denied, and waiting cannot help: the cost exceeds the capacity.
	Never bool
	// Degraded means that a fallback answered in place of the shared store.
	Degraded bool
	// Unavailable means denied by a fallback that fails closed, or whose store is too busy; not by the quota.
	Unavailable bool

	// Limit is the strictest claim's limit.
	Limit *Limit
	// Used is the usage after the call, rounded up. Charges and loans can take it past the capacity.
	Used int64
	// Remaining is the capacity less the usage after the call, rounded down, never negative.
	Remaining int64
	// RetryAfter is the time until the same call passes, given no other traffic.
	// It is 0 when the call was allowed or can never be. For slots, which may be freed at any moment, it is at most 1 s.
	RetryAfter time.Duration
	// MoreAfter is the time until Remaining rises, or 0 if there is no usage.
	MoreAfter time.Duration
	// ResetAfter is the time until the usage is 0.
	ResetAfter time.Duration
	// Delay is how far ahead a place was booked, or how long Wait slept.
	Delay time.Duration
	// BannedFor is the time until the key's ban ends, or 0. RetryAfter is at least that.
	BannedFor time.Duration

	// Receipt is what a store needs to refund the claim. Callers need not read it.
	Receipt Receipt
	// Trace lets a fallback tell, from two decisions of [Store.Do], what others charged
	// between them. docs/architecture.md says what it holds for each algorithm. In a degraded
	// decision, it says which fallback made the charge.
	Trace int64

	each *claimDecision // the other claims of a call with several
}

// Receipt records a charge.
type Receipt struct {
	// Key is the claim's key.
	Key string
	// Cost is the units charged: 0 after a denial or a peek. After a verb that revisits slots, it is those that the holder had.
	Cost int64
	// At is the store's clock at the decision, in microseconds since the Unix epoch.
	// A limit with a Count of 0 reads no clock, and leaves it 0.
	At int64
	// Level and Part are a bucket's level just after the charge: whole units, and
	// parts of a unit, of which there are as many as the Period has microseconds.
	Level, Part int64
	// Holder tells one call's slots from another's.
	Holder int64
}

// claimDecision is one claim's share of a decision. A list of them, unlike a
// slice, leaves Decision comparable.
type claimDecision struct {
	limit    *Limit
	receipt  Receipt
	degraded bool
	trace    int64
	next     *claimDecision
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
		return fmt.Errorf("%w: it is too busy, or the fallback denies everything", ErrUnavailable)
	}
	if d.BannedFor > 0 {
		return fmt.Errorf("%w: banned by %v, retry after %v", ErrLimited, d.Limit, d.RetryAfter)
	}
	return fmt.Errorf("%w: %v, retry after %v", ErrLimited, d.Limit, d.RetryAfter)
}

// Strictest sums up the decisions of one [Op], or of several that guard the same request.
// It is Degraded if any of them is. Given none, it denies.
func Strictest(decisions []Decision) Decision {
	if len(decisions) == 0 {
		return Decision{}
	}
	strictest, degraded := &decisions[0], false
	for i := range decisions {
		d := &decisions[i]
		degraded = degraded || d.Degraded
		if d.stricterThan(strictest) {
			strictest = d
		}
	}
	d := *strictest
	d.Degraded = degraded
	return d
}

func (d *Decision) stricterThan(other *Decision) bool {
	switch {
	case d.Allowed != other.Allowed:
		return !d.Allowed
	case d.Never != other.Never:
		return d.Never
	case d.RetryAfter+d.Delay != other.RetryAfter+other.Delay:
		return d.RetryAfter+d.Delay > other.RetryAfter+other.Delay
	}
	return d.Remaining < other.Remaining
}

// chargeFor returns the part of d that charged c's state.
func (d *Decision) chargeFor(c Claim) (Decision, bool) {
	own := claimDecision{limit: d.Limit, receipt: d.Receipt, degraded: d.Degraded, trace: d.Trace}
	for part := d.each; part != nil; part = part.next {
		if part.charged(c) {
			return part.decision(), true
		}
	}
	return own.decision(), own.charged(c)
}

// holdsChargeOf reports whether a summary says all that Refund needs of one claim's decision.
func (d *Decision) holdsChargeOf(one *Decision) bool {
	return d.Limit == one.Limit && d.Receipt.Key == one.Receipt.Key && d.Degraded == one.Degraded
}

func (p *claimDecision) charged(c Claim) bool {
	return p.receipt.Cost > 0 && p.limit != nil && c.sameState(Claim{limit: p.limit, key: p.receipt.Key})
}

func (p *claimDecision) decision() Decision {
	return Decision{Limit: p.limit, Receipt: p.receipt, Degraded: p.degraded, Trace: p.trace}
}
