package envoy_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/envoy"
	"github.com/ratelimit/ratelimit/local"
)

const sample = `domain: shop
descriptors:
  - key: user
    rate_limit: {unit: MINUTE, requests_per_unit: 2, name: users}
  - {key: user, value: admin, rate_limit: {unlimited: true}}
  - {key: user, value: monitor}
  - {key: user, value: banned, rate_limit: {unit: second, requests_per_unit: 0}}
  - {key: file, value: "img/*.png", share_threshold: true, rate_limit: {unit: hour, requests_per_unit: 3}}
  - {key: file, value: "img/*", rate_limit: {unit: hour, requests_per_unit: 5}}
  - key: plan
    value: pro
    descriptors:
      - key: user
        detailed_metric: true
        rate_limit: {unit: day, requests_per_unit: 9, replaces: [{name: users}]}
  - {key: trial, shadow_mode: true, rate_limit: {unit: minute, requests_per_unit: 1}}
  - {key: model, value: a, quota_mode: true, metadata: {route: {First: a}, by: a}, rate_limit: {unit: day, requests_per_unit: 1}}
  - {key: model, value: b, quota_mode: true, metadata: {route: {second: b}, by: b}, rate_limit: {unit: day, requests_per_unit: 2}}
  - {key: burst, rate_limit: {algorithm: token_bucket, period: 90s, requests_per_unit: 9, burst: 2}}
  - {key: bytes, rate_limit: {unit: year, requests_per_unit: 900000000000}}
`

type (
	descriptor = commonv3.RateLimitDescriptor
	override   = commonv3.RateLimitDescriptor_RateLimitOverride
)

// service counts its round trips, on a clock that stands 10 s into a day.
type service struct {
	*testing.T
	ratelimit.Store
	rls   *envoy.Service
	trips int
	last  *rlsv3.RateLimitResponse
}

func (s *service) Do(ctx context.Context, ops []ratelimit.Op) {
	s.trips++
	s.Store.Do(ctx, ops)
}

func parse(text string) (*envoy.Config, error) {
	return envoy.Settings{}.Parse([]config.File{{Name: "e.yaml", Text: text}})
}

func newService(t *testing.T, text string) *service {
	c, err := parse(text)
	require.NoError(t, err)
	s := &service{T: t, Store: local.New(&local.Options{Now: func() time.Time { return time.Unix(1_814_400_010, 0) }})}
	s.rls = &envoy.Service{Limiter: ratelimit.New(s), Config: func() *envoy.Config { return c }}
	return s
}

// of makes a descriptor from "key=value,key=value".
func of(text string) *descriptor {
	d := new(descriptor)
	for field := range strings.SplitSeq(text, ",") {
		key, value, _ := strings.Cut(field, "=")
		d.Entries = append(d.Entries, &commonv3.RateLimitDescriptor_Entry{Key: key, Value: value})
	}
	return d
}

func hits(text string, n uint64, negative bool) *descriptor {
	d := of(text)
	d.HitsAddend, d.IsNegativeHits = wrapperspb.UInt64(n), negative
	return d
}

// expect checks an answer, written as "OVERALL: CODE remaining/limit, ...".
func (s *service) expect(want string, descriptors ...*descriptor) {
	s.Helper()
	var err error
	s.last, err = s.rls.ShouldRateLimit(s.Context(), &rlsv3.RateLimitRequest{Domain: "shop", Descriptors: descriptors})
	require.NoError(s, err)
	var got []string
	for _, st := range s.last.GetStatuses() {
		got = append(got, fmt.Sprintf("%v %d/%d", st.GetCode(), st.GetLimitRemaining(), st.GetCurrentLimit().GetRequestsPerUnit()))
	}
	assert.Equal(s, want, strings.ReplaceAll(fmt.Sprint(s.last.GetOverallCode(), ": ", strings.Join(got, ", ")), "_LIMIT", ""))
}

func TestMatching(t *testing.T) {
	s := newService(t, sample)
	s.expect("OK: OK 1/2, OK 1/2, OK 4294967295/0, OK 0/0", of("user=a"), of("user=b"), of("user=admin"), of("user=monitor"))
	assert.EqualValues(t, 50, s.last.GetStatuses()[0].GetDurationUntilReset().GetSeconds())
	assert.Equal(t, 1, s.trips)
	s.expect("OK: OK 0/0, OK 0/0, OK 0/0, OK 0/0", of("user=a,more=b"), of("plan=pro"), of("other=x"), new(descriptor))
	s.expect("OK: OK 2/3, OK 1/3, OK 4/5, OK 4/5", of("file=img/a/b.png"), of("file=img/c.png"), of("file=img/a.gif"), of("file=img/b.gif"))
	s.expect("OK: OK 0/0, OK 8/9", of("user=a"), of("plan=pro,user=a"))
	s.expect("OK: OK 0/2", of("user=a"))
	s.expect("OVER: OVER 0/0", of("user=banned"))
	s.expect("OK: OK 0/1, OK 0/1", of("trial=x"), of("trial=x"))
	s.expect("OK: OK 4294967295/4294967295", of("bytes=x"))
}

func TestHits(t *testing.T) {
	s := newService(t, sample)
	s.expect("OK: OK 0/2", hits("user=a", 2, false))
	s.expect("OVER: OK 0/2, OVER 0/0", hits("user=a", 0, false), hits("user=banned", 0, false))
	s.expect("OVER: OVER 0/2, OK 1/2", hits("user=a", 3, false), of("user=b"))
	s.expect("OVER: OVER 0/2", hits("user=a", 0, false))
	s.expect("OK: OK 1/2, OK 2/2", hits("user=a", 4, true), hits("user=b", math.MaxUint64, true))
	s.expect("OVER: OVER 0/2", hits("user=b", math.MaxUint64, false))
}

func TestOverrides(t *testing.T) {
	s, d := newService(t, sample), of("anything=x")
	d.Limit = &override{RequestsPerUnit: 7, Unit: typev3.RateLimitUnit_SECOND, UnitMultiplier: wrapperspb.UInt32(30)}
	s.expect("OK: OK 6/7", d)
	assert.EqualValues(t, 20, s.last.GetStatuses()[0].GetDurationUntilReset().GetSeconds())
}

func TestQuotaModeDeniesOnlyWhenAllAreSpent(t *testing.T) {
	s := newService(t, sample)
	s.expect("OK: OK 0/1, OK 1/2", of("model=a"), of("model=b"))
	assert.Equal(t, map[string]any{"metadata": map[string]any{"by": "a", "route": map[string]any{"First": "a", "second": "b"}}}, s.last.GetDynamicMetadata().AsMap())
	s.expect("OK: OVER 0/1, OK 0/2", of("model=a"), of("model=b"))
	assert.Equal(t, map[string]any{"metadata": map[string]any{"by": "b", "route": map[string]any{"second": "b"}}}, s.last.GetDynamicMetadata().AsMap())
	s.expect("OVER: OVER 0/1, OVER 0/2, OK 0/0", of("model=a"), of("model=b"), of("other=x"))
}

func TestOtherAlgorithmsAtomicDomainsAndHeaders(t *testing.T) {
	s := newService(t, sample+"atomic: true\nresponse_headers: true\n")
	s.expect("OK: OK 0/9", hits("burst=x", 2, false))
	assert.EqualValues(t, 90, s.last.GetStatuses()[0].GetCurrentLimit().GetUnitMultiplier().GetValue())
	for range 3 {
		s.expect("OVER: OK 2/2, OVER 0/9, OK 1/2", of("user=a"), of("burst=x"), of("model=b"))
	}
	sent := map[string]string{}
	for _, h := range s.last.GetResponseHeadersToAdd() {
		sent[h.GetKey()] = h.GetValue()
	}
	assert.Equal(t, "10", sent["retry-after"])
	assert.Equal(t, `"envoy/shop.burst";r=0;t=10`, sent["ratelimit"])
}

func TestBadRequests(t *testing.T) {
	s := newService(t, sample+"atomic: true\n")
	overridden := func(o *override) []*descriptor { return []*descriptor{of("user=a"), {Limit: o}} }
	for _, req := range []*rlsv3.RateLimitRequest{
		{Descriptors: []*descriptor{of("user=a")}},
		{Domain: "shop"},
		{Domain: "shop", Descriptors: slices.Repeat([]*descriptor{of("user=a")}, 5000)},
		{Domain: "shop", Descriptors: slices.Repeat([]*descriptor{of("user=a")}, 65)},
		{Domain: "shop", Descriptors: overridden(&override{})},
		{Domain: "shop", Descriptors: overridden(&override{Unit: 99})},
		{Domain: "shop", Descriptors: overridden(&override{Unit: typev3.RateLimitUnit_YEAR, UnitMultiplier: wrapperspb.UInt32(math.MaxUint32)})},
	} {
		_, err := s.rls.ShouldRateLimit(t.Context(), req)
		assert.Equal(t, codes.InvalidArgument, status.Code(err))
	}
	s.expect("OK: OK 1/2", of("user=a"))
}

func TestMistakesNameFileLineAndField(t *testing.T) {
	for _, c := range [][3]string{
		{"domain: shop", `domain: ""`, "e.yaml:1: domain: is required"},
		{"key: trial", "value: trial", "e.yaml:16: key: is required"},
		{"value: monitor", "value: admin", "e.yaml:6: key: a sibling"},
		{"unit: MINUTE", "unit: minutes", `e.yaml:4: unit: "minutes" is not`},
		{"unit: MINUTE", "unti: minute", "e.yaml:4: unti: unknown field"},
		{"unit: MINUTE", "unit: minute, period: 1m", "e.yaml:4: period: cannot be given with unit"},
		{"unlimited: true", "unlimited: true, unit: day", "e.yaml:5: unit: cannot be given with unlimited"},
		{"name: users}]", `name: ""}]`, "e.yaml:15: name: is required"},
		{"replaces:", "name: users, replaces:", "e.yaml:15: name: a rule cannot replace itself"},
		{"img/*.png", "img.png", "e.yaml:8: share_threshold: needs"},
		{sample, "domain: a\ndescriptors: &d [{key: a, descriptors: *d}]", "nest more than 64 deep"},
	} {
		_, err := parse(strings.Replace(sample, c[0], c[1], 1))
		assert.ErrorContains(t, err, c[2])
	}
	_, err := envoy.Settings{}.Parse([]config.File{{Name: "a", Text: sample}, {Name: "b", Text: sample}})
	assert.ErrorContains(t, err, "b:1: domain: \"shop\" is also in another file")
}

func FuzzParse(f *testing.F) {
	f.Add(sample, "plan=pro,user=a")
	f.Fuzz(func(t *testing.T, text, request string) {
		if _, err := parse(text); err != nil {
			require.Regexp(t, `^e\.yaml:\d+: `, err.Error())
			return
		}
		resp, err := newService(t, text).rls.ShouldRateLimit(t.Context(), &rlsv3.RateLimitRequest{Domain: "shop", Descriptors: []*descriptor{of(request)}})
		require.NoError(t, err)
		require.Len(t, resp.GetStatuses(), 1)
	})
}
