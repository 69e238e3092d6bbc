package fallback

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/split"
)

// maxMargin is the most time that is kept back from a caller's deadline, for the share to answer in.
const maxMargin = 25 * time.Millisecond

// Do implements [ratelimit.Store].
func (s *Store) Do(ctx context.Context, ops []ratelimit.Op) {
	asked := make([]int, 0, 4) // the operations that go to the primary
	revisits := false
	for i := range ops {
		if revisits = revisits || ops[i].Verb.Revisits(); !s.answerHere(ctx, &ops[i]) {
			asked = append(asked, i)
		}
	}
	if len(asked) == 0 {
		return
	}
	sent := ops
	copied := len(asked) < len(ops) || revisits
	if copied { // a failure must leave the earlier decisions as they are
		sent = make([]ratelimit.Op, len(asked))
		for n, i := range asked {
			sent[n] = split.Copy(&ops[i])
		}
	}

	inTime, cancel := leaveTimeToAnswer(ctx)
	defer cancel()
	attempt := s.shards.attempt()
	s.primary.Do(inTime, sent)
	for n, i := range asked {
		op := &ops[i]
		if op.Err = sent[n].Err; op.Err != nil {
			s.unanswered(op, attempt)
			continue
		}
		claims := op.Claims
		if op.Verb.TakesBack() {
			claims = []ratelimit.Claim{returned(op)}
		}
		if copied {
			copy(op.Decisions, sent[n].Decisions)
		}
		s.answered(inTime, op, claims)
	}
}

// leaveTimeToAnswer returns a context that ends a little before ctx's deadline, if it has one.
func leaveTimeToAnswer(ctx context.Context) (context.Context, context.CancelFunc) {
	deadline, ok := ctx.Deadline()
	if !ok {
		return ctx, func() {}
	}
	return context.WithDeadline(ctx, deadline.Add(-min(time.Until(deadline)/4, maxMargin)))
}

// answerHere answers op if the primary need not or cannot. Otherwise op is now in flight.
func (s *Store) answerHere(ctx context.Context, op *ratelimit.Op) (answered bool) {
	if op.Once {
		s.adjustOnce(ctx, op)
		return true
	}
	if s.mustDivide(op) {
		s.doDivided(ctx, op)
		return true
	}
	state := s.shards.stateOf(op.Claims[0])
	switch {
	case algo.IsForSlots(op.Claims[0]) && (op.Verb.TakesBack() || op.Verb == ratelimit.VerbRenew):
		s.revisitSlots(ctx, op)
		return true
	case op.Verb.TakesBack():
		return s.takeBack(op, state)
	case state == down:
		s.standIn(op, false)
		return true
	case !op.Verb.Decides():
		return false
	}

	s.withholdBans(op)
	missesOurs, missesOthers := s.beginFlight(op)
	withinShare := (state == recovering || missesOthers) && s.mode == LocalShare
	if op.Verb == ratelimit.VerbCharge || !missesOurs && !withinShare {
		return false
	}
	// The primary is missing usage that this instance knows of, or that others have yet to pay.
	s.abortFlight(op, false)
	s.weigh(op, withinShare, func(_ *judge, h held, i int) { h.flight += op.Claims[i].Cost() })
	if split.Passed(op) {
		return false
	}
	for i := range op.Decisions {
		op.Decisions[i].RetryAfter = min(op.Decisions[i].RetryAfter, retryInOutage)
	}
	return true
}

// unanswered decides what becomes of an operation that the primary failed.
func (s *Store) unanswered(op *ratelimit.Op, attempt int64) {
	err := op.Err
	released := errors.Is(err, ratelimit.ErrUnavailable) || errors.Is(err, context.DeadlineExceeded)
	busy := errors.Is(err, ratelimit.ErrBusy)
	s.abortFlight(op, released && !busy)
	if released {
		s.shards.blame(op).failed(attempt, err)
	}
	pending, _ := errors.AsType[*ratelimit.Pending](err)
	ran := !errors.Is(err, ratelimit.ErrNotRun)

	switch {
	case op.Verb.TakesBack():
		s.takeBackLater(op, pending, ran)
	case op.Verb == ratelimit.VerbAllow && busy:
		op.Err = nil
		DenyAll.answer(op)
	case released:
		op.Err = nil
		s.standIn(op, ran)
		if ran {
			s.reconcileLater(op, pending)
		}
	case pending != nil: // the caller has left
		s.reconcileLater(op, pending)
	}
}

// standIn answers op in the primary's place. mayHaveRun says that the primary may have it too.
func (s *Store) standIn(op *ratelimit.Op, mayHaveRun bool) {
	as := owed
	switch {
	case op.Verb == ratelimit.VerbCredit:
		s.creditHere(op, mayHaveRun)
		return
	case op.Verb == ratelimit.VerbRaise && len(op.Claims) == 1 && op.Claims[0].Limit().Algorithm().IsQueue() && !isBlock(op.Claims[0]):
		s.raiseQueue(op)
		return
	case op.Verb == ratelimit.VerbReset || op.Verb == ratelimit.VerbRaise || op.Verb.Revisits() && slices.ContainsFunc(op.Claims, algo.IsForSlots):
		s.refuse(op)
		return
	case s.mode != LocalShare && (op.Verb == ratelimit.VerbAllow || op.Verb == ratelimit.VerbPeek):
		s.mode.answer(op)
		return
	case mayHaveRun:
		as = sent
	case op.Verb != ratelimit.VerbAllow && op.Verb != ratelimit.VerbRestore:
		as = forced
	}
	s.weigh(op, true, func(j *judge, h held, i int) {
		j.grant(h, op.Claims[i], j.bases[i], as, &op.Decisions[i])
		op.Decisions[i].Trace = s.id
		s.listIfOwing(h, op.Claims[i])
	})
	for i, c := range op.Claims {
		if d := &op.Decisions[i]; !op.Verb.Decides() {
			d.Allowed, d.Never, d.RetryAfter = true, false, 0
		} else if s.mode != LocalShare {
			s.mode.decide(c, d)
		}
	}
}

// mustDivide reports whether op's claims may meet different fates. The primary itself
// sees to it that an Allow is all or nothing, so long as all its shards are asked.
func (s *Store) mustDivide(op *ratelimit.Op) bool {
	if len(op.Claims) == 1 {
		return false
	}
	if op.Verb.TakesBack() {
		return true
	}
	if s.shards.troubled.Load() == 0 && (op.Verb == ratelimit.VerbAllow || op.Verb == ratelimit.VerbPeek) {
		return false
	}
	first := s.shards.nameOf(op.Claims[0].Key())
	return slices.ContainsFunc(op.Claims[1:], func(c ratelimit.Claim) bool { return s.shards.nameOf(c.Key()) != first })
}

// doDivided runs op a part at a time. Those decided here go first, so that their denial costs the rest nothing.
func (s *Store) doDivided(ctx context.Context, op *ratelimit.Op) {
	type place struct {
		shard string
		claim int
	}
	parts := split.By(op, func(i int) place {
		if op.Verb.TakesBack() {
			return place{claim: i}
		}
		return place{shard: s.shards.nameOf(op.Claims[i].Key())}
	})
	var rest []ratelimit.Op
	var from []*ratelimit.Op
	denied := false
	for i := range parts.Ops {
		if part := &parts.Ops[i]; s.shards.stateOf(part.Claims[0]) == down {
			s.Do(ctx, parts.Ops[i:i+1])
			denied = denied || !split.Passed(part)
		} else {
			rest, from = append(rest, *part), append(from, part)
		}
	}
	for i := 0; i < len(rest) && denied && op.Verb == ratelimit.VerbAllow; i++ {
		rest[i].Verb = ratelimit.VerbPeek
	}
	s.Do(ctx, rest)
	for i, part := range from {
		*part = rest[i]
	}
	parts.Undo(func(refunds []ratelimit.Op) { s.Do(ctx, refunds) })
	parts.Gather(op)
}
