package fallback

import (
	"context"
	"errors"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
)

// Slots are told apart by their holders, so the primary can safely be told the same thing twice. Whenever
// it may have missed something, the holding is marked as due, and its latest state is sent.

// repeatAfter is the microseconds between two such messages.
const repeatAfter = 2 * settling

func (r *record) period() int64 { return r.limit.Period().Microseconds() }

func holderOf(r *ratelimit.Receipt) algo.Holder { return algo.Holder{ID: r.Holder, Cost: r.Cost} }

// observeSlots takes in the primary's decision on a claim for slots.
func (h held) observeSlots(seen sighting, votes *votes, instances int64) {
	d, next := seen.decision, algo.ReadingOf(seen.decision)
	if seen.verb == ratelimit.VerbReset {
		h.slots = nil
	}
	book := h.roster(next.At)
	if seen.awaited && seen.verb.Decides() && next.Cost > 0 {
		book.put(holderOf(&d.Receipt), holding{until: next.At + h.period(), counts: next.Cost})
	}
	mayLackHolders := book.isAhead() || !seen.awaited && h.ledger != nil
	if h.isStale(seen.verb, next) || mayLackHolders && !seen.late {
		return
	}
	h.known = next
	book.read(next.Used+book.unsentSlots, h.flight, instances)
	book.trim(h.limit.Count())
	if overlaps := next.Used > next.Cost; overlaps && seen.verb == ratelimit.VerbAllow {
		h.traffic.addOverlap(book.others == 0 && book.gone == 0, votes)
	}
	if h.tidy(); h.ledger == nil {
		h.rank(d)
	}
}

// testSlots says in d whether c fits a share, and beside what others were last known to hold.
func (j *judge) testSlots(r *record, c ratelimit.Claim, scale float64, d *ratelimit.Decision) {
	l, book := c.Limit(), r.roster(j.now)
	used := book.own() + r.flight
	if j.now < r.known.Until {
		used += book.others
	}
	used = max(used, 0)
	share := int64(float64(l.Count())/scale + crumb)
	if !j.divisible {
		share = max(share, min(c.Cost(), l.Count())) // one call always fits
	}
	left := max(min(l.Count()-used, share-book.own()), 0)
	*d = ratelimit.Decision{
		Allowed: c.Cost() <= left, Never: algo.TooLarge(c), Degraded: true, Limit: l, Used: used, Remaining: left,
		Receipt: ratelimit.Receipt{Key: c.Key(), At: j.now, Holder: d.Receipt.Holder},
	}
	if d.Allowed = d.Allowed && !d.Never; used > 0 {
		d.MoreAfter, d.ResetAfter = min(l.Period(), retryInOutage), l.Period()
	}
	if !d.Allowed && !d.Never {
		d.RetryAfter = min(l.Period(), retryInOutage)
	}
}

// grantSlots enters slots that are granted here. If the primary was asked for them too, its answer
// says whether it need be told: telling it again could put back a holder that has been freed elsewhere.
func (j *judge) grantSlots(h held, c ratelimit.Claim, as status, d *ratelimit.Decision) {
	if c.Cost() == 0 {
		return
	}
	d.Receipt.Cost, d.Used, d.Remaining, d.ResetAfter = c.Cost(), d.Used+c.Cost(), max(d.Remaining-c.Cost(), 0), c.Limit().Period()
	state := holding{until: j.now + h.period(), counts: c.Cost(), sending: as == sent}
	if !state.sending {
		state.due, h.open(j.now).slotsDue = 1, true
	}
	h.roster(j.now).put(holderOf(&d.Receipt), state)
	h.rank(d)
}

// markSlotsDue has the primary told of c's holdings.
func (s *Store) markSlotsDue(h held, c ratelimit.Claim, now int64) {
	h.open(now).slotsDue = true
	h.shard.RankBy(h.position, h.limit, 0, now, h.period())
	s.listIfOwing(h, c)
}

// revisitSlots frees or renews one holder's slots. Whatever becomes of the primary, that succeeds, unless they are known to be lost.
func (s *Store) revisitSlots(ctx context.Context, op *ratelimit.Op) {
	c, earlier, had := op.Claims[0], op.Decisions[0], false
	switch {
	case isBlock(c) || c.Cost() == 0 || earlier.Receipt.Cost <= 0:
		acknowledge(op)
	case op.Verb == ratelimit.VerbRenew:
		had = s.renewSlots(ctx, op, &earlier)
	default:
		had = s.freeSlots(ctx, op, &earlier)
	}
	if had {
		op.Decisions[0].Receipt.Cost = earlier.Receipt.Cost
	}
}

func (s *Store) freeSlots(ctx context.Context, op *ratelimit.Op, earlier *ratelimit.Decision) (had bool) {
	c, who := op.Claims[0], holderOf(&earlier.Receipt)
	instances, _ := s.census.fleetOf(c.Limit().Name())
	h, now := s.lock(c), s.clock.now()
	book := h.roster(now)
	was, known := book.holdings[who]
	mayBeUnsent := earlier.Degraded && !known
	countedElsewhereUntil := earlier.Receipt.At + h.period()
	if othersShares := h.limit.Count() * (instances - 1) / instances; book.lent >= max(othersShares, instances-1) {
		countedElsewhereUntil = 0
	}
	book.free(who, countedElsewhereUntil, now+h.period())
	book.leaving += who.Cost
	h.unlock()

	answered := s.askOfSlots(ctx, op)
	inStep := answered && s.isInStep(c, was, op.Decisions[0].Receipt.Cost == 0 && mayBeUnsent)

	h = s.lock(c)
	if book.leaving -= who.Cost; inStep {
		book.put(who, holding{until: now + h.period(), freed: true})
	} else {
		s.markSlotsDue(h, c, now)
	}
	h.unlock()
	if answered {
		s.observe(sighting{verb: op.Verb, claim: c, decision: &op.Decisions[0]})
	}
	return op.Decisions[0].Receipt.Cost > 0 || !inStep && !was.freed
}

func (s *Store) renewSlots(ctx context.Context, op *ratelimit.Op, earlier *ratelimit.Decision) (kept bool) {
	c, who := op.Claims[0], holderOf(&earlier.Receipt)
	h := s.lock(c)
	was, known := h.roster(s.clock.now()).holdings[who]
	h.unlock()

	answered := s.askOfSlots(ctx, op)
	there := op.Decisions[0].Receipt
	keptThere, young := there.Cost > 0, there.At < earlier.Receipt.At+c.Limit().Period().Microseconds()
	lost := was.freed || answered && !keptThere && s.isInStep(c, was, earlier.Degraded && young && !known) && !s.wasEmptied(ctx, c, there.At)

	h, now := s.lock(c), s.clock.now()
	switch book := h.roster(now); {
	case lost && !was.freed:
		book.remove(who)
	case !lost && (known || !keptThere):
		if book.renew(who, earlier.Receipt.At+h.period() <= now, now+h.period(), !keptThere); !keptThere {
			s.markSlotsDue(h, c, now)
		}
	}
	h.unlock()
	if keptThere {
		s.observe(sighting{verb: op.Verb, claim: c, decision: &op.Decisions[0]})
	}
	return !lost
}

// isInStep reports whether the primary has heard all that is known of a holding, here or elsewhere.
func (s *Store) isInStep(c ratelimit.Claim, state holding, grantedInAnothersOutage bool) bool {
	return state.isSettled() && !grantedInAnothersOutage && s.shards.of(c).isCalm()
}

// askOfSlots puts op to the primary, and reports whether that answered in time. Otherwise it acknowledges op.
func (s *Store) askOfSlots(ctx context.Context, op *ratelimit.Op) (answered bool) {
	if s.shards.stateOf(op.Claims[0]) != down {
		inTime, cancel := leaveTimeToAnswer(ctx)
		defer cancel()
		ops, attempt := []ratelimit.Op{*op}, s.shards.attempt()
		if s.primary.Do(inTime, ops); ops[0].Err == nil {
			return true
		}
		s.shards.blame(op).failed(attempt, ops[0].Err)
	}
	acknowledge(op)
	return false
}

// wasEmptied reports whether c's shard has lost its data within a Period before some time, or may have.
func (s *Store) wasEmptied(ctx context.Context, c ratelimit.Claim, at int64) bool {
	sh := s.shards.of(c)
	s.probe(ctx, sh, at)
	health := sh.health()
	return health.markedAt < at || health.emptiedAt > at-c.Limit().Period().Microseconds()
}

// reconcileSlots squares a holder with the primary's late answer. It frees what the primary may hold for a
// caller who was denied here, left, or has finished already, and tells it of one that it may lack.
func (s *Store) reconcileSlots(c ratelimit.Claim, holder int64, went, heldThere, mayBeHeldThere bool) {
	h, now := s.lock(c), s.clock.now()
	defer h.unlock()
	book, who := h.roster(now), algo.Holder{ID: holder, Cost: c.Cost()}
	state, known := book.holdings[who]
	if state.sending = false; known {
		if !heldThere {
			state.due, state.dueAt = max(state.due, 1), 0
		}
		book.put(who, state)
	}
	isOver := c.Cost() > 0 && mayBeHeldThere && (!went || !known || state.freed)
	if isOver {
		book.free(who, 0, now+h.period())
	}
	if isOver || state.due > 0 {
		s.markSlotsDue(h, c, now)
	}
}

// slotPayments appends the state of each holding that is due.
func (r *record) slotPayments(payments []payment, c ratelimit.Claim, now int64) []payment {
	book := r.roster(now)
	r.ledger.slotsDue = false
	for who, state := range book.holdings {
		if state.due > 0 && state.dueAt <= now && !state.sending {
			verb := ratelimit.VerbRaise
			if state.freed {
				verb = ratelimit.VerbRefund
			}
			earlier := ratelimit.Decision{Receipt: ratelimit.Receipt{Holder: who.ID, Cost: who.Cost, At: state.until - r.period()}}
			payments = append(payments, payment{op: newOp(verb, c.N(who.Cost), earlier)})
			state.due, state.dueAt, state.sending = state.due-1, now+repeatAfter, true
			book.put(who, state)
		}
		r.ledger.slotsDue = r.ledger.slotsDue || state.due > 0
	}
	return payments
}

// settleSlots enters the fate of one of those payments.
func (r *record) settleSlots(p *payment, err error, now int64) {
	book, who := r.roster(now), holderOf(&p.op.Decisions[0].Receipt)
	state, known := book.holdings[who]
	if !known {
		return
	}
	if state.sending = false; errors.Is(err, ratelimit.ErrUnavailable) {
		state.due, state.dueAt = state.due+1, 0
	}
	if book.put(who, state); state.due > 0 {
		r.open(now).slotsDue = true
	}
}
