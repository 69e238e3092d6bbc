package replay

import (
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/policy"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/secrets"
)

// hiddenValues undoes the decision log's hashing, for the values that a policy names.
type hiddenValues struct {
	byFingerprint map[string]string
	// hasPattern holds the attributes that are matched against a wildcard or a range, which no hash can be.
	// unmatchable holds those of them that have come as a hash.
	hasPattern, unmatchable map[string]bool
}

func newHiddenValues() *hiddenValues {
	return &hiddenValues{map[string]string{}, map[string]bool{}, map[string]bool{}}
}

func (h *hiddenValues) learn(p *policy.Policy) {
	for test := range p.Tests() {
		h.hasPattern[test.Attribute] = h.hasPattern[test.Attribute] || test.HasPattern
		for value := range test.Exact {
			h.byFingerprint[secrets.Fingerprint(value)] = value
		}
	}
}

func (h *hiddenValues) reveal(name, value string) string {
	if !secrets.IsFingerprint(value) {
		return value
	}
	if known, ok := h.byFingerprint[value]; ok {
		return known
	}
	h.unmatchable[name] = h.hasPattern[name]
	return value
}
