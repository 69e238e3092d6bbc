// Package grpclimit puts limits on gRPC servers and clients.
//
//	grpc.NewServer(grpc.UnaryInterceptor(grpclimit.UnaryServer(lim, nil, grpclimit.ByPeer(perIP))))
package grpclimit

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc"

	"github.com/ratelimit/ratelimit"
)

// Options configures a server interceptor. The zero value works.
type Options struct {
	// MaxWait is how long a call may be held for a limit that it is over. By default it is
	// denied at once. A leaky bucket always holds calls, until its queue is full.
	MaxWait time.Duration
	// PerMessage charges each message that a stream receives, in place of the stream itself. Slots are still the stream's.
	PerMessage bool
	// Exempt lets calls past every rule. Health checks always are.
	Exempt func(ctx context.Context, method string) bool

	// Shadow rules count calls, but never deny or delay one.
	Shadow []Rule
	// OnShadowDenied is told of each call that a Shadow rule would have denied.
	// The default logs the limit's name through slog, at debug level.
	OnShadowDenied func(ctx context.Context, method string, d ratelimit.Decision)
}

// UnaryServer admits a call if all the rules do. A denial is ResourceExhausted, with RetryInfo
// if waiting can help; a store that fails is Unavailable. A call holds its slots until the handler returns, whose
// context is cancelled if they are lost. opts may be nil.
func UnaryServer(lim *ratelimit.Limiter, opts *Options, rules ...Rule) grpc.UnaryServerInterceptor {
	g := newGuard(lim, opts, rules)
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		held, err := g.admit(ctx, info.FullMethod, req, everyClaim)
		if err != nil {
			return nil, err
		}
		defer held.release()
		return handler(held.context(ctx), req)
	}
}

// StreamServer is [UnaryServer] for streams.
func StreamServer(lim *ratelimit.Limiter, opts *Options, rules ...Rule) grpc.StreamServerInterceptor {
	g := newGuard(lim, opts, rules)
	return func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		opening := everyClaim
		if g.PerMessage {
			opening = onlySlots
		}
		held, err := g.admit(stream.Context(), info.FullMethod, nil, opening)
		if err != nil {
			return err
		}
		defer held.release()
		if g.PerMessage || held.ticket != nil {
			stream = &limitedStream{stream, held.context(stream.Context()), g, info.FullMethod}
		}
		return handler(server, stream)
	}
}

type limitedStream struct {
	grpc.ServerStream
	ctx    context.Context
	guard  *guard
	method string
}

func (s *limitedStream) Context() context.Context { return s.ctx }

// RecvMsg charges after it receives, so that the end of the stream costs nothing.
func (s *limitedStream) RecvMsg(m any) error {
	if err := s.ServerStream.RecvMsg(m); err != nil || !s.guard.PerMessage {
		return err
	}
	_, err := s.guard.admit(s.ctx, s.method, m, allButSlots)
	return err
}

// UnaryClient makes each call wait until all the rules admit it. A call whose deadline
// cannot be met fails at once with ResourceExhausted.
func UnaryClient(lim *ratelimit.Limiter, rules ...Rule) grpc.UnaryClientInterceptor {
	g := newClientGuard(lim, rules)
	return func(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		held, err := g.admit(ctx, method, req, everyClaim)
		if err != nil {
			return err
		}
		defer held.release()
		return invoke(ctx, method, req, reply, conn, opts...)
	}
}

// StreamClient is [UnaryClient] for opening streams. A stream holds its slots until it finishes.
func StreamClient(lim *ratelimit.Limiter, rules ...Rule) grpc.StreamClientInterceptor {
	g := newClientGuard(lim, rules)
	return func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		held, err := g.admit(ctx, method, nil, everyClaim)
		if err != nil {
			return nil, err
		}
		if held.ticket != nil {
			opts = append(slices.Clip(opts), grpc.OnFinish(func(error) { go held.release() })) // which must not block
		}
		stream, err := open(ctx, desc, conn, method, opts...)
		if err != nil {
			held.release()
		}
		return stream, err
	}
}
