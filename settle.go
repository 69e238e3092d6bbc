package ratelimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"
)

const (
	// lateAnswer is how long ending a ticket waits for a store that has released it.
	lateAnswer = time.Second
	// minMarkLife is how long a travelling ticket is known to have been settled upwards. One
	// that is settled downwards is known for as long as its charge counts.
	minMarkLife = 10 * time.Minute
)

// Settle ends the ticket at its real costs. Each claim given stands for the first of the ticket's
// on the same limit and key, and the rest keep their costs. A lower cost is refunded, as far as it
// still counts. What a higher one adds is charged now, even past the limit.
//
// Settle and Cancel work even if ctx is done. Ending a ticket again does nothing. After an error
// it is safe to try again, and only what was left undone is done.
func (t *Ticket) Settle(ctx context.Context, actual ...Claim) error {
	if !t.went() {
		return invalid("Settle: the request was not admitted")
	}
	costs, given := make([]int64, len(t.claims)), make([]bool, len(t.claims))
	for i, c := range t.claims {
		costs[i] = c.cost
	}
	for _, c := range actual {
		if err := validateClaims([]Claim{c}); err != nil {
			return err
		}
		i := 0
		for i < len(t.claims) && (given[i] || !t.claims[i].sameState(c)) {
			i++
		}
		if i == len(t.claims) {
			return invalid("Settle: the ticket has no such claim on %q", c.limit.Name())
		}
		costs[i], given[i] = c.cost, true
	}
	return t.end(ctx, costs, false)
}

// Cancel ends the ticket of a request that never went, and gives back all that it was charged. A
// place that it booked goes back unless somebody has booked behind it. For a denial it does nothing.
func (t *Ticket) Cancel(ctx context.Context) error {
	if !t.went() {
		return nil
	}
	return t.end(ctx, make([]int64, len(t.claims)), true)
}

func (t *Ticket) went() bool {
	return t.Request.Verb == VerbCharge || t.Request.Verb == VerbAllow && t.Allowed
}

// undo gives back what an attempt charged before it was denied. Shadow claims stay counted.
func (t *Ticket) undo(ctx context.Context) {
	costs := make([]int64, len(t.Decisions), len(t.claims))
	for _, c := range t.Request.Shadow {
		costs = append(costs, c.cost)
	}
	_ = t.end(ctx, costs, true) // a failure leaves the charge
	t.endings, t.shutFor = nil, nil
}

// holds reports whether the ticket's i'th claim was charged, if only at a cost of 0.
func (t *Ticket) holds(i int) bool {
	d := &t.decisions[i]
	return d.Limit != nil && d.Limit.Count() > 0 && (d.Receipt.Cost > 0 || t.claims[i].cost == 0 && (d.Allowed || t.Request.Verb == VerbCharge))
}

// ending is how far one claim of a ticket has been ended.
type ending struct {
	done   bool
	answer <-chan Op // of an operation that is still under way
	lost   error     // of one that may or may not have run, and cannot be repeated
}

func (t *Ticket) end(ctx context.Context, costs []int64, neverWent bool) (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	ctx, t.Repeat = context.WithoutCancel(ctx), t.endings != nil
	if t.endings == nil {
		if t.Repeat, err = t.useOldMark(ctx, VerbPeek); err != nil || t.Repeat {
			return err
		}
		t.endings = make([]ending, len(t.claims))
	}

	var ops []Op
	var places []int
	for i := range t.endings {
		e := &t.endings[i]
		if e.answer != nil {
			t.awaitEnding(i, time.After(lateAnswer))
		}
		if e.done || e.answer != nil || e.lost != nil {
			continue
		}
		if op, needed := t.endingOp(i, costs[i], neverWent); needed {
			ops, places = append(ops, op), append(places, i)
		} else {
			e.done = true
		}
	}
	if len(ops) > 0 {
		t.Repeat = true // until a claim turns out not to have been ended
		t.limiter.do(ctx, ops)
	}
	deadline := time.Now().Add(lateAnswer)
	for n, i := range places {
		if err = cmp.Or(err, t.noteEnding(i, &ops[n])); t.endings[i].answer != nil {
			t.awaitEnding(i, time.After(time.Until(deadline)))
		}
	}
	return t.endingError(ctx, err)
}

// endingOp returns what brings the i'th claim to its real cost.
func (t *Ticket) endingOp(i int, cost int64, neverWent bool) (op Op, needed bool) {
	c, d := t.claims[i], t.decisions[i]
	if !t.holds(i) || cost == c.cost && t.id == 0 {
		return Op{}, false
	}
	op = Op{Verb: VerbRefund, Claims: []Claim{c.N(c.cost - cost)}, Decisions: []Decision{d}}
	markLife := d.ResetAfter
	if booked := d.Delay > 0 || c.limit.Algorithm().IsQueue(); booked && neverWent {
		op.Verb, op.Claims[0] = VerbCancel, c.N(c.cost+t.shutFor[c])
	} else if cost > c.cost {
		op.Verb, op.Claims[0], markLife = VerbBackfill, c.N(cost-c.cost), max(markLife, minMarkLife)
		op.Decisions[0].Receipt.At = math.MaxInt64 // that is, now
	}
	if t.id != 0 {
		// The mark is a queue that takes one caller. It has the claim's key, so that one script
		// holds both. It is far from full, so a store that runs out of memory forgets it before any usage.
		seconds := int64(markLife/time.Second) + 1
		name := "ratelimit.receipt." + strconv.FormatInt(t.id, 36) + "." + strconv.Itoa(i)
		mark := c.Under(MustLimit(Spec{Name: name, Algorithm: LeakyBucket, Count: 1, Period: time.Second, Burst: maxCount})).N(seconds)
		op.Once, op.Claims, op.Decisions = true, slices.Insert(op.Claims, 0, mark), slices.Insert(op.Decisions, 0, Decision{})
	}
	return op, true
}

// noteEnding takes in what became of the i'th claim's operation, and returns an error that a retry may cure.
func (t *Ticket) noteEnding(i int, op *Op) error {
	e := &t.endings[i]
	pending, isLate := errors.AsType[*Pending](op.Err)
	switch {
	case isLate:
		answer := make(chan Op, 1)
		e.answer = answer
		go func() { answer <- pending.Await() }()
	case op.Err == nil:
		if e.done = true; !op.Once || op.Decisions[0].Allowed {
			d, after := &t.decisions[i], &op.Decisions[len(op.Decisions)-1]
			d.Used, d.Remaining, d.MoreAfter, d.ResetAfter, d.Degraded = after.Used, after.Remaining, after.MoreAfter, after.ResetAfter, after.Degraded
			d.Delay, d.Receipt.Cost, t.Repeat = 0, 0, false
		}
	case op.Once || errors.Is(op.Err, ErrNotRun):
		return op.Err
	default:
		e.lost = fmt.Errorf("%w; whether the ticket was ended is not known", op.Err)
	}
	return nil
}

func (t *Ticket) awaitEnding(i int, timeout <-chan time.Time) {
	select {
	case op := <-t.endings[i].answer:
		t.endings[i].answer = nil
		_ = t.noteEnding(i, &op) // if it failed, the claim is still open
	case <-timeout:
	}
}

func (t *Ticket) endingError(ctx context.Context, err error) error {
	for i := range t.endings {
		if e := &t.endings[i]; !e.done {
			t.Repeat = false
			return cmp.Or(e.lost, err, fmt.Errorf("%w: the ticket has not been ended yet", ErrUnavailable))
		}
	}
	if !t.Repeat {
		_, _ = t.useOldMark(ctx, VerbCharge) // only replicas of the first release need it
	}
	return nil
}
