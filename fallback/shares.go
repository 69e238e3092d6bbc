package fallback

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/table"
	"github.com/ratelimit/ratelimit/local"
)

// shares enforces this instance's share of each limit. It keeps the whole limit, starts
// from the whole fleet's usage, and multiplies each cost by the number of instances,
// as if all the others had just made the same call. Dividing the limit would round.
type shares struct {
	census *census
	store  *local.Store
	known  *table.Table[sighting]
}

// sighting is a key's usage as the primary last described it.
type sighting struct {
	usage     int64
	at, until int64 // when it was seen, and when it will be 0
	fresh     bool  // the local store has not yet been started from it
}

// reorder is how many microseconds late a decision may be seen. One that seems later
// still means that the primary's clock stepped back.
const reorder = int64(10 * time.Second / time.Microsecond)

func newShares(c *census) *shares {
	now := func() time.Time { return time.UnixMicro(c.now()) }
	return &shares{census: c, store: local.New(&local.Options{Now: now, MaxKeys: maxKeys}), known: table.New[sighting](maxKeys)}
}

// remember notes a decision of the primary's.
func (s *shares) remember(verb ratelimit.Verb, c ratelimit.Claim, d *ratelimit.Decision) {
	if c.Limit().Count() == 0 {
		return
	}
	seen := sighting{usage: algo.Usage(d), at: d.Receipt.At, until: d.Receipt.At + d.ResetAfter.Microseconds(), fresh: true}
	shard, i := s.known.Lock(table.KeyOf(c), seen.usage > 0 || !verb.Decides(), seen.at)
	if i >= 0 {
		// Callers who shared a round trip get here in any order.
		last := shard.Value(i)
		stale := seen.at < last.at && seen.at > last.at-reorder || seen.at == last.at && seen.usage < last.usage && verb.Decides()
		if !stale {
			*last = seen
			shard.Rank(i, d)
		}
	}
	shard.Unlock()
}

// seed starts the local state of c from the latest sighting, unless it already has.
func (s *shares) seed(c, scaled ratelimit.Claim) {
	shard, i := s.known.Lock(table.KeyOf(c), false, 0)
	defer shard.Unlock()
	if i < 0 || !shard.Value(i).fresh || c.Limit().Count() == 0 {
		return
	}
	seen := shard.Value(i)
	seen.fresh = false
	var charged ratelimit.Decision
	// When each charge was made is not known, so all count as long as the newest.
	switch l := c.Limit(); {
	case l.Algorithm().IsBucket():
		charged.Receipt.At = seen.at
	case l.Algorithm() == ratelimit.SlidingLog:
		charged.Receipt.At = seen.until - l.Period().Microseconds()
	default: // an answer from a lease puts until a little before the edge
		charged.Receipt.At = algo.StepEnd(l, seen.until-1) - l.Period().Microseconds()
	}
	claims := []ratelimit.Claim{scaled.N(seen.usage)}
	s.store.Do(context.Background(), []ratelimit.Op{
		{Verb: ratelimit.VerbReset, Claims: claims, Decisions: make([]ratelimit.Decision, 1)},
		{Verb: ratelimit.VerbBackfill, Claims: claims, Decisions: []ratelimit.Decision{charged}},
	})
}

// scale returns c as the local store sees it, and the factor on its cost. However
// small the limit, a cost of 1 still fits.
func (s *shares) scale(c ratelimit.Claim) (ratelimit.Claim, int64) {
	l, n := c.Limit(), s.census.instances(c.Limit().Name())
	switch {
	case n <= l.Capacity():
	case l.Algorithm().IsBucket() && l.Count() > 0:
		spec := l.Spec()
		spec.Burst = n
		return ratelimit.MustLimit(spec).ForStored(c.Key()).N(c.Cost() * n), n
	default:
		n = max(l.Capacity(), 1)
	}
	return c.N(c.Cost() * n), n
}

// do decides op, and reports each claim's earlier and new decisions to done, if it is not nil.
func (s *shares) do(op *ratelimit.Op, done func(earlier, d *ratelimit.Decision, c ratelimit.Claim, scale int64)) {
	n := len(op.Claims)
	claims, decisions, scales := make([]ratelimit.Claim, n), make([]ratelimit.Decision, n), make([]int64, n)
	for i, c := range op.Claims {
		var scale int64
		claims[i], scale = s.scale(c)
		s.seed(c, claims[i])
		scales[i], decisions[i] = scale, op.Decisions[i]
		decisions[i].Receipt.Cost *= scale
	}
	s.store.Do(context.Background(), []ratelimit.Op{{Verb: op.Verb, Claims: claims, Decisions: decisions, MaxDelay: op.MaxDelay}})
	for i, c := range op.Claims {
		d := &decisions[i]
		d.Limit, d.Degraded, d.Receipt.Key = c.Limit(), true, c.Key()
		d.Remaining /= scales[i]
		if d.Receipt.Cost > 0 {
			d.Receipt.Cost = c.Cost()
		}
		if d.Never && !tooLarge(c) {
			d.Never, d.RetryAfter = false, retryInOutage
		}
		if done != nil {
			done(&op.Decisions[i], d, c, scales[i])
		}
		op.Decisions[i] = *d
	}
}
