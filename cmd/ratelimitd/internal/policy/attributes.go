package policy

import (
	"maps"
	"net/url"
	"path"
	"regexp"
	"strings"

	"github.com/ratelimit/ratelimit/internal/clientip"
	"github.com/ratelimit/ratelimit/internal/spelling"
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
		if _, rest, ok := strings.Cut(value, "://"); ok && !strings.HasPrefix(value, "/") {
			_, value, _ = strings.Cut(rest, "/")
		}
		value = a.readPath(value)
	case "host":
		value = spelling.Host(value)
	case "header.host", "authorization", "header.authorization", "header.proxy-authorization":
		value = spelling.ForHeader(strings.TrimPrefix(name, "header."))(value)
	case "method":
		value = strings.ToUpper(value)
	case "ip":
		if addr := clientip.Parse(value); addr.IsValid() {
			value = addr.String()
		}
	}
	a[name] = value
}

// Backends differ in how they read a path, so a request also carries the other readings
// that differ from the usual one. No rule can name these attributes.
const (
	unresolvedPath = "path, with .. as a name"
	foldedPath     = "path, in lower case and without ;parameters"
)

var pathParameters = regexp.MustCompile(`;[^/]*`)

// readPath returns a path decoded and cleaned, and notes its other readings.
func (a Attributes) readPath(p string) string {
	if decoded, err := url.PathUnescape(p); err == nil {
		p = decoded
	}
	if strings.Contains(p, "/..") {
		a[unresolvedPath] = cleanPath(strings.ReplaceAll(p, "/..", "/%2e%2e"))
	}
	if folded := strings.ToLower(p); folded != p || strings.Contains(p, ";") {
		a[foldedPath] = cleanPath(pathParameters.ReplaceAllString(folded, ""))
	}
	return cleanPath(p)
}

// cleanPath ends a path with a slash, so that /api/* matches /api too.
func cleanPath(p string) string { return strings.TrimSuffix(path.Clean("/"+p), "/") + "/" }

// reading returns a with another reading of its path, or nil if it has no such reading.
func (a Attributes) reading(name string) Attributes {
	other, ok := a[name]
	if !ok {
		return nil
	}
	a = maps.Clone(a)
	a["path"] = other
	return a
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
