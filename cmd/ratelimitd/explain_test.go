package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/internal/servicetest"
)

func TestExplain(t *testing.T) {
	file := servicetest.PolicyFile(t, `
		{name: login, match: {path: /login, method: POST}, key: [ip], count: 5, period: 15m},
		{name: api, match: {path: /api/*}, key: [tenant, user], algorithm: sliding_log, count: 100, period: 1m, overrides: [{match: {plan: pro}, count: 1000}]}`)
	out, ok := run(t, "explain", "--policy", file, "Path=/api//x", "tenant=acme", "user=alice", "plan=pro", "colour=red")
	assert.True(t, ok)
	assert.Equal(t, `warning: no limit reads "colour"; the policy reads ip, method, path, plan, tenant, user
api applies when path is /api/*
  limit: 1000 per 1m0s (sliding_log)
  from:  override 1 in the file (plan is pro)
  key:   "acme|alice", from tenant|user
login does not apply: there is no method, which must be POST, and path is not /login
`, out)

	for want, attributes := range map[string][]string{"is not name=value": {"alice"}, "given twice": {"user=a", "USER=b"}} {
		out, ok := run(t, append([]string{"explain", "--policy", file}, attributes...)...)
		assert.False(t, ok)
		assert.Contains(t, out, want)
	}
}
