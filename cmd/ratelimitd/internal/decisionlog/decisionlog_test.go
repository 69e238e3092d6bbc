package decisionlog

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/policy"
	"github.com/ratelimit/ratelimit/local"
)

// logged returns a function that makes a request under some limits, and one that returns the new lines of the log.
func logged(t *testing.T, limits string, opts Options) (ask func(policy.Attributes), lines func() []string) {
	p, err := policy.Parse([]config.File{{Text: "limits: [" + limits + "]"}})
	require.NoError(t, err)
	log := New(opts)
	lim := ratelimit.New(local.New(nil), log)
	ask = func(a policy.Attributes) {
		asked := &policy.Asked{Policy: p, Attributes: a, Costs: policy.Costs{Rest: 1}}
		request, err := asked.Request(nil)
		require.NoError(t, err)
		_, err = lim.Admit(asked.In(t.Context()), request)
		require.NoError(t, err)
	}
	return ask, func() []string {
		ended, end := context.WithCancel(t.Context())
		end()
		var out strings.Builder
		require.NoError(t, log.Drain(ended, &out))
		return strings.FieldsFunc(out.String(), func(r rune) bool { return r == '\n' })
	}
}

func TestADenialIsOneLineAndNoCredentialIsInIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ask, lines := logged(t, "{name: api, key: [header.authorization], count: 1, period: 1m}", Options{PerSecond: 100})
		for range 2 {
			ask(policy.Attributes{"header.authorization": "Bearer s3cret", "header.cookie": "unread", "path": "/a\n{}"})
		}
		got := lines()
		require.Len(t, got, 1)
		hidden := Options{}.Secrets.Hide("token", "Bearer s3cret")
		assert.JSONEq(t, `{"time":"2000-01-01T00:00:00Z","outcome":"denied","cost":1,"attributes":{"header.authorization":"`+hidden+`","path":"/a\n{}"},
			"limits":[{"name":"api","key":"`+hidden+`","allowed":false,"count":1,"used":1,"retry_after_ms":60000}]}`, got[0])
	})
}

func TestAllowedRequestsAreLoggedOnlyIfAskedFor(t *testing.T) {
	for all, want := range map[bool][]string{false: {ShadowDenied, Denied}, true: {Allowed, ShadowDenied, Denied}} {
		ask, lines := logged(t, "{name: api, count: 2, period: 1d}, {name: trial, count: 1, period: 1d, shadow: true}", Options{All: all, PerSecond: 100})
		for range 3 {
			ask(nil)
		}
		got := lines()
		require.Len(t, got, len(want))
		for i, outcome := range want {
			assert.Contains(t, got[i], `"outcome":"`+outcome+`"`)
		}
	}
}

func TestAFloodIsLoggedAtTheRateAndTheRestIsCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ask, lines := logged(t, "{name: closed, count: 0, period: 1m}", Options{PerSecond: 10})
		for range 1000 {
			ask(nil)
		}
		first := lines()
		assert.Len(t, first, 10)
		assert.Contains(t, strings.Join(first, ""), `"skipped":990`)
		for range 1000 {
			time.Sleep(time.Millisecond)
			ask(nil)
		}
		assert.Len(t, lines(), 10)
	})
}

func TestAStuckWriterHoldsUpNoRequest(t *testing.T) {
	ask, lines := logged(t, "{name: closed, count: 0, period: 1m}", Options{PerSecond: 1e9})
	for range 2 * backlog {
		ask(nil)
	}
	assert.Len(t, lines(), backlog)
}
