package redislimit

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit"
)

// call carries one operation through a batch. The batch works on a copy, so the
// caller is free to leave at any time.
type call struct {
	op ratelimit.Op // the copy
	// taken is set by whoever comes first: the sender, who sends it, or a caller who leaves.
	taken atomic.Bool

	original *ratelimit.Op
	lane     *lane
	batch    *batch
}

var spareCalls = sync.Pool{New: func() any { return new(call) }}

func (s *Store) newCall(op *ratelimit.Op) *call {
	c := spareCalls.Get().(*call)
	c.op.Verb, c.op.MaxDelay, c.op.Once, c.op.Err = op.Verb, op.MaxDelay, op.Once, nil
	c.op.Claims = append(c.op.Claims[:0], op.Claims...)
	c.op.Decisions = append(c.op.Decisions[:0], op.Decisions...)
	c.original, c.lane = op, s.laneFor(op.Claims[0].Key())
	return c
}

func (c *call) take() bool { return !c.taken.Swap(true) }

// wait gives the original operation its result.
func (c *call) wait(ctx context.Context) {
	b := c.batch
	if cancelled := ctx.Done(); cancelled == nil {
		<-b.released
	} else if !isClosed(b.released) {
		select {
		case <-b.released:
		case <-cancelled:
			c.leave(ctx.Err())
			return
		}
	}
	if !b.answered.Load() {
		c.leave(b.cause)
		return
	}
	c.original.Err = c.op.Err
	copy(c.original.Decisions, c.op.Decisions)
	c.original, c.lane, c.batch = nil, nil, nil
	c.taken.Store(false)
	spareCalls.Put(c)
}

// leave fails the original operation. The batch may still be using c, so it is not reused.
func (c *call) leave(cause error) {
	if c.take() || c.batch.wire.isShut() {
		c.original.Err = notRun(cause)
		return
	}
	unanswered := ratelimit.Op{Verb: c.original.Verb, Once: c.original.Once, Claims: slices.Clone(c.original.Claims), Decisions: slices.Clone(c.original.Decisions)}
	c.original.Err = &ratelimit.Pending{Err: cause, Await: func() ratelimit.Op { return c.await(unanswered) }}
}

func (c *call) await(unanswered ratelimit.Op) ratelimit.Op {
	b := c.batch
	if <-b.released; b.wire.isShut() {
		unanswered.Err = notRun(b.cause)
		return unanswered
	}
	if <-b.ctx.Done(); b.answered.Load() {
		return c.op
	}
	unanswered.Err = fmt.Errorf("%w: redis: the reply never came", ratelimit.ErrUnavailable)
	return unanswered
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
