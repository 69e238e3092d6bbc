package fallback

import (
	"context"
	"math"
	"math/rand/v2"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/split"
)

// A probe rewrites this instance's marker on a shard. It has to write, because a replica or a
// server that is out of memory answers reads. The marker is a bucket, so the answer says when
// it was last written. If that is earlier than we know it was, the shard has lost what it held.
const (
	markerUnits = 10
	markerLife  = 10 * time.Minute

	probeWhenUp      = 500 * time.Millisecond
	probeWhenDown    = 100 * time.Millisecond // on average: the jitter spreads a fleet's probes
	probeWhenDoubted = 20 * time.Millisecond
)

// probeShard probes sh for as long as it is in use.
func (s *Store) probeShard(sh *shard) {
	for running := true; running; {
		s.probe(s.running, sh, math.MaxInt64)
		switch h := sh.health(); {
		case h.gone:
			return
		case h.state == down:
			running = s.sleep(probeWhenDown/2+rand.N(probeWhenDown), nil)
		case h.doubted:
			running = s.sleep(probeWhenDoubted, nil)
		default:
			running = s.sleep(probeWhenDoubted, nil) && s.sleep(probeWhenUp-probeWhenDoubted, sh.probeNow)
		}
	}
}

// probe makes sure that sh has been probed since some time on its own clock. If the answer is
// late, it returns a channel that is closed when that has been taken in.
func (s *Store) probe(ctx context.Context, sh *shard, since int64) (late <-chan struct{}) {
	select {
	case sh.probing <- struct{}{}:
		defer func() { <-sh.probing }()
	case <-ctx.Done():
		return nil
	}
	markedAt := sh.health().markedAt
	if markedAt >= since {
		return nil
	}
	ops := []ratelimit.Op{newOp(ratelimit.VerbRaise, sh.marker, ratelimit.Decision{Receipt: ratelimit.Receipt{At: math.MaxInt64}})}
	op, attempt, start := &ops[0], s.shards.attempt(), time.Now()
	if s.primary.Do(ctx, ops); isOutage(op.Err) {
		sh.failed(attempt, op.Err)
	}
	takeIn := func() {
		if split.Await(op); op.Err == nil {
			s.clock.set(op.Decisions[0].Receipt.At, time.Since(start))
			sh.marked(markedAt, &op.Decisions[0])
			sh.answered(true)
		}
	}
	if !split.IsPending(op.Err) {
		takeIn()
		return nil
	}
	done := make(chan struct{})
	s.work(func() {
		defer close(done)
		takeIn()
	})
	return done
}

// marked takes in the answer to a probe that was sent when the marker was known to date from markedAt.
func (sh *shard) marked(markedAt int64, d *ratelimit.Decision) {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if sh.markedAt == markedAt || d.Receipt.At > sh.markedAt { // late answers come in any order
		sh.markedAt = d.Receipt.At
	}
	if d.Trace < markedAt {
		sh.emptiedAt = d.Receipt.At
		signal(sh.payNow)
	}
}

func newOp(verb ratelimit.Verb, c ratelimit.Claim, earlier ratelimit.Decision) ratelimit.Op {
	return ratelimit.Op{Verb: verb, Claims: []ratelimit.Claim{c}, Decisions: []ratelimit.Decision{earlier}}
}
