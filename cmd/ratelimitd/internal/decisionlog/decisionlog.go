// Package decisionlog writes who was denied, a line of JSON for each request.
package decisionlog

import (
	"bufio"
	"context"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/policy"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/secrets"
	"github.com/ratelimit/ratelimit/local"
)

// backlog is how many records may wait for a slow disk.
const backlog = 4096

// The outcomes of a request.
const (
	Allowed      = "allowed"
	Denied       = "denied"
	ShadowDenied = "shadow_denied"
	Unavailable  = "unavailable"
)

// Record is one line of the log.
type Record struct {
	Time    time.Time `json:"time"`
	Outcome string    `json:"outcome"`
	// Attributes is left out for Envoy's requests, which have none.
	Attributes map[string]string `json:"attributes,omitzero"`
	Cost       int64             `json:"cost"`
	Costs      map[string]int64  `json:"costs,omitempty"`
	Limits     []Limit           `json:"limits"`
	Degraded   bool              `json:"degraded,omitzero"`
	// Skipped is how many records were left out before this one, to keep within the rate.
	Skipped int64 `json:"skipped,omitzero"`
}

// Limit is one limit's part of a record.
type Limit struct {
	Name       string `json:"name"`
	Key        string `json:"key"`
	Allowed    bool   `json:"allowed"`
	Shadow     bool   `json:"shadow,omitzero"`
	Count      int64  `json:"count"`
	Used       int64  `json:"used"`
	RetryAfter int64  `json:"retry_after_ms,omitzero"`
	BannedFor  int64  `json:"banned_for_ms,omitzero"`
}

// Options configures a [Log].
type Options struct {
	// All logs allowed requests too.
	All bool
	// PerSecond is the most records in a second.
	PerSecond int64
	Secrets   secrets.Names
}

// Log is an observer. It never makes a request wait for the writer.
type Log struct {
	Options
	pace    *ratelimit.Limiter
	turn    ratelimit.Claim
	records chan *Record
	skipped atomic.Int64
}

// New returns a log, whose records wait for [Log.Drain].
func New(opts Options) *Log {
	rate := ratelimit.MustLimit(ratelimit.Spec{Name: "log", Count: opts.PerSecond, Period: time.Second})
	return &Log{Options: opts, pace: ratelimit.New(local.New(&local.Options{MaxKeys: 1})), turn: rate.For(""), records: make(chan *Record, backlog)}
}

// Observe implements [ratelimit.Observer].
func (l *Log) Observe(ctx context.Context, t *ratelimit.Ticket, err error) {
	outcome := outcomeOf(t)
	if err != nil || t.Request.Verb == ratelimit.VerbPeek || outcome == Allowed && !l.All {
		return
	}
	if d, _ := l.pace.Allow(context.Background(), l.turn); d.Allowed {
		select {
		case l.records <- l.newRecord(t, policy.AskedIn(ctx), outcome):
			return
		default:
		}
	}
	l.skipped.Add(1)
}

func outcomeOf(t *ratelimit.Ticket) string {
	switch {
	case t.Unavailable:
		return Unavailable
	case !t.Allowed:
		return Denied
	case slices.ContainsFunc(t.Shadow, func(d ratelimit.Decision) bool { return d.Limit != nil && !d.Allowed && !d.Unavailable }):
		return ShadowDenied
	}
	return Allowed
}

// Usual are the attributes that are logged even if the policy does not read them, so that another can be replayed.
var Usual = []string{"ip", "method", "host", "path"}

func (l *Log) newRecord(t *ratelimit.Ticket, asked *policy.Asked, outcome string) *Record {
	r := &Record{Time: time.Now().UTC(), Outcome: outcome, Degraded: t.Degraded}
	decisions := slices.Concat(t.Decisions, t.Shadow)
	for i, c := range slices.Concat(t.Request.Claims, t.Request.Shadow) {
		d, name := &decisions[i], c.Limit().Name()
		r.Cost = max(r.Cost, c.Cost())
		r.Limits = append(r.Limits, Limit{
			Name: name, Key: l.Secrets.HideKey(asked.KeyNames(name), asked.WholeKey(c)), Allowed: d.Allowed, Shadow: i >= len(t.Decisions),
			Count: c.Limit().Count(), Used: d.Used, RetryAfter: d.RetryAfter.Milliseconds(), BannedFor: d.BannedFor.Milliseconds(),
		})
	}
	if asked == nil {
		return r
	}
	r.Attributes, r.Cost, r.Costs = map[string]string{}, asked.Costs.Rest, asked.Costs.Named
	for _, name := range slices.Concat(Usual, asked.Policy.Reads) {
		if value, ok := asked.Attributes[name]; ok {
			r.Attributes[name] = l.Secrets.Hide(name, value)
		}
	}
	return r
}

// Drain writes records as they come, until a write fails, or ctx has ended and none is waiting.
func (l *Log) Drain(ctx context.Context, w io.Writer) error {
	out := bufio.NewWriter(w)
	for {
		var r *Record
		select {
		case r = <-l.records:
		case <-ctx.Done():
			if len(l.records) == 0 {
				return out.Flush()
			}
			r = <-l.records
		}
		r.Skipped = l.skipped.Swap(0)
		line, _ := json.Marshal(r, jsontext.AllowInvalidUTF8(true), json.Deterministic(true)) // cannot fail
		var err error
		if len(line) >= out.Available() { // so that lines stay whole, beside another writer's
			err = out.Flush()
		}
		if _, _ = out.Write(append(line, '\n')); err == nil && len(l.records) == 0 {
			err = out.Flush()
		}
		if err != nil {
			return err
		}
	}
}
