package ratelimit

import (
	"context"
	"sync"
	"time"
)

// Limiter is the front end to a [Store]. It is safe for concurrent use.
//
// Use Allow to reject what is over the limit, Wait to slow it down instead, and
// Reserve to do the waiting yourself. They are short forms of [Limiter.Admit], which
// also has shadow limits, and returns a [Ticket] to cancel or to settle at the real cost.
//
// A [Concurrency] limit needs Admit: the slots that another verb takes are not renewed, and
// are held until Refund or for one Period.
//
// Each verb takes 1 to 64 claims, and charges all of them or none. Claims on the
// same state add up. A call whose context is already done does nothing and returns
// the context's error, so settle up after a request with [context.WithoutCancel].
type Limiter struct {
	store     Store
	quick     quickStore // nil if store has no shortcut
	observers []Observer
}

// Observer is told once of each request that a [Limiter] decides, however many attempts that took.
type Observer interface {
	// Observe runs before the caller gets its answer. If err is not nil, only the ticket's
	// Request and StoreTime mean anything. It must not keep, change or end the ticket.
	Observe(ctx context.Context, t *Ticket, err error)
}

// New returns a Limiter over store. Any of store's [Layers] that is an [Observer]
// is added to observers. Closing the store is left to the caller.
func New(store Store, observers ...Observer) *Limiter {
	l := &Limiter{store: store, quick: findQuick(store)}
	for layer := range Layers(store) {
		if observer, ok := layer.(Observer); ok {
			l.observers = append(l.observers, observer)
		}
	}
	l.observers = append(l.observers, observers...)
	return l
}

// Allow charges the claims if they fit now. It never blocks on the limit.
func (l *Limiter) Allow(ctx context.Context, claims ...Claim) (d Decision, err error) {
	err = l.allow(ctx, claims, &d) // small enough to inline, so d is written in place
	return
}

func (l *Limiter) allow(ctx context.Context, claims []Claim, d *Decision) (err error) {
	if l.observers != nil || !l.quickAllow(ctx, claims, d) {
		*d, err = l.decide(ctx, claims, Request{})
	}
	return err
}

// Reserve books a place in a bucket up to maxDelay ahead. If it is allowed, the caller goes
// after Delay. For windows, and for several limits, Reserve is Allow. To be able to give
// the place up, use Admit.
func (l *Limiter) Reserve(ctx context.Context, maxDelay time.Duration, claims ...Claim) (Decision, error) {
	if validateClaims(claims) != nil || !namesOneBucket(claims) {
		maxDelay = 0
	}
	return l.decide(ctx, claims, Request{MaxWait: maxDelay, neverHold: true})
}

// Wait blocks until the claims are charged and the caller may go, which a nil error means.
//
// In a bucket it books a place and sleeps, so callers across the fleet go first come,
// first served. Otherwise it sleeps for RetryAfter and tries again. It fails at once,
// uncharged, with [ErrLimited] if ctx's deadline cannot be met or a leaky bucket's
// queue is full, and with [ErrTooLarge] if the cost exceeds the capacity. If ctx ends
// while it sleeps, the place goes back unless somebody has booked behind it.
func (l *Limiter) Wait(ctx context.Context, claims ...Claim) (Decision, error) {
	t := spareTickets.Get().(*Ticket)
	defer spareTickets.Put(t)
	if err := l.admitVerb(ctx, t, claims, Request{MaxWait: Forever}); err != nil {
		return Decision{}, err
	}
	err := t.Wait(ctx)
	if err != nil && t.Allowed {
		return Decision{Limit: t.Limit, Degraded: t.Degraded}, err
	}
	d := t.decision()
	d.Delay += t.Held
	return d, err
}

// Peek reports whether Allow would pass, and writes nothing. Remaining is what is left now.
func (l *Limiter) Peek(ctx context.Context, claims ...Claim) (Decision, error) {
	return l.decide(ctx, claims, Request{Verb: VerbPeek})
}

// Charge records usage even past the limit. Allowed says whether Allow would have passed.
func (l *Limiter) Charge(ctx context.Context, claims ...Claim) (Decision, error) {
	return l.decide(ctx, claims, Request{Verb: VerbCharge})
}

// Refund gives back each claim's cost, but at most what d charged it and still
// counts. It never credits a later window, and does nothing for a denied Allow.
// Call it once for a decision, in the process that got it; a [Ticket] has neither
// restriction. It is [ErrInvalid] if d charged something, but none of these claims.
func (l *Limiter) Refund(ctx context.Context, d Decision, claims ...Claim) error {
	if err := validateClaims(claims); err != nil {
		return err
	}
	r := newRound(l)
	defer r.release()
	op := r.open(nil, VerbRefund, 0)
	for _, c := range claims {
		if charge, ok := d.chargeFor(c); ok {
			op.Claims, op.Decisions = append(op.Claims, c), append(op.Decisions, charge)
		}
	}
	switch {
	case len(op.Claims) > 0:
		return l.Do(ctx, r.ops)
	case d.Receipt.Cost > 0:
		return invalid("Refund: the decision charged none of these claims; it is for another key or limit, or it has been serialised")
	}
	return nil
}

// Credit lowers current usage by each claim's cost, oldest charges first, down to 0.
func (l *Limiter) Credit(ctx context.Context, claims ...Claim) error {
	return l.Do(ctx, []Op{{Verb: VerbCredit, Claims: claims}})
}

// Reset forgets the usage of the claims' keys, and their bans.
func (l *Limiter) Reset(ctx context.Context, claims ...Claim) error {
	return l.Do(ctx, []Op{{Verb: VerbReset, Claims: claims}})
}

// spareTickets is for the verbs, whose callers never see the ticket.
var spareTickets = sync.Pool{New: func() any { return new(Ticket) }}

func (l *Limiter) decide(ctx context.Context, claims []Claim, how Request) (Decision, error) {
	t := spareTickets.Get().(*Ticket)
	defer spareTickets.Put(t)
	if err := l.admitVerb(ctx, t, claims, how); err != nil {
		return Decision{}, err
	}
	return t.decision(), nil
}

func (l *Limiter) admitVerb(ctx context.Context, t *Ticket, claims []Claim, how Request) error {
	if err := validateClaims(claims); err != nil {
		return err
	}
	how.Claims = claims
	t.start(l, &how)
	return l.admit(ctx, t)
}
