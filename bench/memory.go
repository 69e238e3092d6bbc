package main

import (
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/local"
)

// memorySample keeps the timing of calls from weighing on them. The quantiles include a clock read.
const memorySample = 512

func (s *session) withMemoryPeers(count int64, contenders ...contender) []contender {
	for _, p := range memoryPeers {
		contenders = append(contenders, lone(p.name, peer, p.build(s, count)))
	}
	start := time.Now()
	return append(contenders, lone("one clock read", reference, func(string) (bool, error) { return time.Since(start) >= 0, nil }))
}

func memoryRows() []row {
	on := func(keys, callers int, algorithms ...ratelimit.Algorithm) func(*session) {
		return func(s *session) {
			var contenders []contender
			for _, a := range algorithms {
				count := int64(vast)
				if a == ratelimit.SlidingLog {
					count = 1e6
				}
				contenders = append(contenders, lone("ours, "+a.String(), ours, allow(s.limiter(local.New(nil)), newLimit(a, count))))
			}
			s.race(&work{keys: makeKeys(keys, 0), callers: callers, sample: memorySample}, s.withMemoryPeers(vast, contenders...))
		}
	}
	return []row{
		{"memory-1", "one key, one goroutine", on(1, 1, ratelimit.TokenBucket, ratelimit.FixedWindow, ratelimit.SlidingWindow)},
		{"memory-many", "100,000 keys, two goroutines", on(100_000, 2, ratelimit.TokenBucket, ratelimit.FixedWindow, ratelimit.SlidingLog, ratelimit.SlidingWindow)},
		{"more-memory-hot", "one key, two goroutines", on(1, 2, ratelimit.TokenBucket)},
		{"more-memory-10x", "1,000,000 keys, 20 goroutines", on(1_000_000, 20, ratelimit.TokenBucket)},
		{"more-memory-flood", "3,000,000 keys, of which ours holds a third and the peers all, two goroutines", on(3_000_000, 2, ratelimit.TokenBucket)},
		{"more-memory-verbs", "other calls, 100,000 keys, two goroutines; a peer makes one plain call", func(s *session) {
			s.race(&work{keys: makeKeys(100_000, 0), callers: 2, sample: memorySample}, s.withMemoryPeers(vast, verbs(s.limiter(local.New(nil)))...))
		}},
	}
}
