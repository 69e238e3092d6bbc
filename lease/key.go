package lease

import (
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
)

const (
	// hotCalls is how many calls within MaxAge make a key worth leasing for.
	hotCalls = 4
	// Units that one instance sits on can deny a call at another. So the last 1/reserve of the
	// capacity is never leased, and a lease takes at most 1/caution of what remains above that.
	reserve, caution = 4, 16
	// A lease is also no more than the limit frees in MaxAge, or else 1/trifle of its capacity.
	trifle = 1000
)

// key is what this instance knows of one state. Its table's lock guards it.
type key struct {
	limit     *ratelimit.Limit
	remaining int64 // in the shared store, when last heard

	current, next *grant // either may be nil; next may be on its way
	newest        *grant // the last to be sent for

	demand, lastDemand demand // in this span of MaxAge, and the one before
	spanEnd            time.Duration

	denied *denial
}

type demand struct{ calls, units int64 }

type denial struct {
	decision    answer
	cost        int64
	sent, until time.Duration
}

// isFor reports whether what k holds was learnt under the same numbers as l's.
func (k *key) isFor(l *ratelimit.Limit) bool {
	return k.limit == l || k.limit != nil && k.limit.Count() == l.Count() && k.limit.Capacity() == l.Capacity()
}

// spend takes c's cost from a lease.
func (k *key) spend(c ratelimit.Claim, now time.Duration, d *answer) bool {
	if k.current != nil && k.current.spend(c, now, d) {
		return true
	}
	if k.next == nil || k.next.pending() {
		return false
	}
	k.current.release()
	k.current, k.next = k.next, nil
	k.remaining = k.current.decision.Remaining
	return k.current.spend(c, now, d)
}

// letGo releases k's leases. If any has been out since some time, it returns the newest, and forgets a denial that they may have caused.
func (k *key) letGo(since time.Duration) (newest *grant) {
	k.current.release()
	k.next.release()
	k.current, k.next = nil, nil
	if !k.newest.wasOut(since) {
		return nil
	}
	k.denied = nil
	return k.newest
}

// deny repeats a recent denial of the same cost or less.
func (k *key) deny(c ratelimit.Claim, now time.Duration, d *answer) bool {
	last := k.denied
	if last == nil || now >= last.until || now < last.sent || c.Cost() < last.cost {
		return false
	}
	*d = last.decision
	age := (now - last.sent).Truncate(time.Microsecond)
	d.retry, d.more, d.reset = d.retry-age, max(d.more-age, 0), max(d.reset-age, 0)
	return true
}

// observe takes in the shared store's decision on one claim of op.
func (k *key) observe(op *ratelimit.Op, claim int, sent, maxAge time.Duration) {
	c, d := op.Claims[claim], &op.Decisions[claim]
	if op.Verb == ratelimit.VerbReset || !k.isFor(c.Limit()) {
		for _, g := range []*grant{k.current, k.next} {
			if g != nil && op.Verb == ratelimit.VerbReset {
				g.left.Store(0) // a refund now would come out of later usage
			}
			g.release()
		}
		*k = key{limit: c.Limit()}
	}
	k.remaining = d.Remaining
	switch {
	case !op.Verb.Decides():
		k.denied = nil // room may have been made
	case op.Verb != ratelimit.VerbAllow || booksAhead(op) && !d.Allowed:
	case d.Allowed:
		k.denied = nil
		k.count(c.Cost(), sent, maxAge)
	case !d.Degraded: // a fallback answers from memory already
		said := answer{at: d.Receipt.At, usage: algo.Level{Units: d.Used}, retry: d.RetryAfter, more: d.MoreAfter, reset: d.ResetAfter}
		k.denied = &denial{decision: said, cost: c.Cost(), sent: sent, until: sent + min(d.RetryAfter, maxAge)}
	}
}

// count adds an admitted call to the demand.
func (k *key) count(cost int64, now, maxAge time.Duration) {
	if now >= k.spanEnd {
		if k.lastDemand = k.demand; now >= k.spanEnd+maxAge {
			k.lastDemand = demand{}
		}
		k.demand, k.spanEnd = demand{}, now+maxAge
	}
	k.demand = demand{k.demand.calls + 1, min(k.demand.units+cost, ratelimit.MaxUsage)}
}

// leasable returns how far what remains of l is above its reserve.
func leasable(l *ratelimit.Limit, remaining int64) int64 { return remaining - l.Capacity()/reserve }

// wanted returns the size of the lease to ask for now, or 0.
func (k *key) wanted(cost int64, now, maxAge time.Duration) int64 {
	if k.next != nil || k.current != nil && !k.current.runningOut(now, maxAge) {
		return 0
	}
	capacity, freed := k.limit.Capacity(), int64(algo.Rate(k.limit)*float64(maxAge.Microseconds()))
	affordable := min(leasable(k.limit, k.remaining)/caution, max(freed, capacity/trifle))
	size := min(max(k.demand.units, k.lastDemand.units), affordable)
	if max(k.demand.calls, k.lastDemand.calls) < hotCalls || size < 2*cost {
		return 0
	}
	return size - size%cost
}
