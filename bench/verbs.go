package main

import "github.com/ratelimit/ratelimit"

// verbs returns a contender for each call other than a plain Allow, with an instance on each limiter.
func verbs(limiters ...*ratelimit.Limiter) (contenders []contender) {
	l, other := newLimit(ratelimit.TokenBucket, vast), newLimit(ratelimit.FixedWindow, vast)
	add := func(name string, call func(lim *ratelimit.Limiter, key string) (ratelimit.Decision, error)) {
		c := contender{name: "ours, " + name, role: ours}
		for _, lim := range limiters {
			c.instances = append(c.instances, func(key string) (bool, error) {
				d, err := call(lim, key)
				return verdict(d.Allowed, d.Degraded, err)
			})
		}
		contenders = append(contenders, c)
	}
	add("one limit", func(lim *ratelimit.Limiter, key string) (ratelimit.Decision, error) {
		return lim.Allow(ctx, l.For(key))
	})
	add("two calls", func(lim *ratelimit.Limiter, key string) (ratelimit.Decision, error) {
		if d, err := lim.Allow(ctx, l.For(key)); err != nil {
			return d, err
		}
		return lim.Allow(ctx, other.For(key))
	})
	add("two limits, one key", func(lim *ratelimit.Limiter, key string) (ratelimit.Decision, error) {
		return lim.Allow(ctx, l.For(key), other.For(key))
	})
	add("per key and global", func(lim *ratelimit.Limiter, key string) (ratelimit.Decision, error) {
		return lim.Allow(ctx, l.For(key), other.For("all"))
	})
	add("varied costs", func(lim *ratelimit.Limiter, key string) (ratelimit.Decision, error) {
		return lim.Allow(ctx, l.For(key).N(int64(key[len(key)-1])*int64(key[len(key)-2])))
	})
	add("Wait", func(lim *ratelimit.Limiter, key string) (ratelimit.Decision, error) {
		return lim.Wait(ctx, l.For(key))
	})
	add("Peek", func(lim *ratelimit.Limiter, key string) (ratelimit.Decision, error) {
		return lim.Peek(ctx, l.For(key))
	})
	add("Charge", func(lim *ratelimit.Limiter, key string) (ratelimit.Decision, error) {
		return lim.Charge(ctx, l.For(key))
	})
	add("Allow, then Refund", func(lim *ratelimit.Limiter, key string) (ratelimit.Decision, error) {
		d, err := lim.Allow(ctx, l.For(key).N(2))
		if err != nil {
			return d, err
		}
		return d, lim.Refund(ctx, d, l.For(key))
	})
	return contenders
}
