package redistest

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/split"
	"github.com/ratelimit/ratelimit/local"
)

// LinkTimeout is how long a [Link] lets its server stay silent.
const LinkTimeout = 100 * time.Millisecond

// Memory stands in for a Redis server where time is fake.
type Memory struct {
	mu          sync.Mutex // makes each round trip atomic, as a script is
	opts        *local.Options
	store       *local.Store
	pausedUntil time.Time
}

// NewMemory returns an empty server. opts may be nil.
func NewMemory(opts *local.Options) *Memory { return &Memory{opts: opts, store: local.New(opts)} }

// Do implements [ratelimit.Store]. It takes no notice of a pause.
func (m *Memory) Do(ctx context.Context, ops []ratelimit.Op) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.store.Do(ctx, ops)
}

// Close does nothing.
func (m *Memory) Close() error { return nil }

// Empty forgets everything, as a restart without persistence does.
func (m *Memory) Empty() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.store = local.New(m.opts)
}

// Pause holds up what links send for some time.
func (m *Memory) Pause(d time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.pausedUntil = time.Now().Add(d)
}

func (m *Memory) pauseLeft() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	return max(time.Until(m.pausedUntil), 0)
}

// Link is one instance's way to a [Memory]. It fails as the Redis store does.
type Link struct {
	Server *Memory
	// Down refuses every operation at once, and Hung after the timeout. Deaf runs it and loses the answer.
	Down, Hung, Deaf atomic.Bool
	// RoundTrip is the link's delay, in nanoseconds.
	RoundTrip atomic.Int64
	// Ops counts the operations offered.
	Ops atomic.Int64

	travelling atomic.Int64
}

var (
	errDown   = fmt.Errorf("%w: the link is down (%w)", ratelimit.ErrUnavailable, ratelimit.ErrNotRun)
	errSilent = fmt.Errorf("%w: no reply", ratelimit.ErrUnavailable)
)

// Do implements [ratelimit.Store].
func (l *Link) Do(ctx context.Context, ops []ratelimit.Op) {
	l.Ops.Add(int64(len(ops)))
	switch roundTrip := time.Duration(l.RoundTrip.Load()); {
	case l.Down.Load():
		failAll(ops, errDown)
	case l.Hung.Load():
		failAll(ops, fmt.Errorf("%w (%w)", await(ctx, nil), ratelimit.ErrNotRun))
	case roundTrip == 0 && l.Server.pauseLeft() == 0:
		l.run(ops)
	default:
		l.travel(ctx, ops, roundTrip)
	}
}

func (l *Link) run(ops []ratelimit.Op) {
	if l.Server.Do(context.Background(), ops); l.Deaf.Load() {
		failAll(ops, errSilent)
	}
}

func (l *Link) travel(ctx context.Context, ops []ratelimit.Op, roundTrip time.Duration) {
	sent, done := make([]ratelimit.Op, len(ops)), make(chan struct{})
	for i := range ops {
		sent[i] = split.Copy(&ops[i])
		sent[i].Claims = slices.Clone(ops[i].Claims)
	}
	l.travelling.Add(1)
	go func() {
		defer l.travelling.Add(-1)
		defer close(done)
		time.Sleep(roundTrip / 2)
		time.Sleep(l.Server.pauseLeft())
		l.run(sent)
		time.Sleep(roundTrip / 2)
	}()
	err := await(ctx, done)
	for i := range ops {
		if err != nil {
			ops[i].Err = &ratelimit.Pending{Err: err, Await: func() ratelimit.Op { <-done; return sent[i] }}
		} else if ops[i].Err = sent[i].Err; ops[i].Err == nil {
			copy(ops[i].Decisions, sent[i].Decisions)
		}
	}
}

// await returns why a caller was released before done, if it was.
func await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(LinkTimeout):
		return errSilent
	}
}

func failAll(ops []ratelimit.Op, err error) {
	for i := range ops {
		ops[i].Err = err
	}
}

// Close waits for what is on its way, and leaves the server to the other instances.
func (l *Link) Close() error {
	for l.travelling.Load() > 0 {
		time.Sleep(time.Millisecond)
	}
	return nil
}
