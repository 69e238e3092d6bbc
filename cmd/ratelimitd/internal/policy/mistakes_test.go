package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/policy"
)

func TestAnOverrideThatCanNeverApplyIsReported(t *testing.T) {
	for _, c := range []struct{ rule, first, second, want string }{
		{"a: x", "plan: pro", "plan: pro, user: bob", "override 1 (plan is pro) comes first"},
		{"a: x", `user: "b*"`, `user: [bob, "bo*t"]`, "comes first"},
		{"a: x", "ip: 10.0.0.0/8", "ip: 10.1.0.0/16", "comes first"},
		{"a: x", "a: x", "b: y", "comes first"},
		{"plan: [b, c]", "plan: [b, c]", "plan: [a, b]", "comes first"},
		{"path: /api/*", "b: y", "path: /admin/*", "the limit matches no such path"},
		{"method: POST", "b: y", "method: GET", "no such method"},
		{"a: x", "plan: pro, user: bob", "plan: pro", ""},
		{"a: x", "ip: 10.0.0.0/16", "ip: 10.0.0.0/8", ""},
		{"a: x", `user: "bo*"`, `user: "b*"`, ""},
		{"a: x", "plan: pro", "plan: [pro, free]", ""},
		{"path: /api/*", "b: y", `path: "*/export"`, ""},
		{"ip: 10.0.0.0/8", "b: y", "ip: 10.1.0.0/16", ""},
	} {
		p, err := policy.Check(config.File{Name: "p.yaml", Text: fmt.Sprintf("limits:\n- name: a\n  count: 1\n  period: 1m\n  match: {%s}\n  overrides:\n  - {match: {%s}, count: 2}\n  - {match: {%s}, count: 3}", c.rule, c.first, c.second)})
		require.NoError(t, err)
		if c.want == "" {
			assert.Empty(t, p.Warnings, c)
		} else if assert.Len(t, p.Warnings, 1, c) {
			assert.Contains(t, p.Warnings[0], "p.yaml:8: ")
			assert.Contains(t, p.Warnings[0], c.want)
		}
	}
}

func TestARuleDescribesItsMatchAndItsOverrides(t *testing.T) {
	p, err := parse(sample)
	require.NoError(t, err)
	assert.Equal(t, `api: 100 per 1m0s (token_bucket), burst 100, key [user], shadow false, for method is GET or post, and path is /api/*
    if plan is pro: api: 1000 per 1m0s (token_bucket), burst 1000
    if ip is 10.0.0.0/8: unlimited
    if user is bot-*: api: 0 per 1m0s (token_bucket), burst 0`, p.Rules[0].String())
}

func TestACapitalMIsNeverMinutes(t *testing.T) {
	for period, ok := range map[string]bool{"1M": false, "1M15d": false, `"1M "`: false, "1H30M": false, "500MS": true, "1H30m": true} {
		_, err := parse("limits: [{name: a, count: 1, period: " + period + "}]")
		assert.Equal(t, ok, err == nil, period)
	}
}

func TestAMissingSpaceIsFoundOnItsLine(t *testing.T) {
	lines := strings.Split(sample, "\n")
	for _, line := range []int{3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 16, 17} {
		slipped := append([]string{}, lines...)
		slipped[line-1] = lines[line-1][1:]
		_, err := parse(strings.Join(slipped, "\n"))
		assert.ErrorContains(t, err, fmt.Sprintf("p.yaml:%d: ", line))
	}
}

func TestARespelledCredentialOrHostIsOneKey(t *testing.T) {
	for name, values := range map[string][]string{
		"header.Authorization": {"Bearer k1", "bearer  k1"}, "authorization": {"Bearer k1", "BEARER k1 "}, "header.host": {"a.example", "A.example.:443"},
	} {
		first, second := policy.Attributes{}, policy.Attributes{}
		first.Set(name, values[0])
		second.Set(name, values[1])
		assert.Equal(t, first, second)
	}
}

func TestAMistakeInACalendarBanOrCostNamesItsField(t *testing.T) {
	for fields, want := range map[string]string{
		"period: monthly":                              "nor day, week, month or year",
		"period: month, algorithm: token_bucket":       "algorithm: token_bucket: a period of a month needs a fixed_window",
		"period: month, time_zone: europe/berlin2":     `time_zone: "europe/berlin2" is not the name of a time zone`,
		"period: 1d, time_zone: UTC":                   "time_zone: needs a period of day",
		"period: day, starts: 2026-01-31":              "starts: needs a period of week",
		"period: month, starts: 2026-02-31":            "starts: \"2026-02-31\" is not a date",
		"period: month, time_zone: {header: zone}":     "header: unknown field",
		"period: 1m, ban: 1h, max_ban: 1m":             "max_ban: 1m0s: must be from the ban",
		"period: 1m, max_ban: 1m":                      "max_ban: 1m0s: needs a ban",
		"period: 1m, ban: 60":                          `ban: "60" is not a duration`,
		"period: 1m, cost: 5":                          "cost: must be a name",
		"period: 1m, algorithm: concurrency, burst: 2": "burst: 2: only buckets",
	} {
		_, err := policy.Parse([]config.File{{Name: "p.yaml", Text: "limits:\n- {name: a, count: 1, " + fields + "}"}})
		require.ErrorContains(t, err, want)
		assert.ErrorContains(t, err, "p.yaml:2: ")
	}
}
