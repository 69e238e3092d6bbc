// Package e2e holds the tests that need browsers, proxies, frameworks or checkers. It is a
// module of its own, so that none of those enters the module graph of the library's users.
package e2e

import (
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/servicetest"
	"github.com/ratelimit/ratelimit/redislimit"
)

const day = 24 * time.Hour

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "e2e")
	if err != nil {
		log.Fatal(err)
	}
	servicetest.Program = filepath.Join(dir, "ratelimitd")
	build := exec.Command("go", "build", "-C", "..", "-o", servicetest.Program, "./cmd/ratelimitd")
	if out, err := build.CombinedOutput(); err != nil {
		log.Fatalf("%v\n%s", err, out)
	}
	defer os.RemoveAll(dir)
	m.Run()
}

func dailyLimit(algorithm ratelimit.Algorithm, count int64) *ratelimit.Limit {
	return ratelimit.MustLimit(ratelimit.Spec{Name: "test", Algorithm: algorithm, Count: count, Period: day})
}

// newLimiter returns a limiter on Redis with no fallback. now may be nil.
func newLimiter(t *testing.T, client redis.UniversalClient, now func() time.Time) *ratelimit.Limiter {
	store := redislimit.New(client, &redislimit.Options{Timeout: redistest.Patience, Now: now})
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	return ratelimit.New(store)
}

func concurrently(n int, f func(i int)) {
	var callers sync.WaitGroup
	for i := range n {
		callers.Go(func() { f(i) })
	}
	callers.Wait()
}
