package fallback

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/split"
)

// sighting is the primary's decision on one claim.
type sighting struct {
	verb     ratelimit.Verb
	claim    ratelimit.Claim
	decision *ratelimit.Decision
	// awaited says that its caller was still waiting, so that it is in flight and not in the ledger.
	awaited bool
	// late says that it is the answer to a call whose caller was released, from a primary that is not in an outage.
	late bool
	// trusted says that the primary is known not to have lost the key.
	trusted bool
}

// answered takes in an answer that came in time. If the primary turns out to have
// lost usage that it should have counted, the answer is decided again, here.
func (s *Store) answered(ctx context.Context, op *ratelimit.Op, claims []ratelimit.Claim) {
	lost := false
	for i, c := range claims {
		if op.Verb.Decides() && beginsBan(c, &op.Decisions[i]) {
			s.confirmBan(ctx, c, &op.Decisions[i])
		}
		seen := sighting{verb: op.Verb, claim: c, decision: &op.Decisions[i], awaited: true}
		if heardAt, contradicts := s.observe(seen); contradicts {
			lost = s.investigate(ctx, seen, heardAt, false) || lost
		}
	}
	if lost && op.Verb.Decides() {
		there := split.Copy(op)
		s.standIn(op, true)
		s.reconcile(op, &there, true)
	}
}

// observe moves a record on to a sighting. If that contradicts the record, it reports so instead, and what the record dated from.
func (s *Store) observe(seen sighting) (heardAt int64, contradicts bool) {
	c, d := seen.claim, seen.decision
	if isBlock(c) {
		return 0, false
	}
	var votes *votes
	if roll := s.census.note(c.Limit().Name()); roll != nil {
		votes = &roll.votes
	}
	next := algo.ReadingOf(d)
	if next.Wrote = next.Wrote || !seen.verb.Decides(); seen.verb.TakesBack() || seen.verb == ratelimit.VerbCredit {
		next.Cost = -c.Cost()
	} else if algo.IsBan(c) {
		next.Cost = 0
	}

	h := s.lock(c)
	defer h.unlock()
	if seen.awaited {
		h.land(seen.verb, c)
	}
	if h.known.At == 0 {
		s.shards.of(c) // so that the shard has a marker
	}
	switch {
	case algo.IsForSlots(c):
		instances, _ := s.census.fleetOf(c.Limit().Name())
		h.observeSlots(seen, votes, instances)
	case seen.verb == ratelimit.VerbReset:
		h.known, h.ledger = next, nil
	case h.isLost() || s.shards.stateOf(c) != up:
		// The reading lacks what is yet to be paid, so what was known stands.
		if seen.awaited && next.Cost > 0 {
			h.open(s.clock.now()).add(c.Limit(), float64(next.Cost), told, next.At)
		}
	case h.isStale(seen.verb, next):
		h.traffic.addLate(next.Cost)
		h.tidy()
	case seen.verb.Decides() && !seen.trusted && h.contradicts(next):
		return h.heardAt(), true
	default:
		if h.ledger != nil {
			h.open(s.clock.now()) // grants have been draining behind the old reading
		}
		h.moveOn(seen, next, votes)
		if h.tidy(); h.ledger.isEmpty() {
			h.rank(d)
		}
	}
	return 0, false
}

// moveOn makes next the record's reading, and learns from the difference.
func (r *record) moveOn(seen sighting, next algo.Reading, votes *votes) {
	if seen.verb.Decides() {
		r.traffic.noteCost(seen.claim.Cost())
	}
	least, most := algo.Of(r.limit).Between(r.limit, r.known, next)
	r.ages.add(r.limit, r.known, next, min(most+float64(max(next.Cost, 0)), float64(next.Used)))
	// What this instance wrote back would pass for another's traffic.
	wroteBack := seen.verb == ratelimit.VerbRaise || r.ledger != nil && r.ledger.sum(told) > float64(max(next.Cost, 0))+crumb
	if !wroteBack {
		r.traffic.add(r.limit, r.known, next, least, most, r.unheard(), votes)
	}
	r.known = next
}

// unheard returns this instance's units that the primary may have counted, and not yet answered for.
func (r *record) unheard() int64 {
	if r.ledger == nil {
		return r.flight
	}
	return r.flight + algo.Ceil(r.ledger.sum(sent))
}

// tidy drops from the ledger what the record's reading shows.
func (r *record) tidy() {
	if book := r.ledger; book != nil {
		if book.dropTold(); len(book.grants) == 0 && !book.owes() && !book.listed {
			r.ledger = nil
		}
	}
}

// investigate asks the marker why a sighting lacks usage that was known at heardAt, and reports whether the primary
// had lost it. The payer may have restored it since. If the probe gets no answer, the record is left as it is, for a later one to judge.
func (s *Store) investigate(ctx context.Context, seen sighting, heardAt int64, patient bool) (lost bool) {
	c, at := seen.claim, seen.decision.Receipt.At
	sh := s.shards.of(c)
	if late := s.probe(ctx, sh, at); late != nil && patient {
		<-late
	}
	health := sh.health()
	h := s.lock(c)
	if lost = heardAt < health.emptiedAt || h.isLost(); lost {
		h.open(s.clock.now()).noteLoss()
		s.listIfOwing(h, c)
	}
	h.unlock()
	if !lost && health.markedAt >= at {
		seen.awaited, seen.trusted = false, true
		s.observe(seen)
	}
	return lost
}

// reconcileLater squares what op's caller was told with the primary's answer, when that comes.
// With no answer on its way, the primary is taken to have charged what was granted here.
func (s *Store) reconcileLater(op *ratelimit.Op, pending *ratelimit.Pending) {
	if pending == nil {
		s.reconcile(op, &ratelimit.Op{Err: ratelimit.ErrUnavailable}, false)
		return
	}
	here := split.Copy(op)
	here.Claims = slices.Clone(op.Claims)
	s.work(func() {
		released := time.Now()
		there := pending.Await()
		heldUp := errors.Is(pending, ratelimit.ErrUnavailable) || time.Since(released) > briefly
		if s.reconcile(&here, &there, false); there.Err != nil {
			return
		}
		for i, c := range here.Claims {
			sh := s.shards.of(c)
			sh.answered(false)
			seen := sighting{verb: here.Verb, claim: c, decision: &there.Decisions[i], late: sh.state.Load() == up}
			if inDoubt := algo.IsBan(c) && heldUp && s.doubtBan(c, &here.Decisions[i], seen.decision); inDoubt {
				continue
			}
			if heardAt, contradicts := s.observe(seen); contradicts {
				s.investigate(s.running, seen, heardAt, true)
			}
		}
		// On a slow link the payer is always mid-payment, and until this goes, others are denied the units.
		// It takes a round trip, so the whole answer is taken in first.
		for _, c := range here.Claims {
			if sh := s.shards.of(c); sh.state.Load() == up && !isBlock(c) {
				s.send(s.running, sh, s.collect(nil, c))
			}
		}
	})
}

// reconcile makes the primary end with what the caller was granted here. What it charged
// besides is refunded, and what it did not charge is owed. emptied says that it had lost the usage.
func (s *Store) reconcile(here, there *ratelimit.Op, emptied bool) {
	if here.Verb == ratelimit.VerbPeek || !here.Verb.Decides() && !here.Verb.Revisits() {
		return
	}
	unpaid := forced
	if here.Verb == ratelimit.VerbAllow {
		unpaid = owed
	}
	went := split.Passed(here) || here.Verb != ratelimit.VerbAllow
	for i, c := range here.Claims {
		charged := there.Err == nil && there.Decisions[i].Receipt.Cost > 0
		unknown := there.Err != nil && !errors.Is(there.Err, ratelimit.ErrNotRun)
		if algo.IsForSlots(c) && !isBlock(c) {
			s.reconcileSlots(c, here.Decisions[i].Receipt.Holder, went, charged, charged || unknown)
		}
		if isBlock(c) || algo.IsForSlots(c) || algo.IsBan(c) {
			continue
		}
		var granted ratelimit.Receipt
		if here.Err == nil {
			granted = here.Decisions[i].Receipt
		}
		l, until := c.Limit(), untilOf(c.Limit(), granted.At)
		// A charge from another window, or another instant of a log, is not the one that the caller's receipt names.
		misdated := charged && granted.Cost > 0 && untilOf(l, there.Decisions[i].Receipt.At) != until

		h := s.lock(c)
		book, fate := h.open(s.clock.now()), unpaid
		if charged && !misdated || unknown {
			fate = told
		}
		book.resolve(until, float64(granted.Cost), fate)
		if charged && (!went || misdated) {
			verb := ratelimit.VerbRefund
			if booked := l.Algorithm().IsQueue() || there.Decisions[i].Delay > 0; booked && here.Err != nil { // the caller left, and others may be booked behind
				verb = ratelimit.VerbCancel
			}
			book.postpone(refundOf(verb, c, there.Decisions[i], 0))
			if emptied { // raising that came before this refund would fall short
				book.noteLoss()
			}
		}
		s.listIfOwing(h, c)
		h.unlock()
	}
}
