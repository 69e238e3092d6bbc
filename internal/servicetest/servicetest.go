// Package servicetest runs ratelimitd on loopback for tests, and calls it.
package servicetest

import (
	"cmp"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

// Program is the path of ratelimitd, and Env is added to its environment. TestMain sets them.
var (
	Program string
	Env     = []string{"GORACE=atexit_sleep_ms=0 halt_on_error=1"}
)

// Replica is a running ratelimitd.
type Replica struct {
	*redistest.Process
	Addr, Admin, GRPC string

	args []string
}

// Serve starts a replica on free ports.
func Serve(t *testing.T, args ...string) *Replica {
	r := &Replica{Addr: redistest.FreeAddr(t), Admin: redistest.FreeAddr(t), GRPC: redistest.FreeAddr(t), args: args}
	r.Start(t)
	return r
}

// Start runs a replica that has stopped again, on the same ports.
func (r *Replica) Start(t *testing.T) {
	env := append([]string{"RATELIMITD_LISTEN=" + r.Addr, "RATELIMITD_ADMIN_LISTEN=" + r.Admin, "RATELIMITD_GRPC_LISTEN=" + r.GRPC}, Env...)
	r.Process = redistest.StartProcess(t, r.Addr, env, Program, append([]string{"serve"}, r.args...)...)
}

// ServeOn starts a replica on Redis, with a timeout that a noisy machine does not reach.
func ServeOn(t *testing.T, redis *redistest.Server, args ...string) *Replica {
	return Serve(t, append(args, "--redis", "redis://"+redis.Addr, "--redis-timeout", "3s")...)
}

// PolicyFile writes a policy of some limits, given in YAML's flow style.
func PolicyFile(t *testing.T, limits string) string {
	return redistest.WriteFile(t, t.TempDir(), "policy.yaml", "limits: ["+limits+"]")
}

// EnvoyDir writes a folder with the domain shop, in which each user has 200 an hour.
func EnvoyDir(t *testing.T) string {
	const file = "domain: shop\ndescriptors: [{key: user, rate_limit: {unit: hour, requests_per_unit: 200, algorithm: sliding_log}}]\n"
	dir := t.TempDir()
	redistest.WriteFile(t, dir, "shop.yaml", file)
	redistest.WriteFile(t, dir, "..data/shop.yaml", file) // as in a ConfigMap, which is not a second domain
	return dir
}

// Response is an HTTP response that has been read.
type Response struct {
	Status int
	Header http.Header
	Body   string
}

var client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 32}}

// Fetch posts a body to a host and path, or with none gets it. header is names and values.
func Fetch(t *testing.T, target, body string, header ...string) Response {
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	return Send(t, method, target, body, header...)
}

// Send is Fetch with any method.
func Send(t *testing.T, method, target, body string, header ...string) Response {
	req, _ := http.NewRequest(method, "http://"+target, strings.NewReader(body))
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	req.Host = cmp.Or(req.Header.Get("Host"), req.Host)
	resp, err := client.Do(req)
	if !assert.NoError(t, err) {
		return Response{}
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	assert.NoError(t, err)
	return Response{resp.StatusCode, resp.Header, string(text)}
}

// Allow asks for one request by a user.
func (r *Replica) Allow(t *testing.T, user string) Response {
	return Fetch(t, r.Addr+"/v1/allow", `{"attributes":{"user":"`+user+`"}}`)
}

// Await waits until a path on the admin listener holds some text.
func (r *Replica) Await(t *testing.T, path, want string) {
	t.Helper()
	holds := func() bool { return strings.Contains(Fetch(t, r.Admin+path, "").Body, want) }
	require.Eventually(t, holds, redistest.Patience, 20*time.Millisecond, "%s never held %q", path, want)
}

// AwaitLog waits until the replica has printed some text.
func (r *Replica) AwaitLog(t *testing.T, want string) {
	t.Helper()
	require.Eventually(t, func() bool { return strings.Contains(r.Output(), want) }, redistest.Patience, 20*time.Millisecond, "it never printed %q", want)
}

// Tally makes n calls from eight callers, and counts their statuses.
func Tally(n int, call func(i int) int) map[int]int {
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
