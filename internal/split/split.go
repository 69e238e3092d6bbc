// Package split runs an operation whose claims are held in different places, and so
// cannot be decided in one step. Each part is charged, and undone if another is
// denied. That never admits too much, but may briefly deny others.
package split

import (
	"slices"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
)

// Parts is an operation divided by where its claims are held. It shares no memory with the whole.
type Parts[P comparable] struct {
	// Ops holds an operation for each of Places.
	Ops    []ratelimit.Op
	Places []P

	part []int // for each claim of the whole
}

// By divides op, keeping the claims of one place together.
func By[P comparable](op *ratelimit.Op, place func(claim int) P) *Parts[P] {
	p := &Parts[P]{part: make([]int, len(op.Claims))}
	for i, c := range op.Claims {
		where := place(i)
		n := slices.Index(p.Places, where)
		if n < 0 {
			n = len(p.Places)
			p.Places = append(p.Places, where)
			p.Ops = append(p.Ops, ratelimit.Op{Verb: op.Verb, Divisible: op.Divisible})
		}
		p.part[i] = n
		p.Ops[n].Claims = append(p.Ops[n].Claims, c)
		p.Ops[n].Decisions = append(p.Ops[n].Decisions, op.Decisions[i])
	}
	for n := 0; n < len(p.Ops) && len(p.Ops) > 1 && op.Verb == ratelimit.VerbAllow; n++ {
		withholdBans(p.Ops[n].Claims)
	}
	if algo.MayBook(op) {
		p.Ops[0].MaxDelay = op.MaxDelay
	}
	return p
}

// withholdBans leaves banning to the Limiter. A part may be denied by a charge that is about to be undone.
func withholdBans(claims []ratelimit.Claim) {
	for i, c := range claims {
		if algo.IsBan(c) {
			claims[i] = c.N(0)
		}
	}
}

// Gather gives whole the results of its parts, which have run.
func (p *Parts[P]) Gather(whole *ratelimit.Op) {
	taken := make([]int, len(p.Ops))
	for i, n := range p.part {
		whole.Decisions[i] = p.Ops[n].Decisions[taken[n]]
		taken[n]++
		if p.Ops[n].Err != nil {
			whole.Err = p.Ops[n].Err
		}
	}
}

// NeedsUndo reports whether some parts of an Allow were charged, and others were not.
func (p *Parts[P]) NeedsUndo() bool {
	charged := len(p.charged())
	return charged > 0 && charged < len(p.Ops)
}

func (p *Parts[P]) charged() (charged []*ratelimit.Op) {
	for i := range p.Ops {
		if op := &p.Ops[i]; op.Verb == ratelimit.VerbAllow && Passed(op) {
			charged = append(charged, op)
		}
	}
	return charged
}

// Undo refunds those parts through do, if that is needed, and amends their decisions.
// It reports false if a refund failed, which leaves the charge.
func (p *Parts[P]) Undo(do func([]ratelimit.Op)) (undone bool) {
	if !p.NeedsUndo() {
		return true
	}
	charged := p.charged()
	refunds := make([]ratelimit.Op, len(charged))
	for i, op := range charged {
		refunds[i] = Copy(op)
		refunds[i].Verb = ratelimit.VerbRefund
	}
	do(refunds)
	undone = true
	for i, op := range charged {
		undone = undone && refunds[i].Err == nil
		Uncharge(op)
		for j := 0; j < len(op.Decisions) && refunds[i].Err == nil; j++ {
			d, after := &op.Decisions[j], &refunds[i].Decisions[j]
			d.Used, d.Remaining, d.MoreAfter, d.ResetAfter, d.Trace = after.Used, after.Remaining, after.MoreAfter, after.ResetAfter, after.Trace
		}
	}
	return undone
}

// Uncharge makes op's decisions say that nothing was charged.
func Uncharge(op *ratelimit.Op) {
	for i := range op.Decisions {
		d := &op.Decisions[i]
		d.Delay, d.Receipt = 0, ratelimit.Receipt{Key: d.Receipt.Key, At: d.Receipt.At}
	}
}
