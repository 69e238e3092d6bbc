package api

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/clientip"
	"github.com/ratelimit/ratelimit/internal/daemon/policy"
	"github.com/ratelimit/ratelimit/internal/daemon/web"
	"github.com/ratelimit/ratelimit/internal/gate"
	"github.com/ratelimit/ratelimit/internal/headers"
)

// MaxHold is the longest that forward auth keeps a request in a leaky bucket. Proxies give up after a minute.
const MaxHold = 30 * time.Second

// forwarded names the header from which each attribute comes. Proxies also pass on the
// client's own headers and query, so nothing else is read unless the policy asks for it.
var forwarded = map[string]string{"method": "X-Forwarded-Method", "host": "X-Forwarded-Host", "path": "X-Forwarded-Uri"}

// auth answers a proxy that asks whether to let a request through.
func (s *server) auth(deniedStatus, untrustedStatus int) web.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		if peer := clientip.Parse(r.RemoteAddr); !s.proxies.Trusts(peer) {
			return web.Errorf(untrustedStatus, "%v is not a trusted proxy; add it to ratelimitd's --trusted-proxies", peer)
		}
		p, ctx := s.Policy(), r.Context()
		attributes, err := s.forwardedAttributes(r, p)
		if err != nil {
			return err
		}
		if p.Queues {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, MaxHold)
			defer cancel()
		}
		d, err := gate.Pass(ctx, s.Limiter, p.Claims(make([]gate.Entry, 0, 2), attributes, 1), 0)
		if err != nil || d.Unavailable { // the proxy relays this to the public, so it gives no cause
			return web.Errorf(http.StatusServiceUnavailable, headers.Unavailable)
		}
		if headers.Set(w.Header(), &d); !d.Allowed {
			web.Write(w, deniedStatus, web.Problem{Code: http.StatusTooManyRequests, Message: headers.Denied})
		}
		return nil
	}
}

func (s *server) forwardedAttributes(r *http.Request, p *policy.Policy) (policy.Attributes, error) {
	attributes := policy.Attributes{}
	for _, name := range p.Reads {
		if header, ok := strings.CutPrefix(name, "header."); ok {
			if values := r.Header.Values(header); len(values) > 0 {
				attributes.Set(name, values[0])
			}
		} else if name == "ip" {
			attributes.Set(name, s.proxies.Client(r).String())
		} else if header, ok := forwarded[name]; ok {
			values := r.Header[header]
			if len(values) == 0 { // or the limits that match on it would silently never apply
				return nil, web.Errorf(http.StatusBadRequest, "the policy reads %s, but the proxy sent no %s header", name, header)
			}
			attributes.Set(name, values[len(values)-1]) // a proxy that appends puts its own last
		}
	}
	return attributes, nil
}
