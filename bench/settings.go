package main

import (
	"fmt"
	"regexp"
	"time"

	"github.com/redis/go-redis/v9"
)

const maxPool = 256

// setting is how a go-redis client is set up. The zero value is its default.
type setting struct {
	poolSize int
	pipeline *redis.AutoPipelineOptions
}

func pool(size int) setting                                { return setting{poolSize: size} }
func autoPipeline(opts *redis.AutoPipelineOptions) setting { return setting{pipeline: opts} }

// pools and pipelines are the settings from which a peer gets its best, for some number of callers.
func pools(callers int) (settings []setting) {
	for size := min(callers, maxPool); size >= min(callers, 16); size /= 4 {
		settings = append(settings, pool(size))
	}
	return settings
}

func pipelines(callers int) []setting {
	settings := []setting{autoPipeline(redis.DefaultBlockingAutoPipelineOptions()), autoPipeline(&redis.AutoPipelineOptions{FullDuplex: true})}
	for _, batches := range []int{2, 4} {
		if callers >= batches {
			settings = append(settings, autoPipeline(&redis.AutoPipelineOptions{MaxBatchSize: callers / batches, MaxConcurrentBatches: batches, Unordered: true}))
		}
	}
	if callers >= 64 {
		settings = append(settings, autoPipeline(&redis.AutoPipelineOptions{MaxBatchSize: callers / 2, MaxFlushDelay: 100 * time.Microsecond}))
	}
	return settings
}

func (s setting) String() string {
	switch p := s.pipeline; {
	case p == nil:
		return fmt.Sprint("pool of ", s.poolSize)
	case p.FullDuplex:
		return "AutoPipeline, full duplex"
	case p.MaxFlushDelay > 0:
		return fmt.Sprint("AutoPipeline, delay of ", p.MaxFlushDelay)
	default:
		return fmt.Sprintf("AutoPipeline, %d at once", p.MaxConcurrentBatches)
	}
}

func (r *rig) client(s setting) redis.UniversalClient {
	client := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: []string{r.addr}, PoolSize: s.poolSize, IsClusterMode: len(r.servers) > 1})
	r.Cleanup(func() { _ = client.Close() })
	if s.pipeline == nil {
		return client
	}
	pipeliner, err := client.AutoPipelineWithOptions(s.pipeline)
	r.check(err)
	return pipeliner
}

// peers enters each peer twice: with the pool that serves it best on w, and with the best AutoPipeline.
func (r *rig) peers(w *work, count int64) (contenders []contender) {
	callers := w.callers / r.instances
	for _, p := range redisPeers {
		for _, settings := range [][]setting{pools(callers), pipelines(callers)} {
			var best contender
			bestRate := -1.0
			for _, s := range settings {
				name := fmt.Sprintf("%s, %v", p.name, s)
				if !regexp.MustCompile(*who).MatchString(name) {
					continue
				}
				c := r.fleet(name, peer, func() decider { return p.on(r.session, r.client(s), count) })
				if result, _ := w.turn(c.instances, *turnTime/2); result.rate > bestRate {
					best, bestRate = c, result.rate
				}
			}
			if bestRate >= 0 {
				contenders = append(contenders, best)
			}
		}
	}
	return contenders
}
