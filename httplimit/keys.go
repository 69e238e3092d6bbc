package httplimit

import (
	"net/http"
	"net/netip"
	"path"
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit/internal/clientip"
)

// KeyFunc says whose usage a request is. Requests with equal keys share a quota,
// and "" is a key like any other.
type KeyFunc func(*http.Request) string

// ByIP keys by the client's IPv4 address or IPv6 /64. X-Forwarded-For counts only if the
// peer is in trustedProxies, and then the client is its last address outside them.
// Behind a proxy that is not listed, all clients share the proxy's quota.
func ByIP(trustedProxies ...netip.Prefix) KeyFunc {
	resolver := clientip.NewResolver(trustedProxies)
	return func(r *http.Request) string { return clientip.Key(resolver.Client(r), r.RemoteAddr) }
}

// ByHeader keys by a header's first value. Requests without it share one quota.
// A client can send any value, so use this after authentication or beside [ByIP].
func ByHeader(name string) KeyFunc {
	if name = http.CanonicalHeaderKey(name); name == "Host" { // which net/http moves out of the headers
		return func(r *http.Request) string { return strings.ToLower(r.Host) }
	}
	return func(r *http.Request) string {
		if values := r.Header[name]; len(values) > 0 {
			return values[0]
		}
		return ""
	}
}

// ByRoute keys by the [http.ServeMux] pattern that matched. The middleware must be
// inside the mux, around the route's handler, for there to be one.
func ByRoute(r *http.Request) string { return r.Pattern }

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
