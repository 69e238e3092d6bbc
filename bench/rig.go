package main

import (
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/fallback"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/local"
	"github.com/ratelimit/ratelimit/redislimit"
)

// rig is the servers for one row.
type rig struct {
	*session
	servers   []*redistest.Server
	addr      string // for clients
	instances int    // of each contender, each with a client of its own
}

func (s *session) single() *rig {
	server := redistest.Start(s)
	return &rig{s, []*redistest.Server{server}, server.Addr, 1}
}

func (s *session) cluster() *rig {
	masters := redistest.StartCluster(s).Masters
	return &rig{s, masters, masters[0].Addr, 1}
}

func (s *session) delayed() *rig {
	r := s.single()
	relay := redistest.StartRelay(s, r.addr)
	relay.Delay.Store(int64(time.Millisecond))
	r.addr = relay.Addr
	return r
}

// fleet builds each instance of a contender.
func (r *rig) fleet(name string, role role, build func() decider) contender {
	c := contender{name: name, role: role}
	for range r.instances {
		c.instances = append(c.instances, build())
	}
	return c
}

func (r *rig) store() ratelimit.Store { return redislimit.New(r.client(setting{}), nil) }

// withFallback is a contender that starts afresh for each turn. A fallback that saw Redis
// flushed would tell it everything that it knew.
func (r *rig) withFallback(w *work, l *ratelimit.Limit) contender {
	flush := w.before
	var starts, stops []func()
	c := r.fleet("ours, with fallback", ours, func() decider {
		client := r.client(setting{})
		var store ratelimit.Store = local.New(nil)
		var decide decider
		stops = append(stops, func() { r.check(store.Close()) })
		starts = append(starts, func() {
			store = fallback.New(redislimit.New(client, nil), nil)
			decide = allow(ratelimit.New(store), l)
		})
		r.Cleanup(func() { _ = store.Close() })
		return func(key string) (bool, error) { return decide(key) }
	})
	w.before = func() {
		for _, step := range slices.Concat(stops, []func(){flush}, starts) {
			step()
		}
	}
	return c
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
