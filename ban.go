package ratelimit

import (
	"context"
	"time"
)

// A ban has a state of its own, which the Limiter claims just after the limit that it guards.
// The usage of that state says what is on record.
const (
	// BanRemembered is the usage from when a ban ends until it is forgotten.
	BanRemembered = 1
	// BanInForce is the usage while a key is banned.
	BanInForce = 2
)

// newBanRecord returns the limit whose state holds guarded's bans.
func newBanRecord(guarded *Limit) *Limit {
	s := &guarded.spec
	return &Limit{
		spec:     Spec{Name: s.Name, Algorithm: BanRecord, Count: BanInForce, Period: s.Ban, Ban: s.Ban, MaxBan: s.MaxBan},
		capacity: BanInForce, period: s.Ban, identity: guarded.identity + 1, guarded: guarded,
	}
}

// BanRecord is for stores: it returns the limit whose state holds l's bans, or nil if l has none.
func (l *Limit) BanRecord() *Limit { return l.ban }

// Guarded is for stores: it returns the limit whose bans a [BanRecord] holds, and otherwise nil.
func (l *Limit) Guarded() *Limit { return l.guarded }

// banClaim returns the claim on c's ban record, if op needs one. A cost of 1 bans the key if c is denied.
func (op *Op) banClaim(c Claim) (_ Claim, needed bool) {
	if c.limit.ban == nil || !op.Verb.Decides() && op.Verb != VerbReset {
		return Claim{}, false
	}
	if op.Verb == VerbAllow && !op.mayRetry && c.cost <= c.limit.capacity {
		return c.Under(c.limit.ban).N(1), true
	}
	return c.Under(c.limit.ban).N(0), true
}

// addBan takes in the decision on the claim's ban record.
func (d *Decision) addBan(record *Decision) {
	if record.Used < BanInForce {
		return
	}
	left := record.MoreAfter
	d.Allowed, d.Remaining, d.BannedFor = false, 0, left
	d.MoreAfter, d.ResetAfter = max(d.MoreAfter, left), max(d.ResetAfter, left)
	if !d.Never {
		d.RetryAfter = max(d.RetryAfter, left)
	}
}

// banAfterWaiting bans the keys of a request that could have waited, under each limit that would
// have denied it by itself. A queue does that only when it is full.
func (l *Limiter) banAfterWaiting(ctx context.Context, t *Ticket, left patience) {
	for i := 0; i < len(t.Decisions) && left.inQueues > 0 && t.err == nil; i++ {
		c, d := t.claims[i], &t.Decisions[i]
		tooLong := namesOneBucket(t.Request.Claims) || d.RetryAfter > left.forLimits
		if c.limit.Algorithm().IsQueue() {
			tooLong = d.Used+c.cost > c.limit.capacity && !t.Request.WaitForRoom
		}
		if tooLong {
			l.banIfDenied(ctx, t.Request.Claims, t.Decisions, i)
		}
	}
}

// undoTime is how long a charge may stand on one shard, for a request that another shard has denied.
const undoTime = time.Second

// banIfDenied bans the key of the i'th claim, if an Allow denied it and could not ban it in the same step: it might
// have been tried again, or its claims were on several shards. A share's denial proves nothing.
func (l *Limiter) banIfDenied(ctx context.Context, claims []Claim, decisions []Decision, i int) {
	c, d := claims[i], &decisions[i]
	if c.limit.ban == nil || d.Allowed || d.Never || d.Degraded || d.BannedFor > 0 {
		return
	}
	for j, other := range claims {
		if mayBeFullOfSiblings := other.key != c.key && !decisions[j].Allowed; mayBeFullOfSiblings {
			later := c
			time.AfterFunc(undoTime, func() { l.banIfStillDenied(context.Background(), later, new(Decision)) })
			return
		}
	}
	l.banIfStillDenied(ctx, c, d)
}

func (l *Limiter) banIfStillDenied(ctx context.Context, c Claim, d *Decision) {
	if again, err := l.askStore(ctx, VerbPeek, c); err != nil || again.Allowed || again.Degraded {
		return
	}
	if record, err := l.askStore(ctx, VerbCharge, c.Under(c.limit.ban).N(1)); err == nil { // the call is denied either way
		d.addBan(&record)
	}
}

func (l *Limiter) askStore(ctx context.Context, verb Verb, c Claim) (Decision, error) {
	ops := []Op{{Verb: verb, Claims: []Claim{c}, Decisions: make([]Decision, 1)}}
	l.store.Do(ctx, ops)
	return ops[0].Decisions[0], ops[0].Err
}

func roundUp(d, unit time.Duration) time.Duration { return (d + unit - 1).Truncate(unit) }
