package envoy_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/envoy"
)

func withRule(rateLimit string) []config.File {
	return []config.File{{Text: "domain: a\ndescriptors: [{key: b, rate_limit: {requests_per_unit: 1, " + rateLimit + "}}]"}}
}

func TestAMonthIsTheCalendarsOnlyIfThatIsSet(t *testing.T) {
	for isSet, want := range map[bool]ratelimit.Calendar{false: 0, true: ratelimit.Month} {
		parsed, err := envoy.Settings{CalendarMonth: isSet}.Parse(withRule("unit: month"))
		require.NoError(t, err)
		assert.Equal(t, want, parsed.Rules[0].Limit.Calendar())
	}
}

func TestSlotsAreRefused(t *testing.T) {
	_, err := envoy.Settings{}.Parse(withRule("unit: minute, algorithm: concurrency"))
	assert.ErrorContains(t, err, "Envoy does not say when a request ends")
}
