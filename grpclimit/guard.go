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
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/headers"
	"github.com/ratelimit/ratelimit/internal/rarely"
)

// healthService is never limited. A busy peer's failed probe would take a healthy server out of use.
const healthService = "/grpc.health.v1.Health/"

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

var spareTickets = sync.Pool{New: func() any { return new(ratelimit.Ticket) }}

// which says which of the rules' claims a step of a call makes.
type which uint8

const (
	everyClaim which = iota
	onlySlots
	allButSlots
)

func (w which) takes(l *ratelimit.Limit) bool {
	return l != nil && (w == everyClaim || (w == onlySlots) == (l.Algorithm() == ratelimit.Concurrency))
}

// slots is what an admitted call holds. Its ticket is nil if that is nothing.
type slots struct{ ticket *ratelimit.Ticket }

func (s slots) release() {
	if s.ticket != nil {
		s.ticket.Release()
	}
}

func (s slots) context(parent context.Context) context.Context {
	if s.ticket == nil {
		return parent
	}
	return s.ticket.Context(parent)
}

func (g *guard) admit(ctx context.Context, method string, message any, w which) (slots, error) {
	if strings.HasPrefix(method, healthService) || g.Exempt != nil && g.Exempt(ctx, method) {
		return slots{}, nil
	}
	withMessage := context.WithValue(ctx, stepKey{}, step{message, w})
	request := ratelimit.Request{MaxWait: g.MaxWait, WaitForRoom: g.isClient}
	request.Claims = w.appendClaims(withMessage, make([]ratelimit.Claim, 0, 2), g.rules, method)
	request.Shadow = w.appendClaims(withMessage, nil, g.Shadow, method)
	if len(request.Claims)+len(request.Shadow) == 0 {
		return slots{}, nil
	}
	if slices.ContainsFunc(request.Claims, isQueued) || slices.ContainsFunc(request.Shadow, isQueued) {
		request.MaxQueue = ratelimit.Forever
	}
	ticket := spareTickets.Get().(*ratelimit.Ticket)
	err := g.lim.AdmitInto(ctx, ticket, request)
	if err == nil {
		g.reportShadows(ctx, method, ticket)
		err = ticket.Wait(ctx)
	}
	if err == nil && ticket.HoldsSlots() {
		return slots{ticket}, nil
	}
	defer spareTickets.Put(ticket)
	return slots{}, g.statusOf(ctx, ticket, err)
}

func (g *guard) statusOf(ctx context.Context, ticket *ratelimit.Ticket, err error) error {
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

func (w which) appendClaims(ctx context.Context, claims []ratelimit.Claim, rules []Rule, method string) []ratelimit.Claim {
	for _, rule := range rules {
		if claim := rule(ctx, method); w.takes(claim.Limit()) {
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
