package redislimit

import (
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// retryPause separates attempts on a slot that is moving between nodes.
const retryPause = 2 * time.Millisecond

// sender makes a lane's round trips, one at a time, reusing its memory.
type sender struct {
	*lane
	spare   []*script
	packed  []*script
	byGroup map[group]*script
	replay  replay
}

// run sends b, and then other batches until there have been none for a while.
func (s *sender) run(b *batch) {
	retire := time.NewTicker(idleSender)
	defer retire.Stop()
	for busy := true; ; {
		for ; b != nil; b = s.finish(b) {
			s.send(b)
			busy = true
		}
		select {
		case b = <-s.idle:
		case <-retire.C:
			if !busy {
				return
			}
			busy = false
		case <-s.store.closed:
			return
		}
	}
}

// send runs a batch as few scripts as the layout allows, and gives every call its result.
// A script is sent again only if Redis said that it did not run.
func (s *sender) send(b *batch) {
	calls := slices.DeleteFunc(b.calls, func(c *call) bool { return !c.take() })
	if err := s.prepare(b, calls); err != nil {
		s.failed()
		fail(calls, notRun(unavailable(err)))
		return
	}
	s.packed = s.pack(s.packed[:0], calls)
	for scripts := s.packed; len(scripts) > 0; {
		asked := now()
		s.exchange(b, scripts)
		if slices.ContainsFunc(scripts, func(s *script) bool { return isReply(s.cmd.Err()) }) {
			s.heard(b, asked)
		} else {
			s.failed()
		}
		if b.wire.isShut() {
			return
		}
		scripts = s.deliver(b, scripts)
	}
}

// prepare finds out what must be known before calls can be packed.
func (s *sender) prepare(b *batch, calls []*call) error {
	if isClosed(s.store.closed) {
		return errors.New("the store is closed")
	}
	if err := s.store.mapCluster(b.ctx); err != nil {
		return err
	}
	if s.store.layout.Load() != layoutUnknown {
		s.store.recheckLayout(b.sentAt)
		return nil
	}
	if len(calls) == 0 || len(calls) == 1 && len(calls[0].op.Claims) == 1 {
		return nil
	}
	asked := now()
	err := s.store.findLayout(b.ctx)
	if err == nil {
		s.heard(b, asked)
	}
	return err
}

// pack appends a script for the calls in each group. A call that spans groups goes back to its caller.
func (s *sender) pack(scripts []*script, calls []*call) []*script {
	layout, first := s.store.layout.Load(), len(scripts)
	if len(calls) > 0 && layout <= layoutWhole {
		scripts = append(scripts, s.newScript(calls))
		calls = nil
	}
	for i, c := range calls {
		if !s.store.inOneGroup(layout, &c.op) {
			c.op.Err = notRun(errSpansGroups)
			continue
		}
		group := s.store.groupOf(layout, c.op.Claims[0])
		if script := s.byGroup[group]; script != nil {
			script.calls = append(script.calls, c)
		} else {
			scripts = append(scripts, s.newScript(calls[i:i+1]))
			s.byGroup[group] = scripts[len(scripts)-1]
		}
	}
	clear(s.byGroup)
	for _, script := range scripts[first:] {
		script.encode(&s.store.opts, &s.server)
	}
	return scripts
}

func (s *sender) newScript(calls []*call) *script {
	var made *script
	if n := len(s.spare); n > 0 {
		made, s.spare = s.spare[n-1], s.spare[:n-1]
	} else {
		made = new(script)
	}
	made.calls = append(made.calls[:0], calls...)
	return made
}

func (s *sender) exchange(b *batch, scripts []*script) {
	if len(scripts) == 1 {
		cmd := scripts[0].command(b)
		if err := s.client.Process(b.ctx, cmd); err != nil {
			cmd.SetErr(err)
		}
		return
	}
	pipe := s.client.Pipeline()
	for _, script := range scripts {
		_ = pipe.Process(b.ctx, script.command(b)) // only queues
	}
	_, _ = pipe.Exec(b.ctx) // each command holds its own error
}

// deliver gives calls their replies, and returns the scripts to send again.
func (s *sender) deliver(b *batch, scripts []*script) (again []*script) {
	pause := false
	for _, script := range scripts {
		reply, err := script.cmd.Result()
		switch {
		case err == nil:
			if err := s.replay.decode(script, reply); err != nil {
				fail(script.calls, unavailable(err))
			} else if s.replay.note == noMSETEX {
				s.server.lacksMSETEX.Store(true)
			}
			s.spare = append(s.spare, script)
		case redis.HasErrorPrefix(err, "NOSCRIPT") && !script.withSource:
			script.withSource = true // each, because behind a proxy they may be on different servers
			again = append(again, script)
		case isCrossSlot(err) && s.store.narrowLayout(script), s.server.learnClock(err) && b.ctx.Err() == nil:
			again = s.pack(again, script.calls)
		case redis.HasErrorPrefix(err, "TRYAGAIN") && len(script.calls) > 1:
			// While a slot moves, only scripts with one key are sure to work.
			for i := range script.calls {
				again = s.pack(again, script.calls[i:i+1])
			}
		case redis.HasErrorPrefix(err, "TRYAGAIN") && b.ctx.Err() == nil:
			again, pause = append(again, script), true
		case !script.claims.written || isRefusal(err):
			s.store.reloadTopology()
			fail(script.calls, notRun(unavailable(err)))
		default:
			fail(script.calls, unavailable(err))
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
