package ratelimit

import (
	"context"
	"time"
)

// Store keeps usage and decides on it. Programs call it through a [Limiter];
// the storetest package checks an implementation.
type Store interface {
	// Do runs independent operations, in one round trip where it can, and fills in
	// the Decisions or the Err of each. The Limiter has checked them: every claim is
	// valid, no two in an Op name the same state, and Decisions is as long as Claims.
	// Do is called concurrently, and must not keep ops or their slices.
	Do(ctx context.Context, ops []Op)

	// Close releases what the store holds, and closes any store that it wraps.
	Close() error
}

// Op is one operation on 1 to 64 claims.
type Op struct {
	Verb   Verb
	Claims []Claim
	// MaxDelay lets VerbAllow book a place this far ahead, if it names one bucket and nothing else.
	MaxDelay time.Duration

	// Decisions receives one decision for each claim. Allowed says whether that claim
	// fit, even if another's denial left it uncharged; [Strictest] gives the outcome.
	// VerbRefund, VerbCancel and VerbBackfill first read an earlier decision here.
	Decisions []Decision
	// Err is set, and Decisions is meaningless, if the operation got no answer.
	Err error
}

// Verb says what an [Op] does.
type Verb uint8

const (
	// VerbAllow charges all the claims if each fits, and otherwise none.
	VerbAllow Verb = iota
	// VerbPeek reports what VerbAllow would decide.
	VerbPeek
	// VerbInspect is VerbPeek for an onlooker, who may not know the key's Count: a bucket keeps its rate.
	VerbInspect
	// VerbCharge charges the claims whether or not they fit.
	VerbCharge
	// VerbBackfill charges the claims as of the earlier decisions' Receipt.At.
	VerbBackfill
	// VerbRefund gives back what the earlier decisions charged and still counts, up to each claim's cost.
	VerbRefund
	// VerbCancel is VerbRefund for a place in a bucket, but only if nobody has booked behind it.
	VerbCancel
	// VerbCredit lowers usage by each claim's cost, oldest charges first.
	VerbCredit
	// VerbReset forgets usage.
	VerbReset
)

// Decides reports whether the verb tests claims against their limits. The other
// verbs only adjust usage: their decisions are Allowed, and describe what is left.
func (v Verb) Decides() bool { return v <= VerbCharge }
