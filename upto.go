package ratelimit

import (
	"context"
	"math/bits"
	"slices"
)

// exactTries is how often a request for as much as fits asks for all that it last saw. After that, others
// are taking units faster than it can ask, so it asks for half.
const exactTries = 4

// AllowUpTo charges as much of the cost as fits now under all the limits, and returns that. It
// is denied only if one unit does not fit. A leaky bucket grants one at a time. If the claims' costs differ, it
// grants part of the largest, and lowers the others in proportion, rounded up. If not all fits, that takes a second round trip.
func (l *Limiter) AllowUpTo(ctx context.Context, claims ...Claim) (granted int64, d Decision, _ error) {
	allAtOnce := len(claims) == 1 && claims[0].valid() && claims[0].cost <= claims[0].limit.mostAtOnce()
	if allAtOnce && l.observers == nil && l.quickAllow(ctx, claims, &d) && d.Allowed {
		return claims[0].cost, d, nil
	}
	t := spareTickets.Get().(*Ticket)
	defer spareTickets.Put(t)
	if err := l.admitVerb(ctx, t, claims, Request{UpTo: true}); err != nil {
		return 0, Decision{}, err
	}
	return t.Granted, t.decision(), nil
}

// attemptUpTo lowers the request's costs until they fit. Each try is all or nothing, so however many
// compete, no more is granted than the limits allow. Shadow claims are counted at what was granted.
func (l *Limiter) attemptUpTo(ctx context.Context, t *Ticket) {
	asked := make([]int64, 0, 8)
	for _, c := range t.claims {
		asked = append(asked, c.cost)
	}
	claims := t.Request.Claims
	whole := slices.Max(append([]int64{0}, asked[:len(claims)]...))
	most := whole
	// lower makes most no more than lets the i'th claim cost some units.
	lower := func(i int, units int64) {
		if units < asked[i] {
			grant, _ := scale(whole, units, asked[i])
			most = max(min(most, grant), 1)
		}
	}
	for i, c := range claims {
		lower(i, c.limit.mostAtOnce())
	}

	for try := 1; whole > 0 || try == 1 && len(claims) > 0; try++ {
		t.scaleCosts(asked, most, whole)
		if l.runAlone(ctx, t, patience{}, most > 1); t.err != nil {
			return
		}
		if outcome := t.outcome(); outcome.Allowed || outcome.Unavailable || most <= 1 {
			break
		}
		most--
		for i := range claims {
			if d := &t.Decisions[i]; !d.Allowed {
				lower(i, d.Remaining)
			}
		}
		if try >= exactTries {
			most = max(most/2, 1)
		}
	}
	if t.outcome().Allowed {
		t.Granted = most
	}
	r := newRound(l)
	defer r.release()
	r.addShadows(t, patience{})
	r.run(ctx)
}

// scaleCosts sets each claim's cost to part/whole of what was asked, rounded up.
func (t *Ticket) scaleCosts(asked []int64, part, whole int64) {
	for i := 0; i < len(asked) && whole > 0; i++ {
		cost, rest := scale(asked[i], part, whole)
		t.claims[i].cost = cost + min(rest, 1)
	}
}

// scale returns n*part/whole and its remainder, for a part of at most whole.
func scale(n, part, whole int64) (quotient, remainder int64) {
	high, low := bits.Mul64(uint64(n), uint64(part))
	q, r := bits.Div64(high, low, uint64(whole))
	return int64(q), int64(r)
}

func (l *Limit) mostAtOnce() int64 {
	if l.Algorithm().IsQueue() {
		return 1
	}
	return max(l.capacity, 1)
}
