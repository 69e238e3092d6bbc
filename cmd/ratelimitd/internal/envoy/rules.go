// Package envoy serves Envoy's rate limit protocol from the files that envoyproxy/ratelimit reads.
// It only matches descriptors and words the answers; the Limiter does the counting.
package envoy

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/policy"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/wildcard"
	"github.com/ratelimit/ratelimit/internal/spelling"
)

// Config is a parsed set of files. It is immutable.
type Config struct {
	// Rules holds every rule that counts, in file order.
	Rules []*Rule
	// Warnings says what in the files is probably a mistake.
	Warnings []string

	settings Settings
	domains  map[string]*domain
}

// IsEmpty reports whether there is no domain.
func (c *Config) IsEmpty() bool { return len(c.domains) == 0 }

type domain struct {
	root                    node
	name                    string // starts the names of its limits
	atomic, headers, shadow bool
	settings                Settings
}

// node is a place in a domain's tree of descriptors.
type node struct {
	rule     *Rule // nil exempts
	children map[entry]*node
	starred  map[string][]*node // by key, in file order

	pattern wildcard.Pattern
	pooled  string // the pattern, if all its values share a counter
}

type entry struct{ key, value string }

// Rule is a descriptor's rate_limit.
type Rule struct {
	Limit  *ratelimit.Limit // nil if unlimited
	Shadow bool

	muted    bool // its status is OK even when it is over
	quota    bool
	name     string
	replaces []string
	metadata map[string]any
	wire     *rlsv3.RateLimitResponse_RateLimit
}

// with returns the rule under another limit. nil is unlimited.
func (r *Rule) with(limit *ratelimit.Limit) *Rule {
	if limit == r.Limit {
		return r
	}
	changed := *r
	if changed.Limit = limit; limit != nil {
		changed.wire = onWire(r.name, limit)
	}
	return &changed
}

// child picks the exact value, else the first wildcard, else the bare key.
func (n *node) child(e *commonv3.RateLimitDescriptor_Entry) *node {
	if exact := n.children[entry{e.GetKey(), e.GetValue()}]; exact != nil && e.GetValue() != "" {
		return exact
	}
	for _, c := range n.starred[e.GetKey()] {
		if c.pattern.Match(e.GetValue()) {
			return c
		}
	}
	return n.children[entry{key: e.GetKey()}]
}

// match returns the rule at the end of a descriptor's path, if any, and the descriptor's
// key, such as "plan=free|user=alice". An override counts each value alone.
func (d *domain) match(descriptor *commonv3.RateLimitDescriptor) (*Rule, string) {
	n, key := &d.root, make([]byte, 0, 128)
	for i, e := range descriptor.GetEntries() {
		value := e.GetValue()
		if n != nil {
			n = n.child(e)
		}
		if strings.EqualFold(e.GetKey(), "authorization") {
			value = spelling.Credentials(value)
		}
		if n != nil && n.pooled != "" && descriptor.GetLimit() == nil {
			value = n.pooled
		}
		if i > 0 {
			key = append(key, '|')
		}
		key = append(append(key, strings.ReplaceAll(policy.Escape(e.GetKey()), "=", `\=`)...), '=')
		key = append(key, policy.Escape(value)...)
	}
	if n == nil {
		return nil, string(key)
	}
	return n.rule, string(key)
}

// Match is a rule that a descriptor comes under, and the descriptor as that rule's key.
type Match struct {
	*Rule
	Key string
}

var keyAndValue = regexp.MustCompile(`(?s)^((?:\\=|[^=])*)=(.*)$`)

// Matches returns the limits, in any domain, of a descriptor that is written as a key.
func (c *Config) Matches(key string) (matches []Match) {
	descriptor := new(commonv3.RateLimitDescriptor)
	for _, part := range policy.Split(key) {
		pair := keyAndValue.FindStringSubmatch(part)
		if pair == nil {
			return nil
		}
		descriptor.Entries = append(descriptor.Entries, &commonv3.RateLimitDescriptor_Entry{Key: strings.ReplaceAll(pair[1], `\=`, "="), Value: pair[2]})
	}
	for _, name := range slices.Sorted(maps.Keys(c.domains)) {
		if rule, key := c.domains[name].match(descriptor); rule != nil && rule.Limit != nil {
			matches = append(matches, Match{rule, key})
		}
	}
	return matches
}
