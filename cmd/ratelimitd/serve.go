package main

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/admin"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/api"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/envoy"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/figures"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/policy"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/tracing"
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

func (c *serveCmd) Run() (err error) {
	s := newService(c.logger(), c.ShutdownDelay)
	slog.SetDefault(s.log)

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
	tracer := startTracing(s)
	observers, err := c.startObservers(s, parts.Figures, tracer)
	defer s.flush()
	if err != nil {
		return err
	}
	parts.Limiter = ratelimit.New(store) // what an operator does is not traffic

	if err = c.start(s, ratelimit.New(parts.Metrics, observers...), parts, tracer); err != nil {
		s.stop()
	}
	defer s.awaitPayment(parts.Fallback)
	return errors.Join(err, s.Wait())
}

// start opens the listeners. tracer may be nil.
func (c *serveCmd) start(s *service, limiter *ratelimit.Limiter, parts admin.Options, tracer *tracing.Tracer) (err error) {
	if parts.Policy, err = watch(s, "policy", c.readPolicy, policy.Parse); err != nil {
		return err
	}
	ready := c.readiness(s, parts.Fallback)
	mux := api.New(api.Options{
		Limiter: limiter, Overrides: parts.Overrides, Policy: parts.Policy.Rules, Ready: ready, LongestHold: s.longestHold,
		Token: c.Token, TrustedProxies: prefixesOf(c.TrustedProxies), AlsoRead: c.loggedAttributes(), Log: s.log,
	})
	if c.EnvoyConfig != "" {
		if parts.Envoy, err = watch(s, "envoy", func() ([]config.File, error) { return config.Read(c.EnvoyConfig) }, c.parseEnvoy); err != nil {
			return err
		}
		rls := &envoy.Service{Limiter: limiter, Config: parts.Envoy.Rules, Overrides: parts.Overrides, Ready: ready}
		if c.envoyNeedsDomain {
			rls.Ready = func() error {
				if parts.Envoy.Rules().IsEmpty() {
					return errors.New("no domain is loaded")
				}
				return ready()
			}
		}
		rls.Mount(mux.ServeMux, c.Token)
		if err := c.serveGRPC(s, rls, tracer); err != nil {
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
	var handler http.Handler = mux
	if tracer != nil {
		handler = tracer.Handler(mux)
	}
	url, err := s.serveHTTP("listen", c.Listen, tlsConfig, handler)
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
