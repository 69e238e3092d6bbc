package replay

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/accesslog"
)

// listedKeys is how many of the keys hit hardest are reported.
const listedKeys = 10

// Report is the outcome of a replay.
type Report struct {
	Requests int64     `json:"requests"`
	Denied   int64     `json:"denied"`
	From     time.Time `json:"from,omitzero"`
	To       time.Time `json:"to,omitzero"`

	Limits     []Limit     `json:"limits"`
	TopKeys    []Key       `json:"top_keys"`
	BarSeconds int64       `json:"bar_seconds"`
	Chart      []Bar       `json:"chart"`
	Compared   *Comparison `json:"compared,omitzero"`

	Unreadable      int64                   `json:"unreadable"`
	UnreadableLines []*accesslog.Unreadable `json:"unreadable_lines"`
	// Warnings says in what ways the logs cannot show what the policy would have done.
	Warnings []string `json:"warnings"`
}

// Limit is one limit's part of a report.
type Limit struct {
	Name     string `json:"name"`
	Shadow   bool   `json:"shadow,omitzero"`
	Count    int64  `json:"count"`
	Requests int64  `json:"requests"`
	Denied   int64  `json:"denied"`
	// Keys is how many were under the limit's own numbers. If Sampled, it and the counts are estimates.
	Keys    int64 `json:"keys"`
	Sampled bool  `json:"sampled,omitzero"`
	// CountFor99 and CountFor999 are the counts at which 99% and 99.9% of those keys would never have been
	// denied. They are null if there were none, or if no count is enough with the limit's burst.
	CountFor99  *int64 `json:"count_for_99"`
	CountFor999 *int64 `json:"count_for_99_9"`
	TopKeys     []Key  `json:"top_keys"`
}

// Key is how often a key was denied under a limit.
type Key struct {
	Limit  string `json:"limit"`
	Key    string `json:"key"`
	Denied int64  `json:"denied"`
}

// Comparison is how the policy differs from an old one.
type Comparison struct {
	DeniedBefore int64 `json:"denied_before"`
	NewlyDenied  int64 `json:"newly_denied"`
	NewlyAllowed int64 `json:"newly_allowed"`
	// Keys are those most often newly denied.
	Keys []Key `json:"newly_denied_keys"`
}

// logTraits is what has been noticed of the logs.
type logTraits struct {
	first, last                 int64
	decisions, allowed, skipped int64 // of the decision log
	refused                     int64
	refusal                     error
}

func (t *logTraits) note(e *accesslog.Entry) {
	t.first, t.last, t.skipped = cmp.Or(t.first, e.At), e.At, t.skipped+e.Skipped
	if e.OfDecisionLog {
		t.decisions++
	}
	if e.WasAllowed {
		t.allowed++
	}
}

func (t *logTraits) noteRefusal(err error) {
	t.refused, t.refusal = t.refused+1, cmp.Or(t.refusal, err)
}

func (r *run) finish(reader *accesslog.Reader) *Report {
	report := &r.report
	if report.Requests > 0 {
		report.From, report.To = time.UnixMicro(r.log.first).UTC(), time.UnixMicro(r.log.last).UTC()
	}
	report.Chart, report.BarSeconds = r.chart.bars, steps[r.chart.step]
	for _, rule := range r.Policy.Rules {
		l := r.limitReport(r.limits.byName[rule.Limit.Name()])
		if report.Limits = append(report.Limits, l); !l.Shadow {
			report.TopKeys = append(report.TopKeys, l.TopKeys...)
		}
	}
	slices.SortFunc(report.TopKeys, mostDeniedFirst)
	report.TopKeys = report.TopKeys[:min(len(report.TopKeys), listedKeys)]
	if report.Compared != nil {
		report.Compared.Keys = r.hide(r.newly.most(2 * listedKeys))
	}
	for _, u := range reader.Unreadable {
		report.Unreadable += u.Lines
	}
	report.UnreadableLines, report.Warnings = reader.Unreadable, r.warnings(reader)
	return report
}

func (r *run) limitReport(t *tally) Limit {
	var needs []float64
	for _, k := range t.keys {
		needs = append(needs, k.need)
	}
	slices.Sort(needs)
	return Limit{
		Name: t.rule.Limit.Name(), Shadow: t.rule.Shadow, Count: t.rule.Limit.Count(), Requests: t.requests, Denied: t.denied,
		Keys: int64(len(needs)) << t.halvings, Sampled: t.halvings > 0, CountFor99: countFor(needs, 0.99), CountFor999: countFor(needs, 0.999),
		TopKeys: r.hide(t.top.most(listedKeys)),
	}
}

func (r *run) hide(keys []Key) []Key {
	for i, k := range keys {
		keys[i].Key = r.Secrets.HideKey(r.Policy.Rule(k.Limit).Key, k.Key)
	}
	return keys
}

func (r *run) warnings(reader *accesslog.Reader) (warnings []string) {
	warn := func(applies bool, format string, args ...any) {
		if applies && r.report.Requests > 0 {
			warnings = append(warnings, fmt.Sprintf(format, args...))
		}
	}
	for _, name := range r.Policy.Reads {
		warn(!r.seen[name], "no line has the attribute %q: a match on it never holds, and a key of it is one quota for all", name)
		warn(r.hidden.unmatchable[name], "the log has %q as a hash, which no wildcard or range can match, so the denials may be wrong", name)
	}
	for _, rule := range r.Policy.Rules {
		name := rule.Limit.Name()
		warn(rule.Limit.Algorithm() == ratelimit.Concurrency, "%q is left out, because a log does not say which requests overlapped", name)
		warn(rule.Cost != "" && r.log.decisions < r.report.Requests, "%q is charged 1 for each line that has no %s", name, rule.Cost)
	}
	warn(reader.UntrustedProxy != "", "%s looks like a proxy, and its clients were counted as one; give it in --trusted-proxies", reader.UntrustedProxy)
	warn(reader.Late > 0, "%d lines were too far out of order, and were played later than their time", reader.Late)
	warn(r.log.refused > 0, "%d requests would have been refused as bad, such as for: %v", r.log.refused, r.log.refusal)
	warn(r.engine.severalQueues > 0, "%d requests were under several leaky buckets, and were denied where the service might have held them", r.engine.severalQueues)
	warn(r.log.decisions > 0 && r.log.allowed == 0, "the decision log has no allowed request; write it with --decision-log-all to replay it")
	warn(r.log.skipped > 0, "the decision log left out %d requests; raise --decision-log-rate", r.log.skipped)
	return warnings
}
