// Package fallback keeps limiting when the shared store cannot answer.
//
// While the store is healthy, instances count one another through it. When it fails,
// each enforces its share of every limit, starting from what it last knew, so the
// fleet as a whole keeps to the limit. When the store returns, what was granted
// meanwhile is charged to it. docs/outages.md gives the bounds.
package fallback

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
)

const (
	tick         = 250 * time.Millisecond
	closeTimeout = 2 * time.Second
	// maxKeys bounds each of: what is remembered, what is counted locally, and what is owed.
	maxKeys = 200_000
)

// Options configures a [Store]. The zero value works.
type Options struct {
	// Mode says how to decide in an outage. The default is LocalShare.
	Mode Mode

	// Instances is the size of the fleet to assume until the primary has told it, as
	// when a program starts with Redis already down. The default is 1, which in that
	// case gives each instance the whole limit.
	Instances int

	// Logger receives a record when an outage begins, when it ends, and when it turns
	// out to be a wrong password or ACL. The default is slog.Default().
	Logger *slog.Logger
}

// Store is a primary store with a fallback. It is safe for concurrent use.
type Store struct {
	primary ratelimit.Store
	mode    Mode

	breakers *breakers
	census   *census
	shares   *shares
	debts    *debts
	strays   atomic.Bool // something may be owed to a shard whose breaker is closed
	// suspect probes a key whose caller ran out of time before the primary did.
	suspect atomic.Pointer[ratelimit.Claim]

	running    context.Context
	background sync.WaitGroup
	close      func() error
}

var _ ratelimit.Store = (*Store)(nil)

// New wraps primary, whose failures it knows by [ratelimit.ErrUnavailable]. If primary
// has a method Shard(key string) string, as the Redis store does, each shard fails and
// recovers alone. New does not wait on the network. opts may be nil.
func New(primary ratelimit.Store, opts *Options) *Store {
	var o Options
	if opts != nil {
		o = *opts
	}
	s := &Store{primary: primary, mode: o.Mode, census: newCensus(max(o.Instances, 1))}
	s.breakers = newBreakers(primary, cmp.Or(o.Logger, slog.Default()), func(o *outage) {
		s.background.Go(func() { s.recover(o) })
	})
	s.shares = newShares(s.census)
	s.debts = newDebts(s.shares)

	running, stop := context.WithCancel(context.Background())
	s.running = running
	s.background.Go(s.watch)
	s.close = sync.OnceValue(func() error {
		s.breakers.stop()
		stop()
		s.background.Wait()
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		if s.debts.pay(ctx, primary, func(string) bool { return true }) == nil && !s.breakers.anyOpen() {
			s.census.leave(ctx, primary)
		}
		return primary.Close()
	})
	return s
}

// Close tries once more to charge what is owed, leaves the fleet, and closes the primary.
func (s *Store) Close() error { return s.close() }
