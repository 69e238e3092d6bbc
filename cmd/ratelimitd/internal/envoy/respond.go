package envoy

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/headers"
)

// respond words the answer. A request is over if any ordinary descriptor is, or all those in quota mode are.
func respond(hits []hit, withHeaders bool) *rlsv3.RateLimitResponse {
	resp := &rlsv3.RateLimitResponse{OverallCode: rlsv3.RateLimitResponse_OK, Statuses: make([]*rlsv3.RateLimitResponse_DescriptorStatus, len(hits))}
	var metadata map[string]any
	quotaLeft := slices.ContainsFunc(hits, func(h hit) bool { return h.counts() && h.rule.quota && !h.over() })
	var binding []ratelimit.Decision
	for i := range hits {
		h := &hits[i]
		resp.Statuses[i] = h.status()
		denies := h.over() && (!h.rule.quota || !quotaLeft)
		if denies {
			resp.OverallCode = rlsv3.RateLimitResponse_OVER_LIMIT
		}
		if h.counts() && !h.over() {
			metadata = merge(metadata, h.rule.metadata)
		}
		if withHeaders && (denies || h.decision.Allowed && !h.rule.Shadow) {
			binding = append(binding, h.decision)
		}
	}
	if len(metadata) > 0 {
		resp.DynamicMetadata, _ = structpb.NewStruct(map[string]any{"metadata": metadata}) // checked when it was parsed
	}
	if len(binding) > 0 {
		h := http.Header{}
		headers.Set(h, new(ratelimit.Strictest(binding)))
		for _, name := range slices.Sorted(maps.Keys(h)) {
			resp.ResponseHeadersToAdd = append(resp.ResponseHeadersToAdd, &corev3.HeaderValue{Key: strings.ToLower(name), Value: h[name][0]})
		}
	}
	return resp
}

func (h *hit) status() *rlsv3.RateLimitResponse_DescriptorStatus {
	s := &rlsv3.RateLimitResponse_DescriptorStatus{Code: rlsv3.RateLimitResponse_OK}
	if !h.counts() {
		if h.rule != nil {
			s.LimitRemaining = math.MaxUint32
		}
		return s
	}
	if h.over() {
		s.Code = rlsv3.RateLimitResponse_OVER_LIMIT
	}
	d := &h.decision
	reset := cmp.Or(d.RetryAfter, d.ResetAfter)
	if reset == 0 && d.Limit.Algorithm() == ratelimit.FixedWindow { // an unused window ends too
		at := cmp.Or(d.Receipt.At, time.Now().UnixMicro())
		reset = time.Duration(algo.Of(d.Limit).StepEnd(d.Limit, at)-at) * time.Microsecond
	}
	s.CurrentLimit, s.LimitRemaining = h.rule.wire, saturate(d.Remaining)
	s.DurationUntilReset = &durationpb.Duration{Seconds: headers.Seconds(reset)}
	return s
}

// describe gives the figures of the last descriptor that is over, or else of the first with the least left.
func (n *HeaderNames) describe(statuses []*rlsv3.RateLimitResponse_DescriptorStatus) []*corev3.HeaderValue {
	var nearest *rlsv3.RateLimitResponse_DescriptorStatus
	for _, s := range statuses {
		hasLess := nearest == nil || s.GetLimitRemaining() < nearest.GetLimitRemaining()
		if s.GetCurrentLimit() != nil && (hasLess || s.GetCode() == rlsv3.RateLimitResponse_OVER_LIMIT) {
			nearest = s
		}
	}
	if nearest == nil {
		return nil
	}
	return []*corev3.HeaderValue{
		{Key: n.Limit, Value: fmt.Sprint(nearest.GetCurrentLimit().GetRequestsPerUnit())},
		{Key: n.Remaining, Value: fmt.Sprint(nearest.GetLimitRemaining())},
		{Key: n.Reset, Value: fmt.Sprint(nearest.GetDurationUntilReset().GetSeconds())},
	}
}

// merge returns first with what only second has added, at any depth. It changes neither.
func merge(first, second map[string]any) map[string]any {
	if len(second) == 0 {
		return first
	}
	merged := maps.Clone(second)
	for name, value := range first {
		inner, isMap := value.(map[string]any)
		if other, ok := second[name].(map[string]any); ok && isMap {
			value = merge(inner, other)
		}
		merged[name] = value
	}
	return merged
}
