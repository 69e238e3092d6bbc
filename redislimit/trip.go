package redislimit

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// retryPause separates attempts on a slot that is moving between nodes.
const retryPause = 2 * time.Millisecond

// trip sends a lane's batches, one at a time, reusing its memory.
type trip struct {
	lane  *lane
	spare []*script
}

// send runs a batch as a script for each slot, and gives every call its result.
// A script is sent again only if Redis said that it did not run.
func (t *trip) send(b *batch) {
	store := t.lane.store
	calls := slices.DeleteFunc(b.calls, func(c *call) bool { return c.gone.Load() })
	if err := store.ready(b.ctx); err != nil {
		fail(calls, unavailable(err, false))
		return
	}
	slices.SortStableFunc(calls, func(a, b *call) int { return cmp.Compare(a.slot, b.slot) })
	var scripts []*script
	for len(calls) > 0 {
		n := 1
		for n < len(calls) && calls[n].slot == calls[0].slot {
			n++
		}
		scripts = append(scripts, t.newScript(calls[:n]))
		calls = calls[n:]
	}
	for len(scripts) > 0 {
		t.exchange(b, scripts)
		scripts = t.settle(b, scripts)
	}
}

func (t *trip) newScript(calls []*call) *script {
	s := new(script)
	if n := len(t.spare); n > 0 {
		s, t.spare = t.spare[n-1], t.spare[:n-1]
	}
	s.encode(&t.lane.store.opts, calls)
	return s
}

func (t *trip) exchange(b *batch, scripts []*script) {
	if len(scripts) == 1 {
		cmd := scripts[0].command(b)
		if err := t.lane.client.Process(b.ctx, cmd); err != nil {
			cmd.SetErr(err)
		}
		return
	}
	pipe := t.lane.client.Pipeline()
	for _, s := range scripts {
		_ = pipe.Process(b.ctx, s.command(b)) // only queues
	}
	_, _ = pipe.Exec(b.ctx) // each command holds its own error
}

// settle delivers the replies, and returns the scripts to send again.
func (t *trip) settle(b *batch, scripts []*script) (again []*script) {
	loading, pause := false, false
	for _, s := range scripts {
		reply, err := s.cmd.Slice()
		switch {
		case err == nil:
			if err := s.decode(reply); err != nil {
				fail(s.calls, unavailable(err, true))
			}
			t.spare = append(t.spare, s)
		case redis.HasErrorPrefix(err, "NOSCRIPT") && !s.withSource:
			s.withSource, loading = !loading, true // the first loads it for the rest
			again = append(again, s)
		case redis.HasErrorPrefix(err, "TRYAGAIN") && len(s.calls) > 1:
			// While a slot moves, only scripts with one key are sure to work.
			for i := range s.calls {
				again = append(again, t.newScript(s.calls[i:i+1]))
			}
		case redis.HasErrorPrefix(err, "TRYAGAIN") && b.ctx.Err() == nil:
			again, pause = append(again, s), true
		default:
			t.lane.store.reloadTopology()
			fail(s.calls, unavailable(err, b.wire.wasUsed() && !isRefusal(err)))
		}
	}
	if pause {
		time.Sleep(retryPause)
	}
	return again
}

func fail(calls []*call, err error) {
	for _, c := range calls {
		c.op.Err = err
	}
}

// ready reports why nothing can be sent, if so.
func (s *Store) ready(ctx context.Context) error {
	switch {
	case isClosed(s.closed):
		return errors.New("the store is closed")
	case s.cluster != nil && !s.mapped.Load():
		if _, err := s.cluster.MasterForKey(ctx, s.opts.Prefix); err != nil {
			return err
		}
		s.mapped.Store(true)
	}
	return nil
}

// reloadTopology looks for a new master in the background. go-redis does that only
// when it retries a command.
func (s *Store) reloadTopology() {
	if s.cluster != nil {
		s.cluster.ReloadState(context.Background())
	}
}

// onceCmd is a command that go-redis never sends again after a lost reply.
type onceCmd struct{ *redis.Cmd }

func (onceCmd) NoRetry() bool { return true }

func (c onceCmd) Clone() redis.Cmder { return onceCmd{c.Cmd.Clone().(*redis.Cmd)} }

// gate knows whether any of a batch was written to a connection, and keeps an
// abandoned batch from being written late.
type gate struct{ state atomic.Uint32 }

const (
	gateUsed uint32 = 1 << iota
	gateShut
)

func (g *gate) wasUsed() bool { return g.state.Load()&gateUsed != 0 }

func (g *gate) shut() (wasUsed bool) { return g.state.Or(gateShut)&gateUsed != 0 }

// gatedArg is an argument that passes a gate: go-redis marshals it just as it writes the command.
type gatedArg struct {
	gate  *gate
	value []byte
}

func (a *gatedArg) MarshalBinary() ([]byte, error) {
	if a.gate.state.Or(gateUsed)&gateShut != 0 {
		return nil, context.DeadlineExceeded
	}
	return a.value, nil
}
