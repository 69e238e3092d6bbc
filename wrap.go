package ratelimit

import "context"

// Wrap returns f behind a limit. Each call first puts claims(in) to lim, and holds any slots while f runs. If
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
		t := spareTickets.Get().(*Ticket)
		defer spareTickets.Put(t)
		switch err := lim.AdmitInto(ctx, t, Request{Claims: cs}); {
		case err != nil:
			return none, err
		case t.Allowed:
			defer t.Release()
			return f(t.Context(ctx), in)
		case denied != nil:
			return denied(ctx, in, t.decision())
		default:
			return none, t.Err()
		}
	}
}
