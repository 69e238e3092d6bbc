// Package fallback keeps limiting when the shared store cannot answer.
//
// While the store is healthy, an instance keeps a record for each key: what the store last
// said, and how much of the key's traffic comes here. When the store is late or down, the
// instance decides from that record, within its share. What it grants is charged to the
// store afterwards. docs/outages.md gives the bounds.
package fallback

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/table"
)

const (
	closeTimeout = 2 * time.Second
	maxKeys      = 200_000
)

// Options configures a [Store]. The zero value works.
type Options struct {
	// Mode says how to decide in an outage. The default is LocalShare.
	Mode Mode

	// Instances is the size of the fleet to assume until the primary has told it, as
	// when a program starts with Redis already down. The default is 1, which in that
	// case gives each instance the whole limit.
	Instances int

	// Logger receives a record when an outage begins, when it ends, when it turns out to be
	// a wrong password or ACL, and when the primary has lost usage. The default is slog.Default().
	Logger *slog.Logger
}

// Store is a primary store with a fallback. It is safe for concurrent use.
type Store struct {
	primary ratelimit.Store
	mode    Mode
	id      int64 // the Trace of what is granted here

	records *table.Table[record]
	shards  *shards
	census  *census
	clock   *clock

	running context.Context
	workers atomic.Int64 // goroutines that Close waits for
	close   func() error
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
	running, stop := context.WithCancel(context.Background())
	s := &Store{
		primary: primary, mode: o.Mode, id: 1 + rand.Int64N(math.MaxInt64), running: running,
		records: table.New[record](maxKeys), census: newCensus(max(o.Instances, 1)), clock: newClock(),
	}
	s.shards = newShards(primary, cmp.Or(o.Logger, slog.Default()), func(sh *shard) {
		s.work(func() { s.probeShard(sh) })
		s.work(func() { s.payShard(sh) })
	})
	s.close = sync.OnceValue(func() error {
		stop()
		s.finish()
		return primary.Close()
	})
	s.shards.of(heartbeat.For(everyone))
	s.work(s.beat)
	return s
}

// Unwrap returns the primary.
func (s *Store) Unwrap() ratelimit.Store { return s.primary }

// Close tries for up to two seconds to charge what is owed, leaves the fleet, and closes the primary.
func (s *Store) Close() error { return s.close() }

func (s *Store) finish() {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	s.awaitWorkers(ctx, closeTimeout/2) // late answers may yet say that something is owed
	for _, sh := range s.shards.all() {
		s.work(func() { s.pay(ctx, sh) })
	}
	s.work(func() { s.leave(ctx) })
	s.awaitWorkers(ctx, closeTimeout)
	for _, sh := range s.shards.all() {
		if keys := sh.unpaid(); keys > 0 && sh.state.Load() != up {
			sh.logger().Warn("ratelimit: closed before the store could be told of some usage", "keys", keys)
		}
	}
}

// work runs f in the background. Unlike with a WaitGroup, that may begin while Close waits.
func (s *Store) work(f func()) {
	s.workers.Add(1)
	go func() {
		defer s.workers.Add(-1)
		f()
	}()
}

func (s *Store) awaitWorkers(ctx context.Context, patience time.Duration) {
	for start := time.Now(); s.workers.Load() > 0 && ctx.Err() == nil && time.Since(start) < patience; {
		time.Sleep(time.Millisecond)
	}
}

// sleep reports false if the store was closed first. A signal on wake, which may be nil, cuts it short.
func (s *Store) sleep(d time.Duration, wake <-chan struct{}) bool {
	select {
	case <-time.After(d):
	case <-wake:
	case <-s.running.Done():
	}
	return s.running.Err() == nil
}

// Status is the state of a [Store] at one moment.
type Status struct {
	// Degraded reports whether the primary, or a shard of it, is in an outage or just back from one.
	Degraded bool
	// Cause and Since describe the oldest outage, if Degraded.
	Cause error
	Since time.Time
	// Owes reports whether the primary has yet to be told of something. [Store.Close] does not wait long for it.
	Owes bool
	// Instances is the most instances last known to share any of this one's limits.
	Instances int
	// Counted reports whether the primary has ever told the size of the fleet. Until then,
	// Instances is what the Options said.
	Counted bool
}

// Status returns the store's state. It does not wait on the network.
func (s *Store) Status() Status {
	status := Status{Instances: int(s.census.largest.Load()), Counted: s.census.counted.Load()}
	for _, sh := range s.shards.all() {
		status.Owes = status.Owes || sh.unpaid() > 0
		if since, cause := sh.outage(); cause != nil && (!status.Degraded || since.Before(status.Since)) {
			status.Degraded, status.Cause, status.Since = true, cause, since
		}
	}
	return status
}
