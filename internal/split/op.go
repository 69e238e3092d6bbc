package split

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
)

// insistEvery separates attempts on a store that fails at once.
const insistEvery = 50 * time.Millisecond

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

// ShardFunc returns store's Shard method, or, if it has none, a function that puts every key in one shard.
func ShardFunc(store ratelimit.Store) func(key string) string {
	if sharded, ok := store.(interface{ Shard(key string) string }); ok {
		return sharded.Shard
	}
	return func(string) string { return "" }
}
