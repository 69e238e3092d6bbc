package main

import (
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/servicetest"
)

func TestTheDecisionLogIsRotatedAndReplaysToTheSameDenials(t *testing.T) {
	file, log := servicetest.PolicyFile(t, "{name: api, key: [user], algorithm: sliding_log, count: 5, period: 1d}"), filepath.Join(t.TempDir(), "decisions.log")
	r := servicetest.Serve(t, "--policy", file, "--decision-log", log, "--decision-log-all", "--secret-attributes", "user")
	offer := func() int {
		return servicetest.Tally(30, func(i int) int { return r.Allow(t, "s3cret"+strconv.Itoa(i%4)).Status })[429]
	}
	denied := offer()
	require.NoError(t, os.Rename(log, log+".1"))
	require.NoError(t, r.Process.Process.Signal(syscall.SIGHUP))
	require.Eventually(t, func() bool { _, err := os.Stat(log); return err == nil }, redistest.Patience, 10*time.Millisecond)
	denied += offer()
	servicetest.Fetch(t, r.Addr+"/v1/auth", "", "X-Forwarded-Method", "PUT")
	require.NoError(t, r.Process.Process.Signal(os.Interrupt))
	require.NoError(t, r.Wait())

	out, ok := run(t, "replay", "--policy", file, "--json", log, log+".1")
	require.True(t, ok, out)
	assert.Equal(t, 40, denied)
	assert.Regexp(t, `^{\s*"requests": 61,\s*"denied": 40,`, out)
	written, err := os.ReadFile(log)
	require.NoError(t, err)
	assert.Contains(t, string(written), `"outcome":"denied"`)
	assert.Contains(t, string(written), `"method":"PUT"`, "which the policy does not read")
	assert.NotContains(t, string(written), "s3cret")
}

func TestAReplayOfNothingReadableFailsAndShowsWhy(t *testing.T) {
	file := servicetest.PolicyFile(t, twoADay)
	out, ok := run(t, "replay", "--policy", file, file)
	assert.False(t, ok)
	assert.Contains(t, out, `policy.yaml:1: "limits: [`)
}
