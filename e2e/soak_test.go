package e2e

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/servicetest"
)

var soakMinutes = flag.Int("soak", 0, "run TestSoak for this many `minutes`")

// Each of these is offered at least twice what it may have, which is soakRate a second.
var flooded = []string{"token_bucket", "leaky_bucket", "fixed_window", "sliding_log", "sliding_window", "overridden", "settled", "up_to"}

const (
	soakRate, soakSlots, soakMonthly = 20, 6, 2000

	soakPolicy = `
	{name: token_bucket, match: {path: /token_bucket}, count: 20, period: 1s},
	{name: leaky_bucket, match: {path: /leaky_bucket}, count: 20, period: 1s, algorithm: leaky_bucket, burst: 6},
	{name: fixed_window, match: {path: /fixed_window}, count: 100, period: 5s, algorithm: fixed_window},
	{name: sliding_log, match: {path: /sliding_log}, count: 40, period: 2s, algorithm: sliding_log},
	{name: sliding_window, match: {path: /sliding_window}, count: 100, period: 5s, algorithm: sliding_window},
	{name: overridden, match: {path: /overridden}, count: 1, period: 1s},
	{name: settled, match: {path: /settled}, count: 2000, period: 1s, cost: tokens},
	{name: up_to, match: {path: /up_to}, count: 20, period: 1s},
	{name: monthly, match: {path: /monthly}, count: 2000, period: month, time_zone: Asia/Tokyo},
	{name: login, match: {path: /login}, count: 5, period: 10s, algorithm: sliding_log, ban: 15s},
	{name: slots, match: {path: /slots}, count: 6, period: 30s, algorithm: concurrency},
	{name: users, match: {path: /users}, key: [header.x-user], count: 10, period: 20s, algorithm: sliding_log},
	{name: trial, match: {path: /users}, key: [header.x-user], count: 1, period: 20s, shadow: true}`
)

// soak is a site under every kind of limit.
type soak struct {
	*site
	cert redistest.Certificate

	load sync.WaitGroup
	done atomic.Bool

	mu                sync.Mutex
	counts            map[string]int // this minute's
	holders, mostHeld int
}

func (s *soak) count(what string, n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counts[what] += n
}

// offer has some callers each call at a steady pace.
func (s *soak) offer(callers int, every time.Duration, call func()) {
	for range callers {
		s.load.Go(func() {
			for ticks := time.Tick(every); !s.done.Load(); <-ticks {
				call()
			}
		})
	}
}

type soakAnswer struct {
	Receipt string
	Granted int
}

// send goes through nginx, to the site or to the JSON API.
func (s *soak) send(path, body string, header ...string) (answer soakAnswer, allowed bool) {
	resp := servicetest.Fetch(s.T, s.addr+path, body, header...)
	s.count("requests", 1)
	if resp.Status != http.StatusOK && (resp.Status != http.StatusTooManyRequests || path == "/v1/settle") {
		s.count("failed", 1)
		s.Errorf("%s: %d %s", path, resp.Status, resp.Body)
	} else if body != "" {
		assert.NoError(s, json.Unmarshal([]byte(resp.Body), &answer))
	}
	return answer, resp.Status == http.StatusOK
}

func (s *soak) startLoad() {
	for _, name := range []string{"token_bucket", "fixed_window", "sliding_log", "sliding_window", "overridden", "monthly", "login", "leaky_bucket"} {
		s.offer(10, 200*time.Millisecond+time.Duration(len(name))*time.Millisecond, func() {
			time.Sleep(rand.N(100 * time.Millisecond))
			if _, allowed := s.send("/"+name, ""); allowed {
				s.count(name, 1)
			}
		})
	}
	s.offer(1, 20*time.Millisecond, func() {
		if a, allowed := s.send("/v1/allow", `{"attributes":{"path":"/settled"},"costs":{"tokens":150}}`); allowed {
			s.send("/v1/settle", `{"receipt":"`+a.Receipt+`","costs":{"tokens":100}}`)
			s.count("settled", 1)
		}
	})
	s.offer(1, 100*time.Millisecond, func() {
		a, _ := s.send("/v1/allow", `{"attributes":{"path":"/up_to"},"cost":7,"up_to":true}`)
		s.count("up_to", a.Granted)
	})
	s.offer(3*soakSlots, 300*time.Millisecond, s.holdASlot)
	var calls atomic.Int64
	s.offer(4, 10*time.Millisecond, func() { // each user makes 4 calls, of the 10 that they may
		if _, allowed := s.send("/users", "", "X-User", strconv.FormatInt(calls.Add(1)/4, 10)); !allowed {
			s.count("wrongly denied", 1)
		}
	})
}

func (s *soak) holdASlot() {
	time.Sleep(rand.N(100 * time.Millisecond))
	a, allowed := s.send("/v1/allow", `{"attributes":{"path":"/slots"}}`)
	if !allowed {
		return
	}
	hold := func(n int) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.holders += n
		s.mostHeld = max(s.mostHeld, s.holders)
	}
	hold(1)
	time.Sleep(200 * time.Millisecond)
	hold(-1)
	s.send("/v1/settle", `{"receipt":"`+a.Receipt+`"}`)
	s.count("slots", 1)
}

func (s *soak) restartEach() {
	for _, r := range s.replicas {
		s.stop(r, syscall.SIGTERM)
		r.Start(s.T)
	}
}

func (s *soak) renewCertificate() {
	renewed := redistest.NewCertificate(s)
	require.NoError(s, errors.Join(os.Rename(renewed.CertFile, s.cert.CertFile), os.Rename(renewed.KeyFile, s.cert.KeyFile)))
	for _, r := range s.replicas {
		require.Eventually(s, func() bool {
			conn, err := tls.Dial("tcp", r.Addr, renewed.Client)
			return err == nil && conn.Close() == nil
		}, redistest.Patience, 100*time.Millisecond)
	}
}

// disturb takes under 50 s. The replicas are restarted only early and late, so that a leak has time to show.
func (s *soak) disturb(minute int) (what string) {
	outage := func(begin, end func(), lasts time.Duration) {
		time.Sleep(4 * time.Second)
		begin()
		time.Sleep(lasts)
		end()
	}
	outage(s.redis.Freeze, s.redis.Thaw, 150*time.Millisecond)
	if what = "frozen"; minute%2 == 0 {
		outage(s.redis.Freeze, s.redis.Thaw, 10*time.Second)
	} else {
		what = "killed"
		outage(s.redis.Kill, s.redis.Start, 10*time.Second)
	}
	outage(s.redis.Freeze, s.redis.Thaw, 600*time.Millisecond)
	if time.Sleep(4 * time.Second); minute <= 3 || minute == *soakMinutes {
		what += ", restarts"
		s.restartEach()
	}
	if minute%5 == 2 {
		what += ", certificate"
		s.renewCertificate()
	}
	return what
}

// gauge returns the larger of the replicas' values.
func (s *soak) gauge(name string) (most float64) {
	for _, r := range s.replicas {
		found := regexp.MustCompile(`\n` + name + ` (\S+)`).FindStringSubmatch(servicetest.Fetch(s.T, r.Admin+"/metrics", "").Body)
		require.NotNil(s, found, name)
		value, err := strconv.ParseFloat(found[1], 64)
		require.NoError(s, err)
		most = max(most, value)
	}
	return most
}

// TestSoak holds two replicas with default options, behind nginx, to the bounds in docs/outages.md.
func TestSoak(t *testing.T) {
	if *soakMinutes == 0 {
		t.Skip("give -soak 15")
	}
	redistest.Program(t, "nginx")
	s := &soak{site: &site{T: t, proxy: "nginx", redis: redistest.Start(t)}, cert: redistest.NewCertificate(t), counts: map[string]int{}}
	args := []string{"--policy", servicetest.PolicyFile(t, soakPolicy), "--redis", "redis://" + s.redis.Addr, "--instances", "2", "--tls-cert", s.cert.CertFile, "--tls-key", s.cert.KeyFile}
	s.replicas = []*servicetest.Replica{servicetest.Serve(t, args...), servicetest.Serve(t, args...)}
	s.startProxy("http://ratelimitd/", "https://ratelimitd/",
		"location = /_ratelimit {", `location /v1/ { proxy_pass https://ratelimitd; proxy_http_version 1.1; proxy_set_header Connection ""; } location = /_ratelimit {`)
	require.Equal(t, 200, servicetest.Send(t, "PUT", s.replicas[0].Admin+"/v1/overrides", `{"limit":"overridden","key":"","count":20,"for":"1d"}`).Status)
	s.replicas[1].Await(t, "/v1/overrides", `"total":1`)

	s.startLoad()
	defer s.load.Wait()
	defer s.done.Store(true)
	start, monthly := time.Now(), 0
	var settledMemory float64
	for minute := 1; minute <= *soakMinutes; minute++ {
		what := s.disturb(minute)
		time.Sleep(time.Until(start.Add(time.Duration(minute) * time.Minute)))
		s.mu.Lock()
		counts, mostHeld := s.counts, s.mostHeld
		s.counts, s.mostHeld = map[string]int{}, 0
		s.mu.Unlock()

		var quotas []string
		for _, name := range flooded {
			share := float64(counts[name]) / (60 * soakRate)
			quotas = append(quotas, fmt.Sprintf("%s %.1f%%", name, 100*share))
			assert.InDelta(t, 1, share, 0.1, "%s in minute %d", name, minute)
		}
		monthly += counts["monthly"]
		memory := s.gauge("process_resident_memory_bytes") / 1e6
		t.Logf("minute %d (%s): %d requests, %d failed, %d wrongly denied; %s; monthly %d; %d logins; %d holds, at most %d at once; %.0f MB, %.0f goroutines, %s Redis keys",
			minute, what, counts["requests"], counts["failed"], counts["wrongly denied"], strings.Join(quotas, ", "), monthly, counts["login"], counts["slots"], mostHeld,
			memory, s.gauge("go_goroutines"), s.redis.Do("dbsize"))
		assert.Zero(t, counts["wrongly denied"])
		assert.InDelta(t, 25, counts["login"], 15, "5 in each ban of 15 s, or in an outage 5 and one for each replica in 10 s")
		assert.LessOrEqual(t, mostHeld, 2*soakSlots+len(s.replicas))
		assert.Greater(t, counts["slots"], 60*soakSlots*2, "of at most 5 holds a second in each slot")
		if minute == 6 {
			settledMemory = memory
		} else if minute > 6 {
			assert.Less(t, memory, 1.25*settledMemory)
		}
	}
	assert.InDelta(t, soakMonthly, monthly, 0.02*soakMonthly)
}
