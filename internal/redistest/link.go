package redistest

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/fault"
)

// Link is one instance's way to a store that stands in for Redis where time is fake.
type Link struct {
	Store ratelimit.Store
	// Down refuses every operation. Deaf runs it and loses the answer.
	Down, Deaf atomic.Bool
	// Ops counts the operations offered.
	Ops atomic.Int64
}

// oneThread makes each round trip atomic, as a script is in Redis.
var oneThread sync.Mutex

// Do implements [ratelimit.Store].
func (l *Link) Do(ctx context.Context, ops []ratelimit.Op) {
	l.Ops.Add(int64(len(ops)))
	oneThread.Lock()
	defer oneThread.Unlock()
	var err error
	if l.Down.Load() {
		err = fmt.Errorf("%w: the link is down (%w)", ratelimit.ErrUnavailable, fault.ErrNotRun)
	} else if l.Store.Do(ctx, ops); l.Deaf.Load() {
		err = fmt.Errorf("%w: no reply", ratelimit.ErrUnavailable)
	}
	for i := 0; i < len(ops) && err != nil; i++ {
		ops[i].Err = err
	}
}

// Close leaves the store to the other instances.
func (l *Link) Close() error { return nil }
