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
	"github.com/ratelimit/ratelimit/internal/rarely"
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

// startDecisionLog returns the log, and a function that writes its last records.
func (c *serveCmd) startDecisionLog(s *service) (_ *decisionlog.Log, stop func(), err error) {
	var out io.Writer = os.Stdout
	if c.DecisionLog != "-" {
		if out, err = openLogFile(s, c.DecisionLog); err != nil {
			return nil, nil, fmt.Errorf("--decision-log: %w", err)
		}
	}
	log := decisionlog.New(decisionlog.Options{All: c.DecisionLogAll, PerSecond: c.DecisionLogRate, Secrets: c.SecretAttributes})
	running, cancel := context.WithCancel(context.Background())
	done, warnings := make(chan struct{}), rarely.New(s.log, time.Minute)
	go func() {
		defer close(done)
		for err := log.Drain(running, out); err != nil && running.Err() == nil; err = log.Drain(running, out) {
			warnings.Warn("write", "the decision log cannot be written, so records are being lost", "cause", err)
		}
	}()
	return log, func() {
		cancel()
		select {
		case <-done:
		case <-time.After(time.Second):
		}
	}, nil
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
