package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/admin"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/api"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/envoy"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/figures"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/policy"
	"github.com/ratelimit/ratelimit/internal/rarely"
	"github.com/ratelimit/ratelimit/local"
	"github.com/ratelimit/ratelimit/promlimit"
)

const (
	builtInPolicy = "limits:\n  - {name: demo, key: [user], count: 5, period: 1m}\n"
	emptyPolicy   = "limits: []\n"

	heapFloor = 32 << 20
	// inMemoryGCPercent keeps the process under 300 MB when it holds a million keys.
	inMemoryGCPercent = 40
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
	slog.SetDefault(s.log)
	s.Group, s.ctx = errgroup.WithContext(ctx)

	// Until it holds many keys, the heap is so small that the collector would run dozens of times a second.
	defer runtime.KeepAlive(make([]byte, heapFloor))

	parts := admin.Options{Token: c.AdminToken, Secrets: c.SecretAttributes, Mode: c.Fallback, Log: s.log}
	var store ratelimit.Store = local.New(nil)
	var client redis.UniversalClient
	if c.Redis != "" {
		if client, err = c.newRedisClient(s); err != nil {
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
	parts.Overrides = c.followOverrides(s, client)
	defer parts.Overrides.Close()
	parts.Metrics, parts.Figures = promlimit.New(store), figures.NewFleet(client, c.RedisPrefix)
	go parts.Figures.Report(s.ctx)

	observers := []ratelimit.Observer{parts.Figures, failureLog{rarely.New(s.log, time.Minute)}}
	if c.DecisionLog != "" {
		log, stopLog, err := c.startDecisionLog(s)
		if err != nil {
			return err
		}
		defer stopLog()
		observers = append(observers, log)
	}
	parts.Limiter = ratelimit.New(parts.Metrics, observers...)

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
	mux := api.New(api.Options{Limiter: parts.Limiter, Overrides: parts.Overrides, Ready: ready, Policy: parts.Policy.Rules, Token: c.Token, TrustedProxies: c.trustedProxies(), Log: s.log})
	if c.EnvoyConfig != "" {
		if parts.Envoy, err = watch(s, "envoy", func() ([]config.File, error) { return config.Read(c.EnvoyConfig) }, c.parseEnvoy); err != nil {
			return err
		}
		rls := &envoy.Service{Limiter: parts.Limiter, Config: parts.Envoy.Rules, Overrides: parts.Overrides, Ready: ready}
		if c.envoyNeedsDomain {
			rls.Ready = func() bool { return ready() && !parts.Envoy.Rules().IsEmpty() }
		}
		rls.Mount(mux.ServeMux, c.Token)
		if err := c.serveGRPC(s, rls); err != nil {
			return err
		}
	}
	if _, err := s.serveHTTP("admin-listen", c.AdminListen, nil, admin.New(parts)); err != nil {
		return err
	}
	if c.MetricsListen != "" {
		if _, err := s.serveHTTP("metrics-listen", c.MetricsListen, nil, admin.Metrics(parts)); err != nil {
			return err
		}
	}
	tlsConfig, err := tlsFiles{cert: c.TLSCert, key: c.TLSKey}.forServer(s)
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

func (c *serveCmd) parseEnvoy(files []config.File) (*envoy.Config, error) {
	if len(files) == 0 {
		slog.Warn("there are no files, so nothing is limited", "envoy-config", c.EnvoyConfig)
	}
	parsed, err := envoy.Settings{Merge: c.EnvoyMergeDomains, Shadow: c.EnvoyShadow, CalendarMonth: c.EnvoyCalendarMonth, Atomic: c.envoyAtomic, Headers: c.envoyHeaders}.Parse(files)
	if err != nil {
		return nil, err
	}
	for _, warning := range parsed.Warnings {
		slog.Warn("a file has what may be a mistake", "what", warning)
	}
	return parsed, nil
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
