package envoy_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/envoy"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

func TestWhatUpstreamLoadsLoadsWithAWarning(t *testing.T) {
	for rest, warning := range map[string]string{
		"rate_limit: {unit: day, requests_per_unit: 8, shadow_mode: true}":          "shadow_mode: has no effect here",
		"unit: hour\n  rate_limit: {unit: day, requests_per_unit: 8}":               "unit: has no effect here",
		"rate_limit: {unit: day, requests_per_unit: 3, requests_per_unit: 8}":       "the last counts",
		"rate_limit: {unit: hour, requests_per_unit: 8}\n  rate_limit: {unit: day}": "the last counts",
		"rate_limit: {requests_per_unit: 2, <<: {unit: day, requests_per_unit: 8}}": "",
		"rate_limit: {<<: {unit: day, requests_per_unit: 2}, requests_per_unit: 8}": "",
		"rate_limit: {unit: day, requests_per_unit: 8}\n---\n{":                     "is ignored",
		"rate_limit: {unit: day, requests_per_unit: 010}":                           "it is read as 8",
		"rate_limit: {unit: day, requests_per_unit: 8}\n---\ndomain: ignored":       "it is ignored",
	} {
		c, err := parse("domain: d\ndescriptors:\n- key: k\n  " + rest)
		require.NoError(t, err)
		assert.Equal(t, "envoy/d.k: 8 per 24h0m0s (fixed_window)", c.Rules[0].Limit.String())
		assert.False(t, c.Rules[0].Shadow)
		assert.Contains(t, strings.Join(c.Warnings, "\n"), warning)
	}
}

func TestFoldersAsKubernetesMountsThem(t *testing.T) {
	dir := t.TempDir()
	load := func() *envoy.Config {
		files, err := config.Read(dir)
		require.NoError(t, err)
		c, err := envoy.Settings{}.Parse(files)
		require.NoError(t, err)
		return c
	}
	assert.True(t, load().IsEmpty())
	redistest.WriteFile(t, dir, "..data/team/a.yaml", "domain: d\ndescriptors: [{key: k, rate_limit: {unit: day, requests_per_unit: 1}}]")
	for name, target := range map[string]string{"team": "..data/team", "removed.yaml": "..data/removed.yaml", "loop": "."} {
		require.NoError(t, os.Symlink(target, filepath.Join(dir, name)))
	}
	assert.Len(t, load().Rules, 1)
}

func TestUpstreamsAtomicSettingStillChargesWhatIsOver(t *testing.T) {
	const text = "domain: d\ndescriptors: [{key: small, rate_limit: {unit: day, requests_per_unit: 10}}, {key: large, rate_limit: {unit: day, requests_per_unit: 100}}]"
	c, err := envoy.Settings{Atomic: true}.Parse([]config.File{{Text: text}})
	require.NoError(t, err)
	rls := newService(t, text).rls
	rls.Config = func() *envoy.Config { return c }
	ask := func(hits uint32, keys ...string) *rlsv3.RateLimitResponse {
		req := &rlsv3.RateLimitRequest{Domain: "d", HitsAddend: hits}
		for _, key := range keys {
			req.Descriptors = append(req.Descriptors, &descriptor{Entries: []*commonv3.RateLimitDescriptor_Entry{{Key: key, Value: "v"}}})
		}
		resp, err := rls.ShouldRateLimit(t.Context(), req)
		require.NoError(t, err)
		return resp
	}
	var codes []string
	for _, hits := range []uint32{8, 5, 1} {
		codes = append(codes, ask(hits, "small", "large").GetOverallCode().String())
	}
	assert.Equal(t, []string{"OK", "OVER_LIMIT", "OVER_LIMIT"}, codes)
	assert.EqualValues(t, 100-8-1, ask(1, "large").GetStatuses()[0].GetLimitRemaining())
}
