package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/decisionlog"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/figures"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/tracing"
	"github.com/ratelimit/ratelimit/internal/rarely"
	"github.com/ratelimit/ratelimit/otellimit"
)

// failureLog says why requests are being refused, which a proxy's 503 does not.
type failureLog struct{ *rarely.Logger }

func (l failureLog) Observe(ctx context.Context, t *ratelimit.Ticket, err error) {
	if err == nil && t.Unavailable {
		err = t.Err()
	}
	if err != nil && ctx.Err() == nil {
		l.StoreFailed(err)
	}
}

// startObservers returns what hears of each decision, besides the metrics. tracer may be nil.
func (c *serveCmd) startObservers(s *service, fleet *figures.Fleet, tracer *tracing.Tracer) ([]ratelimit.Observer, error) {
	s.report(fleet.Report)
	observers := []ratelimit.Observer{fleet, failureLog{rarely.New(s.log, time.Minute)}}
	if tracer != nil {
		observers = append(observers, otellimit.New(&otellimit.Options{TracerProvider: tracer.TracerProvider}))
	}
	if c.DecisionLog == "" {
		return observers, nil
	}
	log, err := c.startDecisionLog(s)
	return append(observers, log), err
}

// startTracing returns nil if there is none. Variables meant for other programs must not stop this one from limiting.
func startTracing(s *service) *tracing.Tracer {
	tracer, err := tracing.FromEnv(s.ctx, s.log)
	if err != nil {
		s.log.Error("nothing will be traced", "cause", err)
	} else if tracer != nil {
		s.report(func(running context.Context) {
			<-running.Done()
			_ = tracer.Shutdown(context.Background()) // a failed export has been logged
		})
	}
	return tracer
}

func (c *serveCmd) loggedAttributes() []string {
	if c.DecisionLog == "" {
		return nil
	}
	return decisionlog.Usual
}

func (c *serveCmd) startDecisionLog(s *service) (_ *decisionlog.Log, err error) {
	var out io.Writer = os.Stdout
	if c.DecisionLog != "-" {
		if out, err = openLogFile(s, c.DecisionLog); err != nil {
			return nil, fmt.Errorf("--decision-log: %w", err)
		}
	}
	log := decisionlog.New(decisionlog.Options{All: c.DecisionLogAll, PerSecond: c.DecisionLogRate, Secrets: c.SecretAttributes})
	warnings := rarely.New(s.log, time.Minute)
	s.report(func(running context.Context) {
		for err := log.Drain(running, out); err != nil && running.Err() == nil; err = log.Drain(running, out) {
			warnings.Warn("write", "the decision log cannot be written, so records are being lost", "cause", err)
		}
	})
	return log, nil
}

// logFile is a file that is opened again on SIGHUP, as after a rotation.
type logFile struct{ atomic.Pointer[os.File] }

func (f *logFile) Write(p []byte) (int, error) { return f.Load().Write(p) }

func openLogFile(s *service, path string) (*logFile, error) {
	f := new(logFile)
	reopen := func() error {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
		if err == nil {
			f.Store(file) // the old one is closed when it is collected, so that no write is cut short
		}
		return err
	}
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	go func() {
		for range hangups {
			if err := reopen(); err != nil {
				s.log.Error("the decision log cannot be opened again", "cause", err)
			}
		}
	}()
	return f, reopen()
}
