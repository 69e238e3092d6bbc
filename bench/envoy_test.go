package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

// TestWeAnswerAsEnvoysServiceDoes gives both services the same environment, random files and requests.
// It stays clear of the differences that docs/envoy.md lists: no _ in keys or values, * only
// at the end of a value, no quota mode, no mere check of a limit of 0,
// and none of the features that this version predates.
func TestWeAnswerAsEnvoysServiceDoes(t *testing.T) {
	t.Run("defaults", func(t *testing.T) { compare(t, 10_000) })
	t.Run("headers", func(t *testing.T) {
		compare(t, 3000, "LIMIT_RESPONSE_HEADERS_ENABLED=true", "LIMIT_LIMIT_HEADER=x-limit")
	})
	t.Run("shadow", func(t *testing.T) {
		compare(t, 3000, "SHADOW_MODE=true", "MERGE_DOMAIN_CONFIG=true", "CACHE_KEY_PREFIX=a_")
	})
}

func compare(t *testing.T, requests int, env ...string) {
	const domains = 25
	g := generator{Rand: rand.New(rand.NewPCG(7, 7))}
	var files []string
	for i := range domains {
		g.leastLimit = i % 2
		text, err := json.Marshal(object{"domain": fmt.Sprint("d", i), "descriptors": g.descriptors(3)}) // JSON is YAML
		require.NoError(t, err)
		files = append(files, string(text))
	}
	dir, redis, ours := writeEnvoyFiles(t, files...), redistest.Start(t), filepath.Join(t.TempDir(), "ratelimit")
	require.NoError(t, os.Symlink(tool(t, ourDaemon), ours))
	env = append(env, "RATELIMITD_REDIS_TIMEOUT=30s") // the fallback has tests of its own
	our := dialRLS(t, startFromEnv(t, ours, redis.Addr, dir, env...).grpc)
	their := dialRLS(t, startEnvoys(t, redis.Addr, dir, env...).grpc)

	seen := map[string]int{}
	for i := range requests {
		if left := time.Until(time.Now().Truncate(period).Add(period)); left < 5*time.Second {
			time.Sleep(left + time.Second) // so that no window ends between the two calls
		}
		req := g.request(domains)
		want, err := their.ShouldRateLimit(t.Context(), req)
		require.NoError(t, err)
		got, err := our.ShouldRateLimit(t.Context(), req)
		require.NoError(t, err)
		require.Equal(t, want.GetOverallCode(), got.GetOverallCode(), "request %d: %v", i, req)
		require.Len(t, got.GetResponseHeadersToAdd(), len(want.GetResponseHeadersToAdd()))
		for j, w := range want.GetResponseHeadersToAdd() {
			header := got.GetResponseHeadersToAdd()[j]
			require.Equal(t, w.GetKey(), header.GetKey())
			if w.GetKey() != "RateLimit-Reset" { // the statuses' times are compared below
				require.Equal(t, w.GetValue(), header.GetValue(), "request %d: %v", i, req)
			}
		}
		require.Len(t, got.GetStatuses(), len(want.GetStatuses()))
		for j, w := range want.GetStatuses() {
			require.Equal(t, describe(w), describe(got.GetStatuses()[j]), "request %d, descriptor %d: %v", i, j, req)
			require.InDelta(t, w.GetDurationUntilReset().GetSeconds(), got.GetStatuses()[j].GetDurationUntilReset().GetSeconds(), 5)
			seen[fmt.Sprintf("%v, limited %t, remaining %t", w.GetCode(), w.GetCurrentLimit() != nil, w.GetLimitRemaining() > 0)]++
		}
	}
	t.Log(seen)
	require.Len(t, seen, 5)
	for kind, n := range seen {
		require.Greater(t, n, requests/50, kind)
	}
}

func describe(s *rlsv3.RateLimitResponse_DescriptorStatus) string {
	l := s.GetCurrentLimit()
	return fmt.Sprintf("%v, %d left of %d per %v (%q)", s.GetCode(), s.GetLimitRemaining(), l.GetRequestsPerUnit(), l.GetUnit(), l.GetName())
}

type (
	object    = map[string]any
	generator struct {
		*rand.Rand
		leastLimit int // 0 in even domains, whose requests have no hits_addend of 0
	}
)

func (g generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g generator) descriptors(depth int) (list []object) {
	values := []string{"", "a", "ab", "b", "a*", "ab*", "*"}
	for _, key := range []string{"k", "m"} {
		for _, i := range g.Perm(len(values))[:g.IntN(5)] {
			d := object{"key": key, "value": values[i], "shadow_mode": g.IntN(8) == 0, "detailed_metric": g.IntN(8) == 0, "share_threshold": i >= 4 && g.IntN(2) == 0}
			if g.IntN(6) > 0 {
				d["rate_limit"] = g.rateLimit()
			}
			if depth > 1 && g.IntN(2) == 0 {
				d["descriptors"] = g.descriptors(depth - 1)
			}
			list = append(list, d)
		}
	}
	return list
}

func (g generator) rateLimit() object {
	limit := object{"unit": g.pick("day", "DAY", "Day", "week", "month", "year"), "requests_per_unit": g.leastLimit + g.IntN(30)}
	if g.IntN(8) == 0 {
		limit = object{"unlimited": true}
	}
	if limit["name"] = g.pick("", "x", "y"); g.IntN(5) == 0 && limit["name"] != "x" {
		limit["replaces"] = []object{{"name": "x"}}
	}
	return limit
}

func (g generator) request(domains int) *rlsv3.RateLimitRequest {
	domain := g.IntN(domains + 1)
	req := &rlsv3.RateLimitRequest{Domain: fmt.Sprint("d", domain), HitsAddend: uint32(g.IntN(3))}
	for range 1 + g.IntN(4) {
		d := new(commonv3.RateLimitDescriptor)
		for range []int{1, 1, 1, 2, 2, 3}[g.IntN(6)] {
			d.Entries = append(d.Entries, &commonv3.RateLimitDescriptor_Entry{Key: g.pick("k", "m"), Value: g.pick("a", "ab", "abc", "a/c", "b", "c", "")})
		}
		if g.IntN(6) == 0 {
			d.HitsAddend = wrapperspb.UInt64(uint64(1 - domain%2 + g.IntN(5)))
		}
		if g.IntN(15) == 0 { // on values of its own: that service mixes up units whose windows start together
			d.Entries[0].Value += "-overridden"
			d.Limit = &commonv3.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: uint32(1 + g.IntN(9)), Unit: typev3.RateLimitUnit_DAY}
		}
		req.Descriptors = append(req.Descriptors, d)
	}
	return req
}
