package ratelimit

import (
	"context"
	"slices"
)

// Settle ends the ticket at its real costs. Each claim given stands for the first of the ticket's
// on the same limit and key, and the rest keep their costs. A lower cost is refunded, as far as it
// still counts. What a higher one adds is charged now, even past the limit. Slots are freed, whatever their cost.
//
// Settle and Cancel work even if ctx is done. Ending a ticket again does nothing. After an error
// it is safe to try again, and only what was left undone is done.
func (t *Ticket) Settle(ctx context.Context, actual ...Claim) error {
	return t.SettleAndReset(ctx, actual, nil)
}

// SettleAndReset is Settle, and also forgets the usage and the bans of some of the ticket's
// claims, as after a login that succeeded. Unlike with [Limiter.Reset], a repeat forgets nothing.
func (t *Ticket) SettleAndReset(ctx context.Context, actual, reset []Claim) error {
	if !t.went() {
		return invalid("Settle: the request was not admitted")
	}
	terms := t.keptTerms()
	given := make([]bool, len(t.claims))
	for _, c := range actual {
		i, err := t.find(c, given)
		if err != nil {
			return err
		}
		terms[i].cost = c.cost
	}
	clear(given)
	for _, c := range reset {
		i, err := t.find(c, given)
		if err != nil {
			return err
		}
		if c.isForSlots() {
			return invalid("reset of %q: its other slots belong to their holders", c.limit.Name())
		}
		terms[i].reset = true
	}
	return t.end(ctx, terms)
}

// term is how one claim of a ticket is to end.
type term struct {
	cost             int64
	reset, neverWent bool
}

func (t *Ticket) keptTerms() []term {
	terms := make([]term, len(t.claims))
	for i, c := range t.claims {
		terms[i].cost = c.cost
	}
	return terms
}

// find returns the first of the ticket's claims that is on c's state and not yet taken, and takes it.
func (t *Ticket) find(c Claim, taken []bool) (int, error) {
	if err := validateClaims([]Claim{c}); err != nil {
		return 0, err
	}
	for i := range t.claims {
		if !taken[i] && t.claims[i].sameState(c) {
			taken[i] = true
			return i, nil
		}
	}
	return 0, invalid("Settle: the ticket has no such claim on %q", c.limit.Name())
}

// Cancel ends the ticket of a request that never went, and gives back all that it was charged. A
// place that it booked goes back unless somebody has booked behind it. For a denial it does nothing.
func (t *Ticket) Cancel(ctx context.Context) error {
	if !t.went() {
		return nil
	}
	return t.end(ctx, slices.Repeat([]term{{neverWent: true}}, len(t.claims)))
}

func (t *Ticket) went() bool {
	return t.Request.Verb == VerbCharge || t.Request.Verb == VerbAllow && t.Allowed
}

// undo gives back what an attempt charged before it was denied. Shadow claims stay counted.
func (t *Ticket) undo(ctx context.Context) {
	terms := t.keptTerms()
	for i := range t.Decisions {
		terms[i] = term{neverWent: true}
	}
	_ = t.end(ctx, terms) // a failure leaves the charge
	t.endings, t.shutFor = nil, nil
}

// holds reports whether the ticket's i'th claim was charged, if only at a cost of 0.
func (t *Ticket) holds(i int) bool {
	d := &t.decisions[i]
	return d.Limit != nil && d.Limit.Count() > 0 && (d.Receipt.Cost > 0 || t.claims[i].cost == 0 && (d.Allowed || t.Request.Verb == VerbCharge))
}
