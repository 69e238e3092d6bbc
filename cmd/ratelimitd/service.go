package main

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/config"
)

// service is the running parts. They stop together, as stop.go describes.
type service struct {
	*errgroup.Group
	ctx  context.Context // ends when the listeners should close
	stop context.CancelFunc
	log  *slog.Logger

	holdsEnd atomic.Pointer[time.Time] // nil until the service is stopping

	reporters    sync.WaitGroup
	reporting    context.Context
	endReporting context.CancelFunc
}

func newService(log *slog.Logger, shutdownDelay time.Duration) *service {
	s := &service{log: log}
	s.reporting, s.endReporting = context.WithCancel(context.Background())
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.Group, s.ctx = errgroup.WithContext(s.ctx)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		s.awaitSignal(signals, shutdownDelay)
		s.stop()
	}()
	return s
}

func watch[T any](s *service, kind string, read func() ([]config.File, error), parse func([]config.File) (*T, error)) (*config.Source[T], error) {
	source, err := config.Open(kind, read, parse, s.log)
	if err != nil {
		return nil, err
	}
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	s.Go(func() error {
		source.Watch(s.ctx, hangups)
		return nil
	})
	return source, nil
}
