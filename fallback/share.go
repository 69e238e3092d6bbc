package fallback

import (
	"sync"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/table"
)

const (
	// retryInOutage is the RetryAfter of a claim that the primary's return could admit.
	retryInOutage = time.Second
)

// judge decides calls from records. A share keeps the whole limit, starts from the whole
// fleet's usage, and multiplies each cost by a scale, as if the other instances had made
// the same call in proportion. Dividing the limit would round.
type judge struct {
	sketch algo.Sketch
	ask    algo.Ask
	bases  [2 * ratelimit.MaxClaims]float64 // the scale at which each claim, or ban record, was tested

	maxDelay  time.Duration
	divisible bool
	now       int64
}

var judges = sync.Pool{New: func() any { return new(judge) }}

// weigh decides op here, within the share or else within the whole limit. If the
// claims are to be charged, it calls charge for each before it lets go of their records.
func (s *Store) weigh(op *ratelimit.Op, withinShare bool, charge func(j *judge, h held, claim int)) {
	keys := make([]table.Key, 0, 8)
	for _, c := range op.Claims {
		keys = append(keys, table.KeyOf(c))
	}
	defer s.records.UnlockAll(s.records.LockAll(make([]int, 0, 8), keys))
	j := judges.Get().(*judge)
	defer judges.Put(j)
	if j.maxDelay, j.divisible, j.now = 0, op.Divisible, s.clock.now(); algo.MayBook(op) {
		j.maxDelay = op.MaxDelay
	}

	fits, lastIsOver := true, false
	for i, c := range op.Claims {
		switch d := &op.Decisions[i]; {
		case isBlock(c):
			*d = ratelimit.Decision{Limit: c.Limit(), Never: true, Degraded: true, Receipt: ratelimit.Receipt{Key: c.Key()}}
		case algo.IsBan(c):
			s.testBan(j, s.find(keys[i], c), c, lastIsOver || op.Verb == ratelimit.VerbCharge, d)
		default:
			h, scale := s.find(keys[i], c), 1.0
			if book := h.open(j.now); withinShare {
				book.scale = h.traffic.scale(s.census.fleetOf(c.Limit().Name()))
				scale = book.scale
			}
			j.bases[i] = j.test(h.record, c, scale, d)
			lastIsOver = !d.Allowed && withinShare && scale == 1 && j.isOverHere(h.record, c)
		}
		fits = fits && op.Decisions[i].Allowed
	}
	if op.Verb == ratelimit.VerbPeek || op.Verb == ratelimit.VerbAllow && !fits {
		return
	}
	for i, c := range op.Claims {
		if !isBlock(c) {
			charge(j, s.find(keys[i], c), i)
		}
	}
}

// test says in d whether c fits, and returns the scale at which it did or did not.
func (j *judge) test(r *record, c ratelimit.Claim, scale float64, d *ratelimit.Decision) (basis float64) {
	if algo.IsForSlots(c) {
		j.testSlots(r, c, scale, d)
		return scale
	}
	j.look(r, c, scale, false, d)
	if scale == 1 || d.Allowed && j.maxDelay == 0 {
		return scale
	}
	mayExceed := !j.divisible && j.mayExceedShare(r, c)
	var whole ratelimit.Decision
	switch j.look(r, c, 1, false, &whole); {
	case whole.Allowed && mayExceed:
		d.Allowed, d.Never, d.RetryAfter = true, false, 0
		return 1
	case whole.Never:
	case d.Never:
		d.Never, d.RetryAfter = false, max(whole.RetryAfter, retryInOutage)
	case !d.Allowed:
		d.RetryAfter = max(whole.RetryAfter, min(d.RetryAfter, retryInOutage))
	}
	return scale
}

// mayExceedShare reports whether c need only fit the whole limit. One call always may. So may
// a call that the share's unused rate has paid for, or else small shares would round down. The
// sketch is of the share.
func (j *judge) mayExceedShare(r *record, c ratelimit.Claim) bool {
	book, l, cost := r.ledger, c.Limit(), float64(c.Cost())
	if book.isEmpty() {
		return true
	}
	paidFor := book.unused >= cost-crumb
	return paidFor && (l.Algorithm().IsBucket() || j.sketch.Total() < float64(l.Capacity())-crumb)
}

// look decides c on a sketch of r, which it leaves as it was.
func (j *judge) look(r *record, c ratelimit.Claim, scale float64, charge bool, d *ratelimit.Decision) {
	r.sketch(&j.sketch, scale, j.now)
	j.ask.Set(ratelimit.VerbAllow, c.N(algo.Ceil(float64(c.Cost())*scale)), j.maxDelay)
	j.ask.Read(&j.sketch.State, j.now)
	j.ask.Settle(charge, j.now, d)
	d.Degraded, d.Trace, d.Remaining = true, 0, int64(float64(d.Remaining)/scale+crumb)
}

// grant enters c in its record's ledger, and brings d, which says whether it fitted, up to date.
func (j *judge) grant(h held, c ratelimit.Claim, basis float64, as status, d *ratelimit.Decision) {
	switch {
	case algo.IsBan(c):
		return
	case algo.IsForSlots(c):
		j.grantSlots(h, c, as, d)
		return
	}
	var after ratelimit.Decision
	if j.maxDelay > 0 {
		j.look(h.record, c, basis, true, &after)
		d.Delay = after.Delay
	}
	if c.Cost() == 0 {
		return
	}
	book := h.open(j.now)
	at := book.add(c.Limit(), float64(c.Cost()), as, j.now)
	j.look(h.record, c.N(0), book.scale, false, &after)
	h.rank(&after)
	level := j.ask.State.Level
	d.Used, d.Remaining, d.MoreAfter, d.ResetAfter = after.Used, after.Remaining, after.MoreAfter, after.ResetAfter
	d.Receipt = ratelimit.Receipt{Key: c.Key(), Cost: c.Cost(), At: at, Level: level.Units, Part: level.Part}
}

// raiseQueue keeps this instance's share of a queue shut for as long as a raise would keep the whole.
func (s *Store) raiseQueue(op *ratelimit.Op) {
	c, d := op.Claims[0], &op.Decisions[0]
	j := judges.Get().(*judge)
	defer judges.Put(j)
	h := s.lock(c)
	defer h.unlock()
	j.maxDelay, j.now = 0, s.clock.now()
	book := h.open(j.now)
	wanted := float64(c.Cost()) - float64(max(j.now-d.Receipt.At, 0))*algo.Rate(c.Limit())

	j.look(h.record, c.N(0), book.scale, false, d)
	found := j.ask.State.Level
	if missing := wanted - j.sketch.Total(); missing > 0 {
		book.add(c.Limit(), missing/book.scale, told, j.now) // it is time, not usage, so nothing is owed
		j.look(h.record, c.N(0), book.scale, false, d)
	}
	d.Allowed, d.RetryAfter, d.Receipt.Level, d.Receipt.Part = true, 0, found.Units, found.Part
}
