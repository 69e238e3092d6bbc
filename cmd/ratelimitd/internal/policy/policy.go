// Package policy turns a request's attributes into claims, by the rules in a policy file.
package policy

import (
	"fmt"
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
