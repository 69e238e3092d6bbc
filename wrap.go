package ratelimit

import "context"

// Wrap returns f behind a limit. Each call first puts claims(in) to lim with Allow. If
// they are denied, f does not run: denied answers in its place or, if denied is nil,
// the call fails with [Decision.Err]. An input with no claims is exempt.
func Wrap[In, Out any](
	lim *Limiter,
	claims func(In) []Claim,
	f func(context.Context, In) (Out, error),
	denied func(context.Context, In, Decision) (Out, error),
) func(context.Context, In) (Out, error) {
	return func(ctx context.Context, in In) (none Out, _ error) {
		cs := claims(in)
		if len(cs) == 0 {
			return f(ctx, in)
		}
		switch d, err := lim.Allow(ctx, cs...); {
		case err != nil:
			return none, err
		case d.Allowed:
			return f(ctx, in)
		case denied != nil:
			return denied(ctx, in, d)
		default:
			return none, d.Err()
		}
	}
}
