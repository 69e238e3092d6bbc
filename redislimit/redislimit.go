// Package redislimit is the store that many instances share through Redis.
//
// A Lua script decides atomically, on the server's clock. A lone call goes at once;
// calls that arrive while one is in flight share the next round trip. A charge is
// sent at most once. A single server, Sentinel, Cluster and Ring all work.
//
// When Redis cannot answer, calls fail with [ratelimit.ErrUnavailable]. Wrap the
// store in the fallback package's to go on limiting.
package redislimit

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/split"
)

const (
	defaultPrefix  = "rl:"
	defaultTimeout = 100 * time.Millisecond
)

// Options configures a [Store]. The zero value works.
type Options struct {
	// Prefix starts every key. Stores share usage only if their prefixes are equal.
	// Braces in it would choose the Cluster slot of every key. The default is "rl:".
	Prefix string

	// Timeout bounds a round trip, with the wait for its turn, whatever the client's
	// own timeouts are. A call that times out may still be charged. The default is 100 ms.
	Timeout time.Duration

	// Now replaces the server's clock, for tests. Keys still expire by the server's.
	Now func() time.Time
}

// Store keeps usage in Redis. It is safe for concurrent use.
type Store struct {
	client redis.UniversalClient
	opts   Options

	cluster cluster     // client, if it is one
	ring    ring        // likewise
	mapped  atomic.Bool // the cluster client has its slot map, so asking it cannot block

	anyNode *lane    // for a single server, and for keys whose node is not known
	lanes   sync.Map // *redis.Client to *lane
	closed  chan struct{}
	close   func()
}

var _ ratelimit.Store = (*Store)(nil)

// New returns a store on client. It does not wait on the network. opts may be nil.
func New(client redis.UniversalClient, opts *Options) *Store {
	s := &Store{client: client, closed: make(chan struct{})}
	if opts != nil {
		s.opts = *opts
	}
	s.opts.Prefix = cmp.Or(s.opts.Prefix, defaultPrefix)
	s.opts.Timeout = cmp.Or(max(s.opts.Timeout, 0), defaultTimeout)
	s.cluster, _ = client.(cluster)
	s.ring, _ = client.(ring)
	s.anyNode = newLane(s, client, "")
	s.close = sync.OnceFunc(func() { close(s.closed) })
	return s
}

// Close makes further calls fail, and lets those under way finish. The client stays open.
func (s *Store) Close() error {
	s.close()
	return nil
}

// Do implements [ratelimit.Store].
func (s *Store) Do(ctx context.Context, ops []ratelimit.Op) {
	calls := make([]*call, 0, 4)
	var divided []*split.Parts[int]
	for i := range ops {
		op := &ops[i]
		if settleStateless(op) {
			continue
		}
		if s.inOneSlot(op) {
			calls = append(calls, s.newCall(op))
			continue
		}
		parts := split.By(op, func(claim int) int { return s.slot(op.Claims[claim].Key()) })
		for j := range parts.Ops {
			if part := &parts.Ops[j]; !settleStateless(part) {
				calls = append(calls, s.newCall(part))
			}
		}
		divided = append(divided, parts)
	}
	for i, c := range calls {
		if c.batch == nil {
			c.lane.join(calls[i:])
		}
	}
	for _, c := range calls {
		c.wait(ctx)
	}
	for _, parts := range divided {
		whole := parts.Join(ctx, s.Do)
		whole.Err = joinError(parts.Ops)
	}
}

// settleStateless decides op on the spot if all its claims are block rules, which need no state.
func settleStateless(op *ratelimit.Op) bool {
	if op.Verb == ratelimit.VerbReset || slices.ContainsFunc(op.Claims, func(c ratelimit.Claim) bool { return c.Limit().Count() > 0 }) {
		return false
	}
	for i, c := range op.Claims {
		ask := algo.NewAsk(op, i)
		ask.Settle(new(algo.State), c.Key(), false, 0, &op.Decisions[i])
	}
	return true
}
