package lease

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/table"
)

// grant is one lease. A goroutine, its holder, fetches it and later returns what is left.
type grant struct {
	left     atomic.Int64
	arrived  atomic.Bool // the fields below are set
	released chan struct{}

	decision      ratelimit.Decision
	sent, expires time.Duration
}

// leasable reports whether an algorithm's promise survives spending a little late.
// A leaky bucket's spacing does not, nor does a log's count in any period.
func leasable(a ratelimit.Algorithm) bool {
	return a != ratelimit.LeakyBucket && a != ratelimit.SlidingLog
}

// refill starts to fetch k's next lease, if it is time to.
func (s *Store) refill(k *key, c ratelimit.Claim, now time.Duration) {
	size := k.wanted(c.Cost(), now, s.maxAge)
	if size == 0 || !leasable(c.Limit().Algorithm()) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-s.closing:
	default:
		g, c := &grant{released: make(chan struct{}, 1)}, table.Keep(c).N(size)
		k.next = g
		s.holders.Go(func() { s.hold(g, c) })
	}
}

func (s *Store) hold(g *grant, c ratelimit.Claim) {
	ops := []ratelimit.Op{{Claims: []ratelimit.Claim{c}, Decisions: make([]ratelimit.Decision, 1)}}
	op := &ops[0]
	// Counting from before the request, a lease ends no later than its window does.
	g.sent = time.Since(s.start)
	if s.shared.Do(context.Background(), ops); op.Err != nil || op.Decisions[0].Receipt.Cost == 0 {
		g.arrived.Store(true)
		return
	}
	g.decision = op.Decisions[0]
	life := s.maxAge
	if l, at := c.Limit(), g.decision.Receipt.At; !l.Algorithm().IsBucket() {
		life = min(life, time.Duration(algo.StepEnd(l, at)-at-1)*time.Microsecond)
	}
	g.expires = g.sent + life
	g.left.Store(c.Cost())
	g.arrived.Store(true)

	select {
	case <-time.After(g.expires - time.Since(s.start)):
	case <-g.released:
	case <-s.closing:
	}
	if left := g.left.Swap(0); left > 0 { // if this fails they stay charged, which is the safe side
		op.Verb, op.Claims[0] = ratelimit.VerbRefund, c.N(left)
		s.shared.Do(context.Background(), ops)
	}
}

func (g *grant) pending() bool { return !g.arrived.Load() }

// release tells g's holder, if there is one, not to wait for it to expire.
func (g *grant) release() {
	if g != nil {
		select {
		case g.released <- struct{}{}:
		default:
		}
	}
}

func (g *grant) runningOut(now, maxAge time.Duration) bool {
	return 2*g.left.Load() <= g.decision.Receipt.Cost || g.expires <= now || now-g.sent > maxAge*3/4
}

func (g *grant) spend(c ratelimit.Claim, now time.Duration, d *answer) bool {
	before := g.left.Load()
	left := before - c.Cost()
	// Spenders hold the key's lock, so the swap fails only if the holder took the rest.
	if now >= g.expires || left < 0 || !g.left.CompareAndSwap(before, left) {
		return false
	}
	whole := &g.decision
	d.Degraded, d.Remaining = whole.Degraded, whole.Remaining+left
	d.ResetAfter = max(whole.ResetAfter-max(now-g.sent, 0), 0)
	// Its receipt is for its own slice of the lease, which drains before what is left.
	d.At, d.Level, d.Part = whole.Receipt.At, whole.Receipt.Level-left, whole.Receipt.Part
	return true
}
