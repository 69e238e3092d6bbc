// Package clientip finds who sent a request, and turns an address into a key.
package clientip

import (
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/realclientip/realclientip-go"
)

const forwardedFor = "X-Forwarded-For"

// UnixSocket stands for every peer that has no IP address. It is in the block reserved for discarding, so no real peer is in it.
var UnixSocket = netip.MustParsePrefix("100::1/128")

// Resolver believes X-Forwarded-For only as far as trusted proxies wrote it.
type Resolver struct {
	trusted  []netip.Prefix
	strategy realclientip.Strategy
}

// NewResolver returns a resolver that trusts the proxies in some ranges.
func NewResolver(trusted []netip.Prefix) *Resolver {
	var ranges []net.IPNet
	for _, p := range trusted {
		ranges = append(ranges, net.IPNet{IP: p.Masked().Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())})
	}
	return &Resolver{trusted: slices.Clone(trusted), strategy: realclientip.NewChainStrategy(
		realclientip.Must(realclientip.NewRightmostTrustedRangeStrategy(forwardedFor, ranges)),
		realclientip.Must(realclientip.NewRightmostTrustedCountStrategy(forwardedFor, 1)), // a client inside those ranges
	)}
}

// Trusts reports whether peer is a trusted proxy.
func (r *Resolver) Trusts(peer netip.Addr) bool {
	if !peer.IsValid() {
		peer = UnixSocket.Addr()
	}
	return slices.ContainsFunc(r.trusted, func(p netip.Prefix) bool { return p.Contains(peer) })
}

// Client returns the address of a request's client. It is not valid if neither the peer nor a proxy gives one.
func (r *Resolver) Client(remoteAddr string, header http.Header) netip.Addr {
	peer := Parse(remoteAddr)
	if r.Trusts(peer) {
		if client := Parse(r.strategy.ClientIP(header, "")); client.IsValid() {
			return client
		}
	}
	return peer
}

// Parse reads an address, with or without a port, and drops its zone and any IPv4 mapping.
func Parse(text string) netip.Addr {
	var addr netip.Addr
	if strings.HasPrefix(text, "[") || strings.Count(text, ":") == 1 {
		withPort, _ := netip.ParseAddrPort(text)
		addr = withPort.Addr()
	} else {
		addr, _ = netip.ParseAddr(text)
	}
	return addr.Unmap().WithZone("")
}

// Key returns an IPv4 address, or the /64 of an IPv6 one, since one customer has all of that.
// If peer starts with that text, the key is cut from it and nothing is allocated.
func Key(addr netip.Addr, peer string) string {
	if addr.Is6() {
		return netip.PrefixFrom(addr, 64).Masked().String()
	}
	text := addr.AppendTo(make([]byte, 0, 16))
	if n := len(text); len(peer) >= n && peer[:n] == string(text) {
		return peer[:n]
	}
	return string(text)
}
