package admin

import (
	"cmp"
	"context"
	"time"
	"unicode/utf8"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/api"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/policy"
)

// finding is a subject's usage, and the numbers that apply to it.
type finding struct {
	api.Figures `json:",inline"`
	shownKey    `json:",inline"`
	Capacity    int64  `json:"capacity"`
	Algorithm   string `json:"algorithm"`
	Degraded    bool   `json:"degraded"`
	Unavailable bool   `json:"unavailable,omitzero"`
	Unlimited   bool   `json:"unlimited,omitzero"`
	Everyone    bool   `json:"everyone,omitzero"`

	Why      string         `json:"why,omitzero"`
	Source   string         `json:"source"`
	Override *shownOverride `json:"override,omitzero"`
	// DependsOn is set if only Used is certain, because an attribute that is not known decides the rest.
	DependsOn *policy.Question `json:"depends_on,omitzero"`
	// Assumes is set if such an attribute was taken from the last denied request. It may have changed since.
	Assumes *assumption  `json:"assumes,omitzero"`
	Denied  *shownDenial `json:"denied,omitzero"`
}

type shownKey struct {
	Key      string `json:"key"`
	KeyBytes []byte `json:"key_base64,omitzero"`
}

func showKey(key string) shownKey {
	if utf8.ValidString(key) {
		return shownKey{Key: key}
	}
	return shownKey{key, []byte(key)}
}

// look reads the subjects' usage in one round trip.
func (s *server) look(ctx context.Context, subjects []subject) ([]finding, error) {
	findings, firstOps := make([]finding, len(subjects)), make([]int, len(subjects)+1)
	var ops []ratelimit.Op
	for i := range subjects {
		sub, f := &subjects[i], &findings[i]
		*f = finding{shownKey: showKey(sub.key), Everyone: sub.everyone, Why: sub.why, Source: sub.source, DependsOn: sub.question, Assumes: sub.assumed, Denied: showDenial(sub.denial)}
		limit := sub.limit
		if o, ok := s.Overrides.Get(sub.name(), sub.key); ok {
			limit, f.Source, f.Override = s.Overrides.LimitFor(cmp.Or(limit, sub.base), sub.key), "a live override", new(showOverride(&o))
			if len(sub.variants) == 1 || limit == nil {
				f.DependsOn, f.Assumes = nil, nil
			}
		}
		f.Unlimited = limit == nil
		limits := []*ratelimit.Limit{cmp.Or(limit, sub.base)}
		if isBlock := limits[0].Count() == 0; f.DependsOn != nil || isBlock { // a block keeps no usage of its own
			limits = append(limits, sub.variants...)
		}
		for _, l := range limits {
			ops = append(ops, ratelimit.Op{Verb: ratelimit.VerbPeek, Claims: []ratelimit.Claim{l.For(sub.key)}})
		}
		firstOps[i+1] = len(ops)
	}
	if err := s.Limiter.Do(ctx, ops); err != nil {
		return nil, err
	}
	for i := range findings {
		f, own := &findings[i], ops[firstOps[i]:firstOps[i+1]]
		d := &own[0].Decisions[0]
		f.Figures, f.Capacity, f.Algorithm = api.FiguresOf(d, subjects[i].shadow), d.Limit.Capacity(), d.Limit.Algorithm().String()
		f.Degraded, f.Unavailable, f.Allowed = d.Degraded, d.Unavailable, d.Allowed || f.Unlimited
		for _, op := range own[1:] {
			f.Used = max(f.Used, op.Decisions[0].Used)
		}
		if f.Used == 0 { // with no window begun, its end may depend on a zone that is not known
			f.ResetsAt = time.Time{}
		}
	}
	return findings, nil
}
