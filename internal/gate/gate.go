// Package gate admits a request under several limits, for the HTTP, gRPC and service
// front ends. It adds to the Limiter what they all need: shadow limits, and leaky
// buckets that queue even when the request has other limits.
package gate

import (
	"context"
	"math"
	"time"

	"github.com/ratelimit/ratelimit"
)

// Forever is a wait that only a queue's capacity bounds.
const Forever = time.Duration(math.MaxInt64)

// Entry is one claim of a request, and what became of it.
type Entry struct {
	Claim ratelimit.Claim
	// Shadow claims are counted on their own, and never deny or delay the request.
	Shadow bool
	// Decision is zero, with no Limit, if the claim was not reached or a shadow claim failed.
	Decision ratelimit.Decision
}

func (e *Entry) queues() bool { return e.Claim.Limit().Algorithm() == ratelimit.LeakyBucket }

// Outcome sums up the entries that are enforced. With none, it allows.
func Outcome(entries []Entry) ratelimit.Decision {
	decisions := make([]ratelimit.Decision, 0, 4)
	for i := range entries {
		if e := &entries[i]; !e.Shadow && e.Decision.Limit != nil {
			decisions = append(decisions, e.Decision)
		}
	}
	if len(decisions) == 0 {
		return ratelimit.Decision{Allowed: true}
	}
	return ratelimit.Strictest(decisions)
}

// Pass admits a request, and returns when it may go. It queues in leaky buckets, and waits
// up to maxWait for other limits. If ctx ends first, the request's places and charges go back.
func Pass(ctx context.Context, lim *ratelimit.Limiter, entries []Entry, maxWait time.Duration) (ratelimit.Decision, error) {
	if len(entries) == 1 && maxWait <= 0 && !entries[0].Shadow && !entries[0].queues() {
		var err error
		entries[0].Decision, err = lim.Allow(ctx, entries[0].Claim)
		return entries[0].Decision, err
	}
	start, maxQueue := time.Now(), Forever
	if deadline, ok := ctx.Deadline(); ok {
		maxQueue = deadline.Sub(start)
	}
	for {
		waited := time.Since(start)
		patience := min(maxWait, maxQueue) - waited
		d, err := Book(ctx, lim, entries, patience, maxQueue-waited)
		switch {
		case err != nil:
			return d, err
		case d.Allowed:
			if err = Sleep(ctx, d.Delay); err != nil {
				GiveBack(ctx, lim, entries, true)
			}
			return d, err
		case d.Never || d.Unavailable || d.RetryAfter > patience || bookedAhead(entries, d.Limit):
			return d, nil
		}
		if err := Sleep(ctx, d.RetryAfter); err != nil {
			return d, err
		}
	}
}

// bookedAhead reports whether l's denial already allowed for all the time that the request would wait.
func bookedAhead(entries []Entry, l *ratelimit.Limit) bool {
	return l.Algorithm() == ratelimit.LeakyBucket || l.Algorithm() == ratelimit.TokenBucket && enforced(entries) == 1
}

func enforced(entries []Entry) (n int) {
	for i := range entries {
		if !entries[i].Shadow {
			n++
		}
	}
	return n
}

// Book charges all the enforced claims or none, and does not sleep: the request may go after
// the decision's Delay. A lone token bucket lends up to maxDelay, and leaky buckets queue up to maxQueue.
func Book(ctx context.Context, lim *ratelimit.Limiter, entries []Entry, maxDelay, maxQueue time.Duration) (ratelimit.Decision, error) {
	t := trips.Get().(*trip)
	defer trips.Put(t)
	if enforced(entries) > 1 {
		maxDelay = 0 // a loan would move the request off its place in a queue
	}
	t.together(ratelimit.VerbAllow, entries, maxDelay, maxQueue <= 0)
	for i := range entries {
		if e := &entries[i]; !e.Shadow {
			e.Decision = ratelimit.Decision{}
		} else if e.Decision.Limit == nil { // once, however often the request tries
			t.alone(ratelimit.VerbAllow, entries, i, shadowDelay(e, maxDelay, maxQueue))
		}
	}
	err := t.run(ctx, lim, entries)

	// Queues come second, because a place cannot always be given back.
	if err == nil && maxQueue > 0 && Outcome(entries).Allowed {
		for i := range entries {
			if e := &entries[i]; e.queues() && !e.Shadow {
				t.alone(ratelimit.VerbAllow, entries, i, maxQueue)
			}
		}
		if err = t.run(ctx, lim, entries); err != nil || !Outcome(entries).Allowed {
			GiveBack(ctx, lim, entries, true)
		}
	}
	if err != nil {
		return ratelimit.Decision{}, err
	}
	return Outcome(entries), nil
}

func shadowDelay(e *Entry, maxDelay, maxQueue time.Duration) time.Duration {
	if e.queues() {
		return maxQueue
	}
	return maxDelay
}

// Apply runs a verb that books nothing ahead on all the entries, in one round trip.
func Apply(ctx context.Context, lim *ratelimit.Limiter, verb ratelimit.Verb, entries []Entry) (ratelimit.Decision, error) {
	t := trips.Get().(*trip)
	defer trips.Put(t)
	t.together(verb, entries, 0, true)
	for i := range entries {
		if entries[i].Shadow {
			t.alone(verb, entries, i, 0)
		}
	}
	if err := t.run(ctx, lim, entries); err != nil {
		return ratelimit.Decision{}, err
	}
	return Outcome(entries), nil
}

// GiveBack refunds what entries were charged, even if ctx is done. If the request never
// went, a place that it booked ahead is cancelled instead. A failure leaves the charge.
func GiveBack(ctx context.Context, lim *ratelimit.Limiter, entries []Entry, neverWent bool) {
	var ops []ratelimit.Op
	for i := range entries {
		if e := &entries[i]; e.Decision.Receipt.Cost > 0 {
			op := ratelimit.Op{Verb: ratelimit.VerbRefund, Claims: []ratelimit.Claim{e.Claim}, Decisions: []ratelimit.Decision{e.Decision}}
			if neverWent && (e.queues() || e.Decision.Delay > 0) {
				op.Verb = ratelimit.VerbCancel
			}
			ops, e.Decision.Receipt.Cost = append(ops, op), 0
		}
	}
	if len(ops) > 0 {
		_ = lim.Do(context.WithoutCancel(ctx), ops)
	}
}

// Sleep returns after d, or with ctx's error if that ends first.
func Sleep(ctx context.Context, d time.Duration) error {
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
