// Package redislimit is the store that many instances share through Redis.
//
// A Lua script decides atomically, on the server's clock. A lone call goes at once;
// calls that arrive while one is in flight share the next round trip. A charge is
// sent at most once. A single server, Sentinel, Cluster, Ring and sharding proxies all work.
//
// When Redis cannot answer, calls fail with [ratelimit.ErrUnavailable]. Wrap the
// store in the fallback package's to go on limiting.
package redislimit

import (
	"cmp"
	"context"
	"errors"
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

	// Timeout is how long Redis may stay silent before waiting calls fail, whatever the
	// client's own timeouts are. While replies keep arriving, a call waits its turn for up
	// to a second. A call that times out may still be charged. The default is 100 ms.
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

	layout   atomic.Int32
	probedAt atomic.Int64  // a moment; 0 if the client's type told the layout
	probing  chan struct{} // held by the sender that is finding the layout
	denials  denials

	anyNode *lane    // for a single server, and for keys whose node is not known
	lanes   sync.Map // *redis.Client to *lane
	closed  chan struct{}
	close   func()
}

var _ ratelimit.Store = (*Store)(nil)

// New returns a store on client. It does not wait on the network. opts may be nil.
func New(client redis.UniversalClient, opts *Options) *Store {
	s := &Store{client: client, probing: make(chan struct{}, 1), denials: newDenials(), closed: make(chan struct{})}
	if opts != nil {
		s.opts = *opts
	}
	s.opts.Prefix = cmp.Or(s.opts.Prefix, defaultPrefix)
	s.opts.Timeout = cmp.Or(max(s.opts.Timeout, 0), defaultTimeout)
	s.cluster, _ = client.(cluster)
	s.ring, _ = client.(ring)
	if s.cluster != nil {
		s.layout.Store(clusterLayout(s.opts.Prefix))
	} else if s.ring != nil {
		s.layout.Store(layoutByShard)
	}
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
func (s *Store) Do(ctx context.Context, ops []ratelimit.Op) { s.do(ctx, ops, true) }

func (s *Store) do(ctx context.Context, ops []ratelimit.Op, mayLook bool) {
	calls, layout := make([]*call, 0, 4), s.layout.Load()
	var divided []across
	for i := range ops {
		switch op := &ops[i]; {
		case settleStateless(op):
		case s.inOneGroup(layout, op):
			calls = append(calls, s.newCall(op))
		case op.Once:
			split.MarkThenAdjust(ctx, s, op)
		default:
			a := s.divide(layout, op, mayLook)
			for j := range a.Ops {
				if part := &a.Ops[j]; !settleStateless(part) {
					calls = append(calls, s.newCall(part))
				}
			}
			divided = append(divided, a)
		}
	}
	for i, c := range calls {
		if c.batch == nil {
			c.lane.join(calls[i:])
		}
	}
	for _, c := range calls {
		c.wait(ctx)
	}

	var again []*ratelimit.Op
	for _, a := range divided {
		if s.join(ctx, a) {
			again = append(again, a.whole)
		}
	}
	for i := range ops {
		if errors.Is(ops[i].Err, errSpansGroups) && errors.Is(ops[i].Err, ratelimit.ErrNotRun) { // the layout has narrowed since
			again = append(again, &ops[i])
		}
	}
	if len(again) > 0 {
		s.repeat(ctx, again)
	}
}

func (s *Store) repeat(ctx context.Context, originals []*ratelimit.Op) {
	ops := make([]ratelimit.Op, len(originals))
	for i, op := range originals {
		ops[i] = *op
		ops[i].Err = nil
	}
	s.do(ctx, ops, false)
	for i, op := range originals {
		op.Err = ops[i].Err
	}
}

// settleStateless decides op on the spot if all its claims are block rules, which need no state.
func settleStateless(op *ratelimit.Op) bool {
	if op.Verb == ratelimit.VerbReset || slices.ContainsFunc(op.Claims, func(c ratelimit.Claim) bool { return c.Limit().Count() > 0 }) {
		return false
	}
	ask := new(algo.Ask)
	for i := range op.Claims {
		ask.Prepare(op, i)
		ask.Read(nil, 0)
		ask.Settle(false, 0, &op.Decisions[i])
	}
	return true
}
