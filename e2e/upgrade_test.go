package e2e

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/servicetest"
)

const firstRelease = "1a95465"

// serveFirstRelease builds that ratelimitd from the history, and starts it.
func serveFirstRelease(t *testing.T, redis *redistest.Server, args ...string) *servicetest.Replica {
	if exec.Command("git", "cat-file", "-e", firstRelease).Run() != nil {
		t.Skip("this copy does not have the history")
	}
	dir := t.TempDir()
	out, err := exec.Command("sh", "-ec", `git -C .. archive "$1" | tar -x -C "$2"; go build -C "$2" -o old ./cmd/ratelimitd`, "sh", firstRelease, dir).CombinedOutput()
	require.NoError(t, err, string(out))
	defer func(current string) { servicetest.Program = current }(servicetest.Program)
	servicetest.Program = filepath.Join(dir, "old")
	return servicetest.ServeOn(t, redis, args...)
}

func TestTheFirstReleaseAndThisOneShareQuotas(t *testing.T) {
	algorithms := []string{"token_bucket", "leaky_bucket", "fixed_window", "sliding_log", "sliding_window"}
	var limits []string
	for _, a := range algorithms {
		limits = append(limits, fmt.Sprintf("{name: %s, match: {kind: %[1]s}, key: [user], algorithm: %[1]s, count: 100, period: 30d}", a))
	}
	redis := redistest.Start(t)
	args := []string{"--policy", servicetest.PolicyFile(t, strings.Join(limits, ",")), "--envoy-config", servicetest.EnvoyDir(t)}
	old, current := serveFirstRelease(t, redis, args...), servicetest.ServeOn(t, redis, args...)
	both := []*servicetest.Replica{old, current}
	allow := func(r *servicetest.Replica, algorithm, user string) servicetest.Response {
		maxWait := "0s"
		if algorithm == "leaky_bucket" {
			maxWait = "999h" // for any place in its queue
		}
		return servicetest.Fetch(t, r.Addr+"/v1/allow", fmt.Sprintf(`{"attributes":{"kind":%q,"user":%q},"max_wait":%q}`, algorithm, user, maxWait))
	}
	avoidAnHoursEdge()

	for _, a := range algorithms {
		for _, user := range []string{"alice", strings.Repeat("{ü} ", 100)} {
			assert.Equal(t, map[int]int{200: 100, 429: 60}, servicetest.Tally(160, func(i int) int { return allow(both[i%2], a, user).Status }), a)
		}
		var answer struct{ Receipt string }
		require.NoError(t, json.Unmarshal([]byte(allow(old, a, "bob").Body), &answer))
		refund := func(r *servicetest.Replica) int {
			return servicetest.Fetch(t, r.Addr+"/v1/refund", `{"receipt":"`+answer.Receipt+`"}`).Status
		}
		assert.Equal(t, []int{200, 409, 409}, []int{refund(current), refund(old), refund(current)}, "%s: an old receipt counts once", a)
		assert.Contains(t, servicetest.Fetch(t, old.Admin+"/v1/lookup", `{"limit":"`+a+`","key":"bob"}`).Body, `"remaining":100,`)
	}
	const descriptor = `{"domain":"shop","descriptors":[{"entries":[{"key":"user","value":"a"}]}]}`
	assert.Equal(t, map[int]int{200: 200, 429: 40}, servicetest.Tally(240, func(i int) int { return servicetest.Fetch(t, both[i%2].Addr+"/json", descriptor).Status }))

	for _, r := range both {
		r.Await(t, "/metrics", "\nratelimit_instances 2")
	}
	require.NoError(t, old.Process.Process.Kill())
	next := servicetest.ServeOn(t, redis, args...)
	for _, a := range algorithms {
		assert.Equal(t, 429, allow(next, a, "alice").Status, a)
	}
}
