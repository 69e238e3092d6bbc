package fallback

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/split"
	"github.com/ratelimit/ratelimit/internal/table"
)

const (
	// instalment is about how many operations are in flight at once, so that paying does not crowd out callers.
	instalment = 256
	payEvery   = 100 * time.Millisecond
	// offerFor is how many microseconds units that do not fit the capacity are offered
	// again. Other instances' refunds may be about to make room for them.
	offerFor = settling
)

// payment is one operation that tells the primary what a ledger holds.
type payment struct {
	op ratelimit.Op
	// For units written back: their grant, how many there are, and their status before they were sent.
	until int64
	units float64
	was   status
	// For a refund, a credit or the ending of a ticket.
	source *pendingReturn
}

// listIfOwing puts a key on its shard's list, and has that paid soon.
func (s *Store) listIfOwing(h held, c ratelimit.Claim) {
	if sh := s.list(h.record, c); sh != nil && sh.state.Load() != down {
		signal(sh.payNow)
	}
}

func (s *Store) list(r *record, c ratelimit.Claim) *shard {
	if r.ledger == nil || r.ledger.listed || !r.ledger.owes() {
		return nil
	}
	r.ledger.listed = true
	return s.shards.owe(table.Keep(c))
}

// payShard pays sh whenever it can, and ends its outages.
func (s *Store) payShard(sh *shard) {
	var raisedFor int64        // the last loss that records were marked for
	var backAt, ends time.Time // of the last recovery that was paid
	for wait := payEvery; s.sleep(wait, sh.payNow); {
		h := sh.health()
		if wait = payEvery; h.state == down || h.doubted {
			continue
		}
		if h.emptiedAt != raisedFor {
			raisedFor = h.emptiedAt
			s.markLost(sh, h.emptiedAt)
		}
		switch paid := s.pay(s.running, sh); {
		case !paid:
			s.sleep(probeWhenDoubted, nil)
		case h.state == recovering:
			if !backAt.Equal(h.backAt) {
				backAt, ends = h.backAt, time.Now().Add(grace+time.Since(h.backAt))
			}
			if wait = min(time.Until(ends), payEvery); wait <= 0 {
				sh.recovered(backAt)
			}
		default:
			if sh.retireIfReplaced(); sh.health().gone {
				return
			}
			wait = probeWhenUp
			if sh.health().owed {
				wait = payEvery
			}
		}
	}
}

// markLost lists every key of sh's whose usage was last seen before the shard lost what it held.
func (s *Store) markLost(sh *shard, emptiedAt int64) {
	keys, name := 0, s.shards.nameOf(sh.marker.Key())
	for part := range s.records.Shards() {
		part.Lock()
		now := s.clock.now()
		for r := range part.All() {
			counts := (r.known.Until > now || r.ledger != nil) && r.slots == nil // holders come back as they renew
			if counts && r.heardAt() < emptiedAt && s.shards.nameOf(r.claim.Key()) == name {
				r.open(now).noteLoss()
				s.list(r, r.claim.Under(r.limit).N(1))
				keys++
			}
		}
		part.Unlock()
	}
	if keys > 0 {
		sh.logger().Warn("ratelimit: the store may have lost usage; telling it what was last seen", "keys", keys)
	}
}

// pay tells sh what is owed on the keys that are listed now. It stops at the first failure.
func (s *Store) pay(ctx context.Context, sh *shard) (paid bool) {
	sh.mu.Lock()
	keys := sh.owing
	sh.owing, sh.paying = nil, sh.paying+len(keys)
	sh.mu.Unlock()
	taken := len(keys)

	for paid = true; paid && len(keys) > 0; {
		var payments []payment
		for len(keys) > 0 && len(payments) < instalment {
			payments, keys = s.collect(payments, keys[0]), keys[1:]
		}
		paid = s.send(ctx, sh, payments) && ctx.Err() == nil
	}
	sh.mu.Lock()
	defer sh.mu.Unlock()
	sh.owing, sh.paying = append(sh.owing, keys...), sh.paying-taken
	return paid
}

// collect appends what is due on c's key: first what makes room, then what takes it.
func (s *Store) collect(payments []payment, c ratelimit.Claim) []payment {
	h := s.lock(c)
	defer h.unlock()
	now, kind, l := s.clock.now(), algo.Of(c.Limit()), c.Limit()
	book := h.open(now)
	asOf := func(verb ratelimit.Verb, units float64, until int64) ratelimit.Op {
		return newOp(verb, c.N(algo.Ceil(units)), ratelimit.Decision{Receipt: ratelimit.Receipt{At: kind.Date(l, until)}})
	}

	othersHavePaid := s.shards.stateOf(c) == up
	book.returns = slices.DeleteFunc(book.returns, func(r pendingReturn) bool {
		due := r.from <= now && (othersHavePaid || !r.op.Once) // a ticket from elsewhere may name a charge of theirs
		if due && now < r.until {
			payments = append(payments, payment{op: split.Copy(&r.op), source: &r})
		}
		return due
	})
	book.lostAgain = false
	switch {
	case book.slotsDue:
		payments = h.slotPayments(payments, c, now)
	case book.lost && algo.IsBan(c):
		payments = append(payments, h.banPayment(c))
	case book.lost:
		total := 0.0
		for units, until := range h.knownUsage(now) {
			total += units
			payments = append(payments, payment{op: asOf(ratelimit.VerbRaise, total, until)})
		}
		for _, g := range book.grants {
			units := g.units[told] - book.backfills(l, g.until) // which add themselves, when they are sent
			if units > crumb {
				total += units
				payments = append(payments, payment{op: asOf(ratelimit.VerbRaise, total, g.until)})
			}
		}
		book.lost = total > 0
	}
	for _, debt := range []struct {
		status status
		verb   ratelimit.Verb
	}{{owed, ratelimit.VerbRestore}, {forced, ratelimit.VerbBackfill}} {
		for i := range book.grants {
			if g := &book.grants[i]; g.units[debt.status] > crumb {
				units := g.take(g.units[debt.status], debt.status)
				g.units[sent] += units
				payments = append(payments, payment{op: asOf(debt.verb, units, g.until), until: g.until, units: units, was: debt.status})
			}
		}
	}
	if book.listed = len(book.returns) > 0 || book.slotsDue; book.listed {
		s.shards.owe(c)
	}
	return payments
}

// send runs payments to their end, and reports whether the shard answered them all.
func (s *Store) send(ctx context.Context, sh *shard, payments []payment) (answered bool) {
	ops := make([]ratelimit.Op, len(payments))
	for i := range payments {
		ops[i] = split.Copy(&payments[i].op)
	}
	attempt := s.shards.attempt()
	if len(ops) > 0 {
		s.primary.Do(context.WithoutCancel(ctx), ops) // giving up on it would leave its fate unknown
	}
	answered = true
	for i := range ops {
		op := &ops[i]
		if split.Await(op); errors.Is(op.Err, ratelimit.ErrUnavailable) {
			answered = false
			sh.failed(attempt, op.Err)
		}
		s.settle(&payments[i], op)
	}
	// Only now, or a key's first answer would clear from the ledger what its later ones tell.
	for i := range ops {
		if op := &ops[i]; op.Once {
			s.observeOnce(op, false)
		} else if op.Err == nil {
			s.observe(sighting{verb: op.Verb, claim: op.Claims[0], decision: &op.Decisions[0]})
		}
	}
	return answered
}

// settle enters a payment's fate in its ledger. What may have arrived is never sent again, unless that is harmless.
func (s *Store) settle(p *payment, op *ratelimit.Op) {
	c, _ := subjectOf(op)
	h := s.lock(c)
	defer h.unlock()
	now := s.clock.now()
	book, notRun := h.open(now), errors.Is(op.Err, ratelimit.ErrNotRun)
	switch {
	case p.source != nil:
		if notRun || op.Once && errors.Is(op.Err, ratelimit.ErrUnavailable) {
			book.postpone(*p.source)
		}
	case algo.IsForSlots(c):
		h.settleSlots(p, op.Err, now)
	case op.Verb == ratelimit.VerbRaise:
		if book.lost = book.lostAgain || errors.Is(op.Err, ratelimit.ErrUnavailable); op.Err == nil {
			h.raisedAt = op.Decisions[0].Receipt.At
		}
	case notRun:
		book.resolve(p.until, p.units, p.was)
	default:
		var again float64
		if op.Err == nil {
			again = book.grantOf(p.until).offerAgain(p.units-float64(op.Decisions[0].Receipt.Cost), now)
		}
		book.resolve(p.until, again, owed)
		book.resolve(p.until, p.units-again, told)
	}
	s.list(h.record, c)
}

// offerAgain returns how many of some units that did not fit the capacity are still to be owed.
func (g *grant) offerAgain(units float64, now int64) float64 {
	if g.refusedAt = cmp.Or(g.refusedAt, now); units < crumb || now-g.refusedAt >= offerFor {
		g.refusedAt, g.forgiven = 0, g.forgiven+max(units, 0)
		return 0
	}
	return units
}
