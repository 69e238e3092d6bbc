package main

import (
	"github.com/ratelimit/ratelimit"
)

const (
	roomy = 10_000        // more than any one of many keys is asked for
	vast  = 1_000_000_000 // more than a hot key is
)

// shape is a load on Redis.
type shape struct {
	servers            func(*session) *rig
	keys               func() []string
	instances, callers int // callers for each instance
	count              int64
	algorithms         []ratelimit.Algorithm
}

func (sh shape) race(s *session) {
	r := sh.servers(s)
	r.instances = sh.instances
	w := r.work(sh.keys(), sh.instances*sh.callers)
	w.denied = sh.count == 1
	contenders := []contender{r.withFallback(w, newLimit(ratelimit.TokenBucket, sh.count))}
	for _, a := range sh.algorithms {
		contenders = append(contenders, r.fleet("ours, "+a.String(), ours, func() decider { return allow(s.limiter(r.store()), newLimit(a, sh.count)) }))
	}
	counter := r.fleet("rueidis INCRBY", reference, func() decider { return s.rueidisCounter(r.addr, sh.count) })
	ping := r.fleet("PING", reference, func() decider {
		client := r.client(pool(min(sh.callers, maxPool)))
		return func(string) (bool, error) { return !w.denied, client.Ping(ctx).Err() }
	})
	s.race(w, append(append(contenders, r.peers(w, sh.count)...), counter, ping))
}

func redisRows() []row {
	keys := func(n, length int) func() []string { return func() []string { return makeKeys(n, length) } }
	many, one := keys(100_000, 0), keys(1, 0)
	two := []ratelimit.Algorithm{ratelimit.TokenBucket, ratelimit.FixedWindow}
	bucket, all := two[:1], []ratelimit.Algorithm{ratelimit.TokenBucket, ratelimit.LeakyBucket, ratelimit.FixedWindow, ratelimit.SlidingLog, ratelimit.SlidingWindow}
	single, cluster, delayed := (*session).single, (*session).cluster, (*session).delayed
	return []row{
		{"redis-256", "100,000 keys, 256 callers", shape{single, many, 1, 256, roomy, all}.race},
		{"redis-64", "100,000 keys, 64 callers", shape{single, many, 1, 64, roomy, two}.race},
		{"redis-8x8", "100,000 keys, 8 instances of 8 callers", shape{single, many, 8, 8, roomy, two}.race},
		{"redis-32x1", "100,000 keys, 32 instances of one caller", shape{single, many, 32, 1, roomy, all}.race},
		{"redis-1", "100,000 keys, one caller", shape{single, many, 1, 1, roomy, two}.race},
		{"redis-cluster", "three masters, 100,000 keys, 256 callers", shape{cluster, many, 1, 256, roomy, two}.race},
		{"redis-hot", "one key, 256 callers, allowed", shape{single, one, 1, 256, vast, bucket}.race},
		{"redis-denied", "one key, 256 callers, denied", shape{single, one, 1, 256, 1, bucket}.race},
		{"more-few", "100,000 keys, 8 callers", shape{single, many, 1, 8, roomy, bucket}.race},
		{"more-busy", "1,000 keys, so that each has history, 256 callers", shape{single, keys(1000, 0), 1, 256, 1e6, all}.race},
		{"more-busy-32x1", "the same keys, 32 instances of one caller", shape{single, keys(1000, 0), 32, 1, 1e6, two}.race},
		{"more-zipf", "Zipf over 100,000 keys, 256 callers", shape{single, func() []string { return zipf(many()) }, 1, 256, vast, bucket}.race},
		{"more-long", "100,000 keys of 500 bytes, 256 callers", shape{single, keys(100_000, 500), 1, 256, roomy, bucket}.race},
		{"more-10x", "1,000,000 keys, 2,560 callers", shape{single, keys(1_000_000, 0), 1, 2560, roomy, bucket}.race},
		{"more-delay", "1 ms of delay, 100,000 keys, 256 callers", shape{delayed, many, 1, 256, roomy, bucket}.race},
		{"more-verbs", "other calls, 100,000 keys, 256 callers; a peer makes one plain call", func(s *session) { raceVerbs(s.single(), many(), 1, 256) }},
		{"more-verbs-32x1", "the same from 32 instances of one caller", func(s *session) { raceVerbs(s.single(), many(), 32, 1) }},
		{"more-verbs-cluster", "the same from 256 callers on three masters", func(s *session) { raceVerbs(s.cluster(), many(), 1, 256) }},
	}
}

func raceVerbs(r *rig, keys []string, instances, callers int) {
	r.instances = instances
	var limiters []*ratelimit.Limiter
	for range instances {
		limiters = append(limiters, r.limiter(r.store()))
	}
	w := r.work(keys, instances*callers)
	r.race(w, append(verbs(limiters...), r.peers(w, roomy)...))
}
