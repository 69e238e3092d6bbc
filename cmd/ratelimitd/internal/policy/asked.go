package policy

import (
	"context"
	"strings"

	"github.com/ratelimit/ratelimit"
)

// Asked is what a request said. It travels in the request's context, so that observers know more than its claims.
// The methods take a nil Asked, as for Envoy's requests.
type Asked struct {
	Policy     *Policy
	Attributes Attributes
	Costs      Costs
}

type askedKey struct{}

// In returns ctx with a.
func (a *Asked) In(ctx context.Context) context.Context { return context.WithValue(ctx, askedKey{}, a) }

// AskedIn returns what ctx carries, or nil.
func AskedIn(ctx context.Context) *Asked {
	a, _ := ctx.Value(askedKey{}).(*Asked)
	return a
}

// Request returns the claims that a makes. live may be nil.
func (a *Asked) Request(live Live) (ratelimit.Request, error) {
	return a.Policy.Request(a.Attributes, a.Costs, live)
}

// KeyNames returns the attributes that make up a limit's key.
func (a *Asked) KeyNames(limit string) []string {
	if a == nil || a.Policy.Rule(limit) == nil {
		return nil
	}
	return a.Policy.Rule(limit).Key
}

// WholeKey returns c's key as it was before a long one was shortened.
func (a *Asked) WholeKey(c ratelimit.Claim) string {
	if a == nil || c.Limit().For(c.Key()).Key() == c.Key() || a.Policy.Rule(c.Limit().Name()) == nil {
		return c.Key()
	}
	return a.Policy.Rule(c.Limit().Name()).KeyOf(a.Attributes)
}

// Read returns a copy of the attributes that the policy reads, or nil if they take more than some bytes.
func (a *Asked) Read(most int) Attributes {
	if a == nil {
		return nil
	}
	read := Attributes{}
	for _, name := range a.Policy.Reads {
		if value, ok := a.Attributes[name]; ok {
			if most -= len(name) + len(value); most < 0 {
				return nil
			}
			read[name] = strings.Clone(value)
		}
	}
	return read
}
