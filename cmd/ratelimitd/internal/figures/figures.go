// Package figures keeps what the admin page shows: each limit's last hour, and the keys that were lately
// denied. Each replica counts its own, and a [Fleet] adds them up in Redis.
package figures

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/policy"
	"github.com/ratelimit/ratelimit/internal/table"
)

// Minutes is how far back counts go.
const Minutes = 60

// Outcome is what became of a claim. Shadow denials are counted apart, so that they keep their meaning if the limit is enforced later.
type Outcome int

// Keyless is counted beside the others, for a request that lacked an attribute of the limit's key.
const (
	Allowed Outcome = iota
	Denied
	ShadowDenied
	Refused // by a fallback that fails closed, or whose Redis is too busy
	Keyless
	outcomes
)

// Counts has a number for each outcome.
type Counts [outcomes]int64

// History is each limit's counts, by the minute since the Unix epoch.
type History map[int64]map[string]Counts

func (h History) add(minute int64, limit string, o Outcome, n int64) {
	if h[minute] == nil {
		h[minute] = map[string]Counts{}
	}
	counts := h[minute][limit]
	counts[o] += n
	h[minute][limit] = counts
}

func (h History) forgetBefore(minute int64) {
	maps.DeleteFunc(h, func(m int64, _ map[string]Counts) bool { return m < minute })
}

// Minute returns the number of the minute that holds t.
func Minute(t time.Time) int64 { return t.Unix() / 60 }

// Replica is an observer that keeps one replica's figures.
type Replica struct {
	fresh sync.Map // a limit's name to its *[outcomes]atomic.Int64, since the last tick

	mu              sync.Mutex
	history, unsent History

	denialsMu sync.Mutex
	denials   map[table.Key]*denial
}

// NewReplica returns an observer that has seen nothing.
func NewReplica() *Replica {
	return &Replica{history: History{}, unsent: History{}, denials: map[table.Key]*denial{}}
}

// Observe implements [ratelimit.Observer].
func (r *Replica) Observe(ctx context.Context, t *ratelimit.Ticket, err error) {
	if err != nil || t.Request.Verb == ratelimit.VerbPeek {
		return
	}
	for i, c := range t.Request.Claims {
		r.count(ctx, c, &t.Decisions[i], t.Allowed, Denied)
	}
	for i, c := range t.Request.Shadow {
		r.count(ctx, c, &t.Shadow[i], t.Shadow[i].Allowed, ShadowDenied)
	}
}

func (r *Replica) count(ctx context.Context, c ratelimit.Claim, d *ratelimit.Decision, admitted bool, ifDenied Outcome) {
	found, ok := r.fresh.Load(c.Limit().Name())
	if !ok {
		found, _ = r.fresh.LoadOrStore(c.Limit().Name(), new([outcomes]atomic.Int64))
	}
	counters := found.(*[outcomes]atomic.Int64)
	if c.Key() == "" {
		counters[Keyless].Add(1)
	}
	switch {
	case admitted:
		counters[Allowed].Add(1)
	case d.Unavailable:
		counters[Refused].Add(1)
	case d.Limit != nil && !d.Allowed:
		counters[ifDenied].Add(1)
		r.noteDenial(c, policy.AskedIn(ctx), ifDenied == ShadowDenied)
	}
}

// tick moves what has been counted into the current minute.
func (r *Replica) tick() {
	minute := Minute(time.Now())
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, found := range r.fresh.Range {
		for o := range outcomes {
			if n := found.(*[outcomes]atomic.Int64)[o].Swap(0); n > 0 {
				r.history.add(minute, name.(string), o, n)
				r.unsent.add(minute, name.(string), o, n)
			}
		}
	}
	r.history.forgetBefore(minute - Minutes)
	r.unsent.forgetBefore(minute - Minutes)
}

func (r *Replica) ownHistory() History {
	r.tick()
	r.mu.Lock()
	defer r.mu.Unlock()
	history := History{}
	for minute, limits := range r.history {
		history[minute] = maps.Clone(limits)
	}
	return history
}

// takeUnsent returns the counts of one minute that the fleet has not been told.
func (r *Replica) takeUnsent() (minute int64, limits map[string]Counts) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for minute, limits = range r.unsent {
		delete(r.unsent, minute)
		break
	}
	return minute, limits
}
