package api

import (
	"cmp"
	"net/http"
	"net/netip"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/policy"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/web"
	"github.com/ratelimit/ratelimit/internal/clientip"
	"github.com/ratelimit/ratelimit/internal/headers"
)

// auth answers a proxy that asks whether to let a request through.
func (s *server) auth(asker proxy) web.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		if peer := clientip.Parse(r.RemoteAddr); !s.proxies.Trusts(peer) {
			return s.refuse("peer", web.Errorf(asker.untrusted, "%v is not a trusted proxy; add it to ratelimitd's --trusted-proxies", describe(peer)))
		}
		p := s.Policy()
		attributes, err := s.forwardedAttributes(r, asker, p)
		if err != nil {
			return err
		}
		asked := &policy.Asked{Policy: p, Attributes: attributes, Costs: policy.Costs{Rest: 1}}
		request, err := asked.Request(s.Overrides)
		if err := cmp.Or(BadRequest(err), unenforceable(p, request.Claims), unenforceable(p, request.Shadow)); err != nil {
			return s.refuse("limit", err)
		}
		request.MaxQueue = min(asker.patience(r), s.LongestHold())
		ticket, err := s.Limiter.Admit(asked.In(r.Context()), request)
		if err == nil && (ticket.Allowed || ticket.Unavailable) {
			err = ticket.Wait(r.Context())
		}
		if err != nil { // the proxy relays this to the public, so it gives no cause
			return web.Errorf(http.StatusServiceUnavailable, headers.Unavailable)
		}
		if headers.Set(w.Header(), &ticket.Decision); !ticket.Allowed {
			web.Write(w, asker.denied, web.Problem{Code: http.StatusTooManyRequests, Message: headers.Denied})
		}
		return nil
	}
}

// unenforceable says why forward auth cannot apply one of some claims' limits, if it cannot.
func unenforceable(p *policy.Policy, claims []ratelimit.Claim) error {
	const advice = "use the JSON API, or give the limit a match that excludes proxied requests"
	for _, c := range claims {
		switch name := c.Limit().Name(); {
		case c.Limit().Algorithm() == ratelimit.Concurrency:
			return web.Errorf(http.StatusNotImplemented, "%q is a concurrency limit, and forward auth never sees a request end; %s", name, advice)
		case p.Rule(name).Cost != "":
			return web.Errorf(http.StatusNotImplemented, "%q is charged the cost %q, which forward auth is not told; %s", name, p.Rule(name).Cost, advice)
		}
	}
	return nil
}

func (s *server) forwardedAttributes(r *http.Request, asker proxy, p *policy.Policy) (policy.Attributes, error) {
	attributes, unknown := policy.Attributes{}, make([]string, 0, 8)
	for _, name := range p.Reads {
		switch known, missing := s.readAttribute(attributes, r, asker, name); {
		case !known:
			unknown = append(unknown, name)
		case missing != "": // or the limits that match on it would silently never apply
			return nil, s.refuse(name, web.Errorf(http.StatusBadRequest, "the policy reads %s, but the proxy sent no %s header", name, missing))
		}
	}
	for _, name := range s.AlsoRead {
		if _, has := attributes[name]; !has {
			s.readAttribute(attributes, r, asker, name)
		}
	}
	if len(unknown) > 0 {
		s.warnings.Warn("unknown", "forward auth has only ip, method, host, path and header.NAME: a match on anything else fails, and a key of it is one quota for all",
			"attributes", strings.Join(unknown, ","))
	}
	return attributes, nil
}

// readAttribute sets one attribute, if it is one that forward auth knows. missing names a header that the proxy should have sent.
func (s *server) readAttribute(a policy.Attributes, r *http.Request, asker proxy, name string) (known bool, missing string) {
	var value string
	switch header, isHeader := strings.CutPrefix(name, "header."); {
	case header == "host" || name == "method" || name == "path":
		value, missing = asker.read(r, header)
	case name == "ip":
		if value = s.proxies.Client(r.RemoteAddr, r.Header).String(); asker.hidesClient {
			_, missing = lastValue(r, "X-Forwarded-For")
		}
	case !isHeader || len(r.Header.Values(header)) == 0:
		return isHeader, ""
	default:
		value = r.Header.Get(header)
	}
	if missing == "" {
		a.Set(name, value)
	}
	return true, missing
}

func describe(peer netip.Addr) string {
	if !peer.IsValid() {
		return "unix"
	}
	return peer.String()
}

// refuse logs a refusal now and then, because nginx shows nobody its body.
func (s *server) refuse(topic string, refusal error) error {
	s.warnings.Warn(topic, "forward auth refused a request", "cause", refusal)
	return refusal
}
