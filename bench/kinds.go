package main

import (
	"time"
	_ "time/tzdata"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/local"
)

func kindRows() []row {
	onRedis := func(instances, callers int) func(*session) {
		return func(s *session) {
			r := s.single()
			r.instances = instances
			s.race(r.work(makeKeys(100_000, 0), instances*callers), r.kinds(r.store))
		}
	}
	return []row{
		{"kinds-256", "each kind beside the token bucket, 100,000 keys, 256 callers", onRedis(1, 256)},
		{"kinds-32x1", "the same from 32 instances of one caller", onRedis(32, 1)},
		{"kinds-memory", "the same in memory, from two goroutines", func(s *session) {
			r := &rig{session: s, instances: 1}
			s.race(&work{keys: makeKeys(100_000, 0), callers: 2, sample: memorySample}, r.kinds(func() ratelimit.Store { return local.New(nil) }))
		}},
	}
}

// kinds returns a contender for each. A slot is taken and freed, so it stands beside a ticket that is settled.
func (r *rig) kinds(newStore func() ratelimit.Store) []contender {
	zone, err := ratelimit.LoadZone("Europe/Berlin")
	r.check(err)
	bucket := newLimit(ratelimit.TokenBucket, roomy)
	month := ratelimit.MustLimit(ratelimit.Spec{Name: "api", Algorithm: ratelimit.FixedWindow, Count: roomy, Calendar: ratelimit.Month, TimeZone: zone})
	banning := ratelimit.MustLimit(ratelimit.Spec{Name: "api", Count: roomy, Period: period, Ban: time.Minute})
	each := func(name string, role role, on func(*ratelimit.Limiter) decider) contender {
		return r.fleet(name, role, func() decider { return on(r.limiter(newStore())) })
	}
	allowOn := func(l *ratelimit.Limit) func(*ratelimit.Limiter) decider {
		return func(lim *ratelimit.Limiter) decider { return allow(lim, l) }
	}
	settled := func(l *ratelimit.Limit) func(*ratelimit.Limiter) decider {
		return func(lim *ratelimit.Limiter) decider {
			return func(key string) (bool, error) {
				ticket, err := lim.Admit(ctx, ratelimit.Request{Claims: []ratelimit.Claim{l.For(key).N(2)}})
				if err != nil {
					return false, err
				}
				return ticket.Allowed, ticket.Settle(ctx, l.For(key))
			}
		}
	}
	upTo := func(l *ratelimit.Limit, cost int64) func(*ratelimit.Limiter) decider {
		return func(lim *ratelimit.Limiter) decider {
			return func(key string) (bool, error) {
				_, _, err := lim.AllowUpTo(ctx, l.For(key).N(cost))
				return err == nil, err
			}
		}
	}
	return []contender{
		each("token bucket", peer, allowOn(bucket)),
		each("calendar month", ours, allowOn(month)),
		each("token bucket with a ban", ours, allowOn(banning)),
		each("up to, and all fits", ours, upTo(bucket, 2)),
		each("up to, and some or none fits", ours, upTo(bucket, roomy)),
		each("token bucket, then Settle", reference, settled(bucket)),
		each("slots, then Settle", ours, settled(newLimit(ratelimit.Concurrency, roomy))),
	}
}
