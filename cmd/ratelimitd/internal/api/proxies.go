package api

import (
	"net/http"
	"strconv"
	"strings"
	"time"
)

// MaxHold is the longest that forward auth keeps a request in a leaky bucket. Traefik gives up after 30 s, and nginx after 60.
const MaxHold = 25 * time.Second

// envoyPrefix is ext_authz's path_prefix. The client's own path follows it.
const envoyPrefix = "/v1/auth/envoy"

// proxy is how one kind of proxy asks. They all pass on the client's own headers,
// so an endpoint reads only those that its kind overwrites.
type proxy struct {
	// read returns the request's method, host or path or, if that was not sent, the header that is missing.
	read func(r *http.Request, attribute string) (value, missing string)
	// patience returns how long the request may be held.
	patience func(*http.Request) time.Duration
	// hidesClient says that X-Forwarded-For is sent only if the proxy is told to.
	hidesClient       bool
	denied, untrusted int
}

var (
	standard = proxy{read: readForwarded, patience: usualPatience, denied: http.StatusTooManyRequests, untrusted: http.StatusForbidden}
	envoy    = proxy{read: readOwn, patience: envoyPatience, hidesClient: true, denied: http.StatusTooManyRequests, untrusted: http.StatusForbidden}
	// nginx turns every denial but 401 and 403 into an error.
	nginx        = proxy{read: readForwarded, patience: usualPatience, denied: http.StatusForbidden, untrusted: http.StatusMisdirectedRequest}
	ingressNginx = proxy{read: readOriginal, patience: usualPatience, denied: http.StatusForbidden, untrusted: http.StatusMisdirectedRequest}
)

var forwardedHeaders = map[string]string{"method": "X-Forwarded-Method", "host": "X-Forwarded-Host", "path": "X-Forwarded-Uri"}

func readForwarded(r *http.Request, attribute string) (value, missing string) {
	return lastValue(r, forwardedHeaders[attribute])
}

func readOriginal(r *http.Request, attribute string) (value, missing string) {
	if attribute == "method" {
		return lastValue(r, "X-Original-Method")
	}
	url, missing := lastValue(r, "X-Original-Url")
	_, afterScheme, _ := strings.Cut(url, "://")
	host, path, _ := strings.Cut(afterScheme, "/")
	if attribute == "host" {
		return host, missing
	}
	return "/" + path, missing
}

func readOwn(r *http.Request, attribute string) (value, missing string) {
	switch attribute {
	case "method":
		return r.Method, ""
	case "host":
		return r.Host, ""
	}
	return strings.TrimPrefix(r.RequestURI, envoyPrefix), ""
}

// lastValue takes a header's last value, which is where a proxy that appends puts its own.
func lastValue(r *http.Request, header string) (value, missing string) {
	if values := r.Header[header]; len(values) > 0 {
		return values[len(values)-1], ""
	}
	return "", header
}

func usualPatience(*http.Request) time.Duration { return MaxHold }

// envoyPatience leaves a quarter of Envoy's timeout for the answer.
func envoyPatience(r *http.Request) time.Duration {
	millis, err := strconv.ParseUint(r.Header.Get("X-Envoy-Expected-Rq-Timeout-Ms"), 10, 32)
	if err != nil {
		return MaxHold
	}
	return min(time.Duration(millis)*time.Millisecond*3/4, MaxHold)
}
