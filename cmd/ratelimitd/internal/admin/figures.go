package admin

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/table"
)

const (
	maxDenied = 2048
	// deniedFor is how long a key is listed after its last denial.
	deniedFor = 10 * time.Minute
)

// Figures is an observer that keeps what the page shows: each limit's counts, and the keys most often
// denied. When it has too many of those, the half least denied go, so a count may be low but is never high.
type Figures struct {
	counts sync.Map // a limit's name to its *counts

	mu     sync.Mutex
	keys   map[table.Key]*denied
	lastID int64
}

type counts struct{ allowed, denied, keyless atomic.Int64 }

type denied struct {
	id, count int64 // the id stands for a key that JSON cannot carry
	claim     ratelimit.Claim
	last      time.Time
}

// NewFigures returns an observer that has seen nothing.
func NewFigures() *Figures {
	// IDs start from the clock, so that a page left open through a restart resets no other key.
	return &Figures{keys: map[table.Key]*denied{}, lastID: time.Now().UnixMicro()}
}

// Observe implements [ratelimit.Observer].
func (s *Figures) Observe(_ context.Context, t *ratelimit.Ticket, err error) {
	if err != nil || t.Request.Verb == ratelimit.VerbPeek {
		return
	}
	for i, c := range t.Request.Claims {
		s.count(c, &t.Decisions[i], t.Allowed)
	}
	for i, c := range t.Request.Shadow {
		s.count(c, &t.Shadow[i], t.Shadow[i].Allowed)
	}
}

func (s *Figures) count(c ratelimit.Claim, d *ratelimit.Decision, admitted bool) {
	found, ok := s.counts.Load(c.Limit().Name())
	if !ok {
		found, _ = s.counts.LoadOrStore(c.Limit().Name(), new(counts))
	}
	if c.Key() == "" {
		found.(*counts).keyless.Add(1)
	}
	if admitted {
		found.(*counts).allowed.Add(1)
	} else if d.Limit != nil && !d.Allowed && !d.Unavailable {
		found.(*counts).denied.Add(1)
		s.add(c)
	}
}

func (s *Figures) add(c ratelimit.Claim) {
	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	d := s.keys[table.KeyOf(c)]
	if d == nil {
		if len(s.keys) >= maxDenied {
			ranked := s.ranked()
			for _, dropped := range ranked[min(len(ranked), maxDenied/2):] {
				delete(s.keys, table.KeyOf(dropped.claim))
			}
		}
		s.lastID++
		d = &denied{id: s.lastID, claim: table.Keep(c.N(1))}
		s.keys[table.KeyOf(d.claim)] = d
	} else if d.claim.Limit() != c.Limit() {
		d.claim = d.claim.Under(c.Limit())
	}
	d.count, d.last = d.count+1, now
}

// ranked drops the keys that have gone quiet, and sorts the rest. The caller holds the lock.
func (s *Figures) ranked() []*denied {
	since := time.Now().Add(-deniedFor)
	maps.DeleteFunc(s.keys, func(_ table.Key, d *denied) bool { return d.last.Before(since) })
	return slices.SortedFunc(maps.Values(s.keys), func(a, b *denied) int { return cmp.Or(cmp.Compare(b.count, a.count), cmp.Compare(b.id, a.id)) })
}

// all returns the keys, most denied first.
func (s *Figures) all() (all []denied) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, d := range s.ranked() {
		all = append(all, *d)
	}
	return all
}

func (s *Figures) forget(c ratelimit.Claim) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.keys, table.KeyOf(c))
}
