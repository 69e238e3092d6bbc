package httplimit

import (
	"net/http"
	"net/netip"
	"path"
	"strconv"

	"github.com/ratelimit/ratelimit/internal/clientip"
	"github.com/ratelimit/ratelimit/internal/rarely"
	"github.com/ratelimit/ratelimit/internal/spelling"
)

// KeyFunc says whose usage a request is. Requests with equal keys share a quota,
// and "" is a key like any other.
type KeyFunc func(*http.Request) string

// UnixSocket stands for a proxy that connects over a Unix socket, among the trusted proxies of [ByIP].
var UnixSocket = clientip.UnixSocket

// ByIP keys by the client's IPv4 address or IPv6 /64. X-Forwarded-For counts only if the
// peer is in trustedProxies, and then the client is its last address outside them.
// Behind a proxy that is not listed, all clients share the proxy's quota.
func ByIP(trustedProxies ...netip.Prefix) KeyFunc {
	resolver := clientip.NewResolver(trustedProxies)
	return func(r *http.Request) string {
		return clientip.Key(resolver.Client(r.RemoteAddr, r.Header), r.RemoteAddr)
	}
}

// ByHeader keys by a header's first value. Requests without it share one quota, which is logged
// once an hour. Authorization and Host are each one value however they are spelled.
// A client can send any value, so use this after authentication or beside [ByIP].
func ByHeader(name string) KeyFunc {
	spell := spelling.ForHeader(name)
	if name = http.CanonicalHeaderKey(name); name == "Host" { // which net/http moves out of the headers
		return func(r *http.Request) string { return spell(r.Host) }
	}
	missing := "header " + name
	return func(r *http.Request) string {
		if values := r.Header[name]; len(values) > 0 {
			return spell(values[0])
		}
		rarely.NoKey(missing)
		return ""
	}
}

// ByRoute keys by the [http.ServeMux] pattern that matched. The middleware must be inside the
// mux, around the route's handler, for there to be one. If there is none, that is logged once an hour.
func ByRoute(r *http.Request) string {
	if r.Pattern == "" {
		rarely.NoKey("route pattern")
	}
	return r.Pattern
}

// ByPath keys by the decoded and cleaned path, so that respellings share a quota.
func ByPath(r *http.Request) string { return path.Clean("/" + r.URL.Path) }

// Everyone gives all requests one quota.
func Everyone(*http.Request) string { return "" }

// Join keys by several things at once, such as the route and the client.
func Join(keys ...KeyFunc) KeyFunc {
	return func(r *http.Request) string {
		b := make([]byte, 0, 128)
		for _, key := range keys {
			part := key(r)
			b = append(append(strconv.AppendInt(b, int64(len(part)), 10), ':'), part...)
		}
		return string(b)
	}
}
