package ratelimit

import (
	"context"
	"math"
	"time"
)

// A request in several leaky buckets must leave at one time that keeps the spacing of each. To book
// that time ahead in a fast queue would leave it idle for as long as a slow one is backed up.
// So the request books only in its fastest queue, the lead. The others are gates: it waits until
// they are empty, and then keeps them shut until it has left.
const noLead = -1

// lead returns the index of the claim whose queue is booked apart from the rest.
func (t *Ticket) lead(left patience) int {
	lead, claims := noLead, t.Request.Claims
	if left.inQueues <= 0 || namesOneState(claims) {
		return noLead
	}
	for i, c := range claims {
		if c.limit.Algorithm().IsQueue() && (lead == noLead || c.spacing() < claims[lead].spacing()) {
			lead = i
		}
	}
	return lead
}

func (t *Ticket) leads(lead int, c Claim) bool {
	return lead != noLead && c.sameState(t.Request.Claims[lead])
}

// spacing returns the microseconds in which a bucket drains c.
func (c Claim) spacing() float64 { return float64(c.cost) * c.limit.unitTime() }

func (l *Limit) unitTime() float64 {
	return float64(l.Period().Microseconds()) / float64(max(l.Count(), 1))
}

// joinQueue books the lead, once the other claims are charged. If it cannot, it gives those back.
func (l *Limiter) joinQueue(ctx context.Context, t *Ticket, lead int, maxDelay time.Duration) {
	r := newRound(l)
	defer r.release()
	r.open(t, VerbAllow, maxDelay)
	r.ops[0].mayRetry = true
	for i, c := range t.Request.Claims {
		if t.leads(lead, c) {
			r.add(t, i, c)
		}
	}
	r.run(ctx)
	if place := &t.Decisions[lead]; t.err != nil || !place.Allowed || place.Delay > 0 && !l.shutGates(ctx, t, lead) {
		t.undo(ctx)
	}
}

// shutGates keeps each gate shut for as long as if the request had been charged on leaving. It
// denies the request if another has booked a place there meanwhile, which could be too close.
func (l *Limiter) shutGates(ctx context.Context, t *Ticket, lead int) (shut bool) {
	place := &t.Decisions[lead]
	delay := float64(place.Delay.Microseconds())
	var ops []Op
	var gates []int
	var asOf []int64
	for i, c := range t.Request.Claims {
		if c.cost > 0 && c.limit.Algorithm().IsQueue() && !t.leads(lead, c) {
			// Whole units are charged a little in the past, so that they end at the right time.
			units := math.Ceil(delay / c.limit.unitTime())
			at := place.Receipt.At + int64(math.Ceil(delay-units*c.limit.unitTime()))
			ops = append(ops, Op{Verb: VerbRaise, Claims: []Claim{c.N(t.Decisions[i].Receipt.Cost + int64(units))}, Decisions: []Decision{{Receipt: Receipt{At: at}}}})
			gates, asOf = append(gates, i), append(asOf, at)
		}
	}
	if len(ops) == 0 {
		return true
	}
	l.do(ctx, ops)
	shut, t.shutFor = true, map[Claim]int64{}
	for n, i := range gates {
		gate, raised := &t.Decisions[i], &ops[n].Decisions[0]
		switch {
		case ops[n].Err != nil: // the next request may follow this one too closely
		case raised.Receipt.end(gate.Limit) > gate.Receipt.end(gate.Limit)+1:
			gate.Allowed, gate.RetryAfter, shut = false, raised.ResetAfter, false
		default: // the receipt now names the longer charge, so that it can be cancelled
			cost := ops[n].Claims[0].cost
			t.shutFor[t.claims[i]] = cost - gate.Receipt.Cost
			gate.Receipt = Receipt{Key: gate.Receipt.Key, Cost: cost, At: asOf[n], Level: cost}
			gate.Delay, gate.ResetAfter = place.Delay, raised.ResetAfter
		}
	}
	return shut
}

// end returns when the level in a bucket's receipt has drained. A level of 0 ended at no known time.
func (r *Receipt) end(l *Limit) int64 {
	if r.Level == 0 && r.Part == 0 {
		return 0
	}
	return r.At + int64(float64(r.Level)*l.unitTime()+float64(r.Part)/float64(l.Count()))
}

// waitAtGate takes the request a place among those who wait for a gate, and returns how long
// until its turn to try. That keeps them in order, and no more of them than the queue holds.
func (l *Limiter) waitAtGate(ctx context.Context, t *Ticket, gate Claim, maxDelay time.Duration) (turn time.Duration, hasRoom bool) {
	spec := gate.limit.spec
	if t.atGate { // it has had its turn, and lost it to others
		return 0, float64(t.Held.Microseconds()) < 2*float64(spec.Burst)*gate.limit.unitTime()
	}
	spec.Ban, spec.MaxBan = 0, 0
	if spec.Name, spec.Burst = "ratelimit.gate."+spec.Name, spec.Burst-gate.cost; spec.Burst < max(gate.cost, 1) {
		return 0, false
	}
	ops := []Op{{Claims: []Claim{gate.Under(MustLimit(spec))}, MaxDelay: maxDelay, Decisions: make([]Decision, 1)}}
	l.do(ctx, ops)
	t.atGate, t.err = true, ops[0].Err
	return ops[0].Decisions[0].Delay, t.err == nil && ops[0].Decisions[0].Allowed
}
