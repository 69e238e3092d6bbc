package envoy

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/rarely"
	"github.com/ratelimit/ratelimit/override"
)

const (
	maxDescriptors = 1000
	tooLate        = 2 * time.Millisecond
)

var warnings = rarely.New(nil, time.Hour)

// Service answers Envoy.
type Service struct {
	rlsv3.UnimplementedRateLimitServiceServer
	Limiter   *ratelimit.Limiter
	Config    func() *Config
	Overrides *override.Table // may be nil
	Ready     func() error    // says why not
}

// hit is one descriptor of a request.
type hit struct {
	rule     *Rule // nil if none applies
	negative bool
	claim    ratelimit.Claim
	decision ratelimit.Decision
}

func (h *hit) counts() bool { return h.rule != nil && h.rule.Limit != nil }

func (h *hit) over() bool { return h.counts() && !h.decision.Allowed && !h.rule.muted }

// ShouldRateLimit implements the protocol's one method.
func (s *Service) ShouldRateLimit(ctx context.Context, req *rlsv3.RateLimitRequest) (*rlsv3.RateLimitResponse, error) {
	switch n := len(req.GetDescriptors()); {
	case req.GetDomain() == "":
		return nil, status.Error(codes.InvalidArgument, "the domain is empty")
	case n == 0 || n > maxDescriptors:
		return nil, status.Errorf(codes.InvalidArgument, "there are %d descriptors, and there must be from 1 to %d", n, maxDescriptors)
	}
	hits := make([]hit, len(req.GetDescriptors()))
	config := s.Config()
	d := config.domains[req.GetDomain()]
	if d == nil {
		warnings.Warn("domain", "a request's domain is in no file, so nothing limits it", "domain", fmt.Sprintf("%.100s", req.GetDomain()))
		return respond(hits, false), nil
	}
	if err := d.resolve(req, hits, s.Overrides); err != nil {
		return nil, err
	}
	ctx, cancel := keepDeadline(ctx)
	defer cancel()
	tickets, err := s.count(ctx, hits, d.atomic)
	if errors.Is(err, context.DeadlineExceeded) { // it passed before the store was asked
		tickets, err = s.count(context.WithoutCancel(ctx), hits, d.atomic)
	}
	switch {
	case errors.Is(err, ratelimit.ErrInvalid):
		return nil, status.Errorf(codes.InvalidArgument, "an atomic domain takes %d limited descriptors", ratelimit.MaxClaims)
	case err != nil:
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	resp := respond(hits, d.headers && !d.shadow)
	if names := config.settings.Headers; names != nil {
		resp.ResponseHeadersToAdd = append(resp.ResponseHeadersToAdd, names.describe(resp.GetStatuses())...)
	}
	if d.shadow {
		resp.OverallCode = rlsv3.RateLimitResponse_OK
	}
	for i := 0; i < len(tickets) && d.atomic && resp.GetOverallCode() == rlsv3.RateLimitResponse_OVER_LIMIT; i++ {
		if len(tickets[i].Decisions) > 0 {
			_ = tickets[i].Cancel(ctx) // a failure leaves the charge
		}
	}
	if config.settings.Atomic {
		s.chargeWhatIsOver(ctx, hits)
	}
	return resp, nil
}

// chargeWhatIsOver counts denied hits in fixed windows, since they may be usage that has happened.
func (s *Service) chargeWhatIsOver(ctx context.Context, hits []hit) {
	var charges []ratelimit.Op
	for i := range hits {
		if h := &hits[i]; h.over() && h.verb(false) == ratelimit.VerbCharge {
			charges = append(charges, ratelimit.Op{Verb: ratelimit.VerbCharge, Claims: []ratelimit.Claim{h.claim}})
		}
	}
	if len(charges) > 0 {
		_ = s.Limiter.Do(ctx, charges) // the answer is the same either way
	}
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
func (d *domain) resolve(req *rlsv3.RateLimitRequest, hits []hit, live *override.Table) (err error) {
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
		if h.counts() && live != nil {
			h.rule = h.rule.with(live.LimitFor(h.rule.Limit, key))
		}
		if h.counts() {
			cost := uint64(max(req.GetHitsAddend(), 1))
			if own := descriptor.GetHitsAddend(); own != nil {
				cost = own.GetValue()
			}
			h.claim, h.negative = h.rule.Limit.For(key).N(int64(min(cost, math.MaxInt64))), descriptor.GetIsNegativeHits()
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
	spec := ratelimit.Spec{Name: d.name + ".(override)", Algorithm: ratelimit.FixedWindow, Count: int64(o.GetRequestsPerUnit())}
	spec = d.settings.withPeriod(spec, u, multiplier)
	if matched != nil && matched.Limit != nil {
		spec.Name = matched.Limit.Name()
	}
	wire := &rlsv3.RateLimitResponse_RateLimit{RequestsPerUnit: o.GetRequestsPerUnit(), Unit: u.wire, UnitMultiplier: o.GetUnitMultiplier()}
	return &Rule{Limit: ratelimit.MustLimit(spec), Shadow: d.shadow, wire: wire}, nil
}

// count decides the hits. Each is a request of its own, except that an atomic domain's ordinary hits make one.
func (s *Service) count(ctx context.Context, hits []hit, atomic bool) ([]ratelimit.Ticket, error) {
	type place struct{ request, claim int }
	requests, places := make([]ratelimit.Request, 0, len(hits)), make([]place, len(hits))
	var credits []ratelimit.Op
	joint := -1
	for i := range hits {
		h := &hits[i]
		if !h.counts() {
			continue
		}
		claims, joins := []ratelimit.Claim{h.claim}, atomic && !h.rule.quota && h.claim.Cost() > 0
		places[i] = place{request: len(requests)}
		switch {
		case h.negative:
			credits = append(credits, ratelimit.Op{Verb: ratelimit.VerbCredit, Claims: claims})
		case h.rule.Shadow:
			requests = append(requests, ratelimit.Request{Verb: h.verb(atomic), Shadow: claims})
		case joins && joint >= 0:
			places[i] = place{joint, len(requests[joint].Claims)}
			requests[joint].Claims = append(requests[joint].Claims, h.claim)
		default:
			if joins {
				joint = len(requests)
			}
			requests = append(requests, ratelimit.Request{Verb: h.verb(atomic), Claims: claims})
		}
	}
	if len(credits) > 0 {
		if err := s.Limiter.Do(ctx, credits); err != nil {
			return nil, err
		}
		ctx = context.WithoutCancel(ctx) // so that the credits are not made again
	}
	tickets, err := s.Limiter.AdmitEach(ctx, requests)
	for i := 0; i < len(hits) && err == nil; i++ {
		switch h, at := &hits[i], places[i]; {
		case !h.counts():
		case h.negative:
			h.decision, credits = credits[0].Decisions[0], credits[1:]
		case h.rule.Shadow:
			h.decision = tickets[at.request].Shadow[0]
			h.decision.Limit = h.claim.Limit() // even if the store failed it
		default:
			if h.decision = tickets[at.request].Decisions[at.claim]; h.decision.Unavailable {
				err = h.decision.Err()
			}
		}
	}
	return tickets, err
}

func (h *hit) verb(atomic bool) ratelimit.Verb {
	if h.rule.Limit.Algorithm() == ratelimit.FixedWindow && !atomic {
		return ratelimit.VerbCharge // Envoy relies on this for usage that it reports after a response
	}
	return ratelimit.VerbAllow
}
