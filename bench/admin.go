package main

import (
	"context"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/override"
)

// operatorsTools times /v1/allow with live overrides, and with the admin page open.
func operatorsTools(s *session) {
	r, keys := s.single(), makeKeys(100_000, 0)
	overrides := override.New(redistest.Client(s, r.addr), &override.Options{Prefix: "overridden:", OnChange: func(context.Context, override.Override, bool) {}})
	for _, key := range keys {
		_, err := overrides.Set(ctx, override.Override{Limit: "api", Key: key, Count: 20_000, Reason: "a benchmark"}, time.Hour)
		s.check(err)
	}
	s.check(overrides.Close())
	start := func(prefix string) *daemon {
		return startOurs(r, "--redis", "redis://"+r.addr, "--redis-prefix", prefix, "--policy", r.policyFile(0))
	}
	overridden := start("overridden:")
	s.race(r.unflushed(keys, 64), []contender{
		lone("no overrides", peer, s.allowCaller(start("plain:"))),
		lone("every key overridden", ours, s.allowCaller(overridden)),
		lone("the same, with the page open", ours, s.withPageOpen(overridden, s.allowCaller(overridden))),
	})
}

// withPageOpen asks what the page does, as often, for as long as decide is being called.
func (s *session) withPageOpen(d *daemon, decide decider) decider {
	var due atomic.Bool
	due.Store(true)
	refresh := func() {
		time.AfterFunc(2*time.Second, func() { due.Store(true) })
		for _, path := range []string{"/v1/status", "/v1/overrides"} {
			if resp, err := http.Get("http://" + d.admin + path); err == nil { // or else the row has ended
				_, _ = io.Copy(io.Discard, resp.Body)
				_ = resp.Body.Close()
			}
		}
	}
	return func(key string) (bool, error) {
		if due.Load() && due.Swap(false) {
			go refresh()
		}
		return decide(key)
	}
}
