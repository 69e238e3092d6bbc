package envoy

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/gate"
	"github.com/ratelimit/ratelimit/internal/headers"
)

const (
	maxDescriptors = 1000
	tooLate        = 2 * time.Millisecond
)

// Service answers Envoy.
type Service struct {
	rlsv3.UnimplementedRateLimitServiceServer
	Limiter *ratelimit.Limiter
	Config  func() *Config
	Ready   func() bool
}

// hit is one descriptor of a request.
type hit struct {
	rule     *Rule // nil if none applies
	negative bool
	gate.Entry
}

func (h *hit) counts() bool { return h.rule != nil && h.rule.Limit != nil }

func (h *hit) over() bool { return h.counts() && !h.Decision.Allowed && !h.rule.Shadow }

// ShouldRateLimit implements the protocol's one method.
func (s *Service) ShouldRateLimit(ctx context.Context, req *rlsv3.RateLimitRequest) (*rlsv3.RateLimitResponse, error) {
	switch n := len(req.GetDescriptors()); {
	case req.GetDomain() == "":
		return nil, status.Error(codes.InvalidArgument, "the domain is empty")
	case n == 0 || n > maxDescriptors:
		return nil, status.Errorf(codes.InvalidArgument, "there are %d descriptors, and there must be from 1 to %d", n, maxDescriptors)
	}
	hits := make([]hit, len(req.GetDescriptors()))
	d := s.Config().domains[req.GetDomain()]
	if d == nil {
		return respond(hits, false), nil
	}
	if err := d.resolve(req, hits); err != nil {
		return nil, err
	}
	ctx, cancel := keepDeadline(ctx)
	defer cancel()
	if err := s.count(ctx, hits, d.atomic); err != nil {
		return nil, err
	}
	resp := respond(hits, d.headers)
	if d.atomic && resp.GetOverallCode() == rlsv3.RateLimitResponse_OVER_LIMIT {
		entries := make([]gate.Entry, len(hits))
		for i := range hits {
			entries[i] = hits[i].Entry
		}
		gate.GiveBack(ctx, s.Limiter, entries, false)
	}
	return resp, nil
}

// keepDeadline returns a context with ctx's deadline, which is Envoy's timeout, so that the fallback
// answers in time. Envoy lets a request through when it stops waiting, so the request still has to
// count: the context is not cancelled, and has no deadline if that is too near to be met.
func keepDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) > tooLate {
		return context.WithDeadline(context.WithoutCancel(ctx), deadline)
	}
	return context.WithoutCancel(ctx), func() {}
}

// resolve finds each descriptor's rule and claim.
func (d *domain) resolve(req *rlsv3.RateLimitRequest, hits []hit) (err error) {
	var replaced []string
	for i, descriptor := range req.GetDescriptors() {
		h := &hits[i]
		var key string
		if h.rule, key = d.match(descriptor); descriptor.GetLimit() != nil {
			if h.rule, err = d.override(descriptor.GetLimit(), h.rule); err != nil {
				return err
			}
		}
		if h.rule != nil {
			replaced = append(replaced, h.rule.replaces...)
		}
		if h.counts() {
			cost := uint64(max(req.GetHitsAddend(), 1))
			if own := descriptor.GetHitsAddend(); own != nil {
				cost = own.GetValue()
			}
			h.Claim, h.negative = h.rule.Limit.For(key).N(int64(min(cost, math.MaxInt64))), descriptor.GetIsNegativeHits()
		}
	}
	for i := range hits {
		if hits[i].counts() && slices.Contains(replaced, hits[i].rule.name) {
			hits[i].rule = nil
		}
	}
	return nil
}

// override makes a rule of a limit sent in a request. It takes the name of the rule that it
// stands in for, so that the two count together and requests cannot invent metric series.
func (d *domain) override(o *commonv3.RateLimitDescriptor_RateLimitOverride, matched *Rule) (*Rule, error) {
	u, ok := unitNamed(o.GetUnit().String())
	multiplier := time.Duration(1)
	if m := o.GetUnitMultiplier(); m != nil {
		multiplier = time.Duration(m.GetValue())
	}
	if !ok || multiplier < 1 || multiplier > 366*day/u.length {
		return nil, status.Errorf(codes.InvalidArgument, "a limit override's period is %d times %v, and must be from a second to 366 days", int64(multiplier), o.GetUnit())
	}
	spec := ratelimit.Spec{Name: d.name + ".(override)", Algorithm: ratelimit.FixedWindow, Count: int64(o.GetRequestsPerUnit()), Period: multiplier * u.length}
	if matched != nil && matched.Limit != nil {
		spec.Name = matched.Limit.Name()
	}
	wire := &rlsv3.RateLimitResponse_RateLimit{RequestsPerUnit: o.GetRequestsPerUnit(), Unit: u.wire, UnitMultiplier: o.GetUnitMultiplier()}
	return &Rule{Limit: ratelimit.MustLimit(spec), wire: wire}, nil
}

// count decides all the hits in one round trip.
func (s *Service) count(ctx context.Context, hits []hit, atomic bool) error {
	together := func(h *hit) bool {
		return atomic && !h.negative && !h.rule.Shadow && !h.rule.quota && h.Claim.Cost() > 0
	}
	ops, joint := make([]ratelimit.Op, 0, len(hits)), ratelimit.Op{}
	for i := range hits {
		switch h := &hits[i]; {
		case !h.counts():
		case together(h):
			joint.Claims = append(joint.Claims, h.Claim)
		default:
			ops = append(ops, ratelimit.Op{Verb: h.verb(atomic), Claims: []ratelimit.Claim{h.Claim}})
		}
	}
	if n := len(joint.Claims); n > ratelimit.MaxClaims {
		return status.Errorf(codes.InvalidArgument, "%d descriptors are limited, and an atomic domain takes %d", n, ratelimit.MaxClaims)
	} else if n > 0 {
		ops = append(ops, joint)
	}
	if len(ops) == 0 {
		return nil
	}
	err := s.Limiter.Do(ctx, ops)
	if errors.Is(err, context.DeadlineExceeded) { // it passed before the store was asked
		err = s.Limiter.Do(context.WithoutCancel(ctx), ops)
	}
	if err != nil {
		return status.Error(codes.Unavailable, err.Error())
	}
	joined := ops[len(ops)-1].Decisions
	for i := range hits {
		switch h := &hits[i]; {
		case !h.counts():
		case together(h):
			h.Decision, joined = joined[0], joined[1:]
		default:
			h.Decision, ops = ops[0].Decisions[0], ops[1:]
		}
		if hits[i].Decision.Unavailable && !hits[i].rule.Shadow {
			return status.Error(codes.Unavailable, headers.Unavailable)
		}
	}
	return nil
}

func (h *hit) verb(atomic bool) ratelimit.Verb {
	switch {
	case h.negative:
		return ratelimit.VerbCredit
	case h.rule.Limit.Algorithm() == ratelimit.FixedWindow && !atomic:
		return ratelimit.VerbCharge // Envoy relies on this for usage that it reports after a response
	}
	return ratelimit.VerbAllow
}
