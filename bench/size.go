package main

import (
	"fmt"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/local"
)

func sizeRows() []row {
	return []row{
		{"size-redis", "bytes in Redis, at 100,000 keys", redisSizes},
		{"size-memory", "bytes in memory, at 1,000,000 keys of 16 bytes", memorySizes},
	}
}

// fill calls decide once for each key, from several goroutines.
func (s *session) fill(decide decider, keys []string, callers int) {
	errs := make([]error, callers)
	var running sync.WaitGroup
	for caller := range callers {
		running.Go(func() {
			for i := caller; i < len(keys) && errs[caller] == nil; i += callers {
				_, errs[caller] = decide(strings.Clone(keys[i]))
			}
		})
	}
	running.Wait()
	for _, err := range errs {
		s.check(err)
	}
}

func redisSizes(s *session) {
	r, keys, table := s.single(), makeKeys(100_000, 0), newTable("", "bytes")
	measure := func(name string, decide decider, keys []string, callers, passes int) {
		s.fill(decide, keys[:callers], callers)
		r.flush()
		before := r.info("memory", "used_memory")
		for range passes {
			s.fill(decide, keys, callers)
		}
		fmt.Fprintf(table, "%s\t%.0f\t\n", name, (r.info("memory", "used_memory")-before)/float64(len(keys)))
	}
	lim := s.limiter(r.store())
	for _, a := range []ratelimit.Algorithm{ratelimit.TokenBucket, ratelimit.FixedWindow, ratelimit.SlidingLog, ratelimit.SlidingWindow} {
		measure("ours, "+a.String(), allow(lim, newLimit(a, 1000)), keys, 16, 2)
	}
	log := allow(lim, newLimit(ratelimit.SlidingLog, 1e6))
	measure("ours, an entry in a long log", func(string) (bool, error) { return log("k") }, keys, 1, 1)
	for _, p := range redisPeers {
		measure(p.name, p.on(s, r.client(pool(16)), 1000), keys, 16, 2)
	}
	s.check(table.Flush())
}

func memorySizes(s *session) {
	const keyText = 16
	keys, table := makeKeys(1_000_000, keyText), newTable("", "bytes")
	heap := func() float64 {
		var stats runtime.MemStats
		for range 3 { // so that what the last row left behind is finalized and freed
			runtime.GC()
			time.Sleep(50 * time.Millisecond)
		}
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	var kept []decider
	measure := func(name string, build func() decider) {
		before := heap()
		kept = append(kept, build())
		s.fill(kept[len(kept)-1], keys, 2)
		fmt.Fprintf(table, "%s\t%.0f\t\n", name, (heap()-before)/float64(len(keys)))
	}
	for _, a := range []ratelimit.Algorithm{ratelimit.TokenBucket, ratelimit.SlidingWindow} {
		measure("ours, "+a.String(), func() decider { return allow(s.limiter(local.New(nil)), newLimit(a, 1000)) })
	}
	for _, p := range memoryPeers {
		measure(p.name, func() decider { return p.build(s, 1000) })
	}
	runtime.KeepAlive(kept)
	runtime.KeepAlive(keys)
	s.check(table.Flush())
}
