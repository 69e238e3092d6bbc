package api

import (
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/headers"
)

type answer struct {
	Code    int    `json:"code,omitzero"`
	Message string `json:"message,omitzero"`
	Allowed bool   `json:"allowed"`
	Never   bool   `json:"never,omitzero"`
	Granted *int64 `json:"granted,omitzero"`
	Repeat  bool   `json:"repeat,omitzero"`
	// Remaining is null if no limit is enforced.
	Remaining  *int64    `json:"remaining"`
	RetryAfter int64     `json:"retry_after_ms"`
	ResetAfter int64     `json:"reset_after_ms"`
	BannedFor  int64     `json:"banned_for_ms,omitzero"`
	Delay      int64     `json:"delay_ms"`
	Degraded   bool      `json:"degraded"`
	Limits     []Figures `json:"limits"`
	Receipt    string    `json:"receipt,omitzero"`
}

// Figures is one limit's part of an answer.
type Figures struct {
	Name       string `json:"name"`
	Allowed    bool   `json:"allowed"`
	Shadow     bool   `json:"shadow,omitzero"`
	Count      int64  `json:"count"`
	Period     int64  `json:"period_ms"`
	Calendar   string `json:"calendar,omitzero"`
	Used       int64  `json:"used"`
	Remaining  int64  `json:"remaining"`
	RetryAfter int64  `json:"retry_after_ms"`
	ResetAfter int64  `json:"reset_after_ms"`
	BannedFor  int64  `json:"banned_for_ms,omitzero"`
	// ResetsAt is when a calendar period ends, in its own zone, even if nothing has been used in it.
	ResetsAt time.Time `json:"resets_at,omitzero"`
}

// FiguresOf describes one claim's decision.
func FiguresOf(d *ratelimit.Decision, shadow bool) Figures {
	l := d.Limit
	f := Figures{
		Name: l.Name(), Allowed: d.Allowed, Shadow: shadow, Count: l.Count(), Period: millis(l.Period()),
		Used: d.Used, Remaining: d.Remaining, RetryAfter: millis(d.RetryAfter), ResetAfter: millis(d.ResetAfter),
		BannedFor: millis(d.BannedFor), Calendar: CalendarOf(l),
	}
	if at := time.UnixMicro(d.Receipt.At); f.Calendar != "" && d.Receipt.At != 0 {
		start, end := l.Window(at)
		if f.Period, f.ResetsAt = millis(end.Sub(start)), end; d.Used > 0 && d.BannedFor == 0 { // the key may have begun it in another zone
			f.ResetsAt = at.Add(d.ResetAfter).Round(time.Minute).In(end.Location())
		}
	}
	return f
}

// CalendarOf returns the name of l's calendar period, or "".
func CalendarOf(l *ratelimit.Limit) string {
	if l.Calendar() == 0 {
		return ""
	}
	return l.Calendar().String()
}

func millis(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }

func newAnswer(outcome *ratelimit.Decision, t *ratelimit.Ticket) *answer {
	a := &answer{
		Allowed: outcome.Allowed, Never: outcome.Never, Degraded: outcome.Degraded,
		RetryAfter: millis(outcome.RetryAfter), ResetAfter: millis(outcome.ResetAfter), Delay: millis(outcome.Delay), BannedFor: millis(outcome.BannedFor),
	}
	if outcome.Limit != nil {
		a.Remaining = new(outcome.Remaining)
	}
	if !outcome.Allowed {
		a.Code, a.Message = http.StatusTooManyRequests, headers.Denied
	}
	for i := range t.Decisions {
		a.Limits = append(a.Limits, FiguresOf(&t.Decisions[i], false))
	}
	for i := range t.Shadow {
		if t.Shadow[i].Limit != nil {
			a.Limits = append(a.Limits, FiguresOf(&t.Shadow[i], true))
		}
	}
	return a
}
