package fallback

import (
	"context"
	"errors"
	"slices"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/split"
	"github.com/ratelimit/ratelimit/internal/table"
)

// route says who answers a claim.
type route uint8

const (
	toPrimary route = iota
	toShare         // the breaker is open
	toBoth          // the primary is back, but others may not have paid it yet
	toLater         // a refund for a primary that is away
)

// Do implements [ratelimit.Store].
func (s *Store) Do(ctx context.Context, ops []ratelimit.Op) {
	if !s.breakers.anyOpen() && !slices.ContainsFunc(ops, func(op ratelimit.Op) bool { return !op.Verb.Decides() }) {
		s.primary.Do(ctx, ops)
		for i := range ops {
			s.afterPrimary(&ops[i], true)
		}
		return
	}

	var divided []*split.Parts[route]
	for i := range ops {
		if op := &ops[i]; len(op.Claims) == 1 && s.route(op, 0) == toShare {
			s.standIn(op, true)
		} else {
			divided = append(divided, split.By(op, func(claim int) route { return s.route(op, claim) }))
		}
	}
	s.doDivided(ctx, divided)
}

func takesBack(v ratelimit.Verb) bool { return v == ratelimit.VerbRefund || v == ratelimit.VerbCancel }

func (s *Store) route(op *ratelimit.Op, claim int) route {
	r := s.breakers.route(op.Claims[claim].Key())
	switch {
	case takesBack(op.Verb) && op.Decisions[claim].Degraded: // a refund goes to whoever charged
		return toShare
	case takesBack(op.Verb) && r == toShare:
		return toLater
	case r == toBoth && (!op.Verb.Decides() || s.mode != LocalShare):
		return toPrimary
	}
	return r
}

// doDivided runs the local parts of some operations, then the rest in one round trip.
func (s *Store) doDivided(ctx context.Context, divided []*split.Parts[route]) {
	type pending struct{ part, share *ratelimit.Op }
	var waiting []pending
	var remote []ratelimit.Op
	for _, p := range divided {
		for i, r := range p.Places {
			next := pending{part: &p.Ops[i]}
			switch r {
			case toShare:
				s.standIn(next.part, true)
				continue
			case toLater:
				s.debts.postpone(next.part)
				continue
			case toBoth:
				if s.shares.do(next.part, nil); next.part.Verb != ratelimit.VerbCharge && !split.Passed(next.part) {
					continue
				}
				next.share = new(split.Copy(next.part))
			default:
			}
			waiting, remote = append(waiting, next), append(remote, split.Copy(next.part))
		}
	}
	if len(remote) > 0 {
		s.primary.Do(ctx, remote)
	}
	for i, w := range waiting {
		if w.part.Err = remote[i].Err; w.part.Err == nil { // otherwise its receipts are still needed
			copy(w.part.Decisions, remote[i].Decisions)
		}
		if w.share != nil && (w.part.Err != nil || w.part.Verb == ratelimit.VerbAllow && !split.Passed(w.part)) {
			w.share.Verb = ratelimit.VerbRefund
			s.shares.do(w.share, nil)
		}
		s.afterPrimary(w.part, w.share == nil)
	}
	for _, p := range divided {
		p.Join(ctx, s.Do)
	}
}

// afterPrimary answers op if the primary did not. Otherwise it may learn from the answer,
// which starts the key's share afresh.
func (s *Store) afterPrimary(op *ratelimit.Op, learn bool) {
	err := op.Err
	if err == nil {
		for i := 0; i < len(op.Claims) && learn; i++ {
			s.census.note(op.Claims[i].Limit().Name())
			s.shares.remember(op.Verb, op.Claims[i], &op.Decisions[i])
		}
		return
	}
	if !errors.Is(err, ratelimit.ErrUnavailable) {
		if errors.Is(err, context.DeadlineExceeded) && s.suspect.Load() == nil {
			s.suspect.Store(new(table.Keep(probeLimit.ForStored(failedClaim(op).Key()))))
		}
		return // the caller's own context ended, or its key is unreadable
	}
	s.breakers.fail(op)
	op.Err = nil
	// What may have reached the primary is never sent to it again.
	switch notRun := errors.Is(err, fault.ErrNotRun); {
	case !takesBack(op.Verb):
		s.standIn(op, notRun)
	case notRun:
		s.debts.postpone(op)
	default:
		op.Err = err
	}
	s.strays.Store(true)
}
