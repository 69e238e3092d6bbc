package redislimit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/split"
	"github.com/ratelimit/ratelimit/internal/table"
)

const (
	maxDenials = 50_000
	// denialMargin covers a client that comes back as soon as it may, and is denied again.
	denialMargin = time.Second
)

// across is an operation whose claims no one script may hold.
type across struct {
	*split.Parts[group]
	whole *ratelimit.Op
}

// divide makes a part for each group. The parts of an Allow are charged and then undone if one is
// denied, which for that moment takes from others. So one that is likely to be denied first only looks.
func (s *Store) divide(layout int32, op *ratelimit.Op, mayLook bool) across {
	a := across{split.By(op, func(claim int) group { return s.groupOf(layout, op.Claims[claim]) }), op}
	if mayLook && op.Verb == ratelimit.VerbAllow && slices.ContainsFunc(op.Claims, s.denials.likely) {
		for i := range a.Ops {
			a.Ops[i].Verb = ratelimit.VerbPeek
		}
	}
	return a
}

// join gives the whole operation its result, once the parts have theirs. It reports
// whether they only looked and found room, so that the operation has yet to run.
func (s *Store) join(ctx context.Context, a across) (again bool) {
	looked, err := a.Ops[0].Verb != a.whole.Verb, a.firstError()
	switch {
	case looked && err != nil:
		a.whole.Err = notRun(err)
		return false
	case looked:
		a.Gather(a.whole)
		s.denials.note(a.whole)
		return split.Passed(a.whole)
	case err == nil:
		a.Gather(a.whole)
		if s.denials.note(a.whole); !a.NeedsUndo() {
			return false
		}
	}

	// What is left may take longer than the caller will wait, and must be done all the same.
	result, done := split.Copy(a.whole), make(chan struct{})
	result.Claims = slices.Clone(result.Claims)
	late := slices.ContainsFunc(a.Ops, func(op ratelimit.Op) bool { return split.IsPending(op.Err) })
	go func() {
		defer close(done)
		s.settleParts(a.Parts, &result)
	}()
	switch {
	case !late && s.endsInTime(ctx, done):
		a.whole.Err = result.Err
		copy(a.whole.Decisions, result.Decisions)
	case err == nil: // it is denied, whatever becomes of the undoing
		split.Uncharge(a.whole)
	default:
		a.whole.Err = &ratelimit.Pending{Err: err, Await: func() ratelimit.Op { <-done; return result }}
	}
	return false
}

func (s *Store) endsInTime(ctx context.Context, done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	case <-ctx.Done():
	case <-time.After(s.opts.Timeout):
	}
	return false
}

// firstError says why a part failed, and which, but not what became of that part.
func (a across) firstError() error {
	for i := range a.Ops {
		if err := a.Ops[i].Err; err != nil {
			return &fault.At{Claim: a.Ops[i].Claims[0], Err: causeOf(err)}
		}
	}
	return nil
}

// settleParts waits for parts that are late, undoes what must be undone, and fills in whole.
func (s *Store) settleParts(parts *split.Parts[group], whole *ratelimit.Op) {
	for i := range parts.Ops {
		split.Await(&parts.Ops[i])
	}
	undone := parts.Undo(func(ops []ratelimit.Op) { split.Insist(s, ops, s.longestTrip()) })
	if parts.Gather(whole); whole.Err == nil {
		return
	}
	whole.Err = across{Parts: parts}.firstError()
	mayHaveCharged := slices.ContainsFunc(parts.Ops, func(op ratelimit.Op) bool {
		if op.Err != nil {
			return !errors.Is(op.Err, ratelimit.ErrNotRun)
		}
		return op.Verb != ratelimit.VerbPeek && (op.Verb != ratelimit.VerbAllow || !undone)
	})
	if mayHaveCharged {
		whole.Err = fmt.Errorf("%w; the call's other shards may have been charged", whole.Err)
	} else {
		whole.Err = notRun(whole.Err)
	}
}

// denials remembers the claims that have lately denied a call across groups.
type denials struct{ until func() *table.Table[int64] }

func newDenials() denials {
	return denials{sync.OnceValue(func() *table.Table[int64] { return table.New[int64](maxDenials) })}
}

func (ds denials) likely(c ratelimit.Claim) bool {
	shard, i := ds.until().Lock(table.KeyOf(c), false, 0)
	defer shard.Unlock()
	return algo.TooLarge(c) || i >= 0 && time.Now().UnixMicro() < *shard.Value(i)
}

func (ds denials) note(op *ratelimit.Op) {
	for i, c := range op.Claims {
		if d := &op.Decisions[i]; op.Err == nil && op.Verb == ratelimit.VerbAllow && d.RetryAfter > 0 {
			now, lasts := time.Now().UnixMicro(), (d.RetryAfter + denialMargin).Microseconds()
			shard, position := ds.until().Lock(table.KeyOf(c), true, now)
			*shard.Value(position) = now + lasts
			shard.RankBy(position, c.Limit(), 0, now, lasts)
			shard.Unlock()
		}
	}
}
