// Package policy turns a request's attributes into claims, by the rules in a policy file.
package policy

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit"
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

// Rule returns the rule of a name, or nil.
func (p *Policy) Rule(name string) *Rule {
	return p.byName[name]
}

// Variants returns a limit for each distinct state that the rule may keep for a key, its bans included.
func (r *Rule) Variants() (variants []*ratelimit.Limit) {
	type state struct {
		usage uint64
		bans  bool
	}
	seen := map[state]bool{}
	for _, l := range slices.Concat([]*ratelimit.Limit{r.Limit}, r.overrides) {
		if l == nil {
			continue
		}
		if s := (state{l.Identity(), l.Spec().Ban > 0}); !seen[s] {
			variants, seen[s] = append(variants, l), true
		}
	}
	return variants
}

// String describes the rule in a line, and each override in another.
func (r *Rule) String() string {
	var b strings.Builder
	b.WriteString(Describe(r.Limit) + r.edges.String())
	if r.Cost != "" {
		b.WriteString(", cost " + r.Cost)
	}
	fmt.Fprintf(&b, ", key %v, shadow %t, for %v", r.Key, r.Shadow, r.match)
	for i, limit := range r.overrides {
		limit, _ = r.edges.place(limit, nil, false)
		fmt.Fprintf(&b, "\n    if %v: %s", r.index.all[i], Describe(limit))
	}
	return b.String()
}

// Test is a condition that a rule or an override puts on an attribute.
type Test struct {
	Attribute string
	Exact     map[string]bool
	// HasPattern says that a wildcard or a range passes it too.
	HasPattern bool
}

// Tests yields every condition in the policy.
func (p *Policy) Tests() iter.Seq[Test] {
	return func(yield func(Test) bool) {
		for _, r := range p.Rules {
			for _, c := range slices.Concat(append([]match{r.match}, r.index.all...)...) {
				if !yield(Test{c.attribute, c.exact, len(c.wildcards)+len(c.networks) > 0}) {
					return
				}
			}
		}
	}
}
