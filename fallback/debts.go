package fallback

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/split"
	"github.com/ratelimit/ratelimit/internal/table"
)

const (
	// instalment is the operations in one round trip. With one in flight at a time,
	// paying takes no more of the primary than one more caller would.
	instalment = 128
	// maxPostponed bounds the refunds that wait for the primary. Past it, the charge stays.
	maxPostponed = 10_000
)

// debts holds what the primary must be told when it returns.
type debts struct {
	now   func() int64
	scale func(ratelimit.Claim) (ratelimit.Claim, int64)
	owed  *table.Table[debt]

	mu        sync.Mutex
	postponed []ratelimit.Op // refunds of the primary's own charges
}

// debt is the usage granted here on one key.
type debt struct {
	claim ratelimit.Claim
	state algo.State // of a window or a log
	// A bucket's charges queue behind the fleet's earlier usage, so they drain as the
	// share does: it empties at until, and holds scale units for each one granted.
	granted, until, scale int64
}

func newDebts(s *shares) *debts {
	return &debts{now: s.census.now, scale: s.scale, owed: table.New[debt](maxKeys)}
}

// record repeats on c's debt what a verb just did to its share, with decision d.
func (b *debts) record(verb ratelimit.Verb, c ratelimit.Claim, earlier, d *ratelimit.Decision, scale int64) {
	if verb.Decides() {
		verb, earlier, c = ratelimit.VerbBackfill, d, c.N(d.Receipt.Cost)
	}
	if c.Limit().Count() == 0 || c.Cost() == 0 && verb != ratelimit.VerbReset {
		return
	}
	shard, i := b.owed.Lock(table.KeyOf(c), verb == ratelimit.VerbBackfill, d.Receipt.At)
	defer shard.Unlock()
	if i < 0 {
		return
	}
	shard.Rank(i, d)
	debt := shard.Value(i)
	if debt.claim.Limit() != c.Limit() {
		debt.claim = table.Keep(c)
	}
	if !c.Limit().Algorithm().IsBucket() {
		debt.apply(verb, c, *earlier, b.now())
		return
	}
	until := d.Receipt.At + d.ResetAfter.Microseconds()
	if verb == ratelimit.VerbBackfill {
		debt.granted, debt.until = min(debt.granted+c.Cost(), ratelimit.MaxUsage), max(debt.until, until)
	} else { // as much came back as the share's emptying was brought forward
		debt.granted, debt.until = max(debt.granted-algo.Drained(c.Limit(), debt.until-until-1)/scale, 0), until
	}
	debt.scale = scale
}

func (d *debt) apply(verb ratelimit.Verb, c ratelimit.Claim, earlier ratelimit.Decision, now int64) ratelimit.Decision {
	decisions := []ratelimit.Decision{earlier}
	ask := algo.NewAsk(&ratelimit.Op{Verb: verb, Claims: []ratelimit.Claim{c}, Decisions: decisions}, 0)
	d.state.Advance(c.Limit(), now)
	ask.Settle(&d.state, "", true, now, &decisions[0])
	return decisions[0]
}

// due returns the charges that still count.
func (d *debt) due(now int64) []algo.Charge {
	l := d.claim.Limit()
	if l.Algorithm().IsBucket() {
		if left := min(d.granted, (algo.Drained(l, d.until-now)+d.scale-1)/d.scale); left > 0 {
			return []algo.Charge{{Cost: left, At: math.MaxInt64}} // that is, now
		}
		return nil
	}
	d.state.Advance(l, now)
	charges := d.state.Charges(l)
	// A long log is paid in groups, each as of its newest charge.
	var grouped []algo.Charge
	for group := range slices.Chunk(charges, len(charges)/(instalment+1)+1) {
		sum := algo.Charge{At: group[len(group)-1].At}
		for _, charge := range group {
			sum.Cost += charge.Cost
		}
		grouped = append(grouped, sum)
	}
	return grouped
}

// postpone keeps a refund for the primary, and answers it.
func (b *debts) postpone(op *ratelimit.Op) {
	for i, c := range op.Claims {
		c, earlier := table.Keep(c), op.Decisions[i]
		earlier.Receipt.Key = c.Key()
		b.mu.Lock()
		if len(b.postponed) < maxPostponed {
			b.postponed = append(b.postponed, ratelimit.Op{Verb: op.Verb, Claims: []ratelimit.Claim{c}, Decisions: []ratelimit.Decision{earlier}})
		}
		b.mu.Unlock()
		op.Decisions[i] = ratelimit.Decision{Allowed: true, Degraded: true, Limit: c.Limit()}
	}
}

// pay tells the primary what is owed on the keys that are reachable. It stops at the first
// failure, and keeps for next time only what certainly did not arrive.
func (b *debts) pay(ctx context.Context, primary ratelimit.Store, reachable func(key string) bool) error {
	var ops []ratelimit.Op
	b.mu.Lock()
	b.postponed = slices.DeleteFunc(b.postponed, func(op ratelimit.Op) bool {
		take := reachable(op.Claims[0].Key())
		if take {
			ops = append(ops, op)
		}
		return take
	})
	b.mu.Unlock()

	for shard := range b.owed.Shards() {
		shard.Lock()
		shard.Drain(func(d *debt) bool {
			if !reachable(d.claim.Key()) {
				return false
			}
			for _, charge := range d.due(b.now()) {
				ops = append(ops, ratelimit.Op{
					Verb: ratelimit.VerbBackfill, Claims: []ratelimit.Claim{d.claim.N(charge.Cost)},
					Decisions: []ratelimit.Decision{{Receipt: ratelimit.Receipt{At: charge.At}}},
				})
			}
			return true
		})
		shard.Unlock()
		if len(ops) >= instalment {
			if err := b.send(ctx, primary, ops); err != nil {
				return err
			}
			ops = nil
		}
	}
	return b.send(ctx, primary, ops)
}

func (b *debts) send(ctx context.Context, primary ratelimit.Store, ops []ratelimit.Op) (err error) {
	var unsent []ratelimit.Op
	for chunk := range slices.Chunk(ops, instalment) {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			unsent = append(unsent, chunk...)
			continue
		}
		sent := make([]ratelimit.Op, len(chunk))
		for i := range chunk {
			sent[i] = split.Copy(&chunk[i])
		}
		primary.Do(context.WithoutCancel(ctx), sent) // giving up on it would leave its fate unknown
		for i, op := range sent {
			if errors.Is(op.Err, ratelimit.ErrUnavailable) {
				err = op.Err
			}
			if errors.Is(op.Err, fault.ErrNotRun) {
				unsent = append(unsent, chunk[i])
			}
		}
	}
	for i := range unsent {
		b.restore(&unsent[i])
	}
	return err
}

// restore puts back an operation that pay took.
func (b *debts) restore(op *ratelimit.Op) {
	if op.Verb != ratelimit.VerbBackfill {
		b.postpone(op)
		return
	}
	c, scale := b.scale(op.Claims[0])
	var alone debt // tells how long the charge would count in an empty share
	d := alone.apply(op.Verb, c, op.Decisions[0], b.now())
	b.record(op.Verb, op.Claims[0], &op.Decisions[0], &d, scale)
}
