package api

import (
	"net/http"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/policy"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/web"
	"github.com/ratelimit/ratelimit/internal/clientip"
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
			return s.refuse("peer", web.Errorf(untrustedStatus, "%v is not a trusted proxy; add it to ratelimitd's --trusted-proxies", peer))
		}
		p := s.Policy()
		attributes, err := s.forwardedAttributes(r, p)
		if err != nil {
			return err
		}
		request := p.Request(attributes, 1)
		request.MaxQueue = MaxHold
		ticket, err := s.Limiter.Admit(r.Context(), request)
		if err == nil && (ticket.Allowed || ticket.Unavailable) {
			err = ticket.Wait(r.Context())
		}
		if err != nil { // the proxy relays this to the public, so it gives no cause
			return web.Errorf(http.StatusServiceUnavailable, headers.Unavailable)
		}
		if headers.Set(w.Header(), &ticket.Decision); !ticket.Allowed {
			web.Write(w, deniedStatus, web.Problem{Code: http.StatusTooManyRequests, Message: headers.Denied})
		}
		return nil
	}
}

func (s *server) forwardedAttributes(r *http.Request, p *policy.Policy) (policy.Attributes, error) {
	attributes, unknown := policy.Attributes{}, make([]string, 0, 8)
	for _, name := range p.Reads {
		if header, ok := strings.CutPrefix(name, "header."); ok && header != "host" {
			if values := r.Header.Values(header); len(values) > 0 {
				attributes.Set(name, values[0])
			}
		} else if name == "ip" {
			attributes.Set(name, s.proxies.Client(r.RemoteAddr, r.Header).String())
		} else if header, ok := forwarded[strings.TrimPrefix(name, "header.")]; ok {
			values := r.Header[header]
			if len(values) == 0 { // or the limits that match on it would silently never apply
				return nil, s.refuse(name, web.Errorf(http.StatusBadRequest, "the policy reads %s, but the proxy sent no %s header", name, header))
			}
			attributes.Set(name, values[len(values)-1]) // a proxy that appends puts its own last
		} else {
			unknown = append(unknown, name)
		}
	}
	if len(unknown) > 0 {
		s.warnings.Warn("unknown", "forward auth has only ip, method, host, path and header.NAME: a match on anything else fails, and a key of it is one quota for all",
			"attributes", strings.Join(unknown, ","))
	}
	return attributes, nil
}

// refuse logs a refusal now and then, because nginx shows nobody its body.
func (s *server) refuse(topic string, refusal error) error {
	s.warnings.Warn(topic, "forward auth refused a request", "cause", refusal)
	return refusal
}
