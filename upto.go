package ratelimit

import "context"

// exactTries is how often a request for as much as fits asks for all that it last saw. After that, others
// are taking units faster than it can ask, so it asks for half.
const exactTries = 4

// AllowUpTo charges as much of the cost as fits now under all the limits, and returns that. It
// is denied only if one unit does not fit. A leaky bucket grants one at a time, and a claim that costs less
// than what is granted is charged its own cost. If not all of it fits, that takes a second round trip.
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
	claims, most := t.Request.Claims, int64(0)
	for _, c := range t.claims {
		most = max(most, c.cost)
	}
	for _, c := range claims {
		if atOnce := c.limit.mostAtOnce(); c.cost > atOnce {
			most = min(most, atOnce)
		}
	}
	for try := 1; len(claims) > 0; try++ {
		lowerCosts(claims, most)
		if l.runAlone(ctx, t, patience{}, most > 1); t.err != nil {
			return
		}
		if outcome := t.outcome(); outcome.Allowed || outcome.Unavailable || most <= 1 {
			break
		}
		most = t.seemsToFit(most-1, try)
	}
	if t.outcome().Allowed {
		t.Granted = most
	}
	lowerCosts(t.Request.Shadow, most)
	r := newRound(l)
	defer r.release()
	r.addShadows(t, patience{})
	r.run(ctx)
}

func (l *Limit) mostAtOnce() int64 {
	if l.Algorithm().IsQueue() {
		return 1
	}
	return max(l.capacity, 1)
}

// seemsToFit returns what to ask for after a denial, from 1 to most.
func (t *Ticket) seemsToFit(most int64, tries int) int64 {
	for i := range t.Decisions {
		if d := &t.Decisions[i]; !d.Allowed {
			most = min(most, d.Remaining)
		}
	}
	if tries >= exactTries {
		most /= 2
	}
	return max(most, 1)
}

func lowerCosts(claims []Claim, most int64) {
	for i := range claims {
		claims[i].cost = min(claims[i].cost, most)
	}
}
