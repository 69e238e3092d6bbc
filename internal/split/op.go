package split

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
)

const (
	// insistEvery separates attempts on a store that fails at once.
	insistEvery = 50 * time.Millisecond
	insistFor   = time.Second
)

// Passed reports whether op, which has run, allowed every claim.
func Passed(op *ratelimit.Op) bool {
	return op.Err == nil && !slices.ContainsFunc(op.Decisions, func(d ratelimit.Decision) bool { return !d.Allowed })
}

// Copy returns op with Decisions of its own, so that running it leaves op's as they are.
func Copy(op *ratelimit.Op) ratelimit.Op {
	copied := *op
	copied.Decisions = slices.Clone(op.Decisions)
	return copied
}

// IsPending reports whether an operation that failed with err has an answer on its way.
func IsPending(err error) bool {
	_, pending := errors.AsType[*ratelimit.Pending](err)
	return pending
}

// Await gives op its answer, if that is on its way.
func Await(op *ratelimit.Op) {
	if pending, ok := errors.AsType[*ratelimit.Pending](op.Err); ok {
		late := pending.Await()
		op.Err = late.Err
		copy(op.Decisions, late.Decisions)
	}
}

// Insist runs ops to their end. For some time, it sends again those that certainly did not run.
func Insist(store ratelimit.Store, ops []ratelimit.Op, patience time.Duration) {
	waiting := make([]*ratelimit.Op, len(ops))
	for i := range ops {
		waiting[i] = &ops[i]
	}
	for deadline := time.Now().Add(patience); ; time.Sleep(insistEvery) {
		sent := make([]ratelimit.Op, len(waiting))
		for i, op := range waiting {
			sent[i] = Copy(op)
			sent[i].Err = nil
		}
		store.Do(context.Background(), sent)
		for i, op := range waiting {
			if Await(&sent[i]); sent[i].Err == nil {
				copy(op.Decisions, sent[i].Decisions)
			}
			op.Err = sent[i].Err
		}
		waiting = slices.DeleteFunc(waiting, func(op *ratelimit.Op) bool { return !errors.Is(op.Err, ratelimit.ErrNotRun) })
		if len(waiting) == 0 || !time.Now().Before(deadline) {
			return
		}
	}
}

// MarkThenAdjust runs an operation with Once in two steps, where it cannot be done in one.
// If the second certainly did not run, the mark is taken back, so that a retry can finish it.
func MarkThenAdjust(ctx context.Context, store ratelimit.Store, op *ratelimit.Op) {
	mark := []ratelimit.Op{{Claims: op.Claims[:1], Decisions: op.Decisions[:1]}}
	store.Do(ctx, mark)
	Await(&mark[0])
	adjust := []ratelimit.Op{{Verb: op.Verb, Claims: op.Claims[1:], Decisions: op.Decisions[1:]}}
	if op.Err = mark[0].Err; op.Err != nil {
		return
	} else if !Passed(&mark[0]) {
		adjust[0] = ratelimit.Op{Verb: ratelimit.VerbRefund, Claims: []ratelimit.Claim{op.Claims[1].N(0)}, Decisions: op.Decisions[1:2]} // for its figures
	}
	Insist(store, adjust, insistFor)
	if op.Err = adjust[0].Err; errors.Is(op.Err, ratelimit.ErrNotRun) && Passed(&mark[0]) {
		mark[0].Verb = ratelimit.VerbRefund
		Insist(store, mark, insistFor)
	}
}

// ShardFunc returns the Shard method of one of store's layers, or else a function that puts every key in one shard.
func ShardFunc(store ratelimit.Store) func(key string) string {
	if sharded, ok := ratelimit.As[interface{ Shard(key string) string }](store); ok {
		return sharded.Shard
	}
	return func(string) string { return "" }
}
