// Package rarely logs trouble that can recur with every request.
package rarely

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/local"
)

const maxTopics = 1000

// Logger writes each topic at most once in some period.
type Logger struct {
	log   *slog.Logger
	limit *ratelimit.Limit
	lim   *ratelimit.Limiter
}

// New returns a Logger that writes to log or, if that is nil, to the default logger.
func New(log *slog.Logger, period time.Duration) *Logger {
	limit := ratelimit.MustLimit(ratelimit.Spec{Name: "log", Count: 1, Period: period})
	return &Logger{log, limit, ratelimit.New(local.New(&local.Options{MaxKeys: maxTopics}))}
}

// Warn logs a message, unless its topic has been logged lately.
func (l *Logger) Warn(topic, message string, args ...any) {
	if d, _ := l.lim.Allow(context.Background(), l.limit.For(topic)); d.Allowed {
		cmp.Or(l.log, slog.Default()).Warn(message, args...)
	}
}

// Hourly is for what may be a slip in a caller or a policy.
var Hourly = New(nil, time.Hour)

// NoKey logs that requests lack what they are keyed by, which is usually a slip in its name.
func NoKey(missing string) {
	Hourly.Warn(missing, "ratelimit: requests without a key share one quota", "missing", missing)
}

// StoreFailed logs why a request got no decision.
func (l *Logger) StoreFailed(err error) {
	l.Warn("store", "ratelimit: a request was refused because its limits could not be checked", "cause", err)
}
