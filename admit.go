package ratelimit

import (
	"cmp"
	"context"
	"math"
	"time"
)

// Forever is a wait that only the context, or a queue's capacity, bounds.
const Forever = time.Duration(math.MaxInt64)

// Request is everything that one piece of work asks of a [Limiter]. With no Claims, it is allowed.
type Request struct {
	// Claims are all charged, or none. There may be up to 64.
	Claims []Claim
	// Shadow claims are each counted and reported, but never deny or delay the request. There may be up to 64.
	Shadow []Claim

	// MaxWait is how long the request may wait for its limits. By default it is denied at once.
	MaxWait time.Duration
	// MaxQueue lets it wait longer than that in leaky buckets.
	MaxQueue time.Duration
	// WaitForRoom lets it wait for a place in a leaky bucket that is full, as a client should. A server should deny.
	WaitForRoom bool
	// Verb is VerbAllow, the default; or VerbPeek or VerbCharge, which never wait.
	Verb Verb
	// UpTo lowers the costs to as much as fits now, as [Limiter.AllowUpTo] does. Such a request never waits.
	UpTo bool

	neverHold bool // book ahead, but do not sleep and try again
}

// Admit decides a request. A denial is a ticket that is not Allowed, and no error.
//
// If the request may wait, Admit books it a place in a leaky bucket or a lone token bucket, and
// the caller goes after [Ticket.Wait]. Other limits cannot be booked, so for those Admit itself
// sleeps and tries again. It denies at once if the wait would be too long, or outlast ctx.
func (l *Limiter) Admit(ctx context.Context, r Request) (*Ticket, error) {
	t := new(Ticket)
	if err := l.AdmitInto(ctx, t, r); err != nil {
		return nil, err
	}
	return t, nil
}

// AdmitInto is Admit without the allocation: it overwrites t, which is a zero Ticket or one that is no longer needed.
func (l *Limiter) AdmitInto(ctx context.Context, t *Ticket, r Request) error {
	if err := r.validate(); err != nil {
		return err
	}
	t.start(l, &r)
	err := l.admit(ctx, t)
	t.handOver(ctx, err)
	return err
}

// AdmitEach decides independent requests in one round trip. None of them may wait. If
// the store fails any, it returns the first error, and the others may have been charged.
func (l *Limiter) AdmitEach(ctx context.Context, requests []Request) (tickets []Ticket, err error) {
	r := newRound(l)
	defer r.release()
	tickets = make([]Ticket, len(requests))
	for i := range requests {
		request := &requests[i]
		if request.mayWait() || request.UpTo {
			return nil, invalid("MaxWait, MaxQueue and UpTo: AdmitEach makes only one round trip")
		}
		if err := cmp.Or(request.validate(), ctx.Err()); err != nil {
			return nil, err
		}
		tickets[i].start(l, request)
		r.addRequest(&tickets[i], patience{}, noLead)
	}
	r.run(ctx)
	for i := range tickets {
		err = cmp.Or(err, l.finish(ctx, &tickets[i]))
	}
	for i := range tickets {
		tickets[i].handOver(ctx, err)
	}
	if err != nil {
		return nil, err
	}
	return tickets, nil
}

// handOver readies a decided ticket for its caller, who does not get it after an error.
func (t *Ticket) handOver(ctx context.Context, err error) {
	if err == nil && t.went() {
		t.keepSlots()
	} else {
		t.freeShadowSlots(ctx)
	}
}

func (r *Request) mayWait() bool { return r.MaxWait > 0 || r.MaxQueue > 0 }

func (r *Request) validate() error {
	switch {
	case !r.Verb.Decides():
		return invalid("Verb %v: must be allow, peek or charge", r.Verb)
	case r.UpTo && (r.Verb != VerbAllow || r.mayWait()):
		return invalid("UpTo: is only for an allow that does not wait")
	}
	for _, claims := range [...][]Claim{r.Claims, r.Shadow} {
		if len(claims) > 0 {
			if err := validateClaims(claims); err != nil {
				return err
			}
		}
	}
	return nil
}

// admit is the one path from a request to its decisions.
func (l *Limiter) admit(ctx context.Context, t *Ticket) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if t.Request.UpTo {
		l.attemptUpTo(ctx, t)
		return l.finish(ctx, t)
	}
	var start time.Time
	if t.Request.mayWait() {
		start = time.Now()
	}
	for {
		left := t.patience(ctx)
		l.attempt(ctx, t, left)
		pause, worthIt := l.pauseFor(ctx, t, left)
		if !worthIt {
			l.banAfterWaiting(ctx, t, left)
			return l.finish(ctx, t)
		}
		if t.err = sleep(ctx, pause); t.err != nil {
			return l.finish(ctx, t)
		}
		t.Held = time.Since(start)
	}
}

// patience is how much longer a request may wait.
type patience struct{ forLimits, inQueues time.Duration }

func (t *Ticket) patience(ctx context.Context) patience {
	r := &t.Request
	if r.Verb != VerbAllow || !r.mayWait() {
		return patience{}
	}
	left := Forever
	if deadline, ok := ctx.Deadline(); ok && !r.neverHold { // Reserve's context bounds only the call
		left = time.Until(deadline)
	}
	return patience{forLimits: min(max(r.MaxWait, 0)-t.Held, left), inQueues: min(max(r.MaxWait, r.MaxQueue)-t.Held, left)}
}

func (p patience) with(c Claim) time.Duration {
	if c.limit.Algorithm().IsQueue() {
		return p.inQueues
	}
	return p.forLimits
}

// attempt tries once to charge the request.
func (l *Limiter) attempt(ctx context.Context, t *Ticket, left patience) {
	if r := &t.Request; r.Verb == VerbAllow && left.inQueues <= 0 && len(t.claims) == 1 && l.quick != nil && t.Held == 0 {
		started := l.startTimer()
		if answered := l.quickAllow(ctx, r.Claims, &t.decisions[0]); answered {
			t.StoreTime += l.stopTimer(started)
			return
		}
	}
	lead := t.lead(left)
	if lead == noLead && len(t.Shadow) == 0 && len(t.Decisions) > 0 {
		l.runAlone(ctx, t, left, left.inQueues > 0)
		return
	}
	r := newRound(l)
	defer r.release()
	r.addRequest(t, left, lead)
	// The queue comes second, because a place in it cannot always be given back.
	if r.run(ctx); lead != noLead && t.err == nil && t.outcome().Allowed {
		l.joinQueue(ctx, t, lead, left.inQueues)
	}
}

// pauseFor returns how long a denied request should sleep before it tries again, if that could admit it in time.
func (l *Limiter) pauseFor(ctx context.Context, t *Ticket, left patience) (pause time.Duration, worthIt bool) {
	if t.err != nil || left.inQueues <= 0 || t.Request.neverHold {
		return 0, false
	}
	lead, gate := t.lead(left), noLead
	for i, c := range t.Request.Claims {
		d := &t.Decisions[i]
		if d.Allowed {
			continue
		}
		// A bucket that could have been booked has allowed for the wait already. But a full queue
		// empties, and a fallback's share may be too small for a cost that the shared store will take.
		booked := t.leads(lead, c) || namesOneBucket(t.Request.Claims)
		mayClear := d.Degraded
		if c.limit.Algorithm().IsQueue() {
			mayClear = t.Request.WaitForRoom && (d.Used+c.cost > c.limit.capacity || d.Degraded)
		}
		retryAfter := d.RetryAfter
		if c.isForSlots() {
			retryAfter = max(pollAfter(t.Held), d.BannedFor)
		}
		if d.Never || d.Unavailable || booked && !mayClear || retryAfter > left.with(c) {
			return 0, false
		}
		if pause = max(pause, retryAfter); c.limit.Algorithm().IsQueue() && !booked {
			gate = i
		}
	}
	if gate != noLead {
		turn, hasRoom := l.waitAtGate(ctx, t, t.Request.Claims[gate], left.inQueues-pause)
		return max(pause, turn), hasRoom || t.err == nil && t.Request.WaitForRoom
	}
	return pause, pause > 0
}

// finish sums up the ticket, and tells the observers.
func (l *Limiter) finish(ctx context.Context, t *Ticket) error {
	if t.Decision = t.outcome(); t.err == nil && t.Delay > 0 {
		t.turn = time.Now().Add(t.Delay)
	}
	for _, observer := range l.observers {
		observer.Observe(ctx, t, t.err)
	}
	return t.err
}

func namesOneBucket(claims []Claim) bool {
	return len(claims) > 0 && claims[0].limit.Algorithm().IsBucket() && namesOneState(claims)
}

func namesOneState(claims []Claim) bool {
	for _, c := range claims {
		if !c.sameState(claims[0]) {
			return false
		}
	}
	return true
}

func sleep(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return nil
	}
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
