package redislimit

import (
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
)

const (
	// maxBacklog is how long a call waits its turn at a server that is answering, if Timeout is no longer.
	maxBacklog = time.Second
	// connectTrips is how many round trips a new connection may add: TCP, TLS and go-redis's handshake.
	connectTrips = 4
	// minTrip is the least time for which a connection is attempted, or a reply is read.
	minTrip = 10 * time.Second

	ticksPerTimeout  = 20
	minTick, maxTick = 500 * time.Microsecond, 5 * time.Millisecond
)

// patience is how long a batch's callers have waited. It is counted in the watch's ticks, each
// of which goes through the scheduler's queue. So when this process is too busy to read a
// reply, or is paused, the count slows with it, and Redis is not blamed.
type patience struct {
	waited, silence time.Duration // in all; and since heardAt
	heardAt         moment        // when the batch began, or last saw the server make progress
	connected       bool
	over            bool // the batch has its answer
}

func (s *Store) longestTrip() time.Duration { return max(minTrip, 10*s.opts.Timeout) }

// heard notes that the server answered b. That is progress for all who wait behind it,
// but not for a batch that was written earlier, whose connection may be dead.
func (l *lane) heard(b *batch, asked moment) {
	now := now()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.roundTrip = min(max(now-asked, 1), l.store.opts.Timeout)
	for _, other := range l.inFlight {
		if other.sentAt >= b.sentAt || !other.wire.isUsed() {
			other.patience.heardAt = now
		}
	}
	for _, other := range l.queue {
		other.patience.heardAt = now
	}
}

// failed notes that the server could not be reached, so that nobody waits long for a connection.
func (l *lane) failed() {
	l.mu.Lock()
	l.roundTrip = 0
	l.mu.Unlock()
	l.store.reloadTopology()
}

// watch releases callers who have waited too long. It runs while any are waiting.
func (l *lane) watch() {
	tick := min(max(l.store.opts.Timeout/ticksPerTimeout, minTick), maxTick)
	for last, waiting := now(), true; waiting; {
		time.Sleep(tick)
		runtime.Gosched()
		now := now()
		step := min(now-last, 2*tick)
		last = now

		l.mu.Lock()
		silent := l.releaseOverdue(now, step)
		waiting = len(l.queue)+len(l.inFlight) > 0
		l.watched = waiting
		next := l.next()
		l.mu.Unlock()
		if l.start(next); silent {
			l.store.reloadTopology()
		}
	}
}

// releaseOverdue reports whether the server's silence released anyone. The caller holds the lock.
func (l *lane) releaseOverdue(now moment, step time.Duration) (silent bool) {
	timeout, toConnect := l.store.opts.Timeout, connectTrips*l.roundTrip
	overdue := func(b *batch) bool {
		p := &b.patience
		p.waited += step
		p.silence = min(p.silence+step, now-p.heardAt)
		if !p.connected && b.wire.isUsed() {
			p.connected, p.silence = true, max(p.silence-toConnect, 0)
		}
		switch {
		case p.over:
			return false
		case p.connected && p.silence >= timeout:
			l.release(b, silence(timeout, true))
		case !p.connected && p.silence >= timeout+toConnect:
			l.release(b, silence(timeout, !b.wire.shut()))
		case !p.connected && p.waited-p.silence >= max(maxBacklog, timeout) && b.wire.shut():
			l.release(b, fmt.Errorf("%w: redis: %w", ratelimit.ErrUnavailable, ratelimit.ErrBusy))
			return true
		default:
			return false
		}
		silent = true
		return true
	}
	l.inFlight = slices.DeleteFunc(l.inFlight, overdue)
	l.queue = slices.DeleteFunc(l.queue, overdue)
	if silent {
		l.roundTrip = 0
	}
	return silent
}

// release lets b's callers go, and leaves its round trip running. Of those that have yet
// to get a connection one is left, which is enough to get it made.
func (l *lane) release(b *batch, cause error) {
	b.cause = cause
	close(b.released)
	switch sent := b.ctx != nil; {
	case !sent || !b.wire.isShut():
	case l.dialling == nil:
		l.dialling = b
	default:
		b.cancel()
	}
}
