package policy

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/rarely"
	"github.com/ratelimit/ratelimit/override"
)

// Costs is what a request costs: under the limits that name a cost, and under the rest.
type Costs struct {
	Named map[string]int64
	Rest  int64
}

// Of returns the cost under a rule.
func (c Costs) Of(r *Rule) int64 {
	if cost, named := c.Named[r.Cost]; named {
		return cost
	}
	return c.Rest
}

// Most returns the largest of the costs.
func (c Costs) Most() int64 {
	most := c.Rest
	for _, cost := range c.Named {
		most = max(most, cost)
	}
	return most
}

// Application is a rule, as it applies to some request.
type Application struct {
	Rule  *Rule
	Key   string
	Limit *ratelimit.Limit // nil is unlimited
	// Override is the number of the file's override that gave the Limit, from 1, or 0.
	Override int
}

// Live is the overrides that operators set while the service runs.
type Live = *override.Table

// Under returns the limit once live overrides, which outrank the file, are taken into account. live may be nil.
func (x *Application) Under(live Live) *ratelimit.Limit {
	if live == nil {
		return x.Limit
	}
	if x.Limit == nil {
		if _, overridden := live.Get(x.Rule.Limit.Name(), x.Key); !overridden {
			return nil
		}
	}
	return live.LimitFor(cmp.Or(x.Limit, x.Rule.Limit), x.Key)
}

// Request has a claim for each limit that applies to some attributes. live may be nil. Its error is a [BadAttribute].
func (p *Policy) Request(a Attributes, costs Costs, live Live) (request ratelimit.Request, _ error) {
	applied, err := p.apply(make([]Application, 0, 8), a)
	for i := range applied {
		x := &applied[i]
		limit := x.Under(live)
		if limit == nil {
			continue
		}
		if x.Key == "" && len(x.Rule.Key) > 0 {
			rarely.NoKey(strings.Join(x.Rule.Key, " or ") + ", for the limit " + limit.Name())
		}
		if claim := limit.For(x.Key).N(costs.Of(x.Rule)); x.Rule.Shadow {
			request.Shadow = append(request.Shadow, claim)
		} else {
			request.Claims = append(request.Claims, claim)
		}
	}
	return request, err
}

// apply appends the rules that match some attributes, under any reading of their path.
func (p *Policy) apply(applied []Application, a Attributes) (_ []Application, err error) {
	unresolved := a.reading(unresolvedPath)
	for n, reading := range [...]Attributes{a, unresolved, a.reading(foldedPath)} {
		if n > 0 && reading == nil {
			continue
		}
		earlier := applied
		for _, i := range p.index.matches(make([]int, 0, 8), reading, false) {
			r := p.Rules[i]
			if slices.ContainsFunc(earlier, func(x Application) bool { return x.Rule == r }) {
				continue
			}
			x := Application{Rule: r, Key: r.KeyOf(reading), Override: r.choose(reading)}
			if unresolved != nil { // .. must not be a way into an override, or out of one
				if other := r.choose(unresolved); isSlower(r.limitOf(other), r.limitOf(x.Override)) {
					x.Override = other
				}
			}
			if x.Limit, err = r.edges.place(r.limitOf(x.Override), reading, true); err != nil {
				return nil, err
			}
			applied = append(applied, x)
		}
	}
	return applied, nil
}

// isSlower reports whether a has a lower rate than b. nil is unlimited.
func isSlower(a, b *ratelimit.Limit) bool {
	rate := func(l *ratelimit.Limit) float64 { return float64(l.Count()) / l.Period().Seconds() }
	return a != nil && (b == nil || rate(a) < rate(b))
}

// choose returns the number of the first override that matches, or 0.
func (r *Rule) choose(a Attributes) int {
	if found := r.index.matches(make([]int, 0, 8), a, true); len(found) > 0 {
		return found[0] + 1
	}
	return 0
}

func (r *Rule) limitOf(override int) *ratelimit.Limit {
	if override == 0 {
		return r.Limit
	}
	return r.overrides[override-1]
}
