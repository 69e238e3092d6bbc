package ratelimit

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

// Do runs independent operations in one round trip, and gives a decision for each
// claim. It sizes each Op's Decisions, reusing their memory, and returns the first Err.
// If any operation is invalid, none runs. Observers are told of each that decides.
func (l *Limiter) Do(ctx context.Context, ops []Op) (err error) {
	for i := range ops {
		err = cmp.Or(err, ops[i].prepare())
	}
	if err = cmp.Or(err, ctx.Err()); err != nil {
		for i := range ops {
			ops[i].Err = err
		}
		return err
	}
	started := l.startTimer()
	l.do(ctx, ops)
	took := l.stopTimer(started)
	for i := range ops {
		op := &ops[i]
		if err = cmp.Or(err, callersError(ctx, op.Err)); l.observers != nil && op.Verb.Decides() {
			_ = l.finish(ctx, &Ticket{Request: Request{Verb: op.Verb, Claims: op.Claims}, Decisions: op.Decisions, StoreTime: took, err: op.Err})
		}
	}
	return err
}

func (op *Op) prepare() error {
	if err := validateClaims(op.Claims); err != nil {
		return err
	}
	switch n := len(op.Claims); {
	case !op.Verb.known():
		return invalid("Verb %d", op.Verb)
	case op.Once && (op.Verb.Decides() || n != 2 || op.Claims[0].key != op.Claims[1].key || op.Claims[1].limit.Count() == 0):
		return invalid("Once: needs a verb that adjusts, and two claims on one key")
	case op.Verb == VerbCredit && slices.ContainsFunc(op.Claims, Claim.isForSlots):
		return invalid("Credit: slots are freed only by their holders, or by Reset")
	case op.Verb == VerbRenew && (n > 1 || !op.Claims[0].isForSlots()):
		return invalid("VerbRenew: needs one claim, on a concurrency limit")
	case !op.Verb.Revisits():
		op.Decisions = slices.Grow(op.Decisions[:0], n)[:n]
	case len(op.Decisions) != n:
		return invalid("number of Decisions %d: must be %d, one for each claim", len(op.Decisions), n)
	}
	op.Err = nil
	return nil
}

// callersError returns ctx's own error, if that is why the store failed.
func callersError(ctx context.Context, err error) error {
	if err != nil && errors.Is(err, ctx.Err()) {
		return ctx.Err()
	}
	return err
}

// startTimer reads the clock only if somebody is watching.
func (l *Limiter) startTimer() time.Duration {
	if l.observers == nil {
		return 0
	}
	return time.Since(processStart)
}

func (l *Limiter) stopTimer(started time.Duration) time.Duration { return l.startTimer() - started }

var processStart = time.Now()

var spareOps = sync.Pool{New: func() any { return new([1]Op) }}

// runAlone is a round for a ticket that needs only one operation, which can then work on the ticket's own memory.
func (l *Limiter) runAlone(ctx context.Context, t *Ticket, left patience, mayRetry bool) {
	ops := spareOps.Get().(*[1]Op)
	op, claims := &ops[0], t.Request.Claims
	op.Verb, op.Claims, op.Decisions, op.MaxDelay, op.Err = t.Request.Verb, claims, t.Decisions, max(left.with(claims[0]), 0), nil
	op.mayRetry, op.Divisible = mayRetry, mayRetry && t.Request.UpTo
	started := l.startTimer()
	l.do(ctx, ops[:])
	t.StoreTime += l.stopTimer(started)
	t.err = callersError(ctx, op.Err)
	op.Claims, op.Decisions = nil, nil
	spareOps.Put(ops)
}

// round gathers the operations of one round trip, and hands their decisions to tickets.
type round struct {
	limiter *Limiter
	ops     []Op
	tickets []*Ticket // for each op
	places  []int     // in its ticket, for each claim of each op
}

var spareRounds = sync.Pool{New: func() any { return new(round) }}

func newRound(l *Limiter) *round {
	r := spareRounds.Get().(*round)
	r.limiter = l
	return r
}

func (r *round) release() {
	clear(r.tickets)
	r.ops, r.tickets, r.places = r.ops[:0], r.tickets[:0], r.places[:0]
	spareRounds.Put(r)
}

// open begins an operation, reusing the memory of an old one.
func (r *round) open(t *Ticket, verb Verb, maxDelay time.Duration) *Op {
	r.ops, r.tickets = slices.Grow(r.ops, 1)[:len(r.ops)+1], append(r.tickets, t)
	op := &r.ops[len(r.ops)-1]
	*op = Op{Verb: verb, MaxDelay: max(maxDelay, 0), Claims: op.Claims[:0], Decisions: op.Decisions[:0]}
	return op
}

// add puts a claim in the last operation, for one of its ticket's decisions.
func (r *round) add(t *Ticket, place int, c Claim) {
	op := &r.ops[len(r.ops)-1]
	op.Claims, op.Decisions, r.places = append(op.Claims, c), append(op.Decisions, t.decisions[place]), append(r.places, place)
}

// addRequest adds an operation for the enforced claims, and one for each shadow claim that has
// yet to be counted. The lead is only looked at, so that it has figures if the others deny.
func (r *round) addRequest(t *Ticket, left patience, lead int) {
	claims, verb := t.Request.Claims, t.Request.Verb
	if len(claims) > 0 {
		r.open(t, verb, left.with(claims[0])) // the store books ahead only for one state
		r.ops[len(r.ops)-1].mayRetry = left.inQueues > 0
	}
	if lead != noLead {
		r.ops[len(r.ops)-1].MaxDelay = 0 // a loan would move the request off its place in the queue
	}
	for i, c := range claims {
		if !t.leads(lead, c) {
			r.add(t, i, c)
		}
	}
	for i, c := range claims {
		if t.leads(lead, c) {
			r.open(t, VerbPeek, 0)
			r.add(t, i, c.N(0))
		}
	}
	r.addShadows(t, left)
}

func (r *round) addShadows(t *Ticket, left patience) {
	for i, c := range t.Request.Shadow {
		if t.Shadow[i].Limit == nil {
			r.open(t, t.Request.Verb, left.with(c))
			r.add(t, len(t.Decisions)+i, c)
		}
	}
}

// run gives the tickets their decisions, or an error. A shadow claim's error is dropped.
func (r *round) run(ctx context.Context) {
	if len(r.ops) == 0 {
		return
	}
	started := r.limiter.startTimer()
	r.limiter.do(ctx, r.ops)
	took, places := r.limiter.stopTimer(started), r.places
	for i := range r.ops {
		op, t := &r.ops[i], r.tickets[i]
		if i == 0 || t != r.tickets[i-1] {
			t.StoreTime += took
		}
		for j, place := range places[:len(op.Claims)] {
			if op.Err == nil {
				t.decisions[place] = op.Decisions[j]
			} else if place < len(t.Decisions) {
				t.err = cmp.Or(t.err, callersError(ctx, op.Err))
			}
		}
		places = places[len(op.Claims):]
	}
}
