package policy

import (
	"net"
	"net/url"
	"path"
	"strings"

	"github.com/ratelimit/ratelimit/internal/clientip"
)

// Attributes describes a request. Fill it with Set.
type Attributes map[string]string

// Set adds an attribute, spelled in the one way that rules are matched against.
func (a Attributes) Set(name, value string) {
	name = strings.ToLower(name)
	switch name {
	case "path":
		value, _, _ = strings.Cut(value, "?")
		value, _, _ = strings.Cut(value, "#")
		value = cleanPath(value)
	case "host":
		if host, _, err := net.SplitHostPort(value); err == nil {
			value = host
		}
		value = strings.TrimSuffix(strings.ToLower(strings.Trim(value, "[]")), ".")
	case "method":
		value = strings.ToUpper(value)
	case "ip":
		if addr := clientip.Parse(value); addr.IsValid() {
			value = addr.String()
		}
	}
	a[name] = value
}

// cleanPath decodes and cleans a path. It ends it with a slash, so that /api/* matches /api too.
func cleanPath(p string) string {
	if decoded, err := url.PathUnescape(p); err == nil {
		p = decoded
	}
	return strings.TrimSuffix(path.Clean("/"+p), "/") + "/"
}

// key returns an attribute as part of a key.
func (a Attributes) key(name string) string {
	value := a[name]
	switch {
	case name == "path" && len(value) > 1:
		return value[:len(value)-1]
	case name == "ip":
		if addr := clientip.Parse(value); addr.IsValid() {
			return clientip.Key(addr, value)
		}
	}
	return value
}
