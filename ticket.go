package ratelimit

import (
	"context"
	"slices"
	"sync"
	"time"
)

// Ticket is the answer to a [Request]. Its Decision is the outcome: that of the strictest enforced claim.
//
// End it, with Settle or Cancel, if it holds slots or its costs turn out wrong.
// To end it in another process, send it there with MarshalText and [Limiter.Resume].
type Ticket struct {
	Decision
	// Request is a copy of what was asked.
	Request Request
	// Decisions has one for each of the request's Claims, and Shadow one for each shadow
	// claim. That has no Limit if the store failed it. Ending the ticket brings their figures up to date.
	Decisions, Shadow []Decision

	// Granted is how much a request with UpTo was given. Its claims have the costs that were charged.
	Granted int64
	// Held is how long Admit slept, and StoreTime how long it waited for the store. The
	// latter is measured only if the Limiter has an [Observer].
	Held, StoreTime time.Duration
	// Repeat reports that the last Settle or Cancel did nothing, because the ticket had been ended already.
	Repeat bool

	limiter   *Limiter
	claims    []Claim    // the enforced, then the shadow
	decisions []Decision // likewise
	err       error
	turn      time.Time // when a booked place comes up
	atGate    bool
	shutFor   map[Claim]int64 // the units with which each gate was kept shut

	keeper *keeper // of its slots

	mu      sync.Mutex // for ending it
	endings []ending
	id      int64 // 0 until it travels
	issued  int64 // when it first did, in seconds since the Unix epoch
	oldMark Claim // if the first release issued it

	oneClaim    [1]Claim // most requests have one, which then needs no more memory
	oneDecision [1]Decision
	spare       []claimDecision // allocated in blocks, and handed out for good
}

// start makes t the undecided ticket of r. It keeps nothing of r's, whose claims can so stay on the caller's stack.
func (t *Ticket) start(l *Limiter, r *Request) {
	if t.claims == nil {
		t.claims, t.decisions = t.oneClaim[:], t.oneDecision[:]
	}
	enforced, all := len(r.Claims), len(r.Claims)+len(r.Shadow)
	t.claims = append(append(slices.Grow(t.claims[:0], all), r.Claims...), r.Shadow...)
	t.decisions = slices.Grow(t.decisions[:0], all)[:all]
	clear(t.decisions)
	t.Request = Request{
		Claims: t.claims[:enforced:enforced], Shadow: t.claims[enforced:],
		MaxWait: r.MaxWait, MaxQueue: r.MaxQueue, WaitForRoom: r.WaitForRoom, Verb: r.Verb, UpTo: r.UpTo, neverHold: r.neverHold,
	}
	t.Decisions, t.Shadow = t.decisions[:enforced:enforced], t.decisions[enforced:]
	t.limiter, t.Held, t.StoreTime, t.err = l, 0, 0, nil
	t.turn, t.atGate, t.shutFor = time.Time{}, false, nil
	t.Repeat, t.Granted, t.endings, t.id, t.oldMark = false, 0, nil, 0, Claim{}
	if t.keeper != nil {
		t.keeper.stop()
		t.keeper = nil
	}
}

func (t *Ticket) outcome() Decision {
	switch len(t.Decisions) {
	case 0:
		return Decision{Allowed: true}
	case 1:
		return t.Decisions[0]
	}
	return Strictest(t.Decisions)
}

// decision returns the outcome, with what [Limiter.Refund] needs of each claim.
func (t *Ticket) decision() Decision {
	d := t.Decision
	for i := 0; i < len(t.Decisions) && len(t.Decisions) > 1; i++ {
		if each := &t.Decisions[i]; each.Receipt.Cost > 0 && !d.holdsChargeOf(each) {
			if len(t.spare) == 0 {
				t.spare = make([]claimDecision, MaxClaims)
			}
			t.spare[0] = claimDecision{limit: each.Limit, receipt: each.Receipt, degraded: each.Degraded, trace: each.Trace, next: d.each}
			d.each, t.spare = &t.spare[0], t.spare[1:]
		}
	}
	return d
}

// Wait returns nil when the request may go. If it was denied, the error is [Decision.Err]'s.
// If ctx ends first, Wait cancels the ticket and returns the context's error.
func (t *Ticket) Wait(ctx context.Context) error {
	if !t.Allowed || t.turn.IsZero() {
		return t.Err()
	}
	err := sleep(ctx, time.Until(t.turn))
	if err != nil {
		_ = t.Cancel(ctx) // if this fails too, the charges stay, which is the safe side
	}
	return err
}
