package fallback

import (
	"math"
	"slices"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
)

const (
	// exactGrants is how many grants a log keeps apart. Past that, one joins the last if they
	// are within 1/exactGrants of the Period.
	exactGrants = 128
	// maxReturns bounds the refunds and credits that wait on one key. Past it, the charge stays.
	maxReturns = 1024
	// savedCalls is how many calls a token bucket's share may save up. It matters only where a share is smaller.
	savedCalls = 3
	// crumb is less than any real amount: what floating point leaves behind.
	crumb = 1e-6
)

// status says how far the primary knows of some units.
type status int

const (
	told   status = iota // it has them, or may have; the record's reading does not show them yet
	sent                 // they are in a round trip that nobody waits for
	owed                 // admitted here, and to be written back up to the capacity
	forced               // charged here, and to be written back in full
	statuses
)

// ledger is what has happened to a key here, that the primary's last reading does not show.
type ledger struct {
	grants    []grant         // that still count, oldest first
	returns   []pendingReturn // that the primary is to be sent
	lost      bool            // the primary has lost the usage that is known here
	lostAgain bool            // and a raise that is on its way may not make up for it
	listed    bool            // for payment
	slotsDue  bool            // some of the record's holdings are

	scale  float64 // of the share, at the last decision
	unused float64 // of the share's rate since the ledger was opened; negative after a burst
	agedAt int64
}

// grant is units that stop counting together. A bucket has one, which drains.
type grant struct {
	until int64
	units [statuses]float64
	// refusedAt is when the capacity first had no room for what is owed, or 0.
	refusedAt int64
	// forgiven is units that never fitted. The primary must not be sent a refund of those.
	forgiven float64
}

func (g *grant) total() float64 {
	return g.units[told] + g.units[sent] + g.units[owed] + g.units[forced]
}

func (g *grant) isSpent() bool { return g.total()+g.forgiven < crumb }

// take removes up to units from the statuses given, in that order, and returns how many it found.
func (g *grant) take(units float64, from ...status) (taken float64) {
	for _, s := range from {
		part := min(units-taken, g.units[s])
		g.units[s] -= part
		taken += part
	}
	return taken
}

// pendingReturn is a refund, a credit or the ending of a ticket, and the time within which to send it.
type pendingReturn struct {
	op          ratelimit.Op
	from, until int64
}

// untilOf names the grant that holds a charge made at some time.
func untilOf(l *ratelimit.Limit, at int64) int64 {
	if l.Algorithm().IsBucket() {
		return math.MaxInt64
	}
	return algo.Of(l).Expiry(l, &ratelimit.Receipt{At: at})
}

// age drops what has stopped counting. A bucket's grants queue behind the usage that was known.
func (b *ledger) age(l *ratelimit.Limit, knownUntil, now int64) {
	rate := algo.Rate(l) / b.scale
	if l.Algorithm().IsBucket() && len(b.grants) > 0 {
		draining := max(now-max(b.agedAt, knownUntil), 0)
		b.grants[0].take(float64(draining)*rate, told, sent, owed, forced)
		b.grants[0].forgiven = max(b.grants[0].forgiven-float64(draining)*rate, 0)
	}
	b.unused += float64(max(now-b.agedAt, 0)) * rate
	b.agedAt = max(b.agedAt, now)
	b.grants = slices.DeleteFunc(b.grants, func(g grant) bool { return g.until <= now || g.isSpent() })
}

// add enters units that were granted at some time, and returns the time from which they count.
func (b *ledger) add(l *ratelimit.Limit, units float64, s status, at int64) (countsFrom int64) {
	until, n := untilOf(l, at), len(b.grants)
	b.spend(l, units)
	if n > 0 {
		last := &b.grants[n-1]
		near := n >= exactGrants && until-last.until < l.Period().Microseconds()/exactGrants
		if until <= last.until || near {
			if last.units[s] += units; until != last.until {
				return algo.Of(l).Date(l, last.until)
			}
			return at
		}
	}
	b.grants = append(b.grants, grant{until: until})
	b.grants[n].units[s] = units
	return at
}

// spend takes a call's units from the share's unused rate, of which only a little is kept.
func (b *ledger) spend(l *ratelimit.Limit, units float64) {
	saved := units
	if l.Algorithm().IsBucket() && !l.Algorithm().IsQueue() {
		saved *= savedCalls
	}
	deepest := max(float64(l.Capacity())/b.scale, units)
	b.unused = max(min(b.unused, saved)-units, -deepest)
}

// grantOf returns the grant with some name, or a blank one if that has stopped counting.
func (b *ledger) grantOf(until int64) *grant {
	for i := len(b.grants) - 1; i >= 0 && b.grants[i].until >= until; i-- {
		if b.grants[i].until == until {
			return &b.grants[i]
		}
	}
	return new(grant)
}

// resolve gives units that were sent the status that their round trip has earned them.
func (b *ledger) resolve(until int64, units float64, to status) {
	g := b.grantOf(until)
	g.units[to] += g.take(units, sent)
}

func (b *ledger) sum(of ...status) (units float64) {
	for i := range b.grants {
		for _, s := range of {
			units += b.grants[i].units[s]
		}
	}
	return units
}

// backfills returns the units of a grant that tickets' endings are yet to bring to the primary.
func (b *ledger) backfills(l *ratelimit.Limit, until int64) (units float64) {
	for i := range b.returns {
		op := &b.returns[i].op
		if c, earlier := subjectOf(op); op.Verb == ratelimit.VerbBackfill && untilOf(l, earlier.Receipt.At) == until {
			units += float64(c.Cost())
		}
	}
	return units
}

// dropTold forgets what a new reading shows.
func (b *ledger) dropTold() {
	for i := range b.grants {
		b.grants[i].units[told] = 0
	}
	b.grants = slices.DeleteFunc(b.grants, func(g grant) bool { return g.isSpent() })
}

func (b *ledger) noteLoss() { b.lost, b.lostAgain = true, true }

// isEmpty reports whether nothing that was granted here still counts.
func (b *ledger) isEmpty() bool { return b == nil || b.sum(told, sent, owed, forced) < crumb }

// isAhead reports whether the key has usage that the primary would not count if it were asked now.
func (b *ledger) isAhead() bool { return b != nil && (b.lost || b.sum(sent, owed, forced) > crumb) }

// owes reports whether there is anything to send.
func (b *ledger) owes() bool {
	return b.lost || b.slotsDue || len(b.returns) > 0 || b.sum(owed, forced) > crumb
}

func (b *ledger) postpone(r pendingReturn) {
	if len(b.returns) < maxReturns {
		b.returns = append(b.returns, r)
	}
}
