package gate

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit"
)

// trip gathers the operations of one round trip.
type trip struct {
	ops     []ratelimit.Op
	entries []int // for each claim of each op, in order
}

var trips = sync.Pool{New: func() any { return new(trip) }}

func (t *trip) newOp(verb ratelimit.Verb, maxDelay time.Duration) *ratelimit.Op {
	t.ops = slices.Grow(t.ops, 1)[:len(t.ops)+1] // keeps the old Op's slices
	op := &t.ops[len(t.ops)-1]
	op.Verb, op.MaxDelay, op.Claims, op.Decisions = verb, maxDelay, op.Claims[:0], op.Decisions[:0]
	return op
}

func (t *trip) add(op *ratelimit.Op, entries []Entry, i int) {
	op.Claims, op.Decisions, t.entries = append(op.Claims, entries[i].Claim), append(op.Decisions, entries[i].Decision), append(t.entries, i)
}

func (t *trip) alone(verb ratelimit.Verb, entries []Entry, i int, maxDelay time.Duration) {
	t.add(t.newOp(verb, maxDelay), entries, i)
}

// together adds one operation on the enforced entries, with or without the leaky buckets.
func (t *trip) together(verb ratelimit.Verb, entries []Entry, maxDelay time.Duration, withQueues bool) {
	var op *ratelimit.Op
	for i := range entries {
		if !entries[i].Shadow && (withQueues || !entries[i].queues()) {
			if op == nil {
				op = t.newOp(verb, maxDelay)
			}
			t.add(op, entries, i)
		}
	}
}

// run gives the entries their decisions, and empties the trip. A shadow claim's error is dropped.
func (t *trip) run(ctx context.Context, lim *ratelimit.Limiter, entries []Entry) (err error) {
	if len(t.ops) > 0 {
		_ = lim.Do(ctx, t.ops) // each Op has its own error
	}
	owners := t.entries
	for i := range t.ops {
		op := &t.ops[i]
		for j, owner := range owners[:len(op.Claims)] {
			if op.Err == nil {
				entries[owner].Decision = op.Decisions[j]
			} else if !entries[owner].Shadow {
				err = op.Err
			}
		}
		owners = owners[len(op.Claims):]
	}
	t.ops, t.entries = t.ops[:0], t.entries[:0]
	return err
}
