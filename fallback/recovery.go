package fallback

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/ratelimit/ratelimit"
)

const (
	probeEvery = 100 * time.Millisecond // on average: the jitter spreads a fleet's probes
	// grace is the time that other instances get to find the primary and pay, beyond what
	// this one took. go-redis can take a second to dial again, and the sum is under two.
	grace = 750 * time.Millisecond
)

// watch beats, checks suspects, and pays for the odd failure that opened no breaker.
func (s *Store) watch() {
	for ok := true; ok; ok = s.sleep(tick) {
		s.census.beat(s.running, s.primary, s.breakers)
		// Callers whose deadlines are shorter than the timeout never see a hung shard fail.
		if suspect := s.suspect.Swap(nil); suspect != nil {
			probe := s.probe(*suspect)
			if s.breakers.fail(probe); s.breakers.reachable(suspect.Key()) && errors.Is(probe.Err, ratelimit.ErrUnavailable) {
				s.suspect.Store(suspect)
			}
		}
		if s.strays.Swap(false) && s.debts.pay(s.running, s.primary, s.breakers.reachable) != nil {
			s.strays.Store(true)
		}
	}
}

// recover ends an outage once the shard has taken what is owed, and stayed up while the others pay.
func (s *Store) recover(o *outage) {
	for s.sleep(probeEvery/2 + rand.N(probeEvery)) {
		start := time.Now()
		if err := s.settleUp(o); err != nil {
			s.breakers.stillFailing(o, err)
		} else if s.sleep(grace+time.Since(start)) && s.breakers.end(o) {
			return
		}
	}
}

// settleUp probes o's shard, lets calls through to it, and pays it.
func (s *Store) settleUp(o *outage) error {
	if err := s.probe(o.probe).Err; errors.Is(err, ratelimit.ErrUnavailable) {
		return err
	}
	o.ending.Store(true)
	defer s.strays.Store(true) // for calls that were under way
	return s.debts.pay(s.running, s.primary, s.breakers.reachable)
}

// probe writes, because a replica or a server that is out of memory answers reads.
func (s *Store) probe(c ratelimit.Claim) *ratelimit.Op {
	ops := []ratelimit.Op{newOp(ratelimit.VerbCharge, c, ratelimit.Decision{})}
	s.primary.Do(s.running, ops)
	return &ops[0]
}

// sleep reports false if the store was closed first.
func (s *Store) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-s.running.Done():
		return false
	}
}
