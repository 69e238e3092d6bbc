package redislimit

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// maxBatch bounds the claims in a batch, and so the time for which it holds Redis's
	// one thread. The script numbers them in a byte. The largest operation just fits.
	maxBatch = 128
	// eagerBatch is the size at which a batch goes beside another, so that Redis works while the client does.
	eagerBatch  = 32
	maxInFlight = 8
	// minSpacing is the least time that a small batch waits for the one in flight.
	minSpacing = 2 * time.Millisecond
	// idleSender is how long a sender waits for more work. Reusing one spares a lone
	// caller the time it takes to grow a new goroutine's stack.
	idleSender = time.Second
)

// lane gathers the calls for one server into batches.
type lane struct {
	store  *Store
	client redis.UniversalClient
	addr   string
	idle   chan *batch // idle senders receive here

	server traits

	mu       sync.Mutex
	queue    []*batch // not yet sent; the last takes new calls
	inFlight []*batch // sent, and still waited for; oldest first
	// roundTrip is how long the last answer took, up to Timeout. It is 0 once the server has failed or gone silent.
	roundTrip time.Duration
	watched   bool
	dialling  *batch // released, but left to finish making its connection
}

func newLane(s *Store, client redis.UniversalClient, addr string) *lane {
	return &lane{store: s, client: client, addr: addr, idle: make(chan *batch), roundTrip: s.opts.Timeout}
}

// join puts those of calls that are for this lane into batches, in order.
func (l *lane) join(calls []*call) {
	l.mu.Lock()
	for _, c := range calls {
		if c.lane != l {
			continue
		}
		if len(l.queue) == 0 || l.queue[len(l.queue)-1].claims+len(c.op.Claims) > maxBatch {
			l.queue = append(l.queue, newBatch(now()))
		}
		c.batch = l.queue[len(l.queue)-1]
		c.batch.calls = append(c.batch.calls, c)
		c.batch.claims += len(c.op.Claims)
	}
	if !l.watched {
		l.watched = true
		go l.watch()
	}
	next := l.next()
	l.mu.Unlock()
	l.start(next)
}

// next takes the first batch off the queue, if it may go. The caller holds the lock.
func (l *lane) next() *batch {
	if len(l.queue) == 0 || !l.mayGo(l.queue[0]) {
		return nil
	}
	b := l.queue[0]
	l.queue, l.inFlight = slices.Delete(l.queue, 0, 1), append(l.inFlight, b)
	b.sentAt = now()
	b.ctx, b.cancel = context.WithDeadline(context.Background(), processStart.Add(b.sentAt+l.store.longestTrip()))
	return b
}

func (l *lane) mayGo(b *batch) bool {
	switch n := len(l.inFlight); {
	case n == 0:
		return true
	case n == maxInFlight || l.roundTrip == 0:
		return false
	case len(l.queue) > 1: // it is full
		return true
	case n == 1 && b.claims >= max(eagerBatch, l.inFlight[0].claims):
		return true
	default: // on a long link, waiting for the reply would double the latency
		return now()-l.inFlight[n-1].sentAt >= max(l.roundTrip/4, minSpacing)
	}
}

// finish ends b's round trip, and returns the batch to send in its place.
func (l *lane) finish(b *batch) (next *batch) {
	b.answered.Store(!b.wire.isShut())
	b.cancel()
	l.mu.Lock()
	if l.dialling == b {
		l.dialling = nil
	}
	i := slices.Index(l.inFlight, b)
	if i < 0 { // its callers have been released
		defer l.mu.Unlock()
		return l.next()
	}
	b.patience.over = true
	lone := len(l.queue) == 0 && len(b.calls) == 1
	small := len(l.queue) == 0 || len(l.queue) == 1 && l.queue[0].claims < eagerBatch
	if close(b.released); small && !lone {
		l.mu.Unlock()
		runtime.Gosched() // callers who come straight back then ride along, saving a round trip
		l.mu.Lock()
	}
	defer l.mu.Unlock()
	l.inFlight = slices.DeleteFunc(l.inFlight, func(other *batch) bool { return other == b })
	return l.next()
}

// start hands b to a sender. Callers never send: go-redis cannot be interrupted in a read.
func (l *lane) start(b *batch) {
	if b == nil {
		return
	}
	select {
	case l.idle <- b:
	default:
		go (&sender{lane: l, byGroup: map[group]*script{}}).run(b)
	}
}
