package ratelimit

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

// Limiter is the front end to a [Store]. It is safe for concurrent use.
//
// Use Allow to reject what is over the limit, Wait to slow it down instead, and
// Reserve to do the waiting yourself. When the cost is known only afterwards, use
// Charge, or Allow an estimate and Refund the difference.
//
// Each verb takes 1 to 64 claims, and charges all of them or none. Claims on the
// same state add up. A call whose context is already done does nothing and returns
// the context's error, so settle up after a request with [context.WithoutCancel].
type Limiter struct {
	store Store
	quick quickStore // store, if it is one
}

// New returns a Limiter over store. Closing the store is left to the caller.
func New(store Store) *Limiter {
	quick, _ := store.(quickStore)
	return &Limiter{store: store, quick: quick}
}

// Allow charges the claims if they fit now. It never blocks on the limit.
func (l *Limiter) Allow(ctx context.Context, claims ...Claim) (d Decision, err error) {
	err = l.allow(ctx, claims, &d) // small enough to inline, so d is written in place
	return
}

// Reserve books a place in a bucket up to maxDelay ahead. If it is allowed, the
// caller goes after Delay. For windows, and for several limits, Reserve is Allow.
func (l *Limiter) Reserve(ctx context.Context, maxDelay time.Duration, claims ...Claim) (Decision, error) {
	return l.run(ctx, VerbAllow, maxDelay, nil, claims)
}

// Peek reports whether Allow would pass, and charges nothing. Remaining is what is left now.
func (l *Limiter) Peek(ctx context.Context, claims ...Claim) (Decision, error) {
	return l.run(ctx, VerbPeek, 0, nil, claims)
}

// Charge records usage even past the limit. Allowed says whether Allow would have passed.
func (l *Limiter) Charge(ctx context.Context, claims ...Claim) (Decision, error) {
	return l.run(ctx, VerbCharge, 0, nil, claims)
}

// Refund gives back each claim's cost, but at most what d charged it and still
// counts. It never credits a later window, and does nothing for a denied Allow.
// Call it once for a decision.
func (l *Limiter) Refund(ctx context.Context, d Decision, claims ...Claim) error {
	_, err := l.run(ctx, VerbRefund, 0, &d, claims)
	return err
}

// Credit lowers current usage by each claim's cost, oldest charges first, down to 0.
func (l *Limiter) Credit(ctx context.Context, claims ...Claim) error {
	_, err := l.run(ctx, VerbCredit, 0, nil, claims)
	return err
}

// Reset forgets the usage of the claims' keys.
func (l *Limiter) Reset(ctx context.Context, claims ...Claim) error {
	_, err := l.run(ctx, VerbReset, 0, nil, claims)
	return err
}

// Do runs independent operations in one round trip, and gives a decision for each
// claim. It sizes each Op's Decisions, reusing their memory, and returns the first Err.
// If any operation is invalid, none runs.
func (l *Limiter) Do(ctx context.Context, ops []Op) error {
	err, repeats := ctx.Err(), false
	for i := range ops {
		err = cmp.Or(ops[i].prepare(), err)
		repeats = repeats || err == nil && hasRepeats(ops[i].Claims)
	}
	switch {
	case err != nil:
		for i := range ops {
			ops[i].Err = err
		}
	case repeats:
		l.doMerged(ctx, ops)
	default:
		l.store.Do(ctx, ops)
	}
	for i := range ops {
		if ops[i].Err != nil {
			return ops[i].Err
		}
	}
	return nil
}

func (op *Op) prepare() error {
	if err := validateClaims(op.Claims); err != nil {
		return err
	}
	switch n := len(op.Claims); {
	case !op.Verb.known():
		return invalid("Verb %d", op.Verb)
	case !op.Verb.Revisits():
		op.Decisions = slices.Grow(op.Decisions[:0], n)[:n]
	case len(op.Decisions) != n:
		return invalid("number of Decisions %d: must be %d, one for each claim", len(op.Decisions), n)
	}
	op.Err = nil
	return nil
}

// doMerged adds up claims on the same state, and gives each the decision for the sum.
func (l *Limiter) doMerged(ctx context.Context, ops []Op) {
	merged := slices.Clone(ops)
	for i, op := range ops {
		m := &merged[i]
		m.Claims, m.Decisions = merge(nil, op.Claims), nil
		for _, c := range m.Claims {
			m.Decisions = append(m.Decisions, op.Decisions[indexOfState(op.Claims, c)])
		}
	}
	l.store.Do(ctx, merged)
	for i, m := range merged {
		ops[i].Err = m.Err
		for j, c := range ops[i].Claims {
			ops[i].Decisions[j] = m.Decisions[indexOfState(m.Claims, c)]
		}
	}
}

// call is the memory for one verb. What passes through an interface escapes, so
// the caller's claims are copied here and can stay on its stack.
type call struct {
	op    [1]Op
	spare []claimDecision // allocated in blocks, and handed out for good
}

var calls = sync.Pool{New: func() any { return new(call) }}

// run is the primitive under the verbs. earlier is the decision to take back, if any.
func (l *Limiter) run(ctx context.Context, verb Verb, maxDelay time.Duration, earlier *Decision, claims []Claim) (Decision, error) {
	if err := validateClaims(claims); err != nil {
		return Decision{}, err
	}
	c := calls.Get().(*call)
	defer calls.Put(c)
	op := &c.op[0]
	op.Verb, op.MaxDelay, op.Err = verb, maxDelay, nil
	op.Claims = merge(op.Claims[:0], claims)
	op.Decisions = slices.Grow(op.Decisions[:0], len(op.Claims))[:len(op.Claims)]
	if earlier != nil {
		if op.keepCharged(earlier); len(op.Claims) == 0 {
			return Decision{}, nil
		}
	}
	if err := ctx.Err(); err != nil {
		return Decision{}, err
	}
	switch l.store.Do(ctx, c.op[:]); {
	case op.Err != nil && errors.Is(op.Err, ctx.Err()):
		return Decision{}, ctx.Err()
	case op.Err != nil:
		return Decision{}, op.Err
	case len(op.Decisions) == 1:
		return op.Decisions[0], nil
	}
	d := Strictest(op.Decisions)
	d.each = c.listCharges()
	return d, nil
}

// keepCharged drops the claims that earlier did not charge, and pairs the rest with their receipts.
func (op *Op) keepCharged(earlier *Decision) {
	kept := 0
	for _, c := range op.Claims {
		if d, ok := earlier.chargeFor(c); ok {
			op.Claims[kept], op.Decisions[kept] = c, d
			kept++
		}
	}
	op.Claims, op.Decisions = op.Claims[:kept], op.Decisions[:kept]
}

func (c *call) listCharges() (list *claimDecision) {
	for i := range c.op[0].Decisions {
		if d := &c.op[0].Decisions[i]; d.Receipt.Cost > 0 {
			if len(c.spare) == 0 {
				c.spare = make([]claimDecision, MaxClaims)
			}
			c.spare[0] = claimDecision{limit: d.Limit, receipt: d.Receipt, degraded: d.Degraded, next: list}
			list, c.spare = &c.spare[0], c.spare[1:]
		}
	}
	return list
}
