// Package algo holds the five algorithms as pure functions of a key's state, a
// limit, a cost and the time. Times are microseconds since the Unix epoch.
//
// A store brings a [State] up to date with [Ask.Advance], tests it with [Ask.Fits], and
// finishes with [Ask.Settle]. The files in the scripts package are their Lua twins.
package algo

import (
	"time"

	"github.com/ratelimit/ratelimit"
)

// maxWait is where durations saturate: 100 years, in microseconds.
const maxWait = 100 * 365 * 24 * int64(time.Hour/time.Microsecond)

// State is one key's usage under one limit. The zero value is a new key.
//
// Advance changes only the State itself, never the log behind it, so a store can
// advance a copy and throw it away if nothing is to be written.
type State struct {
	Level       // the usage
	Stamp int64 // bucket: when Level was read. Fixed window: its index. Log: its origin.
	Rate  int64 // bucket: the Count at which Level drains
	log   *log
}

// Advance drops the usage that has stopped counting by now. It reports whether
// the state must be written even if nothing is charged, because the clock stepped
// back or a bucket's rate changed.
func (s *State) Advance(l *ratelimit.Limit, now int64) (restamped bool) {
	switch l.Algorithm() {
	case ratelimit.TokenBucket, ratelimit.LeakyBucket:
		return s.advanceBucket(l, now)
	case ratelimit.FixedWindow:
		return s.advanceWindow(l, now)
	default:
		return s.advanceLog(tick(l, now), span(l))
	}
}

// Allow is the commonest call in one step: a cost from 1 to the capacity, alone, with no
// delay. It returns the level afterwards, the microseconds until a retry would pass (0 if
// this call did) and until the usage is 0, and whether s changed.
func (s *State) Allow(l *ratelimit.Limit, cost, now int64) (level Level, retry, reset int64, changed bool) {
	before, stamp := s.Level, s.Stamp
	changed = s.Advance(l, now)
	if room := room(l, cost, 0); s.atMost(room) {
		s.add(l, cost, now, now)
		changed = true
	} else {
		retry = s.until(l, room, now)
	}
	level, reset = s.Level, s.until(l, Level{}, now)
	if !changed {
		s.Level, s.Stamp = before, stamp
	}
	return level, retry, reset, changed
}

// room is the highest usage at which a cost within the capacity passes, for a caller
// who will wait up to maxDelay microseconds.
func room(l *ratelimit.Limit, cost, maxDelay int64) Level {
	switch {
	case l.Algorithm() == ratelimit.LeakyBucket:
		return leakyRoom(l, cost, maxDelay)
	case l.Algorithm() == ratelimit.TokenBucket && maxDelay > 0:
		return tokenRoom(l, cost, maxDelay)
	}
	return Level{Units: l.Capacity() - cost}
}

// add charges cost as of the time at, which is not after now.
func (s *State) add(l *ratelimit.Limit, cost, at, now int64) {
	switch l.Algorithm() {
	case ratelimit.TokenBucket, ratelimit.LeakyBucket:
		s.addBucket(l, cost, now-at)
	case ratelimit.FixedWindow:
		s.addWindow(l, cost, at)
	default:
		if t := tick(l, at); t > tick(l, now)-span(l) {
			s.addLog(cost, t)
		}
	}
}

// refund gives back up to a.Cost of the charge in a.Receipt.
func (s *State) refund(a *Ask, now int64) {
	switch l := a.Limit; l.Algorithm() {
	case ratelimit.TokenBucket, ratelimit.LeakyBucket:
		s.refundBucket(a, now)
	case ratelimit.FixedWindow:
		s.refundWindow(l, a.Cost, a.Receipt.At)
	default:
		s.refundLog(a.Cost, tick(l, a.Receipt.At))
	}
}

// credit lowers usage. A log counts its newest entries, up to the usage, so its oldest go first.
func (s *State) credit(cost int64) {
	s.Level = s.minus(Level{Units: cost}, 0)
}

// until returns the microseconds until the usage is at most room.
func (s *State) until(l *ratelimit.Limit, room Level, now int64) int64 {
	if s.atMost(room) {
		return 0
	}
	switch l.Algorithm() {
	case ratelimit.TokenBucket, ratelimit.LeakyBucket:
		return drainTime(s.minus(room, period(l)), s.Rate, period(l))
	case ratelimit.FixedWindow:
		return (s.Stamp+1)*period(l) - now
	default:
		return tickStart(l, s.oldestBeyond(room.Units)+span(l)) - now
	}
}

// Charge is some usage and the time that it counts from.
type Charge struct{ Cost, At int64 }

// Charges lists the usage of a window or a log that has been advanced, oldest first.
func (s *State) Charges(l *ratelimit.Limit) []Charge {
	switch {
	case s.Units == 0:
		return nil
	case l.Algorithm() == ratelimit.FixedWindow:
		return []Charge{{Cost: s.Units, At: s.Stamp * period(l)}}
	}
	var charges []Charge
	entries, before := s.trim()
	for _, e := range entries {
		charges = append(charges, Charge{Cost: e.total - before, At: tickStart(l, s.Stamp+e.tick)})
		before = e.total
	}
	return charges
}

// period returns the limit's Period in microseconds.
func period(l *ratelimit.Limit) int64 { return int64(uint64(l.Period()) / 1000) }

func floorDiv(a, b int64) int64 {
	if a < 0 {
		a -= b - 1
	}
	return a / b
}
