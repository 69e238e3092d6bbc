// Package replay runs logged requests through a policy, with the real engine on the log's own clock.
package replay

import (
	"errors"
	"io"
	"net/netip"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/accesslog"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/policy"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/secrets"
)

// batchSize is how many entries go from the reader to the engine at a time.
const batchSize = 1024

// Options says what to replay.
type Options struct {
	Policy *policy.Policy
	// Old, if set, is the policy to compare with.
	Old     *policy.Policy
	Logs    []accesslog.Log
	Secrets secrets.Names
	// TrustedProxies are the peers whose X-Forwarded-For names the client.
	TrustedProxies []netip.Prefix
	// Progress, if set, is told now and then how many requests have been replayed.
	Progress func(requests int64)
}

// run is one replay.
type run struct {
	Options
	engine, old *engine
	report      Report
	limits      *tallies
	chart       chart
	newly       topKeys

	hidden     *hiddenValues
	attributes policy.Attributes
	seen       map[string]bool // the attributes that any line had
	log        logTraits
}

// Run replays the logs.
func Run(opts Options) (*Report, error) {
	r := &run{Options: opts, engine: newEngine(opts.Policy), limits: newTallies(opts.Policy), hidden: newHiddenValues(), attributes: policy.Attributes{}, seen: map[string]bool{}}
	r.hidden.learn(opts.Policy)
	reads := opts.Policy.Reads
	if opts.Old != nil {
		r.old, r.report.Compared, reads = newEngine(opts.Old), new(Comparison), slices.Concat(reads, opts.Old.Reads)
		r.hidden.learn(opts.Old)
	}
	reader, err := accesslog.NewReader(opts.Logs, reads, opts.TrustedProxies)
	if err != nil {
		return nil, err
	}

	batches := make(chan []*accesslog.Entry, 4)
	var reading errgroup.Group
	reading.Go(func() error {
		defer close(batches)
		return readBatches(reader, batches)
	})
	for batch := range batches {
		for _, e := range batch {
			r.play(e)
		}
		if opts.Progress != nil {
			opts.Progress(r.report.Requests)
		}
	}
	if err := reading.Wait(); err != nil {
		return nil, err
	}
	return r.finish(reader), nil
}

func readBatches(reader *accesslog.Reader, batches chan<- []*accesslog.Entry) error {
	var batch []*accesslog.Entry
	for {
		e, err := reader.Next()
		if errors.Is(err, io.EOF) {
			batches <- batch
			return nil
		} else if err != nil {
			return err
		}
		if batch = append(batch, e); len(batch) == batchSize {
			batches <- batch
			batch = make([]*accesslog.Entry, 0, batchSize)
		}
	}
}

func (r *run) play(e *accesslog.Entry) {
	clear(r.attributes)
	for _, a := range e.Attributes {
		if e.OfDecisionLog {
			if a.Value = r.hidden.reveal(a.Name, a.Value); a.Name == "path" {
				a.Value = policy.EncodePath(a.Value)
			}
		}
		if r.attributes.Set(a.Name, a.Value); !r.seen[a.Name] {
			r.seen[a.Name] = true
		}
	}
	r.log.note(e)
	costs := policy.Costs{Rest: e.Cost, Named: e.Costs}
	t, err := r.engine.decide(e.At, r.attributes, costs)
	if r.report.Requests++; err != nil {
		r.log.noteRefusal(err)
		return
	}
	if !t.Allowed {
		r.report.Denied++
	}
	r.chart.add(e.At, !t.Allowed)
	r.limits.add(e.At, t, r.attributes)
	if r.old == nil {
		return
	}

	before, err := r.old.decide(e.At, r.attributes, costs)
	switch c := r.report.Compared; {
	case err != nil:
	case !before.Allowed && t.Allowed:
		c.DeniedBefore, c.NewlyAllowed = c.DeniedBefore+1, c.NewlyAllowed+1
	case !before.Allowed:
		c.DeniedBefore++
	case !t.Allowed:
		c.NewlyDenied++
		asked := policy.Asked{Policy: r.Policy, Attributes: r.attributes}
		for i, claim := range t.Request.Claims {
			if !t.Decisions[i].Allowed {
				r.newly.add(claim.Limit().Name(), asked.WholeKey(claim))
			}
		}
	}
}
