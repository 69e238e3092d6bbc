// Package grpclimit puts limits on gRPC servers and clients.
//
//	grpc.NewServer(grpc.UnaryInterceptor(grpclimit.UnaryServer(lim, nil, grpclimit.ByPeer(perIP))))
package grpclimit

import (
	"context"
	"errors"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/clientip"
	"github.com/ratelimit/ratelimit/internal/headers"
	"github.com/ratelimit/ratelimit/internal/rarely"
)

// Rule returns the claim that a call makes, or the zero Claim to exempt it.
// method is in full, such as "/pkg.Service/Method".
type Rule func(ctx context.Context, method string) ratelimit.Claim

// ByMethod gives each method one quota, for all callers.
func ByMethod(limit *ratelimit.Limit) Rule {
	mustBeSet(limit)
	return func(_ context.Context, method string) ratelimit.Claim { return limit.For(method) }
}

// ByPeer gives each IPv4 address or IPv6 /64 a quota on a server.
func ByPeer(limit *ratelimit.Limit) Rule {
	mustBeSet(limit)
	return func(ctx context.Context, _ string) ratelimit.Claim {
		if p, ok := peer.FromContext(ctx); ok && p.Addr != nil {
			text := p.Addr.String()
			return limit.For(clientip.Key(clientip.Parse(text), text))
		}
		return limit.For("")
	}
}

// ByMetadata gives each value of an incoming metadata key a quota. Calls without it share one.
func ByMetadata(limit *ratelimit.Limit, key string) Rule {
	mustBeSet(limit)
	return func(ctx context.Context, _ string) ratelimit.Claim {
		if values := metadata.ValueFromIncomingContext(ctx, key); len(values) > 0 {
			return limit.For(values[0])
		}
		return limit.For("")
	}
}

// mustBeSet keeps a nil limit from exempting every call.
func mustBeSet(limit *ratelimit.Limit) {
	if limit == nil {
		panic("grpclimit: the limit is nil")
	}
}

// Options configures a server interceptor. The zero value works.
type Options struct {
	// MaxWait is how long a call may be held for a limit that it is over. By default it is
	// denied at once. A leaky bucket always holds calls, until its queue is full.
	MaxWait time.Duration
	// PerMessage charges each message that a stream receives, in place of the stream itself.
	PerMessage bool
}

type guard struct {
	Options
	lim   *ratelimit.Limiter
	rules []Rule
	log   *rarely.Logger
}

func newGuard(lim *ratelimit.Limiter, opts *Options, rules []Rule) *guard {
	if opts == nil {
		opts = new(Options)
	}
	return &guard{*opts, lim, rules, rarely.New(nil, time.Minute)}
}

// UnaryServer admits a call if all the rules do. A denial is ResourceExhausted, with RetryInfo
// if waiting can help; a store that fails is Unavailable. opts may be nil.
func UnaryServer(lim *ratelimit.Limiter, opts *Options, rules ...Rule) grpc.UnaryServerInterceptor {
	g := newGuard(lim, opts, rules)
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		if err := g.admit(ctx, info.FullMethod); err != nil {
			return nil, err
		}
		return handler(ctx, req)
	}
}

// StreamServer is [UnaryServer] for streams.
func StreamServer(lim *ratelimit.Limiter, opts *Options, rules ...Rule) grpc.StreamServerInterceptor {
	g := newGuard(lim, opts, rules)
	return func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		if g.PerMessage {
			return handler(server, &limitedStream{stream, g, info.FullMethod})
		}
		if err := g.admit(stream.Context(), info.FullMethod); err != nil {
			return err
		}
		return handler(server, stream)
	}
}

type limitedStream struct {
	grpc.ServerStream
	guard  *guard
	method string
}

// RecvMsg charges after it receives, so that the end of the stream costs nothing.
func (s *limitedStream) RecvMsg(m any) error {
	if err := s.ServerStream.RecvMsg(m); err != nil {
		return err
	}
	return s.guard.admit(s.Context(), s.method)
}

// UnaryClient makes each call wait until all the rules admit it. A call whose deadline
// cannot be met fails at once with ResourceExhausted.
func UnaryClient(lim *ratelimit.Limiter, rules ...Rule) grpc.UnaryClientInterceptor {
	g := newGuard(lim, &Options{MaxWait: ratelimit.Forever}, rules)
	return func(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		if err := g.admit(ctx, method); err != nil {
			return err
		}
		return invoke(ctx, method, req, reply, conn, opts...)
	}
}

// StreamClient is [UnaryClient] for opening streams.
func StreamClient(lim *ratelimit.Limiter, rules ...Rule) grpc.StreamClientInterceptor {
	g := newGuard(lim, &Options{MaxWait: ratelimit.Forever}, rules)
	return func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		if err := g.admit(ctx, method); err != nil {
			return nil, err
		}
		return open(ctx, desc, conn, method, opts...)
	}
}

func (g *guard) admit(ctx context.Context, method string) error {
	request := ratelimit.Request{Claims: make([]ratelimit.Claim, 0, 2), MaxWait: g.MaxWait}
	for _, rule := range g.rules {
		if claim := rule(ctx, method); claim.Limit() != nil {
			if request.Claims = append(request.Claims, claim); claim.Limit().Algorithm().IsQueue() {
				request.MaxQueue = ratelimit.Forever
			}
		}
	}
	ticket, err := g.lim.Admit(ctx, request)
	if err == nil {
		err = ticket.Wait(ctx)
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return status.FromContextError(ctx.Err()).Err()
	case errors.Is(err, ratelimit.ErrInvalid):
		return status.Error(codes.Internal, err.Error())
	case errors.Is(err, ratelimit.ErrTooLarge):
		return status.Errorf(codes.ResourceExhausted, "The limit %q can never admit this call", ticket.Limit.Name())
	case errors.Is(err, ratelimit.ErrLimited):
		retry := &errdetails.RetryInfo{RetryDelay: durationpb.New(ticket.RetryAfter)}
		s, _ := status.New(codes.ResourceExhausted, headers.Denied).WithDetails(retry) // cannot fail
		return s.Err()
	}
	g.log.StoreFailed(err)
	return status.Error(codes.Unavailable, headers.Unavailable)
}
