package grpclimit

import (
	"context"
	"net/http"
	"net/netip"

	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/clientip"
	"github.com/ratelimit/ratelimit/internal/rarely"
	"github.com/ratelimit/ratelimit/internal/spelling"
)

// Rule returns the claim that a call makes, or the zero Claim to exempt it.
// method is in full, such as "/pkg.Service/Method".
type Rule func(ctx context.Context, method string) ratelimit.Claim

// step is the part of a call that rules are being run for.
type step struct {
	message any
	which   which
}

type stepKey struct{}

// WithCost returns the rule with a cost for each call. A negative result counts as 1. message is the
// request, or the one just received under Options.PerMessage. For a stream as a whole it is nil.
func (rule Rule) WithCost(cost func(ctx context.Context, method string, message any) int64) Rule {
	return func(ctx context.Context, method string) ratelimit.Claim {
		claim := rule(ctx, method)
		now, _ := ctx.Value(stepKey{}).(step)
		if !now.which.takes(claim.Limit()) {
			return claim
		}
		if units := cost(ctx, method, now.message); units >= 0 {
			return claim.N(units)
		}
		return claim.N(1)
	}
}

// UnixSocket stands for a proxy that connects over a Unix socket, among the trusted proxies of [ByPeer].
var UnixSocket = clientip.UnixSocket

// ByMethod gives each method one quota, for all callers.
func ByMethod(limit *ratelimit.Limit) Rule {
	mustBeSet(limit)
	return func(_ context.Context, method string) ratelimit.Claim { return limit.For(method) }
}

// ByPeer gives each IPv4 address or IPv6 /64 a quota on a server. x-forwarded-for counts only
// if the peer is in trustedProxies, and then the client is its last address outside them.
func ByPeer(limit *ratelimit.Limit, trustedProxies ...netip.Prefix) Rule {
	mustBeSet(limit)
	resolver := clientip.NewResolver(trustedProxies)
	return func(ctx context.Context, _ string) ratelimit.Claim {
		p, ok := peer.FromContext(ctx)
		if !ok || p.Addr == nil {
			return limit.For("")
		}
		var header http.Header
		if len(trustedProxies) > 0 {
			header = http.Header{"X-Forwarded-For": metadata.ValueFromIncomingContext(ctx, "x-forwarded-for")}
		}
		addr := p.Addr.String()
		return limit.For(clientip.Key(resolver.Client(addr, header), addr))
	}
}

// ByMetadata gives each value of an incoming metadata key a quota. Calls without it share one,
// which is logged once an hour. Credentials in "authorization" are one value however they are spelled.
func ByMetadata(limit *ratelimit.Limit, key string) Rule {
	mustBeSet(limit)
	spell := spelling.ForHeader(key)
	return func(ctx context.Context, _ string) ratelimit.Claim {
		if values := metadata.ValueFromIncomingContext(ctx, key); len(values) > 0 {
			return limit.For(spell(values[0]))
		}
		rarely.NoKey("metadata " + key)
		return limit.For("")
	}
}

// mustBeSet keeps a nil limit from exempting every call.
func mustBeSet(limit *ratelimit.Limit) {
	if limit == nil {
		panic("grpclimit: the limit is nil")
	}
}
