// Package split runs an operation whose claims are held in different places, and so
// cannot be decided in one step. Each part is charged, and undone if another is
// denied. That never admits too much, but may briefly deny others.
package split

import (
	"context"
	"slices"

	"github.com/ratelimit/ratelimit"
)

// Parts is an operation divided by where its claims are held.
type Parts[P comparable] struct {
	// Ops holds an operation for each of Places.
	Ops    []ratelimit.Op
	Places []P

	whole *ratelimit.Op
	part  []int // for each claim of whole
}

// By divides op, keeping the claims of one place together.
func By[P comparable](op *ratelimit.Op, place func(claim int) P) *Parts[P] {
	p := &Parts[P]{whole: op, part: make([]int, len(op.Claims))}
	for i, c := range op.Claims {
		where := place(i)
		n := slices.Index(p.Places, where)
		if n < 0 {
			n = len(p.Places)
			p.Places = append(p.Places, where)
			p.Ops = append(p.Ops, ratelimit.Op{Verb: op.Verb})
		}
		p.part[i] = n
		p.Ops[n].Claims = append(p.Ops[n].Claims, c)
		p.Ops[n].Decisions = append(p.Ops[n].Decisions, op.Decisions[i])
	}
	if len(op.Claims) == 1 {
		p.Ops[0].MaxDelay = op.MaxDelay
	}
	return p
}

// Passed reports whether op, which has run, allowed every claim.
func Passed(op *ratelimit.Op) bool {
	return op.Err == nil && !slices.ContainsFunc(op.Decisions, func(d ratelimit.Decision) bool { return !d.Allowed })
}

// Join gives the whole operation the results of its parts, which have run, and returns it.
// If it is a VerbAllow that did not pass, Join first undoes the parts that did, through do.
func (p *Parts[P]) Join(ctx context.Context, do func(context.Context, []ratelimit.Op)) *ratelimit.Op {
	var charged []*ratelimit.Op
	for i := range p.Ops {
		if op := &p.Ops[i]; op.Err != nil {
			p.whole.Err = op.Err
		} else if op.Verb == ratelimit.VerbAllow && Passed(op) {
			charged = append(charged, op)
		}
	}
	if len(charged) < len(p.Ops) {
		Undo(ctx, do, charged...)
	}
	taken := make([]int, len(p.Ops))
	for i, n := range p.part {
		p.whole.Decisions[i] = p.Ops[n].Decisions[taken[n]]
		taken[n]++
	}
	return p.whole
}

// Undo refunds what ops charged, even if ctx is done, and amends their decisions.
// A refund that fails leaves the charge.
func Undo(ctx context.Context, do func(context.Context, []ratelimit.Op), ops ...*ratelimit.Op) {
	if len(ops) == 0 {
		return
	}
	refunds := make([]ratelimit.Op, len(ops))
	for i, op := range ops {
		refunds[i] = ratelimit.Op{Verb: ratelimit.VerbRefund, Claims: op.Claims, Decisions: slices.Clone(op.Decisions)}
	}
	do(context.WithoutCancel(ctx), refunds)
	for i, op := range ops {
		for j := range op.Decisions {
			d := &op.Decisions[j]
			d.Delay, d.Receipt = 0, ratelimit.Receipt{Key: d.Receipt.Key, At: d.Receipt.At}
			if after := &refunds[i].Decisions[j]; refunds[i].Err == nil {
				d.Remaining, d.ResetAfter = after.Remaining, after.ResetAfter
			}
		}
	}
}

// ShardFunc returns store's Shard method, or, if it has none, a function that puts every key in one shard.
func ShardFunc(store ratelimit.Store) func(key string) string {
	if sharded, ok := store.(interface{ Shard(key string) string }); ok {
		return sharded.Shard
	}
	return func(string) string { return "" }
}

// Copy returns op with Decisions of its own, so that running it leaves op's as they are.
func Copy(op *ratelimit.Op) ratelimit.Op {
	copied := *op
	copied.Decisions = slices.Clone(op.Decisions)
	return copied
}
