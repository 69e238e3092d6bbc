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
	// calendarTicketLife is how long a travelling ticket can be ended under a calendar limit. Marks
	// that lasted a month, one for each request, would fill the store.
	calendarTicketLife = day
)

// ending is how far one claim of a ticket has been ended.
type ending struct {
	done   bool
	answer <-chan Op // of an operation that is still under way
	lost   error     // of one that may or may not have run, and cannot be repeated
}

func (t *Ticket) end(ctx context.Context, terms []term) (err error) {
	t.keeper.end(context.Canceled)
	t.mu.Lock()
	defer t.mu.Unlock()
	ctx, t.Repeat = context.WithoutCancel(ctx), t.endings != nil
	if t.endings == nil {
		if t.Repeat, err = t.useOldMark(ctx, VerbPeek); err != nil || t.Repeat {
			return err
		}
		t.endings = make([]ending, len(t.claims))
	}

	r := newRound(t.limiter)
	defer r.release()
	for i := range t.endings {
		e := &t.endings[i]
		if e.answer != nil {
			t.awaitEnding(i, time.After(lateAnswer))
		}
		if e.done || e.answer != nil || e.lost != nil {
			continue
		}
		switch needed := t.needsEnding(i, terms[i]); {
		case needed && !t.isStale(i):
			t.writeEnding(r.open(t, VerbRefund, 0), i, terms[i])
			r.places = append(r.places, i)
		case needed && (terms[i].cost != t.claims[i].cost || terms[i].reset):
			e.lost = invalid("ticket: it is over a day old, so its charge under %q stands", t.claims[i].limit.Name())
		default:
			e.done = true
		}
	}
	if len(r.ops) > 0 {
		t.Repeat = true // until a claim turns out not to have been ended
		t.limiter.do(ctx, r.ops)
	}
	var deadline time.Time
	for n, i := range r.places {
		if err = cmp.Or(err, t.noteEnding(i, &r.ops[n])); t.endings[i].answer != nil {
			deadline = cmp.Or(deadline, time.Now().Add(lateAnswer))
			t.awaitEnding(i, time.After(time.Until(deadline)))
		}
	}
	return t.endingError(ctx, err)
}

// isStale reports whether the mark of the i'th claim's ending may have come and gone.
func (t *Ticket) isStale(i int) bool {
	return t.id != 0 && t.claims[i].limit.Calendar() != 0 && time.Since(time.Unix(t.issued, 0)) > calendarTicketLife
}

// needsEnding reports whether the store must be told of the i'th claim's ending.
func (t *Ticket) needsEnding(i int, how term) bool {
	if t.claims[i].isForSlots() {
		return t.holdsSlotsOf(i)
	}
	hasTravelled := t.id != 0
	return t.holds(i) && (how.cost != t.claims[i].cost || how.reset || hasTravelled)
}

// writeEnding makes an empty refund into what brings the i'th claim to its real cost.
func (t *Ticket) writeEnding(op *Op, i int, how term) {
	c, d, cost := t.claims[i], &t.decisions[i], how.cost
	if op.Claims, op.Decisions = append(op.Claims, c), append(op.Decisions, *d); c.isForSlots() {
		return // a holder can be freed only once, so this needs no mark
	}
	op.Claims[0] = c.N(c.cost - cost)
	markLife := max(d.ResetAfter, time.Minute)
	switch booked := d.Delay > 0 || c.limit.Algorithm().IsQueue(); {
	case how.reset:
		op.Verb, op.Claims[0], markLife = VerbReset, c, max(markLife, minMarkLife)
	case booked && how.neverWent:
		op.Verb, op.Claims[0] = VerbCancel, c.N(c.cost+t.shutFor[c])
	case cost > c.cost:
		op.Verb, op.Claims[0], markLife = VerbBackfill, c.N(cost-c.cost), max(markLife, minMarkLife)
		op.Decisions[0].Receipt.At = math.MaxInt64 // that is, now
	}
	if c.limit.Calendar() != 0 {
		markLife = min(markLife, calendarTicketLife+minMarkLife)
	}
	if t.id != 0 {
		// The mark is a queue that takes one caller. It has the claim's key, so that one script
		// holds both. It is far from full, so a store that runs out of memory forgets it before any usage.
		seconds := int64(markLife/time.Second) + 1
		name := "ratelimit.receipt." + strconv.FormatInt(t.id, 36) + "." + strconv.Itoa(i)
		mark := c.Under(MustLimit(Spec{Name: name, Algorithm: LeakyBucket, Count: 1, Period: time.Second, Burst: maxCount})).N(seconds)
		op.Once, op.Claims, op.Decisions = true, slices.Insert(op.Claims, 0, mark), slices.Insert(op.Decisions, 0, Decision{})
	}
}

// noteEnding takes in what became of the i'th claim's operation, and returns an error that a retry may cure.
func (t *Ticket) noteEnding(i int, op *Op) error {
	e := &t.endings[i]
	pending, isLate := errors.AsType[*Pending](op.Err)
	freesSlots := op.Verb == VerbRefund && t.claims[i].isForSlots()
	switch {
	case isLate:
		answer := make(chan Op, 1)
		e.answer = answer
		go func() { answer <- pending.Await() }()
	case op.Err == nil:
		d, after := &t.decisions[i], &op.Decisions[0]
		if op.Once {
			after = &op.Decisions[1]
		}
		freedBefore := freesSlots && t.id != 0 && after.Receipt.Cost == 0
		if e.done = true; op.Decisions[0].Allowed && !freedBefore {
			d.Used, d.Remaining, d.MoreAfter, d.ResetAfter, d.Degraded = after.Used, after.Remaining, after.MoreAfter, after.ResetAfter, after.Degraded
			d.Delay, d.Receipt.Cost, t.Repeat = 0, 0, false
		}
	case op.Once || freesSlots || errors.Is(op.Err, ErrNotRun):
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
