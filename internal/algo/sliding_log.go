package algo

import (
	"slices"
	"sort"

	"github.com/ratelimit/ratelimit"
)

const (
	// maxEntries is where a log stops growing: further charges join its newest entry.
	maxEntries = 1_000_000
	// reach is how many newer entries a refund or a backfill will renumber. Deeper
	// than that, it errs towards counting usage for longer, and takes no longer.
	reach = 1000
)

var slidingLogKind = Kind{Letter: 'g', Twin: "sliding_log", Long: true, Slides: true, rules: &slidingLog{}}

// slidingLog remembers every charge. Its trace is their running total.
type slidingLog struct{ window }

func (*slidingLog) advance(s *State, l *ratelimit.Limit, now int64) (restamped bool) {
	return s.advanceLog(now, period(l))
}

func (*slidingLog) add(s *State, l *ratelimit.Limit, cost, at, now int64) {
	if at > now-period(l) {
		s.addLog(cost, at)
	}
}

func (*slidingLog) refund(s *State, _ *ratelimit.Limit, cost int64, earlier Earlier, _ int64) {
	s.refundLog(cost, earlier.At)
}

func (*slidingLog) until(s *State, l *ratelimit.Limit, room Level, now int64) int64 {
	return s.oldestBeyond(room.Units) + period(l) - now
}

func (*slidingLog) trace(s *State, _ *ratelimit.Limit, _, _ int64) int64 {
	if s.Units == 0 {
		return 0
	}
	return s.log.entries[len(s.log.entries)-1].total
}

// Parse refuses everything: the log is a list, and stays in Redis.
func (*slidingLog) Parse(*State, []int64) bool { return false }

func (*slidingLog) StepEnd(_ *ratelimit.Limit, t int64) int64 { return t + 1 }

// Between can compare totals only while the log lasts. They start afresh with it.
func (*slidingLog) Between(l *ratelimit.Limit, last, next Reading) (least, most float64) {
	before := next.Used - next.Cost
	if next.At < last.Until {
		charged := float64(min(next.Trace-next.Cost-last.Trace, before))
		return charged, charged
	}
	unseenPeriods := (next.At - last.At) / period(l)
	return float64(before), float64(before) + float64(unseenPeriods)*float64(l.Capacity())
}

func (*slidingLog) Expiry(l *ratelimit.Limit, charge *ratelimit.Receipt) int64 {
	return charge.At + period(l)
}

// log lists charges, oldest first. Running totals make every question a binary
// search. Only the newest entries, adding up to the State's Units, still count.
type log struct {
	entries []entry
	head    int // entries before this one are gone

	holders *holders // in place of those, for a concurrency limit
}

type entry struct {
	tick  int64 // since the origin, so that a clock step moves all entries at once
	total int64 // of this charge and all before it
}

func (g *log) live() []entry { return g.entries[g.head:] }

// after returns the index of the first entry later than tick.
func after(entries []entry, tick int64) int {
	if n := len(entries); n == 0 || entries[n-1].tick <= tick {
		return n
	}
	return gallop(len(entries), func(i int) bool { return entries[i].tick > tick })
}

// reaching returns the index of the first entry whose total is at least total.
func reaching(entries []entry, total int64) int {
	return gallop(len(entries), func(i int) bool { return entries[i].total-total >= 0 })
}

// gallop is sort.Search for answers that are usually near the start.
func gallop(n int, found func(int) bool) int {
	end := 1
	for end < n && !found(end-1) {
		end *= 2
	}
	return sort.Search(min(end, n), found)
}

func (s *State) advanceLog(tick, span int64) (restamped bool) {
	if s.Units == 0 {
		s.Stamp = tick
		return false
	}
	entries := s.log.live()
	newest := entries[len(entries)-1]
	if tick < s.Stamp+newest.tick {
		s.Stamp, restamped = tick-newest.tick, true
	}
	if expired := tick - span - s.Stamp; entries[0].tick <= expired {
		s.Units = min(s.Units, newest.total-entries[after(entries, expired)-1].total)
	}
	return restamped
}

// trim drops the entries that no longer count. It returns the rest, and the total before them.
func (s *State) trim() (entries []entry, base int64) {
	if s.log == nil {
		s.log = new(log)
	}
	g := s.log
	if s.Units == 0 {
		g.entries, g.head = g.entries[:0], 0
		return nil, 0
	}
	base = g.entries[len(g.entries)-1].total - s.Units
	if g.entries[g.head].total-base <= 0 {
		g.head += reaching(g.live(), base+1)
	}
	if g.head > len(g.entries)/2 {
		g.entries, g.head = g.entries[:copy(g.entries, g.live())], 0
	}
	return g.live(), base
}

func (s *State) addLog(cost, tick int64) {
	if cost = min(cost, ratelimit.MaxUsage-s.Units); cost == 0 {
		return
	}
	entries, before := s.trim()
	n, tick := len(entries), tick-s.Stamp
	i := after(entries, tick)
	switch {
	case n >= maxEntries:
		i = n - 1
		entries[i].tick = max(entries[i].tick, tick)
	case n-i > reach:
		i = n - reach - 1
	case i > 0 && entries[i-1].tick == tick:
		i--
	default:
		if i > 0 {
			before = entries[i-1].total
		}
		s.log.entries = slices.Insert(s.log.entries, s.log.head+i, entry{tick: tick, total: before})
	}
	s.log.renumber(i, cost)
	s.Units += cost
}

func (s *State) refundLog(cost, tick int64) {
	entries, before := s.trim()
	i := after(entries, tick-s.Stamp) - 1
	if i < 0 || entries[i].tick != tick-s.Stamp {
		return
	}
	if i > 0 {
		before = entries[i-1].total
	}
	held := entries[i].total - before
	cost = min(cost, held)
	s.Units -= cost
	if len(entries)-1-i > reach {
		return // as a credit does, this took the oldest units
	}
	s.log.renumber(i, -cost)
	if cost == held {
		s.log.entries = slices.Delete(s.log.entries, s.log.head+i, s.log.head+i+1)
	}
}

func (g *log) renumber(from int, by int64) {
	for i := g.head + from; i < len(g.entries); i++ {
		g.entries[i].total += by
	}
}

// oldestBeyond returns the tick of the charge whose expiry brings the usage down to room.
func (s *State) oldestBeyond(room int64) int64 {
	entries := s.log.live()
	e := entries[len(entries)-1]
	if room > 0 {
		e = entries[reaching(entries, e.total-room)]
	}
	return s.Stamp + e.tick
}
