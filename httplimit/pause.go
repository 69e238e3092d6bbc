package httplimit

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/local"
)

const maxPause = time.Hour

// pause is the time for which a server has asked the fleet to stay away. It is kept
// as a bucket that drains one unit a millisecond: in the shared store, and in memory
// for when that is unavailable.
type pause struct {
	spec           ratelimit.Spec
	limit          *ratelimit.Limit
	shared, memory *ratelimit.Limiter
}

func newPause(shared *ratelimit.Limiter, name string) *pause {
	spec := ratelimit.Spec{Name: name + ".pause", Count: 1000, Period: time.Second, Burst: maxPause.Milliseconds()}
	return &pause{spec, ratelimit.MustLimit(spec), shared, ratelimit.New(local.New(&local.Options{MaxKeys: 10_000}))}
}

func (p *pause) left(ctx context.Context, key string) time.Duration {
	return max(p.leftIn(ctx, p.shared, key), p.leftIn(ctx, p.memory, key))
}

func (p *pause) leftIn(ctx context.Context, lim *ratelimit.Limiter, key string) time.Duration {
	d, _ := lim.Peek(ctx, p.limit.For(key)) // a store that cannot answer knows of no pause
	return d.ResetAfter
}

// extend makes the pause last for at least d from now. It tops the bucket up under a Burst of d,
// so that of many callers with the same news, one succeeds and the rest find no room.
func (p *pause) extend(ctx context.Context, key string, d time.Duration) {
	spec := p.spec
	spec.Burst = max((d + time.Millisecond - 1).Milliseconds(), 1)
	topped := ratelimit.MustLimit(spec).For(key)
	for _, lim := range []*ratelimit.Limiter{p.memory, p.shared} {
		for range 3 { // a shorter pause may have got in first
			missing := spec.Burst - (p.leftIn(ctx, lim, key) + time.Millisecond - 1).Milliseconds()
			if missing <= 0 {
				break
			}
			if got, err := lim.Allow(ctx, topped.N(missing)); err != nil || got.Allowed {
				break
			}
		}
	}
}
