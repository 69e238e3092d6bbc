package accesslog

import (
	"net/http"
	"strings"

	"github.com/ratelimit/ratelimit/internal/clientip"
)

// parseClient reads what comes before the time, and returns the peer's address. Apache's vhost_combined puts
// the host first. A format that logs X-Forwarded-For in the address's place gives a list.
func (p *parser) parseClient(e *Entry, text string) (peer, forwarded string, ok bool) {
	peer, rest, _ := strings.Cut(text, " ")
	for strings.HasSuffix(peer, ",") {
		forwarded += peer
		peer, rest, _ = strings.Cut(rest, " ")
	}
	if second, after, _ := strings.Cut(rest, " "); second != "-" && clientip.Parse(second).IsValid() {
		p.add(e, "host", peer)
		peer, rest = second, after
	}
	ident, user, ok := strings.Cut(rest, " ")
	if user != "-" && user != `""` {
		p.add(e, "user", user)
	}
	isName := ident == "-" && (!strings.ContainsAny(peer, ":,") || peer == "unix:") // and not a file's name, as grep puts first
	return peer, strings.TrimSuffix(forwarded, ","), ok && (isName || clientip.Parse(peer).IsValid())
}

// mayBeProxy reports whether the X-Forwarded-For that a peer sent is worth reading.
func (p *parser) mayBeProxy(peer string) bool {
	addr := clientip.Parse(peer)
	return p.wanted["ip"] && (addr.IsPrivate() || p.proxies.Trusts(addr))
}

// addClient takes the client from X-Forwarded-For as the service would: only if the peer is a trusted proxy.
func (p *parser) addClient(e *Entry, peer, forwarded string) {
	last := strings.TrimSpace(forwarded[strings.LastIndex(forwarded, ",")+1:])
	if last != "" && clientip.Parse(last).IsValid() && p.mayBeProxy(peer) {
		if p.proxies.Trusts(clientip.Parse(peer)) {
			peer = p.proxies.Client(peer, http.Header{"X-Forwarded-For": {forwarded}}).String()
		} else {
			p.UntrustedProxy = peer
		}
	}
	p.add(e, "ip", peer)
}
