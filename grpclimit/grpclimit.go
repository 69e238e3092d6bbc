// Package grpclimit puts limits on gRPC servers and clients.
//
//	grpc.NewServer(grpc.UnaryInterceptor(grpclimit.UnaryServer(lim, nil, grpclimit.ByPeer(perIP))))
package grpclimit

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/headers"
	"github.com/ratelimit/ratelimit/internal/rarely"
)

// healthService is never limited. A busy peer's failed probe would take a healthy server out of use.
const healthService = "/grpc.health.v1.Health/"

// Options configures a server interceptor. The zero value works.
type Options struct {
	// MaxWait is how long a call may be held for a limit that it is over. By default it is
	// denied at once. A leaky bucket always holds calls, until its queue is full.
	MaxWait time.Duration
	// PerMessage charges each message that a stream receives, in place of the stream itself.
	PerMessage bool
	// Exempt lets calls past every rule. Health checks always are.
	Exempt func(ctx context.Context, method string) bool

	// Shadow rules count calls, but never deny or delay one.
	Shadow []Rule
	// OnShadowDenied is told of each call that a Shadow rule would have denied.
	// The default logs the limit's name through slog, at debug level.
	OnShadowDenied func(ctx context.Context, method string, d ratelimit.Decision)
}

type guard struct {
	Options
	lim      *ratelimit.Limiter
	rules    []Rule
	isClient bool
	log      *rarely.Logger
}

func newGuard(lim *ratelimit.Limiter, opts *Options, rules []Rule) *guard {
	if opts == nil {
		opts = new(Options)
	}
	return &guard{Options: *opts, lim: lim, rules: rules, log: rarely.New(nil, time.Minute)}
}

func newClientGuard(lim *ratelimit.Limiter, rules []Rule) *guard {
	g := newGuard(lim, &Options{MaxWait: ratelimit.Forever}, rules)
	g.isClient = true
	return g
}

// UnaryServer admits a call if all the rules do. A denial is ResourceExhausted, with RetryInfo
// if waiting can help; a store that fails is Unavailable. opts may be nil.
func UnaryServer(lim *ratelimit.Limiter, opts *Options, rules ...Rule) grpc.UnaryServerInterceptor {
	g := newGuard(lim, opts, rules)
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		if err := g.admit(ctx, info.FullMethod, req); err != nil {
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
		if err := g.admit(stream.Context(), info.FullMethod, nil); err != nil {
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
	return s.guard.admit(s.Context(), s.method, m)
}

// UnaryClient makes each call wait until all the rules admit it. A call whose deadline
// cannot be met fails at once with ResourceExhausted.
func UnaryClient(lim *ratelimit.Limiter, rules ...Rule) grpc.UnaryClientInterceptor {
	g := newClientGuard(lim, rules)
	return func(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		if err := g.admit(ctx, method, req); err != nil {
			return err
		}
		return invoke(ctx, method, req, reply, conn, opts...)
	}
}

// StreamClient is [UnaryClient] for opening streams.
func StreamClient(lim *ratelimit.Limiter, rules ...Rule) grpc.StreamClientInterceptor {
	g := newClientGuard(lim, rules)
	return func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		if err := g.admit(ctx, method, nil); err != nil {
			return nil, err
		}
		return open(ctx, desc, conn, method, opts...)
	}
}

var spareTickets = sync.Pool{New: func() any { return new(ratelimit.Ticket) }}

func (g *guard) admit(ctx context.Context, method string, message any) error {
	if strings.HasPrefix(method, healthService) || g.Exempt != nil && g.Exempt(ctx, method) {
		return nil
	}
	withMessage := context.WithValue(ctx, messageKey{}, message)
	request := ratelimit.Request{MaxWait: g.MaxWait, WaitForRoom: g.isClient}
	request.Claims = appendClaims(withMessage, make([]ratelimit.Claim, 0, 2), g.rules, method)
	request.Shadow = appendClaims(withMessage, nil, g.Shadow, method)
	if slices.ContainsFunc(request.Claims, isQueued) || slices.ContainsFunc(request.Shadow, isQueued) {
		request.MaxQueue = ratelimit.Forever
	}
	ticket := spareTickets.Get().(*ratelimit.Ticket)
	defer spareTickets.Put(ticket)
	err := g.lim.AdmitInto(ctx, ticket, request)
	if err == nil {
		g.reportShadows(ctx, method, ticket)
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

func appendClaims(ctx context.Context, claims []ratelimit.Claim, rules []Rule, method string) []ratelimit.Claim {
	for _, rule := range rules {
		if claim := rule(ctx, method); claim.Limit() != nil {
			claims = append(claims, claim)
		}
	}
	return claims
}

func isQueued(c ratelimit.Claim) bool { return c.Limit().Algorithm().IsQueue() }

func (g *guard) reportShadows(ctx context.Context, method string, ticket *ratelimit.Ticket) {
	for _, d := range ticket.Shadow {
		switch {
		case d.Limit == nil || d.Allowed || d.Unavailable:
		case g.OnShadowDenied != nil:
			g.OnShadowDenied(ctx, method, d)
		default:
			slog.DebugContext(ctx, "ratelimit: a shadow limit would have denied a call", "limit", d.Limit.Name())
		}
	}
}
