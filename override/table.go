package override

import (
	"cmp"
	"context"
	"iter"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/rarely"
)

const (
	pollEvery  = 500 * time.Millisecond
	sweepEvery = time.Minute
	maxEntries = 1_000_000
)

// Options configures a [Table]. The zero value works.
type Options struct {
	// Prefix starts its Redis keys. The default is "rl:", as for redislimit.
	Prefix string
	// Logger receives a record when overrides cannot be read, or are put back. The default is slog.Default().
	Logger *slog.Logger
	// OnChange is told of each Set and Remove that succeeds here. By default they are logged, without the key, which may be a secret.
	OnChange func(ctx context.Context, o Override, removed bool)
}

// Table is the fleet's overrides. It is safe for concurrent use.
type Table struct {
	shared   *shared // nil without Redis
	onChange func(context.Context, Override, bool)
	log      *slog.Logger
	limits   limits // emptied by each sweep

	mu         sync.RWMutex
	slots      map[target]slot
	version    int64 // of slots
	sorted     atomic.Pointer[snapshot]
	size       atomic.Int64 // of slots
	clockAhead atomic.Int64 // Redis's, in nanoseconds

	stop    context.CancelFunc
	stopped chan struct{}
}

// New returns a table that follows client's Redis, without waiting for it; [Table.Sync] waits. If client is nil, the
// overrides are this process's alone. opts may be nil.
func New(client redis.UniversalClient, opts *Options) *Table {
	var o Options
	if opts != nil {
		o = *opts
	}
	running, stop := context.WithCancel(context.Background())
	t := &Table{onChange: o.OnChange, log: cmp.Or(o.Logger, slog.Default()), slots: map[target]slot{}, stop: stop, stopped: make(chan struct{})}
	if t.onChange == nil {
		t.onChange = t.logChange
	}
	if client != nil {
		t.shared = newShared(client, cmp.Or(o.Prefix, "rl:"))
	}
	go t.follow(running)
	return t
}

// Close stops following Redis. The client stays open.
func (t *Table) Close() error {
	t.stop()
	<-t.stopped
	return nil
}

func (t *Table) follow(ctx context.Context) {
	defer close(t.stopped)
	warnings, polls, sweeps := rarely.New(t.log, time.Minute), time.Tick(pollEvery), time.Tick(sweepEvery)
	for {
		if err := t.Sync(ctx); err != nil && ctx.Err() == nil {
			warnings.Warn("sync", "ratelimit: overrides cannot be read; those last seen stay in force", "cause", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-sweeps:
			t.sweep()
		case <-polls:
		}
	}
}

func (t *Table) now() time.Time { return time.Now().Add(time.Duration(t.clockAhead.Load())) }

// find returns the override that is in force for a limit's name and a key.
func (t *Table) find(limit, key string) (_ slot, ok bool) {
	if t.size.Load() == 0 {
		return slot{}, false
	}
	target := targetOf(limit, key)
	t.mu.RLock()
	s, ok := t.slots[target]
	t.mu.RUnlock()
	return s, ok && s.inForce(t.now())
}

// LimitFor returns the limit that applies to key: base, base with an override's numbers, or nil if the key is exempt.
// Usage is kept across the change. A nil base stays nil.
func (t *Table) LimitFor(base *ratelimit.Limit, key string) *ratelimit.Limit {
	if base == nil {
		return nil
	}
	if s, ok := t.find(base.Name(), key); ok {
		return t.limits.apply(&s, base)
	}
	return base
}

// Get returns the override that is in force for a limit's name and a key.
func (t *Table) Get(limit, key string) (_ Override, ok bool) {
	if s, ok := t.find(limit, key); ok {
		return s.entry.Override, true
	}
	return Override{}, false
}

// All yields the overrides that are in force, newest first.
func (t *Table) All() iter.Seq[Override] {
	return func(yield func(Override) bool) {
		now := t.now()
		for _, s := range t.newestFirst() {
			if s.inForce(now) && !yield(s.entry.Override) {
				return
			}
		}
	}
}

// newestFirst sorts outside the lock, and only if something has changed.
func (t *Table) newestFirst() []slot {
	t.mu.RLock()
	last, version := t.sorted.Load(), t.version
	if last != nil && last.version == version {
		t.mu.RUnlock()
		return last.slots
	}
	slots := slices.Collect(maps.Values(t.slots))
	t.mu.RUnlock()
	slices.SortFunc(slots, func(a, b slot) int { return b.entry.SetAt.Compare(a.entry.SetAt) })
	t.sorted.Store(&snapshot{version, slots})
	return slots
}

type snapshot struct {
	version int64
	slots   []slot
}

// changed is called with the lock held.
func (t *Table) changed() {
	t.version++
	t.size.Store(int64(len(t.slots)))
}

// Set puts o in force for some time, in place of any override on the same limit and key, and returns it with its times.
// It applies here at once, and elsewhere within a second. If Redis cannot be told, or ctx ends first, the error
// wraps [ratelimit.ErrUnavailable]. A change that was already on its way may still take effect.
func (t *Table) Set(ctx context.Context, o Override, lasts time.Duration) (Override, error) {
	if err := o.validate(lasts); err != nil {
		return o, err
	}
	if _, replaces := t.find(o.Limit, o.Key); !replaces && t.size.Load() >= maxEntries {
		return o, invalid("Key: there are %d overrides already", maxEntries)
	}
	return t.change(ctx, o, lasts, func(stored Override) { t.onChange(ctx, stored, false) })
}

// Remove ends an override, and reports whether there was one.
func (t *Table) Remove(ctx context.Context, limit, key string) (found bool, _ error) {
	if err := t.Sync(ctx); err != nil {
		return false, err
	}
	o, found := t.Get(limit, key)
	if !found {
		return false, nil
	}
	_, err := t.change(ctx, Override{Limit: limit, Key: key}, 0, func(Override) { t.onChange(ctx, o, true) })
	return err == nil, err
}

func (t *Table) change(ctx context.Context, o Override, lasts time.Duration, report func(Override)) (Override, error) {
	now := t.now()
	o.SetAt, o.Until = now, now.Add(lasts)
	e := &entry{Override: o, keepUntil: o.Until}
	if t.shared != nil {
		return t.write(ctx, e, report)
	}
	t.mu.Lock()
	t.slots[targetOf(o.Limit, o.Key)] = slotOf(e)
	t.changed()
	t.mu.Unlock()
	report(o)
	return o, nil
}

// merge takes in each entry that is newer than the one here.
func (t *Table) merge(entries []*entry) {
	if len(entries) == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, e := range entries {
		target := targetOf(e.Limit, e.Key)
		if old := t.slots[target].entry; old == nil || e.SetAt.After(old.SetAt) {
			t.slots[target] = slotOf(e)
		}
	}
	t.changed()
}

// sweep looks for what has ended under the read lock, so that decisions go on meanwhile.
func (t *Table) sweep() {
	t.limits.Clear()
	now, ended := t.now(), map[target]*entry{}
	t.mu.RLock()
	for target, s := range t.slots {
		if s.entry.keepUntil.Before(now) {
			ended[target] = s.entry
		}
	}
	t.mu.RUnlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	for target, e := range ended {
		if t.slots[target].entry == e {
			delete(t.slots, target)
		}
	}
	t.changed()
}

func (t *Table) logChange(ctx context.Context, o Override, removed bool) {
	if removed {
		t.log.InfoContext(ctx, "ratelimit: removed an override", "limit", o.Limit, "reason", o.Reason)
	} else {
		t.log.InfoContext(ctx, "ratelimit: set an override", "limit", o.Limit, "count", o.Count, "unlimited", o.Unlimited, "until", o.Until, "reason", o.Reason)
	}
}
