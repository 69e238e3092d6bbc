package fallback

import (
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/table"
)

// record is all that this instance knows of one key. Its usage, as seen from here, is what
// the primary last said, plus what is in flight, plus what the ledger holds.
type record struct {
	// A call on its way to the primary touches only these, which are in the key's cache line.
	limit  *ratelimit.Limit // of the latest call
	flight int64            // units whose callers are waiting for the primary
	ledger *ledger          // nil while the primary knows everything
	// releasedAt is when a caller was last released, or 0 if one has been answered in time since.
	releasedAt int64

	known    algo.Reading
	traffic  traffic
	ages     ages
	slots    *roster         // for a concurrency limit
	raisedAt int64           // when the primary was last told of usage that it had lost
	claim    ratelimit.Claim // the first call's, for its key
}

// reorder is how many microseconds late a reading may be seen. One that seems later
// still means that the primary's clock stepped back.
const reorder = int64(10 * time.Second / time.Microsecond)

// isStale reports whether what is known is newer than next. Callers who shared a round trip come in any order.
func (r *record) isStale(verb ratelimit.Verb, next algo.Reading) bool {
	if next.At == r.known.At {
		return verb.Decides() && next.Used < r.known.Used
	}
	return next.At < r.known.At && next.At > r.known.At-reorder
}

// contradicts reports whether next lacks usage that should still count. Either
// somebody has reset the key, or the primary has lost it.
func (r *record) contradicts(next algo.Reading) bool {
	if next.At >= r.known.Until || next.Used-next.Cost >= r.known.Used {
		return false
	}
	kind := algo.Of(r.limit)
	left := kind.Left(r.limit, r.known, next.At)
	charged, _ := kind.Between(r.limit, r.known, next)
	return left >= 1 && (next.Used == next.Cost || charged < -left/2)
}

// heardAt returns when the primary was last read or told.
func (r *record) heardAt() int64 { return max(r.known.At, r.raisedAt) }

// lower takes units out of the reading, as the primary will when it is told.
func (r *record) lower(units, now int64) {
	left := algo.Of(r.limit).Left(r.limit, r.known, now)
	if !r.limit.Algorithm().IsBucket() {
		r.known.Used -= min(units, int64(left))
	} else if left > 0 {
		taken := min(float64(units), left)
		r.known.Used -= int64(taken)
		r.known.Until -= int64(float64(r.known.Until-now) * taken / left)
	}
}

// isLost reports whether the primary is yet to be told of usage that it has lost.
func (r *record) isLost() bool { return r.ledger != nil && r.ledger.lost }

// open returns the record's ledger, brought up to now.
func (r *record) open(now int64) *ledger {
	if r.ledger == nil {
		r.ledger = &ledger{scale: 1, agedAt: now}
	}
	r.ledger.age(r.limit, r.known.Until, now)
	return r.ledger
}

// sketch draws the key's usage, with each unit in the ledger or in flight counting scale times.
func (r *record) sketch(k *algo.Sketch, scale float64, now int64) {
	kind := algo.Of(r.limit)
	k.Start(r.limit, now)
	for units, until := range r.knownUsage(now) {
		k.Add(units, until)
	}
	for i := range r.ledger.grants {
		g := &r.ledger.grants[i]
		k.Add(g.total()*scale, g.until)
	}
	k.Add(float64(r.flight)*scale, kind.Expiry(r.limit, &ratelimit.Receipt{At: now}))
}

// held is a record whose lock is held.
type held struct {
	*record
	shard    *table.Shard[record]
	position int
}

func (h held) unlock() { h.shard.Unlock() }

// rank tells the table how much evicting the record would forget.
func (h held) rank(d *ratelimit.Decision) { h.shard.Rank(h.position, d) }

// lock returns the record of c's key, which is made if there is none.
func (s *Store) lock(c ratelimit.Claim) held {
	key := table.KeyOf(c)
	s.records.Shard(key).Lock()
	return s.find(key, c)
}

// find is lock, for one who holds the lock already. It may evict a record that was found earlier.
func (s *Store) find(key table.Key, c ratelimit.Claim) held {
	shard, l := s.records.Shard(key), c.Limit()
	position := shard.Find(key)
	if position < 0 {
		now := s.clock.now()
		position = shard.Insert(key, now)
		shard.RankBy(position, l, max(l.Capacity()-c.Cost(), 0), now, time.Second.Microseconds())
		shard.Value(position).claim = table.Keep(c)
	}
	r := shard.Value(position)
	r.limit = l
	return held{r, shard, position}
}

// isBlock reports whether c is under a Count of 0, which needs no record.
func isBlock(c ratelimit.Claim) bool { return c.Limit().Count() == 0 }
