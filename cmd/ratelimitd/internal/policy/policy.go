// Package policy turns a request's attributes into claims, by the rules in a policy file.
package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/rarely"
)

// Policy is a parsed policy file. It is immutable.
type Policy struct {
	Rules []*Rule
	// Reads holds the attributes that any rule looks at.
	Reads []string
	// Costs holds the names of the costs that any rule is charged.
	Costs []string
	// Warnings names the overrides that [Check] found can never apply.
	Warnings []string

	index  *index
	byName map[string]*Rule
}

// Rule is one entry of limits.
type Rule struct {
	Limit  *ratelimit.Limit
	Key    []string
	Shadow bool
	Cost   string // the name of the cost that it is charged, if any

	edges     *edges
	match     match
	overrides []*ratelimit.Limit // nil for unlimited
	index     *index
}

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

// Request has a claim for each limit that applies to some attributes, under any reading of their path.
// Its error is a [BadAttribute].
func (p *Policy) Request(a Attributes, costs Costs) (request ratelimit.Request, err error) {
	unresolved, applied := a.reading(unresolvedPath), make([]int, 0, 8)
	for n, reading := range [...]Attributes{a, unresolved, a.reading(foldedPath)} {
		if n > 0 && reading == nil {
			continue
		}
		earlier := len(applied)
		for _, i := range p.index.matches(make([]int, 0, 8), reading, false) {
			if slices.Contains(applied[:earlier], i) {
				continue
			}
			r := p.Rules[i]
			limit := r.choose(reading)
			if applied = append(applied, i); unresolved != nil { // .. must not be a way into an override, or out of one
				limit = slower(limit, r.choose(unresolved))
			}
			if limit == nil {
				continue
			}
			if limit, err = r.edges.place(limit, reading); err != nil {
				return request, err
			}
			key := r.KeyOf(reading)
			if key == "" && len(r.Key) > 0 {
				rarely.NoKey(strings.Join(r.Key, " or ") + ", for the limit " + limit.Name())
			}
			if claim := limit.For(key).N(costs.Of(r)); r.Shadow {
				request.Shadow = append(request.Shadow, claim)
			} else {
				request.Claims = append(request.Claims, claim)
			}
		}
	}
	return request, nil
}

// slower returns the limit with the lower rate. nil is unlimited.
func slower(a, b *ratelimit.Limit) *ratelimit.Limit {
	rate := func(l *ratelimit.Limit) float64 { return float64(l.Count()) / l.Period().Seconds() }
	if a == nil || b != nil && rate(b) < rate(a) {
		return b
	}
	return a
}

// Rule returns the rule of a name, or nil.
func (p *Policy) Rule(name string) *Rule {
	return p.byName[name]
}

// LimitFor returns the limit of the first override that matches, or else the rule's own. nil means unlimited.
func (r *Rule) LimitFor(a Attributes) (*ratelimit.Limit, error) { return r.edges.place(r.choose(a), a) }

func (r *Rule) choose(a Attributes) *ratelimit.Limit {
	if found := r.index.matches(make([]int, 0, 8), a, true); len(found) > 0 {
		return r.overrides[found[0]]
	}
	return r.Limit
}

// Variants returns a limit for each distinct state that the rule may keep for a key.
func (r *Rule) Variants() []*ratelimit.Limit {
	variants, seen := []*ratelimit.Limit{r.Limit}, map[uint64]bool{r.Limit.Identity(): true}
	for _, l := range r.overrides {
		if l != nil && !seen[l.Identity()] {
			variants, seen[l.Identity()] = append(variants, l), true
		}
	}
	return variants
}

// String describes the rule in a line, and each override in another.
func (r *Rule) String() string {
	var b strings.Builder
	b.WriteString(describe(r.Limit) + r.edges.String())
	if r.Cost != "" {
		b.WriteString(", cost " + r.Cost)
	}
	fmt.Fprintf(&b, ", key %v, shadow %t, for %v", r.Key, r.Shadow, r.match)
	for i, limit := range r.overrides {
		limit, _ = r.edges.place(limit, nil)
		fmt.Fprintf(&b, "\n    if %v: %s", r.index.all[i], describe(limit))
	}
	return b.String()
}

func describe(l *ratelimit.Limit) string {
	if l == nil {
		return "unlimited"
	}
	text, spec := l.String(), l.Spec()
	if l.Algorithm().IsBucket() {
		text += fmt.Sprint(", burst ", l.Capacity())
	}
	if spec.Slots > 0 {
		text += fmt.Sprint(", slots ", spec.Slots)
	}
	if spec.Ban > 0 {
		text += fmt.Sprintf(", ban %v to %v", spec.Ban, spec.MaxBan)
	}
	return text
}

// Escape keeps the parts of a key apart once they are joined with "|".
var Escape = strings.NewReplacer(`\`, `\\`, `|`, `\|`).Replace

// KeyOf returns a request's key. All requests that lack a key attribute have the key "".
func (r *Rule) KeyOf(a Attributes) string {
	if len(r.Key) == 1 {
		return a.key(r.Key[0])
	}
	parts := make([]string, 0, 4)
	for _, name := range r.Key {
		if _, ok := a[name]; !ok {
			return ""
		}
		parts = append(parts, Escape(a.key(name)))
	}
	return strings.Join(parts, "|")
}
