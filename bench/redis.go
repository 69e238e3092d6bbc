package main

import (
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/fallback"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/local"
	"github.com/ratelimit/ratelimit/redislimit"
)

const (
	roomy = 10_000        // more than any one of many keys is asked for
	vast  = 1_000_000_000 // more than a hot key is
)

// rig is the servers for one row.
type rig struct {
	*session
	servers []*redistest.Server
	addr    string // for clients
}

func (s *session) single() *rig {
	server := redistest.Start(s)
	return &rig{s, []*redistest.Server{server}, server.Addr}
}

func (s *session) cluster() *rig {
	masters := redistest.StartCluster(s).Masters
	return &rig{s, masters, masters[0].Addr}
}

func (s *session) delayed() *rig {
	r := s.single()
	relay := redistest.StartRelay(s, r.addr)
	relay.Delay.Store(int64(time.Millisecond))
	r.addr = relay.Addr
	return r
}

// client has default options but for the pool, which 0 leaves alone.
func (r *rig) client(pool int) redis.UniversalClient {
	client := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: []string{r.addr}, PoolSize: pool, IsClusterMode: len(r.servers) > 1})
	r.Cleanup(func() { _ = client.Close() })
	return client
}

func (r *rig) store() ratelimit.Store { return redislimit.New(r.client(0), nil) }

// withFallback is a contender that starts afresh for each turn. A fallback that saw Redis
// flushed would tell it everything that it knew.
func (r *rig) withFallback(w *work, l *ratelimit.Limit) contender {
	client, flush := r.client(0), w.before
	var store ratelimit.Store = local.New(nil)
	var decide decider
	r.Cleanup(func() { _ = store.Close() })
	w.before = func() {
		r.check(store.Close())
		flush()
		store = fallback.New(redislimit.New(client, nil), nil)
		decide = allow("", ratelimit.New(store), l).decide
	}
	return contender{"ours, with fallback", ours, func(key string) (bool, error) { return decide(key) }}
}

// info adds up some fields of INFO over the servers.
func (r *rig) info(section, fields string) (sum float64) {
	for _, server := range r.servers {
		for _, found := range regexp.MustCompile(`(?m)^(?:`+fields+`):([\d.]+)`).FindAllStringSubmatch(server.Do("info", section), -1) {
			v, _ := strconv.ParseFloat(found[1], 64)
			sum += v
		}
	}
	return sum
}

func (r *rig) flush() {
	for _, server := range r.servers {
		server.Do("flushall")
	}
}

func (r *rig) work(keys []string, callers int) *work {
	return &work{keys: keys, callers: callers, before: r.flush, serverCPU: func() time.Duration {
		return time.Duration(r.info("cpu", "used_cpu_sys|used_cpu_user") * 1e9)
	}}
}

// unflushed is work for a contender whose fallback outlives a turn, and would put back what a flush took.
func (r *rig) unflushed(keys []string, callers int) *work {
	w := r.work(keys, callers)
	w.before = nil
	return w
}

// peers gives each peer the pool size that serves it best on w.
func (r *rig) peers(w *work, count int64) (contenders []contender) {
	for _, p := range redisPeers {
		if !regexp.MustCompile(*who).MatchString(p.name) {
			continue
		}
		best, bestRate := contender{p.name, peer, nil}, -1.0
		for pool := min(w.callers, 256); pool >= min(w.callers, 16); pool /= 4 {
			decide := p.on(r.session, r.client(pool), count)
			if result, _ := w.turn(decide, *turnTime/3); result.rate > bestRate {
				best.decide, bestRate = decide, result.rate
			}
		}
		contenders = append(contenders, best)
	}
	return contenders
}

func redisRows() []row {
	many, one := func() []string { return makeKeys(100_000, 0) }, func() []string { return makeKeys(1, 0) }
	bucket := []ratelimit.Algorithm{ratelimit.TokenBucket}
	all := []ratelimit.Algorithm{ratelimit.TokenBucket, ratelimit.LeakyBucket, ratelimit.FixedWindow, ratelimit.SlidingLog, ratelimit.SlidingWindow}
	on := func(start func(*session) *rig, keys func() []string, callers int, count int64, algorithms []ratelimit.Algorithm) func(*session) {
		return func(s *session) {
			r := start(s)
			w := r.work(keys(), callers)
			w.denied = count == 1
			contenders := []contender{r.withFallback(w, newLimit(ratelimit.TokenBucket, count))}
			for _, a := range algorithms {
				contenders = append(contenders, allow("ours, "+a.String(), s.limiter(r.store()), newLimit(a, count)))
			}
			client := r.client(min(callers, 256))
			ping := contender{"PING", reference, func(string) (bool, error) { return !w.denied, client.Ping(ctx).Err() }}
			s.race(w, append(append(contenders, r.peers(w, count)...), s.rueidisCounter(r.addr, count), ping))
		}
	}
	single := (*session).single
	return []row{
		{"redis-256", "100,000 keys, 256 callers", on(single, many, 256, roomy, all)},
		{"redis-64", "100,000 keys, 64 callers", on(single, many, 64, roomy, bucket)},
		{"redis-1", "100,000 keys, one caller", on(single, many, 1, roomy, bucket)},
		{"redis-hot", "one key, 256 callers, allowed", on(single, one, 256, vast, bucket)},
		{"redis-denied", "one key, 256 callers, denied", on(single, one, 256, 1, bucket)},
		{"more-few", "100,000 keys, 8 callers", on(single, many, 8, roomy, bucket)},
		{"more-busy", "1,000 keys, so that each has history, 256 callers", on(single, func() []string { return makeKeys(1000, 0) }, 256, 1e6, all)},
		{"more-cluster", "three masters, 100,000 keys, 256 callers", on((*session).cluster, many, 256, roomy, bucket)},
		{"more-zipf", "Zipf over 100,000 keys, 256 callers", on(single, func() []string { return zipf(many()) }, 256, vast, bucket)},
		{"more-long", "100,000 keys of 500 bytes, 256 callers", on(single, func() []string { return makeKeys(100_000, 500) }, 256, roomy, bucket)},
		{"more-10x", "1,000,000 keys, 2,560 callers", on(single, func() []string { return makeKeys(1_000_000, 0) }, 2560, roomy, bucket)},
		{"more-delay", "1 ms of delay, 100,000 keys, 256 callers", on((*session).delayed, many, 256, roomy, bucket)},
		{"more-verbs", "other calls, 100,000 keys, 256 callers; a peer makes one plain call", func(s *session) { raceVerbs(s.single(), many()) }},
		{"more-cluster-verbs", "the same on three masters", func(s *session) { raceVerbs(s.cluster(), many()) }},
	}
}

func raceVerbs(r *rig, keys []string) {
	w := r.work(keys, 256)
	r.race(w, append(verbs(r.limiter(r.store())), r.peers(w, roomy)...))
}

func verbs(lim *ratelimit.Limiter) []contender {
	l, other := newLimit(ratelimit.TokenBucket, vast), newLimit(ratelimit.FixedWindow, vast)
	var contenders []contender
	add := func(name string, call func(key string) (ratelimit.Decision, error)) {
		contenders = append(contenders, contender{fmt.Sprint("ours, ", name), ours, func(key string) (bool, error) {
			d, err := call(key)
			return verdict(d.Allowed, d.Degraded, err)
		}})
	}
	add("two limits, one key", func(key string) (ratelimit.Decision, error) { return lim.Allow(ctx, l.For(key), other.For(key)) })
	add("per key and global", func(key string) (ratelimit.Decision, error) { return lim.Allow(ctx, l.For(key), other.For("all")) })
	add("varied costs", func(key string) (ratelimit.Decision, error) {
		return lim.Allow(ctx, l.For(key).N(int64(key[len(key)-1])*int64(key[len(key)-2])))
	})
	add("Wait", func(key string) (ratelimit.Decision, error) { return lim.Wait(ctx, l.For(key)) })
	add("Peek", func(key string) (ratelimit.Decision, error) { return lim.Peek(ctx, l.For(key)) })
	add("Charge", func(key string) (ratelimit.Decision, error) { return lim.Charge(ctx, l.For(key)) })
	add("Allow, then Refund", func(key string) (ratelimit.Decision, error) {
		d, err := lim.Allow(ctx, l.For(key).N(2))
		if err != nil {
			return d, err
		}
		return d, lim.Refund(ctx, d, l.For(key))
	})
	return contenders
}
