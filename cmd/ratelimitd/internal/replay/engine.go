package replay

import (
	"context"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/api"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/policy"
	"github.com/ratelimit/ratelimit/local"
)

// engine is a limiter in memory, whose clock is the log's.
type engine struct {
	policy  *policy.Policy
	limiter *ratelimit.Limiter
	now     int64
	ticket  ratelimit.Ticket

	// severalQueues counts the requests that could not be held in leaky buckets, because that takes real time.
	severalQueues int64
}

func newEngine(p *policy.Policy) *engine {
	e := &engine{policy: p}
	e.limiter = ratelimit.New(local.New(&local.Options{Now: func() time.Time { return time.UnixMicro(e.now) }}))
	return e
}

func isForSlots(c ratelimit.Claim) bool { return c.Limit().Algorithm() == ratelimit.Concurrency }

// decide answers as forward auth would. The ticket lasts until the next call.
func (e *engine) decide(at int64, a policy.Attributes, costs policy.Costs) (*ratelimit.Ticket, error) {
	request, err := e.policy.Request(a, costs, nil)
	if err != nil {
		return nil, err
	}
	request.Claims, request.Shadow = slices.DeleteFunc(request.Claims, isForSlots), slices.DeleteFunc(request.Shadow, isForSlots)
	if queues := api.CountQueues(request.Claims); queues > 1 {
		e.severalQueues++
	} else if queues+api.CountQueues(request.Shadow) > 0 {
		request.MaxQueue = api.MaxHold
	}
	e.now = at
	return &e.ticket, e.limiter.AdmitInto(context.Background(), &e.ticket, request)
}
