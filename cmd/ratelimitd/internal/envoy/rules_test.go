package envoy

import (
	"testing"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/config"
)

func FuzzADescriptorsKeyLeadsBackToItsRule(f *testing.F) {
	c, err := Settings{}.Parse([]config.File{{Text: `{domain: d, descriptors: [{key: "a=|b", descriptors: [{key: authorization, rate_limit: {unit: day, requests_per_unit: 1}}]}]}`}})
	require.NoError(f, err)
	f.Add(`x=\|\=`, "bearer  k\n")
	f.Fuzz(func(t *testing.T, first, second string) {
		rule, key := c.domains["d"].match(&commonv3.RateLimitDescriptor{Entries: []*commonv3.RateLimitDescriptor_Entry{{Key: "a=|b", Value: first}, {Key: "authorization", Value: second}}})
		assert.Equal(t, []Match{{rule, key}}, c.Matches(key))
		c.Matches(first)
	})
}
