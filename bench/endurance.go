package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

var soakTime = flag.Duration("soak", 15*time.Minute, "length of the long-soak row")

// enduranceRows take minutes, so they run only when -only names them.
func enduranceRows() []row {
	return []row{
		{"long-rss", "ratelimitd's peak memory through 5,000,000 distinct keys", peakMemory},
		{"long-soak", "two replicas under changing keys, reloads and outages", soak},
	}
}

func peakMemory(s *session) {
	keys, table := makeKeys(5_000_000, 0), newTable("", "peak RSS, MB")
	for _, store := range []string{"in memory", "on Redis"} {
		args := []string{"--policy", s.policyFile(10)}
		if store == "on Redis" {
			args = append(args, "--redis", "redis://"+s.single().addr)
		}
		d := startOurs(s, args...)
		s.fill(s.allowCaller(d), keys, 128)
		fmt.Fprintf(table, "%s\t%.0f\t\n", store, d.memory(s, "VmHWM"))
		s.end()
	}
	s.check(table.Flush())
}

const soakPolicy = `limits:
  - {name: hot, match: {user: hot}, algorithm: sliding_window, count: 100, period: 1s}
  - {name: users, match: {user: "u*"}, key: [user], algorithm: sliding_log, count: %d, period: 20s}
`

// soak offers each replica 200 calls a second on one key and 500 on keys that keep changing.
// Every minute it reloads a good and a bad policy, and takes Redis away for 10 s.
func soak(s *session) {
	redis, dir := redistest.Start(s), s.TempDir()
	file := redistest.WriteFile(s, dir, "policy.yaml", fmt.Sprintf(soakPolicy, 2))
	var replicas []*daemon
	var admitted, failed, nextKey atomic.Int64
	var stop atomic.Bool
	var load sync.WaitGroup
	offer := func(call decider, every time.Duration, key func() string) {
		for ticks := time.Tick(every); !stop.Load(); <-ticks {
			k := key()
			if allowed, err := call(k); err != nil && !errors.Is(err, errDegraded) {
				failed.Add(1)
			} else if allowed && k == "hot" {
				admitted.Add(1)
			}
		}
	}
	for range 2 {
		d := startOurs(s, "--policy", file, "--redis", "redis://"+redis.Addr)
		replicas = append(replicas, d)
		for range 4 {
			call := s.allowCaller(d)
			load.Go(func() { offer(call, 20*time.Millisecond, func() string { return "hot" }) })
			load.Go(func() { offer(call, 8*time.Millisecond, func() string { return fmt.Sprint("u", nextKey.Add(1)/4) }) })
		}
	}

	fmt.Println("minute  outage  % of quota  errors  goroutines  RSS, MB  Redis keys")
	start := time.Now()
	for minute := range int(soakTime.Minutes()) {
		at := func(second time.Duration) {
			time.Sleep(time.Until(start.Add(time.Duration(minute)*time.Minute + second*time.Second)))
		}
		outage, begin, end := "killed", redis.Kill, redis.Start
		if minute%2 == 1 {
			outage, begin, end = "frozen", redis.Freeze, redis.Thaw
		}
		at(5)
		redistest.WriteFile(s, dir, "policy.yaml", "limits: [broken")
		at(10)
		begin()
		at(15)
		redistest.WriteFile(s, dir, "policy.yaml", fmt.Sprintf(soakPolicy, 2+minute%2))
		at(20)
		end()
		at(60)
		a, b := replicas[0], replicas[1]
		fmt.Printf("%6d  %6s  %10.1f  %6d  %4d %5d  %3.0f %3.0f  %10s\n", minute+1, outage, float64(admitted.Swap(0))/60, failed.Swap(0),
			s.goroutines(a), s.goroutines(b), a.memory(s, "VmRSS"), b.memory(s, "VmRSS"), redis.Do("dbsize"))
	}
	stop.Store(true)
	load.Wait()
}

func (s *session) goroutines(d *daemon) int {
	resp, err := http.Get("http://" + d.admin + "/metrics")
	s.check(err)
	defer resp.Body.Close()
	metrics, err := io.ReadAll(resp.Body)
	s.check(err)
	n, err := strconv.Atoi(string(regexp.MustCompile(`\ngo_goroutines (\d+)`).FindSubmatch(metrics)[1]))
	s.check(err)
	return n
}
