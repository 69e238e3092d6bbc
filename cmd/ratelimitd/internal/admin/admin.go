// Package admin serves the operator's listener: the page, metrics, the rules in force,
// looking up and resetting keys, and live overrides.
package admin

import (
	"embed"
	"io/fs"
	"log/slog"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/envoy"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/figures"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/policy"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/secrets"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/web"
	"github.com/ratelimit/ratelimit/fallback"
	"github.com/ratelimit/ratelimit/override"
	"github.com/ratelimit/ratelimit/promlimit"
)

//go:embed page
var page embed.FS

// Options is what the admin listener shows and acts on.
type Options struct {
	Limiter   *ratelimit.Limiter
	Metrics   *promlimit.Store
	Figures   *figures.Fleet
	Overrides *override.Table
	Fallback  *fallback.Store // nil without Redis
	Mode      fallback.Mode
	Policy    *config.Source[policy.Policy]
	Envoy     *config.Source[envoy.Config] // nil without Envoy's files
	Token     string
	Secrets   secrets.Names
	Log       *slog.Logger
}

type server struct {
	Options
	started time.Time
}

// New returns the admin listener's handler.
func New(opts Options) http.Handler {
	s := &server{Options: opts, started: time.Now()}
	files, _ := fs.Sub(page, "page") // embedded at build time

	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(files)) // holds no data, and asks for the token
	for pattern, handler := range map[string]http.Handler{
		"GET /metrics":         Metrics(opts),
		"GET /v1/status":       web.Handler(s.status),
		"GET /v1/policy":       web.Handler(s.policy),
		"POST /v1/lookup":      web.Handler(s.lookup),
		"POST /v1/explain":     web.Handler(s.explain),
		"POST /v1/search":      web.Handler(s.search),
		"GET /v1/overrides":    web.Handler(s.listOverrides),
		"PUT /v1/overrides":    web.Handler(s.setOverride),
		"DELETE /v1/overrides": web.Handler(s.removeOverride),
		"POST /v1/reset":       web.Handler(s.reset),
	} {
		mux.Handle(pattern, web.Guard(s.Token, handler))
	}
	return web.Handler(func(w http.ResponseWriter, r *http.Request) error {
		// Another site can point its own name at 127.0.0.1, and so pass for the same origin.
		if s.Token == "" && !IsLoopback((&url.URL{Host: r.Host}).Hostname()) {
			return web.Errorf(http.StatusForbidden, "without --admin-token, the host must be localhost or a loopback address")
		}
		w.Header().Set("Content-Security-Policy", "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; form-action 'none'; base-uri 'none'")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, r)
		return nil
	})
}

// Metrics returns the handler that Prometheus scrapes.
func Metrics(opts Options) http.Handler {
	return promhttp.HandlerFor((&server{Options: opts}).registry(), promhttp.HandlerOpts{})
}

// IsLoopback reports whether a host can only be this machine.
func IsLoopback(host string) bool {
	addr, err := netip.ParseAddr(host)
	return err == nil && addr.IsLoopback() || strings.EqualFold(host, "localhost")
}

func (s *server) sources() []config.Status {
	sources := []config.Status{s.Policy.Status()}
	if s.Envoy != nil {
		sources = append(sources, s.Envoy.Status())
	}
	return sources
}

func (s *server) envoyRules() []*envoy.Rule {
	if s.Envoy == nil {
		return nil
	}
	return s.Envoy.Rules().Rules
}

func (s *server) policy(w http.ResponseWriter, _ *http.Request) error {
	web.Write(w, http.StatusOK, map[string][]config.Status{"sources": s.sources()})
	return nil
}

func (s *server) registry() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(s.Metrics, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	for i, source := range s.sources() {
		registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "ratelimit_reload_failed", Help: "1 while the files on disk are refused and older rules stay in force.", ConstLabels: prometheus.Labels{"kind": source.Kind},
		}, func() float64 {
			if s.sources()[i].Error != "" {
				return 1
			}
			return 0
		}))
	}
	if s.Fallback != nil {
		registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "ratelimit_instances", Help: "Replicas last known to share this one's limits."},
			func() float64 { return float64(s.Fallback.Status().Instances) }))
	}
	return registry
}
