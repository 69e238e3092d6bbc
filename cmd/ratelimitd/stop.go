package main

import (
	"context"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/api"
	"github.com/ratelimit/ratelimit/fallback"
)

// After SIGTERM, requests and any wait for Redis end within api.MaxHold and answerTime. The fallback then has 2 s to pay what it
// owes, and the reporters have flushTime. That is within the 30 s that Kubernetes gives.
const (
	answerTime = time.Second
	flushTime  = time.Second

	firstRequestTime = 250 * time.Millisecond
	maxShutdownDelay = 20 * time.Second
)

// awaitSignal returns when the listeners should close. After SIGTERM that is once load balancers have had time to notice.
func (s *service) awaitSignal(signals chan os.Signal, delay time.Duration) {
	var got os.Signal
	select {
	case got = <-signals:
	case <-s.ctx.Done():
	}
	signal.Stop(signals) // a second one ends the process at once
	if got != syscall.SIGTERM {
		s.holdsEnd.Store(new(time.Now()))
		return
	}
	s.holdsEnd.Store(new(time.Now().Add(api.MaxHold)))
	s.log.Info("stopping: not ready, but still serving", "for", delay)
	select {
	case <-time.After(delay):
	case <-s.ctx.Done():
	}
}

func (s *service) isStopping() bool { return s.holdsEnd.Load() != nil }

// longestHold is how long a request that comes now may be held in a queue.
func (s *service) longestHold() time.Duration {
	if end := s.holdsEnd.Load(); end != nil {
		return max(time.Until(*end), 0)
	}
	return api.MaxHold
}

// seeingOff asks each client to reconnect once the service is stopping. Closing an idle connection could cross with its next request.
func (s *service) seeingOff(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.isStopping() {
			w.Header().Set("Connection", "close")
		}
		next.ServeHTTP(w, r)
	})
}

// drain lets the requests under way finish, and ends any that take too long.
func (s *service) drain(server *http.Server, listener net.Listener) error {
	_ = listener.Close() // Shutdown would, but it also drops a request that comes on a connection just accepted
	time.Sleep(firstRequestTime)
	ctx, cancel := context.WithTimeout(context.Background(), s.longestHold()+answerTime)
	defer cancel()
	if server.Shutdown(ctx) == nil {
		return nil
	}
	s.log.Warn("requests that were still under way have been cut off")
	return server.Close()
}

// awaitPayment spends the time that is left on telling Redis what the fallback granted. shared may be nil.
func (s *service) awaitPayment(shared *fallback.Store) {
	if shared == nil {
		return
	}
	if status := shared.Status(); status.Degraded && status.Owes {
		s.log.Warn("stopping: Redis has not been told of some usage", "waiting", s.longestHold().Round(time.Second))
	}
	for shared.Status().Owes && s.longestHold() > 0 {
		time.Sleep(50 * time.Millisecond)
	}
}

// report runs something that writes figures, logs or spans until its context ends, and then writes its last.
// That is only once the listeners have drained.
func (s *service) report(run func(context.Context)) {
	s.reporters.Go(func() { run(s.reporting) })
}

// flush gives the reporters a moment to finish.
func (s *service) flush() {
	s.endReporting()
	done := make(chan struct{})
	go func() {
		s.reporters.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(flushTime):
	}
}
