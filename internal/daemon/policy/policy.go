// Package policy turns a request's attributes into claims, by the rules in a policy file.
package policy

import (
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/gate"
)

// Policy is a parsed policy file. It is immutable.
type Policy struct {
	Rules []*Rule
	// Reads holds the attributes that any rule looks at.
	Reads []string
	// Queues reports whether any limit is a leaky bucket.
	Queues bool

	index *index
}

// Rule is one entry of limits.
type Rule struct {
	Limit  *ratelimit.Limit
	Key    []string
	Shadow bool

	overrides []*ratelimit.Limit // nil for unlimited
	index     *index
}

// Claims appends an entry for each limit that applies to a request, in file order.
func (p *Policy) Claims(entries []gate.Entry, a Attributes, cost int64) []gate.Entry {
	for _, i := range p.index.matches(make([]int, 0, 8), a, false) {
		r := p.Rules[i]
		if limit := r.LimitFor(a); limit != nil {
			entries = append(entries, gate.Entry{Claim: limit.For(r.KeyOf(a)).N(cost), Shadow: r.Shadow})
		}
	}
	return entries
}

// Rule returns the rule of a name, or nil.
func (p *Policy) Rule(name string) *Rule {
	if i := slices.IndexFunc(p.Rules, func(r *Rule) bool { return r.Limit.Name() == name }); i >= 0 {
		return p.Rules[i]
	}
	return nil
}

// LimitFor returns the limit of the first override that matches, or else the rule's own. nil means unlimited.
func (r *Rule) LimitFor(a Attributes) *ratelimit.Limit {
	if found := r.index.matches(make([]int, 0, 8), a, true); len(found) > 0 {
		return r.overrides[found[0]]
	}
	return r.Limit
}

// Variants returns a limit for each distinct state that the rule may keep for a key.
func (r *Rule) Variants() []*ratelimit.Limit {
	variants, seen := []*ratelimit.Limit{r.Limit}, map[ratelimit.ID]bool{r.Limit.ID(): true}
	for _, l := range r.overrides {
		if l != nil && !seen[l.ID()] {
			variants, seen[l.ID()] = append(variants, l), true
		}
	}
	return variants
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
