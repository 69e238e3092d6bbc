package redislimit

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit"
)

// call carries one operation through a batch. The batch works on a copy, so the
// caller is free to leave at any time.
type call struct {
	op   ratelimit.Op // the copy
	slot int
	gone atomic.Bool // the caller has left

	original *ratelimit.Op
	lane     *lane
	batch    *batch
}

var spareCalls = sync.Pool{New: func() any { return new(call) }}

func (s *Store) newCall(op *ratelimit.Op) *call {
	c := spareCalls.Get().(*call)
	c.op.Verb, c.op.MaxDelay, c.op.Err = op.Verb, op.MaxDelay, nil
	c.op.Claims = append(c.op.Claims[:0], op.Claims...)
	c.op.Decisions = append(c.op.Decisions[:0], op.Decisions...)
	key := op.Claims[0].Key()
	c.original, c.lane, c.slot = op, s.laneFor(key), s.slot(key)
	return c
}

// wait gives the original operation its result.
func (c *call) wait(ctx context.Context) {
	b := c.batch
	if cancelled := ctx.Done(); cancelled == nil {
		<-b.done
	} else if !isClosed(b.done) {
		select {
		case <-b.done:
		case <-cancelled:
			c.gone.Store(true)
			c.original.Err = ctx.Err()
			return
		}
	}
	if b.err != nil {
		c.original.Err = b.err
		return // an abandoned batch may still be using c
	}
	c.original.Err = c.op.Err
	copy(c.original.Decisions, c.op.Decisions)
	c.original, c.lane, c.batch = nil, nil, nil
	spareCalls.Put(c)
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
