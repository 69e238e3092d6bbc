package ratelimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"
	"weak"
)

const (
	// renewalsPerPeriod leaves room for one renewal to fail.
	renewalsPerPeriod = 3
	// Nothing says when a slot will be freed, so a request that waits for one asks at intervals that grow between these.
	minPoll, maxPoll = 4 * time.Millisecond, 250 * time.Millisecond
)

func (l *Limit) holdsSlots() bool { return l.spec.Algorithm == Concurrency }

func (c Claim) isForSlots() bool { return c.limit.holdsSlots() }

func pollAfter(waited time.Duration) time.Duration {
	pause := min(max(waited/4, minPoll), maxPoll)
	return pause/2 + rand.N(pause/2)
}

// HoldsSlots reports whether the ticket was given slots of a [Concurrency] limit, which it holds until it is ended.
func (t *Ticket) HoldsSlots() bool {
	for i := range t.claims {
		if t.holdsSlotsOf(i) {
			return true
		}
	}
	return false
}

func (t *Ticket) holdsSlotsOf(i int) bool {
	return t.claims[i].limit.holdsSlots() && t.decisions[i].Receipt.Cost > 0
}

// Context returns a context for the work that holds the ticket's slots. It is cancelled with the
// cause [ErrLost] if they are lost, and when the ticket is ended. Without slots to renew, it is parent.
func (t *Ticket) Context(parent context.Context) context.Context {
	k := t.keeper
	if k == nil {
		return parent
	}
	ctx, cancel := context.WithCancelCause(parent)
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.ended != nil {
		cancel(k.ended)
	} else {
		k.cancels = append(k.cancels, cancel)
	}
	return context.WithValue(ctx, keeperKey{}, k) // so that the renewals go on if only the context is kept
}

// Release ends a ticket that holds slots, at the costs that it was charged, and otherwise does nothing.
// It is Settle for a defer: if the store cannot be told, the slots lapse within a Period.
func (t *Ticket) Release() {
	if t.keeper != nil || t.HoldsSlots() {
		_ = t.Settle(context.Background())
	}
}

// Renew keeps the ticket's slots for another Period, or returns [ErrLost]. A ticket renews them
// by itself until it is turned into text, so this is for one that came from [Limiter.Resume].
func (t *Ticket) Renew(ctx context.Context) error {
	t.mu.Lock()
	slots, ended := t.slots(), t.endings != nil
	t.mu.Unlock()
	switch {
	case ended:
		return fmt.Errorf("%w: the ticket has been ended", ErrLost)
	case len(slots) == 0:
		return invalid("Renew: the ticket holds no slots")
	}
	return t.limiter.onSlots(ctx, VerbRenew, slots)
}

// heldSlots is one claim's slots.
type heldSlots struct {
	claim    Claim
	decision Decision
	shadow   bool
}

func (t *Ticket) slots() (slots []heldSlots) {
	for i, c := range t.claims {
		if t.holdsSlotsOf(i) {
			slots = append(slots, heldSlots{c, t.decisions[i], i >= len(t.Decisions)})
		}
	}
	return slots
}

// onSlots renews or frees slots. What becomes of a shadow claim's is no error.
func (l *Limiter) onSlots(ctx context.Context, verb Verb, slots []heldSlots) (err error) {
	ops := make([]Op, len(slots))
	for i, s := range slots {
		ops[i] = Op{Verb: verb, Claims: []Claim{s.claim}, Decisions: []Decision{s.decision}}
	}
	l.do(ctx, ops)
	for i, op := range ops {
		switch {
		case slots[i].shadow:
		case op.Err != nil:
			err = cmp.Or(err, callersError(ctx, op.Err))
		case op.Decisions[0].Receipt.Cost == 0:
			return fmt.Errorf("%w: %v", ErrLost, op.Claims[0].limit)
		}
	}
	return err
}

// keepSlots begins to renew the slots of a ticket that has just been admitted.
func (t *Ticket) keepSlots() {
	if !t.HoldsSlots() {
		return
	}
	k := &keeper{limiter: t.limiter, slots: t.slots(), period: Forever, keptAt: time.Now()}
	for _, s := range k.slots {
		k.period = min(k.period, s.claim.limit.period)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	t.keeper, k.timer = k, time.AfterFunc(k.period/renewalsPerPeriod, k.renew)
}

// freeShadowSlots gives back what a request that is not going holds. If that fails, they lapse.
func (t *Ticket) freeShadowSlots(ctx context.Context) {
	if len(t.Shadow) > 0 && t.HoldsSlots() {
		_ = t.limiter.onSlots(context.WithoutCancel(ctx), VerbRefund, t.slots())
	}
}

// freeUnanswered frees the slots that an operation may have taken, for a caller who got an error and so no ticket.
func (l *Limiter) freeUnanswered(op *Op) {
	var slots []heldSlots
	for i, c := range op.Claims {
		if c.isForSlots() && (op.Verb == VerbAllow || op.Verb == VerbCharge) && !errors.Is(op.Err, ErrNotRun) {
			slots = append(slots, heldSlots{claim: c, decision: Decision{Receipt: Receipt{Cost: c.cost, Holder: op.Decisions[i].Receipt.Holder}}})
		}
	}
	if len(slots) == 0 {
		return
	}
	pending, isLate := errors.AsType[*Pending](op.Err)
	go func() {
		if isLate {
			pending.Await()
		}
		_ = l.onSlots(context.Background(), VerbRefund, slots) // or else they lapse
	}()
}

type keeperKey struct{}

// keeper renews one ticket's slots.
type keeper struct {
	limiter *Limiter
	slots   []heldSlots
	period  time.Duration // the shortest
	keptAt  time.Time

	mu      sync.Mutex
	timer   *time.Timer // nil once it has stopped
	ended   error
	cancels []context.CancelCauseFunc
}

func (k *keeper) renew() {
	asked, interval := time.Now(), k.period/renewalsPerPeriod
	ctx, cancel := context.WithTimeout(context.Background(), interval)
	defer cancel()
	err := k.limiter.onSlots(ctx, VerbRenew, k.slots)
	if err == nil {
		k.keptAt = asked
	}
	enforced := !k.slots[0].shadow // those come first
	left := k.period - time.Since(k.keptAt)
	if err != nil && !errors.Is(err, ErrLost) && left <= 0 && enforced {
		err = fmt.Errorf("%w: they could not be renewed in time: %w", ErrLost, err)
	}
	if errors.Is(err, ErrLost) {
		k.end(err)
		return
	}

	// The timer must not keep k alive, or a ticket that was dropped would hold its slots for good.
	self := weak.Make(k)
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.timer != nil {
		k.timer = time.AfterFunc(min(interval-time.Since(asked), left), func() {
			if k := self.Value(); k != nil {
				k.renew()
			}
		})
	}
}

// stop ends the renewals. k may be nil.
func (k *keeper) stop() {
	if k == nil {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.timer != nil {
		k.timer.Stop()
		k.timer = nil
	}
}

// end is stop, and also tells the holder why.
func (k *keeper) end(cause error) {
	if k.stop(); k == nil {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.ended = cmp.Or(k.ended, cause)
	for _, cancel := range k.cancels {
		cancel(k.ended)
	}
	k.cancels = nil
}
