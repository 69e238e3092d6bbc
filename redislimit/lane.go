package redislimit

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// maxBatch bounds the claims in a batch, and so the time for which it holds Redis's
	// one thread. The script numbers them in a byte.
	maxBatch = 128
	// A batch goes when nothing is in flight. One of eagerBatch claims also goes beside one
	// that is no larger, so that Redis works while the client does, and a full one beside several.
	eagerBatch  = 16
	maxInFlight = 8
	// idleSender is how long a sender waits for more work. Reusing one spares a lone
	// caller the time it takes to grow a new goroutine's stack.
	idleSender = time.Second
)

// lane gathers the calls for one server into batches.
type lane struct {
	store  *Store
	client redis.UniversalClient
	addr   string
	number int
	idle   chan *batch // idle senders receive here

	mu       sync.Mutex
	queue    []*batch // not yet sent; the last takes new calls
	inFlight int
	claims   int // in flight
}

// batch is the calls that share a round trip. It belongs to none of them.
type batch struct {
	calls  []*call
	claims int

	ctx    context.Context // ends with the batch
	cancel context.CancelFunc
	timer  *time.Timer
	wire   gate

	done  chan struct{}
	err   error // if the batch was abandoned; otherwise each call has its own result
	ended atomic.Bool
}

var lanesMade atomic.Int64

func newLane(s *Store, client redis.UniversalClient, addr string) *lane {
	return &lane{store: s, client: client, addr: addr, number: int(lanesMade.Add(1)), idle: make(chan *batch)}
}

// join puts those of calls that are for this lane into batches, in order.
func (l *lane) join(calls []*call) {
	l.mu.Lock()
	for _, c := range calls {
		if c.lane != l {
			continue
		}
		if len(l.queue) == 0 || l.queue[len(l.queue)-1].claims+len(c.op.Claims) > maxBatch {
			l.queue = append(l.queue, l.newBatch())
		}
		c.batch = l.queue[len(l.queue)-1]
		c.batch.calls = append(c.batch.calls, c)
		c.batch.claims += len(c.op.Claims)
	}
	next := l.next()
	l.mu.Unlock()
	l.start(next)
}

// newBatch starts the batch's timeout at once: its first caller is already waiting.
func (l *lane) newBatch() *batch {
	b := &batch{done: make(chan struct{})}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	b.timer = time.AfterFunc(l.store.opts.Timeout, func() {
		err := timedOut(l.store.opts.Timeout, b.wire.shut())
		l.store.reloadTopology()
		l.start(l.end(b, err))
	})
	return b
}

// next takes the first batch off the queue, if it may go. The caller holds the lock.
func (l *lane) next() *batch {
	if len(l.queue) == 0 {
		return nil
	}
	b, allowed := l.queue[0], 1
	if len(l.queue) > 1 {
		allowed = maxInFlight
	} else if b.claims >= max(eagerBatch, l.claims) {
		allowed = 2
	}
	if l.inFlight >= allowed {
		return nil
	}
	l.queue = slices.Delete(l.queue, 0, 1)
	l.inFlight++
	l.claims += b.claims
	return b
}

// end releases b's callers, unless that has been done, and returns the batch to send in its place.
func (l *lane) end(b *batch, err error) (next *batch) {
	if b.ended.Swap(true) {
		return nil
	}
	b.cancel()
	l.mu.Lock()
	b.timer.Stop()
	b.err = err
	i := slices.Index(l.queue, b)
	if i >= 0 {
		l.queue = slices.Delete(l.queue, i, i+1)
	}
	small := len(l.queue) == 0 || len(l.queue) == 1 && l.queue[0].claims < eagerBatch
	l.mu.Unlock()
	close(b.done)
	if small {
		runtime.Gosched() // callers who come straight back then ride along, saving a round trip
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if i < 0 {
		l.inFlight--
		l.claims -= b.claims
	}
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
		go l.sender(b)
	}
}

func (l *lane) sender(b *batch) {
	retire := time.NewTicker(idleSender)
	defer retire.Stop()
	t := trip{lane: l}
	for busy := true; ; {
		for ; b != nil; b = l.end(b, nil) {
			t.send(b)
			busy = true
		}
		select {
		case b = <-l.idle:
		case <-retire.C:
			if !busy {
				return
			}
			busy = false
		case <-l.store.closed:
			return
		}
	}
}
