package admin

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/table"
)

const (
	maxDenied = 2048
	// deniedFor is how long a key is listed after its last denial.
	deniedFor = 10 * time.Minute
)

// Denials is a store that remembers the keys most often denied by the store that it wraps.
// When it is full, the half least denied go, so a count may be low but is never high.
type Denials struct {
	ratelimit.Store

	mu     sync.Mutex
	keys   map[table.Key]*denied
	lastID int64
}

type denied struct {
	id, count int64 // the id stands for a key that JSON cannot carry
	claim     ratelimit.Claim
	last      time.Time
}

// NewDenials wraps store.
func NewDenials(store ratelimit.Store) *Denials {
	// IDs start from the clock, so that a page left open through a restart resets no other key.
	return &Denials{Store: store, keys: map[table.Key]*denied{}, lastID: time.Now().UnixMicro()}
}

// Do implements [ratelimit.Store].
func (s *Denials) Do(ctx context.Context, ops []ratelimit.Op) {
	s.Store.Do(ctx, ops)
	for i := range ops {
		op := &ops[i]
		if op.Err != nil || op.Verb != ratelimit.VerbAllow && op.Verb != ratelimit.VerbCharge {
			continue
		}
		for j := range op.Decisions {
			if d := &op.Decisions[j]; !d.Allowed && !d.Unavailable {
				s.add(op.Claims[j])
			}
		}
	}
}

func (s *Denials) add(c ratelimit.Claim) {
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
		d.claim = c.Limit().ForStored(d.claim.Key())
	}
	d.count, d.last = d.count+1, now
}

// ranked drops the keys that have gone quiet, and sorts the rest. The caller holds the lock.
func (s *Denials) ranked() []*denied {
	since := time.Now().Add(-deniedFor)
	maps.DeleteFunc(s.keys, func(_ table.Key, d *denied) bool { return d.last.Before(since) })
	return slices.SortedFunc(maps.Values(s.keys), func(a, b *denied) int { return cmp.Or(cmp.Compare(b.count, a.count), cmp.Compare(b.id, a.id)) })
}

// all returns the keys, most denied first.
func (s *Denials) all() (all []denied) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, d := range s.ranked() {
		all = append(all, *d)
	}
	return all
}

func (s *Denials) forget(c ratelimit.Claim) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.keys, table.KeyOf(c))
}
