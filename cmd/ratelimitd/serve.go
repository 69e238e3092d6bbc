package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/admin"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/api"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/envoy"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/policy"
	"github.com/ratelimit/ratelimit/internal/rarely"
	"github.com/ratelimit/ratelimit/local"
	"github.com/ratelimit/ratelimit/promlimit"
)

const (
	builtInPolicy = "limits:\n  - {name: demo, key: [user], count: 5, period: 1m}\n"
	emptyPolicy   = "limits: []\n"

	readTimeout = 10 * time.Second
	// drainTimeout outlasts a request held in a queue.
	drainTimeout = api.MaxHold + 5*time.Second
	// grpcDrainTimeout is short because calls are, and a health watch never ends.
	grpcDrainTimeout = 2 * time.Second
	heapFloor        = 32 << 20
	// inMemoryGCPercent keeps the process under 300 MB when it holds a million keys.
	inMemoryGCPercent = 40
	maxHeaderBytes    = 64 << 10
)

// service is the running parts. They stop together.
type service struct {
	*errgroup.Group
	ctx context.Context
	log *slog.Logger
}

func (c *serveCmd) Run() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	s := &service{log: c.logger()}
	s.Group, s.ctx = errgroup.WithContext(ctx)

	// Until it holds many keys, the heap is so small that the collector would run dozens of times a second.
	defer runtime.KeepAlive(make([]byte, heapFloor))

	parts := admin.Options{Token: c.AdminToken, Log: s.log}
	var store ratelimit.Store = local.New(nil)
	if c.Redis != "" {
		client, err := newRedisClient(c.Redis)
		if err != nil {
			return err
		}
		defer client.Close()
		parts.Fallback = c.sharedStore(client, s.log)
		store = parts.Fallback
		s.log.Info("limits are shared through Redis", "fallback", c.Fallback)
	} else {
		s.log.Warn("no --redis was given, so limits are kept in this process and not shared")
		if os.Getenv("GOGC") == "" {
			debug.SetGCPercent(inMemoryGCPercent)
		}
	}
	defer store.Close()
	parts.Metrics, parts.Figures = promlimit.New(store), admin.NewFigures()
	parts.Limiter = ratelimit.New(parts.Metrics, parts.Figures, failureLog{rarely.New(s.log, time.Minute)})

	if err = c.start(s, parts); err != nil {
		stop()
	}
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	return errors.Join(err, s.Wait())
}

func (c *serveCmd) start(s *service, parts admin.Options) (err error) {
	if parts.Policy, err = watch(s, "policy", c.readPolicy, policy.Parse); err != nil {
		return err
	}
	ready := c.readiness(parts.Fallback)
	mux := api.New(api.Options{Limiter: parts.Limiter, Ready: ready, Policy: parts.Policy.Rules, Token: c.Token, TrustedProxies: c.trustedProxies(), Log: s.log})
	if c.EnvoyConfig != "" {
		if parts.Envoy, err = watch(s, "envoy", func() ([]config.File, error) { return config.Read(c.EnvoyConfig) }, envoy.Parse); err != nil {
			return err
		}
		rls := &envoy.Service{Limiter: parts.Limiter, Config: parts.Envoy.Rules, Ready: ready}
		rls.Mount(mux, c.Token)
		if err := c.serveGRPC(s, rls); err != nil {
			return err
		}
	}
	if _, err := s.serveHTTP("admin-listen", c.AdminListen, nil, admin.New(parts)); err != nil {
		return err
	}
	tlsConfig, err := loadTLS(c.TLSCert, c.TLSKey, "")
	if err != nil {
		return err
	}
	url, err := s.serveHTTP("listen", c.Listen, tlsConfig, mux)
	if err == nil && c.Policy == "" && c.EnvoyConfig == "" {
		fmt.Printf("No --policy was given, so each user gets 5 requests a minute. Try:\n\n  curl -i %s/v1/allow -d '{\"attributes\":{\"user\":\"alice\"}}'\n\n", url)
	}
	return err
}

func (c *serveCmd) readPolicy() ([]config.File, error) {
	switch {
	case c.Policy != "":
		return config.Read(c.Policy)
	case c.EnvoyConfig != "":
		return []config.File{{Name: "(none)", Text: emptyPolicy}}, nil
	}
	return []config.File{{Name: "(built in)", Text: builtInPolicy}}, nil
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

// serveHTTP listens on the address of a flag until the service stops, then drains. It returns the URL.
func (s *service) serveHTTP(flag, addr string, tlsConfig *tls.Config, handler http.Handler) (string, error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return "", fmt.Errorf("--%s: %w", flag, err)
	}
	url := "http://" + listener.Addr().String()
	if tlsConfig != nil {
		listener, url = tls.NewListener(listener, tlsConfig), "https://"+listener.Addr().String()
	}
	server := &http.Server{
		Handler: handler, ReadTimeout: readTimeout, WriteTimeout: drainTimeout, IdleTimeout: 5 * time.Minute,
		MaxHeaderBytes: maxHeaderBytes, ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
	}
	s.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	s.Go(func() error {
		<-s.ctx.Done()
		ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
		defer cancel()
		return server.Shutdown(ctx)
	})
	s.log.Info("serving", flag, url)
	return url, nil
}

func (c *serveCmd) serveGRPC(s *service, rls *envoy.Service) error {
	tlsConfig, err := loadTLS(c.GRPCTLSCert, c.GRPCTLSKey, c.GRPCClientCA)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", c.GRPCListen)
	if err != nil {
		return fmt.Errorf("--grpc-listen: %w", err)
	}
	server := rls.NewGRPCServer(s.ctx, envoy.GRPCOptions{TLS: tlsConfig, Token: c.Token, MaxConnectionAge: c.GRPCMaxConnectionAge})
	s.Go(func() error {
		if err := server.Serve(listener); s.ctx.Err() == nil {
			return err
		}
		return nil
	})
	s.Go(func() error {
		<-s.ctx.Done()
		defer time.AfterFunc(grpcDrainTimeout, server.Stop).Stop()
		server.GracefulStop()
		return nil
	})
	s.log.Info("serving", "grpc-listen", listener.Addr().String())
	return nil
}
