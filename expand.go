package ratelimit

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
)

// do puts valid operations to the store, in the form that it takes them: claims on the same
// state are added up, a limit's ban record is claimed after it, and each claim for slots has a holder.
func (l *Limiter) do(ctx context.Context, ops []Op) {
	asGiven := true
	for i := range ops {
		asGiven = asGiven && !ops[i].needsExpanding()
	}
	if asGiven {
		l.store.Do(ctx, ops)
		return
	}
	spare := spareExpansions.Get().(*[]Op)
	defer spareExpansions.Put(spare)
	*spare = slices.Grow((*spare)[:0], len(ops))[:len(ops)]
	expanded := *spare
	for i := range ops {
		ops[i].expand(&expanded[i])
	}
	l.store.Do(ctx, expanded)
	for i := range ops {
		op := &ops[i]
		if op.gather(&expanded[i]); op.Err != nil {
			l.freeUnanswered(&expanded[i])
			continue
		}
		for j := 0; j < len(op.Claims) && op.Verb == VerbAllow && !op.mayRetry; j++ {
			l.banIfDenied(ctx, op.Claims, op.Decisions, j)
		}
	}
}

var spareExpansions = sync.Pool{New: func() any { return new([]Op) }}

func (op *Op) needsExpanding() bool {
	for i, c := range op.Claims {
		if !c.limit.plain || indexOfState(op.Claims[:i], c) >= 0 {
			return true
		}
	}
	return false
}

// expand writes the store's form of op over to, reusing its memory.
func (op *Op) expand(to *Op) {
	claims, decisions := to.Claims[:0], to.Decisions[:0]
	for i, c := range op.Claims {
		if indexOfState(op.Claims[:i], c) >= 0 {
			continue
		}
		c = c.plus(op.Claims[i+1:])
		claims, decisions = append(claims, c), append(decisions, op.Decisions[i])
		if c.limit.holdsSlots() && op.Verb.Decides() {
			decisions[len(decisions)-1].Receipt.Holder = 1 + rand.Int64N(math.MaxInt64)
		}
		if ban, needed := op.banClaim(c); needed {
			claims, decisions = append(claims, ban), append(decisions, Decision{})
		}
	}
	*to = *op
	to.Claims, to.Decisions = claims, decisions
}

// gather gives each of op's claims the decision on its state.
func (op *Op) gather(from *Op) {
	if op.Err = from.Err; op.Err != nil {
		return
	}
	for i, c := range op.Claims {
		n := indexOfState(from.Claims, c)
		op.Decisions[i] = from.Decisions[n]
		if c.limit.ban != nil && n+1 < len(from.Claims) && from.Claims[n+1].limit.guarded != nil {
			op.Decisions[i].addBan(&from.Decisions[n+1])
		}
	}
}
