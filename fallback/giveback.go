package fallback

import (
	"errors"
	"fmt"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/table"
)

const (
	// settling is how many microseconds a grant that was sent is given to get its answer.
	settling = int64(time.Second / time.Microsecond)
	// creditLife is how long a credit waits for the primary. Later, it would come out of newer usage.
	creditLife = 2 * settling
)

// returned is the claim of a refund on one claim, at the cost that it can give back.
func returned(op *ratelimit.Op) ratelimit.Claim {
	c := op.Claims[0]
	return c.N(max(min(c.Cost(), op.Decisions[0].Receipt.Cost), 0))
}

// granted reports whether d's charge was made here.
func (s *Store) granted(d *ratelimit.Decision) bool { return d.Degraded && d.Trace == s.id }

// takeBack refunds one claim from the ledger, if its charge is still there. What the
// primary holds it leaves in op, or postpones. It reports whether op is answered.
func (s *Store) takeBack(op *ratelimit.Op, state int32) (answered bool) {
	c, earlier := returned(op), &op.Decisions[0]
	if state != down && (!s.granted(earlier) || isBlock(c)) {
		return false
	}
	if isBlock(c) {
		acknowledge(op)
		return true
	}
	h := s.lock(c)
	defer h.unlock()
	now, left, from := s.clock.now(), c.Cost(), int64(0)
	book := h.open(now)
	if s.granted(earlier) {
		left = h.refundGrant(op.Verb, c, &earlier.Receipt, now)
		if book.sum(sent) > crumb {
			from = now + settling
		}
	}
	if earlier.Receipt.Cost = left; left > 0 && from == 0 && state != down {
		return false
	}
	if left > 0 {
		s.postpone(h, refundOf(op.Verb, c, *earlier, from))
	}
	acknowledge(op)
	return true
}

// refundGrant takes back units that were granted here, and returns those that the primary has been sent.
func (r *record) refundGrant(verb ratelimit.Verb, c ratelimit.Claim, receipt *ratelimit.Receipt, now int64) (left int64) {
	l, book := c.Limit(), r.ledger
	g, units := book.grantOf(untilOf(l, receipt.At)), float64(c.Cost())
	if l.Algorithm().IsBucket() {
		mark := float64(max(algo.Of(l).Expiry(l, receipt)-now, 0)) * algo.Rate(l)
		level := algo.Of(l).Left(l, r.known, now) + g.total()*book.scale
		if verb == ratelimit.VerbCancel && level > mark+book.scale/2 {
			return 0 // somebody has booked behind it
		}
		if unsent := g.units[owed] + g.units[forced]; unsent > crumb && mark < units*book.scale {
			units = mark / book.scale // the rest has drained
		}
	}
	units -= g.take(units, owed, forced)
	g.take(units, told)
	forgiven := min(units, g.forgiven)
	g.forgiven -= forgiven
	return int64(units - forgiven + 0.5)
}

// refundOf is a refund to send, no earlier than from, for as long as the charge counts.
func refundOf(verb ratelimit.Verb, c ratelimit.Claim, charge ratelimit.Decision, from int64) pendingReturn {
	c = table.Keep(c)
	charge.Receipt.Key = c.Key()
	return pendingReturn{op: newOp(verb, c, charge), from: from, until: algo.Of(c.Limit()).Expiry(c.Limit(), &charge.Receipt)}
}

// postpone keeps a refund or a credit for the primary. A refund takes effect here at once.
func (s *Store) postpone(h held, r pendingReturn) {
	c, earlier := subjectOf(&r.op)
	now := s.clock.now()
	if h.open(now).postpone(r); h.known.At == 0 && len(h.ledger.grants) == 0 { // nothing else keeps the record
		h.shard.RankBy(h.position, c.Limit(), 0, now, r.until-now)
	}
	if charge := &earlier.Receipt; r.op.Verb == ratelimit.VerbRefund && charge.At <= h.known.At && now < r.until {
		units := min(c.Cost(), charge.Cost)
		if c.Limit().Algorithm().IsBucket() { // the rest has drained
			units = min(units, int64(float64(r.until-now)*algo.Rate(c.Limit())+0.5))
		}
		h.lower(units, now)
	}
	s.listIfOwing(h, c)
}

// takeBackLater sees to a refund that the primary failed. One that may have arrived is never sent again.
func (s *Store) takeBackLater(op *ratelimit.Op, pending *ratelimit.Pending, mayHaveRun bool) {
	c := table.Keep(returned(op))
	if mayHaveRun && pending == nil || isBlock(c) {
		return
	}
	refund := refundOf(op.Verb, c, op.Decisions[0], 0)
	acknowledge(op)
	s.work(func() {
		late := ratelimit.Op{Err: ratelimit.ErrNotRun}
		if pending != nil {
			late = pending.Await()
		}
		if late.Err == nil {
			s.observe(sighting{verb: late.Verb, claim: c, decision: &late.Decisions[0]})
		} else if errors.Is(late.Err, ratelimit.ErrNotRun) {
			h := s.lock(c)
			defer h.unlock()
			s.postpone(h, refund)
		}
	})
}

// creditHere lowers the usage that is known here, oldest first. The primary is told if it answers soon.
func (s *Store) creditHere(op *ratelimit.Op, mayHaveRun bool) {
	for _, c := range op.Claims {
		if isBlock(c) {
			continue
		}
		h, now := s.lock(c), s.clock.now()
		book, l := h.open(now), c.Limit()
		known := min(algo.Ceil(algo.Of(l).Left(l, h.known, now)), c.Cost())
		h.lower(known, now)
		left, neverSent := float64(c.Cost()-known), 0.0
		for i := range book.grants {
			left -= book.grants[i].take(left, told)
			taken := book.grants[i].take(left, owed, forced)
			left, neverSent = left-taken, neverSent+taken
		}
		if rest := c.Cost() - algo.Ceil(neverSent); rest > 0 && !mayHaveRun {
			credit := newOp(ratelimit.VerbCredit, table.Keep(c).N(rest), ratelimit.Decision{})
			s.postpone(h, pendingReturn{op: credit, until: now + creditLife})
		}
		h.unlock()
	}
	acknowledge(op)
}

// refuse fails a verb that means nothing without the primary. A reset still clears this instance's share.
func (s *Store) refuse(op *ratelimit.Op) {
	if op.Err = ratelimit.ErrUnavailable; op.Verb != ratelimit.VerbReset {
		return
	}
	s.resetHere(op.Claims)
	op.Err = fmt.Errorf("%w: only this instance's share was reset", ratelimit.ErrUnavailable)
}

func (s *Store) resetHere(claims []ratelimit.Claim) {
	for _, c := range claims {
		if !isBlock(c) {
			h := s.lock(c)
			if h.known, h.slots = (algo.Reading{}), nil; h.ledger != nil {
				h.ledger.grants, h.ledger.lost, h.ledger.lostAgain = nil, false, false
			}
			h.unlock()
		}
	}
}

// acknowledge answers a verb that only adjusts, when its effect on the primary is not known yet.
func acknowledge(op *ratelimit.Op) {
	op.Err = nil
	for i, c := range op.Claims {
		op.Decisions[i] = ratelimit.Decision{Allowed: true, Degraded: true, Limit: c.Limit(), Receipt: ratelimit.Receipt{Key: c.Key()}}
	}
}
