package lease

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/split"
	"github.com/ratelimit/ratelimit/internal/table"
)

// returnPatience is how long unspent units are offered to a store that does not answer.
const returnPatience = time.Second

// grant is one lease. A goroutine, its holder, fetches it and later returns what is left.
type grant struct {
	left     atomic.Int64
	arrived  atomic.Bool // the fields below are set
	released chan struct{}
	returned chan struct{} // closed when nothing is left of it, or of the key's earlier leases
	// returnedAt is set by then.
	returnedAt time.Duration

	decision      ratelimit.Decision
	sent, expires time.Duration
}

// refill starts to fetch k's next lease, if it is time to.
func (s *Store) refill(k *key, c ratelimit.Claim, now time.Duration) {
	size := k.wanted(max(c.Cost(), 1), now, s.maxAge)
	if size == 0 || !algo.Of(c.Limit()).Leasable {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-s.closing:
	default:
		g, c, earlier := &grant{released: make(chan struct{}, 1), returned: make(chan struct{})}, table.Keep(c).N(size), k.newest
		k.next, k.newest = g, g
		s.holders.Go(func() {
			defer close(g.returned)
			if s.hold(g, c); earlier != nil {
				<-earlier.returned
			}
			g.returnedAt = s.now()
		})
	}
}

func (s *Store) hold(g *grant, c ratelimit.Claim) {
	ops := []ratelimit.Op{{Claims: []ratelimit.Claim{c}, Decisions: make([]ratelimit.Decision, 1)}}
	op := &ops[0]
	// Counting from before the request, a lease ends no later than its window does.
	g.sent = s.now()
	s.shared.Do(context.Background(), ops)
	if split.Await(op); op.Err != nil || op.Decisions[0].Receipt.Cost == 0 {
		g.arrived.Store(true)
		return
	}
	g.decision = op.Decisions[0]
	l, at := c.Limit(), g.decision.Receipt.At
	life := time.Duration(min(algo.Of(l).StepEnd(l, at)-at-1, s.maxAge.Microseconds())) * time.Microsecond
	// A share is too small to lease from, and others may have used the room that was last heard of. Those go straight back.
	if !g.decision.Degraded && leasable(l, g.decision.Remaining) >= 0 {
		g.expires = g.sent + life
	}
	g.left.Store(c.Cost())
	g.arrived.Store(true)

	if lasts := min(g.expires-s.now(), life); lasts > 0 {
		select {
		case <-time.After(lasts):
		case <-g.released:
		case <-s.closing:
		}
	}
	if left := g.left.Swap(0); left > 0 { // if this fails they stay charged, which is the safe side
		op.Verb, op.Claims[0] = ratelimit.VerbRefund, c.N(left)
		split.Insist(s.shared, ops, returnPatience)
	}
}

// wasOut reports whether g, if there is one, may have held units at or after some time.
func (g *grant) wasOut(since time.Duration) bool {
	if g == nil {
		return false
	}
	select {
	case <-g.returned:
		return g.returnedAt >= since
	default:
		return true
	}
}

// awaitReturn reports whether g has gone back in time.
func (g *grant) awaitReturn(ctx context.Context, patience time.Duration) bool {
	select {
	case <-g.returned:
		return true
	case <-ctx.Done():
	case <-time.After(patience):
	}
	return false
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
	age := max(now-g.sent, 0)
	d.more, d.reset = max(whole.MoreAfter-age, 0), max(whole.ResetAfter-age, 0)
	// Its receipt is for its own slice of the lease, which drains before what is left.
	d.at, d.usage = whole.Receipt.At, algo.Level{Units: whole.Receipt.Level - left, Part: whole.Receipt.Part}
	return true
}
