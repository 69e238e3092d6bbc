// Package api serves the decision API and forward auth. openapi.yaml describes them.
package api

import (
	_ "embed"
	"io"
	"log/slog"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/policy"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/web"
	"github.com/ratelimit/ratelimit/internal/clientip"
	"github.com/ratelimit/ratelimit/internal/rarely"
	"github.com/ratelimit/ratelimit/override"
)

//go:embed openapi.yaml
var openAPI string

// Options is what the API serves from.
type Options struct {
	Limiter   *ratelimit.Limiter
	Policy    func() *policy.Policy
	Overrides *override.Table // may be nil
	// Ready says why the replica is not, and LongestHold how long a request may now be held in a queue.
	Ready       func() error
	LongestHold func() time.Duration
	// Token, if set, guards the JSON API. Forward auth is guarded by TrustedProxies
	// instead, since its Authorization header is the client's.
	Token          string
	TrustedProxies []netip.Prefix
	// AlsoRead are attributes that forward auth takes if they are sent, although the policy may not read them.
	AlsoRead []string
	Log      *slog.Logger
}

type server struct {
	Options
	proxies  *clientip.Resolver
	warnings *rarely.Logger
}

// Routes is the API's handler, to which more routes can be added.
type Routes struct {
	*http.ServeMux
	envoy http.Handler
}

// ServeHTTP keeps Envoy's requests from the mux, which would redirect a client's unclean path.
func (rs Routes) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.HasPrefix(r.RequestURI, envoyPrefix) {
		rs.envoy.ServeHTTP(w, r)
	} else {
		rs.ServeMux.ServeHTTP(w, r)
	}
}

// New returns the API's routes.
func New(opts Options) Routes {
	s := &server{Options: opts, proxies: clientip.NewResolver(opts.TrustedProxies), warnings: rarely.New(opts.Log, time.Hour)}
	mux := http.NewServeMux()
	for path, handler := range map[string]web.Handler{
		"/v1/allow":  s.decide(ratelimit.VerbAllow),
		"/v1/peek":   s.decide(ratelimit.VerbPeek),
		"/v1/charge": s.decide(ratelimit.VerbCharge),
		"/v1/usage":  s.usage,
		"/v1/settle": s.settle,
		"/v1/refund": s.refund,
		"/v1/renew":  s.renew,
	} {
		mux.Handle("POST "+path, web.Guard(opts.Token, handler))
	}
	mux.Handle("/v1/auth", s.auth(standard))
	mux.Handle("/v1/auth/nginx", s.auth(nginx))
	mux.Handle("/v1/auth/ingress-nginx", s.auth(ingressNginx))
	mux.Handle("/v1/auth/", web.Handler(func(http.ResponseWriter, *http.Request) error {
		return s.refuse("endpoint", web.Errorf(http.StatusNotFound, "there is no such endpoint; for Envoy's ext_authz, set path_prefix to %s", envoyPrefix))
	}))
	for path, body := range map[string]string{"/healthz": "ok\n", "/openapi.yaml": openAPI} {
		mux.HandleFunc("GET "+path, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) })
	}
	mux.Handle("GET /readyz", web.Readiness(opts.Ready, "ok\n"))
	return Routes{mux, s.auth(envoy)}
}
