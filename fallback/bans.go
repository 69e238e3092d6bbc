package fallback

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
)

// A ban is not divided into shares. A record's reading is the whole of it, and a ban
// that begins here is one more thing that the primary is missing, as if it had lost it.

// testBan says in d whether c's key is banned. It first bans the key if strike is set, and c has a cost.
func (s *Store) testBan(j *judge, h held, c ratelimit.Claim, strike bool, d *ratelimit.Decision) {
	j.ask.Set(ratelimit.VerbAllow, c, 0)
	j.ask.Read(algo.BanOf(c.Limit(), h.known), j.now)
	j.ask.After(strike)
	j.ask.Settle(false, j.now, d)
	if begins := d.Allowed && d.Used == ratelimit.BanInForce; begins {
		h.known = algo.ReadingOf(d)
		h.open(j.now).noteLoss()
		h.rank(d)
		s.listIfOwing(h, c)
	}
	d.Degraded, d.Receipt.Cost = true, 0
}

// isOverHere reports whether c has bans, and what this instance granted leaves it no room in the whole limit.
// Nothing less may begin a ban: a reading counts for as long as it might, and may since have been reset.
func (j *judge) isOverHere(r *record, c ratelimit.Claim) bool {
	if c.Limit().BanRecord() == nil {
		return false
	}
	var d ratelimit.Decision
	j.look(&record{limit: r.limit, ledger: r.ledger}, c, 1, false, &d)
	return !d.Allowed
}

// mayOvercount reports whether the primary's usage under a ban record's limit may be too high. What is restored after
// a loss counts for as long as it might, and what is written back to a bucket has drained only at a share's rate.
func (s *Store) mayOvercount(ban ratelimit.Claim) bool {
	guarded, health := ban.Limit().Guarded(), s.shards.of(ban).health()
	lasts := time.Duration(min(float64(guarded.Capacity())/algo.Rate(guarded), float64(ratelimit.Forever/2000)))*time.Microsecond + 2*grace
	restored := s.clock.now() < health.emptiedAt+lasts.Microseconds()
	writtenBack := guarded.Algorithm().IsBucket() && time.Since(health.backAt) < lasts
	return restored || writtenBack
}

// withholdBans keeps op from banning a key whose usage in the primary may be too high.
func (s *Store) withholdBans(op *ratelimit.Op) {
	for i, c := range op.Claims {
		if algo.IsBan(c) && c.Cost() > 0 && s.mayOvercount(c) {
			op.Claims[i] = c.N(0)
		}
	}
}

// beginsBan reports whether the primary's decision on c banned the key.
func beginsBan(c ratelimit.Claim, d *ratelimit.Decision) bool {
	return algo.IsBan(c) && d.Allowed && d.Receipt.Cost > 0
}

// confirmBan lifts the ban that d began, and takes it out of d, if it should have been withheld.
// Other instances may have found a loss, and restored the usage, since the marker was last seen from here.
func (s *Store) confirmBan(ctx context.Context, c ratelimit.Claim, d *ratelimit.Decision) {
	if s.probe(ctx, s.shards.of(c), d.Receipt.At); s.mayOvercount(c) {
		s.Do(ctx, []ratelimit.Op{newOp(ratelimit.VerbRefund, c, *d)})
		*d = ratelimit.Decision{Allowed: true, Limit: d.Limit, Receipt: ratelimit.Receipt{Key: d.Receipt.Key, At: d.Receipt.At}}
	}
}

// briefly is how long an answer may come after its caller's deadline, and not have been held up by a pause.
const briefly = 100 * time.Millisecond

// doubtBan reports whether an answer that was held up shows a ban that may not stand. Calls that were held up arrive
// all at once, and look like a burst. So a ban that began in such an answer, and not here, is lifted.
func (s *Store) doubtBan(c ratelimit.Claim, here, there *ratelimit.Decision) bool {
	if beginsBan(c, there) && here.Used != ratelimit.BanInForce {
		h := s.lock(c)
		defer h.unlock()
		h.open(s.clock.now()).postpone(refundOf(ratelimit.VerbRefund, c, *there, 0))
		s.listIfOwing(h, c)
	}
	age := there.Trace - there.MoreAfter.Microseconds()
	return there.Used == ratelimit.BanInForce && age < 2*settling
}

// banPayment tells the primary of the ban that a record holds.
func (r *record) banPayment(c ratelimit.Claim) payment {
	ban := algo.BanOf(c.Limit(), r.known)
	began := ratelimit.Decision{Receipt: ratelimit.Receipt{At: ban.Stamp - ban.Term}}
	return payment{op: newOp(ratelimit.VerbRaise, c.N(ban.Term/1000), began)}
}
