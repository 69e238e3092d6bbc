package fallback

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/split"
	"github.com/ratelimit/ratelimit/internal/table"
)

const (
	// resetLife is how long a ticket's reset waits for the primary. Later, it would forgive much that came after it.
	resetLife = int64(time.Minute / time.Microsecond)
	// lateEnding is how long a ticket's ending waits for a late answer, before it is kept for the primary.
	lateEnding = 400 * time.Millisecond
)

// subjectOf returns the claim that an operation adjusts, and its earlier decision.
func subjectOf(op *ratelimit.Op) (ratelimit.Claim, *ratelimit.Decision) {
	if op.Once {
		return op.Claims[1], &op.Decisions[1]
	}
	return op.Claims[0], &op.Decisions[0]
}

// adjustOnce runs an operation that is guarded by a mark. Only the primary can tell
// whether the mark is there, unless the charge has yet to leave this instance.
func (s *Store) adjustOnce(ctx context.Context, op *ratelimit.Op) {
	c, earlier := subjectOf(op)
	h := s.lock(c)
	g := h.open(s.clock.now()).grantOf(untilOf(c.Limit(), earlier.Receipt.At))
	wasGranted := s.granted(earlier)
	grantedHere := wasGranted && g.total()-g.units[told]+g.forgiven > crumb
	h.unlock()

	switch state := s.shards.stateOf(c); {
	case grantedHere && op.Verb != ratelimit.VerbReset:
		split.MarkThenAdjust(ctx, s, op)
	case state == down || state == recovering && earlier.Degraded:
		s.adjustLater(op)
	default:
		late := s.askOnce(ctx, op, wasGranted)
		if op.Err = late.Err; op.Err == nil {
			copy(op.Decisions, late.Decisions)
		} else if errors.Is(op.Err, ratelimit.ErrUnavailable) {
			s.adjustLater(op)
		}
	}
}

// askOnce returns the primary's answer to a guarded operation, even if that is a little late: only it can say what is a repeat.
func (s *Store) askOnce(ctx context.Context, op *ratelimit.Op, keepMark bool) ratelimit.Op {
	ops, attempt := []ratelimit.Op{split.Copy(op)}, s.shards.attempt()
	s.primary.Do(ctx, ops)
	if s.observeOnce(&ops[0], keepMark); ops[0].Err != nil {
		s.shards.blame(op).failed(attempt, ops[0].Err)
	}
	pending, isLate := errors.AsType[*ratelimit.Pending](ops[0].Err)
	if !isLate {
		return ops[0]
	}
	answer := make(chan ratelimit.Op, 1)
	s.work(func() {
		late := pending.Await()
		s.observeOnce(&late, keepMark)
		answer <- late
	})
	select {
	case late := <-answer:
		return late
	case <-time.After(lateEnding):
	case <-ctx.Done():
	}
	return ops[0]
}

// adjustLater keeps a guarded operation for the primary, and lets it take effect here. Its mark makes
// it safe to send even if it has been sent before, by this instance or another.
func (s *Store) adjustLater(op *ratelimit.Op) {
	later, now := split.Copy(op), s.clock.now()
	later.Err, later.Claims = nil, nil
	for _, c := range op.Claims {
		later.Claims = append(later.Claims, table.Keep(c))
	}
	c, earlier := subjectOf(&later)
	earlier.Receipt.Key = c.Key()

	h := s.lock(c)
	book, mark := h.open(now), op.Claims[0].Limit().Identity()
	repeat := slices.ContainsFunc(book.returns, func(r pendingReturn) bool { return r.op.Claims[0].Limit().Identity() == mark })
	full := len(book.returns) >= maxReturns
	onlyMarks := op.Verb.TakesBack() && c.Cost() == 0
	switch kind := algo.Of(c.Limit()); {
	case repeat || full || onlyMarks && len(book.returns) >= maxReturns/4: // the room is for what changes usage
	case op.Verb.TakesBack():
		s.postpone(h, pendingReturn{op: later, until: kind.Expiry(c.Limit(), &earlier.Receipt)})
	case op.Verb == ratelimit.VerbBackfill:
		earlier.Receipt.At = min(earlier.Receipt.At, now)
		book.add(c.Limit(), float64(c.Cost()), told, earlier.Receipt.At)
		s.postpone(h, pendingReturn{op: later, until: kind.Expiry(c.Limit(), &ratelimit.Receipt{At: now, Level: c.Cost()})})
	default:
		s.postpone(h, pendingReturn{op: later, until: now + resetLife})
	}
	h.unlock()

	if full && !repeat && !onlyMarks {
		op.Err = fmt.Errorf("%w: too many tickets are waiting for it (%w)", ratelimit.ErrUnavailable, ratelimit.ErrNotRun)
		return
	}
	if op.Verb == ratelimit.VerbReset && !repeat {
		s.resetHere(op.Claims[1:])
	}
	acknowledge(op)
	op.Decisions[0].Allowed = !repeat
}

// observeOnce takes in the answer to a guarded operation. Its mark matters here only if this instance might act on the charge alone.
func (s *Store) observeOnce(op *ratelimit.Op, keepMark bool) {
	if op.Err != nil || !op.Decisions[0].Allowed {
		return
	}
	if keepMark {
		s.observe(sighting{verb: ratelimit.VerbAllow, claim: op.Claims[0], decision: &op.Decisions[0]})
	}
	for i, c := range op.Claims[1:] {
		s.observe(sighting{verb: op.Verb, claim: c, decision: &op.Decisions[1+i]})
	}
}
