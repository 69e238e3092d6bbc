package main

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/fallback"
	"github.com/ratelimit/ratelimit/lease"
)

func leaseRows() []row {
	return []row{
		{"lease-hot", "one key, one caller", func(s *session) {
			r := s.single()
			w := r.unflushed(makeKeys(1, 0), 1)
			w.sample = 16
			leased := lone("ours, lease over fallback", ours, allow(s.limiter(lease.New(fallback.New(r.store(), nil), nil)), newLimit(ratelimit.TokenBucket, vast)))
			s.race(w, append([]contender{leased}, r.peers(w, vast)...))
		}},
		{"lease-uneven", "four instances at twice the limit, 90% of it on one", leaseUse},
	}
}

func leaseUse(s *session) {
	const count, seconds = 5000, 5
	r, table := s.single(), newTable("", "% of the quota used")
	for _, a := range []ratelimit.Algorithm{ratelimit.TokenBucket, ratelimit.FixedWindow, ratelimit.SlidingWindow} {
		var instances []decider
		for range 4 {
			l := ratelimit.MustLimit(ratelimit.Spec{Name: "api", Algorithm: a, Count: count, Period: time.Second})
			instances = append(instances, allow(s.limiter(lease.New(r.store(), nil)), l))
		}
		start, admitted, quota := time.Now().Truncate(time.Second).Add(time.Second), 0.0, float64(count*seconds)
		end := start.Add(seconds*time.Second - 5*time.Millisecond)
		for next := start; time.Now().Before(end); next = next.Add(time.Second / (2 * count)) {
			time.Sleep(time.Until(next))
			allowed, err := instances[max(rand.IntN(30)-26, 0)]("k")
			if s.check(err); allowed {
				admitted++
			}
		}
		if a == ratelimit.TokenBucket {
			quota += count
		}
		fmt.Fprintf(table, "ours, %v\t%.1f\t\n", a, 100*admitted/quota)
	}
	s.check(table.Flush())
}
