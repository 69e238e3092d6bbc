package ratelimit

import (
	"context"
	"iter"
	"time"
)

// Store keeps usage and decides on it. Programs call it through a [Limiter];
// the storetest package checks an implementation.
//
// A store that wraps another should have a method Unwrap() Store, so that what lies behind it
// can be found with [As]. If it only observes, a method Transparent() lets the Limiter go
// past it for answers that come straight from memory.
type Store interface {
	// Do runs independent operations, in one round trip where it can, and fills in
	// the Decisions or the Err of each. The Limiter has checked them: every claim is
	// valid, no two in an Op name the same state, and Decisions is as long as Claims. It has
	// put a [BanRecord]'s claim after each that has bans, and a Receipt.Holder in the decision of each for slots.
	// Do is called concurrently, and must not keep ops or their slices.
	Do(ctx context.Context, ops []Op)

	// Close releases what the store holds, and closes any store that it wraps.
	Close() error
}

// Layers yields store, and then each store that it wraps.
func Layers(store Store) iter.Seq[Store] {
	return func(yield func(Store) bool) {
		for layer := store; yield(layer); {
			wrapper, ok := layer.(interface{ Unwrap() Store })
			if !ok {
				return
			}
			layer = wrapper.Unwrap()
		}
	}
}

// As returns the first of store's layers that is a T.
func As[T any](store Store) (found T, ok bool) {
	for layer := range Layers(store) {
		if found, ok = layer.(T); ok {
			break
		}
	}
	return found, ok
}

// Op is one operation on 1 to 64 claims.
type Op struct {
	Verb   Verb
	Claims []Claim
	// MaxDelay lets VerbAllow book a place this far ahead, if it names one bucket and nothing else but its ban record.
	MaxDelay time.Duration
	// Divisible says that a denied VerbAllow will be tried again at a lower cost, so a store need not stretch to fit it.
	Divisible bool
	// Once makes a verb that adjusts safe to repeat. Of two claims on one key, the first is a mark: it is
	// decided as by VerbAllow, and in the same step the verb applies to the second, and its ban record, only if it fit.
	Once bool

	// Decisions receives one decision for each claim. Allowed says whether that claim
	// fit, even if another's denial left it uncharged; [Strictest] gives the outcome.
	// A verb that [Verb.Revisits] first reads an earlier decision here.
	Decisions []Decision
	// Err is set, and Decisions is meaningless, if the operation got no answer. The
	// operation may still have run, unless Err wraps [ErrNotRun]. If it wraps a [Pending],
	// the answer is on its way.
	Err error

	mayRetry bool // a denial may not be the request's answer, so it bans nobody
}

// Pending is the error of an operation whose caller was released while it was under way.
type Pending struct {
	// Err says why the caller was released: [ErrUnavailable], or its context's error.
	Err error
	// Await blocks for a bounded time, and returns a copy of the operation as it ended.
	// The copy's Err is never a Pending.
	Await func() Op
}

func (p *Pending) Error() string { return p.Err.Error() }

// Unwrap returns p.Err.
func (p *Pending) Unwrap() error { return p.Err }
