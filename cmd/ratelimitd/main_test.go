package main

import (
	"cmp"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

// The tests run this test binary as the program.
var asProgram = []string{"RATELIMIT_TEST_MAIN=1", "GORACE=atexit_sleep_ms=0 halt_on_error=1"}

func TestMain(m *testing.M) {
	if os.Getenv("RATELIMIT_TEST_MAIN") != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

type replica struct {
	*redistest.Process
	addr, admin, grpc string
}

func serve(t *testing.T, args ...string) *replica {
	r := &replica{addr: redistest.FreeAddr(t), admin: redistest.FreeAddr(t), grpc: redistest.FreeAddr(t)}
	env := append([]string{"RATELIMITD_LISTEN=" + r.addr, "RATELIMITD_ADMIN_LISTEN=" + r.admin, "RATELIMITD_GRPC_LISTEN=" + r.grpc}, asProgram...)
	r.Process = redistest.StartProcess(t, r.addr, env, os.Args[0], append([]string{"serve"}, args...)...)
	return r
}

// serveOn starts a replica whose timeout a noisy machine does not reach.
func serveOn(t *testing.T, redis *redistest.Server, args ...string) *replica {
	return serve(t, append(args, "--redis", "redis://"+redis.Addr, "--redis-timeout", "3s")...)
}

func policyFile(t *testing.T, limits string) string {
	return redistest.WriteFile(t, t.TempDir(), "policy.yaml", "limits: ["+limits+"]")
}

func run(t *testing.T, args ...string) (output string, ok bool) {
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Env = append(append(os.Environ(), "RATELIMITD_LISTEN=127.0.0.1:0", "RATELIMITD_ADMIN_LISTEN=127.0.0.1:0"), asProgram...)
	out, err := cmd.CombinedOutput()
	return string(out), err == nil
}

type response struct {
	status int
	header http.Header
	body   string
}

var client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 32}}

// fetch posts a body, or with none gets.
func fetch(t *testing.T, url, body string, header ...string) response {
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	req, _ := http.NewRequest(method, "http://"+url, strings.NewReader(body))
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	req.Host = cmp.Or(req.Header.Get("Host"), req.Host)
	resp, err := client.Do(req)
	if !assert.NoError(t, err) {
		return response{}
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	assert.NoError(t, err)
	return response{resp.StatusCode, resp.Header, string(text)}
}

func (r *replica) allow(t *testing.T, user string) response {
	return fetch(t, r.addr+"/v1/allow", `{"attributes":{"user":"`+user+`"}}`)
}

// tally makes n calls from eight callers, and counts their statuses.
func tally(n int, call func(i int) int) map[int]int {
	counts := map[int]int{}
	var mu sync.Mutex
	var callers sync.WaitGroup
	for caller := range 8 {
		callers.Go(func() {
			for i := caller; i < n; i += 8 {
				status := call(i)
				mu.Lock()
				counts[status]++
				mu.Unlock()
			}
		})
	}
	callers.Wait()
	return counts
}

// await waits until an admin page holds some text.
func (r *replica) await(t *testing.T, path, want string) {
	t.Helper()
	require.Eventually(t, func() bool { return strings.Contains(fetch(t, r.admin+path, "").body, want) }, redistest.Patience, 20*time.Millisecond, "%s never held %q", path, want)
}

func TestWithNoFlagsItSaysWhatToTry(t *testing.T) {
	r := serve(t)
	assert.Equal(t, map[int]int{200: 5, 429: 1}, tally(6, func(int) int { return r.allow(t, "alice").status }))
	require.Eventually(t, func() bool { return strings.Contains(r.Output(), "curl -i http://"+r.addr+"/v1/allow") }, redistest.Patience, 20*time.Millisecond)
}

func TestMistakesStopTheProgramAndShowNoPassword(t *testing.T) {
	good, bad := "../../deploy/policy.yaml", redistest.WriteFile(t, t.TempDir(), "bad.yaml", "limits:\n  - name: a\n    cuont: 1\n")
	for _, args := range [][]string{{"version"}, {"check", good}} {
		_, ok := run(t, args...)
		assert.True(t, ok, args)
	}
	for _, c := range [][]string{
		{"bad.yaml:3: cuont", "check", good, bad},
		{"bad.yaml:3: cuont", "serve", "--policy", bad},
		{"no such file", "serve", "--policy", bad + "x"},
		{"unexpected argument", "serve", "redis://:s3cret@127.0.0.1"},
		{"--admin-token", "serve", "--admin-listen", ":0"},
		{"--redis is not", "serve", "--redis", "redis://:s3cret%@127.0.0.1"},
		{"--redis is not", "serve", "--redis", "redis://127.0.0.1:12/s3cret@127.0.0.1"},
		{"--redis is not", "serve", "--redis", "redis+sentinel://:s3cret@127.0.0.1"},
	} {
		out, ok := run(t, c[1:]...)
		assert.False(t, ok, c)
		assert.Contains(t, out, c[0])
		assert.NotContains(t, out, "s3cret")
	}
}
